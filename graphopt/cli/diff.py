"""`graphopt diff`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from graphopt.cli import options
from graphopt.cli.destinations import check_destination
from graphopt.cli.progress import progress
from graphopt.cli.terminal import screen

if TYPE_CHECKING:
    from graphopt.ir.graph import Graph
    from graphopt.report.formats import Format

_GIT_ARGUMENTS = (1, 7, 8, 9)  # an unmerged path; a change; a rewrite; a rename or a copy
_GIT_NO_FILE = "/dev/null"  # on every system


@click.command("diff")
@click.argument("paths", nargs=-1, metavar="A B")
@options.tags_option
@options.format_option("text", "json", "markdown")
@options.report_option
@options.verbose_option
@click.option("--git", is_flag=True, help="Act as git's diff driver: take its arguments, and exit 0.")
@click.pass_context
def command(
    ctx: click.Context,
    paths: tuple[str, ...],
    tags: tuple[str, ...] | None,
    form: Format,
    report_path: Path | None,
    verbose: bool,
    git: bool,
) -> None:
    """Show how graph B differs from graph A.

    Variables are compared by value. The numbers that TensorFlow 2 puts into names, the order of nodes and
    the encoding of tensors make no difference. Exit 0: the same. 1: different.
    """
    from graphopt.diffing.graphs import diff
    from graphopt.files.reading import read_graph
    from graphopt.report.diff import render_diff

    if git:
        if (sides := _read_for_git(paths, tags)) is None:
            return
    elif len(paths) == 2:
        sides = []
        with progress() as step:
            for path in paths:
                step(f"reading {path}")
                sides.append((path, read_graph(path, tags=tags)))
    else:
        raise click.UsageError(f"Expected two graphs, A and B, but got {len(paths)}.")
    (before, old), (after, new) = sides
    check_destination(report_path, "--report", old, new)
    with progress() as step:
        step("comparing")
        difference = diff(old, new)
    color, width = screen(report_path)
    text = render_diff(
        difference, form=form, before=before, after=after, verbose=verbose, color=color, width=width
    )
    options.emit(text + "\n" if git else text, report_path)
    ctx.exit(1 if difference and not git else 0)


def _read_for_git(arguments: tuple[str, ...], tags: tuple[str, ...] | None) -> list[tuple[str, Graph]] | None:
    """Each side's label and graph. If there are none, say why: an error would end git's whole diff."""
    from graphopt.files.errors import ReadError
    from graphopt.files.reading import read_graph
    from graphopt.ir.graph import Graph
    from graphopt.report.escape import printable

    if len(arguments) not in _GIT_ARGUMENTS:
        raise click.UsageError(
            "--git is for git to call: git config diff.graphopt.command 'graphopt diff --git --'"
        )
    old_name = arguments[0]
    if len(arguments) == 1:
        click.echo(printable(f"{old_name}: not compared, since it is unmerged"))
        return None
    new_name = arguments[7] if len(arguments) > 7 else old_name
    sides = []
    for label, file in ((f"a/{old_name}", arguments[1]), (f"b/{new_name}", arguments[4])):
        try:
            sides.append((file, Graph()) if file == _GIT_NO_FILE else (label, read_graph(file, tags=tags)))
        except ReadError as error:
            click.echo(printable(f"{label}: not compared: {error.cause}"))
            return None
    return sides
