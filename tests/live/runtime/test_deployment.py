"""A dedicated Airflow whose airflow.cfg changes defaults and sets backends. Each task has a stock equivalent."""

import json
import shutil
import sqlite3
from datetime import UTC, datetime
from pathlib import Path

import pytest

from dagwire.pack.build import pack_entry_script
from harness.airflow import Airflow, wait_until
from harness.runs import Run, wait_for_dag
from tests.live.operator.deployment import is_in_backend
from tests.support.coordinators import DAGWIRE_COORDINATOR, STOCK_COORDINATOR, build_airflow_options
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
pytestmark = pytest.mark.long_under(STOCK_COORDINATOR)

DAG_IDS = ("native", "stock", "stubs", "safeguards", "stock_safeguards")
DEPLOYED_DIRECTORY = Path(__file__).with_name("deployed")
AIRFLOW_CONFIG = """
[core]
default_timezone = America/New_York
default_task_retries = 1
default_task_retry_delay = 1
default_task_weight_rule = absolute
default_task_execution_timeout = 8
dag_run_conf_overrides_params = False
max_map_length = 5
xcom_backend = airflow.providers.common.io.xcom.backend.XComObjectStorageBackend
[operators]
default_owner = team
[sensors]
default_timeout = 1
[scheduler]
batch_asset_events = True
create_cron_data_intervals = True
[state_store]
clear_on_success = True
[workers]
execution_api_retry_wait_max = 1
secrets_backend = airflow.secrets.local_filesystem.LocalFilesystemBackend
secrets_backend_kwargs = {{"variables_file_path": "{home}/variables.json"}}
state_store_backend = airflow.providers.common.io.state_store.backend.StateStoreObjectStorageBackend
[common.io]
xcom_objectstorage_path = file://{home}/xcoms
xcom_objectstorage_threshold = 100
state_store_objectstorage_path = file://{home}/state
"""
OLD_BUILD = SCRIPTS.serve_old_build()


@pytest.fixture(scope="module")
def configured_airflow(tmp_path_factory, coordinator):
    home = tmp_path_factory.mktemp("deployed")
    (home / "airflow.cfg").write_text(AIRFLOW_CONFIG.format(home=home))
    (home / "variables.json").write_text(json.dumps({"colour": "from the backend", "surrogate": "caf\udce9"}))
    settings = {"AIRFLOW__API_AUTH__JWT_SECRET": "made-up" * 10, "AIRFLOW__CORE__FERNET_KEY": ""}
    airflow = Airflow(home, **build_airflow_options(coordinator, settings))
    pack_entry_script(DEPLOYED_DIRECTORY / "native.py", airflow.dags / "native")
    pack_entry_script(DEPLOYED_DIRECTORY / "safeguards.py", airflow.dags / "safeguards")
    for name in ("stock.py", "stock_safeguards.py"):
        shutil.copy(DEPLOYED_DIRECTORY / name, airflow.dags)
    shutil.copytree(DEPLOYED_DIRECTORY / "plugins", home / "plugins")
    with airflow:
        airflow.api.send_request("POST", "/variables", {"key": "colour", "value": "stale"})
        yield airflow


@pytest.fixture(scope="module")
def finished_runs(configured_airflow):
    runs = [Run.trigger_dag(configured_airflow, dag_id, conf={"n": 2}) for dag_id in DAG_IDS]
    return {run.dag_id: run.wait_until_finished() for run in runs}


def test_schedules_use_the_deployments_settings(configured_airflow):
    def get_future_schedule(dag_id):
        details = configured_airflow.api.get_resource(f"/dags/{dag_id}/details")
        names = ("timezone", "owners", "next_dagrun_run_after", "next_dagrun_data_interval_start", "timetable_summary")
        is_future = datetime.fromisoformat(details["next_dagrun_run_after"]) > datetime.now(UTC)
        return {name: details[name] for name in names} if is_future else None

    def wait_for_schedule(dag_id):
        """Return the schedule once the scheduler has created the last interval's run, which advances the next run."""
        wait_for_dag(configured_airflow, dag_id)
        return wait_until(f"the scheduled run of {dag_id}", lambda: get_future_schedule(dag_id))

    schedule = wait_for_schedule("native")
    assert schedule == wait_for_schedule("stock")
    assert schedule["timezone"] == "America/New_York"
    with sqlite3.connect(configured_airflow.home / "airflow.db") as database:
        serialized_dags = dict(
            database.execute("select dag_id, data from serialized_dag where dag_id like '%on_asset'")
        )
    dagwire_timetable, stock_timetable = (
        json.loads(serialized_dags[f"{implementation}_on_asset"])["dag"]["timetable"]
        for implementation in ("native", "stock")
    )
    assert dagwire_timetable == stock_timetable
    assert dagwire_timetable["__var"]["batch_asset_events"]


def test_tasks_use_the_deployments_defaults(finished_runs):
    def get_final_states(run):
        fields = ("task_id", "map_index", "state", "try_number", "max_tries", "priority_weight")
        return sorted([instance[name] for name in fields] for instance in run.get_task_instances())

    dagwire_run, stock_run = finished_runs["native"], finished_runs["stock"]
    assert get_final_states(dagwire_run) == get_final_states(stock_run)
    assert [dagwire_run.get_task_states()[name] for name in ("too_slow", "never_fail", "g.one_failed")] == [
        "failed",
        "failed",
        "skipped",
    ]
    for name, value in {"param": 1, "retried": 1}.items():
        assert dagwire_run.get_xcom(name) == stock_run.get_xcom(name) == value


@pytest.mark.parametrize(
    ("name", "stock_value", "setting"),
    [
        ("large", 500, "[core] xcom_backend"),
        ("variable", "from the backend", "[workers] secrets_backend"),
        ("state", 7, "[workers] state_store_backend"),
    ],
)
def test_a_call_uses_the_configured_backend_or_fails_with_the_setting_name(
    finished_runs, coordinator, name, stock_value, setting
):
    run = finished_runs["stubs"]
    assert run.get_xcom(f"stock_{name}") == stock_value
    if coordinator == DAGWIRE_COORDINATOR:
        assert run.get_task_states()[f"handler_{name}"] == "success", run.read_log(f"handler_{name}")
        assert run.get_xcom(f"handler_{name}") == stock_value
    else:
        assert run.get_task_states()[f"handler_{name}"] == "failed"
        assert setting in run.read_log(f"handler_{name}")


def test_handlers_that_need_no_backend_succeed(finished_runs):
    assert [finished_runs["stubs"].get_xcom(f"handler_{name}") for name in ("small", "grouped")] == ["x", [1, 2]]


@pytest.mark.parametrize(
    ("name", "state", "message"),
    [
        ("swapped", "failed", "has different positions"),
        ("mapped[0]", "failed", "no arguments for a stub that is mapped"),
        ("param", "failed", "params= on the TaskHandler"),
        ("long_list", "success", "[core] max_map_length"),
    ],
)
def test_a_handler_reports_an_unsupported_stub(finished_runs, name, state, message):
    run = finished_runs["stubs"]
    assert run.get_task_states()[f"handler_{name}"] == state
    assert message in run.read_log(f"handler_{name.partition('[')[0]}")


def test_task_has_no_database_url_and_is_non_dumpable(finished_runs):
    expected = ["airflow-db-not-allowed:///", 0]
    assert (
        finished_runs["safeguards"].get_xcom("isolation")
        == finished_runs["stock_safeguards"].get_xcom("isolation")
        == expected
    )


def test_result_above_the_threshold_is_stored_in_the_backend_or_fails(finished_runs, coordinator):
    run = finished_runs["safeguards"]
    assert is_in_backend(finished_runs["stock_safeguards"].get_xcom("large"))
    if coordinator == DAGWIRE_COORDINATOR:
        assert is_in_backend(run.get_xcom("large"))
        assert run.get_xcom("length") == 500
    else:
        assert run.get_task_states()["large"] == "failed"
        assert "[core] xcom_backend" in run.read_log("large")


def test_trigger_link_is_stored_in_the_database(finished_runs, configured_airflow):
    for dag_id in ("safeguards", "stock_safeguards"):
        link = finished_runs[dag_id].get_xcom("trigger", "_link_TriggerDagRunLink")
        assert link == f"{configured_airflow.url}/dags/triggered/runs/{dag_id}{'x' * 60}"


def test_branch_skips_like_a_stock_branch_and_stores_its_choice(finished_runs):
    run, stock_run = finished_runs["safeguards"], finished_runs["stock_safeguards"]
    assert run.get_xcom("branch", "skipmixin_key") == stock_run.get_xcom("branch", "skipmixin_key")
    assert run.get_task_states()["rejected"] == stock_run.get_task_states()["rejected"] == "skipped"
    assert run.get_xcom("branch") == "chosen"


def test_relay_reports_only_a_missing_key_as_not_found(finished_runs, coordinator):
    """Airflow's own lookup hides the 503. Under Airflow's coordinator, the secrets backend fails every lookup."""
    run, stock_run = finished_runs["safeguards"], finished_runs["stock_safeguards"]
    assert stock_run.get_xcom("unavailable") == "default"
    if coordinator == DAGWIRE_COORDINATOR:
        assert run.get_xcom("unavailable") == stock_run.get_xcom("operator_unavailable") == [503, 503, "default"]
        assert run.get_task_states()["surrogate"] == "failed"
        assert "GetVariable for 'surrogate'" in run.read_log("surrogate")
    else:
        assert [run.get_task_states()[task_id] for task_id in ("unavailable", "surrogate")] == ["failed", "failed"]


def test_state_is_cleared_after_the_success_callback(finished_runs, configured_airflow, coordinator):
    for dag_id in ("stock_safeguards", "safeguards") if coordinator == DAGWIRE_COORDINATOR else ("stock_safeguards",):
        (directory,) = (configured_airflow.home / "state" / dag_id).glob("*/stateful/-1")
        wait_until("the success callback", (configured_airflow.home / f"callback-{dag_id}").exists, 30)
        wait_until("the state to be cleared", lambda directory=directory: not any(directory.iterdir()), 30)


def test_second_build_in_a_subdirectory_does_not_run(configured_airflow, finished_runs, tmp_path):
    (entry := tmp_path / "old.py").write_text(OLD_BUILD)
    pack_entry_script(entry, configured_airflow.dags / "archive/native")
    try:
        run = Run.trigger_dag(configured_airflow, "user").wait_until_finished()
    finally:
        shutil.rmtree(configured_airflow.dags / "archive")
    assert run.get_task_states() == {"stock": "success", "native": "failed"}
    assert "archive/native" in run.read_log("native")


def test_a_backup_copy_of_a_bundle_does_not_run(configured_airflow, finished_runs, coordinator):
    (configured_airflow.dags / "native").rename(configured_airflow.dags / "native.bak")
    try:
        run = Run.trigger_dag(configured_airflow, "user").wait_until_finished()
    finally:
        (configured_airflow.dags / "native.bak").rename(configured_airflow.dags / "native")
    assert run.get_task_states() == {"stock": "success", "native": "failed"}
    # dagwire's coordinator never selects the copy. Airflow's coordinator starts it, and the bundle refuses to run.
    assert ("no bundle in" if coordinator == DAGWIRE_COORDINATOR else "native.bak") in run.read_log("native")


def test_loop_is_rejected_under_a_legacy_xcom_backend_and_the_relay_starts_a_new_interpreter(
    configured_airflow, finished_runs, coordinator
):
    """Check two behaviours in one test, because both need a worker restart with other settings."""
    settings = {
        "AIRFLOW__CORE__XCOM_BACKEND": "legacy_backend.LegacyBackend",
        "AIRFLOW__CORE__EXECUTE_TASKS_NEW_PYTHON_INTERPRETER": "True",
        "PYTHONPATH": str(DEPLOYED_DIRECTORY / "backends"),
    }
    configured_airflow.stop_service("scheduler")
    configured_airflow.start_service("scheduler", settings=settings)
    runs = [Run.trigger_dag(configured_airflow, dag_id) for dag_id in ("looping", "stock_looping", "user")]
    run, stock_run, user_run = (started_run.wait_until_finished() for started_run in runs)
    assert (
        run.get_task_states()["before"]
        == stock_run.get_task_states()["before"]
        == run.state
        == stock_run.state
        == "failed"
    )
    assert "uses a loop" in stock_run.read_log("before")
    assert "[core] xcom_backend" in run.read_log("before")
    assert user_run.get_xcom("stock")["is_new_interpreter"]
    if coordinator == DAGWIRE_COORDINATOR:
        assert "uses a loop" in run.read_log("before")
        assert user_run.get_xcom("native") == user_run.get_xcom("stock")


def test_a_task_does_not_run_as_the_workers_user_where_a_stock_task_would_not(
    configured_airflow, finished_runs, tmp_path
):
    # The machine may have no sudo, so this fake records the requested user.
    (tmp_path / "sudo").write_text(f'#!/bin/sh\necho "$4" > {tmp_path}/requested_user\nshift 4\nexec "$@"\n')
    (tmp_path / "sudo").chmod(0o755)
    configured_airflow.stop_service("scheduler")
    path = f"{tmp_path}:{configured_airflow.environment['PATH']}"
    configured_airflow.start_service(
        "scheduler", settings={"AIRFLOW__CORE__DEFAULT_IMPERSONATION": "nobody", "PATH": path}
    )
    run = Run.trigger_dag(configured_airflow, "user").wait_until_finished()
    assert (tmp_path / "requested_user").read_text() == "nobody\n"
    assert run.get_task_states()["native"] == "failed"
    assert "[core] default_impersonation" in run.read_log("native")
