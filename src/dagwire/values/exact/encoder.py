"""Encoding of a value in the exact form. An object is described by its `__reduce_ex__`, as for `copy.deepcopy`."""

import copyreg
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from types import FunctionType, NoneType
from typing import Any

from msgspec import Raw, json, msgpack

from dagwire.errors import InvalidValue
from dagwire.values.encoding.encode import pack_raw
from dagwire.values.encoding.encoder import ValueEncoder, build_depth_error, encode_value, run_encoder
from dagwire.values.exact import EnvelopeTag
from dagwire.values.wire_format import (
    BLOB_TYPE_KEY,
    EXACT_EXTENSION,
    FRAME_LIBRARIES,
    PLAIN_EXTENSION,
    UNSET_KEYS,
    EncodedBlob,
    EncodingError,
    TaggedDict,
    TaggedList,
    get_frame_library,
)

# The first protocol that keeps `fold`, and the last that has no out-of-band buffers.
_REDUCE_PROTOCOL = 4
_COLLECTION_TAGS: dict[type, bytes] = {tuple: EnvelopeTag.TUPLE, set: EnvelopeTag.SET, frozenset: EnvelopeTag.FROZENSET}
_SINGLETON_BY_TYPE = {NoneType: None, type(...): ..., type(NotImplemented): NotImplemented}
# Every receiver can rebuild the types of these modules, so they need no stored form beside them.
_UNIVERSAL_MODULES = frozenset(["builtins", "datetime", "decimal", "uuid", "pathlib", "zoneinfo"])
_UNCHECKED_TYPES = frozenset([float, bool, NoneType])
_INCOMPLETE = -1


def encode_exact(
    value: object,
    value_description: str,
    *,
    resolve: Callable[[Any], Any] | None = None,
    is_converted: bool = False,
    allow_blobs: bool = True,
    matches_pickle: bool = False,
) -> Raw:
    """Encode `value`. Raises InvalidValue, naming `value_description` and the path to the unsupported item.

    Airflow's task runner passes `resolve`, which returns the value that a lazy object or a stored dict represents, or
    else its argument. `is_converted` is true if the receiver converts the value to an annotation. Without
    `allow_blobs`, a frame or an array is sent as any other object is. With `matches_pickle`, a pendulum value loses
    the fields that it loses under a stock operator.
    """
    encoder = _ExactEncoder(resolve, is_converted, allow_blobs, matches_pickle)
    payload = pack_raw(run_encoder(encoder, value, value_description), value_description)
    extension_code = EXACT_EXTENSION if encoder.has_envelopes else PLAIN_EXTENSION
    return Raw(msgpack.encode(msgpack.Ext(extension_code, memoryview(payload))))


class _ExactEncoder(ValueEncoder):
    def __init__(
        self,
        resolve: Callable[[Any], Any] | None,
        is_converted: bool,
        allow_blobs: bool = True,
        matches_pickle: bool = False,
    ) -> None:
        super().__init__(use_envelopes=True, allow_blobs=allow_blobs, checker_factory=None)
        self._resolve = resolve
        self._matches_pickle = matches_pickle
        self._is_converted = is_converted
        self.has_envelopes = False
        self._is_in_object = False
        self._index_by_id: dict[int, int] = {}
        self._nodes: list[object] = []  # the references also prevent reuse of an id

    def encode_node(self, value: Any, max_depth: int) -> Any:
        cls = type(value)
        if cls is str:
            self.text_size += len(value)
            if value.isascii() or _is_valid_unicode(value):
                return value
        elif cls is int:
            if -(2**63) <= value < 2**64:
                return value
        elif cls is float or value is None or cls is bool:
            return value
        if (index := self._index_by_id.get(value_id := id(value))) is not None:
            if index == _INCOMPLETE:
                raise EncodingError("refers to a value that contains it; remove the reference cycle")
            self.has_envelopes = True
            return [EnvelopeTag.REFERENCE, index]
        if max_depth <= 0:
            raise build_depth_error()
        self._index_by_id[value_id] = _INCOMPLETE
        data: Any
        if cls is list:
            data = self.encode_items(value, max_depth - 1)
        elif cls is dict and not (BLOB_TYPE_KEY in value or UNSET_KEYS in value or "__var" in value):
            data = self.encode_dict(value, max_depth - 1)
        elif self._resolve and (resolved := self._resolve(value)) is not value:
            data = self.encode_node(resolved, max_depth)
            del self._index_by_id[value_id]  # the decoder sees only `resolved`
            return data
        else:
            self.has_envelopes = True
            data = self.encode_object(value, max_depth - 1)
        self._index_by_id[value_id] = len(self._nodes)
        self._nodes.append(value)
        return data

    def encode_dict(self, mapping: Mapping[Any, Any], max_depth: int) -> Any:
        self.count_items(mapping)
        try:
            keys_text = "".join(mapping)
            has_text_keys = {str}.issuperset(map(type, mapping)) and (
                keys_text.isascii() or _is_valid_unicode(keys_text)
            )
        except TypeError:
            has_text_keys = False
        key, encoded, encode_node = None, {}, self.encode_node
        try:
            if has_text_keys:
                self.text_size += len(keys_text)
                for key, item in mapping.items():
                    encoded[key] = item if type(item) in _UNCHECKED_TYPES else encode_node(item, max_depth)
                return encoded
            self.has_envelopes = True
            envelope = [EnvelopeTag.DICT]
            for key, item in mapping.items():
                envelope += encode_node(key, max_depth), encode_node(item, max_depth)
            return envelope
        except EncodingError as error:
            error.path.append(key)
            raise

    def encode_object(self, value: Any, max_depth: int) -> Any:
        cls = type(value)
        if tag := _COLLECTION_TAGS.get(cls):
            return [tag, self.encode_items(value, max_depth)]
        if cls is dict:
            return self.encode_dict(value, max_depth)
        if cls is int:
            self.text_size += value.bit_length() // 4
            return [EnvelopeTag.INTEGER, hex(value)]
        if cls is str:
            return [EnvelopeTag.SURROGATE_TEXT, value.encode(errors="surrogatepass")]
        if cls is bytes or cls is bytearray:
            self.text_size += len(value)
            return [EnvelopeTag.BYTES if cls is bytes else EnvelopeTag.BYTEARRAY, value]
        if cls is EncodedBlob or cls is TaggedDict or cls is TaggedList:
            return self._encode_stored_value(value, max_depth)
        library = str(cls.__module__).partition(".")[0]
        if library == "pendulum":
            from dagwire.values.exact.pendulum_types import apply_pickle_losses, get_constructor_call

            if call := get_constructor_call(value):
                arguments = apply_pickle_losses(call[1]) if self._matches_pickle else call[1]
                return [EnvelopeTag.PENDULUM, call[0], self.encode_dict(arguments, max_depth)]
        # A class may depend on any detail of its state, so no blob replaces a part of that.
        if self._is_in_object or not self._allow_blobs:
            return self._encode_reduction(value, max_depth)
        if library in FRAME_LIBRARIES and get_frame_library(cls) == library:
            return self._encode_frame(value, library, max_depth)
        if self._is_converted and library not in _UNIVERSAL_MODULES:
            return self._encode_convertible(value, max_depth)
        if library == "numpy" and cls is sys.modules["numpy"].ndarray:
            from dagwire.values.numpy_arrays import encode_exact_array

            if (array := encode_exact_array(value)) is not None:
                return self._encode_stored_value(array, max_depth)
        return self._encode_reduction(value, max_depth)

    def _encode_stored_value(self, value: Any, max_depth: int) -> Any:
        """Encode `value`, an EncodedBlob, TaggedDict or TaggedList."""
        if self._is_converted and not self._is_in_object:
            if type(value) is EncodedBlob:
                return [EnvelopeTag.STORED_BLOB, self.encode_dict(value.payload, max_depth)]
            if type(value) is TaggedDict:
                return [EnvelopeTag.TAGGED_DICT, self.encode_dict(value, max_depth), list(value.unset_keys)]
            return [EnvelopeTag.TAGGED_LIST, self.encode_items(value, max_depth), value.dtype, value.shape]
        if type(value) is EncodedBlob:
            return [EnvelopeTag.BLOB, self.encode_dict(value.payload, max_depth)]
        if type(value) is TaggedDict:
            return self.encode_dict(value, max_depth)
        return [EnvelopeTag.ARRAY_ITEMS, self.encode_items(value, max_depth), value.dtype, value.shape]

    def _encode_frame(self, frame: Any, library: str, max_depth: int) -> Any:
        """Encode `frame` as Parquet, which any version of `library` reads, or else as an object."""
        from dagwire.values.dataframes import encode_frame

        if library == "pandas" and not _has_storable_metadata(frame):
            return self._encode_reduction(frame, max_depth)
        try:
            blob = encode_frame(frame, library)
        except EncodingError:  # pyarrow is missing, or Parquet would change a cell
            return self._encode_reduction(frame, max_depth)
        return self._encode_stored_value(blob, max_depth)

    def _encode_convertible(self, value: Any, max_depth: int) -> Any:
        """Encode `value` with its stored form, which an annotation converts if the receiver lacks its class."""
        try:
            stored = encode_value(value, "the value", use_envelopes=True, allow_blobs=True)
        except InvalidValue:
            return self._encode_reduction(value, max_depth)
        # The receiver may abandon this value midway, so its nodes have indexes of their own.
        encoder = _ExactEncoder(self._resolve, is_converted=False)
        try:
            return [EnvelopeTag.CONVERTIBLE, stored, encoder.encode_node(value, max_depth + 1), None]
        except EncodingError as error:
            return [EnvelopeTag.CONVERTIBLE, stored, None, error.message]
        finally:
            self.text_size += encoder.text_size

    def _encode_reduction(self, value: Any, max_depth: int) -> Any:
        from dagwire.values.exact.references import find_reference

        cls = type(value)
        is_singleton_type = cls is type and value in _SINGLETON_BY_TYPE
        if cls is FunctionType or (issubclass(cls, type) and not is_singleton_type):
            return [EnvelopeTag.GLOBAL, *find_reference(value)]
        reduction = (type, (_SINGLETON_BY_TYPE[value],)) if is_singleton_type else _reduce_object(value)
        if isinstance(reduction, str):
            return [EnvelopeTag.GLOBAL, *find_reference(value, reduction)]
        parts: list[Any] = [*reduction, None, None, None, None]
        constructor, arguments, state, items, pairs, state_setter = parts[:6]
        was_in_object, self._is_in_object = self._is_in_object, True
        try:
            # A list of the arguments would add their indexes to an error's path, which users do not know.
            return [
                EnvelopeTag.OBJECT,
                cls.__qualname__,
                self.encode_node(constructor, max_depth),
                [self.encode_node(argument, max_depth) for argument in arguments],
                None if items is None else self.encode_items(list(items), max_depth),
                None if pairs is None else self.encode_dict(dict(pairs), max_depth),
                self.encode_node(state, max_depth),
                self.encode_node(state_setter, max_depth),
            ]
        finally:
            self._is_in_object = was_in_object


def _reduce_object(value: Any) -> Any:
    """Return the `__reduce_ex__` result for `value`. Raises EncodingError if its class does not support that."""
    cls: Any = type(value)
    if cls.__name__ == "ObjectStoragePath" and cls.__module__.startswith("airflow."):  # its own drops `conn_id`
        return partial(cls, **value.storage_options), (str(value),)
    try:
        reducer: Any = copyreg.dispatch_table.get(cls)
        return reducer(value) if reducer else value.__reduce_ex__(_REDUCE_PROTOCOL)
    except Exception as error:
        raise EncodingError(
            f"is of type {cls.__qualname__}, which cannot be copied to another process ({error}). "
            "Send the data that it is made from, and create it on the other side"
        ) from None


def _has_storable_metadata(frame: Any) -> bool:
    """Return whether Parquet keeps the `attrs` and `flags` of the pandas `frame`. It has JSON for only the first."""
    with suppress(TypeError, ValueError):
        return bool(frame.flags.allows_duplicate_labels and json.decode(json.encode(frame.attrs)) == frame.attrs)
    return False


def _is_valid_unicode(text: str) -> bool:
    with suppress(UnicodeEncodeError):
        text.encode()
        return True
    return False
