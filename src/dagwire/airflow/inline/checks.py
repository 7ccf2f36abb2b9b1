"""The part of `dagwire check` that validates inline tasks: their bodies and their locks. It contacts no index."""

import os
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from dagwire.airflow.inline.declared_options import (
    INDEX_OPTIONS,
    find_run_dependent_option,
    get_declared_option,
)
from dagwire.airflow.inline.inventory import (
    attribute_errors,
    list_declared_specs,
    list_directory_lock_files,
    list_inline_tasks,
)
from dagwire.airflow.inline.source import find_name_errors
from dagwire.airflow.option_selection import format_task_label, get_task_function
from dagwire.environments.lock_files import compute_lock_path, describe_missing_lock, is_lockable, load_lock_file
from dagwire.environments.projects.build import check_project_lock
from dagwire.errors import DagwireError


def check_inline_tasks(dags: Mapping[str, Any], dag_directory: Path) -> Iterator[str]:
    """Yield the errors of the inline tasks of `dags`.

    If `dag_directory` has a lock file at any depth, every environment that can be locked must have one.
    """
    lock_paths = list_directory_lock_files(dags, dag_directory)
    find_cached_errors, check_project = cache(find_name_errors), cache(check_project_lock)
    for task in list_inline_tasks(dags):
        for text in find_cached_errors(get_task_function(task), get_declared_option(task, "serializer")):
            yield f"{format_task_label(task)}: {text}"
        if find_run_dependent_option(task):
            continue
        try:
            with attribute_errors(task):
                for spec in list_declared_specs(task, (*INDEX_OPTIONS, "venv_cache_path")):
                    if spec.project:
                        check_project(spec.project)
                    elif lock_paths and is_lockable(spec):
                        if not os.path.isfile(path := compute_lock_path(spec)):
                            raise DagwireError(describe_missing_lock(spec))
                        load_lock_file(path, spec, needs_urls=False)  # raises if the file is damaged
        except DagwireError as error:
            yield str(error)
