"""The first Python code of every start: connects the sockets, leases the cache entries and execs the interpreter.

Invariants:
- start.sh runs this module under `-IS` on any Python 3, so it uses only the standard library and quotes annotations.
- This source, its bytecode and the config must together fit in the bundle's first `HEAD_SIZE` bytes.
- The sockets connect before any other import, so even `os` is imported after `connect_sockets`.
- Every part is read from `DESCRIPTOR`, never by path, since the bundle file may be replaced during a start.
- Code runs only from directories that no user other than the current one or root can write to.
- The sockets and the lease locks are inherited across the exec. Cold starts and failures are handled in `unpacker`.
"""

import _socket
import marshal
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from dagwire.runtime.cache.pool import Lease

    Config = dict[str, Any]
    Descriptors = dict[str, int]

    # Set by start.sh: the open bundle, its first three parts, the environment that the shell was started with, and the
    # value of DAGWIRE_PYTHON if no such program exists.
    DESCRIPTOR: int
    HEAD: "list[bytes]"
    ENVIRONMENT: "dict[bytes, bytes]"
    MISSING_PYTHON: str

# The modules of dagwire.runtime.cache that a bundle carries as parts, each after those that it imports.
_WARM_CACHE_MODULES = ("integrity", "bytecode_index", "procfs", "pool", "image")
_COLD_CACHE_MODULES = ("mounts", "eviction", "progress")
CACHE_MODULES = (*_WARM_CACHE_MODULES, *_COLD_CACHE_MODULES)
# The parts that all tasks share. dagwire's libraries are a separate part, since their selection depends on the
# project's code.
SHARED_PARTS = ("deps", "libraries")
# Each of these variables would load code from outside the bundle.
_DROPPED_VARIABLES = "PYTHONPATH PYTHONHOME PYTHONPLATLIBDIR PYTHONPYCACHEPREFIX PYTHONEXECUTABLE __PYVENV_LAUNCHER__"


def connect_sockets() -> "Descriptors":
    """Connect the `--comm` and `--logs` sockets, and return their descriptors by name.

    Airflow's handshake takes about as long as dagwire's imports, so connecting first overlaps the two.
    """
    sockets = {}
    for argument in sys.argv[1:]:
        name, _, address = argument.partition("=")
        host, _, port = address.rpartition(":")
        if name in ("--comm", "--logs") and host == "127.0.0.1":
            connection = _socket.socket()
            try:
                connection.connect((host.encode(), int(port)))  # a str would load the idna codec
            except (OSError, ValueError, OverflowError):  # the runtime retries, and reports the error
                break
            sockets[name[2:]] = connection.detach()
    return sockets


# Only start.sh sets `ENVIRONMENT`. The other users of this module have no sockets to connect.
_SOCKETS = connect_sockets() if "ENVIRONMENT" in globals() else {}

import os  # noqa: E402 - the sockets connect first


def start_bundle() -> None:
    config = eval(HEAD[1])
    is_compatible = config["needs"] == describe_interpreter() and sys.version_info[2] >= config["least_patch"]
    if "--airflow-metadata" in sys.argv or not is_compatible or MISSING_PYTHON or not is_os_supported(config):
        load_module(config, "unpacker").exit_without_starting(config, _SOCKETS)
    if ENVIRONMENT.get(b"_AIRFLOW_PROCESS_CONTEXT") == b"client":  # Airflow sets this for a parse
        load_module(config, "responder").respond_to_parse(config, _SOCKETS)
    for name in _WARM_CACHE_MODULES:
        load_module(config, "cache." + name)
    if sys.argv[1:] == ["--unpack"]:
        load_module(config, "unpacker").unpack_image(config)
    # A server's forks lease the project's files themselves.
    is_server = sys.argv[-1].startswith("--serve=fd:")
    parts = SHARED_PARTS if is_server else (*SHARED_PARTS, "app")
    root, (environment, libraries, *app_leases) = lease_all_parts(config, parts, _SOCKETS)
    app = app_leases[0].files_directory if app_leases else get_pool_path(config, "app", root)
    locks = {lease.entry_directory: lease.lock for lease in (*app_leases, libraries, environment)}
    for descriptor in [*_SOCKETS.values(), *locks.values()]:
        os.set_inheritable(descriptor, True)
    os.set_inheritable(DESCRIPTOR, is_server)
    if is_server:
        config["descriptor"] = DESCRIPTOR
    arguments = build_command(config, environment.files_directory, app, sys.argv, _SOCKETS, locks)
    variables = build_environment_variables(
        get_worker_variables(), environment.files_directory, libraries.files_directory
    )
    os.execve(arguments[0], arguments, variables)


def launch() -> None:
    """Restart through this bundle's start.sh.

    The name is fixed: an earlier release's start.sh calls it if the bundle file was just replaced.
    """
    environment = dict(os.environb)
    entries = bytes.fromhex(environment.pop(b"_DAGWIRE_ENVIRON", b"").decode()).split(b"\0")
    environment.update(entry.partition(b"=")[::2] for entry in entries if entry)
    environment[b"LC_CTYPE"] = environment.pop(b"_DAGWIRE_LC_CTYPE", b"")
    os.execve("/bin/sh", ["/bin/sh", *sys.argv[1:]], environment)


def load_module(config: "Config", part: str) -> "Any":
    """Import the bundle's module `part`, from its bytecode if the magic number matches this interpreter."""
    name = "dagwire.runtime." + part
    if name not in sys.modules:
        module = sys.modules[name] = type(sys)(name)
        vars(module)["launcher"] = sys.modules[__name__]
        code = read_part(config, part + ".bytecode")
        is_compatible = code[:4] == sys.modules["_frozen_importlib_external"].MAGIC_NUMBER
        exec(marshal.loads(code[4:]) if is_compatible else read_part(config, part), vars(module))
    return sys.modules[name]


def read_part(config: "Config", part: str) -> bytes:
    start, size, _ = config["parts"][part]
    return os.pread(DESCRIPTOR, size, get_payload_offset() + start)


def build_command(
    config: "Config", environment: str, app: str, argv: "list[str]", sockets: "Descriptors", locks: "Descriptors"
) -> "list[str]":
    """Build the command line that runs `app` in the virtual `environment`, for `bootstrap.startup` to parse.

    The command has no interpreter flags, since child processes would inherit them.
    """
    runtime_config = {key: value for key, value in config.items() if key != "parts"}
    encoded_state = marshal.dumps(({**runtime_config, "program": argv[0]}, sockets, locks)).hex()
    script = f"{environment}/{config['packages']}/dagwire/runtime/bootstrap/main.py"
    return [environment + "/bin/python", script, app, encoded_state, *argv[1:]]


def build_environment_variables(inherited: "dict[str, str]", environment: str, libraries: str) -> "dict[str, str]":
    """Return the `inherited` variables with the virtual environment at `environment` activated."""
    dropped_names = ["", *_DROPPED_VARIABLES.split()]
    filtered = {name: value for name, value in inherited.items() if name not in dropped_names}
    path = f"{environment}/bin:{filtered.get('PATH', os.defpath)}"
    return {**filtered, "VIRTUAL_ENV": environment, "PATH": path, "_DAGWIRE_LIBRARIES": libraries}


def get_worker_variables() -> "dict[str, str]":
    """Return the environment variables that Airflow passed, before the shell and this interpreter changed them."""
    return {os.fsdecode(name): os.fsdecode(value) for name, value in ENVIRONMENT.items()}


def get_payload_offset() -> int:
    return sum(len(part) + 1 for part in HEAD)


def describe_interpreter() -> str:
    import _imp

    name = "Python" if sys.implementation.name == "cpython" else sys.implementation.name
    threads = "t" if "t" in getattr(sys, "abiflags", "") else ""
    machine = os.uname().machine.replace("arm64", "aarch64")
    libc = "-musl" if "musl" in _imp.extension_suffixes()[0] else ""
    return f"{name} {sys.version_info[0]}.{sys.version_info[1]}{threads} on {sys.platform}-{machine}{libc}"


def is_os_supported(config: "Config") -> bool:
    """Return whether this machine's glibc or macOS has the version that the bundle's binaries require.

    `config["needs"]` must already match this machine.
    """
    if not (minimum := config.get("min_os_version")):
        return True
    if minimum[0] == "glibc":
        version = os.confstr("CS_GNU_LIBC_VERSION") or ""  # such as "glibc 2.36"
        return [int(number) for number in version.split()[1].split(".")[:2]] >= list(minimum[1])
    darwin = int(os.uname().release.split(".")[0])  # Darwin 20 to 24 are macOS 11 to 15, and 25 is macOS 26
    return darwin + (1 if darwin >= 25 else -9) >= int(minimum[1][0])


def list_cache_roots() -> "list[str]":
    configured_root = os.environ.get("DAGWIRE_CACHE")
    home = os.environ.get("XDG_CACHE_HOME") or os.path.join(os.environ.get("HOME", ""), ".cache")
    temporary_directories = [os.environ.get("TMPDIR", ""), "/tmp", "/var/tmp"]
    roots = [os.path.abspath(configured_root) if configured_root else "", home + "/dagwire"]
    roots += [f"{directory}/dagwire-{os.geteuid()}" for directory in temporary_directories if directory]
    return [os.path.normpath(root) for root in roots if root.startswith("/")]


def is_private(path: str, *, allow_root_owner: bool = False) -> bool:
    """Return whether `path` is owned by, and writable only by, the current user (or root, if `allow_root_owner`)."""
    status = os.stat(path)
    user_id = os.geteuid()
    owners = (0, user_id) if allow_root_owner else (user_id,)
    return status.st_uid in owners and not status.st_mode & 0o022 and os.lstat(path).st_uid in (0, user_id)


def get_base_python() -> str:
    """Return the real path of the interpreter, outside any virtual environment."""
    return os.path.realpath(str(vars(sys)["_base_executable"]))


def is_noexec(path: str) -> bool:
    """Return whether `path` is on a mount from which native libraries cannot be loaded."""
    return bool(os.statvfs(path).f_flag & getattr(os, "ST_NOEXEC", 0))  # Python has the flag only on Linux


def iterate_roots(has_image: bool, errors: "list[str]") -> "Iterator[str]":
    """Yield the safe cache directories in order of preference, and append to `errors` why each other one is unsafe.

    If `has_image` is true, `noexec` directories are yielded last, since most projects have no native code.
    """
    noexec_roots = []
    for root in list_cache_roots():
        try:
            make_private_directory(root)
            if is_noexec(root):
                noexec_roots.append(root)
                raise OSError("it is mounted noexec")
        except OSError as error:
            errors.append(f"{root}: {error.strerror or error}")
        else:
            yield root
    if has_image:
        yield from noexec_roots


def lease_all_parts(config: "Config", parts: "tuple[str, ...]", sockets: "Descriptors") -> "tuple[str, list[Lease]]":
    """Return the first usable cache root and a lease for each of `parts`, preferring the image's entries."""
    errors: list[str] = []
    image_leases = {part: image for part in SHARED_PARTS if (image := lease_image_part(config, part))}
    if "deps" in image_leases:  # the runtime then writes no bytecode snapshot, which would invalidate the image
        config["has_unpacked_deps"] = True
    missing_parts = [part for part in parts if part not in image_leases]
    for root in iterate_roots("deps" in image_leases, errors):
        try:
            leases = image_leases | lease_parts(config, missing_parts, root, sockets)
        except OSError as error:
            errors.append(f"{root}: {error.strerror or error}")
            continue
        if errors and "deps" not in image_leases and ENVIRONMENT.get(b"DAGWIRE_CACHE"):
            load_module(config, "unpacker").report_fallback(root, errors[0])
        return root, [leases[part] for part in parts]
    reason = f"cannot unpack ({'; '.join(errors)}). Set DAGWIRE_CACHE to a private directory with free space."
    raise load_module(config, "unpacker").report_startup_error(reason, sockets)


def lease_parts(config: "Config", parts: "list[str]", root: str, sockets: "Descriptors") -> "dict[str, Lease]":
    """Lease all of `parts` in `root`, or none. If the disk is full, evict idle entries and retry."""
    leases: dict[str, Lease] = {}
    while True:
        try:
            if "app" not in parts:
                ensure_pool_directory(config, "app", root)  # a server's forks will need it
            for part in parts[len(leases) :]:
                leases[part] = lease_part(config, part, root, sockets)
            return leases
        except OSError as error:
            load_cold_modules(config)
            if not load_module(config, "cache.eviction").evict_entries_after_error(root, error):
                for lease in leases.values():
                    os.close(lease.lock)
                raise


def load_cold_modules(config: "Config") -> None:
    for name in _COLD_CACHE_MODULES:
        load_module(config, "cache." + name)


def get_image_directories(config: "Config", part: str) -> "tuple[str, str, str]":
    """Return the cache root, the pool and the entry directory into which `dagwire unpack` extracts `part`."""
    from dagwire.runtime.cache.image import IMAGE_POOL_PREFIX

    root = list_cache_roots()[0]
    pool = f"{root}/{IMAGE_POOL_PREFIX}.{get_pool_key(config, part)}"
    return root, pool, pool + "/0000"


def lease_image_part(config: "Config", part: str) -> "Lease | None":
    return lease_image_entry(*get_image_directories(config, part))


def lease_image_entry(root: str, pool: str, entry: str) -> "Lease | None":
    """Lease `entry`, which `dagwire unpack` or `dagwire sync` created in `pool` and `root`, if it can be trusted."""
    from dagwire.runtime.cache.image import lease_image
    from dagwire.runtime.cache.integrity import FILES_DIRECTORY

    return lease_image(entry) if is_trusted_image(entry, root, pool, f"{entry}/{FILES_DIRECTORY}") else None


def is_trusted_image(*paths: str) -> bool:
    """Return whether only root or the current user can modify `paths`, and the first is not on a `noexec` mount."""
    try:
        return all(is_private(path, allow_root_owner=True) for path in paths) and not is_noexec(paths[0])
    except OSError:
        return False


def get_pool_key(config: "Config", part: str) -> str:
    from dagwire.runtime.cache.pool import POOL_SUFFIX

    # An entry contains this interpreter's bytecode and may link to it, so the key includes the interpreter.
    python = int.from_bytes(os.fsencode(get_base_python() + sys.version), "big") % 0xFFFFFFFFFFFFFFC5
    return f"{config['parts'][part][2][:24]}.{python:x}{POOL_SUFFIX}"


def make_private_directory(path: str) -> None:
    """Create `path` if it is missing. Raise OSError if another user could put code in it."""
    if not os.path.isdir(path):
        os.makedirs(path, 0o700, exist_ok=True)
    if not is_private(path):
        raise OSError(f"another user owns or can write to {path}")


def get_pool_path(config: "Config", part: str, root: str) -> str:
    return f"{root}/{part}.{get_pool_key(config, part)}"


def ensure_pool_directory(config: "Config", part: str, root: str) -> str:
    """Create the pool of `part` in `root`, which must come from `iterate_roots`, and return its path."""
    make_private_directory(pool := get_pool_path(config, part, root))
    return pool


def lease_part(config: "Config", part: str, root: str, sockets: "Descriptors") -> "Lease":
    from dagwire.runtime.cache.pool import acquire_lease

    def populate_entry(entry: str) -> None:
        load_module(config, "unpacker").extract_part(config, part, entry, sockets)
        if part == "deps":
            config["has_unpacked_deps"] = True

    pool = ensure_pool_directory(config, part, root)
    try:
        return acquire_lease(pool, None, shared=part in SHARED_PARTS)
    except FileNotFoundError:  # no entry is ready, and a request for the stored handlers needs none
        load_module(config, "responder").respond_to_parse(config, sockets)
    return acquire_lease(pool, populate_entry, shared=part in SHARED_PARTS)
