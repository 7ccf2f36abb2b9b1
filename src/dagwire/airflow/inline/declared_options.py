"""An inline task's environment options as the Dag file declares them, before a run renders or expands them.

`dagwire lock` sees only these values, so a worker must derive a lock file's location from the same ones.
"""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from jinja2 import TemplateNotFound, meta

from dagwire.airflow.inline.credentials import reveal_credentials
from dagwire.airflow.option_selection import (
    TEMPLATED_OPTIONS,
    format_task_label,
    get_inherited_defaults,
    select_options,
)

INDEX_OPTIONS = ("index_urls", "index_urls_from_connection_ids")
_RESOLUTION_OPTIONS = ("requirements", "python_version", "python", "project", "pip_install_options", *INDEX_OPTIONS)


def get_declared_option(task: Any, name: str) -> Any:
    """Return the unrendered option `name` of `task`, which may be a mapped task or a run's copy of a task."""
    task = _get_declared_task(task)
    if not task.is_mapped:
        return getattr(task, name, None)
    return select_options(format_task_label(task), task.partial_kwargs, get_inherited_defaults(task)).get(name)


def is_resolved_at_run_time(value: object) -> bool:
    """Return whether `value` is a reference, such as an XComArg, or a callable that Airflow calls when it renders."""
    return not isinstance(value, os.PathLike) and (hasattr(value, "resolve") or callable(value))


def find_run_dependent_option(task: Any) -> str | None:
    """Return the name of an option that makes the environment of `task` depend on a run, or None.

    An index option may have templates that read only `var` and `conn`, which is how a Dag supplies a credential.
    """
    task = _get_declared_task(task)
    expansion = task.expand_input.value if task.is_mapped else {}
    expansions = expansion if isinstance(expansion, list | tuple) else [expansion]
    if not all(isinstance(options, Mapping) for options in expansions):
        return "expand_kwargs"
    for name in _RESOLUTION_OPTIONS:
        expanded_values = [options[name] for options in expansions if name in options]
        values = _iterate_values([get_declared_option(task, name), expanded_values])
        if (expanded_values and name in INDEX_OPTIONS) or any(_is_run_dependent(task, name, item) for item in values):
            return name
    return None


def get_lock_directory(task: Any) -> str | None:
    """Return the directory of the Dag file of `task`, or None if the task's environment cannot be locked."""
    if not task.has_dag() or find_run_dependent_option(task):
        return None
    directory: str = os.path.dirname(os.path.abspath(task.dag.fileloc))
    while not os.path.isdir(directory):  # the Dag file is in a zip archive
        directory = os.path.dirname(directory)
    return directory


def list_declared_indexes(task: Any) -> tuple[str, ...]:
    """Return the unrendered `index_urls` of `task`, followed by its `index_urls_from_connection_ids`."""
    values = _iterate_values([get_declared_option(task, name) for name in INDEX_OPTIONS])
    return tuple(value for value in values if isinstance(value, str))


def _get_declared_task(task: Any) -> Any:
    return task.dag.task_dict.get(task.task_id, task) if task.has_dag() else task


def _is_run_dependent(task: Any, name: str, value: object) -> bool:
    """Return whether `value`, an item of the option `name`, is a reference or a template that a run resolves."""
    if not isinstance(value, str):
        return is_resolved_at_run_time(value)
    is_file_name = name == "requirements" and value.endswith(tuple(task.template_ext))
    if name not in TEMPLATED_OPTIONS or not (is_file_name or "{" in value):
        return False
    environment = task.get_template_env()
    try:
        source = environment.loader.get_source(environment, value)[0] if is_file_name else value
    except TemplateNotFound:  # rendering reports it
        return False
    template = environment.parse(source)
    if name in INDEX_OPTIONS:
        return not meta.find_undeclared_variables(template) <= {"var", "conn"}
    return any(token_type in ("variable_begin", "block_begin") for _, token_type, _ in environment.lex(source))


def _iterate_values(value: Any) -> Iterator[Any]:
    """Yield the items of the nested collection `value`, except None."""
    if isinstance(value, list | tuple | set | frozenset):
        for item in sorted(value, key=str) if isinstance(value, set | frozenset) else value:
            yield from _iterate_values(item)
    elif value is not None:
        yield reveal_credentials(value)
