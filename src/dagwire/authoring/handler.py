"""Handlers: the implementations of a stock Dag's tasks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dagwire.authoring.config import UNSUPPORTED_TASK_OPTIONS, HandlerConfig, resolve_config, validate_and_copy_options
from dagwire.authoring.graph import format_origin, get_call_origin

if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Unpack

    from dagwire.authoring.options import HandlerOptions

ANY_DAG = "*"


class TaskHandler:
    """The implementation `fn` of the `@task.dagwire` or `@task.stub` named `task_id` in the stock Dag `dag_id`.

    With "*" as `dag_id`, the handler serves each `@task.dagwire` whose function is named `task_id`, in any Dag.
    """

    __slots__ = ("_explicit_options", "_origin", "dag_id", "fn", "task_id")

    def __init__(self, dag_id: str, task_id: str, fn: Callable[..., Any], **options: Unpack[HandlerOptions]) -> None:
        self.dag_id = dag_id
        self.task_id = task_id
        self.fn = fn
        error_prefix = f"Dag {dag_id!r}, handler {task_id!r}"
        self._explicit_options = validate_and_copy_options(
            options, HandlerConfig.__struct_fields__, UNSUPPORTED_TASK_OPTIONS, error_prefix
        )
        self._origin = get_call_origin()

    @property
    def _config(self) -> HandlerConfig:
        return resolve_config(HandlerConfig, self._explicit_options)

    def _format_error(self, text: str) -> str:
        return f"{format_origin(self._origin)}: Dag {self.dag_id!r}, handler {self.task_id!r}: {text}"
