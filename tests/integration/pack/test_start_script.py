"""start.sh, which forwards every environment variable and starts one build even if the file is replaced concurrently."""

import os
import shlex
import shutil
import subprocess
import sys

import pytest

from dagwire.bundle_format import HEAD_SIZE
from dagwire.pack.build import pack_entry_script
from harness.airflow import ROOT
from harness.pythons import ensure_other_python
from tests.integration.pack.conftest import ENTRY, write_tree
from tests.support.packed import build_code_startup, run_code
from tests.support.peer import run_bundle
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
SPECIAL_NAME_VARIABLES = {
    "AIRFLOW_VAR_ETL/MODE": "full",
    "AIRFLOW_VAR_ETL:MODE": "two\nlines=2",
    "AIRFLOW_VAR_GRÖSSE": "groß",
    "1ST": "",
    "A B'$(false)": "text",
    "IFS": "x",
}
READ_ENVIRONMENT = SCRIPTS.read_environment()


@pytest.fixture(scope="module")
def other_version_bundle(tmp_path_factory):
    directory = write_tree(tmp_path_factory.mktemp("other") / "project", {"app.py": ENTRY, "helper.py": "VALUE = 2"})
    pack_entry_script(directory / "app.py", directory.parent / "app", python=ensure_other_python()[0])
    return directory.parent / "app"


def write_wrapper(path, commands):
    """Write a script for DAGWIRE_PYTHON that runs `commands` after the shell has read the bundle, and before Python."""
    path.write_text(f"#!/bin/bash\n{commands}\n")
    path.chmod(0o755)
    return str(path)


def get_python_variable(version):
    return "DAGWIRE_PYTHON_" + version.replace(".", "_")


@pytest.mark.parametrize("shell", ["/bin/sh", "/bin/bash"])
def test_variables_of_any_name_and_size_are_forwarded_to_the_task(minimal_bundle, cache_directory, shell):
    variables = SPECIAL_NAME_VARIABLES | {f"AIRFLOW_CONN_GCP-{index}": "k" * 2400 for index in range(20)}
    variables |= {f"LARGE.{index}": "v" * 100_000 for index in range(10)}
    if shell == "/bin/bash":
        del variables["IFS"]
    received = run_bundle([shell, str(minimal_bundle)], build_code_startup(READ_ENVIRONMENT), env=variables).result
    assert {name: received.get(name) for name in variables} == variables


def test_passing_variables_needs_no_external_program_and_leaks_no_process_descriptor_or_value(
    minimal_bundle, cache_directory
):
    code = SCRIPTS.collect_process_state()
    variables = {"A-B": "hunter2", "PATH": "/nowhere", "DAGWIRE_PYTHON": sys.executable}
    value, children, targets, command_line = run_code(minimal_bundle, code, env=variables).result
    assert value == "hunter2"
    assert children == ""
    assert str(minimal_bundle) not in targets
    assert "hunter2" not in command_line
    assert b"hunter2".hex() not in command_line


def test_an_interpreter_wrapper_can_set_variables(minimal_bundle, cache_directory, tmp_path):
    wrapper = write_wrapper(tmp_path / "python", f'MODE=wrapped {sys.executable} "$@"; exit')
    variables = {"A-B": "preserved", "MODE": "original", "DAGWIRE_PYTHON": wrapper}
    received = run_code(minimal_bundle, READ_ENVIRONMENT, env=variables).result
    assert received["A-B"] == "preserved"
    assert received["MODE"] == "wrapped"


def test_a_bundle_replaced_by_a_build_for_another_python_starts_that_build(
    minimal_bundle, other_version_bundle, cache_directory, tmp_path
):
    bundle, replacement = shutil.copy(minimal_bundle, tmp_path), shutil.copy(other_version_bundle, tmp_path / "next")
    version, python = ensure_other_python()
    wrapper = write_wrapper(tmp_path / "python", f'mv {replacement} {bundle}; exec {sys.executable} "$@"')
    variables = {"DAGWIRE_PYTHON": wrapper, get_python_variable(version): python, "A/B": "preserved"}
    code = SCRIPTS.get_build_and_version()
    assert run_code(bundle, code, env=variables).result == [2, version, "preserved"]


@pytest.mark.parametrize("descriptor", [3, 9])
def test_a_descriptor_from_the_host_is_used_instead_of_the_path(minimal_bundle, cache_directory, tmp_path, descriptor):
    path = tmp_path / "replaced"
    path.write_text("not a bundle")
    script = minimal_bundle.read_bytes()[:HEAD_SIZE].partition(b"\0")[0].decode()
    script = f"exec {descriptor}<{shlex.quote(str(minimal_bundle))}\n_dw_descriptor={descriptor}\n{script}"
    code = SCRIPTS.get_build_and_bundle_path()
    transcript = run_bundle(["/bin/sh", "-c", script, str(path)], build_code_startup(code), env={"A/B": "preserved"})
    assert transcript.result == [1, os.fspath(path), "preserved"]


@pytest.mark.old_release
def test_an_earlier_releases_start_script_starts_a_replacement_bundle(minimal_bundle, cache_directory):
    command = ["git", "show", "b47a051:src/dagwire/pack/boot/start.sh"]
    script = subprocess.check_output(command, cwd=ROOT, text=True).replace("@HEAD_SIZE@", str(HEAD_SIZE))
    script = script.replace("@SUFFIX@", "3_0")
    variables = {"DAGWIRE_PYTHON": sys.executable, "A-B": "preserved"}
    received = run_bundle(
        ["/bin/sh", "-c", script, str(minimal_bundle)], build_code_startup(READ_ENVIRONMENT), env=variables
    )
    assert received.result["A-B"] == "preserved"
    assert "_DAGWIRE_ENVIRON" not in received.result
