"""Public hooks for `expand()`. Airflow creates no operator for a mapped task until the task runs."""

from typing import Any, Self

from airflow.sdk.bases.decorator import _TaskDecorator
from airflow.sdk.definitions.mappedoperator import OperatorPartial


class ObservedPartial(OperatorPartial):
    @classmethod
    def copy_partial(cls, partial: Any) -> Self:
        partial._expand_called = True  # suppresses the warning that the original was never mapped
        return cls(operator_class=partial.operator_class, kwargs=partial.kwargs, params=partial.params)

    def handle_expansion(self, task: Any, mapped_arguments: Any) -> None:
        raise NotImplementedError

    def _expand(self, expand_input: Any, *args: Any, **kwargs: Any) -> Any:
        task = super()._expand(expand_input, *args, **kwargs)
        self.handle_expansion(task, expand_input.value)
        return task


class ObservedTaskDecorator(_TaskDecorator):
    def handle_expansion(self, task: Any, mapped_arguments: Any) -> None:
        raise NotImplementedError

    def _expand(self, expand_input: Any, *, strict: bool) -> Any:
        output = super()._expand(expand_input, strict=strict)
        self.handle_expansion(output.operator, expand_input.value)
        return output
