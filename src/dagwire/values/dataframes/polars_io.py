"""Parquet encoding of polars DataFrames, without pyarrow."""

import io
from typing import Any

import polars
from polars.exceptions import PanicException

from dagwire.values.conversion_errors import ConversionError
from dagwire.values.dataframes.arrow_schema import iter_schema_fields
from dagwire.values.dataframes.column_errors import build_column_read_error, build_column_write_error
from dagwire.values.wire_format import EncodingError

_POLARS_ERRORS = (Exception, PanicException)
_MAX_DECIMAL_PRECISION = 38
_UNSUPPORTED_EXTENSIONS = {
    "pandas.period": "pandas periods. In the sending task, convert it with .dt.to_timestamp() or .astype(str)",
    "arrow.uuid": "UUIDs. In the sending task, convert it to text",
}


def write_polars(frame: Any) -> bytes:
    for name, dtype in frame.schema.items():
        if dtype == polars.Object:
            hint = "build it from text or numbers, as in polars.Series([str(cell) for cell in column])"
            raise build_column_write_error(name, "of Python objects, which Parquet cannot hold", hint)
    try:
        content = _write_file(frame)
        stored_schema = polars.read_parquet_schema(content)
    except _POLARS_ERRORS as error:
        for name, dtype in frame.schema.items():
            try:
                polars.read_parquet_schema(_write_file(frame[:, [name]]))
            except _POLARS_ERRORS:
                message = f"of {dtype}, which Parquet cannot hold"
                raise build_column_write_error(name, message, "cast it or drop it") from None
        raise EncodingError(f"is a frame that Parquet cannot hold ({error})") from None
    for (name, dtype), stored_dtype in zip(frame.schema.items(), stored_schema.values(), strict=True):
        if str(dtype) != str(stored_dtype):
            message = f"of {dtype}, which would arrive as {stored_dtype}"
            raise build_column_write_error(name, message, "cast it to that type")
    return content


def read_polars(content: bytes) -> Any:
    _check_arrow_schema(content)
    try:
        return polars.read_parquet(content)
    except _POLARS_ERRORS as error:
        message = str(error)
    try:
        schema = polars.read_parquet_schema(content)
    except _POLARS_ERRORS:
        schema = {}
    for index, (name, dtype) in enumerate(schema.items()):
        try:
            polars.read_parquet(content, columns=[index])
        except _POLARS_ERRORS:
            hint = "Cast it in the sending task, or annotate the parameter with the sender's frame type"
            raise build_column_read_error(name, "polars", f"it cannot load its {dtype} values. {hint}") from None
    raise ConversionError(f"polars cannot read this frame: {message}")


def read_pandas_metadata(content: bytes) -> str | None:
    return polars.read_parquet_metadata(content).get("pandas")


def _write_file(frame: Any) -> bytes:
    frame.write_parquet(file := io.BytesIO(), compression="zstd", compression_level=1, statistics=False)
    return file.getvalue()


def _check_arrow_schema(content: bytes) -> None:
    """Raise ConversionError if `content` has a type on which polars panics, or that it loads as raw integers."""
    encoded_schema = polars.read_parquet_metadata(content).get("ARROW:schema")
    supported_zones = {"", "UTC"}
    for field in iter_schema_fields(encoded_schema) if encoded_schema else ():
        if description := _UNSUPPORTED_EXTENSIONS.get(field.extension_name):
            raise build_column_read_error(field.column_name, "polars", f"it has no type for {description}")
        if field.decimal_precision > _MAX_DECIMAL_PRECISION:
            message = f"its decimals have at most {_MAX_DECIMAL_PRECISION} digits. Cast it in the sending task"
            raise build_column_read_error(field.column_name, "polars", message)
        if field.time_zone not in supported_zones:
            try:
                polars.Series([0], dtype=polars.Datetime("us", "UTC")).dt.convert_time_zone(field.time_zone)
            except polars.exceptions.ComputeError:
                hint = "In the sending task, convert it to UTC or a named zone, as with .dt.tz_convert('UTC')"
                message = f"it does not support the time zone {field.time_zone!r}. {hint}"
                raise build_column_read_error(field.column_name, "polars", message) from None
            supported_zones.add(field.time_zone)
