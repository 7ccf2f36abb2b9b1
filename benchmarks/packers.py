"""The warehouse example as a dagwire bundle, a pex and a shiv. Each start imports dagwire, and prints usage."""

import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from functools import partial
from pathlib import Path

from uv import find_uv_bin

from benchmarks.report import collect_interleaved_samples, measure_milliseconds, print_ratio, print_samples
from dagwire.optional_libraries import DISTRIBUTIONS
from harness.airflow import ROOT

EXAMPLE, PACKER_BIN = ROOT / "examples/warehouse", ROOT / ".venv-rivals/bin"
OTHER_PACKERS = ("pex", "pex --venv --sh-boot", "shiv")


def run_command(*command: object, **environment: str) -> None:
    subprocess.run(list(map(str, command)), env=os.environ | environment, capture_output=True, input="", check=True)


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="dagwire-bench-") as name:
        directory = Path(name)
        # The other packers receive the contents of the bundle: the example, its dependencies, and dagwire's runtime.
        app = shutil.copytree(EXAMPLE / "src", directory / "app")
        shutil.copytree(ROOT / "src/dagwire", app / "dagwire", ignore=shutil.ignore_patterns("__pycache__"))
        (app / "entry.py").write_text((EXAMPLE / "main.py").read_text() + "serve = bundle.serve\n")
        requirements = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["dependencies"]
        requirements += ("msgspec", *DISTRIBUTIONS.values())
        pex = [PACKER_BIN / "pex", *requirements, "-D", app, "-e", "entry:serve"]
        builds: dict[str, list[object]] = {
            "dagwire": [sys.executable, "-m", "dagwire", "pack", EXAMPLE / "main.py"],
            "pex": pex,
            "pex --venv --sh-boot": [*pex, "--venv", "--sh-boot"],
            "shiv": [PACKER_BIN / "shiv", *requirements, "--site-packages", app, "-e", "entry:serve"],
        }
        files = {name: directory / f"packed{number}" for number, name in enumerate(builds)}
        run_command(find_uv_bin(), "venv", "--python", sys.executable, directory / "env")
        run_command(find_uv_bin(), "pip", "install", "--python", directory / "env", "--compile-bytecode", *requirements)
        path = f"{directory}/env/bin{os.pathsep}{os.environ['PATH']}"

        def time_build(name: str) -> float:
            return (
                measure_milliseconds(
                    lambda: run_command(*builds[name], "-o", files[name], PEX_ROOT=str(directory / "pex-build"))
                )
                / 1000
            )

        def time_start(name: str, *, cold: bool = False) -> float:
            cache = directory / f"cache-{files[name].name}"
            if cold:
                shutil.rmtree(cache, ignore_errors=True)
            caches = dict.fromkeys(("DAGWIRE_CACHE", "PEX_ROOT", "SHIV_ROOT"), str(cache))
            return measure_milliseconds(lambda: run_command(files[name], "--help", PATH=path, **caches))

        def time_installed_start() -> float:
            return measure_milliseconds(lambda: run_command(directory / "env/bin/python", app / "entry.py", "--help"))

        for name in ("pex", "shiv"):  # fills their download caches, as the installation above filled uv's
            time_build(name)
        print_samples(
            "Building", "s", collect_interleaved_samples({name: partial(time_build, name) for name in builds}, 1)
        )
        print_samples("Size", "MB", {name: [file.stat().st_size / 1e6] for name, file in files.items()})
        cold = collect_interleaved_samples({name: partial(time_start, name, cold=True) for name in builds}, 3)
        print_samples("Cold start", "ms", cold)
        print_ratio(cold, "dagwire", *OTHER_PACKERS, target=0.6)
        warm = collect_interleaved_samples(
            {"installed": time_installed_start} | {name: partial(time_start, name) for name in builds}, 5
        )
        print_samples("Warm start", "ms", warm)
        overheads = {
            name: [
                packed_time - installed_time
                for packed_time, installed_time in zip(warm[name], warm["installed"], strict=True)
            ]
            for name in builds
        }
        print_samples("Warm start, less that of the installed program", "ms", overheads)
        # An overhead can be near zero or negative, so the ratio compares total durations instead.
        print_ratio(warm, "dagwire", *OTHER_PACKERS)
