"""Measurement and side-by-side reporting of samples."""

import os
import statistics
import time
from collections.abc import Callable, Mapping, Sequence

# For a smoke test of the benchmarks.
MAX_ROUNDS = int(os.environ.get("BENCH_MAX_ROUNDS", "1000"))


def measure_milliseconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) * 1000


def collect_interleaved_samples(actions: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    """Sample `actions` round-robin for `rounds` rounds, so that load changes affect each action equally."""
    samples: dict[str, list[float]] = {name: [] for name in actions}
    for _ in range(min(rounds, MAX_ROUNDS)):
        for name, action in actions.items():
            samples[name].append(action())
    return samples


def print_samples(title: str, unit: str, samples: Mapping[str, Sequence[float]]) -> None:
    print(f"\n{title}\n  {'':<40}{f'median {unit}':>12}  middle half")
    for name, values in samples.items():
        low, _, high = statistics.quantiles(values, method="inclusive") if len(values) > 1 else [values[0]] * 3
        digits = 0 if low >= 100 else 1 if low >= 1 else 3
        median = f"{statistics.median(values):,.{digits}f}"
        print(f"  {name:<40}{median:>12}  {low:,.{digits}f} to {high:,.{digits}f} (n={len(values)})", flush=True)


def print_table(title: str, columns: Mapping[str, Mapping[str, float]]) -> None:
    """Print `columns` as a Markdown table. Each column maps row names to values."""
    print(f"\n{title}\n\n| | {' | '.join(columns)} |\n|---{'|---' * len(columns)}|")
    for row in dict.fromkeys(name for column in columns.values() for name in column):
        cells = (f"{column[row]:,.0f}" if row in column else "" for column in columns.values())
        print(f"| {row} | {' | '.join(cells)} |", flush=True)


def print_ratio(
    samples: Mapping[str, Sequence[float]], subject: str, *baselines: str, target: float | None = None
) -> None:
    """Print the ratio of the median of `subject` to the lowest median of `baselines`."""
    best = min(baselines, key=lambda name: statistics.median(samples[name]))
    value = statistics.median(samples[subject]) / statistics.median(samples[best])
    figure = f"{subject} / {best} = {value:.2f}"
    if target is None:
        print(f"  {figure}", flush=True)
    else:
        print_target(figure, str(target), value <= target)


def print_target(figure: str, target: str, is_met: bool) -> None:
    print(f"  {figure}  (target {target}: {'met' if is_met else 'MISSED'})", flush=True)
