"""Conversion of leaf values: scalars, enums, blobs, and the types of other libraries."""

import os
import sys
from contextlib import suppress
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum, Flag
from typing import Any, Literal
from uuid import UUID

import msgspec

from dagwire.errors import InvalidValue
from dagwire.values.conversion_errors import VALIDATION_ERRORS, ConversionError, build_type_error
from dagwire.values.datetimes import split_numpy_time
from dagwire.values.encoding.decode import decode_envelopes
from dagwire.values.encoding.encoder import encode_value
from dagwire.values.introspection.annotations import format_type
from dagwire.values.introspection.type_info import TypeInfo
from dagwire.values.loaded_libraries import resolve_loaded_library
from dagwire.values.paths import decode_path, is_upath_class
from dagwire.values.wire_format import EncodedBlob, get_frame_library

# A subclass comes before its base.
_BASE_TYPES = (datetime, date, timedelta, Decimal, UUID, str, float, int)

# The dtypes that memoryview can read, on the little-endian machines that bundles are packed for.
_STRUCT_CODE_BY_DTYPE = {
    "|i1": "b", "<i2": "h", "<i4": "i",
    "|u1": "B", "<u2": "H", "<u4": "I", "<u8": "Q",
    "<f4": "f", "<f8": "d",
}  # fmt: skip


def convert_scalar(value: Any, cls: Any, strict: bool) -> Any:
    if cls in (datetime, timedelta) and isinstance(value, cls):  # a subclass may hold nanoseconds
        return value
    if type(value).__module__ == "numpy":
        value = _round_trip_value(value)
    if cls in (datetime, timedelta) and type(value).__name__ in ("datetime64", "timedelta64"):
        truncated, nanoseconds = split_numpy_time(value)
        if nanoseconds:
            raise ConversionError(f"Expected `{cls.__name__}`, which cannot hold nanoseconds")
        value = truncated
    try:
        return msgspec.convert(value, cls, strict=strict)
    except msgspec.ValidationError as error:
        raise ConversionError(str(error)) from None


def convert_choice(value: Any, type_info: TypeInfo, strict: bool) -> Any:
    """Convert `value` to a member of the enum, or a value of the Literal, that `type_info` describes."""
    cls = type_info.cls
    choices = type_info.arguments if cls is Literal else cls.__members__.values()
    if isinstance(value, Enum):
        if any(value is choice for choice in choices) if cls is Literal else isinstance(value, cls):
            return value
        value = value.value
    matches = []
    for choice in choices:
        wire_value = choice.value if isinstance(choice, Enum) else choice
        wire_value = wire_value if type(wire_value) in (str, int) else _round_trip_value(wire_value)
        is_equal = isinstance(wire_value, bool) == isinstance(value, bool) and wire_value == value
        if (is_equal or (not strict and str(wire_value) == value)) and choice not in matches:
            matches.append(choice)
    if len(matches) > 1:
        raise ConversionError(f"Two choices of {format_type(type_info.unwrapped)} are sent as the same value")
    if matches:
        return matches[0]
    if cls is not Literal and not isinstance(value, bool):
        with suppress(*VALIDATION_ERRORS):  # flags combine, and `_missing_` may accept other values
            return cls(int(value) if issubclass(cls, Flag) and not strict else value)
    raise ConversionError(f"Invalid enum value for {format_type(type_info.unwrapped)}")


def convert_other_type(value: Any, type_info: TypeInfo, strict: bool) -> tuple[Any, bool]:
    """Convert `value` to `type_info`, whose category is "other". Also return whether that required a coercion."""
    cls = type_info.cls
    if not isinstance(cls, type) or getattr(cls, "_is_protocol", False):
        return convert_scalar(value, type_info.unwrapped, strict), False
    if cls.__module__.partition(".")[0] == "numpy" and hasattr(cls, "dtype"):
        from dagwire.values.numpy_arrays import convert_to_numpy

        if not strict and isinstance(value, str) and issubclass(cls, sys.modules["numpy"].number):
            value = convert_scalar(value, int | float, strict)
        return convert_to_numpy(value, type_info), False
    if isinstance(value, cls):
        return value, False
    if is_upath_class(cls):
        return decode_path(value, cls), True
    if issubclass(cls, os.PathLike) and isinstance(value, str):
        from pathlib import Path

        if value.startswith(("s3://", "s3a://", "gs://", "gcs://")):
            raise ConversionError("Expected a local path, got the URL of a storage path; annotate it as `upath.UPath`")

        # Text under `str | Path` stays text: that annotation accepts both representations of a path.
        return (Path if cls is os.PathLike else type_info.cls)(value), True
    base = next((candidate for candidate in _BASE_TYPES if issubclass(cls, candidate)), None)
    if base is None:
        raise build_type_error(cls.__name__, value)
    base_value = convert_scalar(value, base, strict)
    try:
        return _convert_to_subclass(base_value, cls), not isinstance(value, base)
    except VALIDATION_ERRORS as error:
        raise ConversionError(f"{cls.__name__} refused it: {error}", sensitive_data=value) from None


def _convert_to_subclass(base_value: Any, cls: Any) -> Any:
    library = cls.__module__.partition(".")[0]
    if library == "pandas":
        return cls(base_value)
    if getattr(base_value, "nanosecond", 0) or getattr(base_value, "nanoseconds", 0):
        raise ValueError("it cannot hold nanoseconds")
    if isinstance(base_value, datetime):
        zone = cls.instance(base_value).tzinfo if library == "pendulum" and base_value.tzinfo else base_value.tzinfo
        return cls(*base_value.timetuple()[:6], base_value.microsecond, zone, fold=base_value.fold)
    if isinstance(base_value, date):
        return cls(base_value.year, base_value.month, base_value.day)
    if isinstance(base_value, timedelta):
        return cls(days=base_value.days, seconds=base_value.seconds, microseconds=base_value.microseconds)
    return cls(str(base_value) if isinstance(base_value, UUID) else base_value)


def _round_trip_value(value: Any) -> Any:
    try:
        return decode_envelopes(encode_value(value, "the value", use_envelopes=True))
    except InvalidValue:
        return value


def decode_blob(blob: EncodedBlob, cls: Any = None) -> tuple[Any, bool]:
    """Decode `blob` as `cls`, which is None without an annotation. Also return whether it was sent as another type."""
    try:
        if blob.is_frame:
            return _decode_frame(blob, cls)
        if blob.type_name == "ndarray":
            return _decode_array(blob, cls)
        if blob.type_name == "bytes":
            return blob.decode_content(), False
    except (*VALIDATION_ERRORS, SyntaxError) as error:
        raise ConversionError(f"The stored {blob.type_name} cannot be read ({type(error).__name__})") from None
    hint = "upgrade dagwire and pack again"
    raise ConversionError(f"The blob type {blob.type_name!r} was stored by a newer dagwire; {hint}")


def _decode_frame(blob: EncodedBlob, cls: Any) -> tuple[Any, bool]:
    from dagwire.values.dataframes import read_frame

    library = get_frame_library(cls) if cls else blob.library if resolve_loaded_library(blob.library) else "pandas"
    if library is None:
        raise ConversionError(f"Expected `{cls.__name__}`, got `DataFrame`")
    return read_frame(blob.decode_content(), library, blob.library), library != blob.library


def _decode_array(blob: EncodedBlob, cls: Any) -> tuple[Any, bool]:
    dtype, shape = blob.payload["dtype"], blob.payload["shape"]
    if resolve_loaded_library("numpy"):
        from dagwire.values.numpy_arrays import read_array

        array = read_array(blob.decode_content(), dtype, shape)
        is_array_expected = cls is not None and issubclass(cls, type(array))
        return (array, False) if is_array_expected else (array.tolist(), True)
    if (code := _STRUCT_CODE_BY_DTYPE.get(dtype.strip("'"))) and all(shape):
        view: Any = memoryview(blob.decode_content())
        return view.cast(code, shape).tolist(), True
    raise ConversionError("Only NumPy can read this array; annotate it as `numpy.ndarray`")
