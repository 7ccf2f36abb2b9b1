"""Hooks in an environment with both Airflow and dagwire installed, as on a developer's machine."""

import os
import subprocess
from pathlib import Path

import pytest

from harness.airflow import get_host_bin
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)

ENTRY_SOURCE = SCRIPTS.serve_hook_bundle()


def run_python(version, home, *arguments):
    command, environment = [get_host_bin(version) / "python", *arguments], os.environ | {"AIRFLOW_HOME": str(home)}
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout + process.stderr


@pytest.mark.parametrize(("version", "imported_in"), [("3.1.8", "top"), ("3.4.1", "body")])
def test_kit_serves_hooks_without_altering_the_installed_airflow(version, imported_in, tmp_path):
    run_python(version, tmp_path, Path(__file__).with_name("bundles") / "in_kit.py", imported_in)


def test_unpacked_script_supports_hooks_and_creates_no_airflow_home(tmp_path):
    (script := tmp_path / "app.py").write_text(ENTRY_SOURCE)
    options = "--var", "colour=teal", "--conn", "db=postgres://one"
    assert "Saw teal one" in run_python("3.1.8", tmp_path / "home", "-m", "dagwire", "run", script, *options)
    assert not (tmp_path / "home").exists()
