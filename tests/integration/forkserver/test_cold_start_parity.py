"""A fork of the server is indistinguishable from a cold start, and leaks no state to the next task."""

import graphlib
import inspect
import os
import re
from contextlib import ExitStack, chdir

import psutil
import pytest

from dagwire.pack.build import pack_entry_script
from harness.airflow import wait_until
from tests.integration.forkserver.conftest import FILES
from tests.integration.forkserver.worker import build_packed_spec, build_script_spec, is_running
from tests.integration.pack.conftest import write_tree
from tests.support.packed import list_cached_copies
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
SECRET = "s3cr3t-" + "f00d" * 4
VARIABLES = {
    "AIRFLOW_CONN_MY-DB": f"postgres://me:{SECRET}@db",
    "API_TOKEN": SECRET,
    "STORE": f"https://me:{SECRET}@store",
    "odd.name-é": "a\nb=\udcff",
    "EMPTY": "",
    "EMPTY_KEY": "",
}
DESCRIBE_PROCESS = SCRIPTS.describe_process()


def normalize_properties(transcript):
    return {name: re.sub(r"/\d{4}/", "/COPY/", value) for name, value in transcript.result.items()}


def test_warm_and_cold_tasks_have_the_same_process_state(fake_worker):
    fake_worker.set_variables(**VARIABLES)
    fake_worker.warm_up_server()
    assert normalize_properties(fake_worker.run_warm_task(DESCRIBE_PROCESS)) == normalize_properties(
        fake_worker.run_task(DESCRIBE_PROCESS, cold=True)
    )
    assert fake_worker.run_warm_task(SCRIPTS.run_process_pools()).result == [4, 4]
    fake_worker.set_variables(API_TOKEN="rotated")
    fake_worker.warm_up_server()
    assert fake_worker.run_warm_task(SCRIPTS.check_rotated_token()).result


def test_task_inherits_changed_umask_and_working_directory(unpacked_worker, tmp_path):
    def assert_matches_cold_start():
        assert normalize_properties(unpacked_worker.run_task(DESCRIBE_PROCESS)) == normalize_properties(
            unpacked_worker.run_task(DESCRIBE_PROCESS, cold=True)
        )

    (directory := tmp_path / "work").mkdir()
    with chdir(directory):
        unpacked_worker.warm_up_server()
        original_umask = os.umask(0o057)
        try:
            assert_matches_cold_start()
        finally:
            os.umask(original_umask)
        directory.rmdir()
        assert unpacked_worker.run_task().result == 1
        write_tree(directory, {"new": ""})
        os.chdir(directory)
        assert_matches_cold_start()


def test_warm_and_cold_tasks_exit_identically(fake_worker, tmp_path):
    fake_worker.warm_up_server()
    transcript = fake_worker.run_warm_task(SCRIPTS.write_unflushed_output(path=str(tmp_path / "file")))
    assert transcript.code == 0
    assert (tmp_path / "file").read_text() == "kept"
    assert "at exit" in transcript.text
    assert "from C" in transcript.text
    for code in ["1 / 0", "raise SystemExit(3)", SCRIPTS.exit_without_cleanup(), SCRIPTS.kill_process()]:
        warm, cold = fake_worker.run_warm_task(code), fake_worker.run_task(code, cold=True)
        assert warm.code == cold.code, code
        assert len(warm.outcomes) == len(cold.outcomes), code


def test_tasks_share_no_random_state_modules_or_environment(fake_worker):
    fake_worker.warm_up_server()
    code = SCRIPTS.read_and_modify_state()
    (first, first_random), (second, second_random) = (
        fake_worker.run_warm_task(code).result,
        fake_worker.run_warm_task(code).result,
    )
    assert first == second == [1, False, None]
    assert not set(first_random) & set(second_random)


@pytest.mark.parametrize("module", ["helper", "msgspec.structs"])
@pytest.mark.parametrize("exit_source", ["", SCRIPTS.kill_process()], ids=["returns", "killed"])
def test_modified_file_does_not_affect_later_tasks(packed_worker, module, exit_source):
    packed_worker.warm_up_server()
    packed_worker.run_warm_task(SCRIPTS.modify_module(module_name=module) + exit_source)
    probe_code = SCRIPTS.detect_modification(module_name=module)
    assert packed_worker.run_task(probe_code).result is False
    packed_worker.warm_up_server()
    assert packed_worker.run_warm_task(probe_code).result is False


def test_cache_entry_of_a_live_daemon_is_not_reused(packed_worker, tmp_path):
    packed_worker.warm_up_server()
    first_task_path = packed_worker.run_warm_task(SCRIPTS.fork_daemon(pid_path=str(tmp_path / "pid"))).result
    daemon = psutil.Process(int((tmp_path / "pid").read_text()))
    try:
        assert packed_worker.run_warm_task(SCRIPTS.get_helper_path()).result != first_task_path
    finally:
        daemon.kill()
        wait_until("the daemon to exit", lambda: not is_running(daemon), 20, 0.01)


def test_project_module_shadows_a_module_loaded_by_the_server(worker_factory, tmp_path):
    # The copy includes the real module's source, because dagwire imports names from it.
    shadowing_files = {"graphlib.py": inspect.getsource(graphlib) + "PROJECT_MARKER = 1"}
    directory = write_tree(tmp_path / "project", FILES | shadowing_files)
    worker = worker_factory(build_script_spec(directory / "app.py"))
    worker.set_variables(_DAGWIRE_PATHS=str(tmp_path / "other"))
    worker.warm_up_server()
    write_tree(tmp_path / "other", shadowing_files)
    transcript = worker.run_warm_task(SCRIPTS.exit_with_graphlib_marker())
    assert transcript.code == 41
    assert "start cold: the project's own graphlib.py" in transcript.text
    (tmp_path / "other/graphlib.py").unlink()
    assert "start cold" not in worker.run_warm_task().text


def test_fork_that_unpacks_a_new_cache_entry_imports_the_project_modules(worker_factory, tmp_path):
    pack_entry_script(
        write_tree(tmp_path / "project", {**FILES, "zlib.py": "PROJECT_MARKER = 1"}) / "app.py", tmp_path / "app"
    )
    worker = worker_factory(build_packed_spec(tmp_path / "app"))
    worker.warm_up_server()
    probe_code = SCRIPTS.detect_project_zlib()
    expected = worker.run_task(probe_code, cold=True).result
    with worker.start_paused_task(SCRIPTS.sleep_one_minute()):
        assert worker.run_task(probe_code).result == expected


def test_cache_entry_count_is_bounded_under_concurrent_tasks(packed_worker, tmp_path):
    packed_worker.set_variables(DAGWIRE_CACHE=str(tmp_path))
    packed_worker.warm_up_server()
    for _ in range(4):
        with ExitStack() as stack:
            tasks = [stack.enter_context(packed_worker.start_task(SCRIPTS.import_helper())) for _ in range(3)]
            assert [(task.wait_for_exit().result, task.transcript.was_warm) for task in tasks] == [(1, True)] * 3
    assert len(list_cached_copies(tmp_path, "app")) <= 3
    assert len(list_cached_copies(tmp_path, "deps")) == 1
