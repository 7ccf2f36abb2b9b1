"""Encoding of Python values as JSON plus Airflow's envelopes. Airflow accepts every value that is encoded here."""

from typing import Any

import msgspec

from dagwire.values.encoding.encoder import RoundTripChecker, check_size, encode_value
from dagwire.values.wire_format import is_wrapper


class _WrappedDict(dict[str, Any]):
    """A top-level dict that needs a wrapper. Callers see its items, and `pack_raw` encodes `wrapped`."""

    wrapped: dict[str, Any]


class _WrappedList(list[Any]):
    """The equivalent of `_WrappedDict` for an array's items."""

    wrapped: dict[str, Any]


def encode_for_wire(
    value: object, value_description: str, *, use_envelopes: bool = True, is_runtime_value: bool = True
) -> Any:
    """Return `value` as plain JSON data. Without `use_envelopes`, dates and similar types become text.

    With `use_envelopes`, each record must round-trip under its own class, unless `is_runtime_value` is false. That is
    the case for a literal in a Dag, which is also displayed as JSON, and so cannot be a frame or bytes.
    Raises InvalidValue, naming `value_description` and the path to the item that cannot be encoded.
    """
    is_lossless = is_runtime_value and use_envelopes
    checker_factory = _create_round_trip_checker if is_lossless else None
    data = encode_value(
        value, value_description, use_envelopes=use_envelopes, allow_blobs=is_lossless, checker_factory=checker_factory
    )
    if use_envelopes and is_wrapper(data):
        wrapped, data = data, (_WrappedDict if data["__type"] == "dict" else _WrappedList)(data["__var"])
        data.wrapped = wrapped
    return data


def pack_raw(data: object, value_description: str) -> msgspec.Raw:
    """Encode `data`, a result of `encode_for_wire`, as MessagePack. Raises InvalidValue over the size limit."""
    packed = msgspec.msgpack.encode(data.wrapped if isinstance(data, _WrappedDict | _WrappedList) else data)
    check_size(len(packed), value_description)
    return msgspec.Raw(packed)


def encode_raw(value: object, value_description: str, *, use_envelopes: bool = True) -> msgspec.Raw:
    return pack_raw(encode_for_wire(value, value_description, use_envelopes=use_envelopes), value_description)


def _create_round_trip_checker() -> RoundTripChecker:
    from dagwire.values.encoding.round_trip import RoundTripValidator

    return RoundTripValidator()
