"""The operator's options and outcomes, compared with the stock operators on the oldest and the newest Airflow."""

import json
import os
import re
import shutil
import subprocess

import pytest

from dagwire.pack.build import pack_entry_script
from harness.airflow import ROOT, get_host_bin
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
CHECKS_PATH = ROOT / "tests/support/in_airflow/check_operator_options.py"


@pytest.fixture(scope="module")
def bundle_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dags")
    (directory / "project").mkdir()
    (directory / "project/arithmetic.py").write_text(SCRIPTS.define_handler())
    (directory / "project/app.py").write_text(SCRIPTS.serve_bundle())
    pack_entry_script(directory / "project/app.py", directory / "app")
    return directory


@pytest.fixture(scope="module", params=["3.1.8", "3.4.1"])
def check_errors(request, bundle_directory, tmp_path_factory):
    home = tmp_path_factory.mktemp("airflow")
    command = [get_host_bin(request.param) / "python", CHECKS_PATH, bundle_directory]
    environment = os.environ | {"AIRFLOW_HOME": str(home), "DAGWIRE_CACHE": str(home / "cache")}
    return json.loads(subprocess.check_output(command, env=environment, text=True).splitlines()[-1])


@pytest.mark.parametrize("name", re.findall(r"^def check_(\w+)", CHECKS_PATH.read_text(), re.MULTILINE))
def test_operator_check_passes(check_errors, name):
    error = check_errors[f"check_{name}"]
    assert error is None, error


@pytest.mark.long
def test_task_states_equal_those_of_external_python(tmp_path):
    (tmp_path / "dags").mkdir()
    dag_path = shutil.copy(CHECKS_PATH.with_name("compare_outcomes.py"), tmp_path / "dags")
    environment = os.environ | {"AIRFLOW_HOME": str(tmp_path), "AIRFLOW__CORE__LOAD_EXAMPLES": "False"}
    subprocess.run([get_host_bin("3.4.1") / "airflow", "db", "migrate"], env=environment, check=True)
    output = subprocess.check_output([get_host_bin("3.4.1") / "python", dag_path], env=environment, text=True)
    states = json.loads(next(line for line in output.splitlines() if line.startswith('{"')))
    actual, expected = (
        {task_id.removeprefix(prefix): state for task_id, state in states.items() if task_id.startswith(prefix)}
        for prefix in ("dagwire.", "stock.")
    )
    assert actual == expected
    assert set(expected.values()) == {"success", "skipped", "failed"}
