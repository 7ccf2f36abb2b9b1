import re
import signal

import pytest

from tests.support.peer import ErrorReply, FakeSupervisor, build_startup, encode_frame
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)


@pytest.mark.parametrize("prefix", ["", "async "])
@pytest.mark.parametrize(
    ("action", "should_retry", "state"),
    [
        ("pass", True, "success"),
        ("1 / 0", False, "failed"),
        ("1 / 0", True, "retry"),
        ("sys.exit(0)", True, "retry"),
        ("raise SkipTask('no rows')", True, "skipped"),
        ("raise FailTask('bad input')", True, "failed"),
        ("raise ExceptionGroup('', [SkipTask()])", True, "skipped"),
    ],
)
def test_each_outcome_is_reported_once(run, prefix, action, should_retry, state):
    transcript = run(f"{prefix}def run_task(): {action}", build_startup(should_retry=should_retry))
    assert transcript.state == state
    assert transcript.code == 0


def test_process_exits_non_zero_if_airflow_rejects_the_outcome(run):
    assert run("def run_task(): pass", answers={"SucceedTask": ErrorReply(500)}).code == 1


def test_process_exits_non_zero_if_the_failure_cannot_be_reported(script, transport):
    source = SCRIPTS.raise_in_finally_block()
    with FakeSupervisor(script(source), transport) as supervisor:
        supervisor.send_bytes(encode_frame(0, build_startup(), None))
        supervisor.wait_for_output("ready")
        supervisor.close()
        transcript = supervisor.wait_for_exit()
    assert transcript.code == 1
    assert "late" in transcript.text


def test_exit_handlers_run_and_their_errors_do_not_change_the_outcome(run, tmp_path):
    transcript = run(SCRIPTS.register_exit_handlers(directory=str(tmp_path)))
    assert transcript.state == "success"
    assert transcript.code == 0
    assert [(tmp_path / name).read_text() for name in ("open", "atexit")] == ["kept", "ran"]
    assert run(SCRIPTS.abort_at_exit()).state == "success"


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize(
    "handler", ["sleep_in_sync_task", "sleep_in_async_task", "block_event_loop", "sleep_in_thread"]
)
def test_stop_signal_fails_the_task_and_finally_block_can_call_the_client(script, signal_number, handler):
    with FakeSupervisor(script(SCRIPTS.define_sleeping_handlers() + f"run_task = {handler}")) as supervisor:
        supervisor.send_bytes(encode_frame(0, build_startup(), None))
        supervisor.wait_for_output("ready")
        supervisor.process.send_signal(signal_number)
        transcript = supervisor.serve_requests()
    assert f"told to stop by {signal_number.name}" in transcript.failure
    assert transcript.xcoms == {"cleaned": True}
    assert "still running" not in transcript.text


@pytest.mark.parametrize("statement", ["return 1", "raise SkipTask", "time.sleep(600)"])
def test_task_fails_even_if_it_catches_the_cancellation(run, statement):
    source = SCRIPTS.catch_cancellation() + f"def continue_task(): {statement}"
    transcript = run(source, env={"DAGWIRE_STOP_GRACE": "0.5"})
    assert transcript.state == "failed"
    assert not transcript.xcoms


def test_stopping_a_task_terminates_all_child_processes(script):
    source = SCRIPTS.start_child_ignoring_sigterm()
    with FakeSupervisor(script(source)) as supervisor:
        supervisor.send_bytes(encode_frame(0, build_startup(), None))
        supervisor.wait_for_output("ready")
        supervisor.send_sigterm()
        transcript = supervisor.serve_requests()
    assert transcript.state == "failed"
    assert transcript.survivors == []


@pytest.mark.parametrize(
    "handler",
    ["call_sleep", "run_child_process", "wait_for_child_process", "match_regex", "hash_password", "run_event_loop"],
)
def test_timeout_interrupts_every_blocking_call(run, handler):
    transcript = run(SCRIPTS.define_blocking_handlers() + f"run_task = {handler}", build_startup(should_retry=True))
    assert transcript.state == "retry"
    assert "timed out" in transcript.text
    assert transcript.survivors == []
    assert transcript.get_requests("SetExecutionTimeout")[0]["timeout_seconds"] == 0.3


def test_timeout_terminates_c_code_that_holds_the_gil(run):
    transcript = run(SCRIPTS.hold_gil())
    assert transcript.code != 0
    assert transcript.outcomes == []
    assert re.search(r'entry0\.py", line \d+ in run_task', transcript.stderr)


def test_import_error_fails_the_task_with_only_user_frames_in_the_traceback(run):
    transcript = run("import no_such_module")
    (stack,) = transcript.get_record("No module named 'no_such_module'")["exception"]
    assert transcript.state == "failed"
    assert [stack_frame["filename"][-9:] for stack_frame in stack["frames"]] == ["entry0.py"]


def test_unknown_task_id_fails_and_lists_the_registered_ids(run):
    assert "no task 'typo' in Dag 'd'. It has: t." in run("def run_task(): pass", build_startup("typo")).failure


def test_task_fails_if_the_script_does_not_call_serve(run):
    assert "ended without serving" in run("bundle.serve = lambda: None").failure
