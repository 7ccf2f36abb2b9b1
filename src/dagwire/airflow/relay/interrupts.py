"""Interruption of a backend call that blocks the relay after its task has timed out or was stopped.

Invariants: a call is interrupted only after a timeout or a stop request, only on the main thread, and never inside a
function that `defer_interrupts` wraps.
"""

import select
import signal
import threading
import time
from _thread import start_new_thread
from collections.abc import Callable
from functools import wraps
from types import FrameType
from typing import Any, Self

from msgspec import Raw

from dagwire import limits
from dagwire.host.supervisor import RequestHandler
from dagwire.protocol.message import ErrorResponse, decode_body, get_message_type_name
from dagwire.protocol.outcomes import SetExecutionTimeout

# Notifies the relay's process that the task is stopping. The signal is ignored by default.
INTERRUPT_SIGNAL = signal.SIGURG
_POLL_SECONDS = 0.05
# The bundle's timer starts later than the relay's, and must fire first, so that the timeout is the failure's reason.
_TIMEOUT_DELAY_SECONDS = 0.5
_RUNNING_CALL_SECONDS = 1.0
# After an interruption, more calls to the same backend may be queued, so each limit is a quarter of the last.
_QUEUED_CALL_SECONDS = 3.0
_thread_state = threading.local()


class _CallInterrupted(BaseException):
    """A BaseException, because Airflow treats an `Exception` from a secrets backend as "not found"."""


def defer_interrupts(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `function` so that no `CallInterrupter` interrupts it.

    An interrupted request to the supervisor would leave its reply unread, for the next request to receive.
    """

    @wraps(function)
    def call_function(*args: Any, **kwargs: Any) -> Any:
        was_deferring = _is_deferring()
        _thread_state.is_deferring = True
        try:
            return function(*args, **kwargs)
        finally:
            _thread_state.is_deferring = was_deferring

    return call_function


def _is_deferring() -> bool:
    return getattr(_thread_state, "is_deferring", False)


class CallInterrupter:
    """A wrapper for `handle_request`, which runs on the main thread inside this object's `with` block.

    `request_descriptor` is readable while a request of the bundle is waiting.
    """

    def __init__(self, handle_request: RequestHandler, request_descriptor: int) -> None:
        self._handle_request = handle_request
        self._request_descriptor = request_descriptor
        self._is_active = self._is_stopping = self._has_outcome = False
        self._interruption_count = 0
        self._call_start: float | None = None
        self._call_limit = _RUNNING_CALL_SECONDS

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._previous_handler = signal.signal(INTERRUPT_SIGNAL, self._handle_signal)
            self._is_active = True
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_active:
            self._is_active = False
            signal.signal(INTERRUPT_SIGNAL, self._previous_handler)

    def handle_request(self, body: Raw) -> tuple[object, object]:
        """Return the wrapped function's reply to `body`, or an error response if the call was interrupted."""
        if self._interruption_count:
            self._call_limit = _QUEUED_CALL_SECONDS / 4 ** min(self._interruption_count - 1, 3)
        elif self._is_stopping:
            self._call_limit = limits.get_stop_grace_seconds()
        try:
            self._call_start = time.monotonic()
            try:
                return self._handle_request(body)
            finally:
                self._call_start = None
        except _CallInterrupted:
            self._call_start = None
            self._interruption_count += 1
            type_name = get_message_type_name(body)
            message = f"{type_name} was interrupted: the task timed out or was stopped while its backend blocked"
            return None, ErrorResponse("GENERIC_ERROR", {"message": message})

    def observe_request(self, request_type: str, body: Raw) -> None:
        """Track the task's timeout and outcome. Call this for every request of the bundle."""
        if request_type == "SetExecutionTimeout":
            seconds = decode_body(body, SetExecutionTimeout).timeout_seconds
            start_new_thread(self._monitor_timeout, (seconds + _TIMEOUT_DELAY_SECONDS,))
        elif request_type in ("SucceedTask", "RetryTask", "TaskState"):
            self._has_outcome = True
            self._interruption_count = 0  # the calls of callbacks are not queued behind others

    def begin_stop(self) -> None:
        """Limit the duration of the current and later calls. Safe in a signal handler."""
        if not self._is_stopping:
            self._is_stopping = True
            start_new_thread(self._monitor_calls, ())

    def _monitor_timeout(self, seconds: float) -> None:
        """Begin the stop after `seconds`, once a call is overdue and another request is waiting.

        A handler that ended in time may still be storing its result. Only a bundle that abandoned a call sends more.
        """
        time.sleep(seconds)
        poller = select.poll()
        poller.register(self._request_descriptor, select.POLLIN)
        while self._is_active and not (self._is_stopping or self._has_outcome):
            if self._is_call_overdue() and poller.poll(0):
                self.begin_stop()
            time.sleep(_POLL_SECONDS)

    def _monitor_calls(self) -> None:
        while self._is_active:
            if self._is_call_overdue():
                signal.pthread_kill(threading.main_thread().ident or 0, INTERRUPT_SIGNAL)
            time.sleep(_POLL_SECONDS)

    def _is_call_overdue(self) -> bool:
        call_start = self._call_start
        return call_start is not None and time.monotonic() - call_start >= self._call_limit

    def _handle_signal(self, signal_number: int, frame: FrameType | None) -> None:
        self.begin_stop()
        if self._is_call_overdue() and not _is_deferring():
            self._call_start = time.monotonic()  # the backend's own cleanup gets the same limit again
            raise _CallInterrupted
