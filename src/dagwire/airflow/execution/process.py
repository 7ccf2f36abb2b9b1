"""The process of a bundle or an inline task, which the operator starts from Airflow's task runner."""

import atexit
import logging
import os
import select
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec import Raw

from dagwire import limits
from dagwire.airflow.adapter import runner
from dagwire.errors import DagError
from dagwire.host.spawn import LaunchSpec
from dagwire.host.supervisor import LogRecordData, RequestHandler, Supervisor
from dagwire.host.warm.preload_request import PreloadRequest
from dagwire.protocol.message import get_message_type_name

if TYPE_CHECKING:  # each task's process imports this module, and needs either a bundle or an environment
    from dagwire.environments.spec import EnvironmentSpec
    from dagwire.host.bundle_file import BundleFile

CONTEXT_PREFIX = "AIRFLOW_CTX_"
# Airflow changes these variables between the early start and `execute`, so the process does not inherit them.
_PER_TASK_PREFIXES = ("_AIRFLOW_PARSING_CONTEXT_", CONTEXT_PREFIX)
_LOG_DRAIN_SECONDS = 60
_DAGWIRE_PYTHONPATH = "_DAGWIRE_PYTHONPATH"
# A bundle needs these variables to find its interpreter and its cache.
_REQUIRED_VARIABLES = ("PATH", "HOME", "TMPDIR", "XDG_CACHE_HOME")


@contextmanager
def _defer_timeout(supervisor: Supervisor, request_stop: Callable[[], None]) -> Iterator[None]:
    """Call `request_stop` at Airflow's `execution_timeout`, and raise the timeout only after the block.

    An exception in the middle of a request would leave its reply unread, for the next request to receive.
    """
    airflow_handler = signal.getsignal(signal.SIGALRM)
    if not callable(airflow_handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    timeouts: list[BaseException] = []

    def handle_alarm(signal_number: int, frame: FrameType | None) -> None:
        if timeouts:  # a call has exceeded the grace period too
            supervisor.kill_process()
            raise timeouts[0]
        try:
            airflow_handler(signal_number, frame)
        except BaseException as timeout:
            timeouts.append(timeout)
            request_stop()
            signal.setitimer(signal.ITIMER_REAL, limits.get_stop_grace_seconds() + 10)

    signal.signal(signal.SIGALRM, handle_alarm)
    try:
        yield
    finally:
        if timeouts:
            signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, airflow_handler)
    if timeouts:
        raise timeouts[0]


class _PendingLaunch(NamedTuple):
    key: object
    """Everything that determines the process. An early process is reused only if its key is equal."""
    leased_spec: AbstractContextManager[LaunchSpec]
    supports_exact_values: bool


class OperatorProcess:
    """A task's process. The constructor starts it, and no user code is loaded before `serve_requests`."""

    _early_process: "OperatorProcess | None" = None

    def __init__(self, launch: _PendingLaunch) -> None:
        self._launch_key, self.supports_exact_values = launch.key, launch.supports_exact_values
        self._request_handler: RequestHandler
        with ExitStack() as exit_stack:
            log_socket = exit_stack.enter_context(_open_task_log())
            with launch.leased_spec as launch_spec:
                self.supervisor = Supervisor(launch_spec, self._handle_request, _log_record, log_socket, may_fork=True)
                exit_stack.enter_context(self.supervisor)
            self._resources = exit_stack.pop_all()
        # Imported after the spawn, so that it runs in parallel with the start of the process.
        from dagwire.airflow.relay.interrupts import CallInterrupter

        self._interrupter = CallInterrupter(lambda body: self._request_handler(body), self.supervisor.fileno())
        atexit.register(self._resources.close)

    @classmethod
    def start_early_process(
        cls,
        target: "str | EnvironmentSpec",
        env_vars: Mapping[str, str],
        inherit_env: bool,
        dag_directory: str = "",
        preload: PreloadRequest | None = None,
    ) -> None:
        """Start `target` while the task runner is still parsing the Dag and rendering templates. Nothing is built."""
        if cls._early_process is None and runner.is_supervised():
            with suppress(DagError, OSError, ValueError):  # `acquire_process` raises the error again
                cls._early_process = cls(_prepare_launch(target, env_vars, inherit_env, dag_directory, preload, None))

    @classmethod
    def acquire_process(
        cls,
        target: "str | EnvironmentSpec",
        env_vars: Mapping[str, str],
        inherit_env: bool,
        dag_directory: str = "",
        preload: PreloadRequest | None = None,
    ) -> "OperatorProcess":
        """Return the early process if it was started with equal arguments in the same state, or start a new one.

        `target` is a bundle's path, or an inline task's environment, which is built first if necessary.
        An inline task can import the modules in `dag_directory`. `preload` selects the modules of the fork server.
        """
        log_output = logging.getLogger("dagwire").info
        launch = _prepare_launch(target, env_vars, inherit_env, dag_directory, preload, log_output)
        early_process, cls._early_process = cls._early_process, None
        if early_process and early_process._launch_key == launch.key:
            return early_process
        if early_process:
            early_process._resources.close()
        return cls(launch)

    def serve_requests(
        self, startup_message: object, request_handler: RequestHandler, has_outcome: Callable[[], bool]
    ) -> int | None:
        """Send `startup_message`, and serve the process with `request_handler`.

        Return the exit code, or None if the process has reported its outcome and cleaned up but is still exiting.
        After a timeout or Ctrl-C, requests are still served while the task cleans up.
        """
        from dagwire.airflow.relay.interrupts import defer_interrupts

        runner.decorate_supervisor_requests(defer_interrupts)
        self._request_handler, supervisor = request_handler, self.supervisor
        with ExitStack() as exit_stack, _defer_timeout(supervisor, self.request_stop), self._interrupter:
            exit_stack.push(self._resources)
            try:
                supervisor.send_first_frame(startup_message)
                supervisor.serve_until(lambda: has_outcome() or _has_supervisor_exited())
                if not has_outcome() and _has_supervisor_exited():
                    self.request_stop()
                supervisor.serve_until_eof()
                if supervisor.preserves_children and has_outcome():
                    supervisor.serve_until_output_closed()
            except BaseException:
                self.request_stop()
                supervisor.serve_until_exit()
                raise
            if not (has_outcome() and runner.is_supervised()) or supervisor.is_stopped:
                return supervisor.serve_until_exit()
            self._resources.callback(supervisor.serve_until_exit)
            exit_stack.pop_all()
        return None

    def request_stop(self) -> None:
        """Send SIGTERM to the task, and interrupt a backend call that blocks its cleanup. Safe in a signal handler."""
        self.supervisor.request_stop()
        self._interrupter.begin_stop()

    def _handle_request(self, body: Raw) -> tuple[object, object]:
        self._interrupter.observe_request(get_message_type_name(body), body)
        reply = self._interrupter.handle_request(body)
        if reply[1] and _has_supervisor_exited():  # after the error reply, SIGTERM would interrupt the task's cleanup
            self.request_stop()
        return reply


def _has_supervisor_exited() -> bool:
    """Return whether Airflow's supervisor has closed its socket. The task runner gets no signal when it dies."""
    if not runner.is_supervised():
        return False
    poller = select.poll()
    poller.register(runner.get_supervisor_socket(), select.POLLHUP)
    return bool(poller.poll(0))


def open_operator_bundle(path: str) -> "BundleFile":
    """Open the bundle at `path`. Raise DagError unless it supports the host protocol, which the operator needs."""
    from dagwire.host.bundle_file import BundleFile

    bundle_file = BundleFile(path)
    if not bundle_file.supports_host_protocol:
        raise DagError(
            f"the bundle {path} was packed by dagwire 0.1.0, and @task.dagwire needs a newer one. "
            f"Pack it again: dagwire pack SCRIPT -o {path}"
        )
    return bundle_file


def get_dag_directory(ti: Any) -> str:
    """Return the directory of the Dag bundle of the running task instance `ti`."""
    dag_bundle = getattr(ti, "bundle_instance", None)  # missing under `airflow dags test`
    return os.fspath(dag_bundle.path) if dag_bundle else guess_dag_directory(ti.task.get_dag())


def guess_dag_directory(dag: Any) -> str:
    """Return the directory of the Dag bundle of `dag`, where no task instance names it."""
    from dagwire.airflow.configuration import conf

    path, relative_path = os.path.abspath(dag.fileloc), dag.relative_fileloc
    if relative_path and path.endswith(suffix := "/" + relative_path):
        return str(path.removesuffix(suffix))
    # Airflow appends the directory to `sys.path` before it imports a Dag file.
    candidates = [*reversed(sys.path[1:]), os.path.expanduser(conf.get("core", "dags_folder"))]
    parents = (directory for directory in candidates if path.startswith(os.path.join(directory or ".", "")))
    return next(parents, os.path.dirname(path))


def build_bundle_variables(env_vars: Mapping[str, str]) -> dict[str, str]:
    """Return `env_vars` as text, with PYTHONPATH under a private name, since a bundle's launcher drops that one."""
    return {_DAGWIRE_PYTHONPATH if name == "PYTHONPATH" else name: str(value) for name, value in env_vars.items()}


def _prepare_launch(
    target: "str | EnvironmentSpec",
    env_vars: Mapping[str, str],
    inherit_env: bool,
    dag_directory: str,
    preload: PreloadRequest | None,
    report_output: Callable[[str], object] | None,
) -> _PendingLaunch:
    """Describe the launch of `target`. Nothing is leased or built until `leased_spec` is entered."""
    if isinstance(target, str):
        from dagwire.host.preload_table import TaskReference

        bundle_file = open_operator_bundle(target)
        variables = _select_variables(inherit_env, _REQUIRED_VARIABLES) | build_bundle_variables(env_vars)
        task = TaskReference(*preload.handler_ids) if preload and preload.handler_ids else None
        launch_spec = bundle_file.build_launch_spec(variables, task, preload.explicit_names if preload else None)
        launch_key = bundle_file.checksum, launch_spec.path, launch_spec.environment, launch_spec.server, os.getcwd()
        return _PendingLaunch(launch_key, nullcontext(launch_spec), bundle_file.supports_exact_values)
    from dagwire.environments.launch import prepare_launch

    variables = _select_variables(inherit_env, ()) | {name: str(value) for name, value in env_vars.items()}
    leased_spec = prepare_launch(target, variables, report_output, dag_directory, preload)
    return _PendingLaunch((target, variables, dag_directory, preload, os.getcwd()), leased_spec, True)


def _select_variables(inherit_env: bool, required_names: tuple[str, ...]) -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if (inherit_env or name in required_names or name.startswith("DAGWIRE_"))
        and not name.startswith(_PER_TASK_PREFIXES)
    }


@contextmanager
def _open_task_log() -> Iterator[socket.socket | None]:
    """Yield a log socket from the task directly to Airflow's supervisor, which outlives this process."""
    if not runner.is_supervised():
        yield None
        return
    with runner.open_log_socket() as connection:
        connection.set_inheritable(False)
        yield connection
        # The supervisor does not wait for this socket, but closes it after reading to EOF.
        with suppress(OSError):
            connection.shutdown(socket.SHUT_WR)
            connection.settimeout(_LOG_DRAIN_SECONDS)
            connection.recv(1)


def _log_record(record: LogRecordData) -> None:
    from dagwire.host.log_format import format_record

    level = logging.getLevelNamesMapping()[record["level"].upper()]
    logging.getLogger(record.get("logger", "dagwire")).log(level, "%s", format_record(record))
