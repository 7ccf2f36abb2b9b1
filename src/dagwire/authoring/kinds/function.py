"""The kinds of function tasks and empty tasks."""

from dagwire.authoring.config import TaskConfig
from dagwire.authoring.kinds.base import Kind


def _serialize_empty_flag(config: TaskConfig) -> dict[str, bool]:
    """Return the field that makes Airflow's scheduler complete the task itself, unless `config` has callbacks."""
    return {} if config.on_success_callback or config.on_execute_callback else {"_is_empty": True}


TASK = Kind(
    config_type=TaskConfig,
    airflow_fields={"task_type": "DagwireOperator", "_operator_name": "@task"},
    run=lambda services: services.bind_body()(),
    stores_return_value=True,
)
EMPTY = Kind(
    config_type=TaskConfig,
    airflow_fields={"task_type": "EmptyOperator", "ui_color": "#e8f7e4"},
    run=lambda services: services.bind_body()(),
    stores_return_value=True,
    serialize_extra_fields=_serialize_empty_flag,
)
