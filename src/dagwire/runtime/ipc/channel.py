"""The socket to the supervisor, owned by an asyncio loop on a private thread.

Invariants:
- Only the loop's thread reads and writes the socket. Other threads submit complete requests, so no signal or
  cancellation can truncate a frame, and no caller can block another.
- Every waiter is called exactly once, with its reply or with an error.
- A failed channel stays failed, and `failure` keeps the first error.
- A forked child closes its copy of the socket and cannot submit requests.
"""

import asyncio
import os
import queue
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeAlias

from msgspec import Raw

from dagwire import clock, limits
from dagwire.errors import ChannelError, DagwireError, UsageError
from dagwire.protocol.framing import Frame, FrameReader, encode_frame
from dagwire.protocol.message import Request
from dagwire.protocol.state_machine import ProtocolStateMachine

Waiter: TypeAlias = Callable[[Frame | DagwireError], None]

CHILD_PROCESS_HINT = "Fetch the value in the task and pass it to the child"
_READ_SIZE = 65536


class _ChannelLoop(asyncio.SelectorEventLoop):
    def time(self) -> float:
        return clock.get_monotonic_time()


class SocketChannel:
    def __init__(self, connection: socket.socket) -> None:
        self.loop = _ChannelLoop()
        self.failure: ChannelError | None = None
        self._connection = connection
        self._descriptor = connection.fileno()
        self._pid = os.getpid()
        self._reader = FrameReader()
        self._first_frame_queue: queue.SimpleQueue[Frame | ChannelError] = queue.SimpleQueue()
        self._has_first_frame = False
        self._state_machine: ProtocolStateMachine[Waiter] | None = None
        self._on_failure: Callable[[str], None] | None = None
        self._stall_timer: asyncio.TimerHandle | None = None
        self._write_buffer = bytearray()
        connection.setblocking(False)
        self.loop.add_reader(self._descriptor, self._handle_readable)
        self._thread = threading.Thread(target=self.loop.run_forever, name="dagwire-channel", daemon=True)
        self._thread.start()
        os.register_at_fork(after_in_child=connection.close)  # or Airflow would wait for the child to exit

    def wait_for_first_frame(self, *, has_no_timeout: bool = False) -> Frame:
        try:
            frame_or_error = self._first_frame_queue.get(timeout=None if has_no_timeout else limits.FIRST_FRAME_SECONDS)
        except queue.Empty:
            raise ChannelError(f"no first frame came within {limits.FIRST_FRAME_SECONDS:.0f} s") from None
        if isinstance(frame_or_error, ChannelError):
            raise frame_or_error
        return frame_or_error

    def attach_state_machine(
        self, state_machine: ProtocolStateMachine[Waiter], on_failure: Callable[[str], None]
    ) -> None:
        """Start matching replies with `state_machine`, and report a channel failure to `on_failure`.

        Call this once, after `wait_for_first_frame` and before `submit_request`.
        """
        self._state_machine, self._on_failure = state_machine, on_failure
        if self.failure:
            self.loop.call_soon_threadsafe(self._fail_channel, self.failure)

    def submit_request(self, request_type: type[Request], body: Raw, waiter: Waiter) -> None:
        if os.getpid() != self._pid:
            raise UsageError(
                f"the client cannot be used in a forked process, which has no socket. {CHILD_PROCESS_HINT}"
            )
        if threading.get_ident() == self._thread.ident:
            raise UsageError("the client cannot be used from a finalizer; call it from the task")
        self.loop.call_soon_threadsafe(self._send_request, request_type, body, waiter)

    def shutdown_write(self, last_frame: Frame | None = None) -> None:
        """Half-close the socket, so that the supervisor reads EOF. `last_frame` is sent first if the socket is idle."""
        self._on_failure = None
        if last_frame and not self._write_buffer:
            with suppress(OSError):
                self._connection.send(encode_frame(last_frame))
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_WR)

    def _send_request(self, request_type: type[Request], body: Raw, waiter: Waiter) -> None:
        assert self._state_machine is not None
        try:
            data = self._state_machine.start_request(request_type, body, waiter)
        except DagwireError as error:
            waiter(error)
        else:
            if self._write_buffer:
                self._write_buffer += data
            else:
                self._write_buffer = data
                if not self._flush_buffer() and not self.failure:
                    self.loop.add_writer(self._descriptor, self._handle_writable)

    def _flush_buffer(self) -> bool:
        """Send buffered bytes without blocking, and return whether the buffer is empty."""
        try:
            del self._write_buffer[: self._connection.send(self._write_buffer)]
        except BlockingIOError:
            pass
        except OSError as error:
            self._handle_close(error)
        return not self._write_buffer

    def _handle_writable(self) -> None:
        if self._flush_buffer() and not self.failure:
            self.loop.remove_writer(self._descriptor)

    def _handle_readable(self) -> None:
        try:
            data = self._connection.recv(_READ_SIZE)
        except BlockingIOError:
            return
        except OSError as error:
            return self._handle_close(error)
        if not data:
            return self._handle_close(None)
        if self._stall_timer:
            self._stall_timer.cancel()
        try:
            for frame in self._reader.feed_data(data):
                if not self._has_first_frame:
                    self._has_first_frame = True
                    self._first_frame_queue.put(frame)
                elif self._state_machine:
                    self._state_machine.pop_waiter(frame)(frame)
                else:
                    raise ChannelError("the supervisor sent a second frame that nothing asked for")
        except ChannelError as error:
            self._fail_channel(error)
        else:
            if self._reader.has_partial_frame:
                stall_error = ChannelError("the supervisor stopped in the middle of a frame")
                self._stall_timer = self.loop.call_later(limits.STALLED_FRAME_SECONDS, self._fail_channel, stall_error)

    def _handle_close(self, error: Exception | None) -> None:
        position = " in the middle of a frame" if self._reader.has_partial_frame else ""
        cause = f": {error}" if error else ""
        self._fail_channel(ChannelError(f"the supervisor closed the channel{position}{cause}"))

    def _fail_channel(self, error: ChannelError) -> None:
        if self.failure is None:
            self.failure = error
            self.loop.remove_reader(self._descriptor)
            self.loop.remove_writer(self._descriptor)
            self._connection.close()
        self._first_frame_queue.put(self.failure)
        if self._on_failure:
            self._on_failure(str(self.failure))
        for waiter in self._state_machine.fail_channel(self.failure) if self._state_machine else ():
            waiter(ChannelError(*self.failure.args))
