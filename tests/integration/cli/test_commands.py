import configparser
import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import yaml

from dagwire import TaskHandler, __version__
from dagwire.cli.stub_generator import CONTEXT_KEYS
from dagwire.testing import Kit
from harness.airflow import COORDINATORS, ROOT
from tests.support.airflow_schema import run_in_airflow
from tests.support.cli import run_cli, run_dag_as_json
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
COMMANDS = "init run pack unpack inspect graph stubs check lock sync config completion".split()
MARKUP_LABEL = '</text><script>"x" --> y|`z`'


def test_help_version_and_completion_are_printed():
    assert run_cli("--version").stdout == f"dagwire {__version__}\n"
    assert all(run_cli(name, "--help").stdout.startswith(f"Usage: dagwire {name}") for name in COMMANDS)
    assert "_DAGWIRE_COMPLETE=bash_complete" in run_cli("completion", "bash").stdout
    completion_variables = {"_DAGWIRE_COMPLETE": "bash_complete", "COMP_WORDS": "dagwire in", "COMP_CWORD": "1"}
    assert run_cli(env=completion_variables).stdout.split() == ["plain,init", "plain,inspect"]


@pytest.mark.parametrize(("no_color", "expects_color"), [("", True), ("1", False)])
def test_terminal_output_is_colored_unless_no_color_is_set(no_color, expects_color):
    command = [sys.executable, "-m", "dagwire", "run", str(ROOT / "examples/etl/etl.py"), "reporting"]
    terminal_command = [sys.executable, "-c", SCRIPTS.spawn_command_in_pty(command=command)]
    output = subprocess.check_output(
        terminal_command, stdin=subprocess.DEVNULL, env={"TERM": "xterm", "NO_COLOR": no_color}
    )
    assert b"The total is" in output
    assert (b"\x1b[32m" in output) == expects_color
    assert re.search(rb"\r\x1b\[K[\w ,]*1 running[\w ,]*\r\x1b\[K", output), (
        "a status line shows the task counts and is then erased"
    )


def test_init_creates_a_project_that_runs_tests_and_packs(tmp_path):
    directory = tmp_path / "Mes données"
    assert run_cli("init", directory).returncode == 0
    assert "2 passed" in subprocess.check_output([sys.executable, "-m", "pytest", "-q"], cwd=directory, text=True)
    assert run_cli("pack", "app.py", "-o", "dist/app", cwd=directory).returncode == 0
    assert run_cli("run", "dist/app", cwd=directory).returncode == 0
    assert "exists already" in run_cli("init", directory).stderr


def test_inspect_lists_a_bundles_contents_and_detects_corruption(tmp_path):
    bundle_path = tmp_path / "orders"
    run_cli("pack", ROOT / "examples/orders/orders.py", "-o", bundle_path)
    text = run_cli("inspect", bundle_path).stdout
    assert all(
        part in text
        for part in ("Integrity: intact", "humanize ", "Python 3.", "  add_up", "describe(size: int, binary: bool)")
    )
    data = bytearray(bundle_path.read_bytes())
    data[len(data) // 2] ^= 1
    bundle_path.write_bytes(data)
    process = run_cli("inspect", bundle_path, "--json")
    assert process.returncode == 1
    assert json.loads(process.stdout)["intact"] is False


def test_graph_renders_groups_and_labels_and_escapes_markup(script, tmp_path):
    source = SCRIPTS.define_labelled_group_dag(label=MARKUP_LABEL)
    entry = script(source)[-1]
    lines = run_cli("graph", entry).stdout.splitlines()
    assert lines[:3] == ["flowchart LR", '  subgraph n0["g"]', '    n1["a (Empty)"]']
    assert lines[-1].startswith('  n0 -->|"#60;/text')
    assert lines[-1].count('"') == 2
    assert len(lines) == 7
    run_cli("graph", entry, "-o", tmp_path / "d.svg")
    run_cli("graph", entry, "-o", tmp_path / "d.html")
    assert MARKUP_LABEL in list(ElementTree.parse(tmp_path / "d.svg").getroot().itertext())
    assert "<script" not in (tmp_path / "d.html").read_text()


def test_stubs_load_in_airflow_with_the_handlers_signatures(script, tmp_path):
    source = SCRIPTS.register_reserved_name_handlers()
    module = run_cli("stubs", script(source)[-1], "--queue", "mine").stdout
    assert "def group_score(params_: list[float], day: date | None, top: int = 3) -> dict[str, int]: ..." in module
    assert """def a_class(limit: int = 5, run_id_: str = "x'y") -> list[dict[str, Any]]: ...""" in module
    (tmp_path / "stubs.py").write_text(module)
    stub_calls = SCRIPTS.call_generated_stubs(stubs_path=str(tmp_path / "stubs.py"))
    dag_body = stub_calls.replace("\n", "\n    ")  # serialize_dags.py indents only the first line
    response = run_in_airflow("serialize_dags.py", {"sources": [("", dag_body)]})
    tasks = [task["__var"] for task in response["sources"][0]["dag"]["tasks"]]
    assert [(task["task_id"], task["queue"], task["is_stub"]) for task in tasks] == [
        ("group.score", "mine", True),
        ("class", "mine", True),
    ]
    assert set(response["context_keys"]) == CONTEXT_KEYS


def test_the_commands_and_the_kit_support_wildcard_handlers(script, tmp_path):
    entry = script(SCRIPTS.register_wildcard_handler())[-1]
    bundle_path = tmp_path / "dags/sales"
    assert "Handlers: 1 handler for any Dag" in run_cli("pack", entry, "-o", bundle_path).stdout
    assert "Handlers for any Dag\n  score(n: int, *args)" in run_cli("inspect", bundle_path).stdout
    assert "(bundle='sales')\ndef score(n: int, *args) -> Any: ..." in run_cli("stubs", bundle_path).stdout
    assert "only @task.dagwire can use" in run_cli("stubs", bundle_path, "--stub").stderr
    for dag_id in ([], ["any"]):
        assert run_dag_as_json(bundle_path, *dag_id, "--task", "score", "--arg", "n=1")[1]["score"]["return_value"] == 2
    assert Kit().call(TaskHandler("*", "score", lambda n: n + 1), 1).value == 2


def test_each_config_format_contains_the_settings_that_the_live_tests_use():
    shell_script = run_cli("config").stdout + 'echo "$AIRFLOW__SDK__COORDINATORS"'
    parser = configparser.ConfigParser()
    parser.read_string(run_cli("config", "--format", "cfg", "--queue", "50%").stdout)
    helm_settings = yaml.safe_load(run_cli("config", "--format", "helm").stdout)["config"]["sdk"]
    coordinator_settings = [
        subprocess.check_output(["sh", "-c", shell_script]),
        parser["sdk"]["coordinators"],
        helm_settings["coordinators"],
    ]
    assert [json.loads(setting) for setting in coordinator_settings] == [COORDINATORS] * 3
    assert json.loads(parser["sdk"]["queue_to_coordinator"]) == {"50%": "dagwire"}
