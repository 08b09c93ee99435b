"""The `graphopt` command: finds the subcommand, and turns errors into a message and an exit code."""

from __future__ import annotations

import gc
import importlib
from typing import Any

import click

from graphopt.errors import GraphoptError, did_you_mean

_COMMANDS = (
    "fold",
    "optimize",
    "check-deadness",
    "lint",
    "explain",
    "diff",
    "inspect",
    "draw",
    "verify",
    "run",
)
_COULD_NOT_RUN = 2
_INTERRUPTED = 130


class _Commands(click.Group):
    """Imports a command's module only when it is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in _COMMANDS:
            raise click.UsageError(f"No such command '{cmd_name}'.{did_you_mean(cmd_name, _COMMANDS)}", ctx)
        command: click.Command = importlib.import_module(f"graphopt.cli.{cmd_name.replace('-', '_')}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except GraphoptError as error:
            _complain(str(error))
        except MemoryError:
            _complain("out of memory; nothing was written.")
        except KeyboardInterrupt:
            _complain("interrupted.")
            ctx.exit(_INTERRUPTED)
        ctx.exit(_COULD_NOT_RUN)
        return None


def _complain(message: str) -> None:
    from graphopt.report.escape import printable

    click.echo("error: " + "\n  ".join(map(printable, message.split("\n"))), err=True)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="graphopt", prog_name="graphopt")
def cli() -> None:
    """Optimise and check TensorFlow graph files, without TensorFlow.

    Exit 0: done or clean. 1: findings, or a difference. 2: could not run.
    """


def main() -> None:
    """The entry point of the installed program."""
    gc.disable()  # a run builds millions of long-lived objects and next to no cycles
    cli(prog_name="graphopt")
