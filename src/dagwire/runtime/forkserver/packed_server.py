"""A packed bundle as a fork server.

Invariants:
- The server holds only the shared parts. Each fork leases the project's files from the descriptor that its own host
  opened, so builds with equal dependencies share a server, and no fork can run a stale build.
- The server's identity comes from the config with which its launcher leased the shared parts. A fork whose bundle has
  another identity execs a cold start.
- The server holds no lease. Each fork leases the entries that the server loaded, or else execs a cold start.
- A fork that cannot use the server's entries or identity retires the server, so that a new one can take its key.
"""

import os
import resource
import sys
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any, NoReturn

from dagwire.bundle_format import HEAD_SIZE, PRELOAD_VARIABLE, get_server_identity
from dagwire.runtime.cache.image import COMPLETE_MARKER, is_in_image, lease_image
from dagwire.runtime.cache.integrity import INTEGRITY_FILE, get_stat_fingerprint
from dagwire.runtime.cache.lease_manager import LeaseManager
from dagwire.runtime.cache.pool import Lease, acquire_lease
from dagwire.runtime.cache.procfs import get_process_tag
from dagwire.runtime.forkserver.child import ForkedChild
from dagwire.runtime.forkserver.preload import PreloadedLibraries, PreloadError
from dagwire.runtime.forkserver.server import ForkServer

# A function of the bundle's config, the project's directory and the lease locks.
ProjectRunner = Callable[[dict[str, Any], str, dict[str, int]], NoReturn]


def serve_bundle(
    config: dict[str, Any], pool: str, locks: dict[str, int], snapshot: str | None, run_project: ProjectRunner
) -> NoReturn:
    """Serve forks, and call `run_project` in each child.

    `pool` contains the project's entries, and `locks` holds the shared entries that the server runs from.
    """
    LeaseManager(locks).trust_bytecode(snapshot)
    _reject_older_host(sys.argv[-1], LeaseManager(locks))
    server = ForkServer(sys.argv.pop(), lambda: LeaseManager(locks).release_leases())
    lease_manager = LeaseManager(locks)  # a manager releases only in its own process, and the server has detached
    try:
        bundle = _ServedBundle(config, os.path.dirname(pool), list(locks), has_preload=bool(server.preload))
        assignments = config["sets"] if bundle.has_explicit_preload else ()
        preloaded = PreloadedLibraries(server.preload, assignments, cache_entries=locks)
    except PreloadError as error:
        lease_manager.release_leases()
        server.disable_server(str(error))
    except _StaleServerError:
        lease_manager.release_leases()
        os._exit(0)
    # Without the server's leases, the last task to exit can verify each entry, and the next can skip that.
    lease_manager.release_leases()
    for lock in locks.values():
        os.close(lock)
    bundle.open_retirement_pipe()
    child = ForkedChild(server.serve_until_fork(lambda: bundle.is_current() and preloaded.is_current()))
    try:
        config, leases = bundle.lease_build(descriptor := child.descriptors[child.request.descriptor_numbers[-1]])
        preloaded.refresh_library_state()
    except PreloadError as error:
        child.exec_cold_start(str(error))
    except (OSError, ValueError, _StaleServerError):
        child.exec_cold_start()
    app = leases[0].files_directory
    paths = [os.path.join(app, path) for path in config["paths"]]
    paths += filter(None, os.environ.get("_DAGWIRE_PYTHONPATH", "").split(os.pathsep))
    # Checked after leasing, since extraction imports modules too.
    child.check_module_conflicts(paths, server.get_preimported_modules())
    os.close(descriptor)  # until here, `exec_cold_start` needs it
    # With this tag, `has_orphan_processes` detects a daemon that the task forked, even if it closed its files.
    with suppress(ValueError):  # the hard limit is lower
        tag = get_process_tag(leases[0].entry_directory)
        resource.setrlimit(resource.RLIMIT_RSS, (tag, resource.getrlimit(resource.RLIMIT_RSS)[1]))
    task_locks = {lease.entry_directory: lease.lock for lease in leases}
    LeaseManager(task_locks).register_release(None)
    config["program"] = os.fsdecode(child.request.path)
    child.run_entry_point(lambda: run_project(config, app, task_locks), has_preloaded=bool(preloaded.names))


def _reject_older_host(flag: str, lease_manager: LeaseManager) -> None:
    """Exit if `flag` is `--serve=fd:N`, from a host with a pool for each worker. That host logs the reason once."""
    if (descriptor := flag.removeprefix("--serve=fd:")).isdecimal():
        lease_manager.release_leases()
        with suppress(OSError):
            os.write(int(descriptor), b"cold the bundle is newer than the worker's dagwire; upgrade it on the worker\n")
        os._exit(0)


class _StaleServerError(Exception):
    """A bundle or a cache entry is not the one that the server loaded."""


class _ServedBundle:
    """The launcher, the interpreter and the shared cache entries that a server has loaded."""

    def __init__(self, config: dict[str, Any], root: str, entries: list[str], *, has_preload: bool) -> None:
        """Load the launcher of the bundle with `config`, and close its descriptor. `root` is the cache's directory.

        Raises _StaleServerError if the file was overwritten after the launcher leased `entries`.
        """
        self._root, self._has_preload = root, has_preload
        self.has_explicit_preload = self._is_preload_explicit(config)
        self._identity = self._get_identity(config)
        self._head_prefix = b""
        self._launcher: Any = ModuleType("dagwire.runtime.launcher")
        self._read_config(config["descriptor"])
        os.close(config["descriptor"])
        sys.modules[self._launcher.__name__] = self._launcher
        exec(self._launcher.HEAD[2], vars(self._launcher))
        self._markers = {
            entry: f"{entry}/{COMPLETE_MARKER if is_in_image(entry) else INTEGRITY_FILE}" for entry in entries
        }
        paths = [*self._markers.values(), *_list_interpreter_paths(config)]
        self._fingerprints = {path: _read_fingerprint(path) for path in paths}

    def open_retirement_pipe(self) -> None:
        """Open the pipe to which a fork writes if the server is stale."""
        self._retirement_reader, self._retirement_writer = os.pipe()
        os.set_blocking(self._retirement_reader, False)

    def is_current(self) -> bool:
        """Return whether the interpreter and the entries are unchanged, and no fork has found the server stale."""
        with suppress(BlockingIOError):
            return not os.read(self._retirement_reader, 1)
        return all(_read_fingerprint(path) == fingerprint for path, fingerprint in self._fingerprints.items())

    def lease_build(self, descriptor: int) -> tuple[dict[str, Any], list[Lease]]:
        """In a fork, return the config of the bundle open as `descriptor`, and its leases, the project's first."""
        try:
            self._read_config(descriptor)
            shared_leases = [self._lease_shared_entry(entry) for entry in self._markers]
        except _StaleServerError:
            os.write(self._retirement_writer, b"\n")
            raise
        finally:
            os.close(self._retirement_reader)
            os.close(self._retirement_writer)
        config, launcher = self._config, self._launcher
        app_lease = acquire_lease(
            launcher.ensure_pool_directory(config, "app", self._root),
            lambda entry: launcher.load_module(config, "unpacker").extract_part(config, "app", entry, {}),
            shared=False,
        )
        return config, [app_lease, *shared_leases]

    def _read_config(self, descriptor: int) -> None:
        """Point the launcher at the bundle open as `descriptor`. Raise _StaleServerError if its identity differs."""
        self._launcher.DESCRIPTOR = descriptor
        if self._head_prefix and os.pread(descriptor, len(self._head_prefix), 0) == self._head_prefix:
            return  # the server's own build, whose config is already parsed
        head = os.pread(descriptor, HEAD_SIZE, 0).split(b"\0", 3)[:3]
        try:
            self._config: dict[str, Any] = eval(head[1])
            is_served = len(head) == 3 and self._get_identity(self._config) == self._identity
        except (LookupError, SyntaxError):  # a file that is being overwritten, or an older bundle
            is_served = False
        if not is_served:
            raise _StaleServerError
        self._launcher.HEAD, self._head_prefix = head, b"\0".join([*head[:2], b""])

    def _is_preload_explicit(self, config: dict[str, Any]) -> bool:
        return self._has_preload and (PRELOAD_VARIABLE in os.environ or bool(config.get("preload")))

    def _get_identity(self, config: dict[str, Any]) -> str:
        return get_server_identity(config, has_explicit_preload=self._is_preload_explicit(config))

    def _lease_shared_entry(self, entry: str) -> Lease:
        marker = self._markers[entry]
        with suppress(FileNotFoundError):
            lease = (
                lease_image(entry) if is_in_image(entry) else acquire_lease(os.path.dirname(entry), None, shared=True)
            )
            if lease and lease.entry_directory == entry and _read_fingerprint(marker) == self._fingerprints[marker]:
                return lease
        raise _StaleServerError


def _list_interpreter_paths(config: dict[str, Any]) -> list[str]:
    """Return the paths at which a changed or new file would make start.sh run another interpreter for `config`."""
    variable = "DAGWIRE_PYTHON_" + config["version"].replace(".", "_")
    name = os.environ.get(variable) or os.environ.get("DAGWIRE_PYTHON") or f"python{config['version']}"
    candidates = [name] if "/" in name else [os.path.join(directory, name) for directory in os.get_exec_path()]
    return [*candidates, sys.executable, os.__file__]


def _read_fingerprint(path: str) -> int | None:
    try:
        return get_stat_fingerprint(os.stat(path))
    except OSError:
        return None
