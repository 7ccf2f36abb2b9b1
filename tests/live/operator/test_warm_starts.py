"""The operator's warm starts on live Airflow. A task's result is its own details, then the values that must not vary."""

import subprocess

import psutil
import pytest

from dagwire.pack.build import pack_entry_script
from harness.airflow import wait_until
from harness.runs import Run, wait_for_dag
from harness.servers import kill_fork_servers, list_fork_servers
from tests.live.operator.deployment import resolve_xcom
from tests.support.coordinators import has_exited
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)


def run_dag(airflow, dag_id):
    run = Run.trigger_dag(airflow, dag_id)
    run.wait_for_task("describe", "success")
    return run


def get_details(run):
    return resolve_xcom(run.get_xcom("describe"))[0]


def get_values(run):
    return resolve_xcom(run.get_xcom("describe"))[1]


def find_server(airflow, pid):
    return next((server for server in list_fork_servers(airflow.home) if server.pid == pid), None)


def run_until_warm(airflow, dag_id):
    """Run `dag_id` until its task starts warm, and return every run."""
    runs = []

    def run_and_find_server():
        runs.append(run_dag(airflow, dag_id))
        return find_server(airflow, get_details(runs[-1])["parent"])

    wait_until(f"a warm start of {dag_id}", run_and_find_server, 120, interval=0)
    return runs


@pytest.fixture(scope="module")
def runs(airflow):
    """Runs of the Dag `warm`, of which the first started cold and the last started warm."""
    kill_fork_servers(airflow.home)
    return run_until_warm(airflow, "warm")


@pytest.fixture(scope="module")
def server(runs):
    return psutil.Process(get_details(runs[-1])["parent"])


def test_server_has_preloaded_the_library_of_a_leading_import(server):
    assert any("numpy" in region.path for region in server.memory_maps())


def test_warm_values_equal_cold_values(runs):
    cold_run, *_, warm_run = runs
    assert get_values(warm_run) == get_values(cold_run)


def test_server_does_not_delay_the_supervisor_of_the_task_that_started_it(runs, server):
    # A supervisor waits 60 s for a process that holds one of its task's sockets.
    wait_until("the supervisors to finish", lambda: not any(run.find_supervisor("describe") for run in runs), 20)
    assert not has_exited(server)


@pytest.mark.parametrize("killed_process", ["runner", "supervisor"])
def test_warm_task_stops_when_its_runner_or_supervisor_is_killed(airflow, server, killed_process, tmp_path):
    run = Run.trigger_dag(airflow, "warm", {"pid_path": str(pid_path := tmp_path / "pids")})
    wait_until("the task to write its pid", pid_path.exists, 90, interval=0.1)
    task_process, parent = (psutil.Process(int(pid)) for pid in pid_path.read_text().split())
    assert parent == server
    ((_, runner_pid),) = airflow.read_journal("runner", run)["describe"]
    (psutil.Process(runner_pid) if killed_process == "runner" else run.find_supervisor("describe")).kill()
    wait_until("the task's process to exit", lambda: has_exited(task_process), 30, interval=0.1)
    assert not has_exited(server)


@pytest.mark.long
def test_warm_tasks_have_different_random_numbers(airflow, runs):
    assert get_details(run_until_warm(airflow, "warm")[-1])["random"] != get_details(runs[-1])["random"]


@pytest.mark.long
def test_task_with_run_as_user_has_a_separate_server(airflow, server):
    run = run_until_warm(airflow, "warm_other_user")[-1]
    assert get_values(run)["user"] == "nobody"
    assert get_details(run)["parent"] != server.pid


@pytest.mark.long
def test_server_does_not_delay_the_dags_test_command(airflow):
    wait_for_dag(airflow, "warm_manual")
    cache_directory = airflow.home / "manual-cache"
    # The command's output is a pipe, so the call would not return while a server held it.
    subprocess.run(
        [airflow.bin / "airflow", "dags", "test", "warm_manual"],
        env=airflow.environment | {"DAGWIRE_CACHE": str(cache_directory)},
        cwd=airflow.home,
        capture_output=True,
        check=True,
        timeout=240,
    )
    assert len(list_fork_servers(cache_directory)) == 1


@pytest.mark.long
def test_warm_task_runs_the_restored_build_after_a_rollback(airflow, tmp_path):
    (entry := tmp_path / "project/app.py").parent.mkdir()
    deployed_path, previous_path, next_path = airflow.dags / "rolled_back", tmp_path / "previous", tmp_path / "next"
    for build_name, path in (("good", deployed_path), ("faulty", next_path)):
        entry.write_text(SCRIPTS.serve_build(build_name=build_name))
        pack_entry_script(entry, path)
    (airflow.dags / "rolled_back_dag.py").write_text(SCRIPTS.define_dag())

    def collect_builds():
        return {get_values(run) for run in run_until_warm(airflow, "rolled_back")}

    assert collect_builds() == {"good"}
    previous_path.hardlink_to(deployed_path)  # the rollback restores the inode and the modification time
    next_path.replace(deployed_path)
    assert collect_builds() == {"faulty"}
    previous_path.replace(deployed_path)
    assert collect_builds() == {"good"}


@pytest.mark.long
def test_server_does_not_delay_the_shutdown_of_the_workers(airflow):
    server = find_server(airflow, get_details(run_until_warm(airflow, "warm")[-1])["parent"])
    scheduler = airflow.processes["scheduler"]
    workers = psutil.Process(scheduler.pid).children()
    scheduler.terminate()
    scheduler.wait(60)
    airflow.start_service("scheduler")
    wait_until("the workers to exit", lambda: all(map(has_exited, workers)), 20)
    assert not has_exited(server)
