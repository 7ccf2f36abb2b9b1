"""Option selection and validation for mapped tasks, for which Airflow creates no operator until they run."""

from collections.abc import Mapping
from typing import Any

from dagwire.airflow.adapter.operators import ObservedPartial, ObservedTaskDecorator
from dagwire.airflow.inline.credentials import redact_options
from dagwire.airflow.option_selection import (
    OPTION_NAMES,
    format_task_label,
    get_inherited_defaults,
    remove_inline_fields,
    select_options,
)
from dagwire.airflow.preparation import prepare_task


class DagwirePartial(ObservedPartial):
    def handle_expansion(self, task: Any, mapped_arguments: Any) -> None:
        """Validate the options of the mapped `task`, and its handler unless `mapped_arguments` selects that."""
        redact_options(task.partial_kwargs)
        for options in mapped_arguments if isinstance(mapped_arguments, list | tuple) else [mapped_arguments]:
            if isinstance(options, dict):
                redact_options(options)
        if not isinstance(mapped_arguments, Mapping):
            return
        explicit_options = task.partial_kwargs | dict(mapped_arguments)
        options = select_options(format_task_label(task), explicit_options, get_inherited_defaults(task))
        if options.get("bundle"):
            task.template_fields = remove_inline_fields(task.template_fields)
        if {"bundle", "handler", "env_vars", "python_callable", "preload"}.isdisjoint(mapped_arguments):
            function = options.get("python_callable")
            handler = options.get("handler") or getattr(function, "__name__", task.task_id.rpartition(".")[2])
            prepare_task(task, options | {"handler": handler}, function, None)


class DagwireTaskDecorator(ObservedTaskDecorator):
    def handle_expansion(self, task: Any, mapped_arguments: Any) -> None:
        """Apply the decorator's `default_args` to the mapped `task`, and validate the call."""
        defaults = self.kwargs.get("default_args") or {}
        options = select_options(format_task_label(task), task.partial_kwargs, get_inherited_defaults(task) | defaults)
        # Airflow keeps only the BaseOperator options of a mapped task's default_args.
        task.partial_kwargs.update({name: options[name] for name in OPTION_NAMES & defaults.keys() & options.keys()})
        redact_options(task.partial_kwargs)
        if options.get("bundle"):
            task.template_fields = remove_inline_fields(task.template_fields)
        keywords = {*options["op_kwargs"], *mapped_arguments} if isinstance(mapped_arguments, Mapping) else None
        handler = options.get("handler") or self.function.__name__
        prepare_task(task, options | {"handler": handler}, self.function, keywords)
