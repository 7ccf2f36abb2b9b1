"""The protocol's state machine: which requests each phase allows, and the matching of replies to requests.

Invariants:
- At most one closing message is sent.
- A waiter is recorded before its frame is written.
- After a channel error, every further request fails.
"""

from __future__ import annotations

from typing import Generic, Literal, TypeAlias, TypeVar

from msgspec import Raw

from dagwire.errors import ChannelError, UsageError
from dagwire.protocol.framing import NIL, Frame, encode_frame
from dagwire.protocol.message import Request, Role

Phase: TypeAlias = Literal["running", "reported", "parsing", "declaring", "answered"]
Waiter = TypeVar("Waiter")

INITIAL_PHASES: dict[str, Phase] = {
    "StartupDetails": "running",
    "DagFileParseRequest": "parsing",
    "TaskHandlerParseRequest": "declaring",
}

# For each phase, the roles it allows and the phase that follows.
_NEXT_PHASE: dict[Phase, dict[Role, Phase]] = {
    "running": {"shared": "running", "task": "running", "outcome": "reported"},
    "reported": {"shared": "reported", "task": "reported"},  # callbacks still have a client
    "parsing": {"shared": "parsing", "dags": "answered"},
    "declaring": {"shared": "declaring", "handlers": "answered"},
    "answered": {},
}

_PHASE_DESCRIPTIONS: dict[Phase, str] = {
    "running": "while a task runs",
    "reported": "after the task's outcome was reported",
    "parsing": "while Airflow parses the bundle; move the call into a task",
    "declaring": "while Airflow lists the bundle's handlers; move the call into a task",
    "answered": "after the parse was answered",
}


class ProtocolStateMachine(Generic[Waiter]):
    """The runtime's state of one channel, after the first frame."""

    def __init__(self, phase: Phase, carrier: Raw = NIL) -> None:
        self._phase = phase
        self._carrier = carrier
        self._last_id = 0
        self._waiters: dict[int, Waiter] = {}
        self._channel_error: ChannelError | None = None

    def start_request(self, request_type: type[Request], body: Raw, waiter: Waiter) -> bytearray:
        """Record `waiter` and return the frame for `body`. Raises if `request_type` is not allowed in this phase."""
        if self._channel_error:
            raise ChannelError(*self._channel_error.args)
        next_phase = _NEXT_PHASE[self._phase].get(request_type.role)
        if next_phase is None:
            raise UsageError(f"{request_type.__name__} cannot be sent {_PHASE_DESCRIPTIONS[self._phase]}")
        self._phase = next_phase
        self._last_id += 1
        self._waiters[self._last_id] = waiter
        return encode_frame(Frame(self._last_id, body, self._carrier))

    def pop_waiter(self, reply: Frame) -> Waiter:
        """Remove and return the waiter for `reply`. Cancelled waiters stay recorded, so an unknown id is an error."""
        if reply.id not in self._waiters:
            raise ChannelError(f"the supervisor answered request {reply.id}, which is not waiting")
        return self._waiters.pop(reply.id)

    def fail_channel(self, error: ChannelError) -> list[Waiter]:
        """Make all further requests raise `error`, and return the waiters that will receive no reply."""
        self._channel_error = self._channel_error or error
        waiters, self._waiters = list(self._waiters.values()), {}
        return waiters
