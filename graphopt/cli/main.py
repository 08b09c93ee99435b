"""The `graphopt` command: finds the subcommand, and turns errors into a message and an exit code."""

from __future__ import annotations

import gc
import importlib
import signal
import sys
from typing import Any, NoReturn

import click

from graphopt.cli import windows
from graphopt.cli.streams import harden_streams
from graphopt.errors import GraphoptError, InternalError, did_you_mean

_COMMANDS = (
    "fold",
    "optimize",
    "freeze",
    "targets",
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
        return windows.expanding_file_names(command) if windows.IS_WINDOWS else command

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

    Start with `graphopt inspect MODEL`. For one deployable file, run
    `graphopt optimize MODEL model.pb --freeze --verify`.

    Exit 0: done or clean. 1: findings, or a difference. 2: could not run.
    """


def main() -> None:
    """The entry point of the installed program."""
    gc.disable()  # a run builds millions of long-lived objects and next to no cycles
    harden_streams()
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(number := getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(number, _unwind)
    try:
        cli(prog_name="graphopt", windows_expand_args=False)
    except Exception as error:  # noqa: BLE001 - Python would exit with 1, which here means findings
        _complain(str(error if isinstance(error, GraphoptError) else _as_internal(error)))
        sys.exit(_COULD_NOT_RUN)
    finally:
        gc.freeze()  # or Python's exit would free the graph object by object


def _unwind(signal_number: int, _frame: object) -> NoReturn:
    """End through the `finally` blocks, which remove half-written folders."""
    sys.exit(128 + signal_number)


def _as_internal(error: Exception) -> InternalError:
    import traceback

    if sys.flags.dev_mode:
        traceback.print_exception(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return InternalError(
        f"{type(error).__name__} at {frame.filename}:{frame.lineno}: {error}\n"
        "Run it again with PYTHONDEVMODE=1 for the details."
    )
