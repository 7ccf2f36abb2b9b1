"""The duration of tasks that each start in a new pod."""

import json
import os
from functools import partial
from pathlib import Path
from unittest import mock

import psutil

from benchmarks.live import ensure_dagwire_airflow, time_dag
from benchmarks.local import run_dagwire
from benchmarks.report import collect_interleaved_samples, print_ratio, print_samples
from benchmarks.workloads import (
    BUNDLE,
    EXTERNAL,
    INLINE,
    INLINE_PYTHON,
    NATIVE,
    STOCK,
    TITLES,
    VIRTUALENV,
    add_workload,
)
from harness.airflow import COORDINATORS, Airflow, wait_until

NEW_POD_SETTINGS = {
    "AIRFLOW__CORE__EXECUTOR": "new_pods.Executor",
    "AIRFLOW__CORE__MP_START_METHOD": "fork",  # a spawned worker would not inherit the executor's patch
    "PYTHONPATH": str(Path(__file__).parent / "executor"),
}
STOCK_COORDINATOR, UNPACKED = "Airflow's coordinator", ", unpacked"
# For each workload: its rounds, and each subject with the task that it replaces.
PLANS = {
    "noop": (7, {NATIVE: STOCK, STOCK_COORDINATOR: STOCK, INLINE_PYTHON: EXTERNAL, BUNDLE: EXTERNAL}),
    "pandas": (
        5,
        {
            INLINE: VIRTUALENV,
            INLINE_PYTHON: EXTERNAL,
            # A bundle in an empty cache replaces a new virtualenv, and one in the image replaces a prebuilt one.
            **dict.fromkeys((NATIVE, STOCK_COORDINATOR, BUNDLE), VIRTUALENV),
            **{label + UNPACKED: EXTERNAL for label in (NATIVE, STOCK_COORDINATOR, BUNDLE)},
        },
    ),
}


def get_workload_label(label: str) -> str:
    return label.removesuffix(UNPACKED).replace(STOCK_COORDINATOR, NATIVE)


def time_pod(airflow: Airflow, dag_id: str, label: str) -> float:
    """Time `dag_id` in a pod with the coordinator and the cache that `label` names."""
    variables = {}
    if label.startswith(STOCK_COORDINATOR):
        variables["AIRFLOW__SDK__COORDINATORS"] = json.dumps(COORDINATORS)
    if label.endswith(UNPACKED):
        variables["DAGWIRE_CACHE"] = str(airflow.home / "image")
    (airflow.home / "pod.json").write_text(json.dumps(variables))
    duration = time_dag(airflow, dag_id)
    scheduler = psutil.Process(airflow.processes["scheduler"].pid)
    # Otherwise the next pod would reset the cache that this one is still verifying.
    wait_until("the pod to exit", lambda: not any(worker.children() for worker in scheduler.children()), interval=0.1)
    return duration


def compare_new_pods(airflow: Airflow, workload: str) -> None:
    rounds, baselines = PLANS[workload]
    labels = [*dict.fromkeys(baselines.values()), *baselines]
    dag_ids = add_workload(airflow, workload, map(get_workload_label, labels))
    with mock.patch.dict(os.environ, DAGWIRE_CACHE=str(airflow.home / "image")):
        run_dagwire("unpack", airflow.dags / f"with_{workload}")
    actions = {label: partial(time_pod, airflow, dag_ids[get_workload_label(label)], label) for label in labels}
    samples = collect_interleaved_samples(actions, rounds)
    print_samples(f"{TITLES[workload]} in a new pod, queued to end", "ms", samples)
    for subject, baseline in baselines.items():
        print_ratio(samples, subject, baseline, target=1)
        if baseline == VIRTUALENV and subject != INLINE:
            print_ratio(samples, subject, EXTERNAL)


def main() -> None:
    airflow = ensure_dagwire_airflow(settings=NEW_POD_SETTINGS)
    for workload in PLANS:
        compare_new_pods(airflow, workload)
