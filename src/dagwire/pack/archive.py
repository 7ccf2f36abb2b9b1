"""Reproducible zip files, whose bytes depend only on the names and contents of their members."""

import os
import shutil
import struct
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

# The source path of each file, by its relative name.
Files = Mapping[str, Path]


def list_files(directory: Path) -> dict[str, Path]:
    paths = (
        f"{parent}/{name}"
        for parent, _, names in os.walk(directory, onerror=_handle_walk_error)
        for name in names
        if not parent.endswith("/__pycache__")
    )
    return {path[len(str(directory)) + 1 :]: Path(path) for path in paths}


def _handle_walk_error(error: OSError) -> None:
    """Raise `error` unless the directory is missing. By default `os.walk` would silently drop its files."""
    if not isinstance(error, FileNotFoundError):
        raise error


def read_change_times(files: Files) -> dict[str, int | None]:
    """Return the ctime of each of `files`, or None if it is missing, for detecting later changes."""
    return {name: path.stat().st_ctime_ns if path.exists() else None for name, path in files.items()}


def write_archive(files: Files, destination: Path) -> dict[str, int]:
    """Append `files` to the zip file `destination`, and return the compressed size of every member."""
    with zipfile.ZipFile(destination, "a") as archive:
        for name, path in sorted(files.items()):
            status = path.stat()
            member = zipfile.ZipInfo(name)
            member.compress_type = zipfile.ZIP_DEFLATED
            member.file_size = status.st_size
            member.external_attr = (0o100755 if status.st_mode & 0o100 else 0o100644) << 16
            with path.open("rb") as source, archive.open(member, "w") as member_file:
                shutil.copyfileobj(source, member_file, 2**20)
        return {member.filename: member.compress_size for member in archive.infolist()}


def build_archive_index(archive: Path) -> bytes:
    """Build the index that precedes `archive` in its bundle part. protocol/bundle.md describes the format."""
    names, numbers = [], []
    with zipfile.ZipFile(archive) as zip_file, archive.open("rb") as file:
        for member in zip_file.infolist():
            file.seek(member.header_offset + 26)
            start = member.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))  # past its name and extras
            names.append(member.filename)
            numbers += [start, member.compress_size, member.file_size, member.external_attr >> 16 & 0o777]
    index = zlib.compress(("\0".join(names) + "\0" + " ".join(map(str, numbers))).encode())
    return len(index).to_bytes(4) + index
