"""The local runner compared with `airflow dags test`."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

from benchmarks.live import DAGS
from benchmarks.report import collect_interleaved_samples, measure_milliseconds, print_ratio, print_samples
from benchmarks.templates import render_template
from harness.airflow import Airflow


def run_dagwire(*arguments: object) -> bytes:
    command = [sys.executable, "-m", "dagwire", *map(str, arguments)]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True).stdout


def compare_warm_and_cold_runs() -> None:
    def time_run(**variables: str) -> float:
        with mock.patch.dict(os.environ, variables):
            return measure_milliseconds(partial(run_dagwire, "run", DAGS / "noop.py", "native_100")) / 1000

    actions = {"with no server": partial(time_run, DAGWIRE_SERVER_IDLE="0"), "with a server": partial(time_run)}
    samples = collect_interleaved_samples(actions, 1)
    print_samples("dagwire run of 100 mapped no-op tasks", "s", samples)
    print_ratio(samples, "with a server", "with no server", target=0.33)


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="dagwire-bench-") as directory:
        airflow = Airflow(Path(directory))
        (airflow.dags / "stock.py").write_text(render_template("stock_chain"))
        airflow.run_command("db", "migrate")

        def time_chain(size: int) -> float:
            (entry := airflow.home / f"chain{size}.py").write_text(render_template("chain", size=size))
            return measure_milliseconds(partial(run_dagwire, "run", entry))

        actions = {
            "airflow dags test": lambda: measure_milliseconds(lambda: airflow.run_command("dags", "test", "chain")),
            "dagwire run": lambda: time_chain(3),
        }
        collect_interleaved_samples(actions, 1)
        print_samples("A Dag of 3 tasks", "ms", samples := collect_interleaved_samples(actions, 3))
        print_ratio(samples, "dagwire run", "airflow dags test", target=0.2)
        samples = collect_interleaved_samples(
            {"100 tasks": lambda: time_chain(100) / 100, "1,000 tasks": lambda: time_chain(1000) / 1000}, 1
        )
        print_samples("dagwire run, per task", "ms", samples)
        print_ratio(samples, "1,000 tasks", "100 tasks", target=1)
    compare_warm_and_cold_runs()
