import re
import shlex
from importlib import resources
from pathlib import Path
from string import Template

import click

_FILES = ("app.py", "test_app.py", "pyproject.toml", ".gitignore")


@click.command("init")
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path), default=".")
def create_project(directory: Path) -> None:
    """Create a starter project in DIRECTORY, with a Dag and a passing test."""
    if existing := [name for name in _FILES if name != ".gitignore" and (directory / name).exists()]:
        raise click.ClickException(
            f"{directory / existing[0]} exists already, so nothing was written; name a new directory"
        )
    name = re.sub(r"[^a-z0-9]+", "_", directory.resolve().name.lower()).strip("_")[:60] or "hello"
    directory.mkdir(parents=True, exist_ok=True)
    for target in _FILES:
        source = target.removeprefix(".")
        template = resources.files("dagwire.cli").joinpath(f"starter/{source}.txt").read_text(encoding="utf-8")
        if not (directory / target).exists():
            (directory / target).write_text(Template(template).substitute(name=name), encoding="utf-8")
    steps = [f"cd {shlex.quote(str(directory))}"] if directory != Path() else []
    steps += [
        "dagwire run app.py",
        "python -m pytest    # install pytest beside dagwire first",
        f"dagwire pack app.py -o dist/{name}",
    ]
    click.echo("\n  ".join([f"Made the Dag {name!r} in {directory / 'app.py'}. Next:", *steps]))
