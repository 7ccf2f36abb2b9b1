"""A reader of the architecture and the C library that an ELF binary was linked for."""

import mmap
import re
import struct
from dataclasses import dataclass
from pathlib import Path

_MAGIC = b"\x7fELF"
_ARCHITECTURES = {62: "x86_64", 183: "aarch64"}
_SHT_DYNAMIC, _SHT_GNU_VERNEED = 6, 0x6FFFFFFE
_DT_NEEDED = 1
_VER_FLG_WEAK = 2


@dataclass(frozen=True)
class ElfBinary:
    architecture: str | None
    """None unless it is x86_64 or aarch64."""
    libc: str | None = None
    """Either "glibc" or "musl". None if the binary links to neither."""
    glibc_version: tuple[int, int] | None = None
    """The newest symbol version that the binary requires."""


def read_elf(path: Path) -> ElfBinary | None:
    """Return the requirements of the binary at `path`, or None if it is not a well-formed ELF file."""
    with path.open("rb") as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            return None
        try:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return _parse_elf(data)
        except (struct.error, ValueError, IndexError):
            return None


def _parse_elf(data: mmap.mmap) -> ElfBinary:
    architecture = _ARCHITECTURES.get(struct.unpack_from("<H", data, 18)[0])
    if architecture is None or data[4:6] != b"\2\1":  # 64-bit, little-endian
        return ElfBinary(None)
    table_offset, entry_size, entry_count = struct.unpack_from("<Q10xHH", data, 40)
    sections = [struct.unpack_from("<4xI16xQQII", data, table_offset + i * entry_size) for i in range(entry_count)]
    names = []
    for section_type, offset, size, string_table_index, record_count in sections:
        if section_type == _SHT_DYNAMIC:
            entries = struct.iter_unpack("<qQ", data[offset : offset + size])
            name_offsets = [value for tag, value in entries if tag == _DT_NEEDED]
        elif section_type == _SHT_GNU_VERNEED:
            name_offsets = _get_version_name_offsets(data, offset, record_count)
        else:
            continue
        for name_offset in name_offsets:
            start = sections[string_table_index][1] + name_offset
            names.append(data[start : data.find(b"\0", start)].decode())
    versions = [(2, int(match[1])) for name in names if (match := re.match(r"GLIBC_2\.(\d+)", name))]
    if "GLIBC_ABI_DT_RELR" in names:
        versions.append((2, 36))
    if versions or "libc.so.6" in names:
        return ElfBinary(architecture, "glibc", max(versions, default=None))
    is_musl = any(name == "libc.so" or name.startswith("libc.musl") for name in names)
    return ElfBinary(architecture, "musl" if is_musl else None)


def _get_version_name_offsets(data: mmap.mmap, offset: int, record_count: int) -> list[int]:
    """Return the string table offset of each mandatory symbol version in the .gnu.version_r section at `offset`."""
    name_offsets = []
    for _ in range(record_count):
        version_count, first_version, next_record = struct.unpack_from("<2xH4xII", data, offset)
        version_offset = offset + first_version
        for _ in range(version_count):
            flags, name_offset, next_version = struct.unpack_from("<4xH2xII", data, version_offset)
            if not flags & _VER_FLG_WEAK:
                name_offsets.append(name_offset)
            version_offset += next_version
        offset += next_record
    return name_offsets
