"""Branches and short circuits."""

from collections.abc import Iterator
from typing import Any

from dagwire.authoring.config import TaskConfig
from dagwire.authoring.kinds.base import Kind, StaticTaskInfo, TaskServices
from dagwire.authoring.options import NamedTaskOptions
from dagwire.values.introspection.annotations import format_type


class ShortCircuitOptions(NamedTaskOptions, total=False):
    """The options of `short_circuit`."""

    #: A false result skips all later tasks but teardowns. When off, it skips only the direct children.
    ignore_downstream_trigger_rules: bool


class ShortCircuitConfig(TaskConfig, frozen=True, kw_only=True):
    ignore_downstream_trigger_rules: bool = True


def _run_short_circuit(services: TaskServices[ShortCircuitConfig]) -> Any:
    if result := services.bind_body()():
        return result
    return None if services.skip_downstream(recursive=services.config.ignore_downstream_trigger_rules) else result


def _validate_short_circuit(config: ShortCircuitConfig, task: StaticTaskInfo) -> Iterator[str]:
    if task.return_type not in (bool, Any):
        yield f"a short circuit must return bool, not {format_type(task.return_type)}"


BRANCH = Kind(
    config_type=TaskConfig,
    airflow_fields={"task_type": "DagwireBranchOperator", "_operator_name": "@task.branch"},
    run=lambda services: services.follow_branches(services.bind_body(allow_generator=True)()),
    can_skip_downstream=True,
)
SHORT_CIRCUIT = Kind(
    get_options_type=lambda: ShortCircuitOptions,
    config_type=ShortCircuitConfig,
    airflow_fields={"task_type": "DagwireShortCircuitOperator", "_operator_name": "@task.short_circuit"},
    run=_run_short_circuit,
    can_skip_downstream=True,
    validate_task=_validate_short_circuit,
)
