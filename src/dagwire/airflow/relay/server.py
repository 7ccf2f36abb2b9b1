"""Serving a bundle's requests through `airflow.sdk`, so that the deployment's backends apply as for a stock task."""

import logging
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

from airflow.sdk.exceptions import AirflowRuntimeError
from airflow.sdk.log import mask_secret
from msgspec import Raw, msgpack

from dagwire.airflow import configuration
from dagwire.airflow.adapter import masker, runner, xcom
from dagwire.airflow.relay import lookups
from dagwire.errors import InvalidValue, UsageError, describe_exception
from dagwire.protocol.framing import check_body_size
from dagwire.protocol.message import ErrorResponse, decode_body, to_builtin_datetime

if TYPE_CHECKING:
    from dagwire.airflow.relay.objects import ObjectServer

log = logging.getLogger(__name__)

_SECRET_HANDLERS: dict[str, Callable[..., object]] = {
    "GetVariable": lookups.get_variable,
    "PutVariable": runner.set_variable,
    "DeleteVariable": runner.delete_variable,
    "GetConnection": lookups.get_connection,
    "MaskSecret": lambda value, name=None: mask_secret(value, name),
}
_STATE_REQUESTS = {
    *("GetTaskStateStore", "SetTaskStateStore", "DeleteTaskStateStore", "ClearTaskStateStore"),
    *("GetAssetStateStoreByName", "SetAssetStateStoreByName"),
    *("DeleteAssetStateStoreByName", "ClearAssetStateStoreByName"),
}
_XCOM_BACKEND_REQUESTS = {"GetXCom", "GetXComSequenceItem", "GetXComSequenceSlice", "SetXCom", "DeleteXCom"}
_XCOM_REPLIES = {"XComResult", "XComSequenceIndexResult", "XComSequenceSliceResult"}
# The request types and fields that each Airflow version added. Airflow 3.1 has all others.
_FEATURES_BY_VERSION = {
    "3.2": {"GetDag", "GetPreviousTI", "after", "before", "limit", "ascending"},
    "3.3": {"GetVariableKeys", *_STATE_REQUESTS},
    "3.4": {"UpdateDagRunNote", "previous_iteration"},
}


class AirflowVersionError(Exception):
    """The error for a request type, or a field of one, that this Airflow lacks."""

    def __init__(self, request_type: str, field: str | None = None) -> None:
        from airflow import __version__

        requirement = "a newer Airflow, or a newer dagwire in it"
        for version, names in _FEATURES_BY_VERSION.items():
            if (field or request_type) in names:
                requirement = f"Airflow {version} or later"
        subject = f"{request_type} with {field}=" if field else request_type
        super().__init__(f"{subject} needs {requirement}, and this is Airflow {__version__}")


class Relay:
    """A request handler for a process in which `airflow.sdk` has a supervisor. `ti` is None during a Dag parse.

    `context` is the one that the operator executes with, which a subclass may change. It defaults to that of `ti`.
    """

    def __init__(self, ti: Any = None, context: Any = None) -> None:
        self._ti = ti
        self._context = context

    @cached_property
    def _object_server(self) -> "ObjectServer":
        from dagwire.airflow.relay.objects import ObjectServer

        return ObjectServer(self._context or self._ti.get_template_context())

    def handle_request(self, body: Raw) -> tuple[object, object]:
        """Return the reply body and error for the request `body`. Both are always encodable."""
        fields = decode_body(body, dict[str, Any])
        request_type = str(fields.pop("type", ""))
        key = fields.get("key", fields.get("conn_id"))
        subject = request_type if key is None else f"{request_type} for {key!r}"
        try:
            if request_type == "AccessObject":
                from dagwire.protocol.objects import AccessObject

                reply: object = self._object_server.handle_request(decode_body(body, AccessObject))
            else:
                reply = self._dispatch_request(request_type, fields)
            return _check_encodable(reply, subject), None
        except AirflowRuntimeError as api_error:
            return None, api_error.error.model_dump(mode="json")
        except (AirflowVersionError, InvalidValue, UsageError) as error:
            return None, _build_error("GENERIC_ERROR", str(error))
        except lookups.BackendError as error:
            return None, _build_error("GENERIC_ERROR", f"{subject} failed: {error}")
        except Exception as error:  # a backend may raise anything, and the handler must be able to catch it
            log.exception("%s failed", subject)
            status = getattr(getattr(error, "response", None), "status_code", None)
            message = f"{subject} failed: {describe_exception(error)}"
            return None, _build_error("API_SERVER_ERROR", message, status_code=status if type(status) is int else None)

    def _dispatch_request(self, request_type: str, fields: dict[str, Any]) -> object:
        from dagwire.protocol.data import TRIGGER_LINK_KEY  # a task without requests does not need this module

        if (request_class := runner.get_message_class(request_type)) is None:
            raise AirflowVersionError(request_type)
        # Airflow would ignore an unknown field, and return a wrong result.
        if unknown_fields := fields.keys() - request_class.model_fields.keys():
            raise AirflowVersionError(request_type, min(unknown_fields))
        if handler := _SECRET_HANDLERS.get(request_type):
            with masker.register_secrets_incrementally():
                return handler(**fields)
        if request_type in _STATE_REQUESTS:
            return self._handle_state_request(request_type, **fields)
        # The UI reads a trigger's link directly from the database.
        is_link = request_type == "SetXCom" and fields["key"] == TRIGGER_LINK_KEY
        if _uses_xcom_backend(request_type) and not is_link:
            return _handle_xcom_request(request_type, request_class(**fields), self._ti)
        if request_type == "SetXCom":
            from dagwire.airflow.relay.xcom_values import check_xcom_size

            check_xcom_size(Raw(msgpack.encode(fields["value"])), f"XCom {fields['key']!r}", fields["value"])
        reply = runner.send_request(request_class(**fields))
        return reply and _dump_reply(reply)

    def _handle_state_request(self, request_type: str, /, *, name: str = "", key: str = "", **fields: Any) -> object:
        store = runner.create_asset_state_store(name) if name else self._ti.get_template_context()["task_state_store"]
        match request_type:
            case "GetTaskStateStore" | "GetAssetStateStoreByName":
                if (value := store.get(key)) is None:
                    return ErrorResponse("ASSET_STORE_NOT_FOUND" if name else "TASK_STORE_NOT_FOUND")
                return {"type": "AssetStateStoreResult" if name else "TaskStateStoreResult", "value": value}
            case "SetAssetStateStoreByName":
                store.set(key, fields["value"])
            case "SetTaskStateStore":
                expires_at = fields["expires_at"]
                retention = expires_at - datetime.now(UTC) if expires_at else runner.get_unlimited_retention()
                store.set(key, fields["value"], retention=retention)
            case "DeleteTaskStateStore" | "DeleteAssetStateStoreByName":
                store.delete(key)
            case "ClearTaskStateStore" | "ClearAssetStateStoreByName":
                store.clear()
        return None


def needs_relay(request_type: str) -> bool:
    """Return whether the relay must decode a `request_type`, to apply a backend or the XCom size limit."""
    if request_type == "MaskSecret":  # the supervisor masks the relay's log too, so a second masker is only overhead
        return False
    return request_type in ("SetXCom", *_SECRET_HANDLERS, *_STATE_REQUESTS) or _uses_xcom_backend(request_type)


def _check_encodable(reply: object, subject: str) -> object:
    try:
        encoded = msgpack.encode(reply, enc_hook=to_builtin_datetime)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise InvalidValue(
            f"the reply to {subject} cannot be encoded ({describe_exception(error)}). "
            "Store the value as valid Unicode or JSON"
        ) from None
    check_body_size(encoded, f"the reply to {subject}")
    return reply


def _build_error(code: str, message: str, **detail: object) -> ErrorResponse:
    return ErrorResponse(code, {**detail, "message": message.encode(errors="backslashreplace").decode()})


def _uses_xcom_backend(request_type: str) -> bool:
    return request_type in _XCOM_BACKEND_REQUESTS and not xcom.is_default_backend()


def _dump_reply(reply: Any) -> object:
    """Convert `reply` to a dict. An XCom's value is not copied, since it is plain data and may be large."""
    reply_type = type(reply).__name__
    return {"type": reply_type, **dict(reply)} if reply_type in _XCOM_REPLIES else reply.model_dump(by_alias=True)


def _handle_xcom_request(request_type: str, request: Any, ti: Any) -> object:
    from dagwire.airflow.relay.dataframes import preserve_encoded_values
    from dagwire.airflow.relay.xcom_values import decode_for_airflow, encode_for_bundle

    def load_value(stored_value: object) -> Raw:
        value = None
        if stored_value is not None:
            with preserve_encoded_values():
                value = runner.load_xcom(request.key, stored_value)
        return encode_for_bundle(value, f"XCom {request.key!r} of task {request.task_id!r}")

    if request_type == "SetXCom":
        # A stub's handler does not make this check before it runs.
        if getattr(ti, "loop", None) is not None and (reason := configuration.diagnose_loop_support()):
            raise UsageError(f"XCom {request.key!r} cannot be stored: Dag {ti.dag_id!r} uses a loop, but {reason}")
        value = decode_for_airflow(Raw(msgpack.encode(request.value)), f"XCom {request.key!r}", is_relayed=True)
        runner.push_xcom(ti, request.key, value, request.mapped_length)
        return None
    if request_type == "DeleteXCom":
        address_fields = ("key", "dag_id", "task_id", "run_id", "map_index")
        xcom.XCom.delete(**{name: getattr(request, name) for name in address_fields})
        return None
    reply = runner.send_request(request)
    match reply_type := type(reply).__name__:
        case "XComResult":
            return {"type": reply_type, "key": reply.key, "value": load_value(reply.value)}
        case "XComSequenceSliceResult":
            return {"type": reply_type, "root": [load_value(item) for item in reply.root]}
        case "XComSequenceIndexResult":
            return {"type": reply_type, "root": load_value(reply.root)}
    return _dump_reply(reply)
