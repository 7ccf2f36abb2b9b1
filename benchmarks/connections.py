"""One task that reads 200 Connections, and logs their URLs."""

import json
from collections.abc import Mapping
from functools import partial

from benchmarks.live import add_dag_files, get_task_durations, run_dag_to_success, time_dag
from benchmarks.report import collect_interleaved_samples, print_ratio, print_samples
from benchmarks.workloads import STOCK
from harness.airflow import Airflow

CONNECTIONS = {
    f"c{number}": {"conn_type": "postgres", "host": "db.invalid", "login": "me", "password": f"made-up/{number:06}"}
    for number in range(200)
}


def time_masked_reads(airflow: Airflow, dag_id: str) -> float:
    """Return the duration of `dag_id` in ms. Raise RuntimeError if its log has an unmasked password."""
    run = run_dag_to_success(airflow, dag_id)
    log = run.read_log("log_connection_urls")
    if "made-up" in log or "***" not in log:
        raise RuntimeError(f"the log of {dag_id} does not have its passwords masked:\n{log[-2000:]}")
    return sum(get_task_durations(run).values())


def compare_connection_reads(airflow: Airflow, dag_ids: Mapping[str, str]) -> None:
    """Compare `dag_ids`, by label, with a stock task. The median excludes the run that fills the caches."""
    add_dag_files(airflow, "connections", "stock_connections")
    (path := airflow.home / "connections.json").write_text(json.dumps(CONNECTIONS))
    airflow.run_command("connections", "import", str(path))
    actions = {STOCK: partial(time_dag, airflow, "connections_stock")} | {
        label: partial(time_masked_reads, airflow, dag_id) for label, dag_id in dag_ids.items()
    }
    samples = collect_interleaved_samples(actions, 3)
    print_samples("Reading 200 Connections, queued to end", "ms", samples)
    for label in dag_ids:
        print_ratio(samples, label, STOCK, target=1.2)
