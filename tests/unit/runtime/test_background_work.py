"""Tests that threads and processes running after the task body returns are joined, or terminated and logged."""

import pytest

from tests.support.peer import FakeSupervisor, build_startup, encode_frame
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)

PRELUDE = SCRIPTS.define_marker_writers()
AWAITED_WORK = {
    "thread": "def run_task(): threading.Thread(target=write_marker_file).start()",
    "thread that polls the main thread": "def run_task(): threading.Thread(target=write_marker_after_main_thread).start()",
    "queued call": SCRIPTS.queue_executor_call(),
    "nested executor": "def run_task(): shared_executor.submit(submit_marker_write)",
    "done callback": "def run_task(): shared_executor.submit(time.sleep, 0.1).add_done_callback(lambda _: write_marker_file())",
    "process pool": SCRIPTS.submit_to_process_pool(),
    "process": "def run_task(): fork_context.Process(target=write_marker_file).start()",
    "default executor": "async def run_task(): asyncio.get_running_loop().run_in_executor(None, write_marker_file, 2.5)",
    "skip": SCRIPTS.start_thread_and_skip_task(),
}


@pytest.mark.parametrize("case_name", AWAITED_WORK)
def test_background_work_finishes_before_the_outcome_is_sent(run, tmp_path, case_name):
    is_written_at_outcome = []
    replies = dict.fromkeys(
        ["SucceedTask", "TaskState"], lambda _: is_written_at_outcome.append((tmp_path / "written").exists())
    )
    transcript = run(PRELUDE + AWAITED_WORK[case_name], answers=replies, cwd=tmp_path)
    assert transcript.state == ("skipped" if case_name == "skip" else "success")
    assert is_written_at_outcome == [True]
    assert [record["event"] for record in transcript.records if record["level"] != "info"] == []


def test_workers_stopped_at_interpreter_exit_do_not_block_the_outcome(run):
    callback = SCRIPTS.submit_to_executor_in_callback()
    source = SCRIPTS.start_workers_with_exit_hooks()
    transcript = run(PRELUDE + callback + source)
    assert transcript.state == "success"
    assert transcript.stdout == "executor is usable\n"
    assert transcript.survivors == []
    assert run(PRELUDE + callback + SCRIPTS.start_polling_thread()).state == "success"


def test_execution_timeout_limits_the_thread_join_and_logs_the_thread_name(run):
    source = SCRIPTS.start_blocked_thread()
    transcript = run(source)
    assert "execution_timeout of 1.5 s" in transcript.failure
    assert transcript.xcoms == {}
    assert "uploader" in transcript.get_record("outcome waits for")["event"]
    assert "uploader" in transcript.get_record("Ending threads")["event"]


def test_log_lists_every_terminated_process_thread_and_task(run):
    source = SCRIPTS.start_unjoined_workers()
    transcript = run(PRELUDE + source)
    child_pid, daemon_pid = transcript.result
    processes = transcript.get_record("Ending processes")
    assert processes["level"] == "warning"
    assert "hunter2" not in transcript.text
    assert f"sh (pid {child_pid})" in processes["event"]
    assert f"(pid {daemon_pid})" in processes["event"]
    assert transcript.get_record("Ending daemon threads")["event"].endswith(": poller")
    assert transcript.get_record("Cancelling asyncio tasks")["event"].endswith(": uploading (upload_file)")


def test_sigterm_interrupts_waiting_for_background_threads(script):
    with FakeSupervisor(
        script("def run_task(): threading.Thread(target=lambda: (print('ready'), time.sleep(600))).start()")
    ) as supervisor:
        supervisor.send_bytes(encode_frame(0, build_startup(), None))
        supervisor.wait_for_output("ready")
        supervisor.send_sigterm()
        assert "SIGTERM" in supervisor.serve_requests().failure
