"""Each workload inside a task, through each execution mode, at a typical size and at ten times that."""

import json
import runpy
import shutil
import tempfile
from collections.abc import Callable, Container
from functools import partial
from pathlib import Path

from benchmarks.live import (
    DAGS,
    build_xcom_backend_settings,
    ensure_airflow,
    ensure_dagwire_airflow,
    start_fork_servers,
    stop_airflow,
    time_dag,
)
from benchmarks.local import run_dagwire
from benchmarks.report import measure_milliseconds, print_table
from dagwire.pack.build import pack_entry_script
from dagwire.testing import Kit
from harness.airflow import Airflow
from harness.runs import wait_for_dag

APP = DAGS / "wide/app.py"
TYPICAL_SIZES = {
    "frame_rows": 30_000,
    "frame_columns": 100,
    "polars_rows": 30_000,
    "arrow_rows": 30_000,
    "small_frames": 20,
    "array_items": 200_000,
    "raw_bytes": 1_000_000,
    "secrets": 20,
    "log_records": 2_000,
    "state_keys": 20,
    "stored_files": 100,
    "inlet_events": 50,
}
CASES = [
    (workload, size) for workload, typical_size in TYPICAL_SIZES.items() for size in (typical_size, 10 * typical_size)
]
DAGWIRE_ONLY_WORKLOADS = ("polars_rows", "arrow_rows", "small_frames", "array_items", "raw_bytes")
WORKLOADS_WITHOUT_RESULT = ("secrets", "log_records", "state_keys", "stored_files", "inlet_events")
Column = dict[str, float]


def measure_cases(sample: Callable[[str, int], float], excluded: Container[str] = ("inlet_events",)) -> Column:
    """Return `sample` for each case whose workload is not in `excluded`.

    The default excludes `inlet_events`, because only a live Airflow stores past asset events.
    """
    cases = [(workload, size) for workload, size in CASES if workload not in excluded]
    return {f"{size:,} {workload.replace('_', ' ')}": sample(workload, size) for workload, size in cases}


def measure_kit_calls() -> Column:
    workloads = runpy.run_path(str(APP))["WORKLOADS"]

    def call_workload(workload: str, size: int) -> None:
        kit = Kit(conf={"size": size})
        producer, consumer = workloads[workload]
        results = [
            producer_result := kit.call(producer),
            *([kit.call(consumer, producer_result.value)] if consumer else []),
        ]
        if failure_reasons := [result.reason for result in results if result.state != "success"]:
            raise RuntimeError(f"{workload} failed: {failure_reasons}")

    measure_cases(lambda workload, _: measure_milliseconds(partial(call_workload, workload, 1)))  # for the imports
    return measure_cases(lambda workload, size: measure_milliseconds(partial(call_workload, workload, size)))


def measure_local_runs(bundle: Path) -> Column:
    def time_run(workload: str, size: int) -> float:
        options = ["--conf", json.dumps({"size": size})]
        return measure_milliseconds(partial(run_dagwire, "run", bundle, f"native_{workload}", *options))

    time_run("state_keys", 0)  # unpacks the bundle
    return measure_cases(time_run)


def deploy_bundle(airflow: Airflow, bundle: Path, *dag_files: str) -> Airflow:
    for file in (bundle, *map(APP.with_name, dag_files)):
        shutil.copy(file, airflow.dags)
    wait_for_dag(airflow, "native_inlet_events")
    (feed,) = airflow.api.get_resource("/assets")["assets"]
    for number in range(10 * TYPICAL_SIZES["inlet_events"]):
        airflow.api.send_request("POST", "/assets/events", {"asset_id": feed["id"], "extra": {"number": number}})
    return airflow


def measure_live_runs(airflow: Airflow, mode: str, excluded: Container[str] = ()) -> Column:
    start_fork_servers(airflow, [f"{mode}_frame_rows"], {"size": 1})
    return measure_cases(lambda workload, size: time_dag(airflow, f"{mode}_{workload}", {"size": size}), excluded)


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="dagwire-bench-") as directory:
        pack_entry_script(APP, bundle := Path(directory, "wide"))
        airflow = deploy_bundle(ensure_airflow(), bundle, "stock_wide.py")
        columns = {
            "stock @task": measure_live_runs(airflow, "stock", DAGWIRE_ONLY_WORKLOADS),
            "Airflow's coordinator": measure_live_runs(airflow, "native"),
        }
        airflow = deploy_bundle(ensure_dagwire_airflow(), bundle, "declared.py")
        columns["@task.dagwire"] = measure_live_runs(airflow, "operator")
        columns["dagwire's coordinator"] = measure_live_runs(airflow, "native")
        airflow = ensure_dagwire_airflow(settings=build_xcom_backend_settings(f"{directory}/xcoms"))
        shutil.copy(bundle, airflow.dags)
        columns["with a backend"] = measure_live_runs(airflow, "native", WORKLOADS_WITHOUT_RESULT)
        stop_airflow()
        columns = {"Kit.call": measure_kit_calls(), "dagwire run": measure_local_runs(bundle), **columns}
    print_table("ms, in one run each, with the task that reads a result. On Airflow: queued to end", columns)
