"""The effect of `pip install dagwire` on an Airflow environment."""

import json
import os
import subprocess

import pytest
from uv import find_uv_bin

from harness.airflow import ROOT, get_host_bin
from tests.support.scripts import Scripts

VERSIONS = ["3.1.8", "3.4.1"]
SCRIPTS = Scripts(__file__)


def read_output(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def resolve_requirements(python, requirements, *options):
    command = [find_uv_bin(), "pip", "compile", "-", "--quiet", "--no-header", "--no-annotate", *options]
    return set(read_output(*command, "--python", python, input="\n".join(requirements)).splitlines())


@pytest.mark.parametrize(
    ("version", "installed_on"), [("3.1.0", "2025-09-26"), ("3.1.8", None), ("3.2.1", "2026-04-23"), ("3.4.1", None)]
)
def test_install_changes_no_package_version(version, installed_on):
    """Pin every package of Airflow `version`, so that resolution fails if a lower bound of dagwire is too high.

    Airflow's constraints pin the newest versions at the release date `installed_on`, including the `uv` extra.
    """
    python = get_host_bin("3.4.1" if version == "3.4.1" else "3.1.8") / "python"
    pinned_requirements = resolve_requirements(
        python, [f"apache-airflow[uv]=={version}"], *(["--exclude-newer", installed_on] if installed_on else [])
    )
    added_packages = {
        line.partition("==")[0]
        for line in resolve_requirements(python, [*pinned_requirements, str(ROOT)]) - pinned_requirements
    }
    assert len(added_packages - {"tomli-w"}) == 1, added_packages


@pytest.mark.parametrize("version", VERSIONS)
def test_provider_is_registered_and_stock_dags_import_only_its_metadata(version, tmp_path):
    bin_directory, environment = get_host_bin(version), os.environ | {"AIRFLOW_HOME": str(tmp_path)}
    providers_json = read_output(
        bin_directory / "airflow", "providers", "list", "--output", "json", env=environment
    ).splitlines()[-1]
    assert "dagwire" in [provider["package_name"] for provider in json.loads(providers_json)]
    loaded_modules = json.loads(
        read_output(bin_directory / "python", "-c", SCRIPTS.print_loaded_modules(), env=environment).splitlines()[-1]
    )
    assert set(loaded_modules) - {"dagwire.version"} == {
        "dagwire",
        "dagwire.airflow",
        "dagwire.airflow.adapter",
        "dagwire.airflow.adapter.forks",
        "dagwire.airflow.policy",
        "dagwire.airflow.worker_preload",
        "dagwire.airflow.provider",
    }
