"""dagwire's coordinator with a new process for each task, as on Kubernetes."""

import json
import shutil

import pytest

from benchmarks.cold import NEW_POD_SETTINGS
from benchmarks.foreign import add_floor
from dagwire.pack.build import pack_entry_script
from harness.airflow import Airflow, get_host_bin, wait_until
from harness.runs import Run
from harness.servers import list_fork_servers
from tests.support.cli import run_cli
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    home = tmp_path_factory.mktemp("airflow")
    local_bundle_class = "airflow.dag_processing.bundles.local.LocalDagBundle"
    dag_bundles = [
        {"name": name, "classpath": local_bundle_class, "kwargs": {"path": f"{home}/{name}"}}
        for name in ("dags", "kept")
    ]
    coordinator_spec = {"classpath": "dagwire.airflow.Coordinator", "kwargs": {"task_handler_bundle_name": "kept"}}
    settings = {
        "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST": json.dumps(dag_bundles),
        "AIRFLOW__SDK__COORDINATORS": json.dumps({"dagwire": coordinator_spec}),
    }
    airflow = Airflow(home, NEW_POD_SETTINGS | settings, bin=get_host_bin("3.4.1"))
    add_floor(airflow)
    shutil.move(airflow.dags, home / "kept")
    for source, output in (
        (SCRIPTS.serve_native_dag(), airflow.dags / "native"),
        (SCRIPTS.serve_handler(), home / "kept/handlers"),
    ):
        (entry := tmp_path_factory.mktemp("project") / "app.py").write_text(source)
        pack_entry_script(entry, output)
    (airflow.dags / "stubs.py").write_text(SCRIPTS.define_stub_dags())
    with airflow:
        yield airflow


def test_handler_and_foreign_executable_run_from_a_separate_dag_bundle(airflow):
    handler_run, foreign_run, unhandled_run = (
        Run.trigger_dag(airflow, dag_id) for dag_id in ("stub", "floor", "unhandled")
    )
    assert handler_run.wait_until_finished().get_xcom("t") == 7
    assert foreign_run.wait_until_finished().get_task_states() == {"noop": "success"}
    assert unhandled_run.wait_until_finished().get_task_states() == {"t": "failed"}
    assert "has handlers for Dag 'unhandled'" in unhandled_run.read_log("t")


def test_a_native_task_runs_from_an_empty_cache_and_from_an_image(airflow):
    assert Run.trigger_dag(airflow, "native").wait_until_finished().get_xcom("where") == ["2026", "deps"]
    variables = {"DAGWIRE_CACHE": str(airflow.home / "image")}
    assert run_cli("unpack", airflow.dags / "native", env=variables).returncode == 0
    (airflow.home / "pod.json").write_text(json.dumps(variables))
    assert Run.trigger_dag(airflow, "native").wait_until_finished().get_xcom("where") == ["2026", "image"]


@pytest.mark.long
def test_tasks_start_warm_with_a_process_for_each_job_and_a_shared_cache(airflow):
    """The Edge executor runs tasks in this way."""
    (airflow.home / "pod.json").write_text(json.dumps({"DAGWIRE_CACHE": str(cache_directory := airflow.home / "edge")}))

    def run_and_check_parent():
        parent_pid = Run.trigger_dag(airflow, "parent").wait_until_finished().get_xcom("t")
        return parent_pid in [server.pid for server in list_fork_servers(cache_directory)]

    wait_until("a warm start", run_and_check_parent, 180)
    assert len(list_fork_servers(cache_directory)) == 1
