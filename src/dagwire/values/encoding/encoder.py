"""The recursive encoder that converts each item of a value to JSON or an envelope."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol
from uuid import UUID

from dagwire import limits
from dagwire.errors import InvalidValue
from dagwire.values.wire_format import (
    BLOB_TYPE_KEY,
    CLASSNAME,
    DATA,
    KEYS,
    SUBCLASS,
    UNSET_KEYS,
    EncodedBlob,
    EncodingError,
    SizeLimitError,
    TaggedDict,
    TaggedList,
    UnavailableValue,
    build_envelope,
    format_key,
    get_frame_library,
    is_wrapper,
)

if TYPE_CHECKING:
    from dagwire.values.introspection.records import RecordLayout

_AIRFLOW_KEYS = (CLASSNAME, "__id__")
_DAGWIRE_KEYS = (BLOB_TYPE_KEY, UNSET_KEYS)
_SIZE_HINT = f"Write it to a storage_path() and pass that address, or raise {limits.XCOM_LIMIT_SETTING} on the worker"
_NUMPY_TIME_TYPES = ("datetime64", "timedelta64")
_MAX_UNCHECKED_TEXT_SIZE = 2**20


class _NonFiniteFloatError(EncodingError):
    """An error for NaN or an infinity."""


class _ItemLimitError(Exception):
    """An error for a value that exceeds the item limit."""


class RoundTripChecker(Protocol):
    """A check of whether a record is equal after encoding and conversion."""

    def can_skip_check(self, cls: type) -> bool: ...
    def check_round_trip(self, record: Any, data: Any) -> bool: ...


def encode_value(
    value: object,
    value_description: str,
    *,
    use_envelopes: bool,
    allow_blobs: bool = False,
    checker_factory: Callable[[], RoundTripChecker] | None = None,
) -> Any:
    """Encode `value`. Raises InvalidValue, naming `value_description` and the path to the unsupported item."""
    return run_encoder(ValueEncoder(use_envelopes, allow_blobs, checker_factory), value, value_description)


def run_encoder(encoder: ValueEncoder, value: object, value_description: str) -> Any:
    """Encode `value` with the unused `encoder`, and raise its errors as InvalidValue, naming `value_description`."""
    try:
        data = encoder.encode_node(value, limits.MAX_DEPTH)
    except _ItemLimitError:
        max_items = limits.get_max_items()
        raise InvalidValue(f"{value_description} has more than {max_items:,} items in all. {_SIZE_HINT}") from None
    except SizeLimitError as error:
        raise _build_size_error(error.size, value_description) from None
    except EncodingError as error:
        raise InvalidValue(error.format_message(value_description)) from None
    if encoder.text_size > _MAX_UNCHECKED_TEXT_SIZE:
        check_size(encoder.text_size, value_description)
    if encoder.has_wrappers and sum(1 for _ in iter_container_levels(data)) > limits.MAX_DEPTH:
        raise InvalidValue(
            f"{value_description} is nested more than {limits.MAX_DEPTH} levels deep, as a wrapped dict takes two"
        )
    return data


def check_size(size: int, value_description: str) -> None:
    if size > limits.get_max_xcom_bytes():
        raise _build_size_error(size, value_description)


def build_depth_error() -> EncodingError:
    return EncodingError(f"is nested more than {limits.MAX_DEPTH} levels deep, or contains itself")


def _build_size_error(size: int, value_description: str) -> InvalidValue:
    limit = limits.get_max_xcom_bytes()
    return InvalidValue(f"{value_description} takes at least {size:,} bytes, over the limit of {limit:,}. {_SIZE_HINT}")


class ValueEncoder:
    """The state of one encoding. Sizes are counted incrementally, since shared references can expand enormously."""

    def __init__(
        self, use_envelopes: bool, allow_blobs: bool, checker_factory: Callable[[], RoundTripChecker] | None
    ) -> None:
        self._checker_factory = checker_factory
        self.use_envelopes = use_envelopes
        self._allow_blobs = allow_blobs
        self.text_size = 0
        self.has_wrappers = False
        self._remaining_items = limits.get_max_items()
        self._checks_records = checker_factory is not None  # false inside a record that is itself checked
        self._checks_models = checker_factory is not None
        self._simplified_count = 0  # the number of items that need an annotation to be restored
        self._times_as_text = self._in_checked_record = self._in_array = False
        self._is_ambiguous: dict[type, bool] = {}
        self._layouts: dict[type, tuple[RecordLayout, bool]] = {}

    @cached_property
    def _checker(self) -> RoundTripChecker:
        assert self._checker_factory is not None
        return self._checker_factory()

    @cached_property
    def _time_encoder(self) -> Callable[[Any, bool], Any]:
        from dagwire.values.datetimes import encode_time_value

        return encode_time_value

    def count_items(self, container: Sized) -> None:
        self._remaining_items -= len(container)
        if self._remaining_items < 0:
            raise _ItemLimitError

    def encode_node(self, value: Any, max_depth: int) -> Any:
        cls = type(value)
        if cls is str:
            self.text_size += len(value)
            if not value.isascii():
                _check_text(value)
            return value
        if cls is int:
            if not -(2**63) <= value < 2**64:
                raise EncodingError("is an integer of more than 64 bits; send it as a str or a Decimal")
            return value
        if cls is float:
            if value - value != 0:
                raise _NonFiniteFloatError(f"is {value}, which JSON cannot hold; send None or a str instead")
            return value
        if value is None or cls is bool:
            return value
        if max_depth <= 0:
            raise build_depth_error()
        if cls is dict:
            return self.encode_dict(value, max_depth - 1)
        if cls is list:
            return self.encode_items(value, max_depth - 1)
        if cls in self._layouts:
            return self.encode_record(value, max_depth)
        return self.encode_object(value, max_depth)

    def encode_items(self, items: Any, max_depth: int) -> list[Any]:
        self.count_items(items)
        encoded: list[Any] = []
        try:
            for item in items:
                encoded.append(self.encode_node(item, max_depth))
        except EncodingError as error:
            error.path.append(len(encoded))
            raise
        return encoded

    def encode_dict(self, mapping: Mapping[Any, Any], max_depth: int) -> dict[str, Any]:
        self.count_items(mapping)
        encoded = {}
        typed_keys = None
        for key, item in mapping.items():
            try:
                if type(key) is str and key.isascii():
                    name = key
                else:
                    name, encoded_key = self.encode_key(key, max_depth - 1)
                    # Elsewhere a key is text, as for a stock task, until an annotation reads it back.
                    preserves_type = self._in_checked_record or isinstance(key, tuple | frozenset | timedelta)
                    if type(encoded_key) is not str and self.use_envelopes and preserves_type:
                        if typed_keys is None:
                            typed_keys, self.has_wrappers = {}, True
                        typed_keys[name] = encoded_key
                self.text_size += len(name)
                if name in encoded:
                    raise EncodingError(f"clashes with another key, as both become {name!r}; rename one")
                encoded[name] = self.encode_node(item, max_depth)
            except EncodingError as error:
                error.path.append(key)
                raise
        if self.use_envelopes and (CLASSNAME in encoded or "__id__" in encoded):
            raise EncodingError(f"has one of the keys that Airflow reserves, {_AIRFLOW_KEYS}; rename it")
        if self.use_envelopes and (BLOB_TYPE_KEY in encoded or UNSET_KEYS in encoded):
            raise EncodingError(f"has one of the keys that dagwire reserves, {_DAGWIRE_KEYS}; rename it")
        if self.use_envelopes and "__type" in encoded and "__var" in encoded:
            raise EncodingError("has the keys '__type' and '__var', which Airflow reads as a wrapper; rename one")
        # Airflow reads its older wrapper as the dict inside it, so stock tasks still receive text keys.
        return {"__type": "dict", "__var": encoded, KEYS: typed_keys} if typed_keys else encoded

    def encode_key(self, key: object, max_depth: int) -> tuple[str, Any]:
        if isinstance(key, bytes):
            raise EncodingError("is bytes, which a key cannot be; decode it")
        encoded_key = self.encode_node(key, max_depth)
        if self.use_envelopes and not _is_hashable(encoded_key):
            hint = "use a str, number, date, UUID, enum or tuple of those"
            raise EncodingError(f"is a key that could not come back; {hint}")
        name = encoded_key if type(encoded_key) is str and isinstance(key, str | os.PathLike) else format_key(key)
        _check_text(name)
        return name, encoded_key

    def encode_object(self, value: Any, max_depth: int) -> Any:
        cls: Any = type(value)
        if cls is TaggedDict or cls is TaggedList:
            return self.encode_tagged_value(value, max_depth)
        if cls is UnavailableValue:
            return self.encode_node(value.plain_value, max_depth)
        if isinstance(value, Enum):
            self._simplified_count += 1
            return self.encode_node(value.value, max_depth - 1)
        if isinstance(value, date | timedelta) or (cls.__module__ == "numpy" and cls.__name__ in _NUMPY_TIME_TYPES):
            self._simplified_count += cls.__module__ == "numpy"
            return self._time_encoder(value, self.use_envelopes)
        if isinstance(value, Decimal | UUID):
            name = "decimal.Decimal" if isinstance(value, Decimal) else "uuid.UUID"
            return build_envelope(name, 1, str(value)) if self.use_envelopes else str(value)
        if isinstance(value, tuple | set | frozenset):
            self._simplified_count += cls not in (tuple, set, frozenset)
            items = self.encode_items(value, max_depth - 1 - self.use_envelopes)
            if not isinstance(value, tuple):
                items.sort(key=repr)  # the same bytes under every hash seed
                if self.use_envelopes and not all(map(_is_hashable, items)):  # no reader could make a set of dicts
                    return items
            name = next(cls.__name__ for cls in (tuple, set, frozenset) if isinstance(value, cls))
            return build_envelope(f"builtins.{name}", 1, items) if self.use_envelopes else items
        if cls is EncodedBlob and not self.use_envelopes:
            return repr(value)
        may_be_array = self._allow_blobs and cls.__module__.partition(".")[0] == "numpy"
        if may_be_array and isinstance(value, sys.modules["numpy"].ndarray):
            return self.encode_array(value, max_depth)
        if blob := value if cls is EncodedBlob else self._allow_blobs and _create_blob(value):
            return self.encode_blob(blob)
        from dagwire.values.introspection.records import get_layout, is_ambiguous_subclass, is_model, is_record

        if cls not in self._is_ambiguous:
            self._is_ambiguous[cls] = self.use_envelopes and is_ambiguous_subclass(cls)
        if is_record(cls):
            self._layouts[cls] = get_layout(cls), self._checks_models and not self._checker.can_skip_check(cls)
            return self.encode_record(value, max_depth)
        self._simplified_count += 1
        if is_model(cls):
            return self._tag_subclass(value, self.encode_model(value, max_depth))
        plain = value.isoformat() if cls is time and self._times_as_text else _simplify_value(value)
        return self.encode_node(plain, max_depth if type(plain) in (dict, list) else max_depth - 1)

    def encode_blob(self, blob: EncodedBlob) -> Any:
        self._simplified_count += 1
        self.text_size += len(blob.payload.get("data", ""))
        if self.text_size > limits.get_max_xcom_bytes():  # before a list of one large frame fills the memory
            raise SizeLimitError(self.text_size)
        return blob.to_wire_form()

    def encode_array(self, array: Any, max_depth: int) -> Any:
        from dagwire.values.numpy_arrays import encode_array_blob, list_array_items

        if blob := encode_array_blob(array):
            return self.encode_blob(blob)
        if array.size > self._remaining_items:
            raise _ItemLimitError
        self._simplified_count += 1
        # Inside an array of objects, only the tag distinguishes an array from a list.
        was_in_array, self._in_array = self._in_array, True
        try:
            items = list_array_items(array, always_tags=was_in_array)
            return self.encode_node(items, max_depth if array.ndim else max_depth - 1)
        finally:
            self._in_array = was_in_array

    def encode_tagged_value(self, tagged: Any, max_depth: int) -> Any:
        self.has_wrappers |= self.use_envelopes
        if type(tagged) is TaggedList:
            items = self.encode_items(tagged, max_depth - 1)
            return tagged.wrap_items(items) if self.use_envelopes else items
        data = self.encode_dict(tagged, max_depth - 1)
        if not self.use_envelopes:
            return data
        tags = {SUBCLASS: tagged.class_name, UNSET_KEYS: list(tagged.unset_keys)}
        wrapper = data if is_wrapper(data) else {"__type": "dict", "__var": data}
        return wrapper | {key: tag for key, tag in tags.items() if tag}

    def encode_record(self, record: Any, max_depth: int) -> Any:
        layout, needs_check = self._layouts[type(record)]
        plain = layout.dump_record(record)
        self._simplified_count += 1
        if layout.is_dataclass and not needs_check:
            return self._tag_subclass(record, self.encode_dict(plain, max_depth - 1))  # type: ignore[arg-type]
        checks_records, times_as_text, initial_count = self._checks_records, self._times_as_text, self._simplified_count
        self._checks_records = checks_records and not needs_check
        was_in_checked_record, self._in_checked_record = self._in_checked_record, self._in_checked_record or needs_check
        self._times_as_text |= not layout.is_dataclass
        try:
            encode_fields: Any = self.encode_dict if isinstance(plain, dict) else self.encode_items
            data = self._tag_subclass(record, encode_fields(plain, max_depth - 1))
        finally:
            self._checks_records, self._times_as_text = checks_records, times_as_text
            self._in_checked_record = was_in_checked_record
        if checks_records and needs_check and (layout.has_hook or self._simplified_count > initial_count):
            self._checker.check_round_trip(record, data)
        return data

    def encode_model(self, model: Any, max_depth: int) -> Any:
        """Encode the first dump of `model` that round-trips, or else the first dump if that changes no value."""
        from dagwire.values.fields_set import tag_unset_fields
        from dagwire.values.pydantic_models import iter_dumps

        outcomes: list[Any] = []
        initial_counters = self._remaining_items, self.text_size
        for plain in iter_dumps(model):
            self._remaining_items, self.text_size = initial_counters
            was_in_checked_record, self._in_checked_record = self._in_checked_record, True
            try:
                dump = tag_unset_fields(model, plain) if self._allow_blobs else plain
                data = self.encode_node(dump, max_depth)
                if not self._checks_models or self._checker.check_round_trip(model, data):
                    return data
                outcomes.append(data)
            except EncodingError as error:
                # Only a non-finite float is fatal in a later dump: pydantic's JSON dump has null in its place.
                if isinstance(error, _NonFiniteFloatError) or not self._checks_models:
                    raise
                outcomes.append(error)
            finally:
                self._in_checked_record = was_in_checked_record
        if isinstance(outcomes[0], EncodingError):
            raise outcomes[0]
        return outcomes[0]

    def _tag_subclass(self, record: Any, data: Any) -> Any:
        """Tag `data` with the class of `record` if its fields do not identify it. Airflow ignores the wrapper."""
        if not self._is_ambiguous[type(record)] or type(data) is not dict:
            return data
        self.has_wrappers = True
        return (data if is_wrapper(data) else {"__type": "dict", "__var": data}) | {SUBCLASS: type(record).__name__}


def _check_text(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise EncodingError("holds a lone surrogate, which is not valid Unicode; replace it") from None


def iter_container_levels(data: Any) -> Iterator[list[Any]]:
    """Yield the dicts and lists at each depth of the encoded `data`, outermost first."""
    level = [data] if isinstance(data, dict | list) else []
    while level:
        yield level
        item_groups = (container.values() if isinstance(container, dict) else container for container in level)
        level = [item for items in item_groups for item in items if type(item) is dict or type(item) is list]


def _is_hashable(data: Any) -> bool:
    """Return whether the encoded `data` is hashable after decoding."""
    if type(data) is dict and data.get(CLASSNAME) == "builtins.tuple":
        return all(map(_is_hashable, data[DATA]))
    return CLASSNAME in data if type(data) is dict else type(data) is not list


def _create_blob(value: Any) -> EncodedBlob | None:
    cls = type(value)
    if isinstance(value, bytes | bytearray | memoryview):
        if (size := memoryview(value).nbytes * 4 // 3) > limits.get_max_xcom_bytes():
            raise SizeLimitError(size)
        return EncodedBlob.from_bytes(bytes(value))
    if library := get_frame_library(cls):
        from dagwire.values.dataframes import encode_frame

        return encode_frame(value, library)
    if cls.__name__ == "Series":
        raise EncodingError("is a Series, which cannot be sent; send its to_frame() or its to_list()")
    return None


def _simplify_value(value: Any) -> Any:
    """Convert `value` to a simpler type for the encoder. Libraries are detected by duck typing, so none is imported."""
    cls = type(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, bytes | bytearray | memoryview):
        raise EncodingError("is bytes, which JSON cannot hold; decode it, or send it as base64 text")
    if cls.__module__.partition(".")[0] == "numpy" and hasattr(value, "tolist"):
        from dagwire.values.numpy_arrays import simplify_numpy_value

        return simplify_numpy_value(value)
    from dagwire.values.paths import encode_path, is_upath_class

    if is_upath_class(cls):
        return encode_path(value)
    if isinstance(value, Sequence):
        # A range uses no memory until it is listed, and its length may be too large for `len`.
        if value[limits.get_max_items() :] if cls is range else len(value) > limits.get_max_items():
            raise _ItemLimitError
        return list(value)
    article = "an" if cls.__qualname__[0].lower() in "aeio" else "a"
    raise EncodingError(
        f"is {article} {cls.__qualname__}, which cannot be sent; use JSON types, dates, Decimal, UUID, "
        "tuples, sets, enums or dataclasses of those"
    )
