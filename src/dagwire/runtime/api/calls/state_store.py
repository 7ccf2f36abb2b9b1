"""The calls for task state and asset state, which persist across tries."""

from datetime import timedelta
from typing import Any

from dagwire import clock, settings
from dagwire.authoring.assets import Asset, AssetRef
from dagwire.errors import InvalidValue, NotFoundError
from dagwire.protocol import requests
from dagwire.protocol.data import TRIGGER_RUN_ID_KEY
from dagwire.protocol.message import Call, decode_body, send_request, send_typed_request
from dagwire.runtime.api.backend_checks import check_state_backend, check_state_write
from dagwire.runtime.api.calls.metadata import resolve_asset
from dagwire.runtime.ipc.dispatcher import RequestDispatcher
from dagwire.values.encoding.encode import encode_raw
from dagwire.values.key_validation import validate_key


def get_state(
    dispatcher: RequestDispatcher, key: str, default: Any = None, *, asset: Asset | AssetRef | None = None
) -> Call[Any]:
    """Return the state that this task, or any task for `asset`, stored under `key`, or else `default`."""
    owner = yield from _resolve_owner(dispatcher, asset)
    request_type = requests.GetTaskStateStore if asset is None else requests.GetAssetStateStoreByName
    response_type: Any = requests.TaskStateStoreResult if asset is None else requests.AssetStateStoreResult
    try:
        response = yield from send_typed_request(request_type(owner, validate_key(key, "state key")), response_type)
    except NotFoundError:
        return default
    decoded = decode_body(response.value, object)
    check_state_backend(decoded, key)
    return decoded


def set_state(
    dispatcher: RequestDispatcher,
    key: str,
    value: Any,
    *,
    asset: Asset | AssetRef | None = None,
    retention: timedelta | None = None,
) -> Call[None]:
    """Store `value`, which must be plain JSON, under `key` for this task or for `asset`.

    Task state expires after `retention`, which defaults to Airflow's setting. `timedelta.max` disables expiry.
    """
    if value is None:
        raise InvalidValue(f"state {key!r} cannot be None; use delete_state()")
    raw = encode_raw(value, f"state {validate_key(key, 'state key')!r}", use_envelopes=False)
    if key != TRIGGER_RUN_ID_KEY:
        check_state_write(raw, key)
    owner = yield from _resolve_owner(dispatcher, asset)
    if asset is not None:
        yield from send_request(requests.SetAssetStateStoreByName(owner, key, raw))
        return
    if retention is None and (days := settings.get_settings().state_retention_days):  # 0 disables expiry
        retention = timedelta(days)
    expiry = None if retention is None or retention == timedelta.max else clock.get_utc_now() + retention
    yield from send_request(requests.SetTaskStateStore(owner, key, raw, expiry))


def delete_state(dispatcher: RequestDispatcher, key: str, *, asset: Asset | AssetRef | None = None) -> Call[None]:
    """Delete `key` from the state of this task or of `asset`."""
    request_type = requests.DeleteTaskStateStore if asset is None else requests.DeleteAssetStateStoreByName
    owner = yield from _resolve_owner(dispatcher, asset)
    yield from send_request(request_type(owner, validate_key(key, "state key")))


def clear_state(dispatcher: RequestDispatcher, *, asset: Asset | AssetRef | None = None) -> Call[None]:
    """Delete all state of this task or of `asset`."""
    request_type = requests.ClearTaskStateStore if asset is None else requests.ClearAssetStateStoreByName
    yield from send_request(request_type((yield from _resolve_owner(dispatcher, asset))))


def _resolve_owner(dispatcher: RequestDispatcher, asset: Asset | AssetRef | None) -> Call[str]:
    task_id = dispatcher.require_task("a state store").ti.id
    return task_id if asset is None else (yield from resolve_asset(asset))[0]
