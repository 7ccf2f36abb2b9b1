"""The stored forms of values that JSON cannot hold: Airflow's envelopes, and dagwire's blobs and tags.

Frames, arrays and bytes are decoded only during conversion, because their Python type depends on an annotation.
"""

from __future__ import annotations

import binascii
from collections.abc import Callable, Sequence
from copy import copy
from enum import Enum
from typing import Any, ClassVar

# The keys of Airflow's envelope.
CLASSNAME, VERSION, DATA = "__classname__", "__version__", "__data__"
# dagwire's additions to Airflow's forms, which Airflow's reader ignores.
KEYS, SUBCLASS, NANOSECONDS, WALL_CLOCK, FOLD = "__keys", "__subclass", "__nanoseconds__", "wall_clock", "fold"
LIBRARY = "__library__"
UNSET_KEYS, DTYPE, SHAPE = "__dagwire_unset__", "__dtype", "__shape"
# The one envelope that Airflow reads as a plain list.
LIST_CLASS = "airflow.sdk.execution_time.lazy_sequence.LazyXComSequence"
# Marks a blob. It is not an envelope, because Airflow rejects an envelope of an unknown class.
BLOB_TYPE_KEY = "__dagwire_sealed__"
# The blob type of a TaggedList while it passes through Airflow's serializer as a plain dict.
ITEMS_BLOB_TYPE = "ndarray items"
# The class names in pandas 2 and 3. Both versions can import the first, and every Airflow release accepts it.
PANDAS_FRAMES = ("pandas.core.frame.DataFrame", "pandas.DataFrame")
FRAME_LIBRARIES = ("pandas", "polars", "pyarrow")
# The MessagePack extension codes of the exact form, for a payload without and with envelopes.
PLAIN_EXTENSION, EXACT_EXTENSION = 1, 2
_FRAME_CLASSES = (("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "Table"))
# The runtime adds the function that opens a storage path's URL, because this layer cannot read Connections.
path_openers: list[Callable[[str], Any]] = []
# An inline task adds the function that has Airflow's process read a stored pandas frame, for use without pyarrow.
frame_fetchers: list[Callable[[EncodedBlob], Any]] = []


class SizeLimitError(Exception):
    """An error for a value that is known to exceed the size limit before it is encoded."""

    def __init__(self, size: int) -> None:
        self.size = size


class EncodingError(Exception):
    """An error for a value that cannot be encoded. `path` is built as it propagates, so valid values cost nothing."""

    def __init__(self, message: str, path: Sequence[object] = ()) -> None:
        self.message = message
        self.path = list(path)

    def format_message(self, value_description: str) -> str:
        steps = [f"[{step!r}]" for step in reversed(self.path)]
        path = "".join(steps if len(steps) < 12 else [*steps[:8], "..."])
        return f"{value_description}{path} {self.message}"


def format_key(key: object) -> str:
    """Return `key` as the text that a stock task receives."""
    return str.__str__(str(key.value if isinstance(key, Enum) else key))


def build_envelope(classname: str, version: int, data: object) -> dict[str, Any]:
    return {CLASSNAME: classname, VERSION: version, DATA: data}


def get_frame_library(cls: type) -> str | None:
    """Return the name of the library whose frame class `cls` is or extends, or None."""
    names = ((base.__module__.partition(".")[0], base.__name__) for base in cls.__mro__)
    return next((library for library, name in names if (library, name) in _FRAME_CLASSES), None)


def is_wrapper(data: Any) -> bool:
    return type(data) is dict and "__type" in data and "__var" in data


class EncodedBlob:
    """A frame, an array or bytes in stored form."""

    is_in_use: ClassVar[bool] = False
    """Whether this process has created a blob or a tagged value. Until then, no value needs to be searched for one."""

    def __init__(self, payload: dict[str, Any]) -> None:
        """Wrap `payload`, which any serializer treats as a plain dict."""
        self.payload = payload
        self.type_name: str = payload[BLOB_TYPE_KEY]
        EncodedBlob.is_in_use = True

    @classmethod
    def from_frame(cls, text: object, library: object = None) -> EncodedBlob:
        return cls({BLOB_TYPE_KEY: "DataFrame", "data": text} | ({LIBRARY: library} if library else {}))

    @classmethod
    def from_bytes(cls, content: Any, type_name: str = "bytes", **metadata: object) -> EncodedBlob:
        return cls({BLOB_TYPE_KEY: type_name, **metadata, "data": binascii.b2a_base64(content, newline=False).decode()})

    @property
    def is_frame(self) -> bool:
        return self.type_name == "DataFrame"

    @property
    def library(self) -> str:
        return str(self.payload.get(LIBRARY, "pandas"))

    @property
    def required_libraries(self) -> tuple[str, ...]:
        """The modules that decode this frame or array."""
        if not self.is_frame:
            return ("numpy",)
        return ("pandas", "pyarrow") if self.library == "pandas" else (self.library,)

    @property
    def is_airflow_readable(self) -> bool:
        """Whether the blob is a pandas frame that Airflow's reader restores without loss."""
        return LIBRARY not in self.payload

    def decode_content(self) -> bytes:
        return (binascii.a2b_hex if self.is_frame else binascii.a2b_base64)(self.payload["data"])

    def to_wire_form(self) -> dict[str, Any]:
        if not self.is_frame:
            return self.payload
        return build_envelope(PANDAS_FRAMES[0], 1, self.payload["data"]) | self._get_library_tag()

    def to_serializer_form(self) -> dict[str, Any]:
        """Return the frame in the legacy wrapper form. Airflow reads that form as an envelope, and can store it."""
        return {"__type": PANDAS_FRAMES[0], "__var": self.payload["data"]} | self._get_library_tag()

    def _get_library_tag(self) -> dict[str, Any]:
        return {} if self.is_airflow_readable else {LIBRARY: self.library}

    def __repr__(self) -> str:
        return f"<{self.type_name}>"


class TaggedDict(dict[Any, Any]):
    """A record's fields, with tags that only a parameter annotated with the record's class uses."""

    def __init__(self, fields: Any = (), class_name: str = "", unset_keys: Sequence[str] = ()) -> None:
        """Store `fields`. `class_name` is set if a base class has the same fields, and `unset_keys` for a model."""
        super().__init__(fields)
        self.class_name, self.unset_keys = class_name, unset_keys
        EncodedBlob.is_in_use = True


class TaggedList(list[Any]):
    """An array's items, where they do not determine its dtype. A stock task reads it as a plain list."""

    def __init__(self, items: Any = (), dtype: str = "", shape: Sequence[int] = ()) -> None:
        super().__init__(items)
        self.dtype, self.shape = dtype, list(shape)
        EncodedBlob.is_in_use = True

    def wrap_items(self, items: list[Any]) -> dict[str, Any]:
        """Return the stored form of `items`: the legacy wrapper, which Airflow's serializer accepts for storing."""
        return {"__type": LIST_CLASS, "__var": items, DTYPE: self.dtype, SHAPE: self.shape}


class UnavailableValue:
    """A handler's argument, or a part of one, whose class is not available. An annotation may still convert it."""

    is_expected: ClassVar[bool] = False
    """Whether this process has decoded envelopes of the exact form. Until then, no value is searched for one."""

    def __init__(self, plain_value: Any, error: EncodingError) -> None:
        """Store `plain_value`, the decoded stored form, and `error`, which applies if nothing converts it."""
        self.plain_value, self.error = plain_value, error

    def __str__(self) -> str:
        return format_key(self.plain_value)


_INTERNAL_TYPES = frozenset([EncodedBlob, TaggedDict, TaggedList])


def parse_blob(data: dict[str, Any]) -> EncodedBlob | None:
    """Return the blob that the stored dict `data` represents, or None."""
    is_envelope = CLASSNAME in data and VERSION in data
    if (data[CLASSNAME] if is_envelope else "__var" in data and data.get("__type")) in PANDAS_FRAMES:
        return EncodedBlob.from_frame(data.get(DATA, data.get("__var")), data.get(LIBRARY))
    return EncodedBlob(data) if BLOB_TYPE_KEY in data else None


def contains_blob_or_tag(value: Any) -> bool:
    """Return whether `value` contains an EncodedBlob, TaggedDict or TaggedList, which task code must not receive."""
    level = [value] if EncodedBlob.is_in_use else []
    visited: set[int] = set()  # a literal argument may contain itself
    while level:
        if not _INTERNAL_TYPES.isdisjoint(map(type, level)):
            return True
        nodes = {id(node): node for node in level if isinstance(node, dict | list | tuple) and id(node) not in visited}
        visited.update(nodes)
        level = [item for node in nodes.values() for item in (node.values() if isinstance(node, dict) else node)]
    return False


def replace_blobs(
    value: Any, replace: Callable[[EncodedBlob], Any], replace_tagged: Callable[[Any, Any], Any] | None = None
) -> Any:
    """Return a copy of `value` in which each blob is `replace(blob)`.

    A tagged dict or list becomes a plain one, or else the result of `replace_tagged(tagged, plain)`.
    `value` is not modified, since another parameter may convert it to another type.
    """
    cls = type(value)
    if cls is EncodedBlob:
        return replace(value)
    result: Any
    if isinstance(value, dict):
        result = {} if cls is TaggedDict else copy(value)
        result.update((key, replace_blobs(item, replace, replace_tagged)) for key, item in value.items())
    elif cls in (list, tuple, TaggedList):
        result = (tuple if cls is tuple else list)(replace_blobs(item, replace, replace_tagged) for item in value)
    else:
        return value
    return replace_tagged(value, result) if replace_tagged and cls in _INTERNAL_TYPES else result
