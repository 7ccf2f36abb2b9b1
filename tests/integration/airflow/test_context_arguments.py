"""The arguments and context values of inline tasks and handlers, under `dag.test()` and beside stock tasks."""

import json
import os
import subprocess
import sys
import sysconfig
import venv

import pytest

from dagwire.pack.build import pack_entry_script
from harness.airflow import get_host_bin
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)


@pytest.fixture(scope="module")
def task_results(tmp_path_factory):
    home, bin_directory = tmp_path_factory.mktemp("airflow"), get_host_bin("3.4.1")
    (home / "project").mkdir()
    (home / "project/app.py").write_text(SCRIPTS.serve_bundle(SITE_PACKAGES=sysconfig.get_path("purelib")))
    pack_entry_script(home / "project/app.py", home / "dags/app")
    venv.create(home / "plain", symlinks=True)
    source = SCRIPTS.define_and_run_dags(PLAIN_PYTHON=str(home / "plain/bin/python"), PENDULUM_PYTHON=sys.executable)
    (home / "dags/arguments.py").write_text(source)
    settings = {"AIRFLOW_HOME": str(home), "AIRFLOW__CORE__LOAD_EXAMPLES": "False", "DAGWIRE_CACHE": str(home / "c")}
    for command in ([bin_directory / "airflow", "db", "migrate"], [bin_directory / "python", "dags/arguments.py"]):
        subprocess.run(command, env=os.environ | settings, cwd=home, check=True)
    return json.loads((home / "results.json").read_text())


TEMPLATES = {"day": "2024-01-02"}
TIMESTAMP = "2024-01-02T00:00:00+00:00"


@pytest.mark.parametrize("operator", ["stock", "inline"])
@pytest.mark.parametrize(
    ("function", "expected"),
    [
        ("bind_parameters", repr([None, 3, (4,), "mine", TIMESTAMP, "local", "a", "2024-01-02", 5, TEMPLATES, "20240102", []])),
        ("omit_unknown_names", repr(["mine", (1, 2), "2024-01-02", None, TEMPLATES])),
        ("read_dates", ["2024-01-02T09:00:00+09:00", "UTC", None]),
    ],
    ids=["parameter kinds", "unknown names", "dates"],
)  # fmt: skip
def test_inline_and_stock_tasks_get_equal_arguments(task_results, operator, function, expected):
    assert task_results[f"{operator}_{function}"] == expected


@pytest.mark.parametrize("operator", ["stock", "inline"])
def test_positional_argument_for_a_context_key_is_rejected(task_results, operator):
    assert "reserved" in task_results[f"{operator}_take_reserved_name"]


def test_kwargs_can_be_printed_copied_and_returned_without_the_objects(task_results):
    assert {"ds", "inlets", "params", "ti", "dag_run", "var"} & task_results["return_kwargs"].keys() == {"ds", "inlets", "params"}  # fmt: skip


def test_object_has_airflows_class_in_an_environment_with_airflow(task_results):
    assert task_results["return_asset"]["is_asset"] is True


def test_object_can_be_returned_from_an_environment_with_airflow(task_results):
    assert task_results["return_asset"]["asset"].startswith("Asset(name='sales'")


def test_returned_object_is_rejected_in_an_environment_without_airflow(task_results):
    assert "the return value holds Airflow's DagRun" in task_results["return_object"]


@pytest.mark.parametrize(
    ("name", "expected"),
    {
        "ctx": [7, "use_objects", "eu"],
        "ti": ["use_objects", 1, "(1, 2)", "upstream"],
        "lookalike": "os",
        "dag_run": [{"limit": 5}, "manual", "manual", TIMESTAMP],
        "macros": ["2024-01-03", 2, 2],
        "definitions": ["arguments", ["up"], {"limit": 5}],
        "assets": ["sales", {"owner": "ops"}, 0],
        "secrets": ["eu", "default", "store.invalid"],
        "date_type": "datetime",
        "child_conf": {"limit": 5},
        "missing_attribute": "AttributeError: 'RuntimeTaskInstance' object has no attribute 'absent'",
        "private_attribute": "AttributeError: '_cached_template_context' of Airflow's RuntimeTaskInstance is private, so a task cannot read it",
    }.items(),
)  # fmt: skip
def test_airflows_objects_work_in_an_environment_without_airflow(task_results, name, expected):
    assert task_results["use_objects"][name] == expected


def test_request_from_a_child_process_is_rejected(task_results):
    assert task_results["use_objects"]["child_error"].startswith("UsageError")


def test_outlet_events_are_modified_in_airflow(task_results):
    assert task_results["events"] == [{"rows": 7}, [{"via": "alias"}]]


def test_handler_gets_the_context_keys_that_its_declaration_omits(task_results):
    assert task_results["read_named_keys"] == [TIMESTAMP, "2024-01-02", "local", None]


def test_unannotated_date_of_a_handler_is_a_pendulum_value(task_results):
    assert task_results["read_date"] == 9


def test_handler_gets_the_context_in_kwargs(task_results):
    assert task_results["read_kwargs"] == ["2024-01-02", TEMPLATES, 2, "read_kwargs"]


def test_annotated_kwargs_of_a_handler_get_only_the_arguments(task_results):
    assert task_results["sum_scores"] == 3


def test_natively_rendered_number_is_text_for_a_str_parameter(task_results):
    assert task_results["read_text"] == ["4417", ["12", "1.10", "12.10", "+12"], 3, {"query": '{"a": 1}'}]
