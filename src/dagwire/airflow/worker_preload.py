"""The import of the operator's modules, once, in a long-lived worker, so that each forked task runner inherits them.

Invariants:
- Only a worker imports them, when it forks. A pod, a command, the API server and a task import nothing more.
- Their import only defines names. It never precedes Airflow's own import of the task runner, which loads backends.
- A task runner inherits them only while their files are unchanged. After an upgrade, it imports the new version.
- A failed import is left to the task that needs the module, which reports the error in its own log.
"""

import inspect
import os
import sys
from contextlib import suppress
from importlib import import_module

import dagwire
from dagwire.airflow.adapter import forks

# These need no Airflow, so the process that forks the workers imports them, and the workers share the memory.
HOST_MODULES = (
    "dagwire.environments.launch",
    "dagwire.host.bundle_file",
    "dagwire.host.handler_source",
    "dagwire.host.preload_table",
    "dagwire.host.supervisor",
    "dagwire.protocol.outcomes",
    "dagwire.runtime.forkserver.leading_imports",
    "dagwire.values.encoding.decode",
    "dagwire.values.encoding.encode",
    "dagwire.values.encoding.size_limits",
    "dagwire.values.exact.decoder",
    "dagwire.values.exact.encoder",
)
OPERATOR_MODULES = (
    "dagwire.airflow.decorators",
    "dagwire.airflow.execution.task_run",
    "dagwire.airflow.inline.context_parameter",
    "dagwire.airflow.inline.options",
    "dagwire.airflow.inline.source",
    "dagwire.airflow.relay.dataframes",
    "dagwire.airflow.relay.interrupts",
    "dagwire.airflow.rendered_fields",
)


class WorkerPreloader:
    """The fork handlers of an Airflow process."""

    def __init__(self) -> None:
        self._attempted_modules: set[str] = set()
        # An installer replaces every file, so this one reveals an upgrade between now and the first fork.
        self._file_versions = {dagwire.__file__: _read_file_version(dagwire.__file__)}
        self._is_child_outdated = False

    def register_handlers(self) -> None:
        os.register_at_fork(before=self._prepare_fork, after_in_child=self._unload_outdated_modules)

    def _prepare_fork(self) -> None:
        calling_modules = _list_calling_modules()
        is_worker_fork, is_runner_fork = forks.is_worker_fork(calling_modules), forks.is_runner_fork(calling_modules)
        is_outdated = (is_worker_fork or is_runner_fork) and self._has_changed_files()
        self._is_child_outdated = is_outdated and is_runner_fork
        if is_worker_fork and not is_outdated:
            self._import_modules(HOST_MODULES + (OPERATOR_MODULES if forks.is_runner_imported() else ()))

    def _has_changed_files(self) -> bool:
        return any(_read_file_version(path) != version for path, version in self._file_versions.items())

    def _import_modules(self, names: tuple[str, ...]) -> None:
        """Import each of `names` unless all have been attempted, and record the versions of the loaded files."""
        if self._attempted_modules.issuperset(names):
            return
        if not self._attempted_modules:
            with suppress(Exception):
                from dagwire.environments.runtime_files import pin_package_digest

                pin_package_digest()
        self._attempted_modules.update(names)
        for name in names:
            with suppress(Exception):
                import_module(name)
        paths = filter(None, (getattr(sys.modules[name], "__file__", None) for name in _list_dagwire_modules()))
        self._file_versions = {path: _read_file_version(path) for path in paths} | self._file_versions

    def _unload_outdated_modules(self) -> None:
        if self._is_child_outdated:
            self._is_child_outdated = False
            for name in _list_dagwire_modules():
                del sys.modules[name]


def _list_calling_modules() -> list[str]:
    """Return the module of each frame on the call stack, innermost first, except this module."""
    names, frame = [], inspect.currentframe()
    while frame:
        names.append(frame.f_globals.get("__name__", ""))
        frame = frame.f_back
    return [name for name in names if name != __name__]


def _list_dagwire_modules() -> list[str]:
    return [name for name in list(sys.modules) if name.partition(".")[0] == "dagwire"]


def _read_file_version(path: str) -> tuple[int, int, int] | None:
    """Return the inode, size and mtime of `path`, or None. The ctime is omitted, since a new hard link changes it."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
