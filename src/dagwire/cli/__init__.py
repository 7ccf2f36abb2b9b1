"""The `dagwire` command. Each subcommand's module loads only when it runs, or for `--help`."""

import importlib
import signal
import threading

import click

from dagwire.errors import DagwireError
from dagwire.version import VERSION

_FUNCTION_BY_COMMAND = {
    "init": "create_project",
    "run": "run_dag",
    "pack": "pack_bundle",
    "unpack": "unpack_bundle",
    "inspect": "inspect_bundle",
    "graph": "draw_graph",
    "stubs": "write_stubs",
    "check": "check_dags",
    "lock": "lock_environments",
    "sync": "sync_environments",
    "config": "print_config",
    "completion": "print_completion_script",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_FUNCTION_BY_COMMAND)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _FUNCTION_BY_COMMAND:
            return None
        module = importlib.import_module(f"dagwire.cli.commands.{cmd_name}")
        command: click.Command = getattr(module, _FUNCTION_BY_COMMAND[cmd_name])
        return command

    def invoke(self, ctx: click.Context) -> object:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that temporary directories are removed
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (DagwireError, OSError) as error:
            raise click.ClickException(str(error)) from None


@click.group("dagwire", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, message="%(prog)s %(version)s")
def main() -> None:
    """Write, test and pack Airflow Dags in plain Python."""
