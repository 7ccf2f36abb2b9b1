import json
import shutil
import subprocess
import sys

import pytest

from harness.airflow import Airflow, get_host_bin
from tests.live.inline.deployment import (
    INDEX_PASSWORD,
    INDEX_USERNAME,
    SOURCE_DIRECTORY,
    VERSION_PARAMETERS,
    commit_versioned_dags,
    deploy_both_implementations,
    prepare_home,
    write_files,
    write_index,
)
from tests.support.packing import HATCH_BUILD_SYSTEM, build_pyproject, run_uv
from tests.support.wheels import serve_private_index, write_wheel


def build_bundle_configuration(home):
    git_options = {"repo_url": str(home / "repository"), "tracking_ref": "main", "refresh_interval": 3}
    return [
        {"name": "dags-folder", "classpath": "airflow.dag_processing.bundles.local.LocalDagBundle", "kwargs": {}},
        {"name": "git", "classpath": "airflow.providers.git.bundles.git.GitDagBundle", "kwargs": git_options},
    ]


def write_project(directory):
    """Write a locked uv project with the package `sales` and one dependency to `directory`."""
    wheel = write_wheel(directory / "wheels", "dagwire_test_tariff", "3.0")
    sources = f'[tool.uv.sources]\ndagwire-test-tariff = {{ path = "wheels/{wheel.name}" }}\n'
    pyproject = build_pyproject("dagwire-test-tariff", name="sales", extra_toml=HATCH_BUILD_SYSTEM + sources)
    write_files(directory, {"pyproject.toml": pyproject, "src/sales/__init__.py": "REVISION = 1\n"})
    run_uv("lock", cwd=directory)


def lock_and_sync(airflow):
    """Lock and sync the Dag `locked` from an index that gets a newer release between the two commands, then stops."""
    index_directory, dag_directory = airflow.home / "temporary-index", airflow.dags / "locked"
    dag_directory.mkdir()
    shutil.copy(SOURCE_DIRECTORY / "deployed/locked.py", dag_directory)
    with serve_private_index(index_directory, INDEX_USERNAME, INDEX_PASSWORD) as url:
        airflow.environment["TEMPORARY_INDEX_URL"] = url.replace("//", f"//{INDEX_USERNAME}:{INDEX_PASSWORD}@")
        for command, version in (("lock", "1.0"), ("sync", "2.0")):
            write_wheel(index_directory / "dagwire-test-locked", "dagwire_test_locked", version)
            subprocess.run(
                [airflow.bin / "dagwire", command, dag_directory], env=airflow.environment, cwd=airflow.home, check=True
            )


@pytest.fixture(scope="module", params=VERSION_PARAMETERS)
def airflow(request, tmp_path_factory):
    home = tmp_path_factory.mktemp(f"inline-{request.param}-")
    write_index(home / "index")
    write_wheel(home / "unpublished", "dagwire_test_late")
    write_wheel(home / "index/dagwire-test-counted", "dagwire_test_counted")
    write_project(home / "sales")
    commit_versioned_dags(home / "repository", "1.0")
    with serve_private_index(home / "index", INDEX_USERNAME, INDEX_PASSWORD) as index_url:
        settings = prepare_home(home, request.param, index_url) | {
            "AIRFLOW__API_AUTH__JWT_SECRET": "made-up" * 10,
            "AIRFLOW__CORE__FERNET_KEY": "",
            "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST": json.dumps(build_bundle_configuration(home)),
            "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_STORAGE_PATH": str(home / "bundles"),
            "PANDAS_PYTHON": sys.executable,
        }
        airflow = Airflow(home, settings, bin=get_host_bin(request.param), coordinators=False)
        deploy_both_implementations("proof", airflow.dags)
        for name in ("features", "environments"):
            shutil.copy(SOURCE_DIRECTORY / f"deployed/{name}.py", airflow.dags)
        lock_and_sync(airflow)
        with airflow:
            yield airflow
