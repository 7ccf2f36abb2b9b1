import json
import signal
import subprocess
import sys

import psutil
import pytest

from harness.airflow import ROOT, wait_until
from tests.support.cli import run_cli, run_dag_as_json
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
ETL_SCRIPT = ROOT / "examples/etl/etl.py"
SETTINGS_DAG = SCRIPTS.define_settings_dag()


@pytest.fixture
def entry_script_factory(script):
    """A function that writes an entry script for `source` and returns the script's path."""
    return lambda source: script(source)[-1]


def test_stdout_contains_only_json_in_the_documented_format():
    result = json.loads(run_cli("run", ETL_SCRIPT, "etl", "--json").stdout)
    assert result["state"] == "success"
    assert result["triggered"][0]["tasks"][0]["return_value"] == "The total is 4.5"
    assert {"task_id": "small", "map_index": -1, "state": "success", "try_number": 1, "return_value": 4.5} in result[
        "tasks"
    ]


def test_piped_output_has_no_ansi_escapes_and_ends_with_a_summary():
    process = run_cli("run", ETL_SCRIPT, "etl")
    assert process.stdout.endswith("Dag etl: success (10 success, 1 skipped)\n")
    assert "Extracting cluster='cluster-1'" in process.stderr
    assert "\x1b" not in process.stdout + process.stderr


def test_run_packs_a_script_whose_dependency_is_not_installed():
    assert run_dag_as_json(ROOT / "examples/orders/orders.py")[1]["report"]["return_value"] == "2.7 million EUR"


def test_flags_override_files_and_the_environment_and_secrets_are_masked(entry_script_factory, tmp_path):
    (tmp_path / "v.json").write_text('{"k": "file"}')
    flags = ["--var", "k=a=b", "--conn", "db=postgres://u:hunter22@flag", "--variables", tmp_path / "v.json"]
    process = run_cli(
        "run",
        entry_script_factory(SETTINGS_DAG),
        *flags,
        "--conf",
        '{"n": 1}',
        "--logical-date",
        "2026-05-06",
        "--json",
        env={"AIRFLOW_VAR_K": "env"},
    )
    assert json.loads(process.stdout)["tasks"][0]["return_value"] == ["a=b", "flag", "***", {"n": 1}, 6]
    assert "password *** \\x1b[2J" in process.stderr
    assert "hunter22" not in process.stderr


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.json", '{"db": {"conn_type": "http", "host": "é"}}'),
        ("c.yaml", "db:\n  conn_type: http\n  host: é\n"),
        ("c.env", "export db='http://%C3%A9' # quoted\n"),
        ("c.env", "# exported\ndb=http://%C3%A9\n"),
    ],
)
def test_files_with_a_bom_and_crlf_are_read(entry_script_factory, tmp_path, name, text):
    directory = tmp_path / "données d'été"
    directory.mkdir()
    with open(entry_script_factory(SETTINGS_DAG)) as source:
        files = {
            name: text,
            "v.json": '{"k": {"value": "é", "description": "d"}}',
            "conf.json": '{"é": 1}',
            "my app.py": source.read(),
        }
    for file, content in files.items():
        (directory / file).write_text(content, encoding="utf-8-sig", newline="\r\n")
    _, tasks = run_dag_as_json(
        "my app.py", "--connections", name, "--variables", "v.json", "--conf", "@conf.json", cwd=directory
    )
    assert tasks["read_settings"]["return_value"][:4] == ["é", "é", None, {"é": 1}]


def test_independent_tasks_run_concurrently(entry_script_factory, tmp_path):
    source = SCRIPTS.define_barrier_dag(directory=str(tmp_path))
    assert run_dag_as_json(entry_script_factory(source))[0] == "success"


def test_skip_waits_and_answer_options_resolve_waiting_tasks(entry_script_factory):
    source = SCRIPTS.define_waiting_dag()
    state, tasks = run_dag_as_json(entry_script_factory(source), "--skip-waits", "--answer", "ask=Reject")
    assert state == "success"
    assert tasks["succeed_on_third_try"]["try_number"] == 3
    assert [name for name, task in sorted(tasks.items()) if task["state"] == "skipped"] == [
        "after",
        "poke",
        "reschedule",
    ]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            SCRIPTS.add_task_with_unknown_trigger(),
            "only Airflow's triggerer can run some.Trigger",
        ),
        ("dag.approval('ask', subject='Go?')", "Answer with --answer ask=OPTION"),
        ("dag.trigger_dag_run('t', trigger_dag_id='elsewhere')", "there is no Dag 'elsewhere' to trigger"),
        (
            SCRIPTS.define_dagrun_timeout_dag(),
            "passed its dagrun_timeout",
        ),
        (
            SCRIPTS.define_fail_fast_dag(),
            "ZeroDivision",
        ),
    ],
)
def test_a_blocked_or_aborted_run_fails_and_reports_the_cause(entry_script_factory, source, message):
    process = run_cli("run", entry_script_factory(f"dag = Dag('d')\n{source}"))
    assert process.returncode == 1
    assert message in process.stderr


@pytest.mark.parametrize(
    ("source", "flags", "message"),
    [
        (SCRIPTS.define_negative_retries_dag(), [], "entry0.py:8: Dag 'd', task 'a': retries must be"),
        ("x = 1 / 0", [], 'entry0.py", line 7, in <module>'),
        (SCRIPTS.define_failing_task_dag(), [], "dag.task(lambda: 1 / 0"),
        ("dag = Dag('d')", ["typo"], "has no native Dag 'typo'; name one of: d"),
        ("dag = Dag('d')", ["--conf", "{oops"], "--conf is not JSON"),
        ("dag = Dag('d', params={'n': Param(1, type='integer')})", ["--conf", '{"n": "x"}'], "param 'n' is not valid"),
        ("def run_task(): ...", [], "To run one of its handlers, name it with --task"),
    ],
)
def test_a_user_error_is_reported_without_dagwire_stack_frames(entry_script_factory, source, flags, message):
    process = run_cli("run", entry_script_factory(source), *flags)
    assert process.returncode == 1
    assert message in process.stderr
    assert "src/dagwire" not in process.stderr


def test_the_task_option_runs_only_the_selected_task_or_handler(entry_script_factory):
    rows = '--arg=rows=[{"id": 1, "amount": 2.5}]'
    assert [
        (name, task["return_value"]) for name, task in run_dag_as_json(ETL_SCRIPT, "--task", "bulk", rows)[1].items()
    ] == [("bulk", 2.5)]
    handler = entry_script_factory(
        "def run_task(day: date, times: int = 1, unit: str = 'd'): return f'{day.day * times}{unit}'"
    )
    assert (
        run_dag_as_json(handler, "--task", "t", "--arg", "unit=h", "--arg", "day=2026-01-02")[1]["t"]["return_value"]
        == "2h"
    )


def test_the_pdb_option_connects_the_debugger_to_stdin_and_stdout(entry_script_factory):
    handler = entry_script_factory(SCRIPTS.define_breakpoint_handler())
    process = run_cli("run", handler, "--task", "t", "--pdb", input="p answer\nc\np answer\nc\n")
    assert "(Pdb) 41" in process.stdout
    assert "(Pdb) 42" in process.stdout
    assert process.returncode == 1


@pytest.mark.parametrize("interrupt_count", [1, 2])
def test_sigint_terminates_all_descendant_processes(entry_script_factory, tmp_path, interrupt_count):
    source = SCRIPTS.define_slow_cleanup_dag(directory=str(tmp_path), cleanup_seconds=(interrupt_count - 1) * 600)
    with subprocess.Popen(
        [sys.executable, "-m", "dagwire", "run", entry_script_factory(source)], stderr=subprocess.PIPE, text=True
    ) as process:
        wait_until("the task", (tmp_path / "started").exists, 30, 0.05)
        descendants = psutil.Process(process.pid).children(recursive=True)
        for _ in range(interrupt_count):
            process.send_signal(signal.SIGINT)
            wait_until("the cleanup", (tmp_path / "cleaning").exists, 30, 0.05)
        assert "later ran" not in process.communicate(timeout=25)[1]
        assert process.returncode == 130
    assert len(descendants) == 2
    assert not [child for child in descendants if child.is_running() and child.status() != "zombie"]


def test_a_declared_version_overrides_the_installed_one(entry_script_factory, tmp_path):
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "p"\nversion = "1"\ndependencies = []')
    (tmp_path / "requirements.txt").write_text("packaging==21.3  # pinned")
    handler = entry_script_factory(SCRIPTS.define_packaging_version_handler())
    assert run_dag_as_json(handler, "--task", "t")[1]["t"]["return_value"] == "21.3"


def test_run_succeeds_if_a_project_module_has_a_stdlib_name(entry_script_factory, tmp_path):
    (tmp_path / "types.py").touch()
    assert run_dag_as_json(entry_script_factory("def run_task(): ..."), "--task", "t")[0] == "success"


def test_a_connection_with_no_id_is_not_echoed(entry_script_factory):
    process = run_cli("run", entry_script_factory("def run_task(): ..."), "--conn", "postgres://u:hunter22@h/x?ssl=1")
    assert "has no id" in process.stderr
    assert "hunter22" not in process.stderr


def test_task_output_that_starts_with_dagwire_is_printed(script):
    process = run_cli("run", script("def run_task(): print('dagwire is here')")[-1], "--task", "t")
    assert "dagwire is here" in process.stderr
    assert "on Python" not in process.stderr


def test_an_eager_trigger_rule_in_a_mapped_group_expands_only_if_an_instance_runs(script):
    source = SCRIPTS.define_mapped_group_dag()
    _, tasks = run_dag_as_json(script(source)[-1])
    states = {name: task["state"] for name, task in tasks.items() if "one_" in name}
    assert states == {"g.one_failed": "skipped", "g.one_success[0]": "success", "g.one_success[1]": "success"}
