"""Execution of calls over a channel, from a thread or from a coroutine."""

import asyncio
import os
from collections.abc import Awaitable, Container, Mapping
from contextlib import suppress
from functools import partial
from queue import SimpleQueue  # bound at import: gevent's replacement cannot be woken by another thread
from typing import Protocol, TypeVar, cast

from msgspec import Raw

from dagwire.errors import DagwireError, UsageError
from dagwire.protocol.framing import Frame
from dagwire.protocol.message import Call, Request, encode_request, send_request
from dagwire.protocol.startup import HostDetails, StartupDetails
from dagwire.runtime.ipc.channel import Waiter
from dagwire.runtime.ipc.trio_support import get_running_trio, wait_for_callback
from dagwire.values.masking import Masker

T = TypeVar("T")


class Channel(Protocol):
    def submit_request(self, request_type: type[Request], body: Raw, waiter: Waiter, /) -> None: ...


class RequestDispatcher:
    """A channel, together with the per-process state that calls need."""

    def __init__(
        self, channel: Channel, details: StartupDetails | None = None, host: HostDetails | None = None
    ) -> None:
        self.details = details
        self.host = host
        self.channel = channel
        self.masker = Masker()
        self.sent_mask_requests: set[tuple[bytes, str | None]] = set()
        self.pushed_keys: set[str] = set()
        self.returns_task_ids = False
        """Whether the task's result is a branch's choice, which needs no XCom backend."""
        self.bundle_task_ids: Container[str] = ()
        """The ids of the tasks in the current Dag that this bundle runs."""
        self.environment: Mapping[str, str] = {} if host and host.relays else os.environ
        """The first source of Variables and Connections. A relay reads the environment itself, after the backends."""

    def require_task(self, call_name: str) -> StartupDetails:
        """Return the running task's details, or raise a UsageError that names `call_name`."""
        if self.details is None:
            raise UsageError(f"{call_name} works only inside a task, and none is running; move the call into one")
        return self.details

    def send_request(self, request: Request) -> None:
        self.run_call(send_request(request))

    def run_call(self, call: Call[T]) -> T:
        try:
            request = next(call)
            while True:
                replies: SimpleQueue[Frame | DagwireError] = SimpleQueue()
                self.channel.submit_request(type(request), encode_request(request), replies.put)
                request = call.send(_unwrap_reply(replies.get()))
        except StopIteration as stop:
            return cast("T", stop.value)

    async def run_call_async(self, call: Call[T]) -> T:
        try:
            request = next(call)
            while True:
                request = call.send(_unwrap_reply(await self._exchange_request(request)))
        except StopIteration as stop:
            return cast("T", stop.value)

    def _exchange_request(self, request: Request) -> Awaitable[Frame | DagwireError]:
        """Submit `request` and return an awaitable of its reply. Cancellation abandons the wait, never the write."""
        submit = partial(self.channel.submit_request, type(request), encode_request(request))
        if trio := get_running_trio():
            return wait_for_callback(trio, submit)
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Frame | DagwireError] = loop.create_future()

        def deliver_reply(reply: Frame | DagwireError) -> None:
            with suppress(RuntimeError):  # the caller's loop is closed, so nothing awaits the reply
                loop.call_soon_threadsafe(lambda: None if future.done() else future.set_result(reply))

        submit(deliver_reply)
        return future


def _unwrap_reply(reply: Frame | DagwireError) -> Frame:
    if isinstance(reply, DagwireError):
        raise reply
    return reply
