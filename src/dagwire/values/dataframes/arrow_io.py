"""Parquet encoding of Arrow tables, which preserves the types that Parquet would change."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

import msgspec
import pyarrow  # type: ignore[import-untyped]
from pyarrow import parquet, types

from dagwire.values.dataframes.arrow_schema import find_wide_integer_column
from dagwire.values.dataframes.column_errors import build_column_read_error, build_column_write_error
from dagwire.values.wire_format import EncodingError

ExtraMetadata = dict[bytes, bytes]
"""The entries that dagwire adds to a file's metadata. Other readers ignore them."""

_METADATA_PREFIX = b"dagwire."
# An empty record batch with the exact types and dictionaries, and the extension types that the sender had registered.
_TYPES_KEY, _EXTENSIONS_KEY = b"dagwire.types", b"dagwire.extensions"
_EXTENSION_NAME_KEY = b"ARROW:extension:name"
ARROW_ERRORS = (pyarrow.ArrowException, OSError, ValueError, TypeError, OverflowError, LookupError)
TEXT_HINT = "convert it to text, as with .astype(str)"


def write_table(table: Any, extra_metadata: ExtraMetadata, labels: Sequence[object]) -> tuple[bytes, bool]:
    """Encode `table` as Parquet with `extra_metadata`. Also return whether other readers restore it without loss.

    An error names the column by its entry in `labels`.
    """
    with suppress(*ARROW_ERRORS):
        content, is_unchanged = _write_file(table, extra_metadata)
        indexes = (index for index, field in enumerate(table.schema) if _needs_round_trip_check(field.type))
        if all(_check_column_round_trip(table, index) for index in indexes):
            return content, is_unchanged
    for index, label in enumerate(labels):
        if not _check_column_round_trip(table, index):
            hint = TEXT_HINT if table.schema.pandas_metadata else "cast it to another type, or drop it"
            message = f"of {table.field(index).type}, which Parquet cannot hold unchanged"
            raise build_column_write_error(label, message, hint)
    raise EncodingError("is a frame that Parquet cannot hold; give each column a distinct name")


def read_table(content: bytes) -> tuple[Any, ExtraMetadata]:
    file = _open_file(content)
    try:
        table = file.read()
    except ARROW_ERRORS:
        for name in file.schema_arrow.names:
            try:
                file.read([name])
            except ARROW_ERRORS as error:
                raise build_column_read_error(name, "pyarrow", f"{error}. Cast it in the sending task") from None
        raise
    metadata = table.schema.metadata or {}
    extra_metadata = {key: metadata.pop(key) for key in list(metadata) if key.startswith(_METADATA_PREFIX)}
    if _EXTENSIONS_KEY in extra_metadata:
        _check_extensions(table.schema, msgspec.json.decode(extra_metadata[_EXTENSIONS_KEY]))
    if _TYPES_KEY in extra_metadata:
        empty = pyarrow.ipc.open_stream(bytes.fromhex(extra_metadata[_TYPES_KEY].decode())).read_next_batch()
        columns = list(map(_restore_type, table.columns, empty.columns))
        table = pyarrow.table(columns, schema=_retype_schema(empty.schema, columns))
    return table.replace_schema_metadata(metadata or None), extra_metadata


def append_index_column(table: Any, name: str, values: range) -> Any:
    """Return `table` with `values` appended as the column `name`, which its pandas metadata marks as the index."""
    metadata = table.schema.pandas_metadata
    description = {"name": metadata["index_columns"][0]["name"], "field_name": name, "metadata": None}
    metadata["columns"].append(description | {"pandas_type": "int64", "numpy_type": "int64"})
    metadata["index_columns"] = [name]
    table = table.append_column(name, pyarrow.array(values, pyarrow.int64()))
    return table.replace_schema_metadata(table.schema.metadata | {b"pandas": json.dumps(metadata)})


def iter_types(arrow_type: Any) -> Iterator[Any]:
    """Yield `arrow_type` and every type nested in it."""
    yield arrow_type
    if types.is_dictionary(arrow_type):
        yield from iter_types(arrow_type.value_type)
    elif isinstance(arrow_type, pyarrow.BaseExtensionType):
        yield from iter_types(arrow_type.storage_type)
    else:
        for index in range(arrow_type.num_fields):
            yield from iter_types(arrow_type.field(index).type)


def is_text_type(arrow_type: Any) -> bool:
    return bool(types.is_string(arrow_type) or types.is_large_string(arrow_type))


def _write_file(table: Any, extra_metadata: ExtraMetadata) -> tuple[bytes, bool]:
    def encode_rows(rows: Any) -> Any:
        for index in decoded_indexes:
            array = rows.column(index).combine_chunks()
            rows = rows.set_column(index, rows.field(index).name, array.dictionary.take(array.indices))
        parquet.write_table(rows, file := pyarrow.BufferOutputStream(), compression="zstd", write_statistics=False)
        return file.getvalue()

    table = table.unify_dictionaries()
    # Parquet cannot write a dictionary of an extension type, such as the intervals of pandas.cut().
    decoded_indexes = [
        index
        for index, arrow_type in enumerate(table.schema.types)
        if types.is_dictionary(arrow_type) and isinstance(arrow_type.value_type, pyarrow.BaseExtensionType)
    ]
    empty = table.slice(0, 0).replace_schema_metadata()
    is_changed = parquet.ParquetFile(encode_rows(empty)).schema_arrow != empty.schema
    all_types = [nested for arrow_type in empty.schema.types for nested in iter_types(arrow_type)]
    extension_names = {nested.extension_name for nested in all_types if isinstance(nested, pyarrow.ExtensionType)}
    if extension_names:
        extra_metadata = extra_metadata | {_EXTENSIONS_KEY: msgspec.json.encode(sorted(extension_names))}
    is_unchanged = not (is_changed or extra_metadata)
    if is_changed or any(map(types.is_dictionary, empty.schema.types)):
        columns = [
            column.chunk(0).slice(0, 0) if column.num_chunks else column.combine_chunks() for column in table.columns
        ]
        for index in decoded_indexes:  # Arrow's IPC format cannot read one either
            indices, storage = columns[index].indices, columns[index].dictionary.storage
            columns[index] = pyarrow.DictionaryArray.from_arrays(indices, storage, ordered=columns[index].type.ordered)
        schema = _retype_schema(empty.schema, columns)
        with pyarrow.ipc.new_stream(file := pyarrow.BufferOutputStream(), schema) as stream:
            stream.write_batch(pyarrow.record_batch(columns, schema=schema))
        extra_metadata = extra_metadata | {_TYPES_KEY: file.getvalue().hex()}
    if extra_metadata:
        table = table.replace_schema_metadata((table.schema.metadata or {}) | extra_metadata)
    return encode_rows(table).to_pybytes(), is_unchanged


def _needs_round_trip_check(arrow_type: Any) -> bool:
    """Return whether a lossless round trip of `arrow_type` depends on the column's values."""
    if types.is_dictionary(arrow_type):
        return not (is_text_type(arrow_type.value_type) or types.is_integer(arrow_type.value_type))
    return not all(map(_is_always_restored, iter_types(arrow_type)))


def _is_always_restored(arrow_type: Any) -> bool:
    checks = (types.is_primitive, types.is_decimal, types.is_binary, types.is_large_binary, is_text_type)
    container_checks = (types.is_list, types.is_large_list, types.is_struct)
    return not types.is_date64(arrow_type) and any(check(arrow_type) for check in (*checks, *container_checks))


def _check_column_round_trip(table: Any, index: int) -> bool:
    """Write the column of `table` at `index`, read it back, and return whether it is equal."""
    sent = table.select([index]).replace_schema_metadata()
    try:
        received = read_table(_write_file(sent, {})[0])[0]
        # `equals` is false for NaN, and for equal values under dictionaries in a different order.
        return bool(
            received.schema == sent.schema
            and (received.equals(sent) or repr(received.column(0).to_pylist()) == repr(sent.column(0).to_pylist()))
        )
    except ARROW_ERRORS:
        return False


def _open_file(content: bytes) -> Any:
    try:
        file = parquet.ParquetFile(pyarrow.BufferReader(content))
    except pyarrow.ArrowNotImplementedError as error:
        if (name := find_wide_integer_column(content)) is None:
            raise
        hint = "Cast it to Int64 or Decimal in the sending task"
        raise build_column_read_error(name, "pyarrow", f"{error}. {hint}") from None
    if any(name.startswith("pandas.") for _, name in _iter_unregistered_extensions(file.schema_arrow)):
        # pandas registers its extension types only when it first needs them.
        with suppress(ModuleNotFoundError):
            import_module("pandas.core.arrays.arrow.extension_types")
        return parquet.ParquetFile(pyarrow.BufferReader(content))
    return file


def _iter_unregistered_extensions(schema: Any) -> Iterator[tuple[str, str]]:
    """Yield the column name and extension name of each field that pyarrow loaded as its storage type."""
    for column in schema:
        children = (nested.field(index) for nested in iter_types(column.type) for index in range(nested.num_fields))
        for field in (column, *children):
            if extension_name := (field.metadata or {}).get(_EXTENSION_NAME_KEY):
                yield column.name, extension_name.decode()


def _check_extensions(schema: Any, required_names: list[str]) -> None:
    for column_name, extension_name in _iter_unregistered_extensions(schema):
        if extension_name in required_names:
            hint = "Add the library that defines it to the project, and import it at the top of the file"
            message = f"its extension type {extension_name!r} is not registered. {hint}"
            raise build_column_read_error(column_name, "pyarrow", message)


def _restore_type(column: Any, empty: Any) -> Any:
    if not types.is_dictionary(arrow_type := empty.type):
        return column if column.type == arrow_type else column.cast(arrow_type)
    from pyarrow import compute

    values = column.cast(arrow_type.value_type).combine_chunks()
    codes = compute.index_in(_get_lookup_keys(values), _get_lookup_keys(empty.dictionary)).cast(arrow_type.index_type)
    is_extension = isinstance(column.type, pyarrow.BaseExtensionType)
    dictionary = column.type.wrap_array(empty.dictionary) if is_extension else empty.dictionary
    return pyarrow.DictionaryArray.from_arrays(codes, dictionary, ordered=arrow_type.ordered)


def _retype_schema(schema: Any, columns: list[Any]) -> Any:
    return pyarrow.schema(field.with_type(column.type) for field, column in zip(schema, columns, strict=True))


def _get_lookup_keys(array: Any) -> Any:
    """Return `array` in a form that `index_in` accepts. Intervals use their left bound, which the sender verifies."""
    return array.flatten()[0] if types.is_struct(array.type) else array
