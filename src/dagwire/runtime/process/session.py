"""The process's session with its supervisor, from the first frame to the exit code.

Invariants:
- A process has at most one session, `Session.current`.
- The first frame selects the mode: one try of a task, or one parse request.
- `serve_request` and `exit_with_error` report one result and exit the process. They never return.
- Setup that needs no first frame runs before that frame is awaited, in parallel with Airflow's own startup work.
- The process becomes non-dumpable only after the first frame, when Airflow has authenticated its sockets.
"""

from __future__ import annotations

import logging
import os
import signal
import sys
import threading
from contextlib import AbstractContextManager
from socket import socket
from typing import NoReturn

from msgspec import Raw, json, msgpack

from dagwire import settings
from dagwire.authoring.registry import Registry
from dagwire.errors import ChannelError, DagwireError, TaskCancelled
from dagwire.protocol.framing import NIL, NO_CHILDREN_FRAME_ID, Frame
from dagwire.protocol.message import decode_body, get_message_type_name
from dagwire.protocol.outcomes import SucceedTask
from dagwire.protocol.startup import HOST_VARIABLE, FirstFrameHeader, HostDetails, OperatorDetails, StartupDetails
from dagwire.protocol.state_machine import INITIAL_PHASES, ProtocolStateMachine
from dagwire.runtime.api.task_state import TaskExecutionState
from dagwire.runtime.ipc import transport
from dagwire.runtime.ipc.channel import SocketChannel
from dagwire.runtime.ipc.dispatcher import RequestDispatcher
from dagwire.runtime.log.sink import LIFECYCLE_LOGGER, LogSink
from dagwire.runtime.log.writer import create_writer
from dagwire.runtime.process.descendants import DescendantProcesses, has_had_children
from dagwire.runtime.process.shutdown import EXIT_TIMEOUT_SECONDS, Shutdown
from dagwire.runtime.process.signals import SignalCancellation
from dagwire.runtime.process.threads import get_task_threads
from dagwire.runtime.task.isolation import isolate_task_process
from dagwire.runtime.task.lookup import find_job
from dagwire.runtime.task.runner import TaskRunner
from dagwire.version import VERSION


class Session:
    current: Session | None = None
    build_id = "not packed"
    _connect_lock = threading.Lock()

    @classmethod
    def ensure_session(cls) -> Session:
        """Return the session, connecting on the first call. Exit if that fails, since no error can be reported."""
        with cls._connect_lock:
            if cls.current is None:
                try:
                    cls.current = cls()
                except DagwireError as error:
                    sys.exit(f"dagwire: {error}")
            return cls.current

    def __init__(self) -> None:
        comm_socket, log_socket = transport.connect_sockets()
        self.is_serving = self.is_finished = False
        self._channel = SocketChannel(comm_socket)
        descendants = DescendantProcesses()
        self._shutdown = Shutdown(descendants, self._write_exit_log, self._close_connections)
        self._runner: TaskRunner | None = None
        self._operator: OperatorDetails | None = None
        self._has_signal_handlers = False
        self.cancellation = SignalCancellation(descendants, self._abort_task)
        for stream in (sys.stdout, sys.stderr):
            if reconfigure := getattr(stream, "reconfigure", None):
                reconfigure(line_buffering=True, encoding="utf-8", errors="backslashreplace")
        # Do as much setup as possible now, while Airflow is starting the task.
        msgpack.Decoder(StartupDetails | SucceedTask)  # warms msgspec's type cache
        if not transport.has_dagwire_host():  # dagwire's hosts kill the orphans of a crashed process
            descendants.watchdog.watch_descendants()
        host_json = os.environ.pop(HOST_VARIABLE, None)
        host = json.decode(host_json, type=HostDetails) if host_json else None
        has_early_settings = bool(host_json) or not transport.has_dagwire_host() or "DAGWIRE_LOCAL" in os.environ
        if has_early_settings:
            self._apply_settings(host, log_socket)
        self._first_frame = self._channel.wait_for_first_frame(has_no_timeout=transport.has_dagwire_host()).body
        self._mode = get_message_type_name(self._first_frame)
        if self._mode not in INITIAL_PHASES:
            raise ChannelError(f"the first frame is a {self._mode!r}, not one of {', '.join(INITIAL_PHASES)}")
        details = decode_body(self._first_frame, StartupDetails) if self._mode == "StartupDetails" else None
        host = host or decode_body(self._first_frame, FirstFrameHeader).host
        if not has_early_settings:
            self._apply_settings(host, log_socket)
        if details and not settings.get_settings().is_local:  # a local host groups records by task itself
            self._logs.bind_task_instance(details.ti)
            isolate_task_process(is_under_operator=bool(host and host.operator))
        self._operator = host.operator if host else None
        if self._operator:
            os.environ.update(self._operator.environment)
        self.dispatcher = RequestDispatcher(self._channel, details, host)
        if record_directory := os.environ.get("DAGWIRE_RECORD"):
            from dagwire.runtime.ipc.recording import Recorder

            masker = self.dispatcher.masker
            self.dispatcher.channel = Recorder(self._channel, self._first_frame, masker, record_directory)
        self._channel.attach_state_machine(
            ProtocolStateMachine(INITIAL_PHASES[self._mode], _encode_trace_carrier(details)),
            self.cancellation.request_stop,
        )
        if details:
            self._runner = TaskRunner(TaskExecutionState(self.dispatcher, details, self.cancellation, self._logs))
            if self._logs.get_threshold(LIFECYCLE_LOGGER) <= logging.INFO:
                banner = f"dagwire {VERSION} on Python {sys.version.split()[0]}, build {self.build_id}"
                self._logs.emit_record(logging.INFO, LIFECYCLE_LOGGER, banner, {})

    def _apply_settings(self, host: HostDetails | None, log_socket: socket | None) -> None:
        resolved = host.settings if host else None
        settings.push_settings(settings.Settings(is_local="DAGWIRE_LOCAL" in os.environ, resolved=resolved))
        self._logs = LogSink(create_writer(log_socket))
        self._logs.capture_logging()

    @property
    def loads_checked_dags(self) -> bool:
        """Whether a task is importing a packed script, whose Dags `pack` and Airflow's parse have validated."""
        return self._runner is not None and transport.bundle_path is not None and not self.is_serving

    def prepare_entry_import(self) -> AbstractContextManager[None]:
        """Install the signal handlers, and return the context manager in which to import the entry script."""
        self._shutdown.precedes_task_code = True
        self._prepare_for_user_code()
        return self.cancellation.allow_interrupts()

    def _prepare_for_user_code(self) -> None:
        if self._has_signal_handlers:
            return
        self._has_signal_handlers = True
        self.cancellation.install_signal_handlers(self._channel.loop)
        if any(name.startswith((b"AIRFLOW_VAR_", b"AIRFLOW_CONN_")) for name in os.environb):
            from dagwire.runtime.api.calls.secrets import mask_environment

            self.dispatcher.run_call(mask_environment(self.dispatcher))

    def serve_request(self, registry: Registry) -> NoReturn:
        self.is_serving = True
        try:
            self._prepare_for_user_code()
        except DagwireError as error:
            self.exit_with_error(error)
        if self._runner and (details := self.dispatcher.details):
            ti, host = details.ti, self.dispatcher.host
            self._exit_process(self._runner.run_task(lambda: find_job(registry, ti.dag_id, ti.task_id, host)))
        self.cancellation.disable_interrupts()
        self._exit_process(self._respond_to_parse(registry))

    def exit_with_error(self, error: BaseException) -> NoReturn:
        """Report `error`, which prevented the bundle from loading, as a task failure or an import error, and exit."""
        self._exit_process(self._report_failure(error))

    def _report_failure(self, error: BaseException) -> int:
        return self._runner.report_exception(error) if self._runner else self._respond_to_parse(error)

    def _respond_to_parse(self, registry_or_error: Registry | BaseException) -> int:
        from dagwire.runtime.parse.responses import send_parse_response

        try:
            send_parse_response(self.dispatcher, self._first_frame, registry_or_error)
        except DagwireError as error:
            self._logs.emit_record(logging.ERROR, "dagwire", f"The parse could not be answered: {error}", {})
            return 1
        return 0

    def _exit_process(self, code: int) -> NoReturn:
        self.is_finished = True
        self.cancellation.schedule_forced_exit(EXIT_TIMEOUT_SECONDS)
        # As under the stock operators, an inline task's children outlive it. The operator waits for their output.
        is_inline = bool(self._operator and self._operator.body)
        self._shutdown.preserves_children = is_inline and self.cancellation.reason is None
        self._shutdown.exit_process(code)

    def _write_exit_log(self, level: int, text: str) -> None:
        if self._runner and level >= self._logs.get_threshold("dagwire"):
            self._logs.emit_record(level, "dagwire", text, {})

    def _close_connections(self) -> None:
        if self._runner:
            self._logs.close()
        if self._operator:  # the operator need not wait for the cache verification at exit
            is_childless = self._shutdown.preserves_children and not _may_have_descendants()
            self._channel.shutdown_write(Frame(NO_CHILDREN_FRAME_ID) if is_childless else None)

    def _abort_task(self, detail: str) -> None:
        """Fail the task with `detail` and exit. This runs on another thread, when the main thread is unresponsive."""
        if self.is_finished:
            return
        is_reported = self._runner is not None and self._runner.is_reporting
        code = 1 if is_reported else self._report_failure(TaskCancelled(f"{self.cancellation.reason}, and {detail}"))
        self._shutdown.force_exit(code)


def _may_have_descendants() -> bool:
    """Return whether this process has had a child, or has a thread that can still start one.

    While SIGCHLD is ignored, the kernel keeps no record of a child that has exited.
    """
    return has_had_children() or bool(get_task_threads()) or signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN


def _encode_trace_carrier(details: StartupDetails | None) -> Raw:
    """Encode the trace context of `details`, which each request carries to link the API server's spans to the task."""
    received_carrier = (details.ti.context_carrier if details else None) or {}
    carrier = {key: value for key, value in received_carrier.items() if isinstance(value, str)}
    return Raw(msgpack.encode(carrier)) if carrier else NIL
