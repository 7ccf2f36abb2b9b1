"""CeleryExecutor with two workers, on PostgreSQL and Redis."""

import pytest

from dagwire import Connection
from dagwire.limits import get_max_servers
from harness.airflow import ROOT, Airflow, find_free_port, get_host_bin, wait_until
from harness.runs import Run
from tests.live.system import churn
from tests.support.coordinators import DAGWIRE_COORDINATOR, build_airflow_options
from tests.support.services import run_service

pytestmark = pytest.mark.cluster

WORKERS = ("one", "two")


@pytest.fixture
def celery_settings(postgres, tmp_path):
    database, broker_port = f"airflow_{tmp_path.name}", find_free_port()
    postgres.run_query(f'CREATE DATABASE "{database}"')
    url = Connection("airflow", **postgres.connection | {"schema": database}).sqlalchemy_url()
    with run_service(["redis-server", "--bind", "127.0.0.1", "--port", broker_port, "--save", ""], cwd=tmp_path):
        yield {
            "AIRFLOW__CORE__EXECUTOR": "CeleryExecutor",
            "AIRFLOW__CORE__PARALLELISM": "6",
            "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": url,
            "AIRFLOW__CELERY__BROKER_URL": f"redis://127.0.0.1:{broker_port}/0",
            "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": "20",
            "AIRFLOW__SCHEDULER__TASK_QUEUED_TIMEOUT": "40",
            "AIRFLOW__SCHEDULER__TASK_QUEUED_TIMEOUT_CHECK_INTERVAL": "5",
        }


@pytest.mark.timeout(1800)
def test_mapped_tasks_succeed_despite_server_faults_and_a_killed_worker(celery_settings, coordinator, tmp_path):
    has_servers = coordinator == DAGWIRE_COORDINATOR
    task_counts = churn.scale_task_counts(coordinator, native=160, inline=80, bundle=80)
    bin_directory = get_host_bin("cluster") if has_servers else ROOT / ".venv-cluster/bin"
    settings = celery_settings | churn.CHURN_SETTINGS
    airflow = Airflow(tmp_path / "home", **build_airflow_options(coordinator, settings, bin_directory))
    builds = churn.Builds(tmp_path / "builds", airflow.dags, task_counts, 3, HAS_FAULTS=False, SLEEP_SECONDS=0.5)
    with airflow:
        for name in WORKERS:
            arguments = f"celery worker -q default,dagwire -c 2 --skip-serve-logs -H {name} --pid {tmp_path}/{name}.pid"
            airflow.start_service(name, arguments.split(), {"DAGWIRE_CACHE": str(airflow.home / name)})
        runs = [Run.trigger_dag(airflow, dag_id) for dag_id in task_counts]

        def count_retried_instances():
            instances = [instance for run in runs for instance in run.get_task_instances()]
            return sum(instance["try_number"] > 1 or instance["state"] == "up_for_retry" for instance in instances)

        with churn.FaultInjector(builds, *(airflow.home / name for name in WORKERS)) as injector:
            min_count = sum(task_counts.values()) * 0.7
            wait_until("most results", lambda: churn.count_successes(runs) > min_count, 900, interval=2)
        print(f"\nFaults: {dict(injector.fault_counts)}; most servers of a worker: {injector.max_server_count}")
        assert count_retried_instances() == 0
        (airflow.home / "one.busy").unlink()
        wait_until("a new task on the first worker", (airflow.home / "one.busy").exists, interval=0.01)
        airflow.stop_service("one", graceful=False)
        for run in runs:
            assert run.wait_until_finished().state == "success"
            churn.check_results(run, builds, range(task_counts[run.dag_id]), expects_warm_starts=has_servers)
            assert {result["cache"] for result in run.get_xcom("collect")} == set(WORKERS)
        assert count_retried_instances() > 0
        airflow.processes["two"].terminate()
        airflow.processes["two"].wait(60)
        del airflow.processes["two"]
        assert churn.find_leaked_processes(airflow) == []
    assert set(injector.fault_counts) == ({"deploy", "kill", "stop"} if has_servers else {"deploy"})
    assert injector.max_server_count <= get_max_servers()
