"""The comparison of a packed project with the same project installed in a venv."""

import json
import os
import shutil
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

from harness.pythons import ensure_python
from tests.support.cli import run_cli

APP_DIRECTORY = Path(__file__).with_name("app")


@dataclass
class PackCost:
    distributions: int
    megabytes: float
    pack_seconds: float


def check_project(project, directory):
    source, bundle = directory / "project", directory / "bundle"
    shutil.copytree(APP_DIRECTORY, source, ignore=shutil.ignore_patterns("__pycache__"))
    (source / "requirements.txt").write_text("\n".join(project.requirements.split()))
    (source / "call.py").write_text(project.call)

    venv_report = run_project_in_venv(project, source, directory)
    assert venv_report["result"] == project.expected, f"in the venv, the call returned {venv_report['result']!r}"

    start_time = time.monotonic()
    pack_process = run_cli("pack", source / "main.py", "-o", bundle, "--python", project.python)
    seconds = time.monotonic() - start_time
    assert pack_process.returncode == 0, pack_process.stderr

    bundle_report = run_project_in_bundle(project, bundle, directory)
    assert bundle_report["result"] == project.expected, f"in the bundle, the call returned {bundle_report['result']!r}"
    mismatches = find_differences(venv_report["installed"], bundle_report["installed"])
    assert not mismatches, "\n".join(mismatches)

    cost = PackCost(len(venv_report["installed"]), bundle.stat().st_size / 1e6, seconds)
    shutil.rmtree(directory)  # all projects together would use gigabytes of disk space
    return cost


def run_project_in_venv(project, source, directory):
    python, home = directory / "venv/bin/python", directory / "venv-home"
    run_checked_command(
        find_uv_bin(), "venv", "--python", ensure_python(project.python), directory / "venv", cwd=source
    )
    run_checked_command(find_uv_bin(), "pip", "install", "--python", python, "-r", "requirements.txt", cwd=source)
    run_checked_command(python, source / "environment_report.py", env=os.environ | create_home_directory(project, home))
    return read_report(home)


def run_project_in_bundle(project, bundle, directory):
    home = directory / "bundle-home"
    env = create_home_directory(project, home) | {
        "DAGWIRE_CACHE": str(directory / "cache"),
        "DAGWIRE_PYTHON": ensure_python(project.python),
    }
    date_arguments = ["--logical-date", "2026-02-28T05:00:00+00:00"]
    process = run_cli("run", bundle, *date_arguments, "--conf", '{"days": 3}', "--json", env=env)
    assert process.returncode == 0, process.stderr
    results = {task["task_id"]: task["return_value"] for task in json.loads(process.stdout)["tasks"]}
    assert results["get_rendered_values"] == ["2026-03-01T05:00:00+00:00", 3], results

    invalid_process = run_cli("run", bundle, *date_arguments, "--conf", '{"days": 0}', env=env)
    assert invalid_process.returncode != 0, invalid_process.stderr
    assert "less than the minimum of 1" in invalid_process.stderr, invalid_process.stderr
    return read_report(home)


def run_checked_command(*command, **options):
    process = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert process.returncode == 0, process.stdout + process.stderr


def create_home_directory(project, home):
    """Create an empty `home`, which hides the developer's settings and credentials, and return the environment."""
    home.mkdir()
    return {"HOME": str(home), "DO_NOT_TRACK": "1", **project.telemetry_opt_out}


def read_report(home):
    attempts = home / "network-attempts"
    assert not attempts.exists(), attempts.read_text()
    return json.loads((home / "report.json").read_text())


def find_differences(venv_distributions, bundle_distributions):
    """Return a line for each attribute in only one of `venv_distributions` and `bundle_distributions`.

    msgspec is ignored unless the venv has it, because every bundle requires msgspec.
    """
    if all(distribution["name"] != "msgspec" for distribution in venv_distributions):
        bundle_distributions = [
            distribution for distribution in bundle_distributions if distribution["name"] != "msgspec"
        ]
    venv_attributes, bundle_attributes = (
        collect_attributes(venv_distributions),
        collect_attributes(bundle_distributions),
    )
    return [
        *(f"only in the venv: {attribute}" for attribute in sorted(venv_attributes - bundle_attributes)),
        *(f"only in the bundle: {attribute}" for attribute in sorted(bundle_attributes - venv_attributes)),
    ]


def collect_attributes(installed):
    descriptions = set()
    for distribution in installed:
        name = distribution["name"]
        descriptions.add(f"{name} {distribution['version']}")
        descriptions.update(f"{name}'s file {path}, {content}" for path, content in distribution["files"].items())
        descriptions.update(f"{name}'s entry point {entry}" for entry in distribution["entry_points"])
    return descriptions
