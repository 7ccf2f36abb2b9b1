"""The same functions under `ExternalPythonOperator` and `DagwireOperator`, in one run of `dag.test()`."""

import json
import os
import subprocess
import sys

import pytest

from harness.airflow import get_host_bin
from tests.support.scripts import Scripts

pytestmark = pytest.mark.long

SCRIPTS = Scripts(__file__)


@pytest.fixture(scope="module")
def airflow_home(tmp_path_factory):
    """An Airflow home directory in which the Dag has run, with the output in `output.log`."""
    home, bin_directory = tmp_path_factory.mktemp("parity"), get_host_bin("3.4.1")
    files = {
        "dags/parity.py": SCRIPTS.define_and_run_dag(),
        "config/airflow_local_settings.py": SCRIPTS.define_local_settings(),
    }
    for name, text in files.items():
        (home / name).parent.mkdir()
        (home / name).write_text(text)
    environment = os.environ | {
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "DAGWIRE_CACHE": str(home / "cache"),
        "PYTHON_WITHOUT_AIRFLOW": sys.executable,
    }
    with open(home / "output.log", "w") as output:
        for command in ([bin_directory / "airflow", "db", "migrate"], [bin_directory / "python", "dags/parity.py"]):
            subprocess.run(command, env=environment, cwd=home, stdout=output, stderr=output, check=True)
    return home


@pytest.fixture(scope="module")
def outcomes(airflow_home):
    return json.loads((airflow_home / "outcomes.json").read_text())


@pytest.mark.parametrize("key", ["classes", "detail"])
@pytest.mark.parametrize("kind", ["message", "no_message", "subprocess", "exit", "signal"])
def test_callback_gets_the_stock_exception(outcomes, kind, key):
    assert outcomes[f"dagwire_{kind}"][key] == outcomes[f"stock_{kind}"][key]


def test_exception_is_also_an_instance_of_its_own_class(outcomes):
    assert outcomes["dagwire_message"]["is_os_error"]


@pytest.mark.parametrize("key", ["duration", "moment", "array", "builtin", "log"])
def test_function_sees_the_stock_value(outcomes, key):
    assert outcomes["dagwire_values"][key] == outcomes["stock_values"][key]


def test_local_settings_load_before_the_function_runs(outcomes):
    assert [outcomes["stock_local_settings"], outcomes["dagwire_local_settings"]] == [True, True]


@pytest.mark.parametrize(
    ("message", "is_expected"),
    [
        ("'max' is the builtin in describe_values()", True),
        ("task 'dagwire_values' runs in the environment of python=", True),
        ("task 'dagwire_local_settings' runs in the environment of python=", False),
    ],
)
def test_log_reports_only_an_ambiguous_choice(airflow_home, message, is_expected):
    assert (message in (airflow_home / "output.log").read_text()) is is_expected
