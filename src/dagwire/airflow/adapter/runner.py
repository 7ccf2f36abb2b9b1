"""Airflow's task runner: its connection to the supervisor, and its accessors for the deployment's backends."""

import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cache
from typing import Any

import structlog
from airflow.sdk import DAG, BaseOperator
from airflow.sdk.execution_time import comms, context, supervisor, task_runner
from airflow.sdk.execution_time.lazy_sequence import LazyXComSequence as LazyXComSequence

from dagwire.airflow.adapter.xcom import XCom

# Airflow 3.1's `Variable.set` and `Variable.delete` would swallow an error response.
set_variable, delete_variable = context._set_variable, context._delete_variable


def get_message_class(type_name: str) -> Any:
    """Return Airflow's model of the message `type_name`, or None if this Airflow has none."""
    message_class = getattr(comms, type_name, None)
    return message_class if hasattr(message_class, "model_fields") else None


def is_supervised() -> bool:
    """Return whether this process has a socket to a supervisor. Under `dag.test()` there is none."""
    return isinstance(getattr(task_runner, "SUPERVISOR_COMMS", None), comms.CommsDecoder)


def get_supervisor_socket() -> socket.socket:
    connection: socket.socket = task_runner.SUPERVISOR_COMMS.socket
    return connection


def send_request(request: Any) -> Any:
    return task_runner.SUPERVISOR_COMMS.send(request)


def open_log_socket() -> socket.socket:
    """Request a new log socket from the supervisor."""
    (descriptor,) = send_request(comms.ResendLoggingFD()).fds
    return socket.socket(fileno=descriptor)


@cache
def decorate_supervisor_requests(decorator: Callable[[Any], Any]) -> None:
    """Apply `decorator`, once per process, to the method that sends a request and reads its reply."""
    comms.CommsDecoder.send = decorator(comms.CommsDecoder.send)


@cache
def filter_rendered_fields(transform_task: Callable[[Any], Any]) -> None:
    """Make the runner fill the Rendered Templates tab from `transform_task(task)`. Applies once per process.

    `transform_task` returns `task` or a copy. The empty fields of a copy bypass Airflow's serializer, which compiles a
    pydantic schema for each field.
    """
    serialize_fields: Any = getattr(task_runner, "_serialize_rendered_fields", None)

    def serialize_transformed_fields(task: Any) -> Any:
        if (task_copy := transform_task(task)) is task:
            return serialize_fields(task)
        values = {name: getattr(task_copy, name) for name in task_copy.template_fields}
        vars(task_copy)["template_fields"] = [name for name, value in values.items() if not _is_empty(value)]
        fields: dict[str, Any] = {name: [] if type(value) is tuple else value for name, value in values.items()}
        return fields | serialize_fields(task_copy)

    if serialize_fields:
        task_runner._serialize_rendered_fields = serialize_transformed_fields


def _is_empty(value: object) -> bool:
    return value is None or (type(value) in (list, tuple, dict) and not value)


@contextmanager
def wrap_secrets_backends(wrap_backend: Callable[[Any], Any]) -> Iterator[None]:
    """Make Airflow's lookups use `wrap_backend(backend)` for each secrets backend."""
    load_backends = supervisor.ensure_secrets_backend_loaded
    supervisor.ensure_secrets_backend_loaded = lambda: [wrap_backend(backend) for backend in load_backends()]
    try:
        yield
    finally:
        supervisor.ensure_secrets_backend_loaded = load_backends


def create_lookup_accessors() -> dict[str, Any]:
    """Return the `var` and `conn` values of a template context, which need no task instance."""
    variables = {"value": context.VariableAccessor(False), "json": context.VariableAccessor(True)}
    return {"var": variables, "conn": context.ConnectionAccessor()}


def build_connection(connection_result: Any) -> Any:
    return context._process_connection_result_conn(connection_result)


def create_asset_state_store(asset_name: str) -> Any:
    return context.AssetStateStoreAccessor(name=asset_name)


def get_unlimited_retention() -> Any:
    """Return the `retention` of state that never expires. Requires Airflow 3.3."""
    return context.NEVER_EXPIRE


def push_xcom(ti: Any, key: str, value: Any, mapped_length: int | None) -> None:
    task_runner._xcom_push(ti, key, value, mapped_length=mapped_length)


def load_xcom(key: str, stored_value: object) -> Any:
    """Resolve `stored_value`, as read from the database, through the XCom backend."""
    load_value = getattr(XCom, "_load", XCom.deserialize_value)
    return load_value(comms.XComResult.model_construct(key=key, value=stored_value))


def build_task_instance(startup_body: Any, **options: Any) -> Any:
    """Build the task instance of a stock task with `options`, from `startup_body`, a decoded `StartupDetails`."""
    startup_details = comms.StartupDetails.model_validate(startup_body)
    ti, run_context = startup_details.ti, startup_details.ti_context
    task_runner.set_current_team_name(run_context.dag_run.team_name)
    return task_runner.RuntimeTaskInstance.model_construct(
        **ti.model_dump(exclude_unset=True) | {"hostname": task_runner.get_hostname()},
        task=BaseOperator(task_id=ti.task_id, dag=DAG(ti.dag_id), **options),
        bundle_instance=None,
        _ti_context_from_server=run_context,
        max_tries=run_context.max_tries,
        start_date=startup_details.start_date,
    )


def clear_state_after_success(ti: Any) -> None:
    task_runner._clear_task_state_store_on_success(ti.get_template_context(), structlog.get_logger(logger_name="task"))


def send_mail(ti: Any, error: str, state: str) -> None:
    ti.state, ti.end_date = task_runner.TaskInstanceState(state), datetime.now(UTC)
    logger = structlog.get_logger(logger_name="task")
    task_runner._send_error_email_notification(ti.task, ti, ti.get_template_context(), error, logger)
