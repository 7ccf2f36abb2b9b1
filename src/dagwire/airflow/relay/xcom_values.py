"""Conversion of values between Airflow's task runner and a bundle."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal

from airflow.sdk import get_current_context
from lazy_object_proxy import Proxy
from msgspec import Raw, msgpack

from dagwire.airflow.adapter import xcom
from dagwire.airflow.adapter.runner import LazyXComSequence
from dagwire.errors import InvalidValue
from dagwire.values import wire_format
from dagwire.values.wire_format import BLOB_TYPE_KEY, UNSET_KEYS, EncodedBlob, parse_blob, replace_blobs

_SCALAR_TYPES = frozenset([str, int, float, bool, type(None)])
# The first byte of each MessagePack extension format.
_EXTENSION_PREFIXES = frozenset(bytes([code]) for code in b"\xc7\xc8\xc9\xd4\xd5\xd6\xd7\xd8")


def encode_for_bundle(
    value: object, value_description: str, *, receiver: Literal["inline", "proxy", "handler"] | None = None
) -> Raw:
    """Encode `value` for a task's process. Raises InvalidValue, naming `value_description`.

    With a `receiver`, the types are kept. "handler" is for an argument that an annotation then converts, in a bundle
    that `supports_exact_values`. "inline" is for an argument that a stock operator would pickle, and "proxy" for an
    attribute or a result of a context object. Without one, the result is the stored form, which every bundle decodes.
    """
    if value is None or (type(value) is dict and not value):  # most tasks have no params, so skip the encoder's import
        return Raw(msgpack.encode(value))
    if receiver:
        from dagwire.values.exact.encoder import encode_exact

        return encode_exact(
            value,
            value_description,
            resolve=_resolve_value,
            is_converted=receiver == "handler",
            matches_pickle=receiver == "inline",
        )
    from dagwire.values.encoding.encode import pack_raw
    from dagwire.values.encoding.encoder import encode_value

    encoded = encode_value(_resolve_lazy_values(value), value_description, use_envelopes=True, allow_blobs=True)
    return pack_raw(encoded, value_description)


def encode_frame_without_pyarrow(payload: Raw) -> Raw:
    """Read the pandas frame whose blob has `payload`, and encode it for a task's environment that lacks pyarrow."""
    from dagwire.airflow.relay.dataframes import has_pandas
    from dagwire.values.dataframes import read_exact_frame
    from dagwire.values.exact.encoder import encode_exact

    if not has_pandas():
        raise InvalidValue("Airflow's environment lacks pandas or pyarrow")
    frame = read_exact_frame(EncodedBlob(msgpack.decode(payload)))
    return encode_exact(frame, "the frame", resolve=_remove_arrow_storage, allow_blobs=False)


def _remove_arrow_storage(value: Any) -> Any:
    """Return `value`, or if it is a pandas string array, the equal array that pandas creates without pyarrow."""
    if type(value).__name__ != "ArrowStringArray":
        return value
    options = {"na_value": value.dtype.na_value} if isinstance(value.dtype.na_value, float) else {}
    return value.astype(type(value.dtype)("python", **options))


def decode_for_airflow(raw: Raw, value_description: str, *, is_relayed: bool = False, is_result: bool = True) -> Any:
    """Decode `raw` into a value for Airflow's XCom serializer.

    `is_relayed` is true for a SetXCom request, and false for an output of the running `@task.dagwire`. `is_result` is
    true if that output is the return value, whose readers determine its stored form. Raises InvalidValue if the value
    exceeds the XCom size limit, or if the serializer would silently drop nanoseconds or a record's subclass.
    """
    from dagwire.airflow.relay.dataframes import TagStorer, convert_backend_frame, convert_output_frame
    from dagwire.values.encoding.decode import decode_raw

    def convert_blob(blob: EncodedBlob) -> Any:
        if not blob.is_frame:
            return blob.payload
        return convert_backend_frame(blob) if task is None else convert_output_frame(blob, task, value_description)

    task = None if is_relayed else get_current_context()["task"]
    if bytes(memoryview(raw)[:1]) in _EXTENSION_PREFIXES:
        return _decode_exact_value(msgpack.decode(raw), value_description, task, is_result)
    if task is None or task.do_xcom_push:
        check_xcom_size(raw, value_description)
    encoded = bytes(raw)
    if msgpack.encode(wire_format.SUBCLASS) in encoded:
        raise InvalidValue(
            f"{value_description} holds a record whose base class has the same fields. "
            "Airflow's own serializer stores it here, and would lose which class it is. "
            "Return the base class, or a dict"
        )
    if msgpack.encode(wire_format.NANOSECONDS) in encoded and _has_nanoseconds(msgpack.decode(encoded)):
        raise InvalidValue(
            f"{value_description} holds a time with nanoseconds. Airflow's own serializer stores it here, "
            "and would drop them. Round it to microseconds, or return it as text"
        )
    value = decode_raw(raw, value_description)
    if not wire_format.contains_blob_or_tag(value):
        return value
    return replace_blobs(value, convert_blob, TagStorer(task if is_result else None, value).store_tagged_value)


def _decode_exact_value(extension: msgpack.Ext, value_description: str, task: Any, is_result: bool) -> Any:
    """Decode `extension`, a value from the inline `task`. `task` is None for a SetXCom request."""
    if task is None or task.do_xcom_push:
        check_xcom_size(Raw(extension.data), value_description)
    if extension.code == wire_format.PLAIN_EXTENSION:
        return msgpack.decode(extension.data)
    from dagwire.airflow.relay.dataframes import is_result_iterated, select_stored_form
    from dagwire.values.encoding.decode import decode_envelopes
    from dagwire.values.exact.decoder import decode_exact

    last_stored_form = None

    def intercept(stored: EncodedBlob | wire_format.TaggedList) -> Any:
        nonlocal last_stored_form
        last_stored_form = select_stored_form(stored, task, value_description)
        return last_stored_form

    value = decode_exact(extension.data, value_description, decode_envelopes, "Airflow's environment", intercept)
    # Airflow would iterate over the keys of the stored form.
    if last_stored_form is not None and value is last_stored_form and task and is_result and is_result_iterated(task):
        raise InvalidValue(
            f"{value_description} is a frame or an array, but mapping, multiple_outputs and branching need a list or "
            "a dict. Convert it, as with tolist()"
        )
    return value


def check_xcom_size(raw: Raw, value_description: str, data: Any = None) -> None:
    """Raise InvalidValue if `raw` would be stored in Airflow's database and exceeds the size limit."""
    from dagwire.airflow.configuration import conf
    from dagwire.values.encoding.size_limits import check_api_limits

    is_object_storage = xcom.is_object_storage_backend()
    threshold = conf.getint("common.io", "xcom_objectstorage_threshold", fallback=-1) if is_object_storage else 0
    if xcom.is_default_backend() or not 0 <= threshold <= len(raw):
        check_api_limits(raw, value_description, data)


def _has_nanoseconds(data: Any) -> bool:
    if isinstance(data, dict):
        return bool(data.get(wire_format.NANOSECONDS)) or any(map(_has_nanoseconds, data.values()))
    return isinstance(data, list) and any(map(_has_nanoseconds, data))


def _resolve_lazy_values(value: Any) -> Any:
    """Apply `_resolve_value` to `value` and to each of its nested items."""
    if (value_type := type(value)) in _SCALAR_TYPES:
        return value
    if value_type is list or value_type is tuple:
        return value if _SCALAR_TYPES.issuperset(map(type, value)) else value_type(map(_resolve_lazy_values, value))
    if value_type is dict and not (BLOB_TYPE_KEY in value or UNSET_KEYS in value or "__var" in value):
        is_flat = _SCALAR_TYPES.issuperset(map(type, value.values()))
    elif (resolved := _resolve_value(value, _resolve_lazy_values)) is not value:
        return _resolve_lazy_values(resolved)
    else:
        is_flat = value_type is not dict
    return value if is_flat else {key: _resolve_lazy_values(item) for key, item in value.items()}


def _resolve_value(value: Any, resolve_item: Callable[[Any], Any] = lambda item: item) -> Any:
    """Return the value that `value` represents, or else `value` itself.

    A lazy sequence (a mapped task's results, `map` or `zip`) becomes a list. A stored dict becomes a blob, or a
    tagged value to whose items `resolve_item` is applied.
    """
    value_type = type(value)
    if value_type is dict:
        from dagwire.values.encoding.decode import read_inline_tags

        with suppress(LookupError, TypeError):  # the receiver refuses a malformed blob
            if (tagged_value := read_inline_tags(value, resolve_item)) is not None:
                return tagged_value
        # `__var` comes from a backend that stores plain JSON.
        return parse_blob(value) or value
    if value_type is Proxy:
        return value.__wrapped__
    if value_type is LazyXComSequence:
        from dagwire.airflow.relay.dataframes import preserve_encoded_values

        with preserve_encoded_values():
            return value[:]  # one request, where iterating makes one for each item
    is_lazy = value_type.__module__.startswith("airflow.") and not isinstance(value, str | tuple)
    if is_lazy and isinstance(value, Sequence | Mapping):
        return dict(value) if isinstance(value, Mapping) else list(value)
    return value
