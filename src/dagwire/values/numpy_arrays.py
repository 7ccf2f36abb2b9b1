"""Encoding and conversion of NumPy scalars and arrays. Imported only for a NumPy value or annotation."""

from __future__ import annotations

import ast
import typing
from contextlib import suppress
from datetime import date, timedelta
from typing import TYPE_CHECKING, Any

import numpy
from numpy.lib import format as npy

from dagwire import limits
from dagwire.values.conversion_errors import ConversionError, build_type_error
from dagwire.values.wire_format import (
    EncodedBlob,
    EncodingError,
    SizeLimitError,
    TaggedList,
    contains_blob_or_tag,
    replace_blobs,
)

if TYPE_CHECKING:
    from dagwire.values.introspection.type_info import TypeInfo

# The Python types that convert to each NumPy scalar type. A subclass comes before its base.
_SOURCE_TYPES: dict[Any, tuple[type, ...]] = {
    numpy.bool_: (bool,),
    numpy.timedelta64: (timedelta,),
    numpy.datetime64: (date,),
    numpy.integer: (int,),
    numpy.floating: (float, int),
    numpy.number: (float, int),
    numpy.str_: (str,),
}


def encode_array_blob(value: Any) -> EncodedBlob | None:
    """Return the array `value` as a blob, or None if a list is lossless, since stock tasks can read a list.

    Raises SizeLimitError before copying `value`.
    """
    dtype = value.dtype
    if dtype.hasobject or dtype.kind not in "iufcmMSVUb" or (hasattr(value, "mask") and numpy.ma.is_masked(value)):
        return None
    blob_size = value.nbytes * 4 // 3
    is_too_large = blob_size > limits.get_max_xcom_bytes()
    if is_too_large and value.size > limits.get_max_items():
        raise SizeLimitError(blob_size)
    if dtype.type is numpy.longdouble:
        return None
    # Python has no duration in months or years.
    has_python_times = dtype.kind == "M" or (dtype.kind == "m" and numpy.datetime_data(dtype)[0] not in ("Y", "M"))
    is_plain = dtype.kind in "bU" or dtype in (numpy.int64, numpy.float64) or (has_python_times and value.ndim)
    if is_plain and 0 not in value.shape[:-1] and (dtype.kind not in "fmM" or numpy.isfinite(value).all()):
        return None
    return _build_array_blob(value)


def encode_exact_array(array: Any) -> EncodedBlob | TaggedList | None:
    """Return `array` in a form that any version of NumPy reads, or None if no such form keeps its dtype and order."""
    dtype = array.dtype
    if not dtype.hasobject and dtype.kind in "iufcmMSVUb" and dtype.itemsize and dtype.metadata is None:
        blob = _build_array_blob(array)
        if array.flags.fnc:  # the content stays in C order, which an older receiver assumes
            blob.payload["order"] = "F"
        return blob
    has_object_items = dtype.kind == "O" or (dtype.kind == "T" and dtype == numpy.dtype("T"))
    if has_object_items and array.ndim and not array.flags.fnc and array.size <= limits.get_max_items():
        return TaggedList(array.tolist(), dtype.kind, array.shape)
    return None


def _build_array_blob(array: Any) -> EncodedBlob:
    if (blob_size := array.nbytes * 4 // 3) > limits.get_max_xcom_bytes():
        raise SizeLimitError(blob_size)
    descriptor = repr(npy.dtype_to_descr(array.dtype))
    return EncodedBlob.from_bytes(numpy.asarray(array).tobytes(), "ndarray", dtype=descriptor, shape=list(array.shape))


def list_array_items(array: Any, *, always_tags: bool) -> Any:
    """Return the items of `array`, which is not a blob: in a TaggedList, unless they determine its dtype."""
    dtype = array.dtype
    if dtype.kind == "U":
        lengths = numpy.char.str_len(array)
        if (text_size := int(lengths.sum())) > limits.get_max_xcom_bytes():
            raise SizeLimitError(text_size)
        is_inferred = array.size and dtype == numpy.dtype(f"U{max(lengths.max(), 1)}")
    else:
        is_inferred = dtype == numpy.float64 or (array.size and dtype in (numpy.int64, numpy.bool_))
    if hasattr(dtype, "na_object"):
        raise EncodingError("is a StringDType array with an na_object, which would be lost; send its astype(object)")
    items = simplify_numpy_value(array)
    if not array.ndim or (is_inferred and not always_tags):
        return items
    return TaggedList(items, "T" if dtype.kind == "T" else dtype.str, array.shape)


def build_tagged_array(tagged: TaggedList) -> Any:
    items: list[Any] = tagged
    for _ in tagged.shape[1:]:
        items = [item for row in items for item in row]
    dtype = numpy.dtype(tagged.dtype)
    if dtype.kind in "mM":
        items = [item.to_numpy() if hasattr(item, "to_numpy") else item for item in items]
    elif dtype.kind == "O":
        if contains_blob_or_tag(items := list(items)):
            items = replace_blobs(items, _decode_nested_blob, _build_nested_array)
        return numpy.fromiter(items, object, len(items)).reshape(tagged.shape)
    return numpy.array(items, dtype).reshape(tagged.shape)


def _decode_nested_blob(blob: EncodedBlob) -> Any:
    if blob.type_name == "ndarray":
        return read_array(blob.decode_content(), blob.payload["dtype"], blob.payload["shape"])
    if blob.type_name == "bytes":
        return blob.decode_content()
    raise ConversionError(f"An array of objects cannot hold a {blob.type_name}; annotate it as a list")


def _build_nested_array(tagged: Any, plain: Any) -> Any:
    return build_tagged_array(TaggedList(plain, tagged.dtype, tagged.shape)) if type(tagged) is TaggedList else plain


def read_array(content: bytes, dtype: str, shape: list[int]) -> Any:
    """Build an array from `content`. `frombuffer` rejects a `dtype` with objects, so no pointer is read."""
    return numpy.frombuffer(bytearray(content), npy.descr_to_dtype(ast.literal_eval(dtype))).reshape(shape)


def simplify_numpy_value(value: Any) -> Any:
    """Convert the NumPy `value` to a simpler type, which the encoder then encodes."""
    if value.dtype.names:
        raise EncodingError("is a structured array, whose field names would be lost; send a dict of its columns")
    if hasattr(value, "mask") and value.mask.any():
        raise EncodingError("is masked, and the mask would be lost; send its tolist() or its filled()")
    if 0 in value.shape[:-1]:
        raise EncodingError("is an empty array, whose shape would be lost; send its tolist()")
    if value.dtype.kind not in "mM" and value.dtype.type is not numpy.longdouble:
        return value.tolist()
    if value.ndim:
        return list(numpy.asarray(value))
    if value.dtype.kind in "mM":
        return value[()]
    if float(value) != value and value == value:
        raise EncodingError("is a longdouble that a float cannot hold; send it as a str")
    return float(value)


def convert_to_numpy(value: Any, type_info: TypeInfo) -> Any:
    if not issubclass(type_info.cls, numpy.ndarray):
        if isinstance(value, type_info.cls):
            return value
        if isinstance(value, list | tuple):
            raise build_type_error(type_info.cls.__name__, value)
        return _build_array(value, type_info.cls)[()]
    if value is None or isinstance(value, dict | set | frozenset):
        raise build_type_error("array", value)
    dtype = typing.get_args(type_info.arguments[1]) if len(type_info.arguments) == 2 else ()
    scalar_type = typing.get_origin(dtype[0]) or dtype[0] if dtype else None
    has_scalar_type = isinstance(scalar_type, type) and issubclass(scalar_type, numpy.generic)
    if type(value) is TaggedList:
        value = build_tagged_array(value)
    if isinstance(value, numpy.ndarray):
        if not has_scalar_type or issubclass(value.dtype.type, scalar_type):  # type: ignore[arg-type]
            return value if isinstance(value, type_info.cls) else value.view(type_info.cls)
        value = value.tolist()
    return _build_array(value, scalar_type if has_scalar_type else numpy.generic).view(type_info.cls)


def _build_array(value: Any, scalar_type: Any) -> Any:
    """Build an array of `scalar_type` from `value`, and validate the type of each item.

    NumPy would silently convert 1.5 to 1, None to NaN, and a number in a list of strings to text.
    """
    try:
        cells = numpy.array(value, dtype=object)
    except ValueError:
        raise ConversionError("Expected rows of one length") from None
    items = cells.ravel().tolist()
    item_types = set(map(type, items))
    if scalar_type is numpy.generic:
        candidates = (
            candidate
            for candidate, sources in _SOURCE_TYPES.items()
            if all(_is_source_type(item_type, sources) for item_type in item_types)
        )
        scalar_type = next(candidates, numpy.object_) if items else numpy.floating
        if scalar_type is numpy.floating and int in item_types:
            return cells
    if scalar_type is numpy.object_:
        return cells
    sources = next((base_sources for base, base_sources in _SOURCE_TYPES.items() if issubclass(scalar_type, base)), ())
    if invalid_types := [item_type for item_type in item_types if not _is_source_type(item_type, sources)]:
        raise build_type_error(scalar_type.__name__, next(item for item in items if type(item) in invalid_types))
    if scalar_type in (numpy.datetime64, numpy.timedelta64):
        if any(getattr(item, "tzinfo", None) for item in items):
            raise ConversionError("Expected a datetime with no time zone, since a datetime64 has none")
        time_values = [item.to_numpy() if hasattr(item, "to_numpy") else scalar_type(item) for item in items]
        return numpy.array(time_values, dtype=None if items else scalar_type).reshape(cells.shape)
    if scalar_type is numpy.number:
        scalar_type = numpy.floating if float in item_types else numpy.integer
    if scalar_type in (numpy.integer, numpy.signedinteger, numpy.unsignedinteger):
        is_unsigned = scalar_type is numpy.unsignedinteger or max(items, default=0) >= 2**63
        scalar_type = numpy.uint64 if is_unsigned else numpy.int64
    with suppress(ArithmeticError):
        with numpy.errstate(over="raise"):
            array = cells.astype(numpy.float64 if scalar_type in (numpy.floating, numpy.inexact) else scalar_type)
        if array.dtype.kind not in "iuU" or array.ravel().tolist() == items:
            return array
    raise ConversionError(f"Expected a value that `{scalar_type.__name__}` can hold")


def _is_source_type(item_type: type, sources: tuple[type, ...]) -> bool:
    if item_type.__module__ == "numpy":
        return any(
            issubclass(item_type, base) and base_sources[0] in sources
            for base, base_sources in _SOURCE_TYPES.items()
            if base is not numpy.number
        )
    return issubclass(item_type, sources) and (item_type is not bool or bool in sources)
