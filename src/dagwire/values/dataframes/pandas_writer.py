"""Parquet encoding of a pandas DataFrame, which rejects a frame that would not be read back equal.

Only columns of Python objects are compared cell by cell, because pyarrow silently coerces their cells to one type.
Every other column is checked by its dtype.
"""

from __future__ import annotations

import math
import warnings
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from functools import cache, partial
from typing import Any

import msgspec
import numpy
import pandas  # type: ignore[import-untyped]
import pyarrow  # type: ignore[import-untyped]
from pyarrow import types

from dagwire.values.comparison import find_difference
from dagwire.values.conversion_errors import ConversionError
from dagwire.values.dataframes.arrow_io import ARROW_ERRORS, TEXT_HINT, is_text_type, write_table
from dagwire.values.dataframes.column_errors import IndexLevel, build_column_write_error
from dagwire.values.dataframes.pandas_reader import (
    NULL_VALUES,
    OBJECTS_METADATA_KEY,
    SPEC_METADATA_KEY,
    ColumnSpec,
    FrameSpec,
    build_frame,
    convert_column,
    infer_spec,
)
from dagwire.values.wire_format import EncodingError

_CONVERSION_ERRORS = (*ARROW_ERRORS, NotImplementedError, AttributeError, SyntaxError, ConversionError)
_PLAIN_INDEX_DTYPES = (numpy.dtype, pandas.DatetimeTZDtype, pandas.CategoricalDtype, pandas.StringDtype)
_NAMES_ERROR_MESSAGE = "is a frame whose column or index names would change; make them all text"

_NULL_CODES = {type(value): code for code, value in NULL_VALUES.items()} | {numpy.float64: "1", numpy.float32: "1"}
# Cells of one family compare by value. A subclass comes before its base.
_FAMILIES: tuple[Any, ...] = (
    bool | numpy.bool_,
    timedelta | numpy.timedelta64,
    int | numpy.integer,
    float | numpy.floating,
    str,
    bytes | bytearray,
    datetime | numpy.datetime64,
    date,
)
# The results of `infer_dtype` for which every cell has one type, and Arrow stores that type exactly.
_EXACT_CELL_TYPES = {"bytes", "integer", "floating", "boolean", "decimal", "empty"}


def write_pandas(frame: Any) -> tuple[bytes, bool]:
    """Encode `frame` as Parquet. Also return whether Airflow's reader restores it without loss."""
    if not frame.columns.is_unique:
        duplicate = frame.columns[frame.columns.duplicated()].tolist()[0]
        raise EncodingError(f"is a frame with two columns of one name, {duplicate!r}; rename one")
    with warnings.catch_warnings(action="ignore"):  # pyarrow warns about labels, which the FrameSpec restores
        spec = FrameSpec()
        frame = _describe_index(frame, spec)
        table = _restore_nested_nans(frame, _convert_frame(frame))
        _describe_fields(frame, table, spec)
        _check_empty_frame(frame, table, spec)
    extra_metadata = {SPEC_METADATA_KEY: msgspec.json.encode(spec)} if spec != FrameSpec() else {}
    positions = [index for index, column in spec.columns.items() if column.method == "objects"]
    if object_positions := [index for index in positions if index < frame.shape[1]]:
        extra_metadata[OBJECTS_METADATA_KEY] = msgspec.json.encode(object_positions)
    content, is_unchanged = write_table(table, extra_metadata, _list_labels(frame))
    # pyarrow's own conversion loses the dtype of a nullable index, the time zone of categories and nested integers.
    has_plain_index = all(isinstance(dtype, _PLAIN_INDEX_DTYPES) for dtype in _list_dtypes(frame)[frame.shape[1] :])
    has_plain_columns = not any(map(_is_changed_by_pyarrow, table.schema.types))
    return content, is_unchanged and has_plain_index and has_plain_columns


def _is_changed_by_pyarrow(arrow_type: Any) -> bool:
    is_dictionary = pyarrow.types.is_dictionary(arrow_type)
    return bool(not is_text_type(arrow_type.value_type) if is_dictionary else pyarrow.types.is_nested(arrow_type))


def _list_labels(frame: Any) -> list[object]:
    """Return the label of each Arrow field of `frame`: the columns, then the index levels that are stored."""
    names = (position if name is None else name for position, name in enumerate(frame.index.names))
    levels = [IndexLevel(f"index level {name!r}") for name in names]
    return [*frame.columns.tolist(), *(() if isinstance(frame.index, pandas.RangeIndex) else levels)]


def _get_field(frame: Any, position: int) -> Any:
    level = position - frame.shape[1]
    if level < 0:
        return frame.iloc[:, position]
    return frame.index.set_names(range(frame.index.nlevels)).get_level_values(level)


def _list_dtypes(frame: Any) -> list[Any]:
    index = frame.index
    return [*frame.dtypes, *([level.dtype for level in index.levels] if hasattr(index, "levels") else [index.dtype])]


def _describe_index(frame: Any, spec: FrameSpec) -> Any:
    """Record the index properties in `spec`, and return `frame` with an index that pyarrow converts without loss."""
    index = frame.index
    if not all(name is None or isinstance(name, str) for name in index.names):
        spec.index_names = [name.item() if isinstance(name, numpy.number) else name for name in index.names]
        if not all(name is None or type(name) in (str, int, float, bool) for name in spec.index_names):
            raise EncodingError(_NAMES_ERROR_MESSAGE)
        # pyarrow stores a name as text, and would then give the level and a column the same field name.
        column_names = set(map(str, frame.columns))
        index = index.set_names([None if str(name) in column_names else name for name in index.names])
        frame = frame.set_axis(index)
    if isinstance(index, pandas.DatetimeIndex | pandas.TimedeltaIndex) and index.freq is not None:
        with suppress(ValueError):  # a custom calendar has no name
            if pandas.tseries.frequencies.to_offset(index.freqstr) == index.freq:
                spec.index_frequency = index.freqstr
    if not isinstance(index, pandas.MultiIndex):
        return frame
    spec.is_multi_index = index.nlevels == 1
    index = index.set_names(range(index.nlevels))
    for level, (values, codes) in enumerate(zip(index.levels, index.codes, strict=True)):
        # With a null among them, pandas expands NumPy's integers to floats.
        if isinstance(values.dtype, numpy.dtype) and values.dtype.kind in "iub" and (codes < 0).any():
            spec.level_dtypes[level] = str(values.dtype)
            index = index.set_levels(pandas.Index(pandas.array(values.to_numpy())), level=level)
    return frame.set_axis(index.set_names(frame.index.names)) if spec.level_dtypes else frame


def _convert_frame(frame: Any) -> Any:
    with suppress(*_CONVERSION_ERRORS):
        return pyarrow.Table.from_pandas(frame)
    for position, label in enumerate(_list_labels(frame)):
        values = _get_field(frame, position)
        try:
            pyarrow.array(values, from_pandas=True)
        except _CONVERSION_ERRORS:
            cells = "mixed or unsupported objects" if values.dtype == "object" else values.dtype
            hint = "convert it with .sparse.to_dense()" if isinstance(cells, pandas.SparseDtype) else TEXT_HINT
            raise build_column_write_error(label, f"of {cells}, which Parquet cannot hold", hint) from None
    raise EncodingError(_NAMES_ERROR_MESSAGE)


def _restore_nested_nans(frame: Any, table: Any) -> Any:
    """Restore the NaNs in the float lists of `frame`, as from `agg(list)`, which pyarrow made null in `table`."""
    for position, (field, dtype) in enumerate(zip(table.schema, frame.dtypes, strict=False)):
        has_float_lists = dtype == "object" and field.type == pyarrow.list_(pyarrow.float64())
        if has_float_lists and any(chunk.values.null_count for chunk in table.column(position).chunks):
            values = frame.iloc[:, position]
            with suppress(*ARROW_ERRORS):  # a list holds pandas.NA, and `_describe_objects` rejects the column
                column = pyarrow.array(values.to_numpy(), field.type, mask=values.isna().to_numpy(), from_pandas=False)
                table = table.set_column(position, field, column)
    return table


def _describe_fields(frame: Any, table: Any, spec: FrameSpec) -> None:
    """Add a ColumnSpec to `spec` for each field of `frame` whose dtype the reader cannot infer from `table`."""
    for position, (label, dtype) in enumerate(zip(_list_labels(frame), _list_dtypes(frame), strict=False)):
        is_plain = isinstance(dtype, numpy.dtype) and not dtype.hasobject
        if not is_plain and (column_spec := _describe_values(_get_field(frame, position), table[position], label)):
            spec.columns[position] = column_spec


def _describe_values(values: Any, column: Any, label: object) -> ColumnSpec | None:
    dtype = values.dtype
    if dtype == "object":
        return _describe_objects(values, column, label)
    if isinstance(dtype, pandas.StringDtype) and dtype.storage == "python":
        return ColumnSpec("string", dtype.storage, "" if dtype.na_value is pandas.NA else "1")
    if isinstance(dtype, pandas.ArrowDtype) and pyarrow.types.is_decimal(column.type):
        return ColumnSpec("arrow")  # pyarrow's metadata calls every decimal column `object`
    if isinstance(dtype, pandas.CategoricalDtype):
        dictionary = pyarrow.chunked_array([column.chunk(0).dictionary])
        categories = _describe_values(dtype.categories, dictionary, label)
        categories = categories or infer_spec(dictionary, str(dtype.categories.dtype))
        return None if categories == ColumnSpec() else ColumnSpec("category", categories=categories)
    return None


def _check_empty_frame(frame: Any, table: Any, spec: FrameSpec) -> None:
    """Raise EncodingError if an empty slice of `table`, read with `spec`, differs from `frame` in labels or dtypes."""
    empty_table = table.slice(0, 0)

    def build_empty_frame() -> Any:
        columns = {
            position: msgspec.structs.replace(column, null_codes=column.null_codes[:1])
            for position, column in spec.columns.items()
        }
        return build_frame(empty_table, FrameSpec(columns, labels=spec.labels, mixed_labels=spec.mixed_labels))

    received = None
    with suppress(*_CONVERSION_ERRORS):
        received = build_empty_frame()
    if received is None or not _are_labels_equal(received.columns, frame.columns):
        _describe_labels(frame.columns, spec)
        try:
            received = build_empty_frame()
        except ConversionError as error:
            raise EncodingError(f"is a frame that would not arrive ({error.message})") from None
        except _CONVERSION_ERRORS:
            raise EncodingError(_NAMES_ERROR_MESSAGE) from None
    received_dtypes = _list_dtypes(received)
    for label, dtype, received_dtype in zip(_list_labels(frame), _list_dtypes(frame), received_dtypes, strict=False):
        if dtype != received_dtype:
            raise build_column_write_error(label, f"of {dtype}, which would arrive as {received_dtype}", TEXT_HINT)


def _describe_labels(labels: Any, spec: FrameSpec) -> None:
    with suppress(EncodingError):
        spec.labels = write_pandas(pandas.DataFrame({"position": range(len(labels))}, labels))[0]
        return
    # `reset_index()` gives such labels, after `size()` or a pivot on numbers.
    scalars = [label.item() if isinstance(label, numpy.number | numpy.bool_) else label for label in labels]
    are_json_scalars = all(
        type(label) in (str, int, bool) or (type(label) is float and math.isfinite(label)) for label in scalars
    )
    # Arrow names each field by its label's text.
    if not are_json_scalars or len(set(map(str, scalars))) < len(scalars) or not isinstance(labels.name, str | None):
        raise EncodingError(_NAMES_ERROR_MESSAGE)
    spec.mixed_labels, spec.mixed_labels_name = scalars, labels.name


def _are_labels_equal(received: Any, sent: Any) -> bool:
    dtypes = [[level.dtype for level in getattr(labels, "levels", [labels])] for labels in (received, sent)]
    return bool(dtypes[0] == dtypes[1] and received.names == sent.names and received.equals(sent))


def _describe_objects(values: Any, column: Any, label: object) -> ColumnSpec | None:
    """Return the conversion that restores `values` from the Arrow `column`, or None if pyarrow's default does.

    Raises EncodingError if there is none.
    """
    cells = values.to_numpy()
    null_codes = ""
    if column.null_count:
        null_types = list(map(type, cells[column.is_null().to_numpy()]))
        null_codes = "".join(_NULL_CODES.get(null_type, "?") for null_type in dict.fromkeys(null_types))
        if len(null_codes) > 1:
            null_codes = "".join(_NULL_CODES.get(null_type, "?") for null_type in null_types)
    spec = ColumnSpec("objects", null_codes="" if null_codes == "0" else null_codes)
    if "?" not in null_codes:
        # pyarrow infers a string type only if every cell is a str.
        if is_text_type(column.type) or pandas.api.types.infer_dtype(cells) in _EXACT_CELL_TYPES:
            return spec if spec.null_codes or column.slice(0, 0).to_pandas().dtype != "object" else None
        if types.is_date32(column.type) and set(map(type, cells)) <= {date, type(None)}:
            return None
        candidates = [spec, ColumnSpec("arrays", null_codes=spec.null_codes)][: 1 + types.is_nested(column.type)]
        sent = cells[column.is_valid().to_numpy()]
        for candidate in reversed(candidates) if len(sent) and isinstance(sent[0], numpy.ndarray) else candidates:
            with suppress(*ARROW_ERRORS, NotImplementedError):
                received = convert_column(column.drop_null(), ColumnSpec(candidate.method)).to_numpy()
                if _are_leaves_equal(sent, received):
                    return candidate
    hint = f"give its cells one type, or {TEXT_HINT}"
    raise build_column_write_error(label, "of objects that would not arrive equal", hint)


@cache
def _get_type_family(cell_type: type) -> Any:
    return next((family for family in _FAMILIES if issubclass(cell_type, family)), cell_type)


def _are_leaves_equal(sent: Any, received: Any) -> bool:
    """Compare `sent` and `received` for `find_difference`. Their type family, dtype and UTC offset must match too."""
    if (family := _get_type_family(sent.__class__)) is not _get_type_family(received.__class__):
        return False
    if family is numpy.ndarray and not sent.dtype.hasobject and sent.dtype.kind not in "US":
        return sent.dtype == received.dtype and numpy.array_equal(sent, received, equal_nan=True)
    if family is numpy.ndarray:
        differences = map(partial(find_difference, are_leaves_equal=_are_leaves_equal), sent, received)
        return len(sent) == len(received) and all(path is None for path in differences)
    if isinstance(sent, datetime | time):
        return bool(sent.utcoffset() == received.utcoffset() and sent.isoformat() == received.isoformat())
    return bool(sent == received or (isinstance(sent, float) and sent != sent and received != received))
