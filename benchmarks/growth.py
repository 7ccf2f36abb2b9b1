"""Command timings for projects and Dag directories, at a typical size and at ten times that."""

import os
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from unittest import mock

from benchmarks.live import WITH_DAGWIRE
from benchmarks.local import run_dagwire
from benchmarks.report import measure_milliseconds, print_table
from benchmarks.templates import render_template

Timings = dict[str, float]
HATCH_BUILD_SYSTEM = '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'


def write_files(directory: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def time_project(directory: Path, files: Mapping[str, str], entry: str = "app.py") -> Timings:
    """Time the commands on a project of `files`. The `run` timing is for a warm cache."""
    write_files(directory / "project", files)
    subprocess.run(["git", "init", "--quiet", directory / "project"], check=True)
    bundle = directory / "dags/app"
    times = {"pack": measure_milliseconds(partial(run_dagwire, "pack", directory / "project" / entry, "-o", bundle))}
    times["inspect, empty cache"] = measure_milliseconds(partial(run_dagwire, "inspect", bundle, "--dags"))
    if "Dag(" in files[entry]:
        times["run"] = [measure_milliseconds(partial(run_dagwire, "run", bundle)) for _ in range(2)][1]
    return times | {"unpack": measure_milliseconds(partial(run_dagwire, "unpack", bundle))}


def time_tracked_files(directory: Path, size: int, expression: str = "1") -> Timings:
    models = {f"models/area_{n % 40}/model_{n}.sql": f"select {n} from orders\n" * 20 for n in range(size)}
    return time_project(
        directory, {"app.py": render_template("five_tasks", expression=expression), ".gitignore": "*.log", **models}
    )


def time_modules(directory: Path, size: int) -> Timings:
    functions = "".join(f"def step_{n}(rows):\n    return [row * {n} for row in rows if row]\n\n" for n in range(100))
    imports = "".join(f"import shop.part_{n}\n" for n in range(size))
    parts = {f"shop/part_{n}.py": functions for n in range(size)}
    return time_project(directory, {"app.py": imports + render_template("five_tasks", expression=1), **parts})


def time_workspace_members(directory: Path, size: int) -> Timings:
    names = [f"lib{n}" for n in range(size)]
    files = {"pyproject.toml": '[tool.uv.workspace]\nmembers = ["*"]\nexclude = [".git"]'}
    for name in names:
        files[f"{name}/pyproject.toml"] = f'[project]\nname = "{name}"\nversion = "1"\n{HATCH_BUILD_SYSTEM}'
        files[f"{name}/src/{name}/__init__.py"] = ""
    sources = "".join(f"{name}.workspace = true\n" for name in names)
    files["job/pyproject.toml"] = f'[project]\nname = "job"\nversion = "1"\ndependencies = {names}\n'
    files["job/pyproject.toml"] += f"[tool.uv.sources]\n{sources}"
    return time_project(directory, {**files, "job/app.py": render_template("five_tasks", expression=1)}, "job/app.py")


def time_templates(directory: Path, size: int) -> Timings:
    return time_project(directory, {"app.py": render_template("jinja_arguments", size=size)})


def time_variables(directory: Path, size: int) -> Timings:
    lines = "".join(f'AIRFLOW_VAR_TOKEN_{n}="made-up-{n:06}\\nsecond line {n}"\n' for n in range(size))
    write_files(directory, {"app.py": render_template("five_tasks", expression=1), "values.env": lines})
    return {
        "run": measure_milliseconds(
            partial(run_dagwire, "run", directory / "app.py", "--variables", directory / "values.env")
        )
    }


def time_declarations(directory: Path, size: int, per_file: int | None = None) -> Timings:
    definitions = "".join(f"def h{n}(day: str, limit: int = 3) -> list[int]: return [{n}]\n" for n in range(size))
    times = time_project(
        directory, {"app.py": render_template("numbered_handlers", definitions=definitions, size=size)}
    )
    for first in range(0, size, step := per_file or size):
        text = render_template("declarations", dag_id=repr(f"d{first}"), numbers=range(first, first + step))
        write_files(directory / "dags", {f"d{first}.py": text})
    run_check = partial(subprocess.run, [WITH_DAGWIRE / "dagwire", "check", directory / "dags"], capture_output=True)
    run_stubs = partial(run_dagwire, "stubs", directory / "dags/app")
    return times | {
        "stubs": measure_milliseconds(run_stubs),
        "check": measure_milliseconds(lambda: run_check(check=True)),
    }


def time_hook_calls(directory: Path, size: int) -> Timings:
    with mock.patch.dict(os.environ, AIRFLOW_CONN_DB='{"conn_type": "sqlite", "host": ":memory:"}'):
        return time_project(directory, {"app.py": render_template("hook_calls", size=size)})


SHAPES: dict[str, tuple[int, Callable[[Path, int], Timings]]] = {
    "files in Git": (1000, time_tracked_files),
    "files, and tasks that write": (1000, partial(time_tracked_files, expression="os.mkdir(__file__ + '.target')")),
    "modules of 300 lines": (30, time_modules),
    "workspace members": (3, time_workspace_members),
    "templates in one task": (100, time_templates),
    "secrets in a .env file": (100, time_variables),
    "declarations in one file": (100, time_declarations),
    "declarations, 5 to a file": (100, partial(time_declarations, per_file=5)),
    "calls of a provider's hook": (20, time_hook_calls),
}


def main() -> None:
    columns: dict[str, Timings] = {}
    for shape, (typical_size, measure) in SHAPES.items():
        for size in (typical_size, 10 * typical_size):
            with (
                # A fork server that is still starting may write to the cache during its removal.
                tempfile.TemporaryDirectory(prefix="dagwire-bench-", ignore_cleanup_errors=True) as directory,
                mock.patch.dict(os.environ, DAGWIRE_CACHE=f"{directory}/cache", AIRFLOW_HOME=f"{directory}/home"),
            ):
                for command, milliseconds in measure(Path(directory), size).items():
                    columns.setdefault(command, {})[f"{size:,} {shape}"] = milliseconds
    print_table("ms, in one run each", columns)
