"""A trial import in a throwaway child, which reports what the import takes from its process and which files it reads.

Invariants:
- Only the child has the audit hook, the profiler and the patches, since an audit hook cannot be removed.
- The child exits at the first finding, before the call takes effect. It writes no file and opens no connection.
- A call counts whether or not its result is kept. It counts against the innermost module that is being imported,
  and not at all if that is a standard module, or if a tested library imports it.
- A finding never contains a variable's value or a file's text.
"""

import atexit
import marshal
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CodeType, FrameType
from typing import Any, NamedTuple, NoReturn

from dagwire.runtime.forkserver.messages import TASK_VARIABLE_PREFIXES
from dagwire.runtime.forkserver.tested_libraries import is_tested_module
from dagwire.runtime.forkserver.vetting.process_state import THREAD_EFFECT

_IMPORT_TIMEOUT_SECONDS = 300
_CLOCK = "reads the clock, so tasks would share one time"
_PROCESS = "reads the process's id or status, which would be the server's"
_RANDOMNESS = "draws random values or seeds a generator, which tasks would share"
_FILE_CHANGE = "creates or changes files, which tasks would share"
_CLOCK_FUNCTIONS = (
    "time time_ns monotonic monotonic_ns perf_counter perf_counter_ns process_time process_time_ns clock_gettime "
    "clock_gettime_ns localtime gmtime ctime asctime strftime"
)
_PROCESS_FUNCTIONS = "getpid getppid getpgrp getpgid getsid times"
# The findings by the module and the qualified name of a built-in function. A method has no module.
_FINDING_BY_FUNCTION = {
    **{("time", name): _CLOCK for name in _CLOCK_FUNCTIONS.split()},
    **{("posix", name): _PROCESS for name in _PROCESS_FUNCTIONS.split()},
    **dict.fromkeys([("posix", "urandom"), ("posix", "getrandom"), ("_uuid", "generate_time_safe")], _RANDOMNESS),
    ("_ssl", "RAND_bytes"): _RANDOMNESS,
    ("_thread", "get_native_id"): _PROCESS,
}
_FINDING_BY_EVENT = {
    event: finding
    for finding, events in {
        _FILE_CHANGE: "tempfile.mkstemp tempfile.mkdtemp os.mkdir os.remove os.rmdir os.rename os.link os.symlink "
        "os.truncate os.chmod os.chown os.utime shutil.rmtree",
        THREAD_EFFECT: "_thread.start_new_thread _thread.start_joinable_thread",
        "starts a process, which would run once for all tasks": "subprocess.Popen os.system os.fork os.forkpty "
        "os.posix_spawn os.exec _posixsubprocess.fork_exec",
        "opens a socket or resolves a host name, which would happen once for all tasks": "socket.connect "
        "socket.sendto socket.sendmsg socket.getaddrinfo socket.gethostbyname socket.gethostbyaddr",
    }.items()
    for event in events.split()
}
# The kernel's files that are the same for a server and its forks.
_CONSTANT_KERNEL_FILES = (
    "/dev/null", "/proc/cpuinfo", "/proc/version", "/proc/sys/vm/", "/proc/self/cgroup", "/proc/self/maps",
    "/proc/self/mount", "/sys/",
)  # fmt: skip
# pandas and NumPy read the clock in native code, as in `Timestamp.now()` and `datetime64("today")`.
_CURRENT_TIME_NAMES = frozenset(["now", "today", "utcnow"])
_NATIVE_TIME_NAMES = frozenset(
    "Timestamp Period DatetimeIndex to_datetime date_range bdate_range period_range datetime64 busday_offset".split()
)
# Calls below these functions, by module and qualified name, leave nothing that differs between tasks.
_EXEMPT_FUNCTIONS = frozenset(
    [
        ("tempfile", "_get_default_tempdir"),  # tests each candidate with a random file
        ("logging", "Logger._log"),  # a record has a time and a process id
        ("fsspec.config", "set_conf_env"),  # copies the environment, and keeps only FSSPEC_* variables
        ("fsspec.spec", "_Cached.__init__"),  # stores the process id, to clear its cache after a fork
    ]
)
_TASK_API_MODULES = ("dagwire.runtime.api.", "dagwire.runtime.task.", "airflow.sdk.execution_time.context")


class ImportReport(NamedTuple):
    finding: str | None
    """Why tasks cannot share the import, as a predicate whose subject is the import."""
    files: set[str]
    """The paths that the import read or probed."""
    directories: set[str]
    """The directories that the import listed."""


def observe_import(name: str, import_module: Callable[[str], object] = __import__) -> ImportReport:
    """Call `import_module(name)` in a child process, and return its report. The caller reports an import's error."""
    reader, writer = os.pipe()
    if not (pid := os.fork()):
        try:
            _ImportObserver(writer).run_import(name, import_module)
        finally:
            os._exit(1)
    os.close(writer)
    with open(reader, "rb") as pipe:
        try:
            report = ImportReport(*marshal.load(pipe))
        except EOFError:
            report = ImportReport(f"ends its process, or takes over {_IMPORT_TIMEOUT_SECONDS} seconds", set(), set())
    with suppress(ChildProcessError):  # the worker ignores SIGCHLD
        os.waitpid(pid, 0)
    return report


class _VisibleFunction:
    """A wrapper of a built-in function, so that the profiler also sees the calls that native code makes."""

    def __init__(self, function: Callable[..., object], record_path: Callable[[Any], None] | None = None) -> None:
        self._function, self._record_path = function, record_path
        self.__name__ = function.__name__

    def __call__(self, *args: object, **kwargs: object) -> object:
        if self._record_path and args:
            self._record_path(args[0])
        return self._function(*args, **kwargs)


class _ImportObserver:
    def __init__(self, report_descriptor: int) -> None:
        self._report_descriptor = report_descriptor
        self._files: set[str] = set()
        self._directories: set[str] = set()
        self._is_running_exit_handlers = False
        self._accepted_findings: tuple[str, ...] = ()
        self._numpy_state = _read_numpy_state()

    def run_import(self, name: str, import_module: Callable[[str], object]) -> NoReturn:
        """Import `name`, run the exit handlers that it registers, and exit with a report."""
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_IMPORT_TIMEOUT_SECONDS)
        null_descriptor = os.open(os.devnull, os.O_WRONLY)
        for number in (1, 2):
            os.dup2(null_descriptor, number)
        sys.dont_write_bytecode = True
        atexit._clear()
        for function_name in ("stat", "lstat", "access", "readlink"):  # these have no audit event
            setattr(os, function_name, _VisibleFunction(getattr(os, function_name), self._record_file))
        sys.addaudithook(self._check_event)
        if is_vetted := not is_tested_module(name):
            self._install_call_checks()
        else:  # Airflow's parent packages run outside the tested module. A `_cmd` option's process is still a finding
            self._accepted_findings = (_PROCESS, _RANDOMNESS, _FILE_CHANGE)
        with suppress(BaseException):
            import_module(name)
        sys.setprofile(None)
        if is_vetted:
            if _read_numpy_state() != self._numpy_state:
                self._send_report(_RANDOMNESS)
            self._is_running_exit_handlers = True
            atexit._run_exitfuncs()
        self._send_report(None)

    def _install_call_checks(self) -> None:
        environ_type: Any = type(os.environ)
        get_variable, iterate_names = environ_type.__getitem__, environ_type.__iter__

        def check_variable(environment: object, name: str | bytes) -> object:
            if isinstance(name, str | bytes) and os.fsdecode(name).startswith(TASK_VARIABLE_PREFIXES):
                self._report_finding(f"reads {os.fsdecode(name)}, which differs for each task")
            return get_variable(environment, name)

        def check_iteration(environment: object) -> object:
            if not _is_loading_shared_settings():
                self._report_finding("reads all environment variables, of which some differ for each task")
            return iterate_names(environment)

        environ_type.__getitem__, environ_type.__iter__ = check_variable, check_iteration
        for module, names in ((time, _CLOCK_FUNCTIONS), (os, _PROCESS_FUNCTIONS)):
            for name in names.split():
                setattr(module, name, _VisibleFunction(getattr(module, name)))
        sys.setprofile(self._check_call)

    def _check_call(self, frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call":
            if finding := _FINDING_BY_FUNCTION.get((function.__module__, function.__name__)):
                self._report_finding(finding)
            elif function.__name__ in _CURRENT_TIME_NAMES and isinstance(function.__self__, type):
                self._report_finding(_CLOCK)
            elif function.__name__ in ("seed", "random", "getrandbits", "setstate") and _is_unrepeatable(
                frame, function
            ):
                self._report_finding(_RANDOMNESS)
        elif event == "call":
            if str(frame.f_globals.get("__name__")).startswith(_TASK_API_MODULES):
                self._report_finding("uses the running task, such as its Variables or Connections")
            elif _may_read_native_clock(frame.f_code) and not is_tested_module(str(frame.f_globals.get("__name__"))):
                self._report_finding(_CLOCK)
        elif event == "return" and _get_imported_name(frame) == "numpy.random":
            self._numpy_state = _read_numpy_state()

    def _check_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if finding := _FINDING_BY_EVENT.get(event):
            self._report_finding(finding)
        elif event in ("open", "os.listdir", "os.scandir", "sqlite3.connect") and not isinstance(arguments[0], int):
            path = os.path.abspath(os.fsdecode(arguments[0] or "."))
            is_import_system = sys._getframe(1).f_code.co_filename.startswith("<frozen importlib")
            if event == "open":
                if not (is_import_system and path.endswith((".py", ".pyc"))):
                    self._check_opened_file(path, flags=arguments[2])
            elif event == "sqlite3.connect":
                self._record_database(os.fsdecode(arguments[0]))
            elif not is_import_system and not path.startswith("/proc/"):
                self._directories.add(path)

    def _check_opened_file(self, path: str, flags: int) -> None:
        if path.startswith(_CONSTANT_KERNEL_FILES):
            return
        if flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT):
            self._report_finding(_FILE_CHANGE)
        elif path in ("/dev/urandom", "/dev/random", "/proc/sys/kernel/random/uuid"):
            self._report_finding(_RANDOMNESS)
        elif path.startswith("/proc/"):
            self._report_finding(_PROCESS)
        else:
            self._record_file(path)

    def _record_database(self, database: str) -> None:
        """Record the SQLite `database`, a path or a URI, and its write-ahead log, which has the latest commits."""
        if database.startswith("file:"):
            from urllib.parse import unquote, urlsplit

            database = unquote(urlsplit(database).path)
        self._record_file(database)
        self._record_file(f"{os.path.realpath(database)}-wal")

    def _record_file(self, path: object) -> None:
        if isinstance(path, str | bytes | os.PathLike):
            absolute_path = os.path.abspath(os.fsdecode(path))
            if not absolute_path.startswith(("/proc/", "/sys/")):
                self._files.add(absolute_path)

    def _report_finding(self, finding: str) -> None:
        """Exit with `finding`, unless the current call is exempt."""
        if finding in self._accepted_findings:
            return
        frames = list(_iterate_frames())
        if any((frame.f_globals.get("__name__"), frame.f_code.co_qualname) in _EXEMPT_FUNCTIONS for frame in frames):
            return
        if any(frame.f_globals.get("__name__") == "tempfile" for frame in frames):
            finding = _FILE_CHANGE  # not the process id or the random name that precede the file
        if self._is_running_exit_handlers:
            if finding in _FINDING_BY_EVENT.values():
                self._send_report(f"registers an exit handler that {finding.partition(',')[0]}")
            return
        names = [name for frame in frames if (name := _get_imported_name(frame))]
        package = names[0].partition(".")[0] if names else "dagwire"
        if package != "dagwire" and package not in sys.stdlib_module_names and not any(map(is_tested_module, names)):
            self._send_report(finding if len(names) == 1 else f"imports {names[0]}, which {finding}")

    def _send_report(self, finding: str | None) -> NoReturn:
        with open(self._report_descriptor, "wb") as pipe:
            marshal.dump((finding, self._files, self._directories), pipe)
        os._exit(0)


def _iterate_frames() -> Iterator[FrameType]:
    """Yield the frames of the observed import, from the innermost."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code is not _ImportObserver.run_import.__code__:
        yield frame
        frame = frame.f_back


def _get_imported_name(frame: FrameType) -> str | None:
    """Return the name of the module whose top-level code `frame` runs for the import system."""
    caller = frame.f_back if frame.f_code.co_name == "<module>" else None
    is_import = caller and caller.f_code.co_name == "_call_with_frames_removed"
    return str(frame.f_globals.get("__name__")) if is_import else None


def _may_read_native_clock(code: CodeType) -> bool:
    """Return whether `code` names both a time type of pandas or NumPy and the current time."""
    if _NATIVE_TIME_NAMES.isdisjoint(code.co_names):
        return False
    texts = (constant for constant in code.co_consts if isinstance(constant, str))
    return not _CURRENT_TIME_NAMES.isdisjoint([*code.co_names, *texts])


def _is_unrepeatable(frame: FrameType, method: Any) -> bool:
    """Return whether `method`, called in `frame`, uses the global `random` generator or seeds one from the system."""
    if (random := sys.modules.get("random")) is None or not hasattr(random, "_inst"):
        return False
    is_system_seed = frame.f_code is random.Random.seed.__code__ and frame.f_locals["a"] is None
    return is_system_seed or method.__self__ is random._inst


def _read_numpy_state() -> object:
    """Return the state of NumPy's global generator, whose native methods the profiler does not see."""
    if (module := sys.modules.get("numpy.random")) is None:
        return None
    _, key, *position = module.get_state()
    return key.tobytes(), position


def _is_loading_shared_settings() -> bool:
    """Return whether pydantic-settings is copying the environment, for a class with no field for a task's variable."""
    for frame in _iterate_frames():
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package == "pydantic_settings":
            if hasattr(source := frame.f_locals.get("self"), "env_prefix"):
                return not _has_task_field(source)
        elif package != "dagwire" and package not in sys.stdlib_module_names:
            break
    return False


def _has_task_field(source: Any) -> bool:
    """Return whether the pydantic-settings `source` could fill a field from a variable that differs for each task."""
    delimiter = getattr(source, "env_nested_delimiter", None)
    for name, field in source.settings_cls.model_fields.items():
        alias = field.validation_alias
        choices = getattr(alias, "choices", [alias] if alias else [])
        aliases = [choice if isinstance(choice, str) else str(choice.path[0]) for choice in choices]
        for variable in (*aliases, *(source.env_prefix + key for key in (name, *aliases))):
            if variable.upper().startswith(TASK_VARIABLE_PREFIXES):
                return True
            if delimiter and any(
                prefix.startswith((variable + delimiter).upper()) for prefix in TASK_VARIABLE_PREFIXES
            ):
                return True
    return False
