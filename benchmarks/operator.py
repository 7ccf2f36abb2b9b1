"""Warm starts of `@task.dagwire` and of dagwire's coordinator, beside the stock operators."""

from benchmarks.connections import compare_connection_reads
from benchmarks.live import ensure_dagwire_airflow, sample_dags, start_fork_servers
from benchmarks.report import print_ratio, print_samples
from benchmarks.workloads import (
    BUNDLE,
    CACHED_VIRTUALENV,
    EXTERNAL,
    INLINE,
    NATIVE,
    STOCK,
    TITLES,
    VIRTUALENV,
    add_workload,
)
from harness.airflow import Airflow

SUBJECTS = (INLINE, BUNDLE, NATIVE)
# The rounds of each workload, its baselines that are interleaved with SUBJECTS, and those that have SLOW_ROUNDS.
PLANS = {
    "noop": (13, [STOCK, EXTERNAL], []),
    "pandas": (7, [EXTERNAL], [VIRTUALENV, CACHED_VIRTUALENV]),
    "sklearn": (5, [EXTERNAL], [VIRTUALENV]),
}
SLOW_ROUNDS = 3
# The target ratio for each workload, subject and baseline.
TARGETS = {
    ("noop", NATIVE, STOCK): 0.3,
    **{(workload, INLINE, BUNDLE): 1.05 for workload in PLANS},
    **{
        (workload, subject, baseline): target
        for subject in (INLINE, BUNDLE)
        for workload, baseline, target in (
            ("noop", STOCK, 1.15),
            ("pandas", EXTERNAL, 0.33),
            ("pandas", VIRTUALENV, 0.1),
            ("sklearn", EXTERNAL, 0.2),
        )
    },
}


def compare_operators(airflow: Airflow, workload: str, dag_ids: dict[str, str]) -> None:
    rounds, baselines, slow_baselines = PLANS[workload]

    def select_dags(*labels: str) -> dict[str, str]:
        return {label: dag_ids[label] for label in labels}

    start_fork_servers(airflow, select_dags(*SUBJECTS).values())
    # The median excludes the first round, which fills the caches.
    samples = sample_dags(airflow, select_dags(*slow_baselines), SLOW_ROUNDS)
    samples |= sample_dags(airflow, select_dags(*baselines, *SUBJECTS), rounds)
    print_samples(f"{TITLES[workload]}, queued to end", "ms", samples)
    pairs = [(subject, baseline) for subject in SUBJECTS for baseline in baselines + slow_baselines]
    for subject, baseline in (*pairs, (INLINE, BUNDLE)):
        print_ratio(samples, subject, baseline, target=TARGETS.get((workload, subject, baseline)))


def main() -> None:
    airflow = ensure_dagwire_airflow()
    dag_ids_by_workload = {
        workload: add_workload(airflow, workload, [*SUBJECTS, *baselines, *slow_baselines])
        for workload, (_, baselines, slow_baselines) in PLANS.items()
    }
    for workload, dag_ids in dag_ids_by_workload.items():
        compare_operators(airflow, workload, dag_ids)
    compare_connection_reads(airflow, {BUNDLE: "connections_bundle", NATIVE: "connections_native"})
