"""`dagwire check`, and the declarations that `dagwire stubs` writes, on the oldest and the newest Airflow."""

import json
import os
import shutil
import subprocess

import pytest

from dagwire.pack import bundle_file
from dagwire.pack.build import pack_entry_script
from harness.airflow import COORDINATORS, DAGWIRE_COORDINATOR_SETTINGS, get_host_bin
from tests.support.cli import run_cli
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)


@pytest.fixture(scope="module")
def bundle_directory(tmp_path_factory):
    """A directory with the bundles `sales` and `old/sales`. `old/sales` has no padding, as in release 0.1.0."""
    directory = tmp_path_factory.mktemp("packed")
    (entry := directory / "project/app.py").parent.mkdir()
    entry.write_text(SCRIPTS.serve_bundle())
    pack_entry_script(entry, directory / "sales")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bundle_file, "_PADDING", b"")
        pack_entry_script(entry, directory / "old/sales")
    return directory


@pytest.fixture(params=["3.1.8", "3.4.1"])
def airflow_version(request):
    return request.param


@pytest.fixture
def dags_directory(tmp_path, bundle_directory):
    (directory := tmp_path / "les données").mkdir()
    shutil.copy(bundle_directory / "sales", directory)
    return directory


def run_check(airflow_version, directory, *options, settings=None):
    """Run `dagwire check` on `directory` with an empty HOME, and assert that HOME stays empty."""
    (home := directory.with_name("home")).mkdir(exist_ok=True)
    environment = {name: os.environ[name] for name in ("PATH", "DAGWIRE_CACHE")} | {"HOME": str(home)}
    command = [get_host_bin(airflow_version) / "dagwire", "check", directory, *options]
    result = subprocess.run(command, env=environment | (settings or {}), capture_output=True, text=True, check=False)
    assert "Checked" in result.stdout, result.stdout + result.stderr
    assert not any(home.iterdir()), result.stdout + result.stderr
    return result.returncode, result.stdout


def test_generated_declarations_and_compatible_stubs_pass(airflow_version, dags_directory):
    (dags_directory / "declared").mkdir()
    assert run_cli("stubs", dags_directory / "sales", "*", "-o", dags_directory / "declared/sales.py").returncode == 0
    declarations = (dags_directory / "declared/sales.py").read_text()
    assert (
        "@task.dagwire(bundle='../sales')\ndef compute_score(region: str, top: int = ...) -> float: ..." in declarations
    )
    assert "def dated(*, ds: str, at: datetime, last: int, **kwargs) -> None: ..." in declarations
    assert "def dates(*, ds: str | None = None)" in declarations
    (dags_directory / "valid.py").write_text(SCRIPTS.define_valid_dags())
    assert run_check(airflow_version, dags_directory) == (0, "Checked 6 tasks in 2 Dags: no problems\n")


def test_check_reports_each_declaration_and_stub_error(airflow_version, dags_directory):
    (dags_directory / "drifted.py").write_text(SCRIPTS.define_drifted_dag(bundle="sales"))
    (dags_directory / "missing.py").write_text(SCRIPTS.define_drifted_dag(bundle="gone"))
    (dags_directory / "stubs.py").write_text(SCRIPTS.define_invalid_stubs())
    exit_code, output = run_check(airflow_version, dags_directory)
    lost_options = (
        "execution_timeout params on_failure_callback email run_as_user pre_execute do_xcom_push user_defined_macros"
    )
    expected = [
        f"compute_score() at {dags_directory}/drifted.py:4 does not fit the handler compute_score(region: str, top: int = ...) of sales",
        "no parameter 'regoin'. Did you mean 'region'?",
        f"{dags_directory}/gone cannot be opened",
        "'top' has different positions",
        "'area' is declared as int",
        "declared to return str",
        "no arguments for a stub that is mapped",
        "the handler's default for 'top' applies",
        "no field for the stub's arguments ['offset']",
        "Did you mean 'timed'?",
        "has handlers for the stubs of Dag 'orphan'",
        *(f"would lose `{name}`" for name in lost_options.split()),
        *(["not JSON-serializable"] if airflow_version == "3.4.1" else []),
    ]
    assert [fragment for fragment in expected if fragment not in output] == []
    assert exit_code == 1
    assert output.count("would lose") == len(lost_options.split())


def test_check_validates_the_classic_operator(airflow_version, dags_directory):
    (dags_directory / "classic.py").write_text(SCRIPTS.define_classic_task())
    assert run_check(airflow_version, dags_directory)[0] == 0
    (dags_directory / "classic.py").write_text(SCRIPTS.define_misspelt_mapped_task())
    assert "Did you mean 'compute_score'?" in run_check(airflow_version, dags_directory)[1]


def test_duplicate_bundle_and_zip_like_bundle_are_reported(airflow_version, dags_directory, bundle_directory):
    shutil.copytree(bundle_directory / "old", dags_directory / "old")
    exit_code, output = run_check(airflow_version, dags_directory)
    assert exit_code == 1
    assert f"{dags_directory}/old/sales and {dags_directory}/sales answer for Dag 'stubs'" in output
    assert ("takes it for a zipped Dag" in output) == (airflow_version == "3.1.8")


def test_ignore_file_queue_filter_and_handler_directory_apply(dags_directory, bundle_directory):
    shutil.copy(bundle_directory / "old/sales", dags_directory)
    (dags_directory / ".airflowignore").write_text("sales\n")
    (dags_directory / "stubs.py").write_text(SCRIPTS.define_invalid_stubs())
    exit_code, output = run_check("3.1.8", dags_directory, "--queue", "java", "--handlers-in", bundle_directory / "old")
    assert exit_code == 1
    assert f"no bundle under {bundle_directory}/old" in output
    assert "Checked 1 task in 2 Dags: 1 problem" in output


@pytest.mark.parametrize("is_airflow_coordinator", [False, True])
def test_ignored_duplicate_is_reported_only_for_airflows_coordinator(
    dags_directory, bundle_directory, is_airflow_coordinator
):
    shutil.copytree(bundle_directory / "old", dags_directory / "old")
    (dags_directory / ".airflowignore").write_text("old/\n")
    settings = {"AIRFLOW__SDK__QUEUE_TO_COORDINATOR": '{"dagwire": "dagwire"}'}
    settings |= (
        {"AIRFLOW__SDK__COORDINATORS": json.dumps(COORDINATORS)}
        if is_airflow_coordinator
        else DAGWIRE_COORDINATOR_SETTINGS
    )
    _, output = run_check("3.4.1", dags_directory, settings=settings)
    assert ("answer for Dag 'stubs'" if is_airflow_coordinator else "no problems") in output


def test_corrupt_bundles_are_reported_with_their_cause(dags_directory):
    content = (dags_directory / "sales").read_bytes()
    (dags_directory / "sales").write_bytes(content[: len(content) // 2])
    (dags_directory / "pointer").write_text(
        f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12\n"
    )
    exit_code, output = run_check("3.1.8", dags_directory)
    assert f"{dags_directory}/sales is damaged: it is truncated" in output
    assert f"{dags_directory}/pointer is a Git LFS pointer" in output
    assert exit_code == 1


def test_check_without_airflow_reports_the_requirement(tmp_path):
    result = run_cli("check", tmp_path)
    assert result.returncode == 1
    assert "it needs Airflow 3.1 or later" in result.stderr
