"""The report of the installed distributions and the result of call.py, written by a task or a venv's Python."""

import hashlib
import importlib
import json
import os
import re
import runpy
import sys
from importlib.metadata import distributions
from pathlib import Path

APP_DIRECTORY = Path(__file__).absolute().parent
# A script's shebang depends on the environment's path, and RECORD contains the scripts' hashes.
SHEBANG = re.compile(rb"\A#!.*\n('''exec'.*\n' '''\n)?")
UV_METADATA_FILES = ("uv_build.json", "uv_cache.json")  # uv's records of how and when it built a wheel


def compute_fingerprint(path):
    if not path.is_file():
        return "missing"
    content = b"" if path.name == "RECORD" else path.read_bytes()
    if path.parent == Path(sys.prefix, "bin"):
        content = SHEBANG.sub(b"", content)
    return hashlib.sha256(content).hexdigest() + (" executable" if os.access(path, os.X_OK) else "")


def describe_distribution(distribution):
    paths = [Path(os.path.normpath(file.locate())) for file in distribution.files if file.name not in UV_METADATA_FILES]
    return {
        "name": distribution.name,
        "version": distribution.version,
        "files": {os.path.relpath(path, sys.prefix): compute_fingerprint(path) for path in paths},
        "entry_points": sorted(
            [entry_point.group, entry_point.name, entry_point.value] for entry_point in distribution.entry_points
        ),
    }


def write_report():
    importlib.import_module("guard.sitecustomize")
    os.environ["PYTHONPATH"] = str(APP_DIRECTORY / "guard")  # so that the call's child processes are guarded too
    os.chdir(Path.home())
    installed = [describe_distribution(distribution) for distribution in distributions()]
    result = runpy.run_path(str(APP_DIRECTORY / "call.py"), run_name="call")["result"]
    Path.home().joinpath("report.json").write_text(json.dumps({"installed": installed, "result": result}))


if __name__ == "__main__":
    write_report()
