import os
from pathlib import Path
from typing import Any

import click

from dagwire.cli.common import EXISTING_FILE, add_database_options


@click.command("stubs")
@click.argument("entry", type=EXISTING_FILE)
@click.argument("dag_ids", nargs=-1, metavar="[DAG_ID]...")
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, allow_dash=True), default="-", help="The file to write."
)
@click.option("--bundle", metavar="PATH", help="The packed file, from the directory of the declarations.")
@click.option("--stub", "as_stubs", is_flag=True, help="Write @task.stub, for Airflow's coordinator.")
@click.option("--queue", help="The queue that leads to the coordinator. Implies --stub.  [default: dagwire]")
@add_database_options
def write_stubs(
    entry: Path,
    dag_ids: tuple[str, ...],
    output: str,
    bundle: str | None,
    as_stubs: bool,
    queue: str | None,
    **sources: Any,
) -> None:
    """Write the @task.dagwire declarations for a bundle's handlers.

    The declarations refer to a packed ENTRY by its path relative to the output's directory. With no output file,
    or for a script, the packed file must be in that directory, unless --bundle sets another path.
    """
    from dagwire.authoring.handler import ANY_DAG
    from dagwire.cli.bundle_loading import build_database, load_bundle
    from dagwire.cli.stub_generator import generate_operator_module, generate_stub_module

    as_stubs |= queue is not None
    if as_stubs and bundle:
        raise click.UsageError("a stub names no bundle, so --bundle goes with neither --stub nor --queue")
    handlers = load_bundle(entry, build_database(**sources)).load_handlers()
    if not handlers:
        raise click.ClickException(f"{entry} registers no TaskHandler, so it needs no stubs")
    if unknown_ids := set(dag_ids) - handlers.keys():
        raise click.ClickException(
            f"{entry} has no handler for {min(unknown_ids)!r}; it has some for {', '.join(handlers)}"
        )
    selection = {dag_id: handlers[dag_id] for dag_id in dag_ids or handlers if not (as_stubs and dag_id == ANY_DAG)}
    if not selection:
        raise click.ClickException('only @task.dagwire can use a handler for "*". For a stub, register it by Dag id')
    if as_stubs:
        text = generate_stub_module(selection, queue or "dagwire")
    else:
        text = generate_operator_module(selection, bundle or _get_bundle_path(entry, output))
    with click.open_file(output, "w", "utf-8") as file:
        file.write(text)


def _get_bundle_path(entry: Path, output: str) -> str:
    if entry.suffix == ".py":
        return entry.stem.replace(".", "_")
    return entry.name if output == "-" else os.path.relpath(entry, Path(output).parent)
