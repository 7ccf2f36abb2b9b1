"""A stub that would silently lose an option is an import error, in an Airflow that has dagwire installed."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from dagwire.pack.build import pack_entry_script
from harness.airflow import COORDINATORS, get_host_bin
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
SOURCES = Path(__file__).with_name("stub_policy")
PYTHON = get_host_bin("3.4.1") / "python"
VALID_CASES = ["plain", "repeated", "equal_default", "callback", "other_queue", "other_sdk"]
VALID_CASES += ["typed_default", "outlet_reference", "lineage_outlet"]
EXPECTED_ERRORS = {
    "execution_timeout": "would lose `execution_timeout`. Give it to the TaskHandler too and pack again",
    "default_args": "would lose `execution_timeout`",
    "mapped": "would lose `execution_timeout`",
    "policy": "would lose `execution_timeout`",
    "routed_queue": "would lose `execution_timeout`",
    "no_bundle": "has handlers for this Dag",
    "longer_timeout": "its TaskHandler has execution_timeout=600",
    "params": "would lose `params`",
    "dag_params": "would lose `params`",
    "fewer_params": "lacks the params ['b']",
    "other_param_default": "lacks the params ['a'] or has other defaults",
    "do_xcom_push": "would lose `do_xcom_push`",
    "pushing_handler": "its TaskHandler has do_xcom_push=True",
    "outlets": "would lose `outlets`",
    "other_outlet": "lacks the outlet Asset(name='sales', uri='sales')",
    **dict.fromkeys(
        ["other_outlet_name", "other_outlet_uri", "outlet_alias"],
        "lacks the outlet Asset(name='sales', uri='s3://b/sales')",
    ),
    "run_as_user": "would lose `run_as_user`. Use @task.dagwire",
    "pre_execute": "would lose `pre_execute`",
    "default": "the handler's default for 'top' applies. Pass 'top' in the call",
    "renamed_default": "the handler's default for 'top' applies. Pass 'limit' in the call",
}


@pytest.fixture(scope="module")
def import_errors(tmp_path_factory):
    """The import error by case name, which is None for a valid case."""
    home = tmp_path_factory.mktemp("stub_policy")
    pack_entry_script(SOURCES / "handlers.py", home / "dags/handlers")
    (home / "dags/team").mkdir()
    for case in [*VALID_CASES, *EXPECTED_ERRORS]:
        source = "# airflow\n" + SCRIPTS.build_case_dag(case=case)  # Airflow skips a file without that word
        (home / f"dags/team/{case}.py").write_text(source)
    environment = os.environ | {
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__SDK__COORDINATORS": json.dumps(COORDINATORS),
        "AIRFLOW__SDK__QUEUE_TO_COORDINATOR": '{"dagwire": "dagwire", "executables": "dagwire"}',
        "DAGWIRE_CACHE": str(home / "cache"),
    }
    command = [PYTHON, "-B", SOURCES / "stubs_dag.py", home / "dags"]
    return json.loads(subprocess.check_output(command, env=environment, text=True).splitlines()[-1])


@pytest.mark.parametrize("case", VALID_CASES)
def test_stub_without_unsupported_options_has_no_import_error(import_errors, case):
    assert import_errors[case] is None


@pytest.mark.parametrize("case", EXPECTED_ERRORS)
def test_unsupported_stub_option_causes_an_import_error(import_errors, case):
    assert f"the stub 'score' of Dag {case!r}" in import_errors[case]
    assert EXPECTED_ERRORS[case] in import_errors[case]


def test_dag_without_stubs_imports_no_validation_module(tmp_path):
    (tmp_path / "stock.py").write_text(SCRIPTS.define_stock_dag())
    script = SCRIPTS.print_loaded_modules()
    environment = os.environ | {"AIRFLOW_HOME": str(tmp_path / "home")}
    output = subprocess.check_output([PYTHON, "-c", script, tmp_path / "stock.py"], env=environment, text=True)
    assert set(output.splitlines()[-1].split()) - {"dagwire.version", "dagwire.airflow.provider"} == {
        "dagwire.airflow",
        "dagwire.airflow.adapter",
        "dagwire.airflow.adapter.forks",
        "dagwire.airflow.policy",
        "dagwire.airflow.worker_preload",
    }
