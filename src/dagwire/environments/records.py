"""Small JSON values in the cache, such as resolutions, so that later tasks run no subprocess.

Invariants:
- A record is replaced atomically, under its lock, so concurrent tasks create it once and a killed one leaves none.
- A record of the image takes precedence, and never expires.
- A record holds no credentials. They enter only its key, which is a hash.
"""

import hashlib
import json
import marshal
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias

from dagwire.environments.entries import IMAGE_RECORD_KEYS, ensure_writable_root
from dagwire.errors import DagwireError
from dagwire.launcher import launcher
from dagwire.runtime.cache.pool import MAX_IDLE_SECONDS, PoolLock, is_idle, remove_directory

_RECORDS_DIRECTORY, _IMAGE_RECORDS_DIRECTORY, _VALUE_FILE = "records", "image.records", "value.json"
# A second change within the resolution of the file system's clock would leave a file's status unchanged.
_CLOCK_RESOLUTION_SECONDS = 2
# A file's path, mode, inode, size, and ctime in nanoseconds.
_FileStatus: TypeAlias = tuple[str, int, int, int, int]


def compute_key(*values: object) -> str:
    """Return a hexadecimal hash of `values`, whose `repr` must be the same in every process."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:32]


def get_or_create_record(
    key: str,
    create_value: Callable[[], Any] | None,
    *,
    image_key: str | None = None,
    is_valid: Callable[[Any], bool] = lambda _: True,
    lifetime_seconds: float = float("inf"),
    cache_directory: str | None = None,
) -> Any:
    """Return the value of the record `key`. If there is none, store and return the result of `create_value`.

    Raises FileNotFoundError if there is none and `create_value` is None. A record is ignored if it is older than
    `lifetime_seconds` or `is_valid` rejects its value. `image_key` replaces `key` in the image, and must not depend on
    anything that differs between the image's build and a worker. `cache_directory` is as for `ensure_writable_root`.
    """
    image_root, image_key = launcher.list_cache_roots()[0], image_key or key
    image_directories = image_root, f"{image_root}/{_IMAGE_RECORDS_DIRECTORY}"
    image_path = f"{image_directories[1]}/{image_key}.json"
    if create_value and (written_keys := IMAGE_RECORD_KEYS.get()) is not None and image_key not in written_keys:
        from dagwire.launcher.unpacker import make_image_directories

        value = create_value()
        try:
            make_image_directories(image_directories)
            _write_value(image_path, value)
        except OSError as error:
            raise DagwireError(f"cannot write to {image_root}: {error}. Set DAGWIRE_CACHE to another path") from None
        written_keys.add(image_key)
        return value
    if launcher.is_trusted_image(image_path, *image_directories) and (value := _read_value(image_path, is_valid)):
        return value
    directory = f"{ensure_writable_root(cache_directory)}/{_RECORDS_DIRECTORY}/{key}"
    if value := _read_value(path := f"{directory}/{_VALUE_FILE}", is_valid, lifetime_seconds):
        with suppress(OSError):
            os.utime(directory)  # the time of its last use
        return value
    if create_value is None:
        raise FileNotFoundError(f"{path} is missing or out of date")
    os.makedirs(os.path.dirname(directory), 0o700, exist_ok=True)
    if not cache_directory:
        _remove_idle_records(os.path.dirname(directory))
    os.makedirs(directory, 0o700, exist_ok=True)
    with PoolLock(directory):
        if not (value := _read_value(path, is_valid, lifetime_seconds)):
            _write_value(path, value := create_value())
        return value


def _read_value(path: str, is_valid: Callable[[Any], bool], lifetime_seconds: float = float("inf")) -> Any:
    try:
        with open(path, "rb") as file:
            is_current = abs(time.time() - os.fstat(file.fileno()).st_mtime) < lifetime_seconds
            value = json.load(file)
    except (OSError, ValueError):
        return None
    return value if is_current and is_valid(value) else None


def _write_value(path: str, value: object) -> None:
    with open(temporary_path := f"{path}.{os.getpid()}", "w", encoding="utf-8") as file:
        json.dump(value, file)
    os.rename(temporary_path, path)


def _remove_idle_records(records_directory: str) -> None:
    for name in os.listdir(records_directory):
        with suppress(OSError):  # another process is removing it
            if is_idle(f"{records_directory}/{name}", MAX_IDLE_SECONDS):
                remove_directory(f"{records_directory}/{name}")


def compute_path_digest(path: str, *, uses_cache: bool = True) -> str:
    """Return a hash of the contents of the file or source tree `path`, or "" if `path` does not exist.

    With `uses_cache`, the files are read again only if their status has changed.
    """
    if not os.path.exists(path):
        return ""
    is_directory = os.path.isdir(path)
    files = _list_source_files(path, (os.path.realpath(path),)) if is_directory else [_read_file_status(path)]

    def hash_contents() -> str:
        digests = []
        for file_path, mode, *_ in files:
            with suppress(OSError), open(file_path, "rb") as file:  # a build cannot read it either
                digest = hashlib.file_digest(file, "sha256").hexdigest()
                digests.append((file_path.removeprefix(path), mode & 0o100, digest))
        return compute_key(digests)

    last_change_seconds = max((status[-1] for status in files), default=0) / 1e9
    is_recent = time.time() - last_change_seconds < _CLOCK_RESOLUTION_SECONDS
    if is_recent or not uses_cache or IMAGE_RECORD_KEYS.get() is not None:
        return hash_contents()
    # Version 2 of marshal has no object references, so equal values have equal bytes.
    key = compute_key("digest", hashlib.sha256(marshal.dumps(files, 2)).digest())
    return str(get_or_create_record(key, hash_contents))


def _read_file_status(path: str) -> _FileStatus:
    status = os.stat(path)
    return path, status.st_mode, status.st_ino, status.st_size, status.st_ctime_ns


def _list_source_files(directory: str, real_paths: tuple[str, ...]) -> list[_FileStatus]:
    """Return the status of each file under `directory`, except caches, environments and build output.

    `real_paths` holds the real paths of the directories above and then of `directory`, to detect a symbolic link cycle.
    """
    if real_paths[-1] in real_paths[:-1] or not os.access(directory, os.R_OK | os.X_OK):
        return []
    children = {child.name: child for child in os.scandir(directory)}
    if len(real_paths) > 1 and ("pyvenv.cfg" in children or "CACHEDIR.TAG" in children):
        return []
    is_project, files = "pyproject.toml" in children or "setup.py" in children, []
    for name in sorted(children):
        if (child := children[name]).is_file():
            files.append(_read_file_status(child.path))
        elif child.is_dir() and name not in (".git", "__pycache__") and not name.endswith(".egg-info"):
            is_build_output = is_project and name == "build" and not os.path.exists(f"{child.path}/__init__.py")
            if not is_build_output:
                real_path = os.path.realpath(child) if child.is_symlink() else f"{real_paths[-1].rstrip('/')}/{name}"
                files += _list_source_files(child.path, (*real_paths, real_path))
    return files
