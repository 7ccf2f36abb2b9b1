"""1,000 tasks on live Airflow, a fifth of them with a fault. No process, descriptor or file may leak."""

from pathlib import Path

import psutil
import pytest

from dagwire.limits import get_max_servers
from harness.airflow import Airflow
from harness.runs import Run
from tests.live.system import churn
from tests.support.coordinators import DAGWIRE_COORDINATOR, build_airflow_options

pytestmark = pytest.mark.soak


def get_expected_outcome(index):
    return {6: ("failed", 1), 7: ("skipped", 1)}.get(index % 50, ("success", 2 if index % 50 < 6 else 1))


@pytest.mark.timeout(3600)
def test_a_thousand_tasks_leak_no_resources(coordinator, tmp_path):
    has_servers = coordinator == DAGWIRE_COORDINATOR
    task_counts = churn.scale_task_counts(coordinator, native=500, inline=250, bundle=250)
    (tmp_path / "tmp").mkdir()
    settings = churn.CHURN_SETTINGS | {"TMPDIR": str(tmp_path / "tmp"), "AIRFLOW__CORE__PARALLELISM": "8"}
    airflow = Airflow(tmp_path / "home", **build_airflow_options(coordinator, settings))
    builds = churn.Builds(tmp_path / "builds", airflow.dags, task_counts, 1, HAS_FAULTS=True, SLEEP_SECONDS=0)
    with airflow:
        runs = [Run.trigger_dag(airflow, dag_id) for dag_id in task_counts]
        with churn.FaultInjector(builds, Path(airflow.environment["DAGWIRE_CACHE"])) as injector:
            for run in runs:
                run.wait_until_finished(3000)
        print(f"\nFaults: {dict(injector.fault_counts)}; most servers: {injector.max_server_count}")
        for run in runs:
            expected = {index: get_expected_outcome(index) for index in range(task_counts[run.dag_id])}
            instances = churn.get_mapped_instances(run).items()
            assert {index: (task["state"], task["try_number"]) for index, task in instances} == expected, run.dag_id
            expected_indexes = [index for index, (state, _) in expected.items() if state == "success"]
            churn.check_results(run, builds, expected_indexes, expects_warm_starts=has_servers)
        assert churn.find_leaked_processes(airflow) == []
        workers = psutil.Process(airflow.processes["scheduler"].pid).children()
        assert max(worker.num_fds() for worker in workers) < 60
    assert set(injector.fault_counts) == ({"deploy", "kill", "stop"} if has_servers else {"deploy"})
    assert injector.max_server_count <= get_max_servers()
    assert list((tmp_path / "tmp").iterdir()) == []
    assert list((tmp_path / "home").rglob("*.partial")) == []
