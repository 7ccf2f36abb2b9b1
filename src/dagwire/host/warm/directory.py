"""Finding the fork server that a task may use, and deciding whether to start one.

- The first task with a key only creates the lock file, so a pod that runs one task starts no server.
- No lock is awaited. A task that finds one held starts directly, and leaves the decision to a later task.
- A server starts only under the lock of its key and the lock of the salt file, which serializes the capacity check.
"""

import marshal
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from dagwire import limits
from dagwire.errors import UsageError
from dagwire.host.spawn import LaunchSpec
from dagwire.host.warm import server_files
from dagwire.host.warm.server_files import LOCK_SUFFIX, SERVERS_DIRECTORY, StartRecord
from dagwire.host.warm.server_key import compute_server_key, select_server_variables
from dagwire.launcher import launcher
from dagwire.runtime.forkserver.messages import ServerArguments, check_peer, get_socket_path

SALT_FILE = "salt"
_SALT_SIZE = 32
_STARTER_SCRIPT = os.path.join(os.path.dirname(__file__), "starter.py")
_STARTER_TIMEOUT_SECONDS = 5
_READY_TIMEOUT_SECONDS = 120
# After this many starts in quick succession, each start is delayed twice as long as the previous one.
_UNDELAYED_START_COUNT = 3
_MIN_RETRY_SECONDS, _MAX_RETRY_SECONDS = 5, 300
_HEALTHY_LIFETIME_SECONDS = 60
_MIN_KEY_EXPIRY_SECONDS = 600
_CLEANUP_INTERVAL_SECONDS = 60


class ServerSlot:
    """The files of the one server that may run `launch_spec`. Each method raises OSError if it fails."""

    def __init__(self, launch_spec: LaunchSpec) -> None:
        self._launch_spec = launch_spec
        self._has_connected = False
        self._directory, salt = _open_first_usable_directory()
        try:
            self._key = compute_server_key(launch_spec, salt)
        except OSError:
            self.close()
            raise

    def close(self) -> None:
        os.close(self._directory)

    def connect_to_server(self) -> socket.socket:
        """Return a connection to this user's server, and record the time of this use."""
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.setblocking(False)  # a full backlog raises
            connection.connect(get_socket_path(self._directory, self._key))
            connection.setblocking(True)
            check_peer(connection)
        except OSError as error:
            self._has_connected = isinstance(error, BlockingIOError)
            connection.close()
            raise
        self._has_connected = True
        with suppress(FileNotFoundError):
            os.utime(self._key + LOCK_SUFFIX, dir_fd=self._directory, follow_symlinks=False)
        return connection

    def request_server(self) -> str | None:
        """Start the server for later tasks, if one is due. Return why there is none, unless that is routine."""
        try:
            idle_seconds = limits.get_server_idle_seconds(self._launch_spec.environment)
        except UsageError as error:  # the task's process has started, and the server would exit with this error
            return str(error)
        expiry_seconds = max(idle_seconds, _MIN_KEY_EXPIRY_SECONDS)
        self._remove_expired_files(expiry_seconds)
        with suppress(FileExistsError), self._open_file(self._key + LOCK_SUFFIX, os.O_CREAT | os.O_EXCL):
            return None
        with self._open_file(self._key + LOCK_SUFFIX) as lock:
            is_expired = server_files.get_idle_seconds(lock) >= expiry_seconds
            os.utime(lock)
            if not server_files.try_lock_file(lock):
                return self._kill_unresponsive_server(lock)
            # A server would have exited between two tasks that are so far apart.
            if is_expired or not os.fstat(lock).st_nlink:
                return None
            return self._start_server_if_due(lock, idle_seconds)

    @contextmanager
    def _open_file(self, name: str, flags: int = 0) -> Iterator[int]:
        descriptor = server_files.open_file(self._directory, name, flags)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def _remove_expired_files(self, expiry_seconds: float) -> None:
        """Remove the files of keys unused for `expiry_seconds`. The salt's modification time limits how often."""
        with self._open_file(SALT_FILE) as salt_file:
            if abs(server_files.get_idle_seconds(salt_file)) < _CLEANUP_INTERVAL_SECONDS:
                return
            os.utime(salt_file)
        for key in server_files.list_keys(self._directory):
            with suppress(OSError):
                server_files.remove_unused_files(self._directory, key, expiry_seconds)

    def _kill_unresponsive_server(self, lock: int) -> str | None:
        """Kill the holder of `lock` if it is suspended or has exceeded its startup timeout. Return which it was."""
        from dagwire.host.warm.inventory import inspect_servers, kill_server

        record = server_files.read_record(lock)
        is_starting = record.group_id and not (record.reason or server_files.has_socket(self._directory, self._key))
        is_overdue = is_starting and time.monotonic() - record.attempt_time > _READY_TIMEOUT_SECONDS
        for server in inspect_servers(self._directory, [self._key]) if is_overdue or self._has_connected else []:
            if server.is_stopped:
                kill_server(server)
                return "the fork server was suspended, and has been killed"
            if is_overdue:
                kill_server(server)
                reason = f"the fork server was not accepting tasks {_READY_TIMEOUT_SECONDS} s after its start"
                server_files.write_record(lock, record._replace(attempt_time=time.monotonic(), reason=reason))
                return reason
        return record.reason or None

    def _start_server_if_due(self, lock: int, idle_seconds: float) -> str | None:
        """Start a server that inherits the held `lock`, unless a retry delay or a bound forbids it. Return why not.

        A server that lived for `idle_seconds`, its idle timeout, does not count as having failed.
        """
        record = server_files.read_record(lock)
        overdue_seconds = time.monotonic() - record.attempt_time - _get_retry_seconds(record)
        if overdue_seconds < 0:
            return record.reason or f"the fork server exited soon after each of its last {record.start_count} starts"
        from dagwire.host.warm.capacity import CapacityError, read_memory_status, select_servers_to_retire
        from dagwire.host.warm.inventory import inspect_servers, kill_server

        was_healthy = overdue_seconds >= min(_HEALTHY_LIFETIME_SECONDS, idle_seconds)
        start_count = 0 if was_healthy else record.start_count
        # First, so that no other process takes the previous server's group for the holder of the lock.
        server_files.write_record(lock, StartRecord(0, start_count))
        with self._open_file(SALT_FILE) as salt_file:
            if not server_files.try_lock_file(salt_file):
                return None
            servers = inspect_servers(self._directory, server_files.list_keys(self._directory))
            try:
                retired_servers = select_servers_to_retire(servers, read_memory_status())
            except (CapacityError, UsageError) as error:
                server_files.write_record(lock, StartRecord(time.monotonic(), start_count, 0, str(error)))
                return str(error)
            for server in retired_servers:
                kill_server(server)
            server_files.remove_socket(self._directory, self._key)
            self._start_server(lock, start_count + 1)
        return None

    def _start_server(self, lock: int, start_count: int) -> None:
        launch_spec = self._launch_spec
        assert launch_spec.server is not None
        arguments = ServerArguments(lock, self._directory, self._key, launch_spec.server.preload)
        command = [*map(os.fsencode, [*launch_spec.command, arguments.format_flag()])]
        variables = select_server_variables(launch_spec).items()
        environment = {os.fsencode(name): os.fsencode(value) for name, value in variables}
        with subprocess.Popen(
            [sys.executable, "-I", "-S", _STARTER_SCRIPT],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[lock, self._directory, *launch_spec.inherited_descriptors],
            start_new_session=True,
        ) as starter:
            server_files.write_record(lock, StartRecord(time.monotonic(), start_count, starter.pid))
            try:
                starter.communicate(marshal.dumps((command, environment)), _STARTER_TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                starter.kill()


def _get_retry_seconds(record: StartRecord) -> float:
    """Return the delay between the attempt in `record` and the next."""
    if record.reason:  # a server disabled itself, or else there was no capacity for one
        return _MAX_RETRY_SECONDS if record.group_id else _MIN_RETRY_SECONDS
    if record.start_count < _UNDELAYED_START_COUNT:
        return 0
    return min(_MIN_RETRY_SECONDS << min(record.start_count - _UNDELAYED_START_COUNT, 16), _MAX_RETRY_SECONDS)


def _open_first_usable_directory() -> tuple[int, bytes]:
    """Return the open `servers` directory of the first cache root where it is private and writable, and its salt."""
    for root in launcher.iterate_roots(False, []):
        with suppress(OSError), ExitStack() as exit_stack:
            with suppress(FileExistsError):
                os.mkdir(f"{root}/{SERVERS_DIRECTORY}", 0o700)
            exit_stack.callback(os.close, directory := server_files.open_servers_directory(root))
            salt = _ensure_salt(directory)
            exit_stack.pop_all()
            return directory, salt
    raise OSError("no cache directory is private and writable")


def _ensure_salt(directory: int) -> bytes:
    """Return the salt of `directory`, creating it if necessary. Concurrent creators append, so all read the first."""
    salt_file = server_files.open_file(directory, SALT_FILE, os.O_CREAT | os.O_APPEND)
    try:
        while len(salt := os.pread(salt_file, _SALT_SIZE, 0)) < _SALT_SIZE:
            os.write(salt_file, os.urandom(_SALT_SIZE))
        return salt
    finally:
        os.close(salt_file)
