"""Running a bundle as a subprocess, and serving its requests and output.

- `iterate_poll_timeouts` is the only lifecycle loop. Blocking and async callers differ only in how they wait.
- The process group is killed when its leader exits, and when the `with` block ends.
- `request_stop` is safe in a signal handler: it sends SIGTERM and sets a deadline, which that loop enforces.
"""

import os
import selectors
import signal
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

import msgspec

from dagwire import limits
from dagwire.errors import ChannelError, TaskError
from dagwire.host.spawn import UNKNOWN_EXIT_CODE, ChildProcess, LaunchSpec, Sockets, resolve_exit_code, spawn_process
from dagwire.host.warm.client import start_process
from dagwire.protocol.framing import NIL, NO_CHILDREN_FRAME_ID, Frame, FrameReader, encode_frame
from dagwire.protocol.message import get_message_type_name, to_builtin_datetime
from dagwire.runtime.process import orphans

LogRecordData: TypeAlias = dict[str, Any]
# Maps a request's body to the response's body and error.
RequestHandler: TypeAlias = Callable[[msgspec.Raw], tuple[object, object]]

_READ_SIZE = 2**18
_MAX_POLL_SECONDS = 0.5
_CHILD_POLL_SECONDS = 0.05
# A descendant that left the process group may keep the output open.
_OUTPUT_TIMEOUT_SECONDS = 10
_encode = msgspec.msgpack.Encoder(enc_hook=to_builtin_datetime).encode


class Supervisor:
    """The supervisor of one process. Leaving the `with` block kills the process and its descendants.

    If `logs` is set, the process writes its records to that socket, and inherits the host's stdout and stderr.
    With `may_fork`, the process starts from a fork server if one is ready.
    """

    def __init__(
        self,
        launch_spec: LaunchSpec,
        handle_request: RequestHandler,
        on_record: Callable[[LogRecordData], None],
        logs: socket.socket | None = None,
        *,
        may_fork: bool = False,
    ) -> None:
        self.launch_spec, self.handle_request, self.on_record = launch_spec, handle_request, on_record
        self.logs, self._may_fork = logs, may_fork
        self._process: ChildProcess | None = None
        self._process_tag: int | None = None
        self._output_inodes: list[int] = []
        self._has_reported = self._is_childless = False
        self._frames = FrameReader()
        self._send_buffer = bytearray()
        self.is_stopped = False
        self.preserves_children = False
        """Whether descendants may outlive a process that reports its outcome and exits normally."""
        self._deadline = float("inf")
        self._closed_at: float | None = None
        self.exit_code: int | None = None

    def __enter__(self) -> "Supervisor":
        self._selector = selectors.DefaultSelector()
        self._comm, comm = socket.socketpair()
        self._comm.setblocking(False)
        self._selector.register(self._comm, selectors.EVENT_READ, self._handle_data)
        child_sockets = Sockets(comm, self.logs.dup() if self.logs else self._create_output_socket(self._read_record))
        if not (self.launch_spec.interactive or self.logs):
            stdout = self._create_output_socket(partial(self._read_text, "info", "task.stdout"))
            stderr = self._create_output_socket(partial(self._read_text, "error", "task.stderr"))
            child_sockets = child_sockets._replace(stdout=stdout, stderr=stderr)
            self._output_inodes = [os.fstat(output.fileno()).st_ino for output in (stdout, stderr)]
        try:
            if self._may_fork:
                self._process = start_process(self.launch_spec, child_sockets, self._log_cold_start)
            else:
                self._process = spawn_process(self.launch_spec, child_sockets)
            self._process_tag = orphans.get_task_tag(self._process.pid)
        except BaseException:
            self.__exit__()
            raise
        finally:
            child_sockets.close()
        if self.is_stopped:
            self.kill_process()
        return self

    def __exit__(self, *_: object) -> None:
        if self._process and self.exit_code is None:
            self.kill_process()
            self.exit_code = self._process.wait()
            self._kill_orphans()
        for key in list(self._selector.get_map().values()):
            self._close_stream(key.fileobj)
        self._selector.close()

    def send_first_frame(self, message: object) -> None:
        self._send_frame(0, message, None)

    def serve_until_exit(self, timeout: float = float("inf")) -> int:
        """Serve the process until it exits or `timeout` seconds pass, and return its exit code (0 if it has none).

        After an interrupt, the caller may call `request_stop` and then call this again.
        """
        deadline = time.monotonic() + timeout
        self.serve_until(lambda: time.monotonic() >= deadline)
        return self.exit_code or 0

    def serve_until_eof(self) -> None:
        """Serve the process until it closes the comm socket, which may be well before it exits."""
        self.serve_until(lambda: self._closed_at is not None)

    def serve_until_output_closed(self) -> None:
        """Serve until no descendant holds the process's stdout or stderr. Raise TaskError if it is stopped first."""
        assert self._process is not None
        if self._is_childless:  # the search of /proc takes several milliseconds
            return
        inodes = self._output_inodes or [os.fstat(descriptor).st_ino for descriptor in (1, 2)]
        while set(orphans.find_output_writers(self._process_tag, inodes)) - {self._process.pid}:
            if self.is_stopped:
                self._kill_orphans()
                raise TaskError("the task was stopped while its child processes were still running")
            self.handle_events(_CHILD_POLL_SECONDS)

    def serve_until(self, is_done: Callable[[], object]) -> None:
        """Serve the process until `is_done` returns true, or until it has exited and its output is read."""
        for timeout in self.iterate_poll_timeouts(is_done):
            self.handle_events(timeout)

    def iterate_poll_timeouts(self, is_done: Callable[[], object] = lambda: False) -> Iterator[float]:
        """Drive the lifecycle, and yield the timeout of each wait for `fileno`. The caller waits and handles events."""
        while not is_done():
            if self.exit_code is None and time.monotonic() > self._deadline:  # the grace period has expired
                self.kill_process()
            self._reap_process()
            if self.exit_code is None and self._closed_at is not None:
                # The exit status is available shortly after the socket closes.
                yield min((time.monotonic() - self._closed_at) / 4, _MAX_POLL_SECONDS)
            elif self.exit_code is None or (self._selector.get_map() and time.monotonic() < self._deadline):
                yield _MAX_POLL_SECONDS
            else:  # the process is reaped and its output is read
                return

    def fileno(self) -> int:
        """Return a descriptor that is readable when `handle_events` has work."""
        return self._selector.fileno()

    def _reap_process(self) -> None:
        """Record the exit code and kill the process group, if the process has exited."""
        assert self._process is not None
        if self.exit_code is None and (exit_code := self._process.poll()) is not None:
            exit_code = resolve_exit_code(exit_code, self._has_reported)
            deadline = time.monotonic() + _OUTPUT_TIMEOUT_SECONDS
            if has_crashed := exit_code or not self._has_reported:
                self._kill_orphans()
            if has_crashed or self.is_stopped or not self.preserves_children:
                self.kill_process()
            self.exit_code, self._deadline = exit_code, deadline

    def handle_events(self, timeout: float = 0) -> None:
        for key, events in self._selector.select(timeout):
            if events & selectors.EVENT_WRITE:
                self._flush_send_buffer()
            if events & selectors.EVENT_READ:
                data = b""
                with suppress(ConnectionError):
                    data = os.read(key.fd, _READ_SIZE)
                key.data(data)
                if not data:
                    self._close_stream(key.fileobj)

    def request_stop(self) -> None:
        """Send SIGTERM, as Airflow does, and start the grace period, during which requests are still served."""
        if not self.is_stopped and (self.exit_code is None or self.preserves_children):
            self.is_stopped = True
            self._send_signal(signal.SIGTERM)
            self._deadline = time.monotonic() + limits.get_stop_grace_seconds() + orphans.KILL_AFTER_GRACE_SECONDS

    def kill_process(self) -> None:
        self._send_signal(signal.SIGKILL)

    def _kill_orphans(self) -> None:
        if message := orphans.kill_orphans(self._process_tag):
            self._log_warning(message)
        if self.preserves_children and self._process_tag is not None:  # only an inline task has a directory
            _remove_task_directory(self._process_tag, self.launch_spec.environment)

    def _send_signal(self, signal_number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            if self._process:
                (os.kill if self.launch_spec.interactive else os.killpg)(self._process.pid, signal_number)

    def _close_stream(self, stream: Any) -> None:
        self._selector.unregister(stream)
        stream.close()

    def _handle_data(self, data: bytes) -> None:
        if not data:
            self._closed_at = time.monotonic()
        try:
            for request in self._frames.feed_data(data):
                if request.id == NO_CHILDREN_FRAME_ID:
                    self._is_childless = True
                    continue
                self._has_reported = self._has_reported or _is_closing_message(request.body)
                self._send_frame(request.id, *self.handle_request(request.body))
        except ChannelError as error:
            self.on_record({"level": "error", "event": f"The bundle broke the protocol: {error}"})
            self._frames = FrameReader()
            self.kill_process()

    def _send_frame(self, frame_id: int, body: object, error: object) -> None:
        self._send_buffer += encode_reply(frame_id, body, error)
        self._flush_send_buffer()

    def _flush_send_buffer(self) -> None:
        try:
            del self._send_buffer[: self._comm.send(self._send_buffer)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self._send_buffer.clear()
        events = selectors.EVENT_READ | (selectors.EVENT_WRITE if self._send_buffer else 0)
        self._selector.modify(self._comm, events, self._handle_data)

    def _create_output_socket(self, on_line: Callable[[bytes], None]) -> socket.socket:
        """Create a socket pair whose lines go to `on_line`, and return the child's endpoint."""
        pending = bytearray()

        def split_lines(data: bytes) -> None:
            complete_lines, newline, partial_line = data.rpartition(b"\n")
            if newline or (pending and not data):
                for line in (bytes(pending) + complete_lines).split(b"\n"):
                    on_line(line)
                pending.clear()
            pending.extend(partial_line)

        parent_socket, child_socket = socket.socketpair()
        self._selector.register(parent_socket, selectors.EVENT_READ, split_lines)
        return child_socket

    def _log_warning(self, text: str) -> None:
        self.on_record({"level": "warning", "event": text})

    def _log_cold_start(self, text: str) -> None:
        self.on_record({"level": self.launch_spec.cold_start_level, "event": text})

    def _read_record(self, line: bytes) -> None:
        with suppress(msgspec.DecodeError):  # a line truncated by cancellation
            self.on_record(msgspec.json.decode(line, type=LogRecordData))

    def _read_text(self, level: str, logger: str, line: bytes) -> None:
        self.on_record({"level": level, "logger": logger, "event": line.decode(errors="replace").rstrip()})


def _remove_task_directory(tag: int, environment: Mapping[str, str]) -> None:
    """Remove the script of the inline task with `tag` and `environment`. A crash skips the task's own exit handler."""
    import glob
    import shutil

    for parent in filter(None, {*map(environment.get, ("TMPDIR", "TEMP", "TMP")), "/tmp"}):
        for name in glob.glob(orphans.format_directory_prefix(tag) + "*", root_dir=parent):
            shutil.rmtree(os.path.join(parent, name), ignore_errors=True)


def _is_closing_message(body: msgspec.Raw) -> bool:
    """Return whether `body` is a task's outcome or the result of a parse."""
    from dagwire.protocol import outcomes  # the import would delay the start of the process

    name = get_message_type_name(body)
    return name.endswith("ParsingResult") or getattr(getattr(outcomes, name, None), "role", None) == "outcome"


def encode_reply(frame_id: int, body: object, error: object) -> bytearray:
    fields = (NIL if value is None else msgspec.Raw(_encode(value)) for value in (body, error))
    return encode_frame(Frame(frame_id, *fields))


def describe_exit_code(exit_code: int) -> str:
    if exit_code == UNKNOWN_EXIT_CODE:
        return "ended before it reported an outcome (the exit code is unknown, because its fork server had died)"
    description = f"was killed by signal {-exit_code}" if exit_code < 0 else f"exited with code {exit_code}"
    return f"{description} before it reported an outcome"
