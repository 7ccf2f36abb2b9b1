"""Functions that pack the entry scripts in `bundles`."""

import io
import shutil
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dagwire.pack.build import pack_entry_script
from harness.airflow import ROOT
from harness.pythons import ensure_other_python
from tests.support.packing import run_uv

BUNDLE_SOURCES = Path(__file__).with_name("bundles")
FIRST_RELEASE_COMMIT = "b47a051"


def pack_bundles(output_directory, temporary_directory):
    def copy_project(name, *modules):
        (temporary_directory / name).mkdir()
        for module in (name, *modules):
            shutil.copy(BUNDLE_SOURCES / f"{module}.py", temporary_directory / name)
        return temporary_directory / name / f"{name}.py"

    with ThreadPoolExecutor(2) as executor:
        futures = [
            executor.submit(pack_entry_script, copy_project("parity", "bodies"), output_directory / "parity"),
            executor.submit(pack_entry_script, copy_project("extras"), output_directory / "extras"),
            executor.submit(
                pack_entry_script,
                copy_project("other_python"),
                output_directory / "other_python",
                python=ensure_other_python()[0],
            ),
        ]
    for future in futures:
        future.result()


def pack_with_first_release(entry, output, temporary_directory):
    archive = subprocess.run(["git", "archive", FIRST_RELEASE_COMMIT], cwd=ROOT, check=True, capture_output=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(temporary_directory / "source", filter="data")
    run_uv("venv", "--python", sys.executable, "env", cwd=temporary_directory)
    run_uv("pip", "install", "--python", "env", "./source", cwd=temporary_directory)
    subprocess.run([temporary_directory / "env/bin/dagwire", "pack", entry, "-o", output], check=True)
