"""The inline tasks of parsed Dags, their environments and their lock files, for `dagwire check`, `lock` and `sync`."""

import copy
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dagwire.airflow.adapter.files import list_visible_files
from dagwire.airflow.inline.declared_options import get_lock_directory
from dagwire.airflow.inline.options import is_inline_task, list_environment_specs
from dagwire.airflow.option_selection import format_task_label
from dagwire.environments.lock_files import list_lock_files
from dagwire.environments.spec import EnvironmentSpec
from dagwire.errors import DagwireError


def list_inline_tasks(dags: Mapping[str, Any]) -> list[Any]:
    tasks = (task for dag in dags.values() for task in dag.tasks if is_inline_task(task))
    return sorted(tasks, key=lambda task: (task.dag_id, task.task_id))


def list_declared_specs(task: Any, ignored_options: Collection[str]) -> list[EnvironmentSpec]:
    """Return the environments of `task` outside a run. The `ignored_options` are neither rendered nor looked up."""
    task_copy = copy.copy(task)
    if task.is_mapped:
        task_copy.partial_kwargs = task.partial_kwargs | dict.fromkeys(ignored_options)
    else:
        vars(task_copy).update(dict.fromkeys(ignored_options))
    try:
        return list_environment_specs(task_copy)
    except DagwireError:
        raise
    except Exception as error:  # the type for a missing Variable or Connection depends on Airflow's version
        raise DagwireError(
            f"{error}\nThis command needs no database: pass --conn ID=URI or --var KEY=VALUE, or set AIRFLOW_CONN_* or "
            "AIRFLOW_VAR_*"
        ) from None


def list_directory_lock_files(dags: Mapping[str, Any], dag_directory: Path) -> set[str]:
    """Return the lock files under `dag_directory`, except in the directories that .airflowignore excludes."""
    directories = {str(path.parent) for path in list_visible_files(dag_directory)}
    directories.update(filter(None, map(get_lock_directory, list_inline_tasks(dags))), [str(dag_directory)])
    return {path for directory in directories for path in list_lock_files(directory)}


@contextmanager
def attribute_errors(task: Any) -> Iterator[None]:
    """Raise each DagwireError, OSError or ValueError of the block as a DagwireError that names `task` and its Dag."""
    try:
        yield
    except (DagwireError, OSError, ValueError) as error:  # an invalid `python` raises ValueError
        label = format_task_label(task)
        raise DagwireError(f"{label}: {str(error).removeprefix(f'{label}: ')}") from None
