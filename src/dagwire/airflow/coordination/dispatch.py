"""Dispatch of a task or a Dag parse to its bundle file."""

import os
import socket
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import Any

from dagwire.airflow.adapter import supervisor
from dagwire.airflow.adapter.supervisor import TaskLaunchError
from dagwire.airflow.coordination.bundle_index import BundleIndex
from dagwire.airflow.coordination.task_supervisor import build_host_variable, load_host_details, run_task
from dagwire.bundle_format import describe_damage
from dagwire.errors import DagError
from dagwire.host.bundle_file import BundleFile
from dagwire.host.spawn import Sockets

BUNDLE_INDEX = BundleIndex()


def dispatch_task(task_arguments: dict[str, Any], *, is_native: bool, handler_bundle_name: str | None) -> Any:
    """Run the task and return the result for `execute_task`, or return None if no hostable bundle has the task.

    `handler_bundle_name` names the Dag bundle that holds the handlers of stubs.
    """
    ti, bundle_info = task_arguments["what"], task_arguments["bundle_info"]
    relative_path = PurePosixPath(task_arguments["dag_rel_path"])
    if is_native and (relative_path.is_absolute() or ".." in relative_path.parts):
        return None  # Airflow's coordinator rejects a file outside the Dag bundle
    name, *version = (
        (handler_bundle_name,)
        if handler_bundle_name and not is_native
        else (bundle_info.name, bundle_info.version, bundle_info.version_data)
    )
    with ExitStack() as exit_stack:
        try:
            dag_bundle = supervisor.initialize_dag_bundle(name, *version)
            # The lock stops Airflow from deleting this version while the task runs.
            exit_stack.enter_context(
                supervisor.BundleVersionLock(bundle_name=dag_bundle.name, bundle_version=dag_bundle.version)
            )
        except Exception as error:
            raise _build_launch_error(ti, f"its Dag bundle {name!r} cannot be read: {error}") from error
        try:
            root = dag_bundle.path
            path = root / relative_path if is_native else BUNDLE_INDEX.find_bundle(root, ti.dag_id)
        except FileNotFoundError:
            return None
        except Exception as error:
            raise _build_launch_error(ti, error, retryable=isinstance(error, OSError | ValueError)) from error
        bundle_file = open_hostable_bundle(path)
        if bundle_file is None and (corruption := describe_damage(path)):
            raise _build_launch_error(ti, corruption)
        return bundle_file and supervisor.ExecutionResult(*run_task(bundle_file, task_arguments))


def prepare_parse(
    bundle_file: BundleFile,
    *,
    comm_address: tuple[str, int],
    logs_address: tuple[str, int],
    report_schema_version: Callable[[str | None], None],
    **_: Any,
) -> None:
    """Set the environment for `bundle_file` in the process that will exec it for a Dag parse.

    If a relay is needed, which Airflow cannot start, start the relay and exec the bundle here.
    """
    launch_spec = bundle_file.build_launch_spec(os.environ | build_host_variable())
    os.environ.update(launch_spec.environment)
    if not load_host_details().relays:
        return
    from dagwire.airflow.adapter.coordinator import set_close_on_exec
    from dagwire.airflow.coordination.relay_process import ForkedRunner, run_relay

    bundle_file.verify_checksums()
    report_schema_version(supervisor.resolve_schema_version(bundle_file.schema_version))
    comm, logs = socket.create_connection(comm_address), socket.create_connection(logs_address)
    comm.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    stdout, stderr = (socket.socket(fileno=os.dup(descriptor)) for descriptor in (1, 2))
    relay_socket, bundle_socket = socket.socketpair()
    ForkedRunner(Sockets(comm, logs, stdout, stderr), bundle_socket.close, lambda: run_relay(relay_socket))
    set_close_on_exec()
    os.dup2(bundle_socket.fileno(), 0)
    for descriptor in (logs.fileno(), *launch_spec.inherited_descriptors):
        os.set_inheritable(descriptor, True)
    os.execv(launch_spec.command[0], [*launch_spec.command, f"--logs=fd:{logs.fileno()}"])


def open_bundle(path: Path) -> BundleFile | None:
    """Open `path`, or return None if the file is not a dagwire bundle."""
    try:
        return BundleFile(str(path))
    except DagError:
        return None


def open_hostable_bundle(path: Path) -> BundleFile | None:
    """Open `path`, or return None unless the file is a bundle that supports the host protocol."""
    return bundle_file if (bundle_file := open_bundle(path)) and bundle_file.supports_host_protocol else None


def _build_launch_error(ti: Any, reason: object, *, retryable: bool = True) -> Exception:
    message = f"Task {ti.task_id!r} of Dag {ti.dag_id!r} cannot start: {reason}"
    error: Exception = TaskLaunchError(message, retryable=retryable)
    return error
