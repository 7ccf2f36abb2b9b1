import click
from click.shell_completion import get_completion_class


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def print_completion_script(shell: str) -> None:
    """Print the shell's completion script, as in: eval "$(dagwire completion bash)"."""
    completion_class = get_completion_class(shell)
    assert completion_class is not None
    command = click.get_current_context().find_root().command
    click.echo(completion_class(command, {}, "dagwire", "_DAGWIRE_COMPLETE").source())
