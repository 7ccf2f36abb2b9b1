"""Decoding of the exact form."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from msgspec import msgpack

from dagwire.errors import DagwireError, InvalidValue
from dagwire.values.exact import EnvelopeTag
from dagwire.values.exact.references import build_import_error, import_reference
from dagwire.values.wire_format import (
    FRAME_LIBRARIES,
    EncodedBlob,
    EncodingError,
    TaggedDict,
    TaggedList,
    UnavailableValue,
    frame_fetchers,
)

StoredValue = EncodedBlob | TaggedList
_COLLECTION_TYPES = {EnvelopeTag.TUPLE: tuple, EnvelopeTag.SET: set, EnvelopeTag.FROZENSET: frozenset}


def decode_exact(
    payload: Any,
    value_description: str,
    decode_stored: Callable[[Any], Any],
    environment_description: str = "the task's environment",
    intercept: Callable[[StoredValue], Any] | None = None,
) -> Any:
    """Decode `payload`. Raises InvalidValue, naming `value_description` and the path to the item that failed.

    `decode_stored` decodes a stored form. `intercept` may return a replacement for a frame or an array, or else None.
    """
    decoder = _ExactDecoder(decode_stored, environment_description, intercept)
    try:
        return decoder.decode_node(msgpack.decode(payload))
    except EncodingError as error:
        raise InvalidValue(error.format_message(value_description)) from None


class _ExactDecoder:
    def __init__(
        self,
        decode_stored: Callable[[Any], Any],
        environment_description: str,
        intercept: Callable[[StoredValue], Any] | None = None,
    ) -> None:
        self._decode_stored = decode_stored
        self._environment_description = environment_description
        self._intercept = intercept
        self._nodes: list[Any] = []

    def decode_node(self, data: Any) -> Any:
        value: Any
        if type(data) is dict:
            value = self._decode_dict(data)
        elif type(data) is not list:
            return data
        elif not data or type(data[0]) is not bytes:
            value = self._decode_items(data)
        elif data[0] == EnvelopeTag.REFERENCE:
            return self._nodes[data[1]]
        else:
            value = self._decode_envelope(data)
        self._nodes.append(value)
        return value

    def _decode_items(self, items: list[Any]) -> list[Any]:
        """Decode `items` in place."""
        index = 0
        try:
            for index, item in enumerate(items):
                if type(item) is dict or type(item) is list:
                    items[index] = self.decode_node(item)
        except EncodingError as error:
            error.path.append(index)
            raise
        return items

    def _decode_dict(self, data: Any) -> dict[Any, Any]:
        """Decode `data`: a dict, which is decoded in place, or a DICT envelope."""
        key = None
        try:
            if type(data) is dict:
                for key, item in data.items():
                    if type(item) is dict or type(item) is list:
                        data[key] = self.decode_node(item)
                return data
            decoded = {}
            for encoded_key, item in zip(data[1::2], data[2::2], strict=True):
                key = ...  # the path of an error in a key
                key = self.decode_node(encoded_key)
                decoded[key] = self.decode_node(item)
            return decoded
        except EncodingError as error:
            error.path.append(key)
            raise

    def _decode_envelope(self, envelope: list[Any]) -> Any:
        tag, content = envelope[:2]
        if collection_type := _COLLECTION_TYPES.get(tag):
            return collection_type(self._decode_items(content))
        match tag:
            case EnvelopeTag.OBJECT:
                return self._decode_object(*envelope[1:])
            case EnvelopeTag.DICT:
                return self._decode_dict(envelope)
            case EnvelopeTag.GLOBAL:
                return import_reference(content, envelope[2], self._environment_description)
            case EnvelopeTag.BYTES:
                return content
            case EnvelopeTag.BYTEARRAY:
                return bytearray(content)
            case EnvelopeTag.INTEGER:
                return int(content, 16)
            case EnvelopeTag.SURROGATE_TEXT:
                return content.decode(errors="surrogatepass")
            case EnvelopeTag.PENDULUM:
                from dagwire.values.exact.pendulum_types import build_pendulum_value

                return build_pendulum_value(content, self._decode_dict(envelope[2]))
            case EnvelopeTag.BLOB:
                return self._read_stored_value(EncodedBlob(self._decode_dict(content)))
            case EnvelopeTag.ARRAY_ITEMS:
                return self._read_stored_value(TaggedList(self._decode_items(content), *envelope[2:]))
            case EnvelopeTag.STORED_BLOB:
                return EncodedBlob(self._decode_dict(content))
            case EnvelopeTag.TAGGED_DICT:
                return TaggedDict(self._decode_dict(content), unset_keys=envelope[2])
            case EnvelopeTag.TAGGED_LIST:
                return TaggedList(self._decode_items(content), *envelope[2:])
            case EnvelopeTag.CONVERTIBLE:
                return self._decode_convertible(*envelope[1:])
        raise EncodingError(f"has the envelope {tag.decode()!r} of a newer dagwire; upgrade dagwire and pack again")

    def _decode_object(
        self, class_name: str, constructor: Any, arguments: Any, items: Any, pairs: Any, state: Any, state_setter: Any
    ) -> Any:
        constructor, arguments = self.decode_node(constructor), [self.decode_node(item) for item in arguments]
        items, pairs = self._decode_items(items or []), self._decode_dict(pairs or {})
        state, state_setter = self.decode_node(state), self.decode_node(state_setter)
        try:
            value = constructor(*arguments)
            if items and hasattr(value, "extend"):
                value.extend(items)
            else:
                for item in items:
                    value.append(item)
            for key, item in pairs.items():
                value[key] = item
            if state is not None:
                (state_setter or _set_state)(value, state)
        except Exception as error:
            raise EncodingError(
                f"is of type {class_name}, which {self._environment_description} cannot rebuild "
                f"({type(error).__name__}: {error}). Use one version of its package on both sides, or send plain data"
            ) from None
        return value

    def _decode_convertible(self, stored: Any, data: Any, message: str | None) -> Any:
        if message is not None:
            return UnavailableValue(self._decode_stored(stored), EncodingError(message))
        try:
            return _ExactDecoder(self._decode_stored, self._environment_description).decode_node(data)
        except EncodingError as error:
            return UnavailableValue(self._decode_stored(stored), error)

    def _read_stored_value(self, stored: StoredValue) -> Any:
        """Return the frame, array or bytes that `stored` holds, as the type that was sent."""
        from dagwire.values.conversion_errors import VALIDATION_ERRORS, ConversionError

        if self._intercept and (replacement := self._intercept(stored)) is not None:
            return replacement
        try:
            if isinstance(stored, TaggedList):
                self._require_libraries("an array", "numpy")
                from dagwire.values.numpy_arrays import build_tagged_array

                return build_tagged_array(stored)
            if stored.type_name == "bytes":
                return stored.decode_content()
            if stored.type_name == "ndarray":
                self._require_libraries("an array", "numpy")
                from dagwire.values.numpy_arrays import read_array

                array = read_array(stored.decode_content(), stored.payload["dtype"], stored.payload["shape"])
                return array.copy(order="F") if stored.payload.get("order") == "F" else array
            if stored.is_frame and stored.library == "pandas" and frame_fetchers and not find_spec("pyarrow"):
                self._require_libraries("a frame", "pandas")
                return self._fetch_frame(stored)
            if stored.is_frame and stored.library in FRAME_LIBRARIES:
                self._require_libraries("a frame in Parquet format", *stored.required_libraries)
                from dagwire.values.dataframes import read_exact_frame

                return read_exact_frame(stored)
        except (*VALIDATION_ERRORS, SyntaxError, OSError, ConversionError) as error:
            raise EncodingError(
                f"is a stored frame, array or bytes that cannot be read ({type(error).__name__}: {error}). "
                "Run the task that returned it again"
            ) from None
        raise EncodingError(
            "has a key that dagwire reserves for stored frames and arrays, but is none that this version knows. "
            "Rename the key, or upgrade dagwire"
        )

    def _fetch_frame(self, stored: EncodedBlob) -> Any:
        try:
            return frame_fetchers[0](stored)
        except DagwireError as error:
            raise EncodingError(
                f"is a frame in Parquet format, and {self._environment_description} has no pyarrow. Add pyarrow to "
                f"its requirements. Airflow's process could not read the frame for it: {error}"
            ) from None

    def _require_libraries(self, purpose: str, *library_names: str) -> None:
        for name in library_names:
            try:
                import_module(name)
            except ImportError as error:
                raise build_import_error(f"{name} to read {purpose}", self._environment_description, error) from None


def _set_state(value: Any, state: Any) -> None:
    """Apply `state`, from `__reduce_ex__`, to `value`."""
    if hasattr(type(value), "__setstate__"):
        value.__setstate__(state)
        return
    attributes, slots = state if isinstance(state, tuple) and len(state) == 2 else (state, None)
    if attributes:
        vars(value).update(attributes)
    for name, item in (slots or {}).items():
        setattr(value, name, item)
