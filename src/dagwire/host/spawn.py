"""Starting a bundle's process on four sockets."""

import socket
import subprocess
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

# The exit code of a fork whose server died, if the kernel did not keep the real one. No process can exit with it.
UNKNOWN_EXIT_CODE = 256


class ServerSpec(NamedTuple):
    """What a fork server must hold to start a process."""

    identity: str
    """The interpreter, the runtime and the installed packages."""
    preload: tuple[str, ...] = ()
    """The modules that the server imports."""
    is_preload_explicit: bool = False
    """Whether the user listed the modules."""


class LaunchSpec(NamedTuple):
    """The command and environment that start a bundle. An `interactive` process keeps the terminal, for a debugger."""

    command: Sequence[str]
    path: str
    environment: Mapping[str, str]
    interactive: bool = False
    build: str | None = None
    """The build's identity. None for an older bundle, which does not support a socket on fd 0."""
    leases: tuple[int, ...] = ()
    descriptor: int | None = None
    """The open bundle file that `command` reads."""
    descriptor_owner: object = None
    """The object that closes `descriptor` when it is garbage-collected."""
    server: ServerSpec | None = None
    """None if the process cannot be forked from a server."""

    @property
    def cold_start_level(self) -> str:
        """The log level of the reason for a cold start: a warning only if the user asked for preloading."""
        return "warning" if self.server and self.server.is_preload_explicit else "info"

    @property
    def inherited_descriptors(self) -> tuple[int, ...]:
        return self.leases if self.descriptor is None else (*self.leases, self.descriptor)


class Sockets(NamedTuple):
    """One endpoint of each socket pair. If `stdout` and `stderr` are None, the process inherits the host's."""

    comm: socket.socket
    logs: socket.socket
    stdout: socket.socket | None = None
    stderr: socket.socket | None = None

    def close(self) -> None:
        for endpoint in filter(None, self):
            endpoint.close()


class ChildProcess(Protocol):
    """The subset of Popen that a supervisor uses."""

    pid: int

    def poll(self) -> int | None: ...
    def wait(self, timeout: float | None = None) -> int: ...


def resolve_exit_code(exit_code: int, has_outcome: bool) -> int:
    """Return `exit_code`, or 0 if it is unknown and the process has reported its outcome, as `has_outcome` says."""
    return 0 if exit_code == UNKNOWN_EXIT_CODE and has_outcome else exit_code


def create_socket_pairs() -> tuple[Sockets, Sockets]:
    """Create the parent's and the child's sockets. Unlike TCP ports, they are inaccessible to other users."""
    parent_sockets, child_sockets = zip(*(socket.socketpair() for _ in Sockets._fields), strict=True)
    return Sockets(*parent_sockets), Sockets(*child_sockets)


def spawn_process(launch_spec: LaunchSpec, sockets: Sockets) -> ChildProcess:
    is_on_stdin = launch_spec.build is not None and not launch_spec.interactive
    descriptors = {"logs": sockets.logs.fileno()} | ({} if is_on_stdin else {"comm": sockets.comm.fileno()})
    return subprocess.Popen(
        [*launch_spec.command, *(f"--{name}=fd:{descriptor}" for name, descriptor in descriptors.items())],
        stdin=sockets.comm.fileno() if is_on_stdin else None if launch_spec.interactive else subprocess.DEVNULL,
        stdout=sockets.stdout.fileno() if sockets.stdout else None,
        stderr=sockets.stderr.fileno() if sockets.stderr else None,
        env=launch_spec.environment,
        pass_fds=(*descriptors.values(), *launch_spec.inherited_descriptors),
        start_new_session=not launch_spec.interactive,
    )
