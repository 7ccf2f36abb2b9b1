"""The two operators under comparison, as decorators that accept a task's options."""

import inspect
import sys
from functools import partial

from airflow.sdk import task

# An interpreter without Airflow, as in typical deployments. Importing Airflow would add seconds to each task.
BASE_PYTHON_OPTIONS = {"python": sys._base_executable, "expect_airflow": False}


def materialize_lazy_arguments(context):
    """Convert the lazy `op_args` of the task in `context` to lists.

    `external_python` would pickle each lazy sequence with its task, and fail on a closure.
    """
    context["task"].op_args = [list(argument) for argument in context["task"].op_args]


def declare_handler(decorator=task.dagwire, **options):
    """Return a decorator that applies `decorator` with `options` to a function's signature, without its body."""

    def create_task(function):
        def declaration(): ...

        declaration.__name__ = function.__name__
        declaration.__annotations__ = function.__annotations__
        declaration.__signature__ = inspect.signature(function)
        return decorator(**options)(declaration)

    return create_task


class StockDecorators:
    name = "stock"
    default = partial(task.external_python, **BASE_PYTHON_OPTIONS)
    branch = partial(task.branch_external_python, **BASE_PYTHON_OPTIONS)
    with_lazy_arguments = partial(default, pre_execute=materialize_lazy_arguments)
    with_context = partial(task.external_python, python=sys.executable)  # passing `params` requires Airflow


class DagwireDecorators:
    name = "ours"
    default = with_lazy_arguments = with_context = partial(declare_handler, bundle="parity")
    branch = partial(declare_handler, task.branch_dagwire, bundle="parity")
