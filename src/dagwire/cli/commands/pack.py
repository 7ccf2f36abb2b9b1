from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import Any

import click

from dagwire.cli.common import EXISTING_FILE, format_count, format_size
from dagwire.version import SCHEMA_VERSION, SCHEMA_VERSIONS

_NOTABLE_SECONDS = 0.1
_MAX_UNGROUPED_FILES = 10


@click.command("pack")
@click.argument("entry", type=EXISTING_FILE)
@click.option("-o", "--output", required=True, type=click.Path(path_type=Path), help="The file to write. No suffix.")
@click.option("--python", metavar="X.Y[.Z]", help="The workers' Python version.  [default: this one]")
@click.option("--platform", metavar="P", help="The workers' machine, such as linux-aarch64.  [default: this one]")
@click.option("-r", "--requirements", type=EXISTING_FILE, help="Use these dependencies, not the project's.")
@click.option("--extra", "extras", metavar="NAME", multiple=True, help="Add an extra of the project's.")
@click.option("--group", "groups", metavar="NAME", multiple=True, help="Add a dependency group of the project's.")
@click.option(
    "--schema-version",
    type=click.Choice(SCHEMA_VERSIONS),
    default=SCHEMA_VERSION,
    show_default=True,
    help="The protocol version to declare. Use the older one if your Airflow lacks the newer.",
)
def pack_bundle(entry: Path, output: Path, **options: Any) -> None:
    """Build the executable bundle for Airflow's Dag directory.

    The bundle contains ENTRY, the other files of its project, and their dependencies, which are read from the
    script's PEP 723 block, or else from the project's uv.lock, pylock.toml, pyproject.toml or requirements.txt.
    """
    from dagwire.authoring.handler import ANY_DAG
    from dagwire.pack.build import pack_entry_script

    result = pack_entry_script(
        entry, output, report_progress=lambda step: click.echo(f"{step} ...", err=True), **options
    )
    size_text = format_size(output.stat().st_size)
    click.echo(f"Packed {output}: {size_text}, {result.platform_description}, build {result.build_id}")
    if result.dags:
        dags = [f"{dag_id} ({format_count(len(tasks), 'task')})" for dag_id, tasks in result.dags.items()]
        click.echo(f"  Dags: {_format_list(dags)}")
    if result.handlers:
        handlers = [
            f"{format_count(len(tasks), 'handler')} for {'any Dag' if dag_id == ANY_DAG else dag_id}"
            for dag_id, tasks in result.handlers.items()
        ]
        click.echo(f"  Handlers: {_format_list(handlers)}")
    click.echo(f"  Largest: {', '.join(f'{name} {format_size(size)}' for name, size in result.largest_packages)}")
    for reason, names in (
        ("as secrets", result.selection.secrets),
        ("as ignored by Git", _group_names_by_suffix(result.selection.ignored)),
        ("as hidden", _group_names_by_suffix(result.selection.hidden)),
    ):
        if names:
            click.echo(f"  Left out {reason}: {', '.join(names)} (see `include` under [tool.dagwire])")
    if result.unlisted_dependencies:
        click.echo(f"  Added, as the project imports but does not list them: {', '.join(result.unlisted_dependencies)}")
    if (total := result.import_seconds.total()) > _NOTABLE_SECONDS:
        imports = result.import_seconds.most_common(6)
        slowest = [f"{name} {seconds:.2f} s" for name, seconds in imports if seconds >= 0.01]
        click.echo(f"  Imports add {total:.2f} s to every task and parse: {', '.join(slowest)}")
        click.echo("    Move them into the functions that use them, so that only those tasks pay.")


def _format_list(names: list[str]) -> str:
    return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")


def _group_names_by_suffix(names: list[str]) -> list[str]:
    """Replace many files of one directory and suffix with a pattern, so that they do not obscure the other `names`."""
    groups = defaultdict(list)
    for name in names:
        path = PurePosixPath(name)
        groups[path.with_name(f"*{path.suffix}")].append(name)
    return [
        item
        for pattern, group in groups.items()
        for item in (group if len(group) <= _MAX_UNGROUPED_FILES else [f"{pattern} ({len(group)} files)"])
    ]
