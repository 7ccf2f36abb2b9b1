"""A fork server's start and loop. protocol/README.md describes its messages."""

import gc
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import Any, NoReturn

from msgspec import msgpack

from dagwire import limits
from dagwire.protocol.outcomes import SucceedTask
from dagwire.protocol.startup import FirstFrameHeader, HostDetails, StartupDetails
from dagwire.runtime.cache.procfs import SERVER_NAME, set_process_name
from dagwire.runtime.forkserver.messages import ForkRequest, ServerArguments, check_peer, get_socket_path
from dagwire.runtime.forkserver.vetting.process_state import list_open_files
from dagwire.runtime.process import libc, orphans
from dagwire.runtime.process.shutdown import flush_files

# Modules that most tasks import lazily. The client is omitted, since it would add 0.4 MB to each idle server.
_LAZY_MODULES = (
    "authoring.dag authoring.decorator_types runtime.api.calls.secrets runtime.api.accessors "
    "runtime.task.arguments runtime.task.results values.introspection.records values.introspection.type_info "
    "values.introspection.stub_binding runtime.task.operator_handler"
)
_DECODED_TYPES = (ForkRequest, FirstFrameHeader, HostDetails, StartupDetails, SucceedTask)
_HANDLED_SIGNALS = (signal.SIGCHLD, signal.SIGTERM)
# The interval at which the server checks its deadlines, and that its socket still exists.
_CHECK_INTERVAL_SECONDS = 1.0
_STARTUP_CODE = "a .pth file or sitecustomize"


class ForkServer:
    """A process that has imported dagwire's runtime and no project code, and forks for each task."""

    def __init__(self, flag: str, save_bytecode: Callable[[], None] = lambda: None) -> None:
        """Detach this process, and import the modules that tasks need. `flag` is that of ServerArguments."""
        self._arguments = ServerArguments.parse_flag(flag)
        self.preload = self._arguments.preload
        if len(os.listdir("/proc/self/task")) > 1:  # checked first, since detaching would end the threads
            self.disable_server(f"{_STARTUP_CODE} starts threads, which a fork would lose")
        self._original_name = set_process_name(SERVER_NAME)
        if os.fork():
            os._exit(0)
        _redirect_streams_to_null()
        self._startup_files = list_open_files()
        self._was_dumpable = False
        with suppress(OSError):  # each task logs this failure
            self._was_dumpable = libc.is_dumpable()
            libc.set_dumpable(False)
        self._cold_start_modules = set(sys.modules)
        self._preimported_modules: set[str] = set()
        self._listed_module_count = 0
        # Compiling allocates memory that Python never returns, so a child process writes the bytecode first.
        if not (compiler_pid := os.fork()):
            try:
                _import_lazy_modules()
                save_bytecode()
            finally:
                os._exit(0)
        with suppress(ChildProcessError):  # the worker ignores SIGCHLD
            os.waitpid(compiler_pid, 0)
        _import_lazy_modules()
        for message_type in _DECODED_TYPES:
            msgpack.Decoder(message_type)  # msgspec caches each analysis on the class, so no fork repeats it

    def get_preimported_modules(self) -> set[str]:
        """Return the top-level modules that only the server imports, which project modules could otherwise shadow."""
        # `sys.modules` is in import order, so a fork reads only the names that follow those listed by the server.
        new_names = islice(reversed(sys.modules), max(0, len(sys.modules) - self._listed_module_count))
        return self._preimported_modules | {
            name for name in new_names if "." not in name and name not in self._cold_start_modules
        }

    def disable_server(self, reason: str) -> NoReturn:
        """Write `reason` to the lock file, where hosts read it, and exit."""
        os.write(self._arguments.lock, " ".join(reason.split()).encode(errors="replace"))
        os._exit(0)

    def serve_until_fork(self, is_current: Callable[[], bool] = lambda: True) -> socket.socket:
        """Fork for each connection while `is_current()` is true. Return only in a fork, with its connection.

        The caller must have closed the leases and the bundle that this process inherited.
        """
        own_descriptors = (self._arguments.lock, self._arguments.directory)
        if any(descriptor not in own_descriptors for descriptor, _ in self._startup_files & list_open_files()):
            self.disable_server(f"{_STARTUP_CODE} opens a socket or file, which tasks would share")
        flush_files(sys.stdout, sys.stderr)  # otherwise each fork would write the buffered text
        _reset_temporary_directory()
        self._preimported_modules, self._listed_module_count = self.get_preimported_modules(), len(sys.modules)
        gc.freeze()  # otherwise the collector would copy every page into each task
        connection = _ServerLoop(self._arguments, is_current).run_until_fork()
        if self._was_dumpable:
            libc.set_dumpable(True)
        with suppress(OSError):
            set_process_name(self._original_name)
        return connection


class _RunningFork:
    """A fork that the server has not reaped, so its pid cannot be reused."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.kill_time = float("inf")
        self.tag: int | None = None
        """The tag of the fork's descendants, once its host has died."""


class _ServerLoop:
    def __init__(self, arguments: ServerArguments, is_current: Callable[[], bool]) -> None:
        self._arguments, self._is_current = arguments, is_current
        self._idle_seconds = limits.get_server_idle_seconds()
        self._kill_delay_seconds = limits.get_stop_grace_seconds() + orphans.KILL_AFTER_GRACE_SECONDS
        self._forks: dict[int, _RunningFork] = {}
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()
        self._wakeup_writer.setblocking(False)
        signal.set_wakeup_fd(self._wakeup_writer.fileno(), warn_on_full_buffer=False)
        self._original_handlers = {number: signal.signal(number, lambda *_: None) for number in _HANDLED_SIGNALS}
        self._original_mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, _HANDLED_SIGNALS)
        self._socket_path = get_socket_path(arguments.directory, arguments.key)
        with suppress(FileNotFoundError):
            os.unlink(self._socket_path)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(self._socket_path)
        self._socket_status = os.stat(self._socket_path)
        self._listener.listen(socket.SOMAXCONN)
        self._is_accepting = True
        self._poller = select.poll()
        for connection in (self._listener, self._wakeup_reader):
            self._poller.register(connection, select.POLLIN)

    def run_until_fork(self) -> socket.socket:
        """Serve connections, and return one in the process forked for it. The server itself exits."""
        idle_deadline = time.monotonic() + self._idle_seconds
        while self._is_accepting or self._forks:
            events = dict(self._poller.poll(_CHECK_INTERVAL_SECONDS * 1000))
            if self._forks or self._listener.fileno() in events:
                idle_deadline = time.monotonic() + self._idle_seconds
            signal_numbers = self._wakeup_reader.recv(4096) if self._wakeup_reader.fileno() in events else b""
            self._reap_forks()
            self._kill_abandoned_forks(events)
            if not self._is_accepting:
                continue
            if signal.SIGTERM in signal_numbers or time.monotonic() > idle_deadline or not self._has_socket_file():
                self._stop_accepting()
            elif self._listener.fileno() in events and (fork_connection := self._fork_for_connection()):
                return fork_connection
        os._exit(0)

    def _has_socket_file(self) -> bool:
        try:
            return os.path.samestat(os.stat(self._socket_path), self._socket_status)
        except OSError:
            return False

    def _stop_accepting(self) -> None:
        """Remove the socket and release the lock. Hosts that are in the backlog see a reset, and start directly."""
        self._is_accepting = False
        if self._has_socket_file():
            with suppress(OSError):
                os.unlink(self._socket_path)
        self._poller.unregister(self._listener)
        self._close_server_files()

    def _close_server_files(self) -> None:
        self._listener.close()
        os.close(self._arguments.lock)
        os.close(self._arguments.directory)

    def _fork_for_connection(self) -> socket.socket | None:
        """Accept a connection and fork. Return the connection in the fork, and None in the server."""
        connection = None
        # A signal that arrives before the fork has restored its handlers would be written to the server's wakeup fd.
        signal.pthread_sigmask(signal.SIG_BLOCK, _HANDLED_SIGNALS)
        pid = None
        try:
            if self._is_current():
                connection, _ = self._listener.accept()
                check_peer(connection)
                pid = os.fork()
            else:
                self._stop_accepting()
        except (OSError, MemoryError) as error:
            if not (connection and isinstance(error, PermissionError)):  # descriptors, processes or memory ran out
                self._stop_accepting()
        if pid == 0:
            self._discard_server_state()
            return connection
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _HANDLED_SIGNALS)
        if connection and pid:
            self._forks[pid] = _RunningFork(connection)
            self._poller.register(connection, select.POLLRDHUP)
        elif connection:
            connection.close()
        return None

    def _discard_server_state(self) -> None:
        """Close the server's descriptors in a fork, and restore the original signal handlers and mask."""
        signal.set_wakeup_fd(-1)
        for signal_number, handler in self._original_handlers.items():
            signal.signal(signal_number, signal.SIG_DFL if handler is None else handler)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._original_mask)
        self._close_server_files()
        for connection in (self._wakeup_reader, self._wakeup_writer, *(f.connection for f in self._forks.values())):
            connection.close()

    def _reap_forks(self) -> None:
        """Report the exit code of each fork that has exited. If its host has died, clean up as the host would."""
        for pid, fork in list(self._forks.items()):
            exited_pid, status = os.waitpid(pid, os.WNOHANG)
            if not exited_pid:
                continue
            del self._forks[pid]
            with suppress(KeyError):  # the host has died
                self._poller.unregister(fork.connection)
            with fork.connection, suppress(OSError):
                fork.connection.send(b"exit %d\n" % os.waitstatus_to_exitcode(status), socket.MSG_DONTWAIT)
            if status and fork.tag is not None:
                orphans.send_signal([-pid], signal.SIGKILL)
                orphans.kill_orphans(fork.tag)

    def _kill_abandoned_forks(self, events: dict[int, int]) -> None:
        """Start the grace period of each fork whose connection has an event in `events`, and enforce it.

        The task sees its host's death too, and cancels itself, unless native code holds the GIL.
        """
        for pid, fork in self._forks.items():
            if fork.connection.fileno() in events:
                self._poller.unregister(fork.connection)
                fork.tag, fork.kill_time = orphans.get_task_tag(pid), time.monotonic() + self._kill_delay_seconds
            elif time.monotonic() > fork.kill_time:
                orphans.send_signal([pid], signal.SIGKILL)


def _import_lazy_modules() -> None:
    __import__("array")  # `socket.recv_fds` would load this shared library in each fork
    for name in _LAZY_MODULES.split():
        __import__(f"dagwire.{name}")


def _redirect_streams_to_null() -> None:
    null_descriptor = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        os.dup2(null_descriptor, descriptor)
    os.close(null_descriptor)


def _reset_temporary_directory() -> None:
    """Discard the default directory that `tempfile` has cached, which may be unusable by the time of a task."""
    tempfile: Any = sys.modules.get("tempfile")
    if tempfile and tempfile.tempdir in tempfile._candidate_tempdir_list():
        tempfile.tempdir = None
