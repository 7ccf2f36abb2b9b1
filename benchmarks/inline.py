"""Inline tasks compared with `@task.virtualenv`: a first task, and a parse."""

import fcntl
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path

from benchmarks.live import DAGS, ensure_dagwire_airflow, query_database, time_dag
from benchmarks.report import collect_interleaved_samples, print_ratio, print_samples
from benchmarks.workloads import INLINE, TITLES, VIRTUALENV, add_workload
from dagwire.runtime.cache.procfs import LOCK_FILE
from harness.airflow import Airflow, wait_until
from harness.servers import kill_fork_servers

# The cache directories that each case lacks. A machine keeps the runtime's `libraries` entry for later environments.
FIRST_TASK_CASES = {"inline, first on a machine": "*", "inline, first in an environment": "[!l]*"}


def has_leased_entry(cache_directory: Path) -> bool:
    """Return whether a process, such as a task in its exit check, still leases an environment in `cache_directory`."""
    for path in cache_directory.glob(f"deps.*/*/{LOCK_FILE}"):
        with suppress(FileNotFoundError), path.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
    return False


def time_first_task(airflow: Airflow, dag_id: str, removed_pattern: str) -> float:
    """Time `dag_id` without the directories of dagwire's cache that match `removed_pattern`."""
    cache_directory = Path(airflow.environment["DAGWIRE_CACHE"])
    kill_fork_servers(cache_directory)
    for path in cache_directory.glob(removed_pattern):
        shutil.rmtree(path, ignore_errors=True)
    duration = time_dag(airflow, dag_id)
    wait_until("the task's exit check", lambda: not has_leased_entry(cache_directory), interval=0.1)
    return duration


def compare_first_tasks(airflow: Airflow, workload: str) -> None:
    """Time `workload` in an environment that is not built. uv's cache is filled for both operators."""
    dag_ids = add_workload(airflow, workload, [INLINE, VIRTUALENV])
    actions = {VIRTUALENV: partial(time_dag, airflow, dag_ids[VIRTUALENV])} | {
        label: partial(time_first_task, airflow, dag_ids[INLINE], pattern)
        for label, pattern in FIRST_TASK_CASES.items()
    }
    samples = collect_interleaved_samples(actions, 3)
    print_samples(f"{TITLES[workload]}, environment not built, queued to end", "ms", samples)
    for label in FIRST_TASK_CASES:
        print_ratio(samples, label, VIRTUALENV, target=1)


def compare_parses(airflow: Airflow, rounds: int) -> None:
    decorators = {INLINE: "dagwire", VIRTUALENV: "virtualenv"}
    for index in range(rounds):
        for decorator in decorators.values():
            shutil.copy(DAGS / "stock_inline_parse.py", airflow.dags / f"parse_{decorator}_{index}.py")

    def read_durations(decorator: str) -> list[float]:
        sql = "select last_parse_duration * 1000 from dag where dag_id like ? and last_parse_duration is not null"
        return [duration for (duration,) in query_database(airflow, sql, f"parse_{decorator}_%")]

    wait_until("the parses", lambda: all(len(read_durations(name)) == rounds for name in decorators.values()))
    samples = {label: read_durations(decorator) for label, decorator in decorators.items()}
    print_samples("The Dag processor's parse of 200 tasks", "ms", samples)
    print_ratio(samples, INLINE, VIRTUALENV, target=1)


def main() -> None:
    airflow = ensure_dagwire_airflow()
    for workload in ("noop", "pandas"):
        compare_first_tasks(airflow, workload)
    compare_parses(airflow, 5)
