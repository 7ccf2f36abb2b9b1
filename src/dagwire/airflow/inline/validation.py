"""Validation of an inline task's function and options, with the exception classes of the stock operators."""

import inspect
from types import FunctionType
from typing import Any

from dagwire.airflow.adapter.exceptions import AirflowException

_SERIALIZERS = ("pickle", "dill", "cloudpickle")


def validate_inline_task(label: str, task: Any) -> None:
    """Raise an error, with the task's `label`, if the function or an option of the operator `task` is invalid."""
    function = task.python_callable
    if function is None:
        raise TypeError(f"{label}: missing keyword argument 'python_callable' or 'bundle'")
    if not isinstance(function, FunctionType) or function.__name__ == "<lambda>":
        raise ValueError(f"{label}: python_callable={function!r} is not a named Python function. Define it with `def`")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ValueError(
            f"{label}: {function.__name__}() is a generator function, whose result cannot be stored. Return a list"
        )
    if not isinstance(task.python_version, str | None):
        raise AirflowException(f'{label}: python_version must be a string such as "3.12", not {task.python_version!r}')
    if task.serializer not in _SERIALIZERS:
        raise AirflowException(f"{label}: serializer={task.serializer!r} is not one of {_SERIALIZERS}")
