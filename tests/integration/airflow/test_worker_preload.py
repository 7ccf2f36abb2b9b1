"""A long-lived worker imports the operator's modules once, and no other process imports them."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from dagwire.airflow.worker_preload import HOST_MODULES, OPERATOR_MODULES
from harness.airflow import ROOT, get_host_bin
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
SUPERVISOR, RUNNER = "airflow.sdk.execution_time.supervisor", "airflow.sdk.execution_time.task_runner"
LOCAL_EXECUTOR, EDGE_WORKER = "airflow.executors.local_executor", "airflow.providers.edge3.cli.worker"
# These only define classes. Airflow 3.1's task runner imports some of them at their first use.
DEFINITION_MODULES = ("airflow.sdk.bases.", "airflow.sdk.definitions.", "airflow.sdk.execution_time.lazy_sequence")


def run_with_fork_handlers(source, **options):
    """Return the lines that `source` writes to stdout and stderr, in a process that has the fork handlers."""
    command = [sys.executable, "-c", SCRIPTS.define_fork() + source]
    return subprocess.check_output(command, text=True, stderr=subprocess.STDOUT, **options).splitlines()


@pytest.mark.parametrize(
    ("module_names", "expected"),
    [
        pytest.param([SUPERVISOR, "billiard.pool"], True, id="celery"),
        pytest.param(["multiprocessing.popen_fork", EDGE_WORKER], True, id="edge"),
        pytest.param([SUPERVISOR, EDGE_WORKER], False, id="edge-supervisor"),
        pytest.param([SUPERVISOR], False, id="pod"),
        pytest.param(["gunicorn.arbiter"], False, id="api-server"),
        pytest.param(["user_dag", RUNNER, SUPERVISOR, LOCAL_EXECUTOR], False, id="task"),
    ],
)
def test_only_a_long_lived_worker_preloads(module_names, expected):
    assert run_with_fork_handlers(SCRIPTS.print_whether_preloaded(module_names=module_names)) == [str(expected)]


def test_failed_import_is_silent_and_other_modules_are_preloaded():
    assert run_with_fork_handlers(SCRIPTS.print_modules_after_failed_import()) == ["True"]


@pytest.mark.parametrize("changed_file", ["__init__.py", "host/spawn.py"])
def test_task_runner_imports_dagwire_again_after_an_upgrade(changed_file, tmp_path):
    shutil.copytree(ROOT / "src/dagwire", tmp_path / "dagwire")
    source = SCRIPTS.print_marker_after_change(
        changed_file=f"dagwire/{changed_file}", module_names=[SUPERVISOR, LOCAL_EXECUTOR]
    )
    assert run_with_fork_handlers(source, cwd=tmp_path) == ["inherited", "imported again"]


@pytest.mark.parametrize(("is_installed", "expected"), [(True, "1"), (False, "2")])
def test_installed_package_is_hashed_again_only_to_create_a_runtime(is_installed, expected, tmp_path):
    shutil.copytree(ROOT / "src/dagwire", tmp_path / "dagwire")
    if is_installed:
        (metadata_directory,) = Path(sysconfig.get_path("purelib")).glob("dagwire-*.dist-info")
        shutil.copytree(metadata_directory, tmp_path / metadata_directory.name)
    environment = os.environ | {"DAGWIRE_CACHE": str(tmp_path / "cache")}
    assert run_with_fork_handlers(SCRIPTS.print_digest_computations(), cwd=tmp_path, env=environment) == ["1", expected]


@pytest.fixture(scope="module", params=["3.4.1", pytest.param("3.1.8", marks=pytest.mark.long)])
def imported_modules(request, tmp_path_factory):
    """The modules that the start of a LocalExecutor imports, before and after Airflow imports its task runner."""
    command = [get_host_bin(request.param) / "python", "-c", SCRIPTS.print_modules_imported_by_executor()]
    environment = os.environ | {"AIRFLOW_HOME": str(tmp_path_factory.mktemp("home"))}
    return set(json.loads(subprocess.check_output(command, env=environment).splitlines()[-1]))


def test_local_executor_preloads_every_listed_module(imported_modules):
    assert {*HOST_MODULES, *OPERATOR_MODULES} - imported_modules == set()


def test_preloading_imports_no_airflow_module_with_side_effects(imported_modules):
    airflow_modules = [name for name in imported_modules if name.partition(".")[0] == "airflow"]
    assert [name for name in airflow_modules if not name.startswith(DEFINITION_MODULES)] == []
