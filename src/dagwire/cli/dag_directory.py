"""Loading of a Dag directory for `check`, `lock` and `sync`. `--help` loads this module, so it imports little."""

import json
import os
import sys
import tempfile
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from dagwire.environments.spec import EnvironmentSpec

EXISTING_DIRECTORY = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


def load_dag_directory(directory: Path, **database_options: Any) -> tuple[dict[str, Any], list[str]]:
    """Return the Dags in `directory` by id, and the import errors.

    The Variables and Connections in `database_options` reach Airflow as environment variables.
    """
    context = click.get_current_context()
    if not any(metadata.distributions(name="apache-airflow-core")):
        raise click.ClickException(
            f"{context.command.name} imports your Dag files, so it needs Airflow 3.1 or later, which {sys.executable} "
            "lacks. Install dagwire in Airflow's environment, and run it from there"
        )
    if "AIRFLOW_HOME" not in os.environ:  # otherwise Airflow would create ~/airflow
        os.environ["AIRFLOW_HOME"] = context.with_resource(tempfile.TemporaryDirectory())
    os.environ.update(AIRFLOW__CORE__DAGS_FOLDER=str(directory), AIRFLOW__CORE__LOAD_EXAMPLES="False")
    os.environ.setdefault("AIRFLOW__LOGGING__LOGGING_LEVEL", "CRITICAL")  # Airflow would log each import error too

    from dagwire.airflow.dag_loading import parse_directory
    from dagwire.cli.bundle_loading import read_database_options

    for prefix, values in zip(("VAR", "CONN"), read_database_options(**database_options), strict=True):
        for key, value in values.items():
            os.environ[f"AIRFLOW_{prefix}_{key.upper()}"] = value if isinstance(value, str) else json.dumps(value)
    return parse_directory(directory)


def load_environments(
    directory: Path, participle: str, ignored_options: tuple[str, ...], **database_options: Any
) -> "tuple[dict[str, Any], dict[EnvironmentSpec, list[Any]]]":
    """Return the Dags in `directory`, and their inline tasks by environment. An import error fails the command.

    A task whose environment depends on a run is left out, with a warning that it cannot be `participle`.
    The `ignored_options` of each task are not evaluated.
    """
    dags, errors = load_dag_directory(directory, **database_options)
    if errors:
        raise click.ClickException("\n\n".join(errors))

    from dagwire.airflow.inline.declared_options import find_run_dependent_option
    from dagwire.airflow.inline.inventory import attribute_errors, list_declared_specs, list_inline_tasks
    from dagwire.airflow.option_selection import format_task_label

    tasks_by_spec: dict[EnvironmentSpec, list[Any]] = {}
    for task in list_inline_tasks(dags):
        if option := find_run_dependent_option(task):
            report_progress(
                f"Warning: {format_task_label(task)}: the environment cannot be {participle}, since `{option}` "
                "depends on a run (a template or an XCom). Workers resolve it at run time, from an index. To prevent "
                "that, give a literal value or a .txt file with no template"
            )
            continue
        with attribute_errors(task):
            for spec in list_declared_specs(task, ignored_options):
                tasks_by_spec.setdefault(spec, []).append(task)
    return dags, tasks_by_spec


def report_progress(text: str) -> None:
    click.echo(text, err=True)
