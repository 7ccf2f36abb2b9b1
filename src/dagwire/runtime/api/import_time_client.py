"""The client that is available while the entry script is being imported.

Under a supervisor, requests go to Airflow. While the bundle is being described, as by `pack`, only values in the
environment are found.

`multiprocessing` imports the script again in each spawned child, which receives the parent's recorded replies. They
hold secrets, so they stay in memory. A task's process is non-dumpable, so a child cannot open its descriptors through
`/proc`. The child connects to an abstract Unix socket instead, and authenticates with a token.
"""

import asyncio
import copy
import os
import socket
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cache

from msgspec import Raw, msgpack

from dagwire.errors import DagwireError, UsageError
from dagwire.protocol.framing import Frame
from dagwire.protocol.message import ErrorResponse, Request
from dagwire.runtime.ipc import transport
from dagwire.runtime.ipc.channel import CHILD_PROCESS_HINT, Waiter
from dagwire.runtime.ipc.dispatcher import Channel, RequestDispatcher
from dagwire.runtime.process.session import Session

_NOT_FOUND_REPLIES = {
    "GetVariable": ErrorResponse("VARIABLE_NOT_FOUND"),
    "GetConnection": ErrorResponse("CONNECTION_NOT_FOUND"),
    "GetVariableKeys": {"keys": [], "total_entries": 0},
}
# Callbacks that run whenever the import requests a client.
client_observers: list[Callable[[], None]] = []

_ADDRESS_VARIABLE = "_DAGWIRE_IMPORT_REPLIES"
_TOKEN_SIZE = 16
_TIMEOUT_SECONDS = 60


def create_import_time_dispatcher() -> RequestDispatcher:
    """Notify `client_observers`, and return the dispatcher that `get_client()` uses when no task is running."""
    for observer in client_observers:
        observer()
    if _is_multiprocessing_child():
        return RequestDispatcher(_StubChannel(_fetch_parent_reply))
    if transport.is_launched():
        session = Session.ensure_session()
        dispatcher = copy.copy(session.dispatcher)  # the copy shares the masker
        dispatcher.channel = _ReplyCachingChannel(dispatcher.channel, lambda: session.is_serving)
        return dispatcher
    return ensure_offline_dispatcher()


class _StubChannel:
    def __init__(self, get_reply: Callable[[str, bytes], bytes]) -> None:
        self._get_reply = get_reply

    def submit_request(self, request_type: type[Request], body: Raw, waiter: Waiter) -> None:
        is_mask = request_type.__name__ == "MaskSecret"
        waiter(Frame(0) if is_mask else Frame(0, Raw(self._get_reply(request_type.__name__, bytes(body)))))


class _ReplyCachingChannel:
    def __init__(self, channel: Channel, is_imported: Callable[[], bool]) -> None:
        self._channel = channel
        self._is_imported = is_imported

    def submit_request(self, request_type: type[Request], body: Raw, waiter: Waiter) -> None:
        replies = None if self._is_imported() else _ensure_reply_server()

        def cache_reply(reply: Frame | DagwireError) -> None:
            if replies is not None and isinstance(reply, Frame):
                replies.setdefault(bytes(body), bytes(reply.body))
            waiter(reply)

        self._channel.submit_request(request_type, body, cache_reply)


def _is_multiprocessing_child() -> bool:
    module = sys.modules.get("multiprocessing")
    return bool(module and (module.parent_process() or getattr(module.current_process(), "_inheriting", False)))


def _fetch_parent_reply(_: str, request: bytes) -> bytes:
    """Return the reply to `request` that an ancestor process serves. Raise UsageError if there is none."""
    name, _, token = os.environ.get(_ADDRESS_VARIABLE, "").partition(":")
    if name:
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as stream:
            connection.settimeout(_TIMEOUT_SECONDS)
            connection.connect(f"\0{name}")
            connection.sendall(bytes.fromhex(token))
            if request in (replies := msgpack.decode(stream.read(), type=dict[bytes, bytes])):
                return replies[request]
    raise UsageError(f"the client cannot be used in a child process. {CHILD_PROCESS_HINT}")


@cache
def ensure_offline_dispatcher() -> RequestDispatcher:
    def get_reply(name: str, _: bytes) -> bytes:
        if name not in _NOT_FOUND_REPLIES:
            raise UsageError(f"{name} needs Airflow, and none is running; move the call into a task")
        return msgpack.encode(_NOT_FOUND_REPLIES[name])

    if not transport.is_describing():
        raise UsageError(
            "get_client() needs a supervisor, and none started this process. "
            "Outside Airflow, use `dagwire run` or dagwire.testing"
        )
    return RequestDispatcher(_StubChannel(get_reply))


@cache
def _ensure_reply_server() -> dict[bytes, bytes]:
    """Return the mapping from request to reply that the channel's loop serves to this process's descendants."""
    replies: dict[bytes, bytes] = {}
    if sys.platform != "linux":  # only Linux has abstract sockets
        return replies
    name, token = f"dagwire-{os.urandom(16).hex()}", os.urandom(_TOKEN_SIZE)

    async def send_replies(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        from hmac import compare_digest

        with closing(writer), suppress(OSError, EOFError):
            if compare_digest(await reader.readexactly(_TOKEN_SIZE), token):
                writer.write(msgpack.encode(replies))

    listener = socket.socket(socket.AF_UNIX)
    listener.bind(f"\0{name}")
    listener.listen()
    server = asyncio.start_unix_server(send_replies, sock=listener)
    asyncio.run_coroutine_threadsafe(server, Session.ensure_session()._channel.loop)
    os.environ[_ADDRESS_VARIABLE] = f"{name}:{token.hex()}"
    return replies
