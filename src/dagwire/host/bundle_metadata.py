"""Reading a bundle's metadata without running the bundle. protocol/bundle.md describes each part."""

import json
import os
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from dagwire.bundle_format import FORMAT_VERSION, MAGIC, TRAILER, read_head
from dagwire.errors import DagError
from dagwire.launcher.unpacker import FileSlice

# A corrupt head or `about` part can raise any of these.
_PARSE_ERRORS = ValueError, TypeError, LookupError, SyntaxError, OverflowError, RecursionError, MemoryError


class BundleMetadata(NamedTuple):
    config: dict[str, Any]
    about: dict[str, Any]
    size: int
    intact: bool


def read_bundle(path: Path) -> BundleMetadata:
    """Read the metadata of `path` and verify its checksums. Raise DagError unless `path` is a dagwire bundle."""
    with path.open("rb") as file:
        try:
            return _read_metadata(file)
        except _PARSE_ERRORS as error:
            raise DagError(f"{path} is not a dagwire bundle, or is damaged: {error}") from None


def _read_metadata(file: BinaryIO) -> BundleMetadata:
    size = file.seek(0, os.SEEK_END)
    file.seek(max(0, size - TRAILER.size))
    if size < TRAILER.size:
        raise ValueError("it is too short")
    sources_size, manifest_size, _, checksum, magic = TRAILER.unpack(file.read())
    executable_size = size - TRAILER.size - manifest_size - sources_size
    if magic != MAGIC or executable_size <= 0:
        raise ValueError("it has no valid trailer")
    config, parts_offset = read_head(file)
    if config["format"] > FORMAT_VERSION:
        raise ValueError(f"it has format {config['format']}; upgrade dagwire to read it")

    def slice_file(start: int, length: int) -> FileSlice:
        if not 0 <= start <= start + length <= size:
            raise ValueError("a part lies outside the file")
        return FileSlice(file.fileno(), start, length)

    start, length, _ = config["parts"]["about"]
    about = dict(json.loads(slice_file(parts_offset + start, length).read_range(0, length)))
    regions = [(0, executable_size, checksum.hex())]
    for source in about["manifest"]["sources"]:
        regions.append((executable_size + source["offset"], source["length"], source["sha256"]))
    is_intact = all(slice_file(start, length).compute_checksum() == digest for start, length, digest in regions)
    return BundleMetadata(config, about, size, is_intact)


def has_conflict(path: str, other_path: str, dag_id: str) -> bool:
    """Return whether the bundles at `path` and `other_path` claim a common task of `dag_id`."""
    return claims_any_task(Path(other_path), dag_id, _read_task_ids(Path(path), dag_id))


def claims_any_task(path: Path, dag_id: str, task_ids: set[str] | None) -> bool:
    """Return whether the bundle at `path` claims one of `task_ids`, where None means every task of `dag_id`.

    The operator names its bundle, so handlers for different tasks of one Dag may be in different bundles.
    """
    claimed_ids = _read_task_ids(path, dag_id)
    return task_ids is None or claimed_ids is None or not task_ids.isdisjoint(claimed_ids)


def _read_task_ids(path: Path, dag_id: str) -> set[str] | None:
    """Return the tasks of `dag_id` for which `path` has handlers, or None if it claims the entire Dag."""
    try:
        manifest = read_bundle(path).about["manifest"]
    except DagError:  # another SDK's bundle, which only a stub can call
        return None
    return None if dag_id in manifest["dag_source_paths"] else set(manifest["dags"][dag_id]["tasks"])
