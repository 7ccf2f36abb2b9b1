"""The code that only a cold or failed start runs: extraction of a cache entry, and startup error reports."""

import os
import sys
import zlib
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

    from dagwire.runtime.cache.progress import Journal

    # The size, name, archive, offset of the compressed data, compressed size and mode.
    Member = tuple[int, str, "FileSlice", int, int, int]

if TYPE_CHECKING or "launcher" not in globals():  # in a bundle, `load_module` injects this name
    from dagwire.launcher import launcher

# The number of project paths that a warm start checks, regardless of the project's size.
_SAMPLED_PATH_COUNT = 128
_CHUNK_SIZE = 2**20
_MAX_THREADS = 4


class CorruptBundleError(Exception):
    """An error in the bundle file's contents, which another cache directory would not fix."""


class FileSlice:
    """A thread-safe, read-only view of a byte range of an open file."""

    def __init__(self, descriptor: int, start: int, size: int) -> None:
        self._descriptor, self._start, self.size = descriptor, start, size

    def read_range(self, offset: int, size: int) -> bytes:
        read_size = min(size, self.size - offset)
        return os.pread(self._descriptor, read_size, self._start + offset) if read_size > 0 <= offset else b""

    def compute_checksum(self) -> str:
        import hashlib

        digest = hashlib.sha256()
        for offset in range(0, self.size, _CHUNK_SIZE):
            digest.update(self.read_range(offset, _CHUNK_SIZE))
        return digest.hexdigest()


def exit_without_starting(config: "dict[str, Any]", sockets: "dict[str, int]") -> "NoReturn":
    """Print the manifest for `--airflow-metadata`, or else report the incompatible interpreter, and exit."""
    if "--airflow-metadata" in sys.argv:
        import json

        print(json.dumps(json.loads(launcher.read_part(config, "about"))["manifest"], indent=2))
        sys.exit(0)
    missing_python, interpreter = launcher.MISSING_PYTHON, launcher.describe_interpreter()
    required = config["needs"]
    actual = f"{missing_python} does not exist" if missing_python else f"{sys.executable} is {interpreter}"
    if required == interpreter and not missing_python:
        if not launcher.is_os_supported(config):
            raise report_startup_error(describe_os_requirement(*config["min_os_version"]), sockets)
        required = f"Python {config['version']}.{config['least_patch']} or later"
        actual = f"{sys.executable} is {sys.version.split()[0]}"
    hint = "Put it on the worker's PATH or set DAGWIRE_PYTHON to it, or pack with --python and --platform"
    raise report_startup_error(f"this bundle needs {required}, but {actual}. {hint}.", sockets)


def describe_os_requirement(name: str, version: "list[int]", package: str) -> str:
    hint = "Upgrade macOS, or pack it again on this version"
    if name == "glibc":
        hint = (
            f"Use a newer image, or pack it again with --platform such as {os.uname().machine}-manylinux_2_28 "
            "(or, for a package built from source, on a machine like this one)"
        )
    minimum = ".".join(map(str, version))
    return f"this bundle needs {name} {minimum} or later for {package}, and this machine's is older. {hint}."


def extract_part(config: "dict[str, Any]", name: str, entry: str, sockets: "dict[str, int]") -> None:
    """Extract the part `name` into `entry`, which is empty or partly extracted, and record its integrity."""
    launcher.load_cold_modules(config)
    from dagwire.runtime.cache.eviction import DEFAULT_SIZE_LIMIT, parse_size_limit, reserve_space
    from dagwire.runtime.cache.integrity import FILES_DIRECTORY
    from dagwire.runtime.cache.mounts import check_locking
    from dagwire.runtime.cache.progress import Journal

    try:
        size_limit = parse_size_limit(os.environ.get("DAGWIRE_CACHE_SIZE") or DEFAULT_SIZE_LIMIT)
    except ValueError as error:
        raise report_startup_error(str(error), sockets) from None
    check_locking(entry)
    target = f"{entry}/{FILES_DIRECTORY}"
    archives = []
    for part in (name, "compiled") if name == "deps" else (name,):
        start, size, checksum = config["parts"][part]
        file_slice = FileSlice(launcher.DESCRIPTOR, launcher.get_payload_offset() + start, size)
        archives.append(Archive(part, file_slice, checksum))
    try:
        members = list_members(archives)
        journal = Journal(entry, launcher.DESCRIPTOR)
        reserve_space(entry, *estimate_sizes(members, journal.finished_files), size_limit)
        with journal:
            finalize_entry(config, name, entry, *extract_archives(archives, members, target, journal))
    except CorruptBundleError as error:
        raise report_startup_error(f"{sys.argv[0]} is damaged: {error}. Pack or copy it again.", sockets) from None


def finalize_entry(config: "dict[str, Any]", name: str, entry: str, directories: "set[str]", files: "set[str]") -> None:
    """Write the bytecode index and the integrity file of the part `name`, after its `files` are extracted."""
    from dagwire.runtime.cache.bytecode_index import BytecodeIndex
    from dagwire.runtime.cache.integrity import FILES_DIRECTORY, write_integrity_file

    if name == "deps":
        directories.add("bin")
        files.update(link_interpreter(f"{entry}/{FILES_DIRECTORY}", launcher.get_base_python(), config["version"]))
    bytecode_paths = {path for path in directories if path.rpartition("/")[2] == "__pycache__"}
    bytecode_paths.update([path for path in files if path.rpartition("/")[0] in bytecode_paths])
    BytecodeIndex(entry).create_file(bytecode_paths)
    tracked_directories = [".", *sorted(directories - bytecode_paths)]
    sample_size = _SAMPLED_PATH_COUNT if name == "app" else len(tracked_directories)
    write_integrity_file(entry, tracked_directories, sorted(files - bytecode_paths), sample_size)


class Archive:
    """A part that is a zip file, preceded by an index that is much faster to read than the central directory."""

    def __init__(self, name: str, file_slice: FileSlice, checksum: str) -> None:
        self._name, self.file_slice, self._checksum = name, file_slice, checksum

    def verify_checksum(self) -> None:
        if self.file_slice.compute_checksum() != self._checksum:
            raise CorruptBundleError(f"the checksum of its {self._name} part is wrong")

    def read_members(self) -> "list[Member]":
        index_size = int.from_bytes(self.file_slice.read_range(0, 4))
        try:
            names, _, numbers = zlib.decompress(self.file_slice.read_range(4, index_size)).decode().rpartition("\0")
            columns = [map(int, numbers.split())] * 4
            rows = zip(names.split("\0") if names else (), *columns, strict=True)
            return [
                (file_size, name, self.file_slice, 4 + index_size + start, compressed_size, mode)
                for name, start, compressed_size, file_size, mode in rows
            ]
        except (zlib.error, ValueError) as error:
            raise CorruptBundleError(str(error)) from None


def list_members(archives: "list[Archive]") -> "list[Member]":
    """Return the members of all `archives`, largest first."""
    try:
        members = [member for archive in archives for member in archive.read_members()]
        return sorted(members, key=lambda member: -member[0])
    except CorruptBundleError:
        for archive in archives:
            archive.verify_checksum()  # a checksum error has the clearer message
        raise


def estimate_sizes(members: "list[Member]", finished_files: "set[str]") -> "tuple[int, int]":
    """Return the disk usage of `members` once every module has bytecode, and the size that is still unwritten."""
    from dagwire.runtime.cache.eviction import round_to_blocks

    sizes = {name: round_to_blocks(size) for size, name, *_ in members}
    directory_size = len(list_parent_directories(set(sizes))) * round_to_blocks(1)
    bytecode_size = sum(size for name, size in sizes.items() if name.endswith(".py"))
    file_size = sum(size for name, size in sizes.items() if not name.endswith(".pyc"))
    unwritten_size = sum(size for name, size in sizes.items() if name not in finished_files)
    return directory_size + max(file_size + bytecode_size, sum(sizes.values())), unwritten_size


def extract_archives(
    archives: "list[Archive]", members: "list[Member]", target: str, journal: "Journal"
) -> "tuple[set[str], set[str]]":
    """Extract `members` into `target` while verifying `archives`, and return the directories and the files.

    A wrong checksum raises CorruptBundleError, so the entry gets no integrity file and is never used.
    """
    from functools import partial

    files = {member[1] for member in members}
    directories = list_parent_directories(files)
    is_large = sum(archive.file_slice.size for archive in archives) > _CHUNK_SIZE // 8
    thread_count = min(os.cpu_count() or 1, _MAX_THREADS) if is_large else 1

    def verify_archives() -> None:
        if not journal.is_verified:
            for archive in archives:
                archive.verify_checksum()
            journal.record_verification()

    def write_member(member: "Member") -> None:
        extract_member(target, *member)
        journal.record_file(member[1])

    def write_members() -> None:
        for directory in ("", *sorted(directories)):
            with suppress(FileExistsError):  # the unpack is being resumed
                os.mkdir(f"{target}/{directory}", 0o755)
        remaining_members = [member for member in members if member[1] not in journal.finished_files]
        run_jobs_in_threads([partial(write_member, member) for member in remaining_members], thread_count)

    try:
        run_jobs_in_threads([verify_archives, write_members], min(thread_count, 2))
    except CorruptBundleError:
        verify_archives()  # a checksum error has the clearer message
        raise
    for name in files:
        if name.endswith(".pyc") and "/__pycache__/" in "/" + name:
            set_bytecode_timestamp(f"{target}/{name}")
    return directories, files


def list_parent_directories(files: "set[str]") -> "set[str]":
    directories = {""}
    for name in files:
        if "/../" in (path := f"/{name}/") or "//" in path or "/./" in path:
            raise CorruptBundleError(f"it holds the path {name!r}")
        directory = name.rpartition("/")[0]
        if name.endswith(".py"):
            # Create it now, so that caching bytecode later does not count as a modification.
            directory = f"{directory}/__pycache__".lstrip("/")
        while directory not in directories:
            directories.add(directory)
            directory = directory.rpartition("/")[0]
    return directories - {""}


def run_jobs_in_threads(jobs: "list[Callable[[], None]]", thread_count: int) -> None:
    """Run `jobs` on `thread_count` threads. Stop at the first exception, and raise it.

    Order `jobs` so that those that release the GIL (hashing, inflating) come first. Worker threads take jobs from the
    front and this thread from the back, since two threads that both run Python code only contend for the GIL.
    """
    import threading
    from collections import deque

    queue, errors = deque(jobs), list[BaseException]()

    def process_queue(pop_job: "Callable[[], Callable[[], None]]") -> None:
        while not errors:
            try:
                job = pop_job()
            except IndexError:
                return
            try:
                job()
            except BaseException as error:
                errors.append(error)

    workers = []
    with suppress(RuntimeError):  # the container's thread limit is reached
        for _ in range(thread_count - 1):
            (worker := threading.Thread(target=process_queue, args=[queue.popleft])).start()
            workers.append(worker)
    process_queue(queue.pop)
    for worker in workers:
        worker.join()
    if errors:
        raise errors[0]


def extract_member(
    target: str, size: int, name: str, file_slice: FileSlice, start: int, compressed_size: int, mode: int
) -> None:
    end, inflater, remaining_size = start + compressed_size, zlib.decompressobj(-15), size
    descriptor = os.open(f"{target}/{name}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, mode & 0o755)
    try:
        while not inflater.eof and remaining_size >= 0:
            compressed = inflater.unconsumed_tail
            if not compressed:
                compressed = file_slice.read_range(start, min(end - start, _CHUNK_SIZE // 4))
                start += len(compressed)
            data = memoryview(inflater.decompress(compressed, _CHUNK_SIZE))
            if not (compressed or data):
                break
            remaining_size -= len(data)
            while data:
                data = data[os.write(descriptor, data) :]
    except (zlib.error, OverflowError) as error:
        raise CorruptBundleError(f"{name}: {error}") from None
    finally:
        os.close(descriptor)
    if remaining_size or not inflater.eof:
        raise CorruptBundleError(f"{name} has the wrong size")


def set_bytecode_timestamp(path: str) -> None:
    """Write the extracted source's modification time into the .pyc file at `path`, or Python would reject it."""
    directory, _, name = path.rpartition("__pycache__/")
    seconds = int(os.stat(f"{directory}{name.rsplit('.', 2)[0]}.py").st_mtime)
    with open(path, "r+b", 0) as file:
        os.pwrite(file.fileno(), (seconds & 0xFFFFFFFF).to_bytes(4, "little"), 8)


def link_interpreter(environment: str, python: str, version: str) -> "list[str]":
    """Turn the directory `environment` into a virtual environment of `python`, and return the added files."""
    os.makedirs(environment + "/bin", 0o755, exist_ok=True)
    links = ["bin/python", "bin/python3", "bin/python" + version]
    for name in links:
        if not os.path.lexists(f"{environment}/{name}"):
            os.symlink(python, f"{environment}/{name}")
    settings = f"home = {os.path.dirname(python)}\ninclude-system-site-packages = false\nversion_info = {version}\n"
    with open(environment + "/pyvenv.cfg", "wb") as file:
        file.write(os.fsencode(settings))
    return [*links, "pyvenv.cfg"]


def report_fallback(root: str, error_message: str) -> None:
    """Report that `root` is used because DAGWIRE_CACHE failed with `error_message`.

    An image's cache is normally owned by root, so in that case the reported cause is the missing entry.
    """
    from dagwire.runtime.cache.image import IMAGE_POOL_PREFIX

    cause, configured_root = f"is not usable ({error_message})", launcher.list_cache_roots()[0]
    with suppress(OSError):
        if launcher.is_private(configured_root, allow_root_owner=True) and any(
            name.startswith(IMAGE_POOL_PREFIX + ".") for name in os.listdir(configured_root)
        ):
            cause = (
                f"has no usable copy of this bundle's dependencies for {launcher.get_base_python()}, and this user "
                "cannot add one. Run `dagwire unpack` on this bundle again, with DAGWIRE_PYTHON set to that interpreter"
            )
    print(f"dagwire: using {root}, since DAGWIRE_CACHE {cause}", flush=True)


def report_startup_error(reason: str, sockets: "dict[str, int]") -> SystemExit:
    """Write `reason` to the task's log, send it as a parse's import error, and return the exception to raise."""
    import socket

    print("dagwire: " + reason, file=sys.stderr, flush=True)
    with suppress(OSError), socket.socket(fileno=sockets.get("comm", 0)) as channel, channel.makefile("rb") as stream:
        channel.settimeout(20)
        request = stream.read(min(int.from_bytes(stream.read(4), "big"), 2**20))
        if b"\xa4type\xb3DagFileParseRequest" in request:
            channel.sendall(encode_import_error(request, "dagwire: " + reason))
            stream.read(4)
    return SystemExit(1)


def encode_import_error(request: bytes, message: str) -> bytes:
    """Encode the response to the parse `request` with `message` as its import error.

    The frame is built without the msgpack codec, which is among the files that could not be unpacked.
    """

    def encode_text(value: str) -> bytes:
        data = value.encode(errors="replace")
        return b"\xdb" + len(data).to_bytes(4, "big") + data

    def read_field(name: bytes) -> str:
        remainder = request.partition(bytes([0xA0 + len(name)]) + name)[2]
        width = {0xD9: 1, 0xDA: 2}.get(remainder[0], 0)
        size = int.from_bytes(remainder[1 : 1 + width], "big") if width else remainder[0] & 0x1F
        return remainder[1 + width : 1 + width + size].decode()

    file = read_field(b"file")
    frame = b"\x92\x01\x84" + b"".join(map(encode_text, ("type", "DagFileParsingResult", "fileloc", file)))
    frame += encode_text("serialized_dags") + b"\x90" + encode_text("import_errors")
    frame += b"\x81" + encode_text(os.path.relpath(file, read_field(b"bundle_path"))) + encode_text(message)
    return len(frame).to_bytes(4, "big") + frame


def unpack_image(config: "dict[str, Any]") -> "NoReturn":
    """Extract the shared parts into the image's cache for `dagwire unpack`, and exit."""
    root = launcher.list_cache_roots()[0]
    os.umask(0o022)
    try:
        for part in launcher.SHARED_PARTS:
            add_part_to_image(config, part)
    except OSError as error:
        reason = error.strerror or error
        sys.exit(f"dagwire: cannot unpack into {root}: {reason}. Set DAGWIRE_CACHE to another directory.")
    print(f"Unpacked the dependencies into {root}, for {launcher.get_base_python()}")
    sys.exit(0)


def add_part_to_image(config: "dict[str, Any]", part: str) -> None:
    """Extract `part` into the image's cache, and compile it."""
    import subprocess

    from dagwire.runtime.cache.integrity import FILES_DIRECTORY, INTEGRITY_FILE

    def populate_entry(entry: str) -> None:
        extract_part(config, part, entry, {})
        os.unlink(f"{entry}/{INTEGRITY_FILE}")
        environment = f"{launcher.get_image_directories(config, 'deps')[2]}/{FILES_DIRECTORY}"
        compile_command = launcher.build_command(config, environment, f"{entry}/{FILES_DIRECTORY}", sys.argv, {}, {})
        variables = launcher.build_environment_variables(launcher.get_worker_variables(), environment, "")
        if subprocess.call(compile_command, env=variables):
            raise OSError("the dependencies could not be compiled")

    add_entry_to_image(launcher.get_image_directories(config, part), populate_entry)


def make_image_directories(directories: "tuple[str, ...]") -> None:
    """Create `directories`, readable by every user. Raise OSError if another user could put code in them."""
    for directory in directories:
        os.makedirs(directory, exist_ok=True)
        if not launcher.is_private(directory):
            raise OSError(f"another user owns or can write to {directory}")
        os.chmod(directory, 0o755)
    if launcher.is_noexec(directories[-1]):
        raise OSError("it is mounted noexec")


def add_entry_to_image(directories: "tuple[str, str, str]", populate_entry: "Callable[[str], None]") -> None:
    """Call `populate_entry` on an image's entry, unless it is complete and has no integrity file.

    `directories` are the cache root, the pool and the entry.
    """
    import fcntl

    from dagwire.runtime.cache.image import is_intact
    from dagwire.runtime.cache.integrity import INTEGRITY_FILE
    from dagwire.runtime.cache.pool import PoolLock, lock_entry

    make_image_directories(directories)
    _, pool, entry = directories
    with PoolLock(pool):
        is_ready = is_intact(entry)
        if not is_ready or os.path.exists(f"{entry}/{INTEGRITY_FILE}"):
            if (lock := lock_entry(entry, fcntl.LOCK_EX | fcntl.LOCK_NB)) is not None:
                try:
                    replace_image_entry(entry, populate_entry)
                finally:
                    os.close(lock)
            elif not is_ready:
                raise OSError("a task has changed the copy there, and it is still in use")


def replace_image_entry(entry: str, populate_entry: "Callable[[str], None]") -> None:
    from dagwire.runtime.cache.image import COMPLETE_MARKER
    from dagwire.runtime.cache.pool import clear_directory
    from dagwire.runtime.cache.procfs import LOCK_FILE

    if os.path.exists(marker_path := f"{entry}/{COMPLETE_MARKER}"):
        os.unlink(marker_path)
    clear_directory(entry, keep=(LOCK_FILE,))
    os.chmod(entry, 0o755)
    populate_entry(entry)
    os.sync()  # a power failure must not leave truncated files in a complete entry
    os.close(os.open(marker_path, os.O_WRONLY | os.O_CREAT, 0o600))
