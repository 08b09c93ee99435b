"""`graphopt run`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from graphopt.cli import options
from graphopt.cli.destinations import check_destination
from graphopt.cli.progress import progress
from graphopt.cli.run_options import running_options, take_settings
from graphopt.cli.terminal import screen


@click.command("run")
@click.argument("source", metavar="FILE")
@options.outputs_option
@options.inputs_option
@options.signature_option
@options.set_option
@options.input_shape_option
@options.tags_option
@options.checkpoint_option
@running_options
@click.option(
    "--save", type=click.Path(dir_okay=False, path_type=Path), metavar="OUT.npz",
    help="Write the outputs, keyed by tensor name, instead of a summary.",
)  # fmt: skip
@options.verbose_option
def command(
    source: str, tags: tuple[str, ...] | None, save: Path | None, verbose: bool, **arguments: Any
) -> None:
    """Run a graph in numpy.

    Without --feeds, the inputs are seeded random numbers, and flags are false.
    Exit 2 if the graph fails, or has ops that graphopt cannot run.
    """
    from graphopt.files.reading import open_graph
    from graphopt.report.escape import printable
    from graphopt.report.running import render_run
    from graphopt.runtime.npz import write_tensors
    from graphopt.verification.single_run import run_once

    settings = take_settings(arguments)
    with progress() as step, options.about(source):
        step(f"reading {source}")
        graph = open_graph(source, tags=tags)
        check_destination(save, "--save", graph)
        step("running")
        drawn, outputs, notes = run_once(graph, **arguments, **settings)
    for note in notes:
        click.echo(f"note: {printable(note)}", err=True)
    if save is None:
        color, width = screen(None)
        options.emit(render_run(source, drawn, outputs, verbose=verbose, color=color, width=width))
    else:
        write_tensors(save, outputs)
