"""Airflow's own API and settings inside a task's process, and that process's log, under `dag.test()`."""

import json
import os
import re
import subprocess

import pytest

from dagwire.pack.build import pack_entry_script
from harness.airflow import AIRFLOW_BIN, get_host_bin
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)


@pytest.fixture(scope="module")
def airflow_home(tmp_path_factory):
    """An Airflow home directory in which the Dag has run, with the output in `output.log`."""
    home, bin_directory = tmp_path_factory.mktemp("airflow home"), get_host_bin("3.4.1")
    files = {
        "project/app.py": SCRIPTS.serve_configuration_bundle(),
        "dags/inline.py": SCRIPTS.define_and_run_dag(),
        "plugins/plugin_module.py": "VALUE = 7",
        "airflow.cfg": "[core]\nload_examples = False\n[database]\nmax_db_retries = 66\n"
        "[myteam]\nschema = 100%% production\nregion = from the file\ntable = from the file\n",
    }
    for name, text in files.items():
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).write_text(text)
    pack_entry_script(home / "project/app.py", home / "dags/app")
    environment = os.environ | {
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__MYTEAM__REGION": "north",
        "AIRFLOW__DATABASE__MAX_DB_RETRIES": "77",
        "AIRFLOW_CONN_SHOP": "postgres://shop-host",
        "DAGWIRE_CACHE": str(home / "cache"),
        "AIRFLOW_SITE_PACKAGES": str(next(AIRFLOW_BIN.parent.glob("lib/*/site-packages"))),
    }
    with open(home / "output.log", "w") as output:
        for command in ([bin_directory / "airflow", "db", "migrate"], [bin_directory / "python", "dags/inline.py"]):
            subprocess.run(command, env=environment, cwd=home, stdout=output, stderr=output, check=True)
    return home


@pytest.fixture(scope="module")
def task_results(airflow_home):
    assert (airflow_home / "results.json").exists(), (airflow_home / "output.log").read_text()
    return json.loads((airflow_home / "results.json").read_text())


@pytest.mark.parametrize(
    ("key", "expected_value"),
    [
        ("variables", ["teal", "teal", "default"]),
        ("host", "shop-host"),
        ("options", ["100% production", "north", "staging"]),
        ("xcom", "{'rows': (1, 2)}"),
        ("task_id", "use_airflow"),
        ("plugin", 7),
    ],
)
def test_airflow_in_an_inline_task_uses_the_deployment(task_results, key, expected_value):
    assert task_results["use_airflow"][key] == expected_value


def test_airflow_in_a_bundle_reads_the_worker_options_except_those_of_the_database(task_results):
    assert task_results["read_bundle_options"] == ["from the handler", "100% production", "north", "staging", "3"]


def test_inline_task_logs_at_the_worker_level(airflow_home):
    messages = re.findall(r"(?:visible|hidden) \w+ (?:record|line)", (airflow_home / "output.log").read_text())
    assert set(messages) == {"visible info record", "visible printed line"}


def test_inline_task_can_lower_the_level_with_basic_config(task_results):
    assert task_results["enable_debug_level"] is True
