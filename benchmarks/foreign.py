"""No-op handlers that do not use dagwire, which the same coordinator starts through a shell script."""

import hashlib
import json
import shlex
import shutil
import struct
import subprocess
import sys

from benchmarks.live import DAGS
from dagwire.version import SCHEMA_VERSION
from harness.airflow import Airflow


def add_floor(airflow: Airflow) -> None:
    _add_handler(airflow, "floor", [sys.executable, "-IS", str(DAGS / "floor.py")], SCHEMA_VERSION)


def add_typescript_handler(airflow: Airflow) -> str | None:
    """Add a TypeScript handler to `airflow`, and return Node's version, or None if Node is not installed.

    The handler bypasses Airflow 3.4.1's NodeCoordinator, which cannot read the published packer's output.
    """
    if not (node := shutil.which("node")):
        return None
    directory = shutil.copytree(DAGS / "typescript", airflow.home / "typescript")
    for command in ("npm install --silent", "npx airflow-ts-pack noop.ts --outdir out"):
        subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)
    _add_handler(airflow, "typescript", [node, str(directory / "out/bundle.mjs")], "2026-10-30")
    return subprocess.check_output([node, "--version"], text=True).strip()


def _add_handler(airflow: Airflow, dag_id: str, command: list[str], schema_version: str) -> None:
    script = f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n'.encode()
    manifest = json.dumps({"sdk": {"supervisor_schema_version": schema_version}, "dags": {dag_id: {}}}).encode()
    trailer = struct.pack("<III32s12x8s", 0, len(manifest), 1, hashlib.sha256(script).digest(), b"AFBNDL01")
    (airflow.dags / f"{dag_id}.stub").write_bytes(script + manifest + trailer)  # Airflow does not parse a .stub file
