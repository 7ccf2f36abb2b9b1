"""A task's process, compared with the same script in a virtual environment made by `venv`."""

import json
import os
import subprocess
import sys

import pytest
from uv import find_uv_bin

from dagwire.pack.build import pack_entry_script
from tests.integration.pack.conftest import ENTRY, write_tree
from tests.support.cli import run_cli
from tests.support.packed import build_code_startup, run_code
from tests.support.peer import run_bundle
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
PROCESS_STATE_MODULE = SCRIPTS.define_process_state_module()
COLLECT_STATES = SCRIPTS.collect_process_states()
LIBRARY = {
    "pyproject.toml": """
        [project]
        name = "hooks"
        version = "1"
        [build-system]
        requires = ["hatchling"]
        build-backend = "hatchling.build"
        [tool.hatch.build.targets.wheel]
        only-include = ["hook.pth", "sitecustomize.py", "extra"]
    """,
    "hook.pth": "extra\nimport sys; sys.pth_runs = getattr(sys, 'pth_runs', 0) + 1",
    "sitecustomize.py": "",
    "extra/hooked.py": "",
}
SETTINGS = {
    "none": {},
    "the C locale": {"LANG": "C", "LC_ALL": "", "PYTHONHASHSEED": "7"},
    "strict": {"PYTHONWARNINGS": "error", "PYTHONUTF8": "1", "PYTHONOPTIMIZE": "1", "PYTHONDONTWRITEBYTECODE": "1"},
}


@pytest.fixture(scope="module")
def comparison_root(tmp_path_factory):
    """A directory with the bundle `app`, and the equivalent script in `plain` with its virtual environment `env`."""
    directory = tmp_path_factory.mktemp("venv")
    library = write_tree(directory / "hooks", LIBRARY)
    write_tree(
        directory / "project",
        {"app.py": ENTRY, "process_state.py": PROCESS_STATE_MODULE, "requirements.txt": str(library)},
    )
    pack_entry_script(directory / "project/app.py", directory / "app")
    write_tree(directory / "plain", {"app.py": SCRIPTS.print_result(code=COLLECT_STATES)})
    write_tree(directory / "plain", {"process_state.py": PROCESS_STATE_MODULE})
    subprocess.run([os.path.realpath(sys.executable), "-m", "venv", "--without-pip", directory / "env"], check=True)
    subprocess.run([find_uv_bin(), "pip", "install", "-q", "-p", directory / "env/bin/python", library], check=True)
    return directory


@pytest.mark.parametrize("settings", SETTINGS)
def test_a_task_and_its_children_have_the_same_state_as_in_a_venv(comparison_root, settings, monkeypatch):
    monkeypatch.delenv("LC_CTYPE", raising=False)
    venv_output = subprocess.check_output(
        [comparison_root / "env/bin/python", comparison_root / "plain/app.py"], env=os.environ | SETTINGS[settings]
    )
    transcript = run_code(
        comparison_root / "app", COLLECT_STATES, env=SETTINGS[settings] | {"DAGWIRE_PYTHON": sys.executable}
    )
    assert json.loads(transcript.result) == json.loads(venv_output)
    assert transcript.stderr == ""


def test_the_workers_python_home_is_not_used(minimal_bundle):
    assert run_code(minimal_bundle, env={"PYTHONHOME": "/nowhere"}).result == 1


PARSE_ARGUMENTS = SCRIPTS.parse_arguments()
PARSING_ENTRY = ENTRY.replace("bundle = Bundle()", PARSE_ARGUMENTS + "bundle = Bundle()")


def test_argparse_finds_no_arguments_in_a_bundle_or_a_script_that_airflow_starts(project_factory, tmp_path):
    script = project_factory({"app.py": PARSING_ENTRY}) / "app.py"
    pack_entry_script(script, tmp_path / "app")
    for command in ([tmp_path / "app"], [sys.executable, script], [sys.executable, "-m", "dagwire.runtime", script]):
        transcript = run_bundle(command, build_code_startup(PARSE_ARGUMENTS + SCRIPTS.get_argv()))
        assert [os.path.basename(argument) for argument in transcript.result] == ["app.py"]


def test_argparse_finds_no_arguments_under_dagwire_run(project_factory):
    directory = project_factory({"app.py": SCRIPTS.define_argparse_dag()})
    assert "parsed" in run_cli("run", directory / "app.py").stderr
