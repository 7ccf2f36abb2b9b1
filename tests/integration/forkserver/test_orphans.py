"""No process survives a task whose own process dies, under each kind of host."""

import os
import re

import psutil
import pytest

from dagwire.runtime.process.orphans import read_live_stat_fields
from harness.airflow import wait_until
from tests.support.packed import build_code_startup
from tests.support.peer import run_bundle
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
START_CHILD = {
    "new session": SCRIPTS.start_new_session(),
    "daemon": SCRIPTS.start_daemon(),
    "fork": SCRIPTS.fork_child(),
}
ENDINGS = {"kill": SCRIPTS.kill_process(), "exit": SCRIPTS.exit_immediately()}


def build_code(child, ending="kill"):
    return START_CHILD[child] + SCRIPTS.print_child_pid() + ENDINGS[ending]


def assert_child_is_terminated_and_logged(output):
    pid = int(re.search(r"child (\d+)", output)[1])
    try:
        wait_until("the child to exit", lambda: not read_live_stat_fields(pid), 10)
    except TimeoutError:
        psutil.Process(pid).kill()
        raise
    assert f"(pid {pid})" in output


@pytest.mark.parametrize("is_warm", [False, True], ids=["cold", "warm"])
@pytest.mark.parametrize(("child", "ending"), [("new session", "kill"), ("daemon", "exit")])
def test_dagwire_host_terminates_orphans(packed_worker, is_warm, child, ending):
    if is_warm:
        packed_worker.warm_up_server()
    transcript = packed_worker.run_task(build_code(child, ending))
    assert transcript.was_warm == is_warm
    assert_child_is_terminated_and_logged(transcript.text)


@pytest.mark.parametrize("child", START_CHILD)
def test_watchdog_terminates_orphans_under_airflows_coordinator(project_directory, tmp_path, child):
    output = tmp_path / "output"
    redirect = SCRIPTS.redirect_output(path=str(output))
    run_bundle([os.fspath(project_directory.parent / "app")], build_code_startup(redirect + build_code(child)))
    wait_until("the watchdog's message", lambda: "Ended processes" in output.read_text(), 10)
    assert_child_is_terminated_and_logged(output.read_text())
