from pathlib import Path
from typing import Any

import click

from dagwire.cli.common import EXISTING_FILE, add_database_options

_FORMAT_BY_SUFFIX = {".svg": "svg", ".html": "html", ".htm": "html"}
_FORMAT_BY_SUFFIX |= dict.fromkeys((".mmd", ".mermaid", ".txt"), "mermaid")


@click.command("graph")
@click.argument("entry", type=EXISTING_FILE)
@click.argument("dag_id", required=False)
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="The file to write.")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["mermaid", "svg", "html"]),
    help="[default: by -o's suffix, or mermaid]",
)
@add_database_options
def draw_graph(entry: Path, dag_id: str | None, output: Path | None, output_format: str | None, **sources: Any) -> None:
    """Draw a Dag, with its groups and labels. The SVG and HTML outputs need no network."""
    from dagwire.cli.bundle_loading import build_database, load_bundle
    from dagwire.cli.diagram import mermaid, model, svg
    from dagwire.local.dag_runner import choose_dag

    if not (output_format := output_format or (_FORMAT_BY_SUFFIX.get(output.suffix.lower()) if output else "mermaid")):
        raise click.UsageError("name the output .svg, .html or .mmd, or give --format")
    dags = load_bundle(entry, build_database(**sources)).dags
    diagram = model.Diagram(dags[choose_dag(list(dags), dag_id)])
    text = {"mermaid": mermaid.render_flowchart, "svg": svg.render_svg, "html": svg.render_html}[output_format](diagram)
    if output:
        output.write_text(text, encoding="utf-8")
    else:
        click.echo(text, nl=False)
