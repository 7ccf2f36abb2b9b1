"""Deferral to Airflow's triggerer, and resumption in a new process."""

import logging
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from dagwire import settings
from dagwire.authoring.kinds.base import DEFAULT_RESUME_METHOD, TaskSuspension
from dagwire.authoring.task_types import Trigger
from dagwire.errors import TaskError, TriggerTimeout, UsageError
from dagwire.protocol.outcomes import DeferTask
from dagwire.runtime.api.task_state import TaskExecutionState
from dagwire.values.encoding.decode import decode_raw
from dagwire.values.encoding.encode import encode_raw
from dagwire.values.introspection.signature import Signature

# Airflow's `next_method` after a trigger failed, and its error text for a trigger timeout.
FAILURE_METHOD, TRIGGER_TIMEOUT_ERROR = "__fail__", "Trigger timeout"


def defer_task(
    state: TaskExecutionState, trigger: Trigger, resume: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> NoReturn:
    method = DEFAULT_RESUME_METHOD
    if resume is not None:
        method = f"{resume.__module__}:{getattr(resume, '__qualname__', '')}"
        if _find_function(method) is not resume:
            raise UsageError(f"a new process could not find {resume!r} to resume with; define it at module level")
        Signature(resume).bind_arguments((None, *args), kwargs)
    outcome = DeferTask(
        trigger.classpath,
        encode_raw(trigger.kwargs, "the trigger's kwargs"),
        method,
        encode_raw({"args": list(args), "kwargs": kwargs}, "the arguments to resume with"),
        None if trigger.timeout is None else trigger.timeout.total_seconds(),
        state.details.ti.queue if settings.get_settings().triggerer_queues_enabled else None,
        state.rendered_map_index,
    )
    state.write_log(logging.INFO, f"Deferring to {trigger.classpath}")
    raise TaskSuspension(outcome)


def decode_resume_kwargs(state: TaskExecutionState) -> dict[str, Any]:
    """Return the saved arguments and the trigger's event from `state`. Raise if the trigger failed or timed out."""
    run_context = state.details.ti_context
    resume_kwargs: dict[str, Any] = decode_raw(run_context.next_kwargs, "the trigger's event") or {}
    if run_context.next_method == FAILURE_METHOD:
        cause = resume_kwargs.get("error", "unknown cause")
        details = "\n".join(["", *(resume_kwargs.get("traceback") or ())])
        raise (TriggerTimeout if cause == TRIGGER_TIMEOUT_ERROR else TaskError)(f"the wait failed: {cause}{details}")
    return resume_kwargs


def bind_resume_function(
    state: TaskExecutionState, context: object, default_result: Any
) -> tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]:
    resume_kwargs = decode_resume_kwargs(state)
    method = str(state.details.ti_context.next_method)
    if method == DEFAULT_RESUME_METHOD:
        return (lambda: default_result), (), {}
    function = _find_function(method)
    if function is None:
        raise UsageError(f"the task deferred to resume with {method}, which is gone from this bundle; clear it")
    signature = Signature(function)
    args = resume_kwargs.get("event"), *resume_kwargs.get("args", ())
    bound = signature.bind_arguments(args, resume_kwargs.get("kwargs", {}))
    return function, *signature.prepare_call(bound, context)


def _find_function(method: str) -> Any:
    """Return the function that `method` names, or None. `method` is untrusted, so no module is imported."""
    module, _, path = method.partition(":")
    target: Any = sys.modules.get(module)
    for name in path.split("."):
        target = getattr(target, name, None)
    return target if getattr(target, "__module__", None) == module else None
