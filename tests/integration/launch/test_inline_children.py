"""A child that outlives an inline function keeps running. As in a stock task, one that holds the output is awaited."""

import os
import sys
from contextlib import ExitStack

import pytest

from dagwire.environments.launch import prepare_launch
from dagwire.environments.spec import EnvironmentSpec
from dagwire.errors import TaskError
from dagwire.host.supervisor import Supervisor
from dagwire.runtime.process import orphans
from harness.airflow import wait_until
from tests.support.inline_startup import build_inline_startup
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)


@pytest.fixture
def task_starter(dag_directory):
    """A function that runs `source` as an inline task until its outcome, and returns its Supervisor."""

    def start_task(source):
        (dag_directory / "task_code.py").write_text(source)
        launch = prepare_launch(EnvironmentSpec(python=sys.executable), os.environ, print, str(dag_directory))
        launch_spec = exit_stack.enter_context(launch)
        supervisor = exit_stack.enter_context(Supervisor(launch_spec, lambda body: (None, None), print))
        supervisor.preserves_children = True
        supervisor.send_first_frame(build_inline_startup())
        supervisor.serve_until_eof()
        return supervisor

    with ExitStack() as exit_stack:
        yield start_task


def test_child_that_holds_the_output_finishes_before_the_task(task_starter, tmp_path):
    task_starter(SCRIPTS.start_attached_child(path=str(tmp_path / "result"))).serve_until_output_closed()
    assert (tmp_path / "result").read_text() == "attached\n"


def test_redirected_child_outlives_the_task(task_starter, tmp_path):
    supervisor = task_starter(SCRIPTS.start_redirected_child(path=str(tmp_path / "result")))
    supervisor.serve_until_output_closed()
    assert supervisor.serve_until_exit() == 0
    (tmp_path / "result.release").touch()
    assert wait_until("the child's result", (tmp_path / "result").exists, 10, 0.05)


def test_stop_during_the_wait_fails_the_task(task_starter):
    supervisor = task_starter(SCRIPTS.start_endless_child())
    supervisor.is_stopped = True
    with pytest.raises(TaskError, match="child processes were still running"):
        supervisor.serve_until_output_closed()


def test_task_without_children_causes_no_search_for_processes(task_starter, monkeypatch):
    supervisor, searches = task_starter(SCRIPTS.start_no_child()), []
    monkeypatch.setattr(orphans, "find_output_writers", lambda *arguments: searches.append(arguments) or [])
    supervisor.serve_until_output_closed()
    assert searches == []


def test_grandchild_is_awaited_while_sigchld_is_ignored(task_starter, tmp_path):
    source = SCRIPTS.start_grandchild_with_sigchld_ignored(path=str(tmp_path / "result"))
    task_starter(source).serve_until_output_closed()
    assert (tmp_path / "result").read_text() == "attached\n"


def test_host_removes_the_script_of_a_killed_task(task_starter, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(temporary_directory := tmp_path / "temporary"))
    temporary_directory.mkdir()
    task_starter(SCRIPTS.kill_own_process(path=str(tmp_path / "script_path"))).serve_until_exit()
    assert (tmp_path / "script_path").read_text().startswith(str(temporary_directory))
    assert list(temporary_directory.iterdir()) == []
