"""Construction of a pandas DataFrame from a Parquet file that any library wrote."""

from __future__ import annotations

from typing import Any, Literal

import msgspec
import numpy
import pandas  # type: ignore[import-untyped]
import pyarrow  # type: ignore[import-untyped]
from pyarrow import types

from dagwire.values.dataframes.arrow_io import ARROW_ERRORS, is_text_type, iter_types, read_table
from dagwire.values.dataframes.column_errors import build_column_read_error

# Arrow has one null, and an object column has these. The key is the code in `ColumnSpec.null_codes`.
NULL_VALUES = {"0": None, "1": numpy.nan, "2": pandas.NA, "3": pandas.NaT}

SPEC_METADATA_KEY = b"dagwire.pandas"
# The positions of the columns that hold Python objects. A stored frame may have this key and no FrameSpec.
OBJECTS_METADATA_KEY = b"dagwire.objects"


class ColumnSpec(msgspec.Struct, omit_defaults=True):
    """The parameters for converting an Arrow column to pandas."""

    method: Literal["default", "objects", "arrays", "arrow", "extension", "string", "category"] = "default"
    """`objects` gives Python objects, and `arrays` gives a NumPy array for each list."""
    dtype: str = ""
    """The dtype's name for `extension`, and the storage for `string`."""
    null_codes: str = ""
    """One code for each null, or a single code for all of them."""
    categories: ColumnSpec | None = None


class FrameSpec(msgspec.Struct, omit_defaults=True):
    """The properties of a frame that pyarrow's pandas metadata does not restore."""

    columns: dict[int, ColumnSpec] = {}
    """By position in the Arrow table, where index levels follow the columns."""
    index_names: list[str | int | float | bool | None] | None = None
    is_multi_index: bool = False
    level_dtypes: dict[int, str] = {}
    """The NumPy dtype of each MultiIndex level that was sent as a nullable one."""
    index_frequency: str = ""
    labels: bytes = b""
    """A Parquet file whose index is the frame's column labels."""
    mixed_labels: list[str | int | float | bool] = []
    """Column labels that mix text and numbers, which `labels` cannot hold."""
    mixed_labels_name: str | None = None


def infer_spec(column: Any, dtype_name: str = "") -> ColumnSpec:
    """Return a lossless conversion for `column`. `dtype_name` is its dtype in pyarrow's pandas metadata, if any."""
    arrow_type = column.type
    if dtype_name.endswith("[pyarrow]"):
        return ColumnSpec("arrow")
    if types.is_dictionary(arrow_type):
        return ColumnSpec("category")
    if types.is_integer(arrow_type) or types.is_boolean(arrow_type):
        nullable_name = str(arrow_type).replace("uint", "UInt").replace("int", "Int").replace("bool", "boolean")
        if dtype_name == "object" and column.null_count:
            return ColumnSpec("objects")
        # NumPy's integers have no null, and a float would round a large one.
        if column.null_count or dtype_name == nullable_name:
            return ColumnSpec("extension", nullable_name)
    if dtype_name in ("Float32", "Float64", "string"):
        return ColumnSpec("extension", dtype_name)
    if types.is_nested(arrow_type):
        return ColumnSpec("arrays" if all(map(_is_exact_in_numpy, iter_types(arrow_type))) else "objects")
    return ColumnSpec()


def convert_column(column: Any, spec: ColumnSpec) -> Any:
    """Convert the ChunkedArray `column` to a Series with a default index, according to `spec`."""
    if spec.method == "category":
        return _convert_categorical(column, spec.categories)
    if spec.method == "arrow":
        return pandas.Series(pandas.arrays.ArrowExtensionArray(column), copy=False)
    if spec.method == "extension":
        return pandas.Series(pandas.api.types.pandas_dtype(spec.dtype).__from_arrow__(column), copy=False)
    if spec.method == "string":
        dtype = pandas.StringDtype(spec.dtype, *([numpy.nan] if spec.null_codes == "1" else []))
        return pandas.Series(dtype.__from_arrow__(column), copy=False)
    if spec.method == "default":
        return column.to_pandas()
    if spec.method == "arrays":
        cells = column.to_pandas(integer_object_nulls=True).to_numpy(object, copy=True)
    elif is_text_type(column.type):
        cells = column.to_numpy()  # several times faster than `to_pylist`
    else:
        _check_time_precision(column)
        cells = numpy.fromiter(column.to_pylist(), object, len(column))
    if spec.null_codes:
        null_values = numpy.array([NULL_VALUES[code] for code in spec.null_codes], object)
        cells[column.is_null().to_numpy()] = null_values
    return pandas.Series(cells, dtype=object, copy=False)


def _convert_categorical(column: Any, categories_spec: ColumnSpec | None) -> Any:
    array = column.unify_dictionaries().combine_chunks()
    dictionary = pyarrow.chunked_array([array.dictionary])
    categories = convert_column(dictionary, categories_spec or infer_spec(dictionary))
    dtype = pandas.CategoricalDtype(pandas.Index(categories, dtype=categories.dtype).rename(None), array.type.ordered)
    codes = array.indices.cast("int64").fill_null(-1).to_numpy()
    return pandas.Series(pandas.Categorical.from_codes(codes, dtype=dtype), copy=False)


def _is_exact_in_numpy(arrow_type: Any) -> bool:
    """Return whether NumPy preserves a nested `arrow_type`. pyarrow drops zones and converts ns times to int."""
    is_time = types.is_timestamp(arrow_type) or types.is_duration(arrow_type)
    if is_time and (arrow_type.unit == "ns" or getattr(arrow_type, "tz", None)):
        return False
    unsupported_checks = (types.is_string_view, types.is_binary_view, types.is_fixed_size_binary, types.is_dictionary)
    is_extension = isinstance(arrow_type, pyarrow.BaseExtensionType)
    return not (is_extension or any(check(arrow_type) for check in unsupported_checks))


def _check_time_precision(column: Any) -> None:
    """Raise ArrowInvalid if `column` has a time of day with nanoseconds, which `to_pylist` would truncate."""
    if pyarrow.time64("ns") not in iter_types(column.type):
        return
    for array in column.chunks:
        if types.is_time64(array.type):
            array.cast(pyarrow.time64("us"))
        elif types.is_dictionary(array.type):
            _check_time_precision(pyarrow.chunked_array([array.dictionary]))
        else:
            for child in array.flatten() if types.is_struct(array.type) else [array.values]:
                _check_time_precision(pyarrow.chunked_array([child]))


def read_pandas(content: bytes) -> Any:
    table, extra_metadata = read_table(content)
    spec = msgspec.json.decode(extra_metadata.get(SPEC_METADATA_KEY, b"{}"), type=FrameSpec)
    for position in msgspec.json.decode(extra_metadata.get(OBJECTS_METADATA_KEY, b"[]")):
        spec.columns.setdefault(position, ColumnSpec("objects"))
    return build_frame(table, spec)


def build_frame(table: Any, spec: FrameSpec) -> Any:
    """Convert `table` to a DataFrame according to `spec`. Columns with no ColumnSpec are converted in one call."""
    metadata = table.schema.pandas_metadata
    descriptions = {entry.get("field_name", entry["name"]): entry for entry in metadata["columns"]} if metadata else {}
    index_fields = metadata["index_columns"] if metadata else []
    names, columns = table.column_names, table.columns
    converted = {}
    for position, (name, column) in enumerate(zip(names, columns, strict=True)):
        description = descriptions.get(name, {})
        column_spec = spec.columns.get(position) or infer_spec(column, description.get("numpy_type", ""))
        if column_spec.method != "default" or name in index_fields:
            converted[position] = _convert_named_column(name, column, column_spec)
            columns[position] = pyarrow.nulls(len(column))
            description.update(numpy_type="object", pandas_type="empty", metadata=None)

    levels = []
    for field in index_fields:
        if isinstance(field, str) and field in names:
            series, name = converted[names.index(field)], descriptions[field]["name"]
            levels.append(pandas.Index(series, dtype=series.dtype, copy=False).rename(name))
        elif isinstance(field, dict):
            steps = range(field["start"], field["stop"], field["step"])
            if len(steps) == len(table):
                levels.append(pandas.RangeIndex.from_range(steps, field["name"]))

    positions = [position for position, name in enumerate(names) if name not in index_fields]
    if metadata:
        metadata |= {"index_columns": []} | ({"column_indexes": []} if spec.labels or spec.mixed_labels else {})
    frame = _convert_table([columns[index] for index in positions], [names[index] for index in positions], metadata)
    if levels:
        frame.index = _build_index(levels, spec)
    for frame_position, position in enumerate(positions):
        if position in converted:
            frame.isetitem(frame_position, converted[position].set_axis(frame.index))
    if spec.labels:
        frame.columns = read_pandas(spec.labels).index
    elif spec.mixed_labels:
        frame.columns = pandas.Index(spec.mixed_labels, dtype=object, name=spec.mixed_labels_name)
    return frame


def _convert_table(columns: list[Any], names: list[str], metadata: dict[str, Any] | None) -> Any:
    table = pyarrow.table(columns, names, metadata={b"pandas": msgspec.json.encode(metadata)} if metadata else None)
    try:
        return table.to_pandas()
    except ARROW_ERRORS:
        for name, column in zip(names, table.columns, strict=True):
            _convert_named_column(name, column, ColumnSpec())
        raise


def _convert_named_column(name: str, column: Any, spec: ColumnSpec) -> Any:
    try:
        return convert_column(column, spec)
    except (*ARROW_ERRORS, NotImplementedError):
        hint = "Cast it in the sending task, or annotate the parameter as `pyarrow.Table`"
        raise build_column_read_error(name, "pandas", f"it cannot hold these {column.type} values. {hint}") from None


def _build_index(levels: list[Any], spec: FrameSpec) -> Any:
    if len(levels) == 1 and not spec.is_multi_index:
        index = levels[0]
        if spec.index_frequency:
            index = type(index)(index, freq=spec.index_frequency)
    else:
        index = pandas.MultiIndex.from_arrays(levels)
        for level, dtype in spec.level_dtypes.items():
            index = index.set_levels(index.levels[level].astype(dtype), level=level)
    return index if spec.index_names is None else index.set_names(spec.index_names)
