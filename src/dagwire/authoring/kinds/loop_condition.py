"""The gate task of a loop, which decides whether another iteration runs."""

import logging
from collections.abc import Iterator

from dagwire.authoring.config import TaskConfig
from dagwire.authoring.kinds.base import Kind, StaticTaskInfo, TaskServices
from dagwire.authoring.task_types import LoopDecision
from dagwire.errors import FailTask, UsageError
from dagwire.values.introspection.annotations import format_type
from dagwire.values.masking import format_excerpt


def _run_gate(services: TaskServices[TaskConfig]) -> None:
    if (loop := services.details.ti_context.loop) is None:
        raise UsageError("Airflow sent no loop for this gate; clear the run, so that it uses the Dag's latest version")
    is_last = loop.index >= loop.max_iterations
    result = services.bind_body(lambda: is_last)()
    decision = result if isinstance(result, LoopDecision) else LoopDecision(result)
    if not isinstance(decision.stop, bool):
        raise FailTask(f"until must return a bool or a LoopDecision, not {format_excerpt(result, 80)}")
    services.decide_loop(decision.stop, decision.reason)
    if is_last and not decision.stop:
        raise FailTask(f"the loop's condition was still false after max_iterations={loop.max_iterations}")
    services.write_log(logging.INFO, f"Pass {loop.index}: {'stop' if decision.stop else 'continue'}")


def _validate_gate(config: TaskConfig, task: StaticTaskInfo) -> Iterator[str]:
    from dagwire.values.introspection.type_compatibility import is_convertible

    if not is_convertible(task.return_type, bool | LoopDecision):
        yield f"until must return a bool or a LoopDecision, not {format_type(task.return_type)}"


# Airflow's scheduler identifies a gate by this task type.
GATE = Kind(
    config_type=TaskConfig,
    airflow_fields={"task_type": "LoopGateOperator"},
    run=_run_gate,
    validate_task=_validate_gate,
)
