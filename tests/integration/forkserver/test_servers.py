"""A server's failure never fails a task, a task ends with its host, and an unused server exits."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from dagwire.host.spawn import UNKNOWN_EXIT_CODE
from dagwire.host.supervisor import Supervisor
from dagwire.host.warm import forked_process
from dagwire.host.warm.forked_process import ForkedProcessHandle
from dagwire.runtime.process import orphans
from harness.airflow import wait_until
from tests.integration.forkserver import worker as worker_module
from tests.integration.forkserver.worker import is_running
from tests.integration.pack.conftest import write_tree
from tests.support.packed import list_cached_copies
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)


def wait_for_exit(process):
    wait_until("the process to exit", lambda: not is_running(process), 30, 0.01)


def install_startup_code(worker, directory, code):
    """Write a sitecustomize.py to `directory` that runs `code` in the servers of `worker`, but not in cold tasks."""
    write_tree(directory, {"sitecustomize.py": SCRIPTS.execute_code_in_server(code=code)})
    worker.set_variables(PYTHONPATH=str(directory))


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP])
def test_killed_or_stopped_server_is_replaced(unpacked_worker, monkeypatch, signal_number):
    monkeypatch.setattr(forked_process, "_SERVER_TIMEOUT_SECONDS", float("inf"))  # no task waits for it
    server = unpacked_worker.warm_up_server()
    server.send_signal(signal_number)
    transcript = unpacked_worker.run_task()
    assert (transcript.result, transcript.was_warm) == (1, False)
    wait_for_exit(server)
    assert unpacked_worker.warm_up_server() != server


@pytest.mark.parametrize(
    "statement",
    [
        "raise BlockingIOError",
        "os.kill(os.getpid(), 9)",
        pytest.param("real_fork(); os.kill(os.getpid(), 9)", marks=pytest.mark.long),
        pytest.param("os.read(os.pipe()[0], 1)", marks=pytest.mark.long),
    ],
    ids=["cannot fork", "dies", "dies with its fork", "hangs"],
)
def test_task_starts_directly_if_the_handshake_fails(unpacked_worker, tmp_path, statement):
    marker = tmp_path / "failed"
    code = SCRIPTS.fail_in_server_loop(marker_path=str(marker), statement=statement)
    install_startup_code(unpacked_worker, tmp_path, code)

    def run_task_and_check_marker():
        transcript = unpacked_worker.run_task()
        assert (transcript.result, transcript.was_warm) == (1, False)
        return marker.exists()

    wait_until("the server to fail", run_task_and_check_marker, 60, 0)


@pytest.mark.long
@pytest.mark.parametrize(
    "startup_code",
    [SCRIPTS.sleep_one_minute(), SCRIPTS.exit_without_cleanup(exit_code=1)],
    ids=["never ready", "dies"],
)
def test_task_starts_directly_if_the_server_does_not_start(unpacked_worker, tmp_path, startup_code):
    install_startup_code(unpacked_worker, tmp_path, startup_code)
    transcripts = [unpacked_worker.run_task() for _ in range(4)]
    assert [(transcript.result, transcript.was_warm) for transcript in transcripts] == [(1, False)] * 4


@pytest.mark.parametrize(
    ("startup_code", "reason"),
    [
        (SCRIPTS.start_thread(), "a .pth file or sitecustomize starts threads"),
        (SCRIPTS.open_file(), "a .pth file or sitecustomize opens a socket or file"),
        (SCRIPTS.fail_fork_setup(), "preparing the fork raised MemoryError"),
    ],
    ids=["thread", "file", "error in the fork"],
)
def test_task_starts_cold_with_a_reason(unpacked_worker, tmp_path, startup_code, reason):
    install_startup_code(unpacked_worker, tmp_path, startup_code)

    def run_task_and_find_reason():
        transcript = unpacked_worker.run_task()
        assert transcript.result == 1
        return f"start cold: {reason}" in transcript.text

    wait_until("the reason", run_task_and_find_reason, 30, 0)


def test_task_succeeds_after_the_servers_files_are_removed(packed_worker, tmp_path):
    packed_worker.set_variables(DAGWIRE_CACHE=str(tmp_path))
    server = packed_worker.warm_up_server()
    shutil.rmtree(*list_cached_copies(tmp_path, "deps"))
    assert packed_worker.run_task(SCRIPTS.import_unloaded_modules()).result == 1
    wait_for_exit(server)


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])
def test_running_tasks_keep_their_exit_codes_after_a_signal_to_the_server(unpacked_worker, tmp_path, signal_number):
    server = unpacked_worker.warm_up_server()
    wait_code = SCRIPTS.wait_for_file(path=str(tmp_path / "go"))
    with (
        unpacked_worker.start_paused_task(wait_code + "result = 5") as successful_task,
        unpacked_worker.start_paused_task(wait_code + SCRIPTS.exit_without_cleanup(exit_code=7)) as crashing_task,
    ):
        server.send_signal(signal_number)
        (tmp_path / "go").touch()
        assert (successful_task.wait_for_exit().result, successful_task.transcript.code) == (5, 0)
        exit_code = crashing_task.wait_for_exit().code
    # Before Linux 6.15, the exit code is lost once another process has reaped the task.
    assert exit_code in ([7, UNKNOWN_EXIT_CODE] if signal_number == signal.SIGKILL else [7])
    if signal_number == signal.SIGTERM:
        wait_for_exit(server)


def test_lost_exit_code_is_zero_only_after_an_outcome(unpacked_worker, tmp_path, monkeypatch):
    for name in ("_read_zombie_status", "_read_reaped_status"):
        monkeypatch.setattr(ForkedProcessHandle, name, lambda _: None)
    server = unpacked_worker.warm_up_server()
    wait_code = SCRIPTS.wait_for_file(path=str(tmp_path / "go"))
    with (
        unpacked_worker.start_paused_task(wait_code) as successful_task,
        unpacked_worker.start_paused_task(wait_code + SCRIPTS.exit_without_cleanup(exit_code=7)) as crashing_task,
    ):
        server.kill()
        wait_for_exit(server)
        (tmp_path / "go").touch()
        assert successful_task.wait_for_exit().code == 0
        assert crashing_task.wait_for_exit().code == UNKNOWN_EXIT_CODE


def test_kill_is_detected_while_the_server_is_stopped(unpacked_worker):
    server = unpacked_worker.warm_up_server()
    with unpacked_worker.start_paused_task(SCRIPTS.sleep_one_minute()) as task:
        server.suspend()
        task.supervisor.kill_process()
        assert task.wait_for_exit().code == -signal.SIGKILL


def test_simultaneous_tasks_are_all_forked(unpacked_worker):
    unpacked_worker.warm_up_server()
    with ThreadPoolExecutor(16) as executor:
        transcripts = list(executor.map(unpacked_worker.run_task, [f"result = {index}" for index in range(16)]))
    assert [(transcript.result, transcript.was_warm) for transcript in transcripts] == [(i, True) for i in range(16)]


def test_script_edit_applies_to_the_next_task(unpacked_worker, tmp_path):
    unpacked_worker.set_variables(_DAGWIRE_PATHS=str(write_tree(tmp_path, {"helper.py": "VALUE = 1"})))
    unpacked_worker.warm_up_server()
    for value in (10, 200):
        write_tree(tmp_path, {"helper.py": f"VALUE = {value}"})
        assert unpacked_worker.run_warm_task(SCRIPTS.get_helper_value()).result == value


def test_server_is_not_dumpable(unpacked_worker, tmp_path):
    install_startup_code(unpacked_worker, tmp_path, SCRIPTS.record_dumpable_flag())
    unpacked_worker.warm_up_server()
    assert unpacked_worker.run_warm_task(SCRIPTS.get_dumpable_flags()).result == [False, False]


@pytest.mark.parametrize("unbuffered", ["", pytest.param("1", marks=pytest.mark.long)])
def test_fork_has_the_streams_and_variable_order_of_a_direct_start(unpacked_worker, monkeypatch, capfd, unbuffered):
    unpacked_worker.set_variables(AIRFLOW_CTX_TASK_ID="first", LAST="1", PYTHONUNBUFFERED=unbuffered)
    unpacked_worker.warm_up_server()
    code = SCRIPTS.describe_streams_and_variables()
    reader, logs = socket.socketpair()
    with reader, logs:  # with a log socket, a task inherits the output, which `capfd` has made a regular file
        monkeypatch.setattr(worker_module, "Supervisor", lambda *args, **kwargs: Supervisor(*args, logs, **kwargs))
        assert unpacked_worker.run_warm_task(code).result == unpacked_worker.run_task(code, cold=True).result


def test_finalization_skips_preloaded_modules_but_releases_the_tasks_objects(tmp_path):
    code = SCRIPTS.exit_after_preload(path=str(tmp_path / "file"))
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert (process.returncode, process.stdout, process.stderr) == (0, "exit handler\n", "")
    assert (tmp_path / "file").read_text() == "kept"


def test_server_holds_no_descriptor_of_its_host(unpacked_worker):
    reader, writer = os.pipe()
    os.set_inheritable(writer, True)
    unpacked_worker.warm_up_server()
    os.close(writer)
    os.set_blocking(reader, False)
    with open(reader, "rb", 0) as pipe:
        assert pipe.read() == b""


@pytest.mark.parametrize("cause", ["sigterm", "removal"])
def test_server_exits_and_leaves_no_socket(unpacked_worker, tmp_path, monkeypatch, cause):
    monkeypatch.setenv("DAGWIRE_CACHE", str(tmp_path))
    unpacked_worker.set_variables(DAGWIRE_SERVER_IDLE="600")
    server = unpacked_worker.warm_up_server()
    (socket_path,) = tmp_path.rglob("*.socket")
    if cause == "sigterm":
        server.terminate()
    else:
        shutil.rmtree(socket_path.parent)
    wait_for_exit(server)
    assert not socket_path.exists()


@pytest.mark.long
def test_idle_server_exits_only_when_no_task_runs(unpacked_worker):
    unpacked_worker.set_variables(DAGWIRE_SERVER_IDLE="1.5")
    server = unpacked_worker.warm_up_server()
    assert unpacked_worker.run_warm_task(SCRIPTS.get_parent_pid_after_sleep()).result == server.pid
    wait_for_exit(server)
    assert unpacked_worker.run_task().result == 1


@pytest.mark.long
@pytest.mark.parametrize("is_server_killed", [False, True])
def test_task_that_holds_the_gil_is_killed_with_its_daemon_after_its_host_dies(
    project_directory, tmp_path, request, is_server_killed
):
    marker = tmp_path / "blocked"
    daemon_code = Scripts(__file__.replace("servers", "orphans")).start_new_session()
    code = daemon_code + SCRIPTS.block_with_gil(path=str(marker))
    command = [sys.executable, "-c", SCRIPTS.run_worker(), project_directory / "app.py", code]
    variables = os.environ | {"DAGWIRE_STOP_GRACE": "0", "DAGWIRE_SERVER_IDLE": "3"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=request.config.rootpath, env=variables) as host:
        try:
            server, task = (psutil.Process(int(pid)) for pid in host.stdout.readline().split())
            wait_until("the task to block", marker.exists, 30, 0.01)
            (daemon,) = task.children()
            if is_server_killed:
                tag = str(orphans.get_task_tag(task.pid))
                server.kill()
                wait_until(
                    "the watchdog",
                    lambda: any(tag in (process.info["cmdline"] or []) for process in psutil.process_iter(["cmdline"])),
                    30,
                    0.1,
                )
        finally:
            host.kill()
    for process in (task, daemon, server):
        wait_for_exit(process)
