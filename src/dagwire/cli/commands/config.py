import json
import shlex

import click

_CLASSES = {
    "stock": "airflow.sdk.coordinators.executable.ExecutableCoordinator",
    "dagwire": "dagwire.airflow.Coordinator",
}


@click.command("config")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["env", "cfg", "helm"]),
    default="env",
    show_default=True,
    help="Environment variables, airflow.cfg or Helm values.",
)
@click.option(
    "--coordinator",
    type=click.Choice(list(_CLASSES)),
    default="stock",
    show_default=True,
    help="Airflow's own, or the faster one that needs dagwire installed in Airflow.",
)
@click.option("--queue", "queues", multiple=True, default=["dagwire"], show_default=True, help="A queue of your tasks.")
@click.option(
    "--handlers-in",
    metavar="NAME",
    help="The Dag bundle that holds the handlers of all stubs.  [default: each stub's own]",
)
def print_config(output_format: str, coordinator: str, queues: tuple[str, ...], handlers_in: str | None) -> None:
    """Print the two settings that Airflow needs to run bundles."""
    options = {} if handlers_in is None else {"kwargs": {"task_handler_bundle_name": handlers_in}}
    settings = {
        "coordinators": json.dumps({"dagwire": {"classpath": _CLASSES[coordinator]} | options}),
        "queue_to_coordinator": json.dumps(dict.fromkeys(queues, "dagwire")),
    }
    if output_format == "env":
        lines = [f"export AIRFLOW__SDK__{name.upper()}={shlex.quote(value)}" for name, value in settings.items()]
    elif output_format == "cfg":
        lines = ["[sdk]", *(f"{name} = {value.replace('%', '%%')}" for name, value in settings.items())]
    else:
        import yaml

        lines = [yaml.safe_dump({"config": {"sdk": settings}}, width=1000).rstrip()]
    click.echo("\n".join(lines))
