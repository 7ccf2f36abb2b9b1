"""Tests that every stop method signals the child processes, and that blocked work does not delay the outcome."""

import os
import signal
import time
from pathlib import Path

import psutil
import pytest

from tests.support.peer import FakeSupervisor, build_startup, encode_frame
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)

pytestmark = pytest.mark.waits

# The grace period exceeds the FakeSupervisor timeout, so a test fails if the task waits for the full period.
LONG_GRACE_ENV = {"DAGWIRE_STOP_GRACE": "600"}
CHILD_SCRIPT = """trap 'echo SIGTERM >> signals; exit' TERM; echo $$ > pid; echo ready; sleep 600 & wait"""
STOP_SIGNALS = {
    "SIGTERM": [signal.SIGTERM],
    "signal burst": [signal.SIGTERM, signal.SIGINT, signal.SIGURG] * 100,
    "supervisor disconnect": [],
}


@pytest.fixture
def stopped_task_runner(script, tmp_path):
    """Function that runs `source` and applies `stop_method`, if any, after the child process prints `ready`."""

    def run_and_stop_task(source, stop_method=None, child_script=CHILD_SCRIPT):
        (tmp_path / "child.sh").write_text(child_script)
        with FakeSupervisor(
            script(SCRIPTS.define_child_command() + source), env=LONG_GRACE_ENV, cwd=tmp_path
        ) as supervisor:
            supervisor.send_bytes(encode_frame(0, build_startup(), None))
            if stop_method:
                supervisor.wait_for_output("ready")
                for signal_number in STOP_SIGNALS.get(stop_method, ()):
                    supervisor.process.send_signal(signal_number)
                    time.sleep(0.0001)
            if stop_method == "group":  # Airflow signals the process group
                os.killpg(supervisor.process.pid, signal.SIGTERM)
            if stop_method == "supervisor disconnect":
                supervisor.close()
            transcript = supervisor.serve_requests()
        assert transcript.survivors == [], transcript.text
        assert not transcript.get_requests("SucceedTask"), transcript.text
        return transcript

    return run_and_stop_task


def read_lines(path):
    return path.read_text().split() if path.exists() else []


def is_process_alive(pid_file: Path):
    try:
        return psutil.Process(int(pid_file.read_text())).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("stop_method", STOP_SIGNALS)
@pytest.mark.parametrize(
    "source",
    [
        SCRIPTS.wait_for_child(),
        SCRIPTS.start_child_and_await(),
        SCRIPTS.start_child_and_block_loop(),
        SCRIPTS.start_child_during_import(),
    ],
    ids=["def", "async", "blocked loop", "import"],
)
def test_child_receives_one_sigterm_for_every_stop_method(stopped_task_runner, tmp_path, source, stop_method):
    stopped_task_runner(source, stop_method)
    assert read_lines(tmp_path / "signals") == ["SIGTERM"]


@pytest.mark.parametrize(
    "handler",
    [
        "call_os_system",
        "block_signals",
        "replace_signal_handlers",
        "start_new_session",
        "spawn_orphan_process",
        "start_daemon",
        "run_child_in_thread",
        "run_child_with_trio",
    ],
)
def test_child_receives_sigterm_for_every_spawn_method(stopped_task_runner, tmp_path, handler):
    assert (
        "SIGTERM" in stopped_task_runner(SCRIPTS.define_child_handlers() + f"run_task = {handler}", "SIGTERM").failure
    )
    assert read_lines(tmp_path / "signals") == ["SIGTERM"]


def test_cleanup_is_not_interrupted_after_the_supervisor_disconnects(script, tmp_path):
    source = SCRIPTS.run_cleanup_after_disconnect()
    with FakeSupervisor(script(source), env=LONG_GRACE_ENV, cwd=tmp_path) as supervisor:
        supervisor.send_bytes(encode_frame(0, build_startup(), None))
        supervisor.wait_for_output("ready")
        supervisor.close()
        assert not supervisor.serve_requests().get_requests("SucceedTask")
    assert (tmp_path / "cleaned").exists()


def test_event_loop_signal_handler_does_not_prevent_termination(stopped_task_runner, tmp_path):
    source = SCRIPTS.add_loop_signal_handler()
    assert "custom handler" in stopped_task_runner(source, "SIGTERM").failure
    assert read_lines(tmp_path / "signals") == ["SIGTERM"]


@pytest.mark.parametrize("holds_gil", [False, True])
def test_timeout_signals_the_child_even_if_the_gil_is_held(stopped_task_runner, tmp_path, holds_gil):
    stopped_task_runner(SCRIPTS.start_child_and_exceed_timeout(holds_gil=holds_gil))
    assert read_lines(tmp_path / "signals") == ["SIGTERM"]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.parametrize(
    "build_source",
    [SCRIPTS.run_child_in_executor, SCRIPTS.run_child_in_pool],
    ids=["executor", "pool with idle workers"],
)
def test_process_pool_is_terminated(stopped_task_runner, tmp_path, build_source, method):
    transcript = stopped_task_runner(build_source(method=method), "SIGTERM")
    assert "SIGTERM" in transcript.failure
    assert read_lines(tmp_path / "signals") == ["SIGTERM"]


def test_pool_is_terminated_when_the_process_group_is_signalled(stopped_task_runner):
    source = SCRIPTS.start_idle_pool()
    assert "SIGTERM" in stopped_task_runner(source, "group").failure


def test_orphan_process_in_a_new_session_is_killed_if_it_ignores_sigterm(stopped_task_runner, tmp_path):
    source = "def run_task(): subprocess.run('sh child.sh; true', shell=True, start_new_session=True)"
    stopped_task_runner(source, "SIGTERM", child_script="trap '' TERM; echo $$ > pid; echo ready; exec sleep 60")
    assert not is_process_alive(tmp_path / "pid")


@pytest.mark.parametrize("is_async", [False, True])
def test_process_started_by_cleanup_is_not_signalled(stopped_task_runner, tmp_path, is_async):
    stopped_task_runner(SCRIPTS.start_child_in_cleanup(is_async=is_async), "signal burst")
    assert read_lines(tmp_path / "cleaned") == ["cleaned"]


@pytest.mark.parametrize("source", [SCRIPTS.start_child_and_sleep(), "def run_task(): subprocess.run(CHILD_COMMAND)"])
def test_child_process_completes_its_sigterm_handler(stopped_task_runner, tmp_path, source):
    child_script = CHILD_SCRIPT.replace("echo SIGTERM", "sleep 0.4 && echo SIGTERM")
    stopped_task_runner(source, "SIGTERM", child_script)
    assert read_lines(tmp_path / "signals") == ["SIGTERM"]


def test_remaining_child_process_receives_sigterm_before_sigkill(run, tmp_path):
    source = SCRIPTS.start_process_and_raise()
    transcript = run(source)
    assert transcript.state == "failed"
    assert transcript.stdout == "SIGTERM\n"
    assert transcript.survivors == []


BLOCKED_COROUTINES = SCRIPTS.define_blocked_coroutines()


@pytest.mark.parametrize(
    "source",
    [
        SCRIPTS.block_anyio_thread(),
        "async def run_task(): await start_background_task(ignore_cancellation())",
        "async def run_task(): await start_background_task(sleep_in_finally_block())",
        SCRIPTS.suspend_async_generator(),
        SCRIPTS.block_thread_in_callback(),
    ],
    ids=["anyio", "task", "blocking task", "generator", "callback"],
)
def test_outcome_does_not_wait_for_blocked_background_coroutines(run, source):
    transcript = run(BLOCKED_COROUTINES + source)
    assert transcript.state == "success", transcript.text
    assert transcript.code == 0, transcript.text


def test_thread_that_finishes_within_the_grace_period_precedes_the_outcome(run):
    transcript = run(BLOCKED_COROUTINES + SCRIPTS.push_xcom_in_background())
    assert [request["type"] for request in transcript.requests] == ["SetXCom", "SucceedTask"]


@pytest.mark.parametrize("uses_asyncio", [False, True])
def test_stopped_task_does_not_wait_for_its_thread_pool(stopped_task_runner, uses_asyncio):
    transcript = stopped_task_runner(SCRIPTS.exceed_timeout_in_thread_pool(uses_asyncio=uses_asyncio))
    assert "timed out" in transcript.failure
    assert "cleaned" in transcript.stdout
    assert transcript.code == 0
