"""The operator's process, compared with that of `ExternalPythonOperator` in one Airflow process."""

import json
import os
import subprocess
import sys

import pytest
from msgspec import msgpack

from dagwire.pack.build import pack_entry_script
from harness.airflow import get_host_bin
from tests.support.inline_startup import build_inline_startup
from tests.support.peer import build_startup
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("airflow home").resolve()


@pytest.fixture(scope="module")
def results(home):
    host_python = get_host_bin("3.4.1") / "python"
    for name in ("dags", "project"):
        (home / name).mkdir()
    (home / "project/app.py").write_text(SCRIPTS.serve_bundle())
    pack_entry_script(home / "project/app.py", home / "app")
    subprocess.run([host_python, "-m", "venv", "--without-pip", home / "venv"], check=True)
    source = SCRIPTS.observe_processes(
        python=str(home / "venv/bin/python"),
        bundle=str(home / "app"),
        inline_frame=msgpack.encode(build_inline_startup()),
        bundle_frame=msgpack.encode(build_startup()),
    )
    (home / "observe.py").write_text(source)
    variables = {"AIRFLOW_HOME": str(home), "DAGWIRE_CACHE": str(home / "cache"), "DAGWIRE_PYTHON": sys.executable}
    variables["PYTHONPATH"] = "/inherited"
    subprocess.run([host_python, "observe.py"], env=os.environ | variables, cwd=home, check=True)
    return json.loads((home / "results.json").read_text())


@pytest.mark.parametrize("case", ["inherited", "explicit", "isolated"])
@pytest.mark.parametrize("name", ["cwd", "umask", "executable", "variables"])
def test_process_state_equals_the_stock_operators(results, case, name):
    stock_state, inline_state = results[case]
    assert inline_state[name] == stock_state[name]


@pytest.mark.parametrize("case", ["inherited", "explicit", "isolated"])
def test_search_path_equals_the_stock_operators_but_for_a_last_entry_with_msgspec(results, case):
    stock_state, inline_state = results[case]
    assert inline_state["paths"][:-1] == stock_state["paths"]


def test_early_start_builds_nothing(results):
    assert (results["starts_unbuilt_environment"], results["built_entries"]) == (False, [])


def test_early_process_is_reused_only_with_the_same_variables_directory_and_environment(results):
    assert results["reuses_early_process"] == [True, False, False, False]


def test_bundle_and_its_children_get_no_inherited_pythonpath(results):
    assert results["bundle"][0][1] == []


def test_bundle_and_its_children_get_an_explicit_pythonpath(results):
    assert results["bundle"][1] == ["/explicit", ["/explicit"]]


def test_dag_directory_comes_from_the_relative_path_then_sys_path_then_the_settings(results, home):
    assert results["dag_directories"] == [str(home / "dags"), str(home / "dags/team"), str(home)]
