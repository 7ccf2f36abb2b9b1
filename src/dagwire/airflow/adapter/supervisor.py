"""The private names that supervising a task needs. The import fails on an Airflow that lacks one."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Any, NoReturn, Self

import structlog
from airflow.dag_processing.bundles.base import BundleVersionLock as BundleVersionLock
from airflow.dag_processing.bundles.base import unpack_bundle_version
from airflow.sdk._shared.module_loading.file_discovery import find_path_from_directory as find_path_from_directory
from airflow.sdk.api.datamodels._generated import BundleInfo
from airflow.sdk.execution_time import comms, supervisor
from airflow.sdk.execution_time.bundles import initialize_ti_bundle
from airflow.sdk.execution_time.coordinator import BaseCoordinator, _warm_shutdown_signals
from airflow.sdk.execution_time.coordinator import TaskLaunchError as TaskLaunchError
from airflow.sdk.execution_time.schema import get_schema_version_migrator
from airflow.sdk.execution_time.supervisor import SERVER_TERMINATED, ActivitySubprocess, NeverRaised, _fork_main

from dagwire.airflow.adapter.masker import register_secrets_incrementally
from dagwire.airflow.configuration import conf, has_backends
from dagwire.host.spawn import Sockets

attrgetter(
    *"_register_pipe_readers _on_child_started _monitor_subprocess _deserialize_request _open_sockets _process".split(),
    *"_exit_code _process_exit_monotonic _terminal_state _subprocess_schema_version".split(),
)(ActivitySubprocess)

EXEC_PRELUDE, uses_new_interpreter = supervisor._CHILD_EXEC_PRELUDE, supervisor._task_process_uses_exec
handle_warm_shutdown, ExecutionResult = _warm_shutdown_signals, BaseCoordinator.ExecutionResult


def initialize_dag_bundle(name: str, version: str | None = None, version_data: Any = None) -> Any:
    """Return the Dag bundle `name` on disk. With no `version`, pin the latest, so that a refresh cannot change it."""
    bundle = initialize_ti_bundle(BundleInfo(name=name, version=version, version_data=version_data))
    latest_version = unpack_bundle_version(bundle.get_current_version(), bundle) if bundle.version is None else [None]
    return bundle if latest_version[0] is None or version else initialize_dag_bundle(name, *latest_version)


@cache
def resolve_schema_version(schema_version: str) -> str | None:
    """Validate `schema_version`, and return None if it is Airflow's own: the migrator takes 0.5 s to import."""
    schema_path = Path(supervisor.__file__).with_name("schema") / "schema.json"
    if json.loads(schema_path.read_bytes())["api_version"] == schema_version:
        return None
    try:
        get_schema_version_migrator().resolve_version(schema_version)
    except ValueError:
        raise TaskLaunchError(
            f"The bundle speaks schema version {schema_version!r}, which this Airflow does not know. "
            "Upgrade Airflow, or pack with the --schema-version that it has",
            retryable=False,
        ) from None
    return schema_version


class TaskProcessTracker:
    """The process interface of Airflow's supervisor. `pid` stays that of the first process, for heartbeats."""

    ProcessNotFound = NeverRaised
    TimeoutExpired = subprocess.TimeoutExpired

    def __init__(self, pid: int, send_signal: Callable[[int], None], wait: Callable[[float], int]) -> None:
        self.pid, self.send_signal, self.wait = pid, send_signal, wait


class BundleActivitySubprocess(ActivitySubprocess):
    """Airflow's supervisor of one try. The `after_exit` callback may call `supervise_next_process`."""

    after_exit: Callable[[], None]
    selector: Any
    _exit_code: int | None
    startup_details: Any = None
    mail: dict[str, Any] | None = None

    @classmethod
    def create_for_process(
        cls, process: TaskProcessTracker, sockets: Sockets, version: str | None, task_arguments: dict[str, Any]
    ) -> Self:
        self = cls(
            id=task_arguments["what"].id,
            client=task_arguments["client"],
            process_log=task_arguments.get("logger") or structlog.get_logger(logger_name="task").bind(),
            subprocess_logs_to_stdout=task_arguments["subprocess_logs_to_stdout"],
            subprocess_schema_version=version,
            pid=process.pid,
            process=process,
            stdin=sockets.comm,
        )
        self._register_pipe_readers(sockets.stdout, sockets.stderr, sockets.comm, sockets.logs, data={})
        return self

    def start_task(
        self, *, what: Any, dag_rel_path: Any, bundle_info: Any, sentry_integration: str = "", **_: Any
    ) -> None:
        self._on_child_started(
            ti=what, dag_rel_path=dag_rel_path, bundle_info=bundle_info, sentry_integration=sentry_integration
        )

    def supervise_next_process(self, sockets: Sockets) -> None:
        """Supervise the tracker's new process, which is connected to `sockets`, until it exits."""
        self.selector.close()
        self.selector, self.stdin = type(self.selector)(), sockets.comm
        self._exit_code = self._process_exit_monotonic = None
        self._register_pipe_readers(sockets.stdout, sockets.stderr, sockets.comm, sockets.logs, data={})
        self.send_msg(self.startup_details, request_id=0)
        super()._monitor_subprocess()

    @property
    def unreported_exit_code(self) -> int | None:
        """The exit code of a process that started its task and reported no outcome."""
        return self._exit_code if self.startup_details and self._terminal_state is None else None

    @property
    def has_outcome(self) -> bool:
        return self._terminal_state is not None

    @property
    def is_terminated_by_server(self) -> bool:
        return bool(self._terminal_state == SERVER_TERMINATED)

    @property
    def needs_state_cleanup(self) -> bool:
        return bool(self._terminal_state == "success" and conf.getboolean("state_store", "clear_on_success"))

    @property
    def open_socket_names(self) -> list[str]:
        return list(self._open_sockets.values())

    def send_msg(self, msg: Any, request_id: int, *args: Any, **kwargs: Any) -> None:
        if isinstance(msg, comms.StartupDetails):
            self.startup_details = msg
        super().send_msg(msg, request_id, *args, **kwargs)

    def _deserialize_request(self, body: Any) -> Any:
        if body and "mail" in body:
            self.mail = body.pop("mail")
        return super()._deserialize_request(body)

    def _handle_set_task_state_store(self, msg: Any, *args: Any) -> Any:
        """Warn about a large value, as Airflow's coordinator does. With a relay, `airflow.sdk` has already warned."""
        limit = conf.getint("state_store", "max_value_storage_bytes")
        if not has_backends() and 0 < limit < (size := len(json.dumps(msg.value))):
            self.process_log.warning(
                f"State {msg.key!r} has {size:,} bytes, and [state_store] max_value_storage_bytes is {limit:,}"
            )
        return super()._handle_set_task_state_store(msg, *args)

    def _monitor_subprocess(self) -> None:
        with register_secrets_incrementally():
            super()._monitor_subprocess()
            self.after_exit()


def run_as_task_runner(sockets: Sockets, target: Callable[[], None]) -> NoReturn:
    """Set up `airflow.sdk` on `sockets` as for a stock task, call `target`, and exit. Call this in a child process."""

    def run_target() -> None:
        from airflow.sdk.execution_time import task_runner

        task_runner.SUPERVISOR_COMMS = comms.CommsDecoder(log=structlog.get_logger(logger_name="task"))
        target()

    _original_streams = sys.stdin, sys.stdout, sys.stderr  # if collected, they would close descriptors 0 to 2
    try:
        _fork_main(sockets.comm, sockets.stdout, sockets.stderr, sockets.logs.fileno(), run_target)
    finally:
        os._exit(1)
