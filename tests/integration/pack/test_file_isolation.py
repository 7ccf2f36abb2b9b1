"""File isolation: each task reads the packed contents, and a task's writes do not affect other tasks."""

import os
import shutil
import sqlite3
import time
from contextlib import ExitStack, closing
from pathlib import Path

import psutil
import pytest

from dagwire.pack.build import pack_entry_script
from dagwire.runtime.cache import integrity
from harness.airflow import wait_until
from tests.integration.pack.conftest import ENTRY, write_tree
from tests.support.packed import list_cached_copies, pause_task, run_code
from tests.support.peer import build_parse_request, run_bundle
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
# More paths than a warm start samples, so that only the full integrity check detects a change to the last ones.
PADDING_FILES = {f"data/{number}/file.txt": "" for number in range(150)}
PRELUDE = SCRIPTS.define_file_edit_helpers()
COLLECT_FILE_STATE = PRELUDE + SCRIPTS.collect_file_state()
GET_PATH_AND_CHANGE_TIMES = PRELUDE + SCRIPTS.get_path_and_change_times()
KILL_PROCESS = SCRIPTS.kill_current_process()
CHANGES = {
    "an edit that preserves size and mtime": SCRIPTS.edit_project_module(),
    "a new file": "(PROJECT_DIRECTORY / 'data/z/z/new').touch()",
    "a new file in __pycache__": "(PROJECT_DIRECTORY / '__pycache__/new').touch()",
    "a new file above the project": "(PROJECT_DIRECTORY.parent / 'x').touch()",
    "a removal": "os.unlink(deep.__file__)",
    "a rename": "os.rename(PROJECT_DIRECTORY / 'data/z/z', PROJECT_DIRECTORY / 'data/z/y')",
    "a new mode": SCRIPTS.change_file_modes(),
    "a link": SCRIPTS.replace_module_with_symlink(),
    "bytecode": "overwrite_bytecode(deep)",
    "an edit and a kill": SCRIPTS.edit_project_module() + KILL_PROCESS,
    "bytecode and _exit": SCRIPTS.overwrite_bytecode_and_exit(),
    "an edit at exit": SCRIPTS.edit_module_at_exit(),
    "a write by a finalizer": SCRIPTS.edit_module_in_finalizer(),
    "a dependency's code": "edit_file(croniter.__file__)",
    "a dependency's bytecode": "overwrite_bytecode(croniter)",
    "a removal from a dependency, and a kill": "os.unlink(croniter.__file__)\n" + KILL_PROCESS,
    "a new .pth": "open(croniter.__path__[0] + '.pth', 'w').write('import os; os._exit(3)')",
}


@pytest.fixture(scope="module")
def isolation_bundle(tmp_path_factory):
    files = {"app.py": ENTRY, "requirements.txt": "croniter\njinja2", "data/z/z/deep.py": "VALUE = 1", **PADDING_FILES}
    directory = write_tree(tmp_path_factory.mktemp("isolation") / "project", files)
    with closing(sqlite3.connect(directory / "work.db")) as database:
        database.execute("create table t(x)")
    pack_entry_script(directory / "app.py", directory.parent / "app")
    return directory.parent / "app"


@pytest.fixture(scope="module")
def original_file_state(isolation_bundle):
    return run_code(
        isolation_bundle, COLLECT_FILE_STATE, env={"DAGWIRE_CACHE": str(isolation_bundle.parent / "cache")}
    ).result


@pytest.fixture
def warm_cache_directory(isolation_bundle, original_file_state, monkeypatch):
    """A populated cache directory that these tests share, as tasks on one worker do."""
    monkeypatch.setenv("DAGWIRE_CACHE", str(isolation_bundle.parent / "cache"))
    return isolation_bundle.parent / "cache"


@pytest.mark.parametrize("change", CHANGES)
def test_a_subsequent_task_reads_the_original_files(
    isolation_bundle, warm_cache_directory, original_file_state, change
):
    transcript = run_code(isolation_bundle, PRELUDE + CHANGES[change])
    assert not transcript.outcomes or transcript.state == "success", transcript.text
    assert run_code(isolation_bundle, COLLECT_FILE_STATE).result == original_file_state
    assert len(list_cached_copies(warm_cache_directory)) == 3


@pytest.mark.parametrize(
    "change", ["an edit that preserves size and mtime", "a dependency's code", "a dependency's bytecode"]
)
def test_a_task_concurrent_with_a_writer_reads_the_original_files(
    isolation_bundle, warm_cache_directory, original_file_state, change
):
    with pause_task(isolation_bundle, PRELUDE + CHANGES[change]) as resume_task:
        assert run_code(isolation_bundle, COLLECT_FILE_STATE).result == original_file_state
        assert resume_task().state == "success"
    assert len(list_cached_copies(warm_cache_directory, "deps")) == 1


def test_a_running_tasks_writes_are_not_reverted(isolation_bundle, warm_cache_directory):
    write_code, read_code = PRELUDE + SCRIPTS.insert_rows_and_edit_dependency(), SCRIPTS.count_rows_and_check_edit()
    with pause_task(isolation_bundle, write_code, read_code) as resume_task:
        assert run_code(isolation_bundle, PRELUDE + read_code).result == [0, False]
        assert resume_task().result == [2000, True]


@pytest.mark.parametrize("termination_code", ["", KILL_PROCESS], ids=["exits", "is killed"])
@pytest.mark.parametrize("module", ["deep", "croniter"])
def test_a_late_write_by_an_orphan_process_affects_no_task(
    isolation_bundle, warm_cache_directory, original_file_state, tmp_path, termination_code, module
):
    script = f"until [ -e {tmp_path}/resume ]; do sleep 0.02; done; echo VALUE=2 > $0; touch {tmp_path}/done"
    spawn_code = SCRIPTS.spawn_orphan_process(command=f"({script}) & echo $! > {tmp_path}/pid", module_name=module)
    try:
        run_code(isolation_bundle, PRELUDE + spawn_code + termination_code)
        assert run_code(isolation_bundle).result == 1
    finally:
        (tmp_path / "resume").touch()
    wait_until("the orphan's write", (tmp_path / "done").exists, 20, 0.01)
    assert run_code(isolation_bundle, COLLECT_FILE_STATE).result == original_file_state
    orphan_pid = int((tmp_path / "pid").read_text())
    wait_until(
        "the orphan's exit",
        lambda: not psutil.pid_exists(orphan_pid) or psutil.Process(orphan_pid).status() == "zombie",
        20,
        0.01,
    )


def test_a_copy_is_not_marked_verified_while_a_thread_is_running(isolation_bundle, cache_directory):
    run_code(isolation_bundle, PRELUDE + SCRIPTS.start_daemon_thread())
    assert not list(cache_directory.glob("*/*/checked"))


def test_a_write_during_a_parse_affects_neither_the_bundle_nor_a_task(project_factory, cache_directory, tmp_path):
    import_check = SCRIPTS.assert_first_import()
    pack_entry_script(project_factory({"app.py": import_check + ENTRY, "count": ""}) / "app.py", tmp_path / "app")
    for _ in range(2):
        assert not run_bundle([str(tmp_path / "app")], build_parse_request()).requests[-1].get("import_errors")
    assert run_code(tmp_path / "app").result == 1


@pytest.mark.parametrize("no_bytecode", ["", "1"])
def test_a_copy_with_only_new_bytecode_is_marked_verified_and_reused(isolation_bundle, cache_directory, no_bytecode):
    env = {"PYTHONDONTWRITEBYTECODE": no_bytecode}
    first_location = run_code(
        isolation_bundle, GET_PATH_AND_CHANGE_TIMES + SCRIPTS.import_jinja2_in_subprocess(), env=env
    ).result
    assert len(list(cache_directory.glob("*/0000/checked"))) == 3
    (bytecode_path,) = cache_directory.glob("deps.*/**/__pycache__/croniter.*.pyc")
    change_time = bytecode_path.stat().st_ctime_ns
    assert run_code(isolation_bundle, GET_PATH_AND_CHANGE_TIMES, env=env).result == first_location
    assert bytecode_path.stat().st_ctime_ns == change_time


@pytest.mark.parametrize("cause", ["a reboot", "an idle hour"])
def test_a_stale_verification_marker_is_ignored(isolation_bundle, warm_cache_directory, original_file_state, cause):
    files = Path(run_code(isolation_bundle, GET_PATH_AND_CHANGE_TIMES).result[0])
    (files / "data/z/z/deep.py").write_text("")
    verified_marker = files.with_name("checked")
    verified_marker.write_text("another boot") if cause == "a reboot" else os.utime(
        verified_marker, (1, time.time() - 3600)
    )
    assert run_code(isolation_bundle, COLLECT_FILE_STATE).result == original_file_state


def test_a_warm_start_checks_a_fixed_number_of_project_paths(isolation_bundle, warm_cache_directory, monkeypatch):
    copy = Path(run_code(isolation_bundle, GET_PATH_AND_CHANGE_TIMES).result[0]).parent
    statuses, get_original_fingerprint = [], integrity.get_stat_fingerprint
    monkeypatch.setattr(
        integrity, "get_stat_fingerprint", lambda status: statuses.append(status) or get_original_fingerprint(status)
    )
    assert integrity.is_unchanged(str(copy), is_partial_check=True)
    assert len(statuses) == 128 < len(PADDING_FILES)


def test_concurrent_tasks_lease_separate_copies_that_are_evicted_when_idle(isolation_bundle, cache_directory):
    with ExitStack() as stack:
        for resume_task in [stack.enter_context(pause_task(isolation_bundle, "")) for _ in range(3)]:
            resume_task()
    assert len(list_cached_copies(cache_directory, "app")) == 3
    assert len(list_cached_copies(cache_directory, "deps")) == 1
    for copy in list_cached_copies(cache_directory):
        os.utime(copy, (1, time.time() - 7200))
    run_code(isolation_bundle)
    assert len(list_cached_copies(cache_directory)) == 3


def test_a_running_tasks_path_is_not_reused_after_its_copy_is_deleted(isolation_bundle, cache_directory):
    with pause_task(isolation_bundle, GET_PATH_AND_CHANGE_TIMES) as resume_task:
        shutil.rmtree(*list_cached_copies(cache_directory, "app"))
        assert run_code(isolation_bundle, GET_PATH_AND_CHANGE_TIMES).result[0] != resume_task().result[0]


def test_a_dag_that_contains_its_path_serializes_identically_from_every_copy(
    project_factory, cache_directory, tmp_path
):
    dag = SCRIPTS.register_path_dag() + "if __name__"
    pack_entry_script(project_factory({"app.py": ENTRY.replace("if __name__", dag)}) / "app.py", tmp_path / "app")
    single_response = run_bundle([str(tmp_path / "app")], build_parse_request()).requests[-1]
    with pause_task(tmp_path / "app", ""):
        concurrent_response = run_bundle([str(tmp_path / "app")], build_parse_request()).requests[-1]
    assert concurrent_response == single_response
    assert "/files/app.py" in str(single_response)
    assert len(list_cached_copies(cache_directory, "app")) == 2
