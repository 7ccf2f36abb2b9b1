"""One Airflow for each coordinator. Every file in `bundles` is packed, and `stock` is copied."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from dagwire.pack.build import pack_entry_script
from harness.airflow import Airflow
from harness.pythons import ensure_other_python
from harness.runs import Run
from tests.support.coordinators import build_airflow_options

TEST_DIRECTORY = Path(__file__).parent
WORKER_ONLY_VARIABLES = {
    "AIRFLOW_CONN_ON_WORKER": "postgresql://reader:w0rker-pass@db:5432/sales?token=w0rker-token",
    "AIRFLOW_CONN_ODD-NAME": "http://odd",
    "AIRFLOW_VAR_SHADOWED": "from the worker",
    "AWS_EC2_METADATA_DISABLED": "true",
}


class WorkerAirflow(Airflow):
    def start_service(self, name, arguments=None, settings=None):
        """Start the service `name`. Only the scheduler, which runs tasks, receives `WORKER_ONLY_VARIABLES`."""
        super().start_service(name, arguments, WORKER_ONLY_VARIABLES if name == "scheduler" else settings)


@pytest.fixture(scope="package")  # an idle Airflow would slow the tests that follow
def airflow(tmp_path_factory, coordinator):
    settings = {"AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_SEC": "1", "AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL": "2"}
    version, python = ensure_other_python()
    settings[f"DAGWIRE_PYTHON_{version.replace('.', '_')}"] = python
    airflow = WorkerAirflow(
        tmp_path_factory.mktemp("airflow"), **build_airflow_options(coordinator, settings), triggerer=True
    )
    with ThreadPoolExecutor(2) as threads:
        list(
            threads.map(
                lambda entry: pack_entry_script(entry, airflow.dags / entry.stem),
                (TEST_DIRECTORY / "bundles").glob("*.py"),
            )
        )
    shutil.copytree(TEST_DIRECTORY / "stock", airflow.dags / "stock")
    with airflow:
        yield airflow


@pytest.fixture(scope="module")
def finished_run(request, airflow):
    """A function that returns the finished run for a Dag id. All of the module's `RUNS` start concurrently."""
    if prepare_airflow := getattr(request.module, "prepare_airflow", None):
        prepare_airflow(airflow)
    runs_by_dag_id = {
        dag_id: Run.trigger_dag(airflow, dag_id, **options) for dag_id, options in request.module.RUNS.items()
    }
    return lambda dag_id: runs_by_dag_id[dag_id].wait_until_finished()
