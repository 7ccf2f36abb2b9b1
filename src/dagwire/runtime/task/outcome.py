"""Selection of a try's outcome and callbacks. This module sends no requests."""

import inspect
import logging
from asyncio import CancelledError
from typing import Any, NamedTuple

from dagwire import clock, settings
from dagwire.authoring.config import Callbacks, to_seconds
from dagwire.authoring.kinds.base import TaskSuspension
from dagwire.errors import FailTask, SkipTask, TaskCancelled, describe_exception
from dagwire.protocol import outcomes
from dagwire.runtime.api.task_state import TaskExecutionState
from dagwire.runtime.ipc import transport
from dagwire.values.introspection.signature import CONTEXT_HINT, CONTEXT_KEYS

_MAX_REASON_LENGTH = 500
# Airflow's exceptions are matched by name, to avoid importing Airflow.
_AIRFLOW_MODULES = ("airflow.exceptions", "airflow.sdk.exceptions")
_EXCEPTION_BY_AIRFLOW_NAME = {
    "AirflowSkipException": SkipTask,
    "AirflowFailException": FailTask,
    "AirflowSensorTimeout": FailTask,
    "AirflowTaskTerminated": FailTask,
}
_ORIGINAL_ATTRIBUTE = "_airflow_exception"


class TaskTermination(NamedTuple):
    outcome: outcomes.Outcome
    callbacks: Callbacks = ()
    callback_option: str = ""
    """The name of the option that supplied `callbacks`."""


def build_success(
    state: TaskExecutionState, outlets: list[outcomes.AssetProfile], events: list[dict[str, Any]]
) -> TaskTermination:
    outcome = outcomes.SucceedTask(clock.get_utc_now(), outlets, events, state.rendered_map_index, state.loop_decision)
    return TaskTermination(outcome, state.job.config.on_success_callback, "on_success_callback")


def translate_exception(error: BaseException, state: TaskExecutionState) -> BaseException:
    """Return dagwire's equivalent of `error` if it is an Airflow exception that selects an outcome, or else `error`.

    The log and the callbacks still receive the original exception.
    """
    for name in (cls.__name__ for cls in type(error).__mro__ if cls.__module__ in _AIRFLOW_MODULES):
        if name == "AirflowRescheduleException" and not state.job.operator:
            return TaskSuspension(outcomes.RescheduleTask(vars(error)["reschedule_date"], clock.get_utc_now()))
        if name in ("AirflowSensorTimeout", "AirflowTaskTerminated") and state.job.operator and state.job.operator.body:
            return error  # a stock virtualenv task is retried
        if name in _EXCEPTION_BY_AIRFLOW_NAME:
            translated = _EXCEPTION_BY_AIRFLOW_NAME[name](*error.args)
            setattr(translated, _ORIGINAL_ATTRIBUTE, error)
            return translated
    return error


def handle_task_exception(error: BaseException, state: TaskExecutionState) -> TaskTermination:
    """Log `error`, store it in `state.error` for the callbacks, and return the termination that it causes."""
    error = _select_exception(error, state)
    if state.cancellation.reason is not None and isinstance(error, SkipTask | TaskSuspension | CancelledError):
        error = TaskCancelled(state.cancellation.reason).with_traceback(error.__traceback__)
    if state.skips_on_timeout and state.cancellation.timed_out:
        error = SkipTask(state.cancellation.reason)
    operator = state.job.operator
    if operator and isinstance(error, SystemExit) and _get_exit_code(error) in operator.skip_on_exit_code:
        error = SkipTask(f"it exited with code {_get_exit_code(error)}")
    if isinstance(error, TaskSuspension):
        return TaskTermination(error.outcome)
    state.error = original_error = vars(error).get(_ORIGINAL_ATTRIBUTE, error)
    if isinstance(error, SkipTask):
        state.write_log(logging.INFO, "Task skipped" + (f": {error}" if error.args else ""))
        outcome = outcomes.TaskState("skipped", clock.get_utc_now(), state.rendered_map_index)
        return TaskTermination(outcome, state.job.config.on_skipped_callback, "on_skipped_callback")
    ti, text = state.details.ti, describe_exception(original_error) + _get_error_hint(original_error, state)
    state.write_log(logging.ERROR, f"Task {ti.task_id!r} of Dag {ti.dag_id!r} failed: {text}", original_error)
    # Airflow stores the reason unmasked, and a message may contain a secret that the masker does not know.
    is_stored = not (settings.get_settings().is_local or (state.dispatcher.host and state.dispatcher.host.operator))
    return _build_failure(error, state, type(original_error).__name__ if is_stored else text)


def _get_exit_code(error: SystemExit) -> int:
    """Return the status with which the interpreter exits for `error`: 1 for a message, or an integer's lowest byte."""
    return error.code % 256 if isinstance(error.code, int) else int(error.code is not None)


def _build_failure(error: BaseException, state: TaskExecutionState, reason: str) -> TaskTermination:
    config, delay, mail = state.job.config, None, None
    may_retry = state.details.ti_context.should_retry and not isinstance(error, FailTask)
    rules = () if isinstance(error, FailTask) else config.retry_policy
    if rule := next((candidate for candidate in rules if isinstance(error, candidate.exception)), None):
        may_retry = may_retry and rule.action == "retry"
        reason = rule.reason or reason
        delay = None if rule.retry_delay is None else to_seconds(rule.retry_delay)
    reason = state.sanitize_text(reason, _MAX_REASON_LENGTH)
    if getattr(config, "email", None):  # imported before the body only in this case; descriptors may be exhausted
        from dagwire.runtime.task.email import prepare_email

        mail = prepare_email(state, state.error or error, is_retry=may_retry)
    exception = _build_operator_report(state.error or error, state)
    now = clock.get_utc_now()
    if may_retry:
        retry = outcomes.RetryTask(now, state.rendered_map_index, reason, delay, mail, exception)
        return TaskTermination(retry, config.on_retry_callback, "on_retry_callback")
    decision = state.loop_decision if isinstance(error, FailTask) else None
    outcome = outcomes.TaskState("failed", now, state.rendered_map_index, reason, decision, mail, exception)
    return TaskTermination(outcome, config.on_failure_callback, "on_failure_callback")


def _build_operator_report(error: BaseException, state: TaskExecutionState) -> outcomes.RaisedException | None:
    if not (state.dispatcher.host and state.dispatcher.host.operator) or isinstance(error, TaskCancelled):
        return None
    try:
        from dagwire.runtime.task.operator_handler import build_exception_report

        return build_exception_report(error, state)
    except Exception:  # the exception's class may override any attribute, and the outcome must still be reported
        return None


def _get_error_hint(error: BaseException, state: TaskExecutionState) -> str:
    operator = state.job.operator
    is_missing_file = isinstance(error, FileNotFoundError) and not (operator and operator.body)
    if is_missing_file and str(getattr(error, "filename", "")).startswith(f"{transport.project_directory}/"):
        return ". If the project has that file, `pack` left it out: see `include` under [tool.dagwire]"
    takes_keywords = getattr(getattr(state.job.function, "__code__", None), "co_flags", 0) & inspect.CO_VARKEYWORDS
    if type(error) is KeyError and takes_keywords and not operator and any(key in error.args for key in CONTEXT_KEYS):
        return f". Its **kwargs do not hold Airflow's context. {CONTEXT_HINT}"
    if type(error).__name__ in ("TaskDeferred", "AirflowRescheduleException"):
        return ". To free the worker while the task waits, use `ctx.defer`"
    return ""


def _select_exception(error: BaseException, state: TaskExecutionState) -> BaseException:
    """Return the exception that determines the outcome, unwrapping `error` if it is an exception group."""
    if not isinstance(error, BaseExceptionGroup):
        return translate_exception(error, state)
    members = [_select_exception(member, state) for member in error.exceptions]
    is_unanimous = len(members) == 1 or all(isinstance(member, SkipTask) for member in members)
    return next((member for member in members if is_unanimous or isinstance(member, FailTask)), error)
