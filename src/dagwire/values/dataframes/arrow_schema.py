"""A reader of the Arrow schema in a Parquet file's metadata, for when pyarrow is absent or cannot open the file.

The schema is a base64-encoded IPC message: a FlatBuffer whose tables are defined by Arrow's Message.fbs and Schema.fbs.
"""

from __future__ import annotations

import binascii
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

_CONTINUATION_MARKER = b"\xff\xff\xff\xff"
_INTEGER_TYPE_ID, _DECIMAL_TYPE_ID, _TIMESTAMP_TYPE_ID = 2, 7, 10
# The slot of each attribute in its table.
_MESSAGE_HEADER, _SCHEMA_FIELDS, _TIMESTAMP_ZONE, _METADATA_KEY, _METADATA_VALUE = 2, 1, 1, 0, 1
_INTEGER_BIT_WIDTH = _DECIMAL_PRECISION = 0
_FIELD_NAME, _FIELD_TYPE_ID, _FIELD_TYPE, _FIELD_CHILDREN, _FIELD_METADATA = 0, 2, 3, 5, 6


class SchemaField(NamedTuple):
    column_name: str
    time_zone: str
    extension_name: str
    integer_bit_width: int
    decimal_precision: int


def find_wide_integer_column(content: bytes) -> str | None:
    """Return the name of a 128-bit integer column in the Parquet file `content`, which pyarrow then cannot open."""
    # In the Thrift footer the key is followed by a field header and the value's length, a varint.
    if not (matches := re.findall(rb"ARROW:schema\x18[\x80-\xff]*[\x00-\x7f]([A-Za-z0-9+/=]+)", content)):
        return None
    fields = iter_schema_fields(matches[-1].decode())
    return next((field.column_name for field in fields if field.integer_bit_width > 64), None)


def iter_schema_fields(encoded_schema: str) -> Iterator[SchemaField]:
    """Yield every field of `encoded_schema`, nested ones included, with the name of its top-level column."""
    buffer = binascii.a2b_base64(encoded_schema).removeprefix(_CONTINUATION_MARKER)[4:]
    for column in _FlatBufferTable(buffer, 0).get_table(_MESSAGE_HEADER).get_tables(_SCHEMA_FIELDS):
        pending_fields = [column]
        while pending_fields:
            field = pending_fields.pop()
            pending_fields += field.get_tables(_FIELD_CHILDREN)
            type_id, field_type = field.get_byte(_FIELD_TYPE_ID), field.get_table(_FIELD_TYPE)
            entries = field.get_tables(_FIELD_METADATA)
            metadata = {entry.get_string(_METADATA_KEY): entry.get_string(_METADATA_VALUE) for entry in entries}
            yield SchemaField(
                column.get_string(_FIELD_NAME),
                field_type.get_string(_TIMESTAMP_ZONE) if type_id == _TIMESTAMP_TYPE_ID else "",
                metadata.get("ARROW:extension:name", ""),
                field_type.get_byte(_INTEGER_BIT_WIDTH) if type_id == _INTEGER_TYPE_ID else 0,
                field_type.get_byte(_DECIMAL_PRECISION) if type_id == _DECIMAL_TYPE_ID else 0,
            )


class _FlatBufferTable:
    """A FlatBuffers table. An absent slot reads as zero or empty."""

    def __init__(self, buffer: bytes, pointer: int) -> None:
        self._buffer = buffer
        self._start = pointer + self._read_integer("<I", pointer)
        self._vtable = self._start - self._read_integer("<i", self._start)

    def get_byte(self, slot: int) -> int:
        return self._buffer[position] if (position := self._find_slot(slot)) else 0

    def get_table(self, slot: int) -> _FlatBufferTable:
        return _FlatBufferTable(self._buffer, self._find_slot(slot))

    def get_tables(self, slot: int) -> list[_FlatBufferTable]:
        start, length = self._find_vector(slot)
        return [_FlatBufferTable(self._buffer, start + 4 * index) for index in range(length)]

    def get_string(self, slot: int) -> str:
        start, length = self._find_vector(slot)
        return self._buffer[start : start + length].decode(errors="replace")

    def _find_vector(self, slot: int) -> tuple[int, int]:
        if not (pointer := self._find_slot(slot)):
            return 0, 0
        start = pointer + self._read_integer("<I", pointer)
        return start + 4, self._read_integer("<I", start)

    def _find_slot(self, slot: int) -> int:
        entry = 4 + 2 * slot
        offset = self._read_integer("<H", self._vtable + entry) if entry < self._read_integer("<H", self._vtable) else 0
        return offset and self._start + offset

    def _read_integer(self, format_code: str, position: int) -> int:
        return int(struct.unpack_from(format_code, self._buffer, position)[0])
