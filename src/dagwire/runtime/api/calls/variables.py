"""The Variable calls."""

import json
import logging
from typing import Any

from msgspec import UNSET

from dagwire.errors import InvalidValue, NotFoundError
from dagwire.protocol import data
from dagwire.protocol.message import Call, send_request, send_typed_request
from dagwire.runtime.api.calls.lookup import get_environment_value, look_up_value
from dagwire.runtime.api.calls.secrets import mask_contained_secrets, send_mask_candidate
from dagwire.runtime.ipc.dispatcher import RequestDispatcher
from dagwire.values.encoding.encode import encode_for_wire
from dagwire.values.key_validation import validate_key
from dagwire.values.masking import is_sensitive, parse_json

_PREFIX = "AIRFLOW_VAR_"
_PAGE_SIZE = 1000


def get_variable(
    dispatcher: RequestDispatcher, key: str, default: Any = UNSET, deserialize_json: bool = False
) -> Call[Any]:
    """Return the value of Variable `key`. If it is missing, return `default`, or else raise NotFoundError."""
    text, is_local = yield from look_up_value(dispatcher, _PREFIX, key, f"Variable {key!r}", str, _fetch_variable(key))
    if text is None:
        if default is not UNSET:
            return default
        hint = f"Create it, set {_PREFIX}{key.upper()}, or pass default="
        raise NotFoundError(f"Variable {key!r} does not exist. {hint}", "VARIABLE_NOT_FOUND")
    yield from _mask_variable(dispatcher, key, text)
    if is_local:
        yield from send_mask_candidate(dispatcher, text, key)
    if not deserialize_json:
        return text
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidValue(f"Variable {key!r} is not JSON: {error}") from None
    if isinstance(value, str):
        yield from _mask_variable(dispatcher, key, value)
    return value


def set_variable(
    dispatcher: RequestDispatcher, key: str, value: Any, description: str | None = None, serialize_json: bool = False
) -> Call[None]:
    """Store `value` as Variable `key`. A non-string is stored as JSON, and so is a string with `serialize_json`."""
    wire_value = encode_for_wire(value, f"Variable {key!r}", use_envelopes=False)
    text = wire_value if isinstance(wire_value, str) and not serialize_json else json.dumps(wire_value, indent=2)
    request = data.PutVariable(_validate_variable_key(key), text, description)
    yield from mask_contained_secrets(dispatcher, wire_value, sensitive=is_sensitive(key))
    yield from send_request(request)
    if get_environment_value(dispatcher, _PREFIX, key) is not None:
        message = "Variable %r was stored, but %s on this worker wins when it is read"
        logging.getLogger("dagwire").warning(message, key, _PREFIX + key.upper())


def delete_variable(dispatcher: RequestDispatcher, key: str) -> Call[None]:
    """Delete Variable `key` from Airflow's database."""
    yield from send_request(data.DeleteVariable(_validate_variable_key(key)))


def variable_keys(dispatcher: RequestDispatcher, prefix: str | None = None) -> Call[list[str]]:
    """Return the sorted Variable keys that start with `prefix`. As in Airflow, the environment's are excluded."""
    keys: list[str] = []
    while True:
        page = yield from send_typed_request(
            data.GetVariableKeys(prefix, _PAGE_SIZE, len(keys)), data.VariableKeysResult
        )
        keys += page.keys
        if len(page.keys) < _PAGE_SIZE:
            return keys


def _fetch_variable(key: str) -> Call[str | None]:
    return (yield from send_typed_request(data.GetVariable(_validate_variable_key(key)), data.VariableResult)).value


def _validate_variable_key(key: str) -> str:
    if key == "keys":
        raise InvalidValue("Airflow's API cannot address a Variable named 'keys'; use another name")
    return validate_key(key, "Variable key")


def _mask_variable(dispatcher: RequestDispatcher, key: str, text: str) -> Call[None]:
    yield from mask_contained_secrets(dispatcher, text, sensitive=is_sensitive(key))
    if isinstance(parsed := parse_json(text), dict):
        yield from send_mask_candidate(dispatcher, parsed)
