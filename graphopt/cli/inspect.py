"""`graphopt inspect`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from graphopt.cli import options
from graphopt.cli.destinations import check_destination
from graphopt.cli.terminal import screen

if TYPE_CHECKING:
    from graphopt.report.formats import Format


@click.command("inspect")
@click.argument("path", metavar="FILE")
@options.tags_option
@options.format_option("text", "json", "markdown")
@options.report_option
@options.verbose_option
def command(
    path: str, tags: tuple[str, ...] | None, form: Format, report_path: Path | None, verbose: bool
) -> None:
    """Show a graph's inputs, outputs, ops and weights.

    Also its versions, signatures, training flags, loops and functions.
    """
    from graphopt.files.reading import read_graph
    from graphopt.report.inspect import render_inspection

    graph = read_graph(path, tags=tags)
    check_destination(report_path, "--report", graph)
    color, width = screen(report_path)
    text = render_inspection(graph, form=form, path=path, verbose=verbose, color=color, width=width)
    options.emit(text, report_path)
