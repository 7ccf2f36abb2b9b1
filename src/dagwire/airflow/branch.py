"""`@task.branch_dagwire`."""

from collections.abc import Callable
from typing import Any

from airflow.providers.standard.operators.branch import BaseBranchOperator

from dagwire.airflow.decorators import DagwireDecoratedOperator, create_decorator
from dagwire.airflow.operator import DagwireOperator


class DagwireBranchOperator(DagwireOperator, BaseBranchOperator):
    """An operator that follows the tasks or groups whose ids the function returns, and skips the other children."""

    def execute(self, context: Any) -> Any:
        return self.do_branch(context, self.choose_branch(context))

    def choose_branch(self, context: Any) -> Any:
        return super().execute(context)

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Any) -> Any:
        return self.do_branch(context, super().resume_execution(next_method, next_kwargs, context))


class DagwireBranchDecoratedOperator(DagwireDecoratedOperator, DagwireBranchOperator):
    custom_operator_name = "@task.branch_dagwire"


def branch_dagwire_task(
    python_callable: Callable[..., Any] | None = None, multiple_outputs: bool | None = None, **options: Any
) -> Any:
    """Define a branch that is selected by the function's body or by a bundle's handler."""
    return create_decorator(DagwireBranchDecoratedOperator, python_callable, multiple_outputs, options)
