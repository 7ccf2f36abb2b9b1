"""The duration of each command and of `Kit.call`, on a typical input and on one of ten times the size."""

import os
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.local import run_dagwire
from benchmarks.report import measure_milliseconds, print_samples
from benchmarks.templates import render_template
from dagwire.testing import Kit

TYPICAL_SIZES = {"Dags": 100, "fan-in": 1000, "nested groups": 8, "mapped results": 100, "MB of data": 30}


def time_commands(shape: str, size: int) -> dict[str, float]:
    # A fork server that is still starting may write to the cache during its removal.
    with tempfile.TemporaryDirectory(prefix="dagwire-bench-", ignore_cleanup_errors=True) as name:
        directory = Path(name)
        (directory / "project").mkdir()
        entry, bundle_path = directory / "project/app.py", directory / "app"
        entry.write_text(render_template("shapes", shape=repr(shape), size=size))
        for number in range(size if shape == "MB of data" else 0):
            (directory / f"project/data{number}.bin").write_bytes(os.urandom(10**6))
        os.environ["DAGWIRE_CACHE"] = str(directory / "cache")
        commands = {
            "pack": ("pack", entry, "-o", bundle_path),
            "inspect, cold": ("inspect", bundle_path, "--dags"),
            "run": ("run", bundle_path, "d"),
            "graph": ("graph", bundle_path, "d", "-o", directory / "d.svg"),
        }
        return {
            command: measure_milliseconds(partial(run_dagwire, *arguments)) for command, arguments in commands.items()
        }


def main() -> None:
    print_samples(
        "--help", "ms", {"dagwire --help": [measure_milliseconds(partial(run_dagwire, "--help")) for _ in range(5)]}
    )
    print(f"\n  {'ms':<26}{'pack':>14}{'inspect, cold':>14}{'run':>14}{'graph':>14}")
    for shape, typical_size in TYPICAL_SIZES.items():
        for size in (typical_size, 10 * typical_size):
            print(
                f"  {f'{size:,} {shape}':<26}"
                + "".join(f"{milliseconds:>14,.0f}" for milliseconds in time_commands(shape, size).values()),
                flush=True,
            )

    def echo_rows(rows: list[dict[str, int]]) -> list[dict[str, int]]:
        return rows

    inputs = {f"{size:,} records": [{"n": number} for number in range(size)] for size in (1, 10_000, 100_000)}
    samples = {
        name: [measure_milliseconds(partial(Kit().call, echo_rows, rows)) for _ in range(5)]
        for name, rows in inputs.items()
    }
    print_samples("Kit.call, with an argument and a result of", "ms", samples)
