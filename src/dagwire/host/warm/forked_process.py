"""The host's handle for a task process that a fork server has forked.

- Until `send_task`, the process has none of the task's sockets, so abandoning it is safe.
- A pidfd reports the exit, so a dead or stopped server cannot block the host.
- The process is the server's child. Its exit code comes from the server or the kernel, and is never guessed: if
  neither has it, it is UNKNOWN_EXIT_CODE.
- The server treats a closed connection as the host's death, so it stays open until the process has exited.
- If the server dies, a watchdog process takes over killing the task after the host's death.
"""

import fcntl
import os
import select
import signal
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec import msgpack

from dagwire import limits
from dagwire.host.spawn import UNKNOWN_EXIT_CODE, LaunchSpec, Sockets
from dagwire.runtime.cache.procfs import SERVER_NAME, read_process_file, read_stat_fields
from dagwire.runtime.forkserver.messages import ForkRequest, read_peer_ids
from dagwire.runtime.process import orphans
from dagwire.runtime.process.libc import open_pidfd

# A busy machine delays a direct start more than a fork, so only a hung server should reach this timeout.
_SERVER_TIMEOUT_SECONDS = 3.0
_POLL_SECONDS = 0.02
# `struct pidfd_info` starts with a mask, and has the wait status at offset 60. Linux 6.15 added the status.
_PIDFD_INFO = struct.Struct("=Q52xi")
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 0xC040FF0B, 8
# The subshell is not the host's child. Without a line on stdin before EOF, it sleeps and then runs its other arguments.
_WATCHDOG_SCRIPT = 'exec 3<&0; (read -r _ || { sleep "$1"; shift; exec "$@"; }) <&3 &'


class ForkedProcessHandle:
    """A Popen-like handle for a forked process."""

    def __init__(self, connection: socket.socket, on_cold_start: Callable[[str], None]) -> None:
        """Wait for the fork that the server makes for `connection`. Raise OSError if there is none.

        `on_cold_start` receives the reason if the fork execs the direct command.
        """
        self._connection, self._on_cold_start = connection, on_cold_start
        self._exit_code: int | None = None
        self._buffer = b""
        self._pidfd = -1
        self._watchdog_socket: socket.socket | None = None
        self.pid = 0
        try:
            self._server_pid, _ = read_peer_ids(connection)
            self._wait_for_server(lambda: self.pid or self._exit_code is not None)
            if not self.pid or self._exit_code is not None:
                self._replace_unresponsive_server()
                raise ConnectionError("the server forked nothing")
            self._pidfd = open_pidfd(self.pid)
        except BaseException:
            self._close_descriptors()
            raise

    def send_task(self, launch_spec: LaunchSpec, sockets: Sockets) -> None:
        """Send `launch_spec` and `sockets` to the process. Raise OSError only if it received no socket."""
        stdout, stderr = (
            (sockets.stdout.fileno() if sockets.stdout else 1),
            (sockets.stderr.fileno() if sockets.stderr else 2),
        )
        inherited = [sockets.logs.fileno(), *launch_spec.inherited_descriptors]
        request = ForkRequest(
            [*map(os.fsencode, launch_spec.command)],
            {os.fsencode(name): os.fsencode(value) for name, value in launch_spec.environment.items()},
            os.fsencode(launch_spec.path),
            [0, 1, 2, *inherited],
        )
        content = msgpack.encode(request)
        try:
            if self.poll() is not None:
                raise ConnectionError("the fork has exited")
            socket.send_fds(
                self._connection, [len(content).to_bytes(4)], [sockets.comm.fileno(), stdout, stderr, *inherited]
            )
        except BaseException:
            self._close_descriptors()
            raise
        with suppress(OSError):  # the process was killed, which its exit code will report
            self._connection.sendall(content)

    def poll(self) -> int | None:
        return self._poll_exit_code(0)

    def wait(self, timeout: float | None = None) -> int:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while (exit_code := self._poll_exit_code(max(0, min(deadline - time.monotonic(), 1)))) is None:
            if time.monotonic() >= deadline:
                raise subprocess.TimeoutExpired("a task", timeout or 0)
        return exit_code

    @property
    def _is_connected(self) -> bool:
        return self._connection.fileno() >= 0

    def _poll_exit_code(self, timeout: float) -> int | None:
        if self._exit_code is None:
            readable = _poll_readable([self._connection.fileno(), self._pidfd], timeout)
            if self._connection.fileno() in readable:
                self._read_status()
            if self._exit_code is None and self._pidfd in readable:
                self._exit_code = self._determine_exit_code()
            if self._exit_code is None and not (self._is_connected or self._watchdog_socket):
                self._start_watchdog()
        if self._exit_code is not None:
            self._close_descriptors()
        return self._exit_code

    def _start_watchdog(self) -> None:
        """Start a process that kills the task and its descendants a grace period after this host dies."""
        delay = str(int(limits.get_stop_grace_seconds() + orphans.KILL_AFTER_GRACE_SECONDS))
        command = [sys.executable, "-BIS", orphans.__file__, str(orphans.get_task_tag(self.pid))]
        with suppress(OSError):  # the task then depends on its own cancellation, as after a direct start
            self._watchdog_socket, watchdog_input = socket.socketpair()
            with watchdog_input:
                subprocess.call(
                    ["/bin/sh", "-c", _WATCHDOG_SCRIPT, orphans.WATCHDOG_NAME, delay, *command],
                    stdin=watchdog_input.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    start_new_session=True,
                )

    def _determine_exit_code(self) -> int:
        """Return the exit code of the exited process, from the kernel if possible, and otherwise from the server."""
        deadline = time.monotonic() + _SERVER_TIMEOUT_SECONDS
        while self._exit_code is None:
            is_reaped = not read_stat_fields(self.pid)
            for read_status in (self._read_zombie_status, self._read_reaped_status):
                if (status := read_status()) is not None:
                    return os.waitstatus_to_exitcode(status)
            if (is_reaped and not self._is_connected) or time.monotonic() > deadline:
                return UNKNOWN_EXIT_CODE
            # Only root can read the status of a zombie that is not dumpable, so the server or init must reap it.
            if _poll_readable([self._connection.fileno()], _POLL_SECONDS):
                self._read_status()
            elif self._is_server_stopped():
                with suppress(OSError):
                    self._replace_unresponsive_server()
        return self._exit_code

    def _read_zombie_status(self) -> int | None:
        """Return the wait status that /proc shows until the process is reaped.

        To a reader without permission, /proc shows 0 as both the status and `wchan`.
        """
        fields = read_stat_fields(self.pid)
        is_valid = fields[:1] in ([b"Z"], [b"X"]) and (fields[49], fields[32]) != (b"0", b"0")
        return int(fields[49]) if is_valid else None

    def _read_reaped_status(self) -> int | None:
        with suppress(OSError):
            result = fcntl.ioctl(self._pidfd, _PIDFD_GET_INFO, _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0))
            mask, status = _PIDFD_INFO.unpack(result)
            if mask & _PIDFD_INFO_EXIT:
                return int(status)
        return None

    def _wait_for_server(self, is_done: Callable[[], object]) -> None:
        """Read status lines until `is_done` returns true, or the server has disconnected, stopped or timed out."""
        deadline = time.monotonic() + _SERVER_TIMEOUT_SECONDS
        while self._is_connected and not is_done():
            if _poll_readable([self._connection.fileno()], _POLL_SECONDS):
                self._read_status()
            elif self._is_server_stopped() or time.monotonic() > deadline:
                return

    def _is_server_stopped(self) -> bool:
        return read_stat_fields(self._server_pid)[:1] in ([b"T"], [b"t"])

    def _replace_unresponsive_server(self) -> None:
        """End a stopped or hung server, so that later tasks do not wait for it, and another can start."""
        if self._is_connected and self._exit_code is None:
            # After SIGTERM, a stopped server still supervises its running tasks.
            for signal_number in (signal.SIGTERM, signal.SIGCONT) if self._is_server_stopped() else (signal.SIGKILL,):
                if read_process_file(self._server_pid, "comm") == SERVER_NAME:
                    os.kill(self._server_pid, signal_number)

    def _read_status(self) -> None:
        data = b""
        with suppress(ConnectionError):
            data = self._connection.recv(65536)
        *lines, self._buffer = (self._buffer + data).split(b"\n")
        for status, _, detail in (line.decode(errors="replace").partition(" ") for line in lines):
            if status == "pid":
                self.pid = int(detail)
            elif status == "exit":
                self._exit_code = int(detail)
            else:
                self._on_cold_start(detail)
        if not data:
            self._connection.close()

    def _close_descriptors(self) -> None:
        self._connection.close()
        if self._watchdog_socket:
            with self._watchdog_socket as watchdog_socket, suppress(OSError):
                self._watchdog_socket = None
                watchdog_socket.send(b"\n")
        pidfd, self._pidfd = self._pidfd, -1
        if pidfd >= 0:
            os.close(pidfd)


def _poll_readable(descriptors: list[int], timeout: float) -> list[int]:
    """Return the readable ones of `descriptors` within `timeout` seconds. A negative descriptor is ignored."""
    poller = select.poll()
    for descriptor in descriptors:
        if descriptor >= 0:
            poller.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in poller.poll(timeout * 1000)]
