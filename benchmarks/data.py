"""One query on PostgreSQL, and a frame of a million rows between two tasks, under dagwire's coordinator."""

import tempfile
from pathlib import Path

from benchmarks.live import (
    build_xcom_backend_settings,
    ensure_dagwire_airflow,
    start_fork_servers,
    stop_airflow,
    time_dags,
)
from benchmarks.report import print_ratio
from dagwire.pack.build import pack_entry_script
from harness.airflow import Airflow, get_host_bin
from tests.support.services import run_postgres

PROJECTS = Path(__file__).with_name("dags") / "data"
STOCK, BACKEND, STORAGE = "stock tasks, XCom backend", "dagwire, XCom backend", "dagwire, storage_path"


def compare_query_durations(airflow: Airflow) -> None:
    with run_postgres() as postgres:
        airflow.api.send_request("POST", "/connections", {"connection_id": "warehouse", **postgres.connection})
        dag_ids = {"PostgresHook": "stock_query", "dsn()": "native_query"}
        start_fork_servers(airflow, ["native_query"])
        print_ratio(time_dags(airflow, "One query", dag_ids, 7), "dsn()", "PostgresHook", target=0.5)


def compare_frame_transfers(airflow: Airflow) -> None:
    dag_ids = {STOCK: "stock_frame", BACKEND: "native_frame", STORAGE: "native_stored"}
    start_fork_servers(airflow, [dag_ids[BACKEND], dag_ids[STORAGE]])
    samples = time_dags(airflow, "A frame of a million rows: both tasks", dag_ids, 3)
    print_ratio(samples, BACKEND, STOCK, target=1)
    print_ratio(samples, STORAGE, STOCK, target=0.25)


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="dagwire-bench-") as storage_directory:
        settings = build_xcom_backend_settings(storage_directory) | {"STORE": storage_directory}
        airflow = ensure_dagwire_airflow("stock_data", bin=get_host_bin("data"), settings=settings)
        for name in ("query", "frames"):
            pack_entry_script(PROJECTS / name / "app.py", airflow.dags / name)
        compare_query_durations(airflow)
        compare_frame_transfers(airflow)
        stop_airflow()
