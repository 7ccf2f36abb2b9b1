"""A live Airflow for benchmarks. Benchmarks query its database directly, since polling the API would occupy a core."""

import compileall
import platform
import shutil
import sqlite3
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import psutil

import dagwire
from benchmarks.report import collect_interleaved_samples, print_samples
from dagwire.pack.build import pack_entry_script
from harness.airflow import AIRFLOW_BIN, DAGWIRE_COORDINATOR_SETTINGS, Airflow, get_host_bin, wait_until
from harness.runs import Run
from harness.servers import kill_fork_servers, list_fork_servers

DAGS = Path(__file__).parent / "dags"
WITH_DAGWIRE = get_host_bin("3.4.1")
DEFAULT_SETTINGS = {
    "AIRFLOW__CORE__MP_START_METHOD": "fork",  # Python 3.14's default doubles a stock task's duration
    "AIRFLOW__CORE__PARALLELISM": "2",
    "AIRFLOW__SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.5",
    "AIRFLOW__DAG_PROCESSOR__PARSING_PROCESSES": "1",
    # For `large` and `work`, which share an Airflow with `start`.
    "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "300",
    "AIRFLOW__DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT": "300",
    "AIRFLOW__CORE__ALLOWED_DESERIALIZATION_CLASSES": "airflow.* stock_rows.*",
}
_resources = ExitStack()
# The one running Airflow, by its bin directory and settings.
_running_airflow: dict[str, Airflow] = {}


def ensure_airflow(*names: str, bin: Path = AIRFLOW_BIN, settings: Mapping[str, str] | None = None) -> Airflow:
    """Return a running Airflow of `bin` and `settings` with the Dag files in `names`. Stop any other Airflow."""
    if (key := repr((bin, settings))) not in _running_airflow:
        stop_airflow()
        home = Path(_resources.enter_context(tempfile.TemporaryDirectory(prefix="dagwire-bench-")))
        airflow = Airflow(home, DEFAULT_SETTINGS | dict(settings or {}), bin=bin)
        version = subprocess.check_output([bin / "python", "-V"], text=True).split()[1]
        if version != platform.python_version():
            raise RuntimeError(f"{bin} has Python {version}, but bundles would have {platform.python_version()}")
        # Airflow's packages are installed with bytecode, but an editable dagwire has none.
        compileall.compile_dir(Path(dagwire.__file__).parent, quiet=1)
        _running_airflow[key] = _resources.enter_context(airflow)
    add_dag_files(_running_airflow[key], *names)
    return _running_airflow[key]


def ensure_dagwire_airflow(*names: str, bin: Path = WITH_DAGWIRE, settings: Mapping[str, str] | None = None) -> Airflow:
    """Call `ensure_airflow` for an Airflow with dagwire's operator and coordinator."""
    return ensure_airflow(*names, bin=bin, settings=DAGWIRE_COORDINATOR_SETTINGS | dict(settings or {}))


def stop_airflow() -> None:
    _running_airflow.clear()
    _resources.close()


def add_dag_files(airflow: Airflow, *names: str) -> None:
    """Add the files in `names` that `airflow` lacks. Files named stock_* are copied, and the others are packed."""
    for name in names:
        if name.startswith("stock_"):
            shutil.copy2(DAGS / f"{name}.py", airflow.dags)
        elif not (airflow.dags / name).exists():
            pack_entry_script(DAGS / f"{name}.py", airflow.dags / name)


def build_xcom_backend_settings(directory: str) -> dict[str, str]:
    """Return the settings for common.io's XCom backend, with files in `directory`."""
    return {
        "AIRFLOW__CORE__XCOM_BACKEND": "airflow.providers.common.io.xcom.backend.XComObjectStorageBackend",
        "AIRFLOW__COMMON_IO__XCOM_OBJECTSTORAGE_PATH": f"file://{directory}",
        "AIRFLOW__COMMON_IO__XCOM_OBJECTSTORAGE_THRESHOLD": "1000",
    }


def query_database(airflow: Airflow, sql: str, *values: object) -> list[Any]:
    with closing(sqlite3.connect(f"file:{airflow.home}/airflow.db?mode=ro", uri=True, timeout=60)) as database:
        return database.execute(sql, values).fetchall()


def run_dag_to_success(airflow: Airflow, dag_id: str, conf: object = None) -> Run:
    """Run `dag_id` until its tasks end. The scheduler ends the run itself only after its next sleep."""
    run = Run.trigger_dag(airflow, dag_id, conf)

    def find_final_states() -> set[str] | None:
        rows = query_database(airflow, "select distinct state from task_instance where run_id = ?", run.run_id)
        states = {state for (state,) in rows}
        return states if "failed" in states or states == {"success"} else None

    if wait_until(run.path, find_final_states, 600, interval=0.2) != {"success"}:
        failed_tasks = {task["task_id"] for task in run.get_task_instances() if task["state"] == "failed"}
        raise RuntimeError(f"{run.path} failed:\n" + "\n".join(run.read_log(task)[-5000:] for task in failed_tasks))
    return run


def time_dag(airflow: Airflow, dag_id: str, conf: object = None) -> float:
    """Run `dag_id`, and return the sum of its tasks' milliseconds from queued to end."""
    return sum(get_task_durations(run_dag_to_success(airflow, dag_id, conf)).values())


def sample_dags(airflow: Airflow, dag_ids: Mapping[str, str], rounds: int) -> dict[str, list[float]]:
    actions = {label: partial(time_dag, airflow, dag_id) for label, dag_id in dag_ids.items()}
    return collect_interleaved_samples(actions, rounds)


def time_dags(airflow: Airflow, title: str, dag_ids: Mapping[str, str], rounds: int) -> dict[str, list[float]]:
    """Sample `dag_ids` for `rounds` rounds, and print and return the durations by label."""
    samples = sample_dags(airflow, dag_ids, rounds)
    print_samples(f"{title}, queued to end", "ms", samples)
    return samples


def start_fork_servers(airflow: Airflow, dag_ids: Iterable[str], conf: object = None) -> None:
    """Replace the fork servers of `airflow` with those of `dag_ids`. An environment's second task starts its server."""
    kill_fork_servers(airflow.home)
    for dag_id in [*dag_ids] * 2:
        run_dag_to_success(airflow, dag_id, conf)

    def are_servers_idle() -> bool:
        servers = list_fork_servers(airflow.home)
        try:
            return all(server.cpu_percent(0.1) == 0 and not server.children() for server in servers)
        except psutil.NoSuchProcess:
            return False

    wait_until("the fork servers to finish their imports", are_servers_idle, 60, interval=0.1)


def get_task_durations(run: Run) -> dict[str, float]:
    """Return the milliseconds from queued to end of each task in `run`."""
    rows = query_database(
        run.airflow, "select task_id, queued_dttm, end_date from task_instance where run_id = ?", run.run_id
    )
    return {task: _get_elapsed_milliseconds(start, end) for task, start, end in rows if start}


def get_run_duration(run: Run) -> float:
    sql = "select start_date, end_date from dag_run where run_id = ? and end_date is not null"
    (times,) = wait_until(run.path, lambda: query_database(run.airflow, sql, run.run_id))
    return _get_elapsed_milliseconds(*times)


def _get_elapsed_milliseconds(start: str, end: str) -> float:
    return (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds() * 1000
