"""`graphopt inspect`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from graphopt.cli import options
from graphopt.cli.destinations import check_destination
from graphopt.cli.progress import progress
from graphopt.cli.terminal import screen

if TYPE_CHECKING:
    from graphopt.report.formats import Format


@click.command("inspect")
@click.argument("path", metavar="FILE")
@options.signature_option
@options.shown_outputs_option
@options.input_shape_option
@options.checkpoint_option
@options.tags_option
@options.format_option("text", "json", "markdown")
@options.report_option
@options.verbose_option
def command(
    path: str,
    signature: tuple[str, ...],
    outputs: tuple[str, ...],
    input_shapes: dict[str, tuple[int | None, ...]],
    checkpoint: str | None,
    tags: tuple[str, ...] | None,
    form: Format,
    report_path: Path | None,
    verbose: bool,
) -> None:
    """Show a model's inputs, outputs, layers, weights and costs.

    Also its versions, signatures, ops, training flags, loops and functions. FILE may be a bare checkpoint.
    """
    from graphopt.files.checkpoints import open_checkpoint
    from graphopt.files.errors import NotAGraphError
    from graphopt.files.parts import is_checkpoint
    from graphopt.files.reading import read_graph
    from graphopt.report.choosing import Choice
    from graphopt.report.inspect import render_inspection
    from graphopt.report.variables import render_checkpoint

    choice = Choice(signature, outputs, input_shapes)
    color, width = screen(report_path)
    with progress() as step:
        step(f"reading {path}")
        try:
            graph = read_graph(path, tags=tags)
        except NotAGraphError:
            # With options that only a graph can answer, the error says which file to pass.
            if any(choice) or checkpoint or not is_checkpoint(Path(path)):
                raise
            check_destination(report_path, "--report", Path(path))
            saved = open_checkpoint(path)
            text = render_checkpoint(saved, form=form, path=path, verbose=verbose, color=color, width=width)
        else:
            check_destination(report_path, "--report", graph)
            step("inspecting")
            with options.about(path):
                text = render_inspection(
                    graph, choice, checkpoint, form=form, path=path, verbose=verbose, color=color, width=width
                )
    options.emit(text, report_path)
