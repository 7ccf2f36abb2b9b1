"""The trailer, by which Airflow recognizes a bundle, and the head. protocol/bundle.md describes both."""

import os
import struct
from typing import Any, BinaryIO

FORMAT_VERSION = 1
HEAD_SIZE = 65536
MAGIC = b"AFBNDL01"
TRAILER = struct.Struct("<III32s12x8s")
# The variable in which a host passes the comma-separated modules of the operator's `preload` option.
PRELOAD_VARIABLE = "_DAGWIRE_PRELOAD"
_SHEBANG = b"#!/bin/sh\n"
SIGNATURE = _SHEBANG + b"# A dagwire bundle"
_LFS_SIGNATURE = b"version https://git-lfs.github.com/spec/"


def is_bundle(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` ends like a bundle of any SDK."""
    with open(path, "rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - len(MAGIC)))
        return file.read() == MAGIC


def has_dagwire_signature(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` starts like a dagwire bundle. A truncated copy does, and another SDK's bundle does not."""
    with open(path, "rb") as file:
        return file.read(len(SIGNATURE)) == SIGNATURE


def read_manifest(path: str | os.PathLike[str]) -> tuple[bytes, bytes] | None:
    """Return the manifest and the executable's checksum of `path`, or None unless it is a readable bundle."""
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            return read_trailer(file)
    except OSError:
        return None


def read_trailer(file: BinaryIO) -> tuple[bytes, bytes] | None:
    """Return the manifest and the executable's checksum of the open `file`, or None if it has no valid trailer."""
    file_size = file.seek(0, os.SEEK_END)
    file.seek(max(0, file_size - TRAILER.size))
    if len(trailer := file.read(TRAILER.size)) < TRAILER.size:
        return None
    sources_size, manifest_size, _, checksum, magic = TRAILER.unpack(trailer)
    if magic != MAGIC or sources_size + manifest_size + TRAILER.size > file_size:
        return None
    file.seek(file_size - TRAILER.size - manifest_size)
    return file.read(manifest_size), checksum


def parse_dag_ids(manifest: bytes) -> set[str]:
    """Return the Dag ids in `manifest`. JSON is tried first, since it parses far faster than another SDK's YAML."""
    import json

    try:
        return set(json.loads(manifest)["dags"])
    except (LookupError, TypeError):
        return set()
    except ValueError:
        import yaml

        try:
            return set(yaml.load(manifest, yaml.BaseLoader)["dags"])
        except (yaml.YAMLError, LookupError, TypeError):
            return set()


def compute_executable_checksum(file: BinaryIO) -> bytes:
    """Compute the SHA-256 of the executable region of `file`, which the trailer's checksum must equal."""
    import hashlib

    trailer_offset = file.seek(-TRAILER.size, os.SEEK_END)
    sources_size, manifest_size, *_ = TRAILER.unpack(file.read())
    remaining_size, digest = trailer_offset - sources_size - manifest_size, hashlib.sha256()
    file.seek(0)
    while remaining_size > 0 and (chunk := file.read(min(remaining_size, 2**20))):
        digest.update(chunk)
        remaining_size -= len(chunk)
    return digest.digest()


def read_head(file: BinaryIO) -> tuple[dict[str, Any], int]:
    """Return the config of the bundle `file` and the offset of its parts. Raise ValueError if it has no head."""
    import ast

    file.seek(0)
    head = file.read(HEAD_SIZE).split(b"\0", 3)[:3]
    try:
        config = dict(ast.literal_eval(head[1].decode()))
        config["format"], config["version"]
    except (TypeError, LookupError, SyntaxError, RecursionError, MemoryError):
        raise ValueError("it has no valid head") from None
    return config, sum(len(part) + 1 for part in head)


def describe_damage(path: str | os.PathLike[str]) -> str | None:
    """Return a message with `path`, the cause and the remedy if `path` is a damaged bundle or a pointer to one.

    Return None for an intact bundle, an unrelated file, and a file that cannot be read. A Git LFS pointer counts as a
    bundle if its name has no dot, since Airflow parses no other. A bundle is read in full, to verify its checksums.
    """
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            if "." in os.path.basename(path) and file.read(len(_LFS_SIGNATURE)) == _LFS_SIGNATURE:
                return None
            damage = diagnose_file(file)
    except OSError:
        return None
    return damage and f"{os.fspath(path)} {damage}"


def diagnose_file(file: BinaryIO) -> str | None:
    """Return the text that `describe_damage` puts after the path, for the open `file`."""
    file.seek(0)
    prefix = file.read(64)
    if prefix.startswith(_LFS_SIGNATURE):
        return (
            "is a Git LFS pointer, not the bundle itself. Install Git LFS where the repository is checked out and run "
            "`git lfs pull`, or deploy the bundle outside Git"
        )
    if prefix.startswith(SIGNATURE.replace(b"\n", b"\r\n")):
        return (
            "is damaged: its line endings were converted to CRLF. Mark it `binary` in .gitattributes, "
            "and pack or copy it again"
        )
    is_dagwire = len(prefix) > len(_SHEBANG) + 2 and SIGNATURE.startswith(prefix[: len(SIGNATURE)])
    if (trailer := read_trailer(file)) is None:
        size = file.seek(0, os.SEEK_END)
        cause = f"it is truncated, with no valid trailer at the end of its {size:,} bytes" if is_dagwire else None
    elif compute_executable_checksum(file) != trailer[1]:
        cause = "its checksum does not match its content"
    else:
        cause = _diagnose_metadata(file, trailer[0]) if is_dagwire else None
    return cause and f"is damaged: {cause}. Pack or copy it again, and replace it with `mv`"


def _diagnose_metadata(file: BinaryIO, manifest: bytes) -> str | None:
    """Return the fault in the sources, manifest or trailer, which the trailer's checksum does not cover."""
    import hashlib
    import json

    trailer_offset = file.seek(-TRAILER.size, os.SEEK_END)
    sources_size, _, _, checksum, _ = TRAILER.unpack(trailer := file.read())
    if trailer != TRAILER.pack(sources_size, len(manifest), 1, checksum, MAGIC):
        return "its trailer is invalid"
    file.seek(trailer_offset - len(manifest) - sources_size)
    sources = file.read(sources_size)
    try:
        for source in json.loads(manifest)["sources"]:
            content = sources[source["offset"] :][: source["length"]]
            if hashlib.sha256(content).hexdigest() != source["sha256"]:
                return f"the checksum of its source file {source['path']} is wrong"
    except (ValueError, LookupError, TypeError, RecursionError):
        return "its manifest is invalid"
    return None


def compute_environment_identity(config: dict[str, Any]) -> str:
    """Return the `environment` field of `config`: a hash of the interpreter's version and the shared parts."""
    import hashlib

    checksums = [config["parts"][part][2] for part in ("deps", "libraries")]
    fields = [config["needs"], config["least_patch"], config["min_os_version"], config["launcher"], checksums]
    return hashlib.sha256(ascii(fields).encode()).hexdigest()[:32]


def get_server_identity(config: dict[str, Any], *, has_explicit_preload: bool) -> str:
    """Return a value that is equal for the bundles that one fork server can run. `config` is a bundle's.

    With `has_explicit_preload`, the server checks its libraries against the variables that the project sets.
    """
    return str(config["environment"]) + (ascii(config["sets"]) if has_explicit_preload else "")
