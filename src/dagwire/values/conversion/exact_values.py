"""Conversion of a handler's argument that arrived in the exact form."""

from collections.abc import Callable
from typing import Any

from dagwire.errors import InvalidValue
from dagwire.values.encoding.decode import decode_envelopes
from dagwire.values.encoding.encoder import encode_value
from dagwire.values.wire_format import EncodingError, UnavailableValue

_CONTAINER_TYPES = (dict, list, tuple, set, frozenset)


def convert_exact_value(value: Any, description: str, convert: Callable[[Any], Any]) -> Any:
    """Return `convert(value)`, or if that fails, `convert` of its stored form. Errors name `description`.

    The stored form lets an annotation turn a Path into a `str`, or a Dag's dataclass into the handler's own class.
    """
    try:
        converted = convert(value)
    except InvalidValue as error:
        try:
            stored = _round_trip_stored_form(value, description)
        except InvalidValue:
            raise error from None
        return convert(stored)
    if not _find_unavailable_value(value, set()):
        return converted
    if unconverted := _find_unavailable_value(converted, set()):
        hint = "Or annotate the parameter with a type to convert it to"
        raise InvalidValue(f"{unconverted.format_message(description)}. {hint}")
    return convert(_round_trip_stored_form(value, description))  # it became a key, or is inside a converted record


def _round_trip_stored_form(value: Any, description: str) -> Any:
    return decode_envelopes(encode_value(value, description, use_envelopes=True, allow_blobs=True))


def _find_unavailable_value(value: Any, visited_ids: set[int]) -> EncodingError | None:
    """Return the error of the first UnavailableValue in `value`, with its path, or None."""
    if type(value) is UnavailableValue:
        return EncodingError(value.error.message, value.error.path)
    if not isinstance(value, _CONTAINER_TYPES) or id(value) in visited_ids:
        return None
    visited_ids.add(id(value))
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if type(key) is not str and (error := _find_unavailable_value(key, visited_ids)):
            return error
        if error := _find_unavailable_value(item, visited_ids):
            error.path.append(key)
            return error
    return None
