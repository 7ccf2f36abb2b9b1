import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

from dagwire.cli.common import add_database_options, colorize_text, format_count
from dagwire.cli.dag_directory import EXISTING_DIRECTORY, load_dag_directory


@click.command("check")
@click.argument("directory", type=EXISTING_DIRECTORY)
@click.option(
    "--handlers-in", type=EXISTING_DIRECTORY, help="The directory with the bundles of stubs.  [default: DIRECTORY]"
)
@click.option("--queue", "queues", multiple=True, help="Check only the stubs on this queue.  [default: all]")
@add_database_options
def check_dags(directory: Path, handlers_in: Path | None, queues: tuple[str, ...], **database_options: Any) -> None:
    """Check the @task.dagwire and @task.stub tasks of a Dag directory against their bundles and lock files.

    The command requires Airflow in the same environment, and no database or index. The exit code is 1 if a check fails.
    """
    dags, errors = load_dag_directory(directory, **database_options)

    from dagwire.airflow.check import check_bundles
    from dagwire.airflow.inline.checks import check_inline_tasks
    from dagwire.host.handler_discovery import load_handlers
    from dagwire.local.api_server import LocalApiServer
    from dagwire.local.database import InMemoryDatabase

    handle_request = LocalApiServer(InMemoryDatabase(), None).handle_request
    get_handlers = partial(load_handlers, handle_request=handle_request)
    report = check_bundles(dags, directory, handlers_in or directory, queues, get_handlers)
    errors += [*report.errors, *check_inline_tasks(dags, directory)]
    for error in errors:
        click.echo(f"{error}\n")
    summary = f"Checked {format_count(report.task_count, 'task')} in {format_count(len(dags), 'Dag')}"
    error_count_text = format_count(len(errors), "problem")
    verdict = colorize_text(error_count_text, "red") if errors else colorize_text("no problems", "green")
    click.echo(f"{summary}: {verdict}")
    sys.exit(1 if errors else 0)
