"""Writers of the task log's lines to a socket or to stderr."""

import os
import select
import socket
import sys
from collections.abc import Callable

_MAX_BACKLOG_BYTES = 2**17  # about what a stock task's socket holds
_SO_MAX_PACING_RATE, _TCP_NOTSENT_LOWAT = 47, 25  # portable builds of Python lack these names
_UNPACED_SEGMENTS = 10  # Linux paces a connection only after this many
_CLOSE_DELAY_SECONDS = 0.025


class LogWriter:
    """A writer to a destination with a small buffer, which needs no draining."""

    def __init__(self, send: Callable[[bytes], object]) -> None:
        self.send = send

    def wait_until_drained(self, timeout: float) -> bool:
        """Wait up to `timeout` seconds, and return whether the reader has received nearly all lines."""
        return True

    def send_final_line(self, line: bytes) -> None:
        """Discard `line`, whose only purpose is to delay the close of a TCP socket on Linux."""


class _TcpWriter(LogWriter):
    """A log writer for a Linux TCP socket, whose send buffer must be drained before the process exits.

    That buffer can hold megabytes, and Airflow discards data that is still unread 60 s after the exit.
    """

    def __init__(self, connection: socket.socket) -> None:
        super().__init__(connection.sendall)
        self._connection = connection

    def wait_until_drained(self, timeout: float) -> bool:
        try:
            return self._wait_for_backlog_below(_MAX_BACKLOG_BYTES, timeout)
        except (OSError, ValueError):  # the task closed it, or a sandbox lacks the option
            return True

    def send_final_line(self, line: bytes) -> None:
        """Send `line` with pacing, so that the kernel delays the socket's close until the process has exited.

        Airflow polls for a task's exit when one of its sockets closes. If the last one closes an instant before the
        exit is visible, as it often does on a busy worker, Airflow holds the worker's slot for 5 s more.
        """
        if not self._wait_for_backlog_below(1, 0):  # pacing would throttle the unsent data
            return
        for index in range(_UNPACED_SEGMENTS):
            self.send(line[index : index + 1])
        line = line[_UNPACED_SEGMENTS:]
        self._connection.setsockopt(socket.SOL_SOCKET, _SO_MAX_PACING_RATE, int(len(line) / _CLOSE_DELAY_SECONDS))
        self.send(line)

    def _wait_for_backlog_below(self, size: int, timeout: float) -> bool:
        self._connection.setsockopt(socket.IPPROTO_TCP, _TCP_NOTSENT_LOWAT, size)
        _, writable, _ = select.select([], [self._connection], [], timeout)
        self._connection.setsockopt(socket.IPPROTO_TCP, _TCP_NOTSENT_LOWAT, 0)
        return bool(writable)


def create_writer(connection: socket.socket | None) -> LogWriter:
    """Return a writer to `connection`, or to stderr if it is None."""
    if connection is not None:
        is_linux_tcp = sys.platform == "linux" and connection.family != socket.AF_UNIX
        return _TcpWriter(connection) if is_linux_tcp else LogWriter(connection.sendall)
    stream = open(os.dup(2), "wb")  # noqa: SIM115 - it lives as long as the process

    def write_line(line: bytes) -> None:
        stream.write(line)
        stream.flush()

    return LogWriter(write_line)
