"""One execution of an operator's process, from building its environment to applying its outcome."""

import signal
import threading
from collections.abc import Container, Mapping
from typing import Any

from dagwire.airflow.adapter.exceptions import AirflowException
from dagwire.airflow.arguments import bind_arguments
from dagwire.airflow.execution.outcome import OutcomeCollector
from dagwire.airflow.execution.process import OperatorProcess, get_dag_directory
from dagwire.airflow.execution.startup_message import build_arg_bindings, build_inline_bindings, build_startup_message
from dagwire.airflow.execution.stock_exceptions import EnvironmentBuildError
from dagwire.airflow.inline.preloading import build_preload_request
from dagwire.airflow.option_selection import format_task_label
from dagwire.airflow.preparation import resolve_bundle_path
from dagwire.airflow.relay.server import Relay
from dagwire.errors import DagwireError
from dagwire.host.warm.preload_request import PreloadRequest

# A negative code is the signal that killed the process.
_EXIT_CODES = range(-signal.NSIG, 256)


class _BuildInterrupt(BaseException):
    """Raised from the SIGTERM handler. Airflow's handler only calls `on_kill`, so a build would otherwise continue."""


class TaskRun:
    def __init__(self, task: Any, context: Any, templated_arguments: Mapping[int | str, Any]) -> None:
        self._task = task
        self._context = context
        self._templated_arguments = templated_arguments
        self._process: OperatorProcess | None = None
        self._build_thread: threading.Thread | None = None

    def run_process(self, resume_fields: dict[str, object] | None) -> Any:
        """Return the task's result, or raise its outcome. `resume_fields` replace the arguments after a deferral."""
        task, context = self._task, self._context
        # A cluster policy or a subclass may have assigned any value that the constructor accepts.
        skip_codes = (
            task.skip_on_exit_code if isinstance(task.skip_on_exit_code, Container) else [task.skip_on_exit_code]
        )
        task.skip_on_exit_code = [code for code in _EXIT_CODES if code in skip_codes]
        task.env_vars = task.env_vars or {}
        preload = build_preload_request(task, vars(task), task.python_callable)
        if task.bundle:
            path = resolve_bundle_path(task, task.bundle, task.python_callable)
            self._process = OperatorProcess.acquire_process(path, task.env_vars, task.inherit_env, preload=preload)
        else:
            self._process = self._acquire_inline_process(preload)
            self._process.supervisor.preserves_children = True
        try:
            startup_message = build_startup_message(
                task, context, **(resume_fields or self._encode_arguments(self._process))
            )
        except BaseException:
            self._process.request_stop()
            raise
        collector = OutcomeCollector(task, context, Relay(context["ti"], context).handle_request)
        exit_code = self._process.serve_requests(startup_message, collector.handle_request, collector.has_outcome)
        self._process = None
        return collector.apply_outcome(exit_code)

    def request_stop(self) -> None:
        """Stop the process, or the build of its environment. Airflow calls this from a signal handler."""
        if self._process:
            self._process.request_stop()
        elif self._build_thread is threading.current_thread():
            self._build_thread = None  # a second signal must not interrupt the build's cleanup
            raise _BuildInterrupt

    def _encode_arguments(self, process: OperatorProcess) -> dict[str, object]:
        task = self._task
        if not task.bundle:
            return {"arg_bindings": build_inline_bindings(task)}
        context_values = {**self._context, "templates_dict": task.templates_dict}
        arguments = bind_arguments(task.python_callable, task.op_args, task.op_kwargs, context_values)
        is_exact = process.supports_exact_values
        bindings = build_arg_bindings(arguments, self._templated_arguments, task, self._context, is_exact=is_exact)
        return {"arg_bindings": bindings}

    def _acquire_inline_process(self, preload: PreloadRequest) -> OperatorProcess:
        """Start the inline task's process. A failure to build its environment is a retryable AirflowException."""
        from dagwire.airflow.inline.options import build_environment_spec

        task, label = self._task, format_task_label(self._task)
        if task.python is not None and not task.python:
            raise ValueError(f"{label}: python= was rendered as {task.python!r}. It must be an interpreter's path")
        if task.is_python_inherited:
            task.log.warning(
                "%s runs in the environment of python=%r from default_args, as @task.external_python does. "
                "@task.virtualenv ignores that default: to run in a virtualenv, pass python=None to the task",
                label,
                str(task.python),
            )
        spec, dag_directory = build_environment_spec(task), get_dag_directory(self._context["ti"])
        try:
            self._build_thread = threading.current_thread()
            return OperatorProcess.acquire_process(spec, task.env_vars, task.inherit_env, dag_directory, preload)
        except _BuildInterrupt:
            raise AirflowException(f"{label}: the task was killed while its environment was being built") from None
        except DagwireError as error:
            raise EnvironmentBuildError(f"{label}: {error}") from None
        except ValueError as error:  # the class that the stock operator raises for an invalid `python`
            raise ValueError(f"{label}: {error}") from error
        finally:
            self._build_thread = None
