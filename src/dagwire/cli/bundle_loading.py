"""Loading the bundle that a command names, with the Variables and Connections from its options."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import anyio
import click

from dagwire.host.spawn import LaunchSpec
from dagwire.local import export_files
from dagwire.local.bundle_process import parse_dags, parse_handlers, prepare_launch_spec
from dagwire.local.database import InMemoryDatabase
from dagwire.protocol.parsing import HandlerDeclaration


class LoadedBundle(NamedTuple):
    launch_spec: LaunchSpec
    database: InMemoryDatabase
    dags: dict[str, Any]

    def load_handlers(self) -> dict[str, list[HandlerDeclaration]]:
        return anyio.run(parse_handlers, self.launch_spec, self.database)


def build_database(**database_options: Any) -> InMemoryDatabase:
    return InMemoryDatabase(*read_database_options(**database_options))


def read_database_options(
    var: dict[str, str], conn: dict[str, str], variables_file: Path | None, connections_file: Path | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the Variables and the Connections. Flags override files, and both override the environment."""
    variables = export_files.read_variables(variables_file) if variables_file else {}
    connections = export_files.read_connections(connections_file) if connections_file else {}
    # Tasks inherit these, and look them up as they would on a worker.
    for entries in (variables, connections):
        os.environ.update(export_files.pop_environment_variables(entries))
    return variables | var, connections | conn


def load_bundle(path: Path, database: InMemoryDatabase) -> LoadedBundle:
    launch_context = prepare_launch_spec(path, database, lambda text: click.echo(text, err=True))
    launch_spec = click.get_current_context().with_resource(launch_context)
    return LoadedBundle(launch_spec, database, anyio.run(parse_dags, launch_spec, database))
