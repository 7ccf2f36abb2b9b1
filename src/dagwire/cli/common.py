"""Options and formatting that the commands share. `--help` loads this module, so it imports little."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _parse_pairs(_: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    if not all(text.find("=") > 0 for text in texts):
        raise click.BadParameter(f"write it as {option.metavar}")
    return {key: value for key, _, value in (text.partition("=") for text in texts)}


KEY_VALUE_OPTION: dict[str, Any] = {"multiple": True, "callback": _parse_pairs}


def add_database_options(command: F) -> F:
    """Add the options for Variables and Connections to `command`. AIRFLOW_VAR_* and AIRFLOW_CONN_* work too."""
    options = [
        click.option("--var", metavar="KEY=VALUE", help="A Variable.", **KEY_VALUE_OPTION),
        click.option("--conn", metavar="ID=URI", help="A Connection, as a URI or JSON.", **KEY_VALUE_OPTION),
        click.option("--variables", "variables_file", type=EXISTING_FILE, help="From `airflow variables export`."),
        click.option(
            "--connections", "connections_file", type=EXISTING_FILE, help="From `airflow connections export`."
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def colorize_text(text: str, colour: str) -> str:
    """Style `text` with `colour` unless NO_COLOR is set. click.echo strips the style if output is not a terminal."""
    return text if os.environ.get("NO_COLOR") else click.style(text, fg=colour)


def format_size(size: int) -> str:
    return f"{size / 1e6:.1f} MB" if size >= 100_000 else f"{size / 1e3:.1f} kB"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
