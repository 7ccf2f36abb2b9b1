"""Decoding of the values that Airflow stores. A class named in a stored envelope is never imported."""

from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec

from dagwire.errors import InvalidValue
from dagwire.values.loaded_libraries import resolve_loaded_library
from dagwire.values.wire_format import (
    BLOB_TYPE_KEY,
    CLASSNAME,
    DATA,
    DTYPE,
    FOLD,
    ITEMS_BLOB_TYPE,
    KEYS,
    LIST_CLASS,
    NANOSECONDS,
    PLAIN_EXTENSION,
    SHAPE,
    SUBCLASS,
    UNSET_KEYS,
    VERSION,
    WALL_CLOCK,
    TaggedDict,
    TaggedList,
    UnavailableValue,
    is_wrapper,
    parse_blob,
)

_ENVELOPE_MARKERS = (CLASSNAME.encode(), b"__var", BLOB_TYPE_KEY.encode(), UNSET_KEYS.encode())


def decode_raw(raw: msgspec.Raw, value_description: str) -> Any:
    """Decode the stored value `raw`. Raises InvalidValue, naming `value_description`, for an invalid envelope.

    Frames, arrays and bytes remain blobs until `convert_value` decodes them. `raw` may instead be in the exact form,
    which only `@task.dagwire` sends.
    """
    packed = bytes(raw)
    try:
        data = msgspec.msgpack.decode(packed)
        if type(data) is msgspec.msgpack.Ext:
            return _decode_extension(data, value_description)
        # Most values hold no envelope, and searching their bytes is far cheaper than walking them.
        return decode_envelopes(data) if any(marker in packed for marker in _ENVELOPE_MARKERS) else data
    except InvalidValue:
        raise
    except RecursionError:
        raise InvalidValue(f"{value_description} is nested too deeply to be read") from None
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, OSError) as error:
        raise InvalidValue(f"{value_description} cannot be read: {error}") from None


def _decode_extension(extension: msgspec.msgpack.Ext, value_description: str) -> Any:
    if extension.code == PLAIN_EXTENSION:
        return msgspec.msgpack.decode(extension.data)
    from dagwire.values.exact.decoder import decode_exact

    UnavailableValue.is_expected = True
    return decode_exact(extension.data, value_description, decode_envelopes)


def decode_envelopes(data: Any) -> Any:
    cls = type(data)
    if cls is list:
        return [decode_envelopes(item) for item in data]
    if cls is not dict:
        return data
    has_tags = BLOB_TYPE_KEY in data or UNSET_KEYS in data
    if has_tags and (tagged := read_inline_tags(data, decode_envelopes)) is not None:
        return tagged
    if (CLASSNAME in data or "__var" in data or BLOB_TYPE_KEY in data) and (blob := parse_blob(data)):
        return blob
    if CLASSNAME in data and VERSION in data:
        value = _decode_envelope(data[CLASSNAME], decode_envelopes(data.get(DATA)))
        return _add_nanoseconds(value, data[NANOSECONDS]) if NANOSECONDS in data else value
    if "__type" in data and "__var" in data:
        name, content = data["__type"], decode_envelopes(data["__var"])
        if name == "dict" and (keys := data.get(KEYS)):
            content = {decode_envelopes(keys.get(key, key)): item for key, item in content.items()}
        if name == "dict" and (SUBCLASS in data or UNSET_KEYS in data):
            return TaggedDict(content, data.get(SUBCLASS, ""), data.get(UNSET_KEYS, ()))
        if name == LIST_CLASS and DTYPE in data:
            return TaggedList(content, data[DTYPE], data[SHAPE])
        return content if name == "dict" else _decode_envelope(_LEGACY_NAMES.get(name, name), content)
    return {key: decode_envelopes(item) for key, item in data.items()}


def read_inline_tags(data: dict[str, Any], read_item: Callable[[Any], Any]) -> TaggedDict | TaggedList | None:
    """Decode `data` with `read_item` if it has tags but no wrapper: a form that Airflow's serializer preserves."""
    if data.get(BLOB_TYPE_KEY) == ITEMS_BLOB_TYPE:
        return TaggedList(read_item(data["items"]), data["dtype"], data["shape"])
    if UNSET_KEYS not in data or is_wrapper(data):
        return None
    fields = {key: read_item(item) for key, item in data.items() if key != UNSET_KEYS}
    return TaggedDict(fields, unset_keys=data[UNSET_KEYS])


def _decode_envelope(classname: str, data: Any) -> Any:
    if reader := _READERS.get(classname):
        return reader(data)
    # Dataclasses, attrs and pydantic models are stored as their fields, and numpy's scalars as numbers.
    if isinstance(data, dict) or classname.startswith("numpy."):
        return data
    raise ValueError(f"it is a {classname}, which only Airflow can rebuild; have its task return plain data")


def _decode_timezone(name: str | int) -> tzinfo:
    if isinstance(name, int):
        return timezone(timedelta(seconds=name))
    if name in ("UTC", ""):
        return UTC
    from zoneinfo import ZoneInfo

    return ZoneInfo(name)


def _decode_datetime(data: Any) -> datetime:
    if not isinstance(data, dict):
        return datetime.fromtimestamp(data, UTC)
    zone = data.get("tz")
    if isinstance(zone, list | tuple):
        zone = zone[0]
    zone = None if zone is None else _decode_timezone(zone)
    if WALL_CLOCK in data:
        return datetime.fromisoformat(data[WALL_CLOCK]).replace(tzinfo=zone, fold=data[FOLD])
    return datetime.fromtimestamp(data["timestamp"], zone)


def _add_nanoseconds(value: datetime | timedelta, nanoseconds: int) -> Any:
    if pandas := resolve_loaded_library("pandas"):
        cls = pandas.Timestamp if isinstance(value, datetime) else pandas.Timedelta
        return cls(value) + pandas.Timedelta(nanoseconds, "ns")
    if (numpy := resolve_loaded_library("numpy")) and not getattr(value, "tzinfo", None):
        cls = numpy.datetime64 if isinstance(value, datetime) else numpy.timedelta64
        return cls(value) + numpy.timedelta64(nanoseconds, "ns")
    if not nanoseconds:
        return value
    raise ValueError(
        "it holds a time with nanoseconds, which Python's own types would drop. "
        "Import pandas at the top of the file, or send whole microseconds"
    )


_READERS: dict[str, Callable[[Any], Any]] = {
    "builtins.tuple": tuple,
    "builtins.set": set,
    "builtins.frozenset": frozenset,
    "datetime.datetime": _decode_datetime,
    "pendulum.datetime.DateTime": _decode_datetime,
    "datetime.date": date.fromisoformat,
    "pendulum.date.Date": date.fromisoformat,
    "datetime.timedelta": lambda seconds: timedelta(seconds=float(seconds)),
    "decimal.Decimal": lambda number: Decimal(str(number)),
    "uuid.UUID": UUID,
    "zoneinfo.ZoneInfo": _decode_timezone,
    "pendulum.tz.timezone.Timezone": _decode_timezone,
    "pendulum.tz.timezone.FixedTimezone": _decode_timezone,
    LIST_CLASS: list,
}

_LEGACY_NAMES = {
    "tuple": "builtins.tuple",
    "set": "builtins.set",
    "frozenset": "builtins.frozenset",
    "datetime": "datetime.datetime",
    "timedelta": "datetime.timedelta",
}
