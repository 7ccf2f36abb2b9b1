"""Tests that a task that modifies process state exits, reports one outcome and terminates all child processes."""

import re

import pytest

from tests.support.peer import FakeSupervisor, build_startup, encode_frame
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)

EXPECTED_STATES = {
    SCRIPTS.raise_exception_with_failing_getattr(): "failed",
    SCRIPTS.exhaust_file_descriptors(): "failed",
    SCRIPTS.replace_stdout_with_failing_stream(): "success",
    SCRIPTS.close_streams(): "success",
    SCRIPTS.start_unjoined_child_processes(): "success",
    SCRIPTS.start_process_and_raise(): "failed",
    SCRIPTS.start_process_pool_and_raise(): "failed",
    "def run_task(): threading.Thread(target=time.sleep, args=[600], daemon=True).start()": "success",
    SCRIPTS.return_in_forked_child(): "success",
    SCRIPTS.exit_in_forked_child(): "success",
    "def run_task(): raise ExceptionGroup('', [FailTask(), ValueError()])": "failed",
    "def run_task(): raise KeyboardInterrupt": "failed",
    "def run_task(): return run_task()": "failed",
    SCRIPTS.define_generator_body(): "failed",
}


@pytest.mark.parametrize("source", EXPECTED_STATES, ids=range(len(EXPECTED_STATES)))
def test_task_reports_the_expected_state_and_terminates_all_processes(run, source):
    transcript = run(source)
    assert transcript.state == EXPECTED_STATES[source]
    assert transcript.survivors == []


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_process_pool_workers_reuse_variables_read_during_import(run, method):
    replies = {"GetVariable": {"type": "VariableResult", "key": "k", "value": "hello"}}
    transcript = run(SCRIPTS.map_in_process_pool(method=method), answers=replies)
    assert transcript.result == ["hello 1", "hello 2"]
    assert transcript.survivors == []
    assert len(transcript.get_requests("GetVariable")) == 1


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_client_raises_with_a_hint_in_a_child_process(run, method):
    transcript = run(SCRIPTS.call_client_in_child(method=method))
    assert "and pass it to the child" in transcript.failure
    assert not transcript.get_requests("PutVariable")


def test_threads_with_separate_event_loops_share_one_client(run):
    source = SCRIPTS.run_loops_in_threads()
    replies = {"GetVariable": lambda request: {"type": "VariableResult", "key": "k", "value": request["key"]}}
    assert run(source, answers=replies).result == [str(index) for index in range(200)]


@pytest.mark.parametrize("function_name", ["ignore_sigterm", "reset_sigurg", "block_event_loop"])
def test_sigterm_stops_a_task_that_replaced_handlers_or_blocks_its_event_loop(script, function_name):
    with FakeSupervisor(script(SCRIPTS.define_signal_interference_tasks(function_name=function_name))) as supervisor:
        supervisor.send_bytes(encode_frame(0, build_startup(), None))
        supervisor.wait_for_output("ready")
        supervisor.send_sigterm()
        transcript = supervisor.serve_requests()
    assert "SIGTERM" in transcript.failure
    assert "cleaned" in transcript.stdout
    assert "still running" not in transcript.text


def test_os_exit_reports_no_outcome(run):
    assert run("def run_task(): os._exit(0)").outcomes == []


def test_segfault_writes_a_python_traceback_to_stderr(run):
    transcript = run(SCRIPTS.trigger_segfault())
    assert transcript.code < 0
    assert transcript.outcomes == []
    assert re.search(r'entry0\.py", line \d+ in run_task', transcript.stderr)


def test_records_are_delivered_after_the_logging_configuration_is_replaced(run):
    source = SCRIPTS.replace_logging_config()
    transcript = run(source)
    assert [transcript.get_record(text)["level"] for text in ("by logging", "by ctx", "ZeroDivision")] == [
        "error",
        "info",
        "error",
    ]


def test_large_output_is_delivered_completely(run):
    transcript = run(SCRIPTS.write_large_output())
    assert (
        [record["n"] for record in transcript.records[1:-1]]
        == list(range(50_000))
        == list(map(int, transcript.stdout.split()))
    )
