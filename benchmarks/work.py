"""Large XComs and a high volume of log records, on live Airflow."""

from collections import defaultdict
from functools import partial

from benchmarks.live import ensure_airflow, get_run_duration, get_task_durations, run_dag_to_success
from benchmarks.report import print_ratio, print_samples
from harness.airflow import Airflow, wait_until
from harness.runs import Run

LABELS_BY_PREFIX = {"stock": "stock", "native": "dagwire"}
Samples = dict[str, list[float]]


def get_peak_memory(run: Run, task_id: str) -> float:
    return float(
        wait_until("the callback", lambda: run.api.find_resource(f"/variables/peak_{run.run_id}_{task_id}"))["value"]
    )


def compare_xcoms(airflow: Airflow, kind: str) -> None:
    times: Samples = defaultdict(list)
    memory: Samples = defaultdict(list)
    for prefix, name in [*LABELS_BY_PREFIX.items(), ("stock_quiet", "stock, result unlogged,")]:
        run = run_dag_to_success(airflow, f"{prefix}_{kind}")
        for task_id, milliseconds in get_task_durations(run).items():
            times[f"{name} {task_id}"].append(milliseconds)
            memory[f"{name} {task_id}"].append(get_peak_memory(run, task_id))
    print_samples(f"An XCom of 100,000 {kind} records, queued to end", "ms", times)
    print_ratio(times, "dagwire push", "stock push", target=0.75)
    print_ratio(times, "dagwire push", "stock, result unlogged, push")
    print_ratio(times, "dagwire pull", "stock pull", target=0.5)
    print_samples("Peak memory of those tasks", "MB", memory)
    for task_id in ("push", "pull"):
        print_ratio(memory, f"dagwire {task_id}", f"stock {task_id}", target=0.5)


def compare_logging(airflow: Airflow) -> None:
    times: Samples = defaultdict(list)
    memory: Samples = defaultdict(list)
    for prefix, name in LABELS_BY_PREFIX.items():
        run = run_dag_to_success(airflow, f"{prefix}_logs")
        times[name].append(run.get_xcom("write_log_records"))
        times[f"{name}, until its run ends"].append(get_run_duration(run))
        memory[name].append(get_peak_memory(run, "write_log_records"))
        wait_until("every record", partial(has_all_log_records, run), 90, interval=2)
    print_samples("100,000 log records: time in the task (none was lost)", "ms", times)
    print_ratio(times, "dagwire", "stock", target=0.5)
    print_ratio(times, "dagwire, until its run ends", "stock, until its run ends")
    memory["dagwire, 1,000 records"].append(
        get_peak_memory(run_dag_to_success(airflow, "native_few_logs"), "write_log_records")
    )
    print_samples("Peak memory of those tasks", "MB", memory)


def has_all_log_records(run: Run) -> bool:
    return [record["number"] for record in run.read_log_records("write_log_records") if "number" in record] == list(
        range(100_000)
    )


def main() -> None:
    airflow = ensure_airflow("work", "stock_work", "stock_rows")
    run_dag_to_success(airflow, "native_few_logs")  # unpacks the bundle
    for kind in ("plain", "typed"):
        compare_xcoms(airflow, kind)
    compare_logging(airflow)
