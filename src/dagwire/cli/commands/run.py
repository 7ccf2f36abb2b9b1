from pathlib import Path
from typing import Any

import click

from dagwire.cli.common import EXISTING_FILE, KEY_VALUE_OPTION, add_database_options


@click.command("run")
@click.argument("entry", type=EXISTING_FILE)
@click.argument("dag_id", required=False)
@click.option("--conf", metavar="JSON", help="The run's conf, or @FILE to read it from.")
@click.option("--logical-date", metavar="DATE", help="In ISO 8601, or 'none'.  [default: now]")
@add_database_options
@click.option("--task", "task_id", metavar="ID", help="Run this one task or handler alone.")
@click.option(
    "--arg", "arguments", metavar="NAME=VALUE", help="An argument for --task, as JSON or text.", **KEY_VALUE_OPTION
)
@click.option("--pdb", "debug", is_flag=True, help="Keep the terminal for breakpoint(), and debug a failure.")
@click.option("--skip-waits", is_flag=True, help="Do not wait for retries, sensors' intervals or times.")
@click.option(
    "--answer", "answers", metavar="TASK=OPTION", help="Answer a question, with an option or JSON.", **KEY_VALUE_OPTION
)
@click.option("--parallelism", type=click.IntRange(1), default=16, show_default=True, help="Tasks at a time.")
@click.option("--record", type=click.Path(file_okay=False, path_type=Path), help="Save each conversation here.")
@click.option("--json", "as_json", is_flag=True, help="Print only the result on stdout, as JSON.")
@click.option("-q", "--quiet", is_flag=True, help="Show only the tasks' warnings and errors.")
def run_dag(**options: Any) -> None:
    """Run a Dag locally, without Airflow. Each task runs in a subprocess.

    ENTRY is an entry script or a packed file. DAG_ID may be omitted if the bundle has one Dag.
    The exit code is 1 if the run fails.
    """
    from dagwire.cli.local_run import run_local_dag

    click.get_current_context().exit(run_local_dag(**options))
