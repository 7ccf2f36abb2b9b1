"""The same fault injected into a stock task and a dagwire task. A dedicated Airflow lets tests restart services."""

import time
from datetime import UTC, datetime

import psutil
import pytest

from dagwire.pack.build import pack_entry_script
from dagwire.runtime.process.orphans import read_live_stat_fields
from harness.airflow import Airflow, wait_until
from harness.runs import Run
from harness.servers import SERVER_PROCESS_NAME
from tests.support.coordinators import (
    DAGWIRE_COORDINATOR,
    IS_WARM_EXPRESSION,
    build_airflow_options,
    has_exited,
)
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
pytestmark = pytest.mark.long

TASK_FUNCTIONS = SCRIPTS.define_task_functions()
DAGWIRE_ENTRY = TASK_FUNCTIONS + SCRIPTS.serve_dagwire_dags(is_warm_expression=IS_WARM_EXPRESSION)
STOCK_DAGS = TASK_FUNCTIONS + SCRIPTS.define_stock_dags()


@pytest.fixture(scope="module")
def airflow(tmp_path_factory, coordinator):
    home = tmp_path_factory.mktemp("faults")
    settings = {
        "AIRFLOW__CORE__PARALLELISM": "2",
        "AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL": "2",
        "AIRFLOW__WORKERS__MAX_FAILED_HEARTBEATS": "30",
        "AIRFLOW__WORKERS__EXECUTION_API_RETRIES": "20",
        "AIRFLOW__CORE__KILLED_TASK_CLEANUP_TIME": "3",
        "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": "300",  # a restart on a busy machine takes 100 s
        "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT_DETECTION_INTERVAL": "2",
    }
    airflow = Airflow(home, **build_airflow_options(coordinator, settings))
    (home / "project").mkdir()
    (home / "project/app.py").write_text(DAGWIRE_ENTRY)
    (airflow.dags / "stock.py").write_text(STOCK_DAGS)
    pack_entry_script(home / "project/app.py", airflow.dags / "ours")
    with airflow:
        if coordinator == DAGWIRE_COORDINATOR:
            wait_until(
                "fork servers", lambda: Run.trigger_dag(airflow, "warming").wait_until_finished().get_xcom("all")
            )
        yield airflow


@pytest.fixture
def running_tasks(airflow, tmp_path):
    """The run, directory and process of the dagwire task and of the stock task, both blocked in their first try."""
    directories = {implementation: tmp_path / implementation for implementation in ("ours", "stock")}
    runs = {
        implementation: directory.mkdir() or Run.trigger_dag(airflow, implementation, {"directory": str(directory)})
        for implementation, directory in directories.items()
    }
    for directory in directories.values():
        wait_until("the task", (directory / "pid").exists)
    yield [
        (runs[implementation], directory, psutil.Process(int((directory / "pid").read_text())))
        for implementation, directory in directories.items()
    ]
    for directory in directories.values():  # unblocks a stock task whose supervisor was killed
        (directory / "go").touch()


def wait_for_outcome(run):
    (task,) = run.wait_until_finished().get_task_instances()
    return task["state"], task["try_number"], run.get_xcom("t")


FAULTS = {
    "mark failed": (
        lambda run, _: run.api.send_request("PATCH", f"{run.path}/taskInstances/t", {"new_state": "failed"}),
        ("failed", 1, None),
    ),
    "clear": (lambda run, _: run.clear_tasks("t"), ("success", 2, 2)),
    "kill the task": (lambda _, process: process.kill(), ("success", 2, 2)),
    "kill its supervisor": (lambda run, _: run.find_supervisor("t").kill(), ("success", 2, 2)),
}


def test_task_succeeds_when_the_api_server_restarts_during_a_request(airflow, running_tasks, coordinator):
    assert (running_tasks[0][2].parent().name() == SERVER_PROCESS_NAME) == (coordinator == DAGWIRE_COORDINATOR)
    airflow.stop_service("api-server", graceful=False)
    for _, directory, _ in running_tasks:
        (directory / "go").touch()
    time.sleep(1)
    airflow.start_service("api-server")
    airflow.wait_for_api()
    assert [wait_for_outcome(run) for run, _, _ in running_tasks] == [("success", 1, 1)] * 2


def test_task_joins_threads_terminates_orphans_and_preserves_the_signal_mask(airflow, tmp_path):
    dagwire_run, stock_run = (
        Run.trigger_dag(airflow, f"{implementation}_process", {"directory": str(tmp_path)})
        for implementation in ("ours", "stock")
    )
    assert (
        dagwire_run.wait_until_finished().get_xcom("inspect_process")
        == stock_run.wait_until_finished().get_xcom("inspect_process")
        == [True, None]
    )
    written_at = datetime.fromtimestamp((tmp_path / "written").stat().st_mtime, UTC)
    assert written_at <= datetime.fromisoformat(dagwire_run.wait_for_task("write_in_background", "success")["end_date"])
    pid = int((tmp_path / "orphan").read_text())
    assert dagwire_run.get_task_states()["orphan_child"] == "failed"
    assert not read_live_stat_fields(pid)
    assert f"sleep (pid {pid})" in dagwire_run.read_log("orphan_child")


@pytest.mark.parametrize("fault", FAULTS)
def test_fault_produces_the_same_final_state_as_for_a_stock_task(running_tasks, fault):
    inject_fault, expected = FAULTS[fault]
    for run, _, process in running_tasks:
        inject_fault(run, process)
    wait_until("the dagwire task's process to exit", lambda: has_exited(running_tasks[0][2]), 30)
    assert [wait_for_outcome(run) for run, _, _ in running_tasks] == [expected] * 2
