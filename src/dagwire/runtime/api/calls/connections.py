"""The Connection calls."""

from functools import partial

from msgspec.structs import asdict

from dagwire.errors import ChannelError, InvalidValue, NotFoundError, UsageError
from dagwire.protocol.data import ConnectionResult, GetConnection
from dagwire.protocol.message import Call, send_typed_request
from dagwire.runtime.api.calls.lookup import look_up_value
from dagwire.runtime.api.calls.secrets import mask_contained_secrets, send_mask_candidate
from dagwire.runtime.ipc.dispatcher import RequestDispatcher
from dagwire.values.connection import Connection, attach_mask_callback, parse_connection
from dagwire.values.masking import find_secrets, parse_json

_PREFIX = "AIRFLOW_CONN_"


def get_connection(dispatcher: RequestDispatcher, conn_id: str) -> Call[Connection]:
    """Return the Connection `conn_id`, and mask its secrets in the logs. Raise NotFoundError if it is missing."""
    if not isinstance(conn_id, str) or conn_id in ("", ".", ".."):
        raise InvalidValue(f"{conn_id!r} is not a Connection id")

    def parse_text(text: str) -> Connection | None:
        return parse_connection(conn_id, text) if text else None

    connection, _ = yield from look_up_value(
        dispatcher, _PREFIX, conn_id, f"Connection {conn_id!r}", parse_text, _fetch_connection(conn_id)
    )
    if connection is None:
        hint = f"Create it, or set {_PREFIX}{conn_id.upper()}"
        raise NotFoundError(f"Connection {conn_id!r} does not exist. {hint}", "CONNECTION_NOT_FOUND")
    extra = parse_json(connection.extra or "")
    secrets = [connection.password, connection.extra if extra != {} else None]
    secrets += find_secrets(connection.host, sensitive=False)
    yield from mask_contained_secrets(dispatcher, secrets, sensitive=True)
    if extra:
        yield from send_mask_candidate(dispatcher, extra)
    return attach_mask_callback(connection, partial(_mask_derived_secrets, dispatcher))


def _mask_derived_secrets(dispatcher: RequestDispatcher, secrets: list[str]) -> None:
    try:
        dispatcher.run_call(mask_contained_secrets(dispatcher, secrets, sensitive=True))
    except (UsageError, ChannelError):  # a Connection must work in a forked child and after its task ends
        dispatcher.masker.add_secrets(dispatcher.masker.derive_new_forms(secrets))


def _fetch_connection(conn_id: str) -> Call[Connection | None]:
    return Connection(**asdict((yield from send_typed_request(GetConnection(conn_id), ConnectionResult))))
