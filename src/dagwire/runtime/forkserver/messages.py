"""What a host and a fork server exchange. protocol/README.md describes the sequence."""

import os
import socket
import sys

import msgspec

# The variables that differ for each task. They are not part of a server's key, and only its forks receive them.
TASK_VARIABLE_PREFIXES = (
    "AIRFLOW_CTX_",
    "airflow.ctx.",  # a name from the `get_airflow_context_vars` policy that already has the prefix above
    "_AIRFLOW_PARSING_CONTEXT_",
    "_AIRFLOW__STARTUP_MSG",  # under `run_as_user`
    "__AIRFLOW_SUPERVISOR_FD",
    "TRACEPARENT",
    "TRACESTATE",
)
_FLAG = "--serve=fd:"


class ServerArguments:
    """The last argument of a server's command: its lock, its directory's descriptor, its key and what it preloads."""

    def __init__(self, lock: int, directory: int, key: str, preload: tuple[str, ...]) -> None:
        self.lock, self.directory, self.key, self.preload = lock, directory, key, preload

    @classmethod
    def parse_flag(cls, flag: str) -> "ServerArguments":
        lock, directory, key, *preload = flag.removeprefix(_FLAG).split(",")
        return cls(int(lock), int(directory), key, tuple(preload))

    def format_flag(self) -> str:
        return _FLAG + ",".join([str(self.lock), str(self.directory), self.key, *self.preload])


class ForkRequest(msgspec.Struct, array_like=True):
    """A direct start, as a fork receives it."""

    command: list[bytes]
    environment: dict[bytes, bytes]
    path: bytes
    descriptor_numbers: list[int]
    """The number that each passed descriptor has in a direct start: 0 to 2, the log socket, then the inherited ones."""


def get_socket_path(directory: int, key: str) -> str:
    """Return a path for the socket of `key` in the open `directory`. The real path may exceed 107 bytes."""
    return f"/proc/self/fd/{directory}/{key}.socket"


def read_peer_ids(connection: socket.socket) -> tuple[int, int]:
    """Return the process id and the user id of the peer of `connection`."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return int.from_bytes(credentials[:4], sys.byteorder), int.from_bytes(credentials[4:8], sys.byteorder)


def check_peer(connection: socket.socket) -> None:
    """Raise PermissionError unless the peer of `connection` has this process's user id."""
    _, user_id = read_peer_ids(connection)
    if user_id != os.geteuid():
        raise PermissionError(f"the socket's peer has user id {user_id}")
