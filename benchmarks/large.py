"""Files of 1,000 and 10,000 tasks on live Airflow: parsing them, and running one of their tasks."""

import tempfile
from functools import partial
from pathlib import Path

from benchmarks.live import DAGS, ensure_airflow, get_task_durations, query_database
from benchmarks.report import collect_interleaved_samples, print_ratio, print_samples
from dagwire.pack.build import pack_entry_script
from harness.airflow import Airflow, wait_until
from harness.runs import Run, wait_for_dag


def time_parse(airflow: Airflow, dag_id: str) -> float:
    """Return the Dag processor's parse duration for `dag_id` in ms, including the validation of the result."""
    wait_for_dag(airflow, dag_id)
    sql = "select last_parsed_time, last_parse_duration from dag where dag_id = ?"
    ((previous_parse_time, _),) = query_database(airflow, sql, dag_id)
    airflow.api.send_request("PUT", f"/parseDagFile/{airflow.api.get_resource(f'/dags/{dag_id}')['file_token']}")
    ((_, seconds),) = wait_until(
        "a parse", lambda: [row for row in query_database(airflow, sql, dag_id) if row[0] != previous_parse_time]
    )
    return float(seconds) * 1000


def time_task_rerun(run: Run) -> float:
    """Rerun `noop` in `run`, and return its duration. The short circuit downstream skips all other tasks."""
    sql = "select max(try_number) from task_instance where run_id = ? and task_id = 'noop' and state = 'success'"
    try_count = wait_until("the task", lambda: query_database(run.airflow, sql, run.run_id)[0][0], interval=1)
    run.clear_tasks("noop")
    wait_until("the task", lambda: (query_database(run.airflow, sql, run.run_id)[0][0] or 0) > try_count, interval=1)
    return get_task_durations(run)["noop"]


def compare_large_dags(airflow: Airflow, size: int, rounds: int, target: float) -> None:
    def read_resized_source(name: str) -> str:
        return (DAGS / name).read_text().replace("SIZE = 10", f"SIZE = {size}")

    (airflow.dags / f"stock_{size}.py").write_text(read_resized_source("stock_large.py"))
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "large.py").write_text(read_resized_source("large.py"))
        pack_entry_script(Path(directory, "large.py"), airflow.dags / f"native_{size}")
    dag_ids = {"stock": f"stock_large_{size}", "dagwire": f"large_{size}"}
    for dag_id in dag_ids.values():
        wait_for_dag(airflow, dag_id)
    parses = collect_interleaved_samples(
        {name: partial(time_parse, airflow, dag_id) for name, dag_id in dag_ids.items()}, rounds
    )
    print_samples(f"Parsing {size:,} tasks in the Dag processor", "ms", parses)
    print_ratio(parses, "dagwire", "stock", target=0.5)
    runs = {name: Run.trigger_dag(airflow, dag_id) for name, dag_id in dag_ids.items()}
    for run in runs.values():
        wait_until(
            "the run",
            partial(
                query_database, airflow, "select 1 from dag_run where run_id = ? and state = 'success'", run.run_id
            ),
            900,
        )
    tasks = collect_interleaved_samples({name: partial(time_task_rerun, run) for name, run in runs.items()}, rounds)
    print_samples(f"One task in a file of {size:,}, queued to end", "ms", tasks)
    print_ratio(tasks, "dagwire", "stock", target=target)


def main() -> None:
    airflow = ensure_airflow()
    compare_large_dags(airflow, 1000, 3, 0.3)
    compare_large_dags(airflow, 10_000, 1, 0.1)
