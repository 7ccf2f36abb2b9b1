"""Fork servers: their memory, CPU time and sharing among workers, and the cost of finding a handler."""

import json
import os
import tempfile
from pathlib import Path

import psutil

from benchmarks.live import (
    ensure_dagwire_airflow,
    run_dag_to_success,
    start_fork_servers,
    stop_airflow,
    time_dags,
)
from benchmarks.report import print_ratio, print_samples, print_target
from benchmarks.start import NATIVE_VALUES, STOCK_VALUES, VALUE_DAG_IDS
from benchmarks.templates import render_template
from benchmarks.workloads import EXTERNAL, INLINE, NATIVE, add_workload
from dagwire.pack.build import pack_entry_script
from harness.airflow import Airflow
from harness.servers import SERVER_PROCESS_NAME, kill_fork_servers, list_fork_servers

LARGE_DIRECTORY, SMALL_DIRECTORY = "a handler among 5,000 files", "a handler alone"


def measure_server_megabytes(airflow: Airflow) -> list[float]:
    return [server.memory_info().rss / 1e6 for server in list_fork_servers(airflow.home)]


def compare_tasks_with_values(airflow: Airflow) -> None:
    start_fork_servers(airflow, [VALUE_DAG_IDS[NATIVE_VALUES]])
    samples = time_dags(airflow, "One argument and a result under dagwire's coordinator", VALUE_DAG_IDS, 9)
    print_ratio(samples, NATIVE_VALUES, STOCK_VALUES)
    print_samples("An idle server with no library", "MB", {"resident": measure_server_megabytes(airflow)})


def get_worker_cpu_seconds(airflow: Airflow) -> float:
    """Return the CPU time of the executor workers of `airflow`, its fork servers, and their reaped children."""
    workers = psutil.Process(airflow.processes["scheduler"].pid).children()
    return float(sum(sum(process.cpu_times()[:4]) for process in workers + list_fork_servers(airflow.home)))


def compare_cpu_times(airflow: Airflow) -> None:
    add_workload(airflow, "noop", [EXTERNAL])  # creates the empty virtualenv
    seconds = {}
    for label, dag_id in {EXTERNAL: "external_100", NATIVE: "native_100"}.items():
        initial_seconds = get_worker_cpu_seconds(airflow)
        run_dag_to_success(airflow, dag_id)
        seconds[label] = [get_worker_cpu_seconds(airflow) - initial_seconds]
    print_samples("100 mapped no-op tasks at parallelism 2: CPU time on the worker", "s", seconds)
    print_ratio(seconds, NATIVE, EXTERNAL, target=0.3)


def count_warm_starts() -> None:
    airflow = ensure_dagwire_airflow("mapped", "stock_mapped", settings={"AIRFLOW__CORE__PARALLELISM": "16"})
    for label, dag_id in {NATIVE: "mapped_native", INLINE: "mapped_inline"}.items():
        kill_fork_servers(airflow.home)
        run = run_dag_to_success(airflow, dag_id)
        warm_count = [*run.get_xcoms().values()].count(SERVER_PROCESS_NAME)
        megabytes = measure_server_megabytes(airflow)
        print(f"\n96 tasks with pandas on 16 workers, with no server at first: {label}")
        print_target(f"warm starts = {warm_count}", "at least 80", warm_count >= 80)
        print_target(f"servers = {len(megabytes)}", "1", len(megabytes) == 1)
        print_target(f"resident MB = {sum(megabytes):.0f}", "under 120", 0 < sum(megabytes) < 120)


def add_stub(directory: Path, dag_id: str, *other_dag_ids: str) -> None:
    directory.mkdir()
    (directory / "stub.py").write_text(render_template("stub", dag_id=repr(dag_id)))
    for handler_dag_id in (dag_id, *other_dag_ids):
        with tempfile.TemporaryDirectory() as project:
            Path(project, "app.py").write_text(render_template("handler", dag_id=repr(handler_dag_id)))
            pack_entry_script(Path(project, "app.py"), directory / handler_dag_id)


def compare_directory_sizes() -> None:
    with tempfile.TemporaryDirectory(prefix="dagwire-bench-") as directory:
        add_stub(Path(directory, "empty"), "empty")
        add_stub(Path(directory, "large"), "large", *(f"other_{number}" for number in range(9)))
        for number in range(5000):
            path = Path(directory, f"large/team_{number % 25}/sql_{number % 8}/query_{number}.sql")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("select 1")
        classpath = "airflow.dag_processing.bundles.local.LocalDagBundle"
        dag_bundles = [
            {"name": name, "classpath": classpath, "kwargs": {"path": f"{directory}/{name}"}}
            for name in os.listdir(directory)
        ]
        settings = {
            "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST": json.dumps(dag_bundles),
            "AIRFLOW__DAG_PROCESSOR__REFRESH_INTERVAL": "3600",
        }
        dag_ids = {SMALL_DIRECTORY: "empty", LARGE_DIRECTORY: "large"}
        airflow = ensure_dagwire_airflow(settings=settings)
        start_fork_servers(airflow, dag_ids.values())
        samples = time_dags(airflow, "A stub's handler", dag_ids, 11)
        stop_airflow()
    print_ratio(samples, LARGE_DIRECTORY, SMALL_DIRECTORY, target=1.1)


def main() -> None:
    airflow = ensure_dagwire_airflow("noop", "stock_noop")
    compare_tasks_with_values(airflow)
    compare_cpu_times(airflow)
    count_warm_starts()
    compare_directory_sizes()
