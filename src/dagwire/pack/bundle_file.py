"""Writing a bundle file: `[executable][sources][manifest][trailer]`. protocol/bundle.md describes each part."""

import hashlib
import io
import json
import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from importlib import resources
from itertools import chain
from pathlib import Path
from typing import Any

from dagwire.bundle_format import FORMAT_VERSION, HEAD_SIZE, MAGIC, TRAILER, compute_environment_identity
from dagwire.launcher.launcher import CACHE_MODULES
from dagwire.pack.archive import build_archive_index
from dagwire.pack.errors import PackError

# Airflow parses the manifest with a slow YAML reader at every task start, and never reads the task lists.
_MAX_LISTED_TASKS = 50
# A zip reader searches this far back for an end record. If it finds one, Airflow treats the file as a zipped Dag.
_PADDING = bytes(2**16 + 22)
_COMPILE_SCRIPT = """
import importlib.util, marshal, sys
for source in sys.stdin.buffer.read().split(b"\\0"):
    print((importlib.util.MAGIC_NUMBER + marshal.dumps(compile(source, "<launcher>", "exec", optimize=2))).hex())
"""


def write_bundle(
    output: Path,
    config: dict[str, Any],
    contents: Mapping[str, bytes | Path],
    about: dict[str, Any],
    sources: Mapping[str, bytes],
    interpreter: str,
) -> str:
    """Replace `output` atomically, and return the build id.

    `about` contains the unabridged manifest. `contents` maps the name of each further part to its bytes, or to the path
    of an archive.
    """
    manifest = about["manifest"]
    manifest["sources"], offset = [], 0
    for path, text in sources.items():
        digest = hashlib.sha256(text).hexdigest()
        manifest["sources"].append({"path": path, "offset": offset, "length": len(text), "sha256": digest})
        offset += len(text)
    modules = {name: _read_resource(f"{name}.py") for name in ("unpacker", "responder")}
    modules |= {f"cache.{name}": _read_resource(f"{name}.py", "dagwire.runtime.cache") for name in CACHE_MODULES}
    bytecode, *compiled = _compile_sources([_read_resource("launcher.py"), *modules.values()], interpreter)
    part_contents: dict[str, bytes | Path] = {
        "bytecode": bytecode,
        **modules,
        **{f"{name}.bytecode": code for name, code in zip(modules, compiled, strict=True)},
        "about": _encode_json(about),
        **contents,
    }
    parts: dict[str, list[bytes | Path]] = {
        name: [piece] if isinstance(piece, bytes) else [build_archive_index(piece), piece]
        for name, piece in part_contents.items()
    }
    index, offset = {}, 0
    for name, pieces in parts.items():
        size = sum(len(piece) if isinstance(piece, bytes) else piece.stat().st_size for piece in pieces)
        index[name] = [offset, size, _compute_digest(*pieces)]
        offset += size
    config = {"format": FORMAT_VERSION, **config, "parts": index}
    config["environment"] = compute_environment_identity(config)
    # The padding's size depends on the build, since S3DagBundle treats an object of equal size as unchanged.
    padding = _PADDING + _PADDING[: int(_compute_digest(_encode_json(config)), 16) % 2**16]
    parts["padding"], index["padding"] = [padding], [offset, len(padding), _compute_digest(padding)]
    build = config["build"] = _compute_digest(_encode_json(config))[:12]
    script = _read_resource("start.sh").decode().replace("@VERSION@", config["version"])
    script = script.replace("@SUFFIX@", config["version"].replace(".", "_")).replace("@HEAD_SIZE@", str(HEAD_SIZE))
    head = b"\0".join([script.encode(), ascii(config).encode(), _read_resource("launcher.py"), b""])
    if len(head) + len(bytecode) > HEAD_SIZE:
        raise PackError("the path of the entry script is too long; move it nearer to the project's root")
    if sum(len(dag["tasks"]) for dag in manifest["dags"].values()) > _MAX_LISTED_TASKS:
        manifest = _abridge_manifest(manifest)
    # The suffix keeps Airflow from parsing the file while it is being written.
    with tempfile.NamedTemporaryFile(dir=output.parent, prefix=".", suffix=".partial", delete=False) as file:
        try:
            checksum = hashlib.sha256()
            for chunk in _iterate_chunks(head, *chain(*parts.values())):
                checksum.update(chunk)
                file.write(chunk)
            sizes = file.write(b"".join(sources.values())), file.write(_encode_json(manifest))
            file.flush()
            os.fsync(file.fileno())  # the slow sync comes before the trailer makes the file a bundle
            file.write(TRAILER.pack(*sizes, 1, checksum.digest(), MAGIC))
            file.flush()
            os.fchmod(file.fileno(), 0o755)
            os.fsync(file.fileno())
            os.replace(file.name, output)
        except BaseException:
            os.unlink(file.name)
            raise
    return build


def _abridge_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """Remove from `manifest` the task lists, and the source paths that equal Airflow's default."""
    default_path = manifest["entrypoint_path"]
    sources = {dag_id: path for dag_id, path in manifest["dag_source_paths"].items() if path != default_path}
    return {**manifest, "dags": {dag_id: {} for dag_id in manifest["dags"]}, "dag_source_paths": sources}


def _compile_sources(sources: list[bytes], interpreter: str) -> list[bytes]:
    """Compile `sources` with `interpreter`, and return the bytecode of each, prefixed with its magic number.

    Compiling at start-up would add a third to the time until the launcher connects.
    """
    lines = subprocess.check_output([interpreter, "-IS", "-c", _COMPILE_SCRIPT], input=b"\0".join(sources)).split()
    return [bytes.fromhex(line.decode()) for line in lines]


def _read_resource(name: str, package: str = "dagwire.launcher") -> bytes:
    return resources.files(package).joinpath(name).read_bytes()


def _encode_json(data: object) -> bytes:
    return json.dumps(data, ensure_ascii=False, sort_keys=True).encode()


def _iterate_chunks(*pieces: bytes | Path) -> Iterator[bytes]:
    for piece in pieces:
        with io.BytesIO(piece) if isinstance(piece, bytes) else piece.open("rb") as file:
            while chunk := file.read(2**20):
                yield chunk


def _compute_digest(*pieces: bytes | Path) -> str:
    digest = hashlib.sha256()
    for chunk in _iterate_chunks(*pieces):
        digest.update(chunk)
    return digest.hexdigest()
