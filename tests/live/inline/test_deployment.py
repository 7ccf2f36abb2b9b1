"""Inline tasks on one live Airflow per version: parity with the stock operators, additional features, and environments."""

import json
import subprocess

import psutil
import pytest

from harness.airflow import wait_until
from harness.pythons import NEWEST_VERSION
from harness.runs import Run, get_import_errors
from tests.live.inline.deployment import (
    IMPLEMENTATIONS,
    INDEX_PASSWORD,
    LOGICAL_DATE,
    SOURCE_DIRECTORY,
    commit_versioned_dags,
)

DAG_IDS = (
    "concurrent_builds proof_stock proof_dagwire versioned_stock versioned_dagwire features failed_build project locked"
)


@pytest.fixture(scope="module")
def finished_run(airflow):
    """A function that returns the finished run for a Dag id. All runs start concurrently."""
    runs = {dag_id: Run.trigger_dag(airflow, dag_id, {"size": 3}, LOGICAL_DATE) for dag_id in DAG_IDS.split()}
    return lambda dag_id: runs[dag_id].wait_until_finished()


@pytest.fixture(params=IMPLEMENTATIONS)
def proof_run(request, finished_run):
    return finished_run(f"proof_{request.param}")


@pytest.fixture(scope="module")
def features_run(finished_run):
    return finished_run("features")


def get_result(run, task_id, key="return_value"):
    assert run.get_task_states()[task_id] == "success", run.read_log(task_id)
    return run.get_xcom(task_id, key)


def rerun_tasks(runs, task_id, **options):
    """Clear `task_id` in each of `runs` with `options`, and return the results of the new tries."""
    for run in runs:
        run.clear_tasks(task_id, **options)
    return [get_result(run.wait_until_finished(), task_id) for run in runs]


def test_migrated_dag_uses_only_dagwire_operators(finished_run):
    operators = {instance["operator_name"] for instance in finished_run("proof_dagwire").get_task_instances()}
    assert operators == {
        "@task.dagwire",
        "@task.branch_dagwire",
        "DagwireOperator",
        "DagwireBranchOperator",
        "EmptyOperator",
    }


def test_states_are_equal_after_migration(finished_run):
    assert finished_run("proof_dagwire").get_task_states() == finished_run("proof_stock").get_task_states()


def test_xcoms_are_equal_after_migration(finished_run):
    assert finished_run("proof_dagwire").get_xcoms() == finished_run("proof_stock").get_xcoms()


def test_only_the_expected_tasks_fail_or_are_skipped(proof_run):
    assert {name: state for name, state in proof_run.get_task_states().items() if state != "success"} == {
        "raise_error": "failed",
        "after_error": "upstream_failed",
        "skip_on_return": "skipped",
        **{f"{name}_skipped": "skipped" for name in ("first", "second", "third", "fourth")},
    }


def test_tasks_return_the_expected_values(airflow, proof_run):
    host_version = subprocess.check_output([airflow.bin / "python", "-V"], text=True).split()[1].rpartition(".")[0]
    other_minor_version = int(NEWEST_VERSION.partition(".")[2])
    expected = {
        "extract_orders": {"amounts": [3, 4], "tariff": "2.0", "python": host_version},
        "use_other_python": [3 * other_minor_version, 4 * other_minor_version],
        "add_fee[1]": 4 * other_minor_version + 1,
        "import_modules": ["PYTHONPATH", "Dag directory", "PYTHONPATH Dag directory\n"],
        "format_literals": r"({404: 'not found'}, range(0, 3), datetime.time(5, 6), (1, 2), b'\xff')",
        "use_airflow": ["production", 14, {"size": 3}, "2026-03-07", "1.0"],
        "read_process_state": [str(airflow.home), airflow.environment["PATH"], str(airflow.dags)],
        "fail_first_try": "2",
        "classic_virtualenv": ["20260304", "1.0", LOGICAL_DATE, ["a", "1"]],
        "classic_external": ["2026-03-04", {"day": "2026-03-04"}],
    }
    xcoms = proof_run.get_xcoms()
    assert {name: xcoms.get((name, "return_value")) for name in expected} == expected


def test_failure_log_has_the_exception_message(proof_run):
    assert "the input is invalid" in proof_run.read_log("raise_error")


def test_cleared_task_that_a_branch_skipped_is_skipped_again(finished_run):
    run = finished_run("proof_dagwire")
    assert run.clear_tasks("first_skipped") == ["first_skipped"]
    assert run.wait_until_finished().get_task_states()["first_skipped"] == "skipped"


def test_cleared_run_of_a_git_bundle_uses_its_own_commit(airflow, finished_run):
    old_runs = [finished_run(f"versioned_{implementation}") for implementation in IMPLEMENTATIONS]
    assert [get_result(run, "report_versions") for run in old_runs] == [["body 1.0", "1.0", "1.0", "1"]] * 2

    commit_id = commit_versioned_dags(airflow.home / "repository", "2.0")
    wait_until(
        "the new commit to be parsed",
        lambda: all(airflow.api.get_resource(f"/dags/{run.dag_id}")["bundle_version"] == commit_id for run in old_runs),
    )
    new_runs = [Run.trigger_dag(airflow, run.dag_id) for run in old_runs]
    new_results = [get_result(run.wait_until_finished(), "report_versions") for run in new_runs]
    assert new_results == [["body 2.0", "2.0", "2.0", "1"]] * 2

    assert (
        rerun_tasks(old_runs, "report_versions", run_on_latest_version=False) == [["body 1.0", "1.0", "1.0", "2"]] * 2
    )


@pytest.mark.parametrize(
    ("task_id", "key", "expected"),
    [
        ("use_services", "ctx", ["use_services", 1]),
        ("use_services", "variable", "teal"),
        ("use_services", "connection", ["db.invalid", 5432, len("w4rehouse-pass")]),
        ("use_services", "tax", 3),
        ("use_services", "pushed", {"row_count": 7}),
        ("pull_in_coroutine", "return_value", {"row_count": 7}),
        ("use_context_objects", "return_value", ["(1, 2)", "2024-01-03"]),
        ("use_hook", "return_value", "http://builder:incorrect"),
        ("describe_frame", "return_value", ["DataFrame", "Int32", ["eu", "us"]]),
    ],
)
def test_feature_returns_the_expected_value(features_run, task_id, key, expected):
    assert get_result(features_run, task_id, key) == expected


def test_context_has_the_dag_run_without_airflow_in_the_environment(features_run):
    assert get_result(features_run, "use_services", "dag_run") == [features_run.run_id, {"size": 3}]


def test_log_records_keep_their_levels(features_run):
    levels = {record["event"]: record["level"] for record in features_run.read_log_records("use_services")}
    assert [levels["a warning record"], levels["an error record"]] == ["warning", "error"]


def test_connection_password_is_masked_in_the_log(features_run):
    assert "the password is ***" in features_run.read_log("use_services")


def test_timeout_fails_the_task_and_stops_the_body(airflow, features_run):
    assert features_run.get_task_states()["exceed_timeout"] == "failed"
    assert not psutil.pid_exists(int((airflow.home / "timeout.pid").read_text()))


def test_traceback_has_the_lines_of_the_dag_file(airflow, features_run):
    lines = (SOURCE_DIRECTORY / "deployed/features.py").read_text().splitlines()
    expected = [lines.index(line) + 1 for line in ("        return divide_by_zero(1)", "    return amount / 0")]
    frames = [
        frame
        for record in features_run.read_log_records("raise_in_helper")
        for exception in record.get("error_detail") or []
        for frame in exception["frames"]
    ]
    assert [frame["lineno"] for frame in frames if frame["filename"] == str(airflow.dags / "features.py")][
        :2
    ] == expected


def test_concurrent_first_tasks_cause_one_build(finished_run):
    run = finished_run("concurrent_builds")
    assert run.state == "success", run.read_log("locate_package")
    assert len({tuple(run.get_xcom("locate_package", map_index=index)) for index in range(4)}) == 1
    assert run.read_log("locate_package").count("Building an environment") == 1


def test_failed_build_logs_the_message_of_uv(finished_run):
    assert "dagwire-test-late was not found" in finished_run("failed_build").read_log("import_late_package", 1)


def test_failed_build_succeeds_on_retry(finished_run):
    assert get_result(finished_run("failed_build"), "import_late_package") == "1.0"


def test_project_edit_applies_to_the_next_task_without_an_installation(airflow, finished_run):
    run = finished_run("project")
    revision, dependency_version, *installation = get_result(run, "read_project")
    assert [revision, dependency_version] == [1, "3.0"]
    (airflow.home / "sales/src/sales/__init__.py").write_text("REVISION = 2\n")
    assert rerun_tasks([run], "read_project") == [[2, "3.0", *installation]]


def test_locked_and_synced_environment_runs_without_its_index(finished_run):
    assert get_result(finished_run("locked"), "read_locked_version") == "1.0"


def test_index_password_is_in_no_log_cache_file_or_lock_file(airflow, finished_run):
    dag_ids = [finished_run(dag_id).dag_id for dag_id in DAG_IDS.split() if not dag_id.endswith("_stock")]
    directories = [
        airflow.home / "dagwire-cache",
        airflow.dags,
        *(airflow.home / f"logs/dag_id={dag_id}" for dag_id in dag_ids),
    ]
    paths = [path for directory in directories for path in directory.rglob("*") if path.is_file()]
    assert any(path.name == "dagwire_test_tariff.py" for path in paths)
    paths += airflow.home.glob("*.log")
    assert [path for path in paths if INDEX_PASSWORD.encode() in path.read_bytes()] == []


@pytest.mark.parametrize("dag_id", ["proof_dagwire", "locked"])
def test_index_password_is_in_no_rendered_field(finished_run, dag_id):
    run = finished_run(dag_id)
    # Airflow 3.1 omits the rendered fields from a list of task instances.
    paths = [f"{run.path}/taskInstances/{name}" for name in run.get_task_states() if "[" not in name]
    rendered_fields = json.dumps([run.api.get_resource(path)["rendered_fields"] for path in paths])
    assert "dagwire-test-" in rendered_fields
    assert INDEX_PASSWORD not in rendered_fields


def test_no_dag_file_has_an_import_error(airflow, finished_run):
    assert get_import_errors(airflow) == {}
