"""The time to build and serialize a large Dag, in a warm process of each library."""

import os
import subprocess
import sys
import tempfile
from functools import partial

from benchmarks.live import DAGS
from benchmarks.report import collect_interleaved_samples, print_ratio, print_samples
from harness.airflow import AIRFLOW_BIN


def time_serialization(python: object, script: str, file: str, size: int) -> float:
    with tempfile.TemporaryDirectory() as home:
        command = [str(python), "-P", str(DAGS / script), str(DAGS / file), str(size)]
        return float(subprocess.check_output(command, env=os.environ | {"AIRFLOW_HOME": home}).split()[-1])


def main() -> None:
    for size, rounds in ((1000, 3), (10_000, 1)):
        actions = {
            "Airflow": partial(
                time_serialization, AIRFLOW_BIN / "python", "serialize_stock.py", "stock_large.py", size
            ),
            "dagwire": partial(time_serialization, sys.executable, "serialize_dagwire.py", "large.py", size),
        }
        samples = collect_interleaved_samples(actions, rounds)
        print_samples(f"Building and serializing {size:,} tasks", "ms", samples)
        print_ratio(samples, "dagwire", "Airflow", target=0.25)
