"""Warm starts of inline tasks: their equality with cold starts, and the selection of their fork server."""

import json
import os
import shutil
import sys
import time
from types import SimpleNamespace

import pytest
from msgspec import msgpack

from dagwire.environments.launch import prepare_launch
from dagwire.environments.spec import EnvironmentSpec
from dagwire.host.supervisor import Supervisor
from dagwire.host.warm.forked_process import ForkedProcessHandle
from dagwire.host.warm.preload_request import PreloadRequest
from harness.airflow import ROOT
from harness.pythons import ensure_other_python
from tests.support.inline_startup import build_inline_startup
from tests.support.packing import HATCH_BUILD_SYSTEM, build_pyproject, run_uv
from tests.support.scripts import Scripts

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="fork servers run only on Linux")

SCRIPTS = Scripts(__file__)
EXPLICIT_REQUEST = PreloadRequest(("acme_fixture",))
CONNECTION = {"conn_id": "warehouse", "conn_type": "generic", "host": "db.test", "password": "fixture-password"}


class InlineRunner:
    """A runner of inline tasks whose body imports the module `task_code` of `dag_directory`."""

    def __init__(self, dag_directory):
        self._dag_directory = dag_directory
        self.variables, self.settings = dict(os.environ), {}
        self.allows_cold_start = False

    def run_task(self, spec, request=None):
        """Return the task's last line of output as `value`, with its log `records` and whether it `is_warm`."""
        records = []

        def respond_to_request(body):
            is_lookup = msgpack.decode(body)["type"] == "GetConnection"
            return ({"type": "ConnectionResult", **CONNECTION} if is_lookup else None), None

        startup = build_inline_startup()
        startup["host"]["settings"] = self.settings
        with (
            prepare_launch(spec, self.variables, print, str(self._dag_directory), request) as launch_spec,
            Supervisor(launch_spec, respond_to_request, records.append, may_fork=True) as supervisor,
        ):
            supervisor.send_first_frame(startup)
            supervisor.serve_until_exit(60)
        lines = [record["event"] for record in records if record.get("logger") == "task.stdout"]
        reasons = [record["event"] for record in records if "start cold" in record["event"]]
        assert self.allows_cold_start or not reasons, reasons
        return SimpleNamespace(
            value=json.loads(lines[-1]) if lines else str(records),
            records=sorted((str(record.get("logger")), record["level"], record["event"]) for record in records),
            is_warm=isinstance(supervisor._process, ForkedProcessHandle),
            reasons=reasons,
        )

    def run_cold_and_warm(self, source, spec, request=None):
        """Run `source` until it starts warm or its server is disabled, and return the results of its first and its last run."""
        (self._dag_directory / "task_code.py").write_text(source)
        cold, deadline = self.run_task(spec, request), time.monotonic() + 90
        while not (warm := self.run_task(spec, request)).is_warm and not warm.reasons:
            assert time.monotonic() < deadline
        return cold, warm


@pytest.fixture
def runner(dag_directory):
    return InlineRunner(dag_directory)


@pytest.fixture
def environment(create_environment):
    environment = create_environment()
    environment.spec = EnvironmentSpec(python=environment.python)
    return environment


@pytest.fixture
def select_server(environment, dag_directory):
    def get_server_spec(request=None, python=environment.python, **variables):
        with prepare_launch(EnvironmentSpec(python=python), variables, print, str(dag_directory), request) as launch:
            return launch.server

    return get_server_spec


@pytest.mark.parametrize("is_other_python", [False, pytest.param(True, marks=pytest.mark.long)])
def test_warm_start_equals_cold_start(create_environment, runner, is_other_python):
    environment = create_environment(ensure_other_python()[1] if is_other_python else sys.executable)
    (environment.site_packages / "acme_fixture.py").write_text(SCRIPTS.configure_library_logging())
    runner.settings = {"AIRFLOW__LOGGING__NAMESPACE_LEVELS": "acme_fixture=DEBUG"}
    request = EXPLICIT_REQUEST._replace(log_levels=("INFO", "acme_fixture=DEBUG"))
    spec = EnvironmentSpec(python=environment.python)
    cold, warm = runner.run_cold_and_warm(SCRIPTS.print_process_state(), spec, request)
    assert cold.value["is_imported"] is True
    assert warm.value == cold.value
    assert warm.records == cold.records


def test_missing_explicit_module_is_reported(environment, runner):
    assert "preload lists 'acme_fixture'" in runner.run_task(environment.spec, EXPLICIT_REQUEST).value


def test_warm_task_spawns_a_process(environment, runner):
    assert runner.run_cold_and_warm(SCRIPTS.print_spawned_result(), environment.spec)[1].value == [3]


def test_warm_task_imports_a_new_and_an_edited_module(environment, runner, dag_directory):
    runner.run_cold_and_warm("", environment.spec)
    (dag_directory / "task_code.py").write_text(SCRIPTS.print_helper_value())
    results = []
    for value in (1, 22):
        (dag_directory / "acme_helper.py").write_text(f"VALUE = {value}")
        result = runner.run_task(environment.spec, PreloadRequest(("acme_helper",)))
        results.append((result.value, result.is_warm))
    assert results == [(1, True), (22, True)]


def test_preloaded_library_finds_a_new_module_of_the_dag_directory(environment, runner, dag_directory):
    (environment.site_packages / "acme_fixture.py").write_text(SCRIPTS.import_optional_helper())
    runner.run_cold_and_warm(SCRIPTS.print_library_value(), environment.spec, EXPLICIT_REQUEST)
    (dag_directory / "acme_helper.py").write_text("VALUE = 1")
    assert runner.run_task(environment.spec, EXPLICIT_REQUEST).value == 1


def test_fork_writes_and_masks_the_records_of_an_import(environment, runner):
    (environment.site_packages / "acme_fixture.py").write_text(SCRIPTS.log_during_import())
    runner.variables["AIRFLOW_VAR_API_KEY"] = "fixture-api-key"
    cold, warm = runner.run_cold_and_warm("", environment.spec, EXPLICIT_REQUEST)
    assert ("acme_fixture", "warning", "The key is ***") in warm.records
    assert warm.records == cold.records


@pytest.mark.long
def test_secret_that_an_import_registers_stays_masked(environment, runner):
    (environment.site_packages / "acme_fixture.py").write_text(SCRIPTS.register_secret())
    runner.allows_cold_start = True
    last = runner.run_cold_and_warm(SCRIPTS.log_registered_secret(), environment.spec, EXPLICIT_REQUEST)[1]
    assert ("acme", "warning", "The token is ***") in last.records


@pytest.mark.long
def test_warm_task_runs_the_edited_project(runner, tmp_path):
    (package := tmp_path / "project/src/acme_helper").mkdir(parents=True)
    (package / "__init__.py").write_text("VALUE = 1")
    (tmp_path / "project/pyproject.toml").write_text(build_pyproject(name="acme_helper", extra_toml=HATCH_BUILD_SYSTEM))
    run_uv("lock", cwd=tmp_path / "project")
    spec, request = EnvironmentSpec(project=str(tmp_path / "project")), PreloadRequest(("acme_helper",))
    runner.run_cold_and_warm(SCRIPTS.print_helper_value(), spec, request)
    (package / "__init__.py").write_text("VALUE = 22")
    result = runner.run_task(spec, request)
    assert (result.value, result.is_warm) == (22, True)


@pytest.mark.parametrize("name", ["sitecustomize", "usercustomize", "msgspec", "queue"])
def test_startup_module_in_the_dag_directory_starts_directly(select_server, dag_directory, name):
    (dag_directory / f"{name}.py").touch()
    assert select_server() is None


def test_archive_in_pythonpath_starts_directly(select_server, tmp_path):
    (archive := tmp_path / "modules.zip").touch()
    assert select_server(PYTHONPATH=str(archive)) is None


def test_wrapper_script_starts_directly(select_server, environment, tmp_path):
    (wrapper := tmp_path / "python").write_text(f'#!/bin/sh\nexec "{environment.python}" "$@"\n')
    wrapper.chmod(0o755)
    assert select_server(python=str(wrapper)) is None


def test_shadowed_library_ends_the_preloaded_modules(select_server, environment, dag_directory):
    for name in ("numpy", "requests", "pandas"):
        (environment.site_packages / name).mkdir()
    (dag_directory / "requests.py").touch()
    assert select_server(PreloadRequest(leading_names=("numpy.array", "requests", "pandas"))).preload == ("numpy",)


def test_local_settings_precede_every_library(select_server, environment, tmp_path):
    for name in ("airflow", "numpy"):
        (environment.site_packages / name).mkdir()
    (tmp_path / "airflow_local_settings.py").touch()
    assert select_server(PreloadRequest(leading_names=("numpy",), airflow_paths=(str(tmp_path),))).preload == ()


def test_identity_changes_only_when_an_entry_is_rebuilt(select_server, tmp_path, monkeypatch):
    monkeypatch.setenv("DAGWIRE_CACHE", str(tmp_path / "cache"))
    server = select_server()
    assert select_server() == server
    shutil.rmtree(tmp_path / "cache")
    assert select_server() != server


@pytest.mark.long
@pytest.mark.parametrize(
    ("module_name", "class_name"),
    [
        ("airflow.sdk.bases.hook", "BaseHook"),
        ("airflow.providers.postgres.hooks.postgres", "PostgresHook"),
        ("airflow.providers.http.hooks.http", "HttpHook"),
        ("airflow.providers.amazon.aws.hooks.s3", "S3Hook"),
    ],
)
def test_preloaded_hook_equals_its_cold_start(runner, tmp_path, module_name, class_name):
    runner.variables |= {
        "AIRFLOW_HOME": str(tmp_path),
        "AIRFLOW__API__SECRET_KEY": "fixture-secret-key",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    request = PreloadRequest(leading_names=(f"{module_name}.{class_name}",), airflow_paths=(f"{tmp_path}/config",))
    source = SCRIPTS.print_hook_state(module_name=module_name, class_name=class_name)
    cold, warm = runner.run_cold_and_warm(source, EnvironmentSpec(python=f"{ROOT}/.venv-hooks/bin/python"), request)
    assert warm.value == cold.value | {"is_preloaded": True}
    log_records = [[record for record in run.records if record[0] != "task.stdout"] for run in (cold, warm)]
    assert log_records[1] == log_records[0]
    assert "The password is ***" in str(log_records[1])


def test_warm_task_has_the_current_text_of_a_file_that_a_pth_file_reads(environment, runner, tmp_path):
    (settings_file := tmp_path / "settings").write_text("1")
    (environment.site_packages / "acme_fixture.py").touch()
    statement = f"import acme_fixture, pathlib; acme_fixture.VALUE = pathlib.Path({str(settings_file)!r}).read_text()"
    (environment.site_packages / "acme_fixture.pth").write_text(statement)
    runner.run_cold_and_warm(SCRIPTS.print_library_value(), environment.spec)
    settings_file.write_text("22")
    assert runner.run_task(environment.spec).value == "22"


def test_pth_file_that_draws_a_random_value_disables_the_server(environment, runner):
    (environment.site_packages / "acme_fixture.py").write_text("import uuid; VALUE = uuid.uuid4()")
    (environment.site_packages / "acme_fixture.pth").write_text("import acme_fixture")
    runner.allows_cold_start = True
    assert "which draws random values" in str(runner.run_cold_and_warm("", environment.spec)[1].reasons)
