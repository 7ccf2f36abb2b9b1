"""Fuzz targets for dagwire's parsers, with seed inputs. Each target accepts bytes and must not raise."""

import hashlib
import json
import os
import struct
import tempfile
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

from msgspec import Raw

from dagwire.errors import ChannelError, DagError, InvalidValue
from dagwire.host.bundle_metadata import read_bundle
from dagwire.launcher import unpacker
from dagwire.pack.archive import build_archive_index, write_archive
from dagwire.protocol.framing import FrameReader
from dagwire.protocol.message import decode_body, get_message_type_name
from dagwire.protocol.startup import StartupDetails
from dagwire.runtime.cache.progress import Journal
from dagwire.values.connection import parse_connection
from dagwire.values.encoding.decode import decode_raw
from dagwire.values.encoding.encode import encode_raw
from tests.support.peer import build_startup, encode_frame


def fuzz_frame_reader(data):
    reader = FrameReader()
    with suppress(ChannelError):
        for message in reader.feed_data(data[:7]) + reader.feed_data(data[7:]):
            get_message_type_name(message.body)
            decode_body(message.body, StartupDetails)


def fuzz_envelopes(data):
    with suppress(InvalidValue):
        decode_raw(Raw(data), "it")


def fuzz_trailer(data):
    with tempfile.NamedTemporaryFile() as file, suppress(DagError):
        Path(file.name).write_bytes(data)
        read_bundle(Path(file.name))


def extract_archive(file, data, target):
    file_slice = unpacker.FileSlice(file.fileno(), 0, len(data))
    archives = [unpacker.Archive("app", file_slice, hashlib.sha256(data).hexdigest())]
    try:
        with Journal(os.path.dirname(target), file.fileno()) as journal:
            unpacker.extract_archives(archives, unpacker.list_members(archives), target, journal)
    finally:
        Path(target).with_name("journal").unlink(missing_ok=True)


def fuzz_archive(data):
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile() as file:
        file.write(data)
        file.flush()
        with suppress(unpacker.CorruptBundleError, OSError):
            extract_archive(file, data, f"{directory}/files")
        assert {path.name for path in Path(directory).iterdir()} <= {"files"}


def fuzz_connections(data):
    with suppress(InvalidValue):
        connection = parse_connection("c", data.decode(errors="surrogateescape"))
        connection.get_uri(), connection.extra_dejson


def _build_minimal_bundle():
    metadata = json.dumps({"manifest": {"sources": [{"offset": 0, "length": 1, "sha256": ""}]}}).encode()
    config = repr({"format": 1, "parts": {"about": [0, len(metadata), ""]}}).encode()
    return b"\0".join([b"sh", config, b"py", metadata]) + b"s{}" + struct.pack("<III44x8s", 1, 2, 1, b"AFBNDL01")


def build_archive(name):
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "content").write_text("x" * 50)
        write_archive({name: Path(directory, "content")}, zip_path := Path(directory, "zip"))
        return build_archive_index(zip_path) + zip_path.read_bytes()


_VALUES = [datetime(2026, 1, 1, tzinfo=UTC), date(2026, 1, 1), timedelta(1), Decimal(1), UUID(int=1), {(1,)}]
FUZZ_TARGETS = {
    "frames": (fuzz_frame_reader, [encode_frame(0, build_startup(arguments={"a": 1}), None)]),
    "envelopes": (
        fuzz_envelopes,
        [bytes(encode_raw(value, "it")) for value in _VALUES] + [b"\x82\xa6__type\xa3set\xa5__var\x90"],
    ),
    "trailer": (fuzz_trailer, [_build_minimal_bundle()]),
    "archive": (fuzz_archive, [build_archive("aa/bb/c.py")]),
    "connections": (
        fuzz_connections,
        [b"spark://k8s://u:p%2F@h:1/s?a=b&__extra__=%7B%7D", b'{"port": "1", "extra": {"a": 1}}'],
    ),
}
