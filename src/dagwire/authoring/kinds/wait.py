"""The tasks that wait in the triggerer until a datetime or for a duration."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from dagwire.authoring.config import TaskConfig, to_seconds
from dagwire.authoring.kinds.base import Kind, StaticTaskInfo, TaskServices
from dagwire.authoring.task_types import Trigger
from dagwire.authoring.timetables import parse_datetime_option
from dagwire.values.masking import format_excerpt


def _run_wait(services: TaskServices[TaskConfig]) -> Any:
    def defer_task(moment: Any = None, duration: Any = 0) -> None:
        end_time = parse_datetime_option(moment, "moment", services.timezone)
        services.defer(Trigger.at(end_time) if end_time else Trigger.after(timedelta(seconds=to_seconds(duration))))

    return services.bind_body(defer_task)()


def _validate_wait(config: TaskConfig, task: StaticTaskInfo) -> Iterator[str]:
    parse_datetime_option(task.arguments.get("moment"), "moment")
    if not isinstance(duration := task.arguments.get("duration", 0), timedelta | int | float):
        yield f"the duration must be a timedelta or seconds, not {format_excerpt(duration, 60)}"


WAIT = Kind(
    config_type=TaskConfig,
    airflow_fields={"task_type": "DagwireWaitOperator"},
    run=_run_wait,
    validate_task=_validate_wait,
)
