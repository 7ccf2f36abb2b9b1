import json
import os
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from dagwire.environments.launch import prepare_launch
from dagwire.environments.spec import EnvironmentSpec
from dagwire.host.supervisor import Supervisor
from tests.support.inline_startup import build_inline_startup


@pytest.fixture
def create_environment(tmp_path):
    """A function that creates an empty virtual environment of `python`, with `python` and `site_packages` paths."""

    def create_virtual_environment(python=sys.executable):
        directory = tmp_path / "virtual énvironment"
        subprocess.run([python, "-m", "venv", "--without-pip", directory], check=True)
        site_packages = next(directory.glob("lib/python*/site-packages"))
        return SimpleNamespace(directory=directory, python=str(directory / "bin/python"), site_packages=site_packages)

    return create_virtual_environment


@pytest.fixture
def dag_directory(tmp_path):
    (directory := tmp_path / "dags").mkdir()
    return directory


@pytest.fixture
def run_inline(dag_directory):
    """A function that runs an inline task, whose body imports `source` as a module of the Dag directory.

    The result has the task's `output`, and as `value` the JSON on the last line of its standard output.
    """

    @contextmanager
    def start_task(spec, variables, records):
        with (
            prepare_launch(spec, os.environ | variables, print, str(dag_directory)) as launch_spec,
            Supervisor(launch_spec, lambda body: (None, None), records.append) as supervisor,
        ):
            yield supervisor

    def run_inline_task(source, python, variables=None, **options):
        (dag_directory / "task_code.py").write_text(source)
        records = []
        with start_task(
            EnvironmentSpec(python=python and str(python), **options), variables or {}, records
        ) as supervisor:
            supervisor.send_first_frame(build_inline_startup())
            supervisor.serve_until_exit(30)
        lines = [record["event"] for record in records if record.get("logger") == "task.stdout"]
        return SimpleNamespace(output=str(records), value=json.loads(lines[-1]) if lines else str(records))

    return run_inline_task
