"""Tests of the interpreter that `dagwire sync` pins for the workers."""

import os
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from dagwire.cli.commands import sync
from dagwire.environments import launch
from dagwire.environments.interpreters import find_interpreter
from dagwire.environments.spec import EnvironmentSpec


@pytest.fixture
def run_sync(tmp_path, monkeypatch):
    """A function that syncs one environment with no Airflow and no packages, and returns the command's output."""

    def invoke_command(select_python):
        def prepare_launch(spec, variables, report_output):
            return nullcontext(SimpleNamespace(command=[select_python(spec)]))

        monkeypatch.setattr(launch, "prepare_launch", prepare_launch)
        return CliRunner().invoke(sync.sync_environments, [str(tmp_path)], catch_exceptions=False).output

    inventory = SimpleNamespace(attribute_errors=nullcontext)
    monkeypatch.setitem(sys.modules, "dagwire.airflow.inline.inventory", inventory)
    tasks_by_spec = {EnvironmentSpec(install_method="pip"): [None]}
    monkeypatch.setattr(sync, "load_environments", lambda *arguments, **options: (None, tasks_by_spec))
    monkeypatch.setenv("DAGWIRE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("UV_PYTHON_INSTALL_DIR", "")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")
    return invoke_command


def test_python_of_airflow_is_pinned_if_its_environment_is_not_on_path(run_sync, tmp_path):
    (other_python := tmp_path / "python").write_text(f'#!/bin/sh\ntouch "$0.used"\nexec "{sys.executable}" "$@"\n')
    other_python.chmod(0o755)
    run_sync(lambda spec: find_interpreter(spec, print).executable)
    assert not (tmp_path / "python.used").exists()


def test_uv_installs_a_missing_python_into_the_cache(run_sync, tmp_path):
    run_sync(lambda _: sys.executable)
    assert os.environ["UV_PYTHON_INSTALL_DIR"] == f"{tmp_path}/cache/image.pythons"


def test_interpreter_in_a_private_directory_is_reported(run_sync, tmp_path):
    (tmp_path / "home").mkdir(0o700)
    (python := tmp_path / "home/python").touch(0o755)
    assert f"another user cannot use {python.resolve()}" in run_sync(lambda _: str(python))
