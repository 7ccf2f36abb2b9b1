"""The XCom calls."""

from typing import Any

from msgspec import Raw

from dagwire import settings
from dagwire.errors import InvalidValue, NotFoundError
from dagwire.protocol import data
from dagwire.protocol.message import Call, send_request, send_typed_request
from dagwire.runtime.api.backend_checks import check_xcom_backend, check_xcom_write
from dagwire.runtime.api.calls.lookup import resolve_run_address
from dagwire.runtime.ipc.dispatcher import RequestDispatcher
from dagwire.values.conversion.convert import convert_value
from dagwire.values.encoding.decode import decode_raw
from dagwire.values.encoding.encode import encode_for_wire, pack_raw
from dagwire.values.encoding.size_limits import check_api_limits
from dagwire.values.key_validation import validate_id, validate_key

RETURN_KEY = "return_value"


def xcom_push(dispatcher: RequestDispatcher, key: str, value: Any) -> Call[None]:
    """Store `value` as XCom `key` of this task instance."""
    from dagwire.runtime.api.calls.secrets import warn_about_secret

    dispatcher.require_task("xcom_push()")
    raw = encode_xcom(dispatcher, key, encode_for_wire(value, f"XCom {key!r}"))
    warn_about_secret(dispatcher, raw, f"XCom {key!r}")
    yield from push_encoded_xcom(dispatcher, key, raw)
    dispatcher.pushed_keys.add(key)


def xcom_pull(
    dispatcher: RequestDispatcher,
    task_id: str,
    key: str = RETURN_KEY,
    *,
    map_index: int | None = None,
    default: Any = None,
    as_type: Any = Any,
    dag_id: str | None = None,
    run_id: str | None = None,
    include_prior_dates: bool = False,
) -> Call[Any]:
    """Return XCom `key` of `task_id`, converted to `as_type`, or `default` if it is missing or None.

    For a mapped task, return a list ordered by map index, or the value of the instance `map_index`.
    """
    if map_index is not None and (not isinstance(map_index, int) or map_index < -1):
        raise InvalidValue(f"map_index must be an instance's index, or -1 for an unmapped task: {map_index!r}")
    address = validate_key(key, "XCom key"), *resolve_run_address(dispatcher, dag_id, run_id), validate_id(task_id)
    try:
        value = yield from fetch_xcom_or_slice(dispatcher, data.GetXCom(*address, map_index, include_prior_dates))
    except NotFoundError:
        return default
    return default if value is None else convert_value(value, as_type, f"XCom {key!r} of task {task_id!r}")


def xcom_delete(dispatcher: RequestDispatcher, key: str) -> Call[None]:
    """Delete XCom `key` of this task instance."""
    ti = dispatcher.require_task("xcom_delete()").ti
    request = data.DeleteXCom(validate_key(key, "XCom key"), ti.dag_id, ti.run_id, ti.task_id, ti.map_index)
    yield from send_request(request)


def encode_xcom(dispatcher: RequestDispatcher, key: str, wire_value: Any) -> Raw:
    """Encode `wire_value` for XCom `key`, and check that Airflow can store it.

    The API's size limit is not checked in a local run, which has no API, or under a relay. The relay performs
    that check, since the limit depends on whether an XCom backend stores the value.
    """
    raw = pack_raw(wire_value, f"XCom {key!r}")
    if not (settings.get_settings().is_local or (dispatcher.host and dispatcher.host.relays)):
        check_api_limits(raw, f"XCom {key!r}", wire_value)
    if key not in data.CONTROL_KEYS and not (key == RETURN_KEY and dispatcher.returns_task_ids):
        check_xcom_write(raw, key)
    return raw


def push_encoded_xcom(
    dispatcher: RequestDispatcher, key: str, value: Raw, mapped_length: int | None = None
) -> Call[None]:
    ti = dispatcher.require_task("xcom_push()").ti
    validate_key(key, "XCom key")
    yield from send_request(data.SetXCom(key, value, ti.dag_id, ti.run_id, ti.task_id, ti.map_index, mapped_length))


def fetch_xcom_or_slice(dispatcher: RequestDispatcher, request: data.GetXCom) -> Call[Any]:
    """Fetch the XCom that `request` addresses, or the list of all instances' values if its task is mapped."""
    value = yield from fetch_xcom(request)
    values = [value]
    if value is None and request.map_index is None:
        address = request.key, request.dag_id, request.run_id, request.task_id
        slice_request = data.GetXComSequenceSlice(*address, None, None, None, request.include_prior_dates)
        values = yield from fetch_xcom_slice(slice_request)
        value = values if any(item is not None for item in values) else None
    is_same_dag = dispatcher.details and request.dag_id == dispatcher.details.ti.dag_id
    if not (is_same_dag and request.task_id in dispatcher.bundle_task_ids):
        check_xcom_backend(values, f"XCom {request.key!r} of task {request.task_id!r}")
    return value


def fetch_xcom(request: data.GetXCom) -> Call[Any]:
    response = yield from send_typed_request(request, data.XComResult)
    return decode_raw(response.value, f"XCom {request.key!r} of task {request.task_id!r}")


def fetch_xcom_slice(request: data.GetXComSequenceSlice) -> Call[list[Any]]:
    """Fetch the XComs of all instances of the task that `request` addresses."""
    response = yield from send_typed_request(request, data.XComSequenceSliceResult)
    return decode_raw(response.root, f"XCom {request.key!r} of task {request.task_id!r}") or []
