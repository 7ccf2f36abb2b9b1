"""Large values and client calls through `@task.dagwire`, whose task runner relays them."""

from functools import partial

from benchmarks.live import ensure_dagwire_airflow, get_task_durations, run_dag_to_success
from benchmarks.report import collect_interleaved_samples, print_ratio, print_samples
from benchmarks.workloads import BUNDLE, EXTERNAL, add_workload
from harness.airflow import Airflow


def compare_large_values(airflow: Airflow) -> None:
    def time_task(dag_id: str) -> float:
        return get_task_durations(run_dag_to_success(airflow, dag_id))["echo_rows"]

    actions = {BUNDLE: partial(time_task, "operator_rows"), EXTERNAL: partial(time_task, "external_rows")}
    samples = collect_interleaved_samples(actions, 3)
    print_samples("100,000 records in and out, queued to end", "ms", samples)
    print_ratio(samples, BUNDLE, EXTERNAL, target=1)


def compare_client_calls(airflow: Airflow) -> None:
    airflow.api.send_request("POST", "/variables", {"key": "colour", "value": "green"})
    connection = {"conn_type": "postgres", "password": "made-up-password", "extra": '{"sslmode": "require"}'}
    airflow.api.send_request("POST", "/connections", {"connection_id": "warehouse", **connection})
    runs = [
        (prefix, run_dag_to_success(airflow, f"{prefix}_calls").get_xcom("time_calls"))
        for prefix in ("stock", "operator") * 3
    ]
    for call in runs[0][1]:
        samples = {
            prefix: [timings[call] for run_prefix, timings in runs if run_prefix == prefix]
            for prefix in ("stock", "operator")
        }
        print_samples(f"{call}: the median of 100 calls (target: at most 1 ms more)", "ms", samples)


def main() -> None:
    airflow = ensure_dagwire_airflow("bodies", "stock_by_operator", "stock_by_external", "stock_calls")
    add_workload(airflow, "noop", [EXTERNAL])  # creates the empty virtualenv
    compare_client_calls(airflow)
    compare_large_values(airflow)
