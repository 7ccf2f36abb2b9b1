import os
import stat
import sys
from pathlib import Path
from typing import Any

import click

from dagwire.cli.common import add_database_options, format_count
from dagwire.cli.dag_directory import EXISTING_DIRECTORY, load_environments, report_progress
from dagwire.errors import DagwireError


@click.command("sync")
@click.argument("directory", type=EXISTING_DIRECTORY)
@add_database_options
def sync_environments(directory: Path, **database_options: Any) -> None:
    """Build the environments of the inline tasks in DIRECTORY into DAGWIRE_CACHE, so that a worker needs no index.

    Run the command on the worker or in its image, in Airflow's environment. It requires no database. If it runs as
    root, every user can read the cache. The exit code is 1 if a build fails.
    """
    _, tasks_by_spec = load_environments(directory, "built", (), **database_options)

    from dagwire.airflow.inline.inventory import attribute_errors
    from dagwire.environments.entries import write_to_image
    from dagwire.environments.launch import prepare_launch

    os.environ.update(_build_interpreter_variables())
    built_count = 0
    for spec, tasks in tasks_by_spec.items():
        try:
            with (
                attribute_errors(tasks[0]),
                write_to_image(),
                prepare_launch(spec, os.environ, report_progress) as launch,
            ):
                _report_private_interpreter(launch.command[0])
                built_count += 1
        except DagwireError as error:
            click.echo(f"Error: {error}\n", err=True)
    click.echo(f"Synced {built_count} of {format_count(len(tasks_by_spec), 'environment')}")
    sys.exit(0 if built_count == len(tasks_by_spec) else 1)


def _build_interpreter_variables() -> dict[str, str]:
    """Return the environment variables with which `sync` pins interpreters that a worker would select and can run.

    A worker has Airflow's environment on PATH, which an image's build step or `sudo` may lack. uv installs a Python in
    the home directory by default, which a worker lacks if it is another user or receives only the cache.
    """
    from dagwire.launcher.launcher import list_cache_roots

    variables, directories = {}, os.get_exec_path()
    if (bin_directory := os.path.dirname(sys.executable)) not in directories:
        variables["PATH"] = os.pathsep.join([bin_directory, *directories])
    data_directory = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    if not os.environ.get("UV_PYTHON_INSTALL_DIR") and not any(Path(data_directory).glob("uv/python/*/bin")):
        variables["UV_PYTHON_INSTALL_DIR"] = f"{list_cache_roots()[0]}/image.pythons"
    return variables


def _report_private_interpreter(python: str) -> None:
    """Warn if only the current user can run the interpreter to which `python` links."""
    path = Path(python).resolve()
    if private_paths := [item for item in (path, *path.parents) if not item.stat().st_mode & stat.S_IXOTH]:
        click.echo(
            f"Warning: a worker that runs as another user cannot use {path}, since {private_paths[-1]} is private. "
            "Put a shared Python first on PATH, or set UV_PYTHON_INSTALL_DIR to a shared directory, and sync again",
            err=True,
        )
