"""Tests of joining background work that uses third-party executors, exit hooks or child process references."""

import pytest

from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)

PRELUDE = SCRIPTS.define_marker_writer_and_executor_factory()
SOURCES = {
    "vendored executor that a thread reuses": SCRIPTS.reuse_executor_in_thread(),
    "vendored executor that a thread creates": SCRIPTS.create_executor_in_thread(),
    "exit hook that a thread registers": SCRIPTS.register_exit_hook(),
    "thread that joins the main thread and then stops a worker": SCRIPTS.join_main_thread(),
    "process with a kill timer": SCRIPTS.start_kill_timer(),
    "process that a finalizer terminates": SCRIPTS.register_finalizer(),
    "thread pool and gc.freeze": SCRIPTS.freeze_gc_with_thread_pool(),
    "process pool and gc.freeze": SCRIPTS.freeze_gc_with_process_pool(),
}


@pytest.mark.parametrize("case_name", SOURCES)
def test_task_succeeds_after_background_work_finishes(run, tmp_path, case_name):
    is_written_at_outcome = []
    replies = {"SucceedTask": lambda _: is_written_at_outcome.append((tmp_path / "written").exists())}
    transcript = run(PRELUDE + SOURCES[case_name], answers=replies, cwd=tmp_path)
    assert transcript.state == "success"
    assert is_written_at_outcome == [True]
