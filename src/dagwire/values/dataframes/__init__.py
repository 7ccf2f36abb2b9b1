"""Parquet encoding of pandas and polars DataFrames and Arrow tables. A library is imported only when it is used."""

from typing import Any

import msgspec

from dagwire import limits
from dagwire.values.conversion_errors import ConversionError
from dagwire.values.wire_format import EncodedBlob, EncodingError, SizeLimitError

_SAMPLE_BYTES = 4 * 2**20
# A prime step visits every slice once, and spreads the first samples over the entire frame.
_SAMPLE_STEP = 1_000_003
_MIN_SAMPLE_COUNT = 2


def encode_frame(frame: Any, library: str) -> EncodedBlob:
    if frame.shape[0] and not frame.shape[1]:
        raise EncodingError("is a frame with rows but no columns, which Parquet cannot hold; add a column")
    try:
        _check_sampled_size(frame, library)
        content, is_airflow_readable = _write_parquet(frame, library)
    except ModuleNotFoundError as error:
        raise EncodingError(f"is a frame, which needs {error.name}; add it to the project's dependencies") from None
    if 2 * len(content) > limits.get_max_xcom_bytes():
        raise SizeLimitError(2 * len(content))
    return EncodedBlob.from_frame(content.hex(), None if is_airflow_readable else library)


def read_frame(content: bytes, library: str, sender_library: str = "pandas") -> Any:
    try:
        if library == "polars":
            from dagwire.values.dataframes.polars_io import read_pandas_metadata, read_polars

            frame = read_polars(content)
            metadata = read_pandas_metadata(content) if sender_library == "pandas" else None
            if index := _find_named_range(metadata, frame.columns):
                import polars

                return frame.with_columns(polars.Series(*index, dtype=polars.Int64))
            return frame
        if library == "pandas":
            from dagwire.values.dataframes.pandas_reader import read_pandas

            return read_pandas(content)
        from dagwire.values.dataframes.arrow_io import append_index_column, read_table

        table = read_table(content)[0]
        metadata = (table.schema.metadata or {}).get(b"pandas")
        if sender_library == "pandas" and (index := _find_named_range(metadata, table.column_names)):
            return append_index_column(table, *index)
        return table
    except ConversionError:
        raise
    except ModuleNotFoundError as error:
        raise ConversionError(
            f"A frame is read here with {library}, and {error.name} is not installed. Add it to the project's "
            "dependencies, or ask for `polars.DataFrame` or `pyarrow.Table`"
        ) from None
    except Exception as error:
        raise ConversionError(f"{library} cannot read this frame: {error}") from None


def read_exact_frame(blob: EncodedBlob) -> Any:
    """Read `blob` with the library that wrote it, and a stock task's frame exactly as Airflow's serializer does.

    `read_frame` infers more precise dtypes than Airflow does, so an inline task would differ from a stock task.
    """
    if not blob.is_airflow_readable:
        return read_frame(blob.decode_content(), blob.library, blob.library)
    from pyarrow import BufferReader, parquet  # type: ignore[import-untyped]

    return parquet.ParquetFile(BufferReader(blob.decode_content())).read().to_pandas()


def _find_named_range(pandas_metadata: str | bytes | None, column_names: list[str]) -> tuple[str, range] | None:
    """Return the name and values of a RangeIndex that holds data. pyarrow stores those only in `pandas_metadata`.

    `set_index("id")` gives a RangeIndex whenever the ids are evenly spaced.
    """
    for index in msgspec.json.decode(pandas_metadata or "{}").get("index_columns", ()):
        if isinstance(index, dict) and index["name"] is not None:
            # pyarrow gives any other index this name if a column has the index's own.
            name = "__index_level_0__" if str(index["name"]) in column_names else str(index["name"])
            return name, range(index["start"], index["stop"], index["step"])
    return None


def _write_parquet(frame: Any, library: str) -> tuple[bytes, bool]:
    """Encode `frame` as Parquet with `library`. Also return whether Airflow's reader restores it without loss."""
    if library == "pandas":
        from dagwire.values.dataframes.pandas_writer import write_pandas

        return write_pandas(frame)
    if library == "polars":
        from dagwire.values.dataframes.polars_io import write_polars

        return write_polars(frame), False
    from dagwire.values.dataframes.arrow_io import write_table

    return write_table(frame, {}, frame.column_names)[0], False


def _check_sampled_size(frame: Any, library: str) -> None:
    """Raise SizeLimitError if `frame` is far over the size limit, without copying the entire frame.

    The in-memory size is not conclusive, because Parquet can compress it to under the limit. So slices are written
    and discarded until their total passes the limit, or until their average shows that the frame may fit.
    """
    if library == "pandas":
        memory_size = int(frame.memory_usage(deep=False).sum())
    else:
        memory_size = frame.estimated_size() if library == "polars" else frame.get_total_buffer_size()
    if memory_size <= (size_limit := limits.get_max_xcom_bytes()) or len(frame) < _MIN_SAMPLE_COUNT:
        return
    rows = frame.iloc if library == "pandas" else frame
    slice_length = max(len(frame) * _SAMPLE_BYTES // memory_size, 1)
    slice_count = -(-len(frame) // slice_length)
    # Every slice repeats the schema and the categories.
    overhead = len(_write_parquet(rows[:0], library)[0])
    hex_size = 0
    for sample_count in range(1, slice_count + 1):
        start = sample_count * _SAMPLE_STEP % slice_count * slice_length
        hex_size += 2 * (len(_write_parquet(rows[start : start + slice_length], library)[0]) - overhead)
        if sample_count >= _MIN_SAMPLE_COUNT and hex_size * slice_count / sample_count < 1.5 * size_limit:
            return
        if hex_size > size_limit:
            raise SizeLimitError(hex_size)
