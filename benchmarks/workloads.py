"""The workloads of dags/stock_workload.py, each run by every operator and by a native task, with default options."""

import shutil
import subprocess
import sys
from collections.abc import Iterable

from uv import find_uv_bin

from benchmarks.live import DAGS, add_dag_files
from harness.airflow import Airflow

STOCK, EXTERNAL = "stock @task", "@task.external_python"
VIRTUALENV, CACHED_VIRTUALENV = "@task.virtualenv", "cached @task.virtualenv"
INLINE, INLINE_PYTHON, BUNDLE = "@task.dagwire, inline", "@task.dagwire, python=", "@task.dagwire, bundle="
NATIVE = "dagwire's coordinator"
VARIANTS = {
    STOCK: "stock",
    EXTERNAL: "external",
    VIRTUALENV: "virtualenv",
    CACHED_VIRTUALENV: "cached",
    INLINE: "inline",
    INLINE_PYTHON: "python",
    BUNDLE: "bundle",
    NATIVE: "native",
}
REQUIREMENTS = {"pandas": "pandas==3.1.2", "sklearn": "scikit-learn==1.10.0"}
TITLES = {"noop": "A no-op task", "pandas": "A task with pandas", "sklearn": "A task with scikit-learn"}


def add_workload(airflow: Airflow, workload: str, labels: Iterable[str]) -> dict[str, str]:
    """Add the Dag of `workload` for each of `labels` to `airflow`, and return the Dag ids by label."""
    dag_ids = {label: f"{workload}_{VARIANTS[label]}" for label in labels}
    if dag_ids.keys() & {BUNDLE, NATIVE}:
        add_dag_files(airflow, f"with_{workload}")
    if dag_ids.keys() & {EXTERNAL, INLINE_PYTHON} and not (environment := airflow.home / workload).exists():
        subprocess.run([find_uv_bin(), "venv", "--quiet", "--python", sys.executable, environment], check=True)
        if requirement := REQUIREMENTS.get(workload):
            arguments = ["pip", "install", "--quiet", "--compile-bytecode", "--python", environment, requirement]
            subprocess.run([find_uv_bin(), *map(str, arguments)], check=True)
    for label, dag_id in dag_ids.items():
        if label != NATIVE and not (path := airflow.dags / f"{dag_id}.py").exists():
            shutil.copy(DAGS / "stock_workload.py", path)
    return dag_ids
