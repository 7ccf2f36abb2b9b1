"""Private attributes of Airflow's operators and task instances."""

from collections.abc import Mapping
from typing import Any


def get_run_context(ti: Any) -> Any:
    """Return the `TIRunContext` that the API server sent for `ti`."""
    return ti._ti_context_from_server


def get_expand_input(mapped_task: Any) -> Any:
    return mapped_task._get_specified_expand_input().value


def get_execute_hook(task: Any, name: str) -> Any:
    """Return the value of the option `name`, which is "pre_execute" or "post_execute"."""
    if task.is_mapped:
        return task.partial_kwargs.get(name)
    return task._pre_execute_hook if name == "pre_execute" else task._post_execute_hook


def has_pre_execute_hook(options: Mapping[str, Any]) -> bool:
    """Return whether `options`, an operator's attributes or a mapped task's keyword arguments, set `pre_execute`."""
    return bool(options.get("_pre_execute_hook") or options.get("pre_execute"))


def is_unmapped_instance(task: Any) -> bool:
    """Return whether Airflow created `task` at run time for one index of a mapped task."""
    return bool(getattr(task, "_BaseOperator__from_mapped", False))
