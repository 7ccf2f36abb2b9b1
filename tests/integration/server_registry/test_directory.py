"""When a fork server is started, and who may use it. The servers here only hold their lock and listen."""

import fcntl
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress

import pytest

from dagwire.host.spawn import LaunchSpec, ServerSpec
from dagwire.host.warm import capacity, server_files
from dagwire.host.warm.directory import ServerSlot
from dagwire.host.warm.inventory import list_servers, stop_servers
from dagwire.launcher import launcher
from dagwire.runtime.cache import eviction
from dagwire.runtime.forkserver.messages import get_socket_path
from tests.support.scripts import Scripts

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="fork servers run only on Linux")
requires_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
SCRIPTS = Scripts(__file__)
NOBODY_ID = 65534


def wait_until(is_satisfied):
    deadline = time.monotonic() + 30
    while not is_satisfied():
        assert time.monotonic() < deadline
        time.sleep(0.005)


class ServerCache:
    """A cache root, and the tasks that look for a server in it."""

    def __init__(self, root, start_log):
        self.root, self.directory, self.start_log = root, root / "servers", start_log

    def build_spec(self, behavior="listens", **variables):
        command = [sys.executable, "-IS", "-c", SCRIPTS.serve_connections(), behavior, str(self.start_log)]
        return LaunchSpec(command, "app", variables, server=ServerSpec(behavior))

    def request_server(self, behavior="listens", **variables):
        with closing(ServerSlot(self.build_spec(behavior, **variables))) as slot:
            with suppress(OSError):
                slot.connect_to_server().close()
            return slot.request_server()

    def start_server(self, **variables):
        server_count = len(list_servers(self.root))
        self.request_server(**variables)
        self.request_server(**variables)
        wait_until(lambda: sum(server.is_ready for server in list_servers(self.root)) > server_count)

    def request_failing_server(self, behavior, **variables):
        reason = self.request_server(behavior, **variables)
        wait_until(lambda: not list_servers(self.root))
        return reason

    def count_starts(self):
        return len(self.start_log.read_text().splitlines())

    def advance_time(self, seconds):
        """Move every recorded time `seconds` into the past."""
        for path in self.directory.iterdir():
            modification_time = path.stat().st_mtime - seconds
            if path.suffix == ".lock" and path.stat().st_size:
                with path.open("r+b") as file:
                    record = server_files.read_record(file.fileno())
                    record = record._replace(attempt_time=record.attempt_time - seconds)
                    server_files.write_record(file.fileno(), record)
            os.utime(path, (modification_time, modification_time))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    root = tmp_path / ("é " * 60) / "cache"  # longer than a socket's address can be
    monkeypatch.setenv("DAGWIRE_CACHE", str(root))
    monkeypatch.delenv("DAGWIRE_SERVER_IDLE", raising=False)
    monkeypatch.setattr(launcher, "list_cache_roots", lambda: [str(root)])
    monkeypatch.setattr(capacity, "read_memory_status", lambda: capacity.MemoryStatus(2**34, 2**33))
    yield ServerCache(root, tmp_path / "starts")
    with suppress(PermissionError, NotADirectoryError):
        stop_servers(root)


def test_first_task_starts_no_server(cache):
    cache.request_server()
    assert list_servers(cache.root) == []


def test_task_long_after_the_previous_one_starts_no_server(cache):
    cache.request_server()
    cache.advance_time(601)
    (cache.directory / "salt").touch()  # no cleanup is due
    cache.request_server()
    assert list_servers(cache.root) == []


def test_simultaneous_tasks_start_one_server(cache):
    subprocess.run([sys.executable, "-c", SCRIPTS.request_concurrently(command=cache.build_spec().command)], check=True)
    wait_until(lambda: [server.is_ready for server in list_servers(cache.root)] == [True])
    assert cache.count_starts() == 1


def test_server_receives_no_task_variable(cache):
    cache.start_server(LC_ALL="C", _AIRFLOW__STARTUP_MSG="{}", AIRFLOW_CTX_TASK_ID="load")
    assert cache.start_log.read_text() == "['LC_ALL']\n"


def test_server_can_write_any_amount_to_streams_that_are_not_seekable(cache):
    cache.start_server(behavior="prints")
    assert [server.is_ready for server in list_servers(cache.root)] == [True]


def test_starting_a_server_leaves_no_child(cache):
    cache.start_server()
    (server,) = list_servers(cache.root)
    for pid in (server.group_id, server.pid):
        with pytest.raises(ChildProcessError):
            os.waitpid(pid, os.WNOHANG)


def test_stopping_servers_removes_their_files(cache):
    cache.start_server()
    stop_servers(cache.root)
    assert os.listdir(cache.directory) == ["salt"]


def test_reused_process_group_is_not_taken_for_a_server(cache):
    cache.request_server()
    with (
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as process,
        next(cache.directory.glob("*.lock")).open("r+b") as lock,
    ):
        fcntl.flock(lock, fcntl.LOCK_EX)
        server_files.write_record(lock.fileno(), server_files.StartRecord(time.monotonic() - 500, 1, process.pid))
        cache.request_server()
    assert process.returncode == 0


def test_servers_in_use_are_not_replaced(cache, monkeypatch):
    monkeypatch.setenv("DAGWIRE_MAX_SERVERS", "1")
    cache.start_server(TEAM="a")
    reasons = [cache.request_server(TEAM="b") for _ in range(3)]
    assert reasons == [None, *["1 fork servers are in use, and DAGWIRE_MAX_SERVERS is 1"] * 2]


def test_long_idle_server_is_replaced(cache, monkeypatch):
    monkeypatch.setenv("DAGWIRE_MAX_SERVERS", "1")
    cache.start_server(TEAM="a")
    (old_server,) = list_servers(cache.root)
    cache.advance_time(121)
    cache.request_server(TEAM="b")
    cache.request_server(TEAM="b")
    wait_until(lambda: [server.key == old_server.key for server in list_servers(cache.root)] == [False])


def test_connecting_resets_the_idle_time(cache):
    cache.start_server()
    cache.advance_time(500)
    with closing(ServerSlot(cache.build_spec())) as slot:
        slot.connect_to_server().close()
    assert list_servers(cache.root)[0].idle_seconds < 500


def test_server_that_keeps_exiting_is_restarted_after_a_delay(cache, monkeypatch):
    monkeypatch.setattr("dagwire.host.warm.directory._MIN_RETRY_SECONDS", 100)
    reasons = [cache.request_failing_server("exits") for _ in range(6)]
    assert reasons[-1] == "the fork server exited soon after each of its last 3 starts"
    cache.advance_time(100)
    cache.request_failing_server("exits")
    cache.advance_time(100)
    cache.request_failing_server("exits")
    assert cache.count_starts() == 4


def test_exit_after_the_idle_timeout_is_not_a_failure(cache):
    reasons = [cache.request_failing_server("exits", DAGWIRE_SERVER_IDLE="0.000001") for _ in range(5)]
    assert reasons == [None] * 5


def test_invalid_setting_is_the_reason_for_a_cold_start(cache, monkeypatch):
    monkeypatch.setenv("DAGWIRE_MAX_SERVERS", "many")
    cache.request_server()
    assert cache.request_server() == "DAGWIRE_MAX_SERVERS is 'many'; set it to a plain number, such as 8"


def test_disabled_server_is_retried_later(cache):
    reasons = [cache.request_failing_server("disables") for _ in range(4)]
    assert reasons == [None, None, *["the library keeps a file open"] * 2]
    cache.advance_time(300)
    cache.request_failing_server("disables")
    assert cache.count_starts() == 2


def test_server_that_never_listens_is_killed(cache):
    cache.request_server("hangs")
    cache.request_server("hangs")
    wait_until(cache.start_log.exists)
    cache.advance_time(121)
    reasons = [cache.request_failing_server("hangs") for _ in range(2)]
    assert reasons == ["the fork server was not accepting tasks 120 s after its start"] * 2


def test_suspended_server_is_killed(cache):
    cache.start_server()
    os.kill(list_servers(cache.root)[0].pid, signal.SIGSTOP)
    wait_until(lambda: list_servers(cache.root)[0].is_stopped)
    assert cache.request_failing_server("listens") == "the fork server was suspended, and has been killed"


def test_files_of_expired_keys_are_removed(cache):
    cache.start_server()
    for index in range(5):
        cache.request_server(TOKEN=str(index))
    (cache.directory / "other-container.lock").touch()
    (cache.directory / "other-container.socket").touch()
    cache.advance_time(601)
    cache.request_server(TOKEN="new")
    assert sorted(path.suffix for path in cache.directory.iterdir()) == ["", ".lock", ".lock", ".socket"]


def test_eviction_ignores_the_servers_directory(cache):
    cache.start_server()
    cache.advance_time(10**8)
    eviction.remove_expired_entries(str(cache.root))
    assert [server.is_ready for server in list_servers(cache.root)] == [True]


def test_each_cache_has_its_own_salt(cache):
    cache.request_server()
    (cache.directory / "salt").unlink()
    cache.request_server()
    assert len(list(cache.directory.glob("*.lock"))) == 2


@pytest.mark.parametrize("defect", ["symlink", "mode", pytest.param("owner", marks=requires_root)])
def test_directory_that_another_user_may_control_is_refused(cache, tmp_path, defect):
    cache.root.mkdir(0o700, parents=True)
    if defect == "symlink":
        (tmp_path / "target").mkdir(0o700)
        cache.directory.symlink_to(tmp_path / "target")
    else:
        cache.directory.mkdir()
        cache.directory.chmod(0o701 if defect == "mode" else 0o700)
    if defect == "owner":
        os.chown(cache.directory, NOBODY_ID, NOBODY_ID)
    with pytest.raises(OSError, match="no cache directory is private and writable"):
        ServerSlot(cache.build_spec())


def test_next_cache_root_is_used_if_the_first_is_unusable(cache, tmp_path, monkeypatch):
    (tmp_path / "first").mkdir(0o700)
    (tmp_path / "first/servers").touch()
    monkeypatch.setattr(launcher, "list_cache_roots", lambda: [str(tmp_path / "first"), str(cache.root)])
    cache.request_server()
    assert len(list(cache.directory.glob("*.lock"))) == 1


@requires_root
def test_listener_of_another_user_is_refused(cache):
    cache.request_server()
    key = next(cache.directory.glob("*.lock")).stem
    with socket.socket(socket.AF_UNIX) as listener, closing(ServerSlot(cache.build_spec())) as slot:
        directory = os.open(cache.directory, os.O_RDONLY)
        listener.bind(get_socket_path(directory, key))
        os.close(directory)
        os.seteuid(NOBODY_ID)
        try:
            listener.listen()  # records the peer's credentials
        finally:
            os.seteuid(0)
        with pytest.raises(PermissionError, match=f"user id {NOBODY_ID}"):
            slot.connect_to_server()
