"""Supervision of one try under dagwire's coordinator: the bundle process, its relay, and crash handling."""

import os
import signal
import socket
import subprocess
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from typing import Any

import msgspec

from dagwire.airflow import configuration
from dagwire.airflow.adapter import supervisor
from dagwire.airflow.adapter.supervisor import BundleActivitySubprocess, TaskLaunchError, TaskProcessTracker
from dagwire.airflow.relay.interrupts import INTERRUPT_SIGNAL
from dagwire.errors import DagError
from dagwire.host.bundle_file import BundleFile
from dagwire.host.preload_table import TaskReference
from dagwire.host.spawn import ChildProcess, Sockets, create_socket_pairs, resolve_exit_code, spawn_process
from dagwire.host.supervisor import describe_exit_code
from dagwire.host.warm.client import start_process
from dagwire.protocol.startup import HOST_VARIABLE, HostDetails
from dagwire.runtime.process import orphans
from dagwire.runtime.task.isolation import BLOCKED_DATABASE_VARIABLES

# The exit status is available shortly after the sockets close. Airflow would not poll again for 5 s.
_EXIT_SECONDS, _EXIT_WITH_CHILDREN_SECONDS = 1.0, 0.05


def run_task(bundle_file: BundleFile, task_arguments: dict[str, Any]) -> tuple[int, str]:
    """Return the task's exit code and final state. `task_arguments` are the arguments of `execute_task`."""
    with ExitStack() as exit_stack, supervisor.handle_warm_shutdown():
        return _CoordinatedTask(bundle_file, task_arguments, exit_stack).supervise_task()


def build_host_variable(exit_description: str | None = None) -> dict[str, str]:
    """Return the environment variable for the host details. `exit_description` describes an earlier crash."""
    details = msgspec.structs.replace(load_host_details(), lost=exit_description)
    return {HOST_VARIABLE: msgspec.json.encode(details).decode()}


@cache
def load_host_details() -> HostDetails:
    try:
        loop_error = configuration.diagnose_loop_support()
    except Exception as error:  # importing the deployment's backend may raise anything
        raise TaskLaunchError(f"[core] xcom_backend cannot be loaded: {error}", retryable=False) from error
    return HostDetails(configuration.resolve_settings(), relays=configuration.has_backends(), loop_problem=loop_error)


class _CoordinatedTask:
    def __init__(self, bundle_file: BundleFile, task_arguments: dict[str, Any], exit_stack: ExitStack) -> None:
        self._bundle_file = bundle_file
        self._task_arguments = task_arguments
        self._exit_stack = exit_stack
        self._children: list[ChildProcess] = []
        """The supervised process, followed by its relay if there is one."""
        self._log_messages: list[tuple[str, str]] = []
        """The level and text of each message for the task's log."""
        self._is_awaiting_relay = False
        self._process_tag: int | None = None
        exit_stack.callback(self._kill_children)

    def supervise_task(self) -> tuple[int, str]:
        bundle_file = self._bundle_file
        try:
            sockets = self._start_bundle()
            # Verification overlaps with start-up. The bundle loads no user code before the first frame.
            bundle_file.verify_checksums()
            version = supervisor.resolve_schema_version(bundle_file.schema_version)
        except DagError as error:
            raise TaskLaunchError(f"The bundle {error}") from error
        except OSError as error:
            raise TaskLaunchError(f"The bundle {bundle_file.path} cannot be started: {error}") from error
        tracker = TaskProcessTracker(self._children[0].pid, self._send_signal, self._wait_for_exit)
        activity = BundleActivitySubprocess.create_for_process(tracker, sockets, version, self._task_arguments)
        self._activity, activity.after_exit = activity, self._handle_exit
        activity.start_task(**self._task_arguments)
        return activity.wait(), activity.final_state

    def _handle_exit(self) -> None:
        """Run the callbacks of a process that exited without an outcome, send the e-mail, and log the messages."""
        activity = self._activity
        if (exit_code := activity.unreported_exit_code) is not None:
            hint = ", possibly out of memory" if exit_code == -signal.SIGKILL else ""
            with suppress(OSError):
                activity.supervise_next_process(self._start_bundle(describe_exit_code(exit_code) + hint))
        if (mail := activity.mail) and not activity.is_terminated_by_server:
            from dagwire.airflow.coordination.relay_process import send_mail

            def start_mailer(sockets: Sockets) -> list[ChildProcess]:
                return [self._start_runner(sockets, send_mail, mail, activity.final_state)]

            activity.supervise_next_process(self._start_children(start_mailer))
        for level, text in self._log_messages:
            getattr(activity.process_log, level)(text, logger="dagwire")

    def _start_bundle(self, exit_description: str | None = None) -> Sockets:
        environment = os.environ | BLOCKED_DATABASE_VARIABLES | build_host_variable(exit_description)
        ti = self._task_arguments["what"]
        launch_spec = self._bundle_file.build_launch_spec(environment, TaskReference(ti.dag_id, ti.task_id))

        def launch_bundle(sockets: Sockets) -> ChildProcess:
            if exit_description:
                return spawn_process(launch_spec, sockets)
            level = launch_spec.cold_start_level
            return start_process(launch_spec, sockets, lambda text: self._log_messages.append((level, text)))

        def start_processes(child_sockets: Sockets) -> list[ChildProcess]:
            if not load_host_details().relays:
                return [launch_bundle(child_sockets)]
            relay_socket, bundle_socket = socket.socketpair()
            with relay_socket:
                with bundle_socket:
                    self._children = [launch_bundle(child_sockets._replace(comm=bundle_socket))]
                # The first import is slow, so it overlaps with the bundle's start-up.
                from dagwire.airflow.coordination.relay_process import run_relay

                return [*self._children, self._start_runner(child_sockets, run_relay, relay_socket)]

        return self._start_children(start_processes)

    def _start_children(self, start_processes: Callable[[Sockets], list[ChildProcess]]) -> Sockets:
        self._parent_sockets, child_sockets = create_socket_pairs()
        self._exit_stack.callback(self._parent_sockets.close)
        try:
            self._children = start_processes(child_sockets)
            self._process_tag = orphans.get_task_tag(self._children[0].pid)
        finally:
            child_sockets.close()
        return self._parent_sockets

    def _start_runner(self, child_sockets: Sockets, target: Callable[..., None], *args: Any) -> ChildProcess:
        from dagwire.airflow.coordination.relay_process import ForkedRunner, spawn_runner

        if supervisor.uses_new_interpreter():
            return spawn_runner(child_sockets, target, *args)
        return ForkedRunner(child_sockets, self._parent_sockets.close, lambda: target(*args))

    def _send_signal(self, signal_number: int) -> None:
        """Signal the first process that is still running: a relay outlives its bundle while clearing state."""
        for child in self._children[1:] if self._is_awaiting_relay else self._children[:1]:
            _signal_group(child, signal_number)
        for relay in self._children[1:]:  # the relay may be blocked in a backend call
            _signal_group(relay, INTERRUPT_SIGNAL)

    def _wait_for_exit(self, timeout: float) -> int:
        socket_names = self._activity.open_socket_names
        if "requests" not in socket_names:
            timeout = _EXIT_WITH_CHILDREN_SECONDS if socket_names else _EXIT_SECONDS
        exit_code = resolve_exit_code(self._children[0].wait(timeout), self._activity.has_outcome)
        has_crashed = exit_code != 0 or not self._activity.has_outcome
        if has_crashed and (message := orphans.kill_orphans(self._process_tag)):
            self._log_messages.append(("warning", message))
        if len(self._children) > 1 and self._activity.needs_state_cleanup:
            # The relay starts the cleanup when the bundle's socket closes, and needs the supervisor's replies.
            if not self._is_awaiting_relay:
                self._is_awaiting_relay = True
                _signal_group(self._children[0], signal.SIGKILL)
            self._children[1].wait(timeout)
        self._kill_children()
        if has_crashed:  # a surviving descendant would hold the sockets open, and delay the callbacks by 60 s
            for connection in filter(None, self._parent_sockets):
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RD)  # buffered data is still read, and then EOF
        return exit_code

    def _kill_children(self) -> None:
        """Kill each child's process group, since a remaining member would keep the sockets open."""
        children, self._children = self._children, []
        for child in children:
            _signal_group(child, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):
                child.wait(_EXIT_SECONDS)


def _signal_group(child: ChildProcess, signal_number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal_number)
