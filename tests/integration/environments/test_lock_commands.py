"""`dagwire lock`, `sync` and `check` on a Dag directory whose packages come from a private index."""

import os
import shutil
import subprocess
import tomllib
from types import SimpleNamespace

import pytest

from harness.airflow import get_host_bin
from tests.support.scripts import Scripts
from tests.support.wheels import serve_private_index, write_wheel

SCRIPTS = Scripts(__file__)
PASSWORD = "index-password"


def run_program(name, *arguments, version="3.4.1", **variables):
    command = [get_host_bin(version) / name, *arguments]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)


def write_dags(directory, *requirements):
    directory.mkdir(exist_ok=True)
    (directory / "sales.py").write_text(SCRIPTS.define_dag(requirements=requirements))
    (directory / "requirements.txt").write_bytes("\ufeff# comment\r\ndagwire_pinned\r\n".encode())
    return directory


def read_versions(directory):
    """Return the versions of `dagwire_pinned` in the lock files of `directory`, by the first task of each."""
    locks = (tomllib.loads(path.read_text()) for path in directory.glob("pylock.*.toml"))
    return {lock["tool"]["dagwire"]["tasks"][0]: lock["packages"][0]["version"] for lock in locks}


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    """A Dag directory that was locked before version 2.0 reached its index, which is still running."""
    root = tmp_path_factory.mktemp("lock")
    write_wheel(root / "index/dagwire-pinned", "dagwire_pinned")
    with serve_private_index(root / "index", "user", PASSWORD) as url:
        connection = f'{{"conn_type": "package_index", "host": "{url}", "login": "user", "password": "{PASSWORD}"}}'
        directory = write_dags(root / "les données", "dagwire_pinned")
        result = run_program("dagwire", "lock", directory, "--conn", f"private={connection}")
        assert result.returncode == 0, result.stderr
        write_wheel(root / "index/dagwire-pinned", "dagwire_pinned", "2.0")
        yield SimpleNamespace(directory=directory, result=result, variables={"AIRFLOW_CONN_PRIVATE": connection})


@pytest.fixture
def checkout(locked, tmp_path):
    return shutil.copytree(locked.directory, tmp_path / "checkout")


def test_tasks_with_equal_requirements_share_one_lock_file(locked):
    (path,) = locked.directory.glob("pylock.*.toml")
    assert tomllib.loads(path.read_text())["tool"]["dagwire"]["tasks"] == [
        "sales/classic",
        "sales/listed",
        "sales/mapped",
    ]


def test_lock_file_covers_the_oldest_supported_python(locked):
    (path,) = locked.directory.glob("pylock.*.toml")
    assert tomllib.loads(path.read_text())["requires-python"] == ">=3.11"


def test_password_reaches_no_lock_file_or_output(locked):
    (path,) = locked.directory.glob("pylock.*.toml")
    assert PASSWORD not in path.read_text() + locked.result.stdout + locked.result.stderr


def test_run_dependent_requirements_are_reported(locked):
    assert "Dag 'templated', task 'get_version': the environment cannot be locked" in locked.result.stderr


def test_changed_requirements_keep_their_pins_and_replace_the_obsolete_file(locked, checkout):
    write_dags(checkout, "dagwire_pinned<3")
    (checkout / "requirements.txt").write_text("dagwire_pinned>1")
    run_program("dagwire", "lock", checkout, **locked.variables)
    assert (read_versions(checkout), len([*checkout.glob("pylock*")])) == (
        {"sales/classic": "1.0", "sales/mapped": "2.0"},
        2,
    )


@pytest.mark.long
def test_lock_is_identical_at_another_path_under_another_python(locked, checkout):
    result = run_program("dagwire", "lock", checkout, version="3.1.8", **locked.variables)
    assert result.stdout.split()[::2] == ["Kept", "Locked", "environment"], result.stderr


@pytest.mark.long
def test_upgrade_discards_the_pins(locked, checkout):
    run_program("dagwire", "lock", "--upgrade", checkout, **locked.variables)
    assert read_versions(checkout) == {"sales/classic": "2.0"}


@pytest.mark.long
@pytest.mark.parametrize("version", ["3.1.8", "3.4.1"])
def test_missing_connection_fails_with_the_remedy(checkout, version):
    result = run_program("dagwire", "lock", checkout, version=version)
    assert "pass --conn ID=URI" in result.stderr


@pytest.mark.long
def test_synced_environment_has_the_locked_version_in_another_checkout(locked, checkout, tmp_path):
    variables = locked.variables | {"DAGWIRE_CACHE": str(tmp_path / "image"), "AIRFLOW_HOME": str(tmp_path / "home")}
    result = run_program("dagwire", "sync", locked.directory, **variables)
    assert result.returncode == 0, result.stderr
    result = run_program("python", "-c", SCRIPTS.print_installed_versions(directory=str(checkout)), **variables)
    assert result.stdout.count("RESULT 1.0") == 3, result.stdout + result.stderr


def test_check_reports_each_fault_with_no_connection(checkout):
    (checkout / "requirements.txt").write_text("dagwire_pinned>1")
    (checkout / "faulty.py").write_text(SCRIPTS.define_faulty_dag())
    (checkout / "job").mkdir()
    (checkout / "job/pyproject.toml").touch()
    output = run_program("dagwire", "check", checkout, version="3.1.8").stdout
    expected_texts = [
        "task 'mapped': the lock files are out of date",
        "job has no uv.lock",
        "'client'",
        "Checked 5 tasks in 3 Dags: 3 problems",
    ]
    assert [text for text in expected_texts if text not in output] == [], output


def test_sync_writes_the_runtime_of_an_existing_interpreter_into_the_image(tmp_path):
    (tmp_path / "dags").mkdir()
    (tmp_path / "dags/external.py").write_text(SCRIPTS.define_external_dag(python=None))
    result = run_program("dagwire", "sync", tmp_path / "dags", DAGWIRE_CACHE=str(tmp_path / "cache"))
    assert [*tmp_path.glob("cache/image.libraries.*/0000/complete")], result.stderr


def test_sync_names_the_task_whose_interpreter_is_missing(tmp_path):
    (tmp_path / "dags").mkdir()
    (tmp_path / "dags/external.py").write_text(SCRIPTS.define_external_dag(python="/missing/python"))
    result = run_program("dagwire", "sync", tmp_path / "dags", DAGWIRE_CACHE=str(tmp_path / "cache"))
    assert "Error: Dag 'external', task 'do_nothing': python='/missing/python' does not exist" in result.stderr
