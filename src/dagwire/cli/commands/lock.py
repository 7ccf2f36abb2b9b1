import os
from pathlib import Path
from typing import Any

import click

from dagwire.cli.common import add_database_options, format_count
from dagwire.cli.dag_directory import EXISTING_DIRECTORY, load_environments, report_progress


@click.command("lock")
@click.argument("directory", type=EXISTING_DIRECTORY)
@click.option("--upgrade", "-U", is_flag=True, help="Discard the existing pins, and resolve to the newest versions.")
@add_database_options
def lock_environments(directory: Path, upgrade: bool, **database_options: Any) -> None:
    """Write a pylock file for each environment of the inline tasks in DIRECTORY, beside the Dag file.

    Workers then install exactly those packages. The command requires Airflow in the same environment, and no database.
    """
    dags, tasks_by_spec = load_environments(directory, "locked", ("venv_cache_path",), **database_options)

    from dagwire.airflow.inline.inventory import attribute_errors, list_directory_lock_files
    from dagwire.environments.lock_files import compute_lock_path, is_lockable
    from dagwire.environments.lock_writer import build_lock_text, write_lock_file

    specs_by_path, tasks_by_path = {}, dict[str, list[Any]]()
    for spec, tasks in tasks_by_spec.items():
        if is_lockable(spec):
            specs_by_path[path := compute_lock_path(spec)] = spec
            tasks_by_path.setdefault(path, []).extend(tasks)
    texts = {}
    for path, tasks in tasks_by_path.items():  # nothing is written unless every resolution succeeds
        with attribute_errors(tasks[0]):
            task_names = sorted({f"{task.dag_id}/{task.task_id}" for task in tasks})
            texts[path] = build_lock_text(specs_by_path[path], task_names, report_progress, should_upgrade=upgrade)
    for path, text in texts.items():
        click.echo(f"{'Wrote' if write_lock_file(path, text) else 'Kept'} {os.path.relpath(path, directory)}")
    for path in sorted(list_directory_lock_files(dags, directory) - texts.keys()):
        os.unlink(path)
        click.echo(f"Removed {os.path.relpath(path, directory)}")
    click.echo(f"Locked {format_count(len(texts), 'environment')}")
