"""`@task.dagwire`."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

from airflow.sdk.bases.decorator import DecoratedOperator

from dagwire.airflow.mapping import DagwireTaskDecorator
from dagwire.airflow.operator import DagwireOperator
from dagwire.airflow.option_selection import select_options
from dagwire.errors import DagError


class DagwireDecoratedOperator(DecoratedOperator, DagwireOperator):
    custom_operator_name = "@task.dagwire"
    template_fields = DagwireOperator.template_fields
    template_fields_renderers = DagwireOperator.template_fields_renderers

    def __init__(self, *, python_callable: Callable[..., Any], op_args: Any, op_kwargs: Any, **kwargs: Any) -> None:
        arguments: dict[str, Any] = {"python_callable": python_callable, "op_args": op_args, "op_kwargs": op_kwargs}
        # DecoratedOperator validates the call, and DagwireOperator then stores the original function.
        call: dict[str, Any] = arguments | {"python_callable": _hide_context_parameter(python_callable, kwargs)}
        super().__init__(kwargs_to_upstream=arguments, **call, **kwargs)


def _hide_context_parameter(function: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
    """Return `function`, or for an inline task a placeholder without the `Context` parameter that the runtime fills."""
    annotations = getattr(function, "__annotations__", {}).values()
    if all(value is None or getattr(value, "__module__", None) == "builtins" for value in annotations):
        return function  # the common case, which a parse decides without further imports
    from dagwire.airflow.inline.context_parameter import find_context_parameter

    name = find_context_parameter(function)
    if name is None or select_options(f"Task {options['task_id']!r}", options, options["default_args"]).get("bundle"):
        return function

    @wraps(function)
    def ignore_call() -> None: ...

    signature = inspect.signature(function)
    parameters = [parameter for parameter in signature.parameters.values() if parameter.name != name]
    vars(ignore_call)["__signature__"] = signature.replace(parameters=parameters)
    return ignore_call


def create_decorator(
    operator_class: type, function: Callable[..., Any] | None, multiple_outputs: bool | None, options: dict[str, Any]
) -> Any:
    """Return a task decorator for `operator_class`, or apply it if `function` is not None."""
    output_options = {} if multiple_outputs is None else {"multiple_outputs": multiple_outputs}

    def wrap_function(task_function: Callable[..., Any]) -> Any:
        return DagwireTaskDecorator(
            function=task_function, operator_class=operator_class, kwargs=dict(options), **output_options
        )

    if function is not None and not callable(function):
        raise DagError(
            f"pass options by keyword, as in @task.dagwire(bundle={function!r}) or requirements={function!r}"
        )
    return wrap_function if function is None else wrap_function(function)


def dagwire_task(
    python_callable: Callable[..., Any] | None = None, multiple_outputs: bool | None = None, **options: Any
) -> Any:
    """Define a task that runs the function's body or a bundle's handler. `options` are those of `DagwireOperator`."""
    return create_decorator(DagwireDecoratedOperator, python_callable, multiple_outputs, options)
