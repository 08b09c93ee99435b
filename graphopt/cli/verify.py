"""`graphopt verify`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from graphopt.cli import options
from graphopt.cli.destinations import check_destination
from graphopt.cli.progress import progress
from graphopt.cli.run_options import take_settings, verification_options
from graphopt.cli.terminal import screen
from graphopt.errors import GraphoptError

if TYPE_CHECKING:
    from graphopt.report.formats import Format
    from graphopt.verification.outcome import Verification


@click.command("verify", short_help="Run two graphs on the same inputs, and compare them.")
@click.argument("a")
@click.argument("b")
@options.outputs_option
@options.inputs_option
@options.signature_option
@options.set_option
@options.input_shape_option
@options.tags_option
@options.checkpoint_option
@click.option("--use-averages", is_flag=True, help="Take each variable's moving average, as freezing can.")
@verification_options
@options.format_option("text", "json", "markdown")
@options.report_option
@options.verbose_option
def command(
    a: str,
    b: str,
    tags: tuple[str, ...] | None,
    form: Format,
    report_path: Path | None,
    verbose: bool,
    **arguments: Any,
) -> None:
    """Run graphs A and B on the same inputs, and compare their outputs.

    Inputs are seeded random numbers unless you give your own, and boolean inputs are tried both
    ways. Exit 0: the same. 1: different. 2: could not verify.
    """
    from graphopt.files.reading import open_graph
    from graphopt.verification.verify import verify

    feeds_path = arguments["feeds"]
    settings = take_settings(arguments)
    with progress() as step:
        graphs = []
        for path in (a, b):
            step(f"reading {path}")
            with options.about(path):
                graphs.append(open_graph(path, tags=tags))
        check_destination(report_path, "--report", *graphs, feeds_path)
        step("running both graphs")
        with options.about(a):
            result = verify(graphs[0], graphs[1], **arguments, **settings)
    conclude(result, (a, b), form, report_path, verbose)


def conclude(
    result: Verification,
    names: tuple[str, str],
    form: Format,
    report_path: Path | None,
    verbose: bool,
    after: str = "",
) -> NoReturn:
    """Print the report and exit with the verdict's code. `after` is what else to say if it did not pass."""
    from graphopt.report.escape import printable
    from graphopt.report.running import render_verification

    color, width = screen(report_path)
    text = render_verification(result, form=form, names=names, verbose=verbose, color=color, width=width)
    if result.runs or result.verdict != "unverified" or form != "text" or report_path:
        options.emit(text, report_path)
    if result.verdict == "unverified":
        raise GraphoptError(f"{names[0]}: could not verify. {result.reason}{after}")
    if not result and after:
        click.echo(printable(f"error: {names[0]}: the rewrite changed the results.{after}"), err=True)
    click.get_current_context().exit(0 if result else 1)
