"""Tracking of the external inputs that a bundle's import reads, since its handlers may depend on them.

A read belongs to the innermost module that is being imported. For a module of the project, every environment variable,
file, socket and subprocess counts. For a library, only environment variables count, except those that describe the
machine. A lookup through the client always counts. Reads that dagwire makes for itself never do.
"""

import os
import platform
import posix
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import wraps
from types import FrameType
from typing import Any, Literal

import msgspec

REPORT_VARIABLE = "_DAGWIRE_INPUTS"
_MACHINE_VARIABLE = re.compile(
    r"HOME|PATH|PWD|USER(NAME)?|LOGNAME|SHELL|LANG(UAGE)?|TZ|TMPDIR|TE?MP|TERM|COLUMNS|LINES|VIRTUAL_ENV|.*_THREADS"
    r"|(LC_|LD_|XDG_|PYTHON|CUDA_|NVIDIA_|SSL_CERT_|_DAGWIRE_).*"
)
_SYSTEM_PATHS = (
    "/dev/", "/proc/", "/sys/", "/usr/share/", "/usr/lib/", "/etc/ssl/", "/etc/localtime/", "/etc/mime.types/",
)  # fmt: skip
_VOLATILE_EVENTS = frozenset(
    "socket.connect socket.getaddrinfo socket.gethostname sqlite3.connect subprocess.Popen os.system".split()
)
_OUTPUT_FLAGS = os.O_WRONLY | os.O_TRUNC | os.O_EXCL
_Reader = Literal["project", "library", "dagwire"]


class ImportInputs(msgspec.Struct):
    """The external inputs of one import. `is_volatile` means that they cannot be compared with a later state."""

    variables: set[str] = set()
    iterates_environment: bool = False
    paths: set[str] = set()
    is_volatile: bool = False


def read_inputs(report_path: str) -> ImportInputs:
    """Return the union of the records that `track_inputs` wrote to `report_path`."""
    with open(report_path, "rb") as report:
        fields = [os.fsdecode(line).partition("=") for line in report.read().split(b"\0")]
    kinds = {kind for kind, _, _ in fields}
    variables, paths = ({value for kind, _, value in fields if kind == name} for name in ("variable", "path"))
    # An older runtime writes no record, and may have read any variable.
    iterates_environment = "environment" in kinds or "started" not in kinds
    return ImportInputs(set() if iterates_environment else variables, iterates_environment, paths, "volatile" in kinds)


def track_inputs(report_path: str) -> None:
    """Append a record to `report_path` for each distinct input that this process reads from now on."""
    from dagwire.runtime.api import import_time_client
    from dagwire.runtime.ipc import transport

    tracker = _InputTracker(report_path, transport.project_directory or sys.path[0])
    import_time_client.client_observers.append(lambda: tracker.write_record("volatile"))
    sys.addaudithook(tracker.handle_audit_event)
    # These raise no audit event. `exists()` calls `os.stat`, and the import system calls `posix.stat`.
    os.stat = posix.stat = tracker.wrap_path_function(os.stat)
    for name in ("lstat", "access", "readlink"):
        setattr(os, name, tracker.wrap_path_function(getattr(os, name)))
    platform.node = tracker.wrap_volatile_function(platform.node)

    class TrackedEnvironment(type(os.environ)):  # type: ignore[misc]
        def __getitem__(self, name: str | bytes) -> Any:
            tracker.record_variable(os.fsdecode(name))
            return super().__getitem__(name)

        def __iter__(self) -> Iterator[Any]:
            tracker.record_iteration()
            yield from super().__iter__()

    os.environ.__class__ = os.environb.__class__ = TrackedEnvironment
    tracker.write_record("started")


class _InputTracker:
    def __init__(self, report_path: str, project_directory: str) -> None:
        self._report = os.open(report_path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        self._records: set[str] = set()
        self._project_directory = os.path.join(project_directory, "")
        libraries = os.environ.get("_DAGWIRE_LIBRARIES", sys.prefix)
        directories = (project_directory, sys.prefix, libraries, *filter(os.path.isabs, sys.path))
        self._constant_paths = (*_SYSTEM_PATHS, *(os.path.join(directory, "") for directory in directories))

    def write_record(self, kind: str, value: str = "") -> None:
        if (line := f"{kind}={value}\0") not in self._records:
            self._records.add(line)
            os.write(self._report, os.fsencode(line))

    def record_variable(self, name: str) -> None:
        reader = self._find_reader()
        if reader == "project" or (reader == "library" and not _MACHINE_VARIABLE.fullmatch(name)):
            self.write_record("variable", name)

    def record_iteration(self) -> None:
        if self._find_reader() != "dagwire":
            self.write_record("environment")

    def handle_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _VOLATILE_EVENTS:
            self._record_project_read("volatile")
        elif event in ("os.listdir", "os.scandir") or (event == "open" and not arguments[2] & _OUTPUT_FLAGS):
            self._record_path(arguments[0] or os.curdir)

    def wrap_path_function(self, function: Callable[..., Any]) -> Any:
        @wraps(function)
        def call_with_path_tracking(path: Any, *arguments: Any, **options: Any) -> Any:
            # The bundle's parent directories always exist, and `Path(__file__).resolve()` visits each of them.
            self._record_path(path, skips_ancestors=True)
            return function(path, *arguments, **options)

        for functions in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks, os.supports_effective_ids):
            if function in functions:
                functions.add(call_with_path_tracking)
        return call_with_path_tracking

    def wrap_volatile_function(self, function: Callable[[], str]) -> Callable[[], str]:
        @wraps(function)
        def call_with_volatile_tracking() -> str:
            self._record_project_read("volatile")
            return function()

        return call_with_volatile_tracking

    def _record_path(self, path: Any, *, skips_ancestors: bool = False) -> None:
        with suppress(TypeError, OSError):  # `path` is a descriptor, or the working directory was removed
            absolute_path = os.path.abspath(os.fsdecode(path))
            prefix = os.path.join(absolute_path, "")
            is_ancestor = skips_ancestors and any(constant.startswith(prefix) for constant in self._constant_paths)
            if not (is_ancestor or prefix.startswith(self._constant_paths)):
                self._record_project_read("path", absolute_path)

    def _record_project_read(self, kind: str, value: str = "") -> None:
        if self._find_reader() == "project":
            self.write_record(kind, value)

    def _find_reader(self) -> _Reader:
        """Classify the code that made the current read. Outside an import, any project frame means the project."""
        frame: FrameType | None = sys._getframe()
        has_caller = has_project_frame = False
        while frame:
            code, module = frame.f_code, str(frame.f_globals.get("__name__"))
            package = module.partition(".")[0]
            is_project = code.co_filename.startswith(self._project_directory)
            has_project_frame |= is_project
            if not has_caller and module != __name__ and (is_project or package not in sys.stdlib_module_names):
                if package == "dagwire":
                    return "dagwire"
                has_caller = True
            if code.co_name == "<module>" and code.co_filename != "<string>":
                break
            frame = frame.f_back
        return "project" if has_project_frame else "library"
