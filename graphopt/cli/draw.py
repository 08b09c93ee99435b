"""`graphopt draw`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from graphopt.cli import options
from graphopt.cli.destinations import check_destination
from graphopt.cli.progress import progress
from graphopt.errors import FileError, did_you_mean

if TYPE_CHECKING:
    from graphopt.ir.graph import Graph


@click.command("draw")
@click.argument("path", metavar="FILE")
@click.option(
    "-o", "--output", required=True, type=click.Path(readable=False), metavar="OUT",
    help="The picture: .svg, .png or .pdf through Graphviz, or .dot, which needs no program.",
)  # fmt: skip
@click.option(
    "--against",
    type=click.Path(readable=False),
    metavar="OTHER",
    help="Draw this earlier graph alongside, and colour by change.",
)
@click.option(
    "--around", multiple=True, callback=options.split_commas, metavar="NODE",
    help="Draw only these nodes or name scopes and their neighbours.",
)  # fmt: skip
@click.option(
    "--radius", type=click.IntRange(min=0), default=2, show_default=True, metavar="N",
    help="How many edges --around follows.",
)  # fmt: skip
@click.option(
    "--max-boxes", type=click.IntRange(min=2), default=50, show_default=True, metavar="N",
    help="Join layers and name scopes until the graph fits in this many boxes.",
)  # fmt: skip
@click.option("--function", metavar="NAME", help="Draw the body of this library function.")
@click.option("--as-stored", is_flag=True, help="Draw all nodes, the saver's too, and each call as one box.")
@options.signature_option
@options.shown_outputs_option
@options.input_shape_option
@options.tags_option
def command(
    path: str,
    output: str,
    against: str | None,
    around: tuple[str, ...],
    radius: int,
    max_boxes: int,
    function: str | None,
    as_stored: bool,
    signature: tuple[str, ...],
    outputs: tuple[str, ...],
    input_shapes: dict[str, tuple[int | None, ...]],
    tags: tuple[str, ...] | None,
) -> None:
    """Draw a model's layers, or what changed between two models."""
    from graphopt.files.atomic import write_file
    from graphopt.report.choosing import Choice
    from graphopt.report.drawing.graphviz import lay_out, picture_format
    from graphopt.report.drawing.picture import View, draw_change, draw_liveness

    form = picture_format(output)
    check_destination(Path(output), "--output", Path(path), Path(against) if against else None)
    view = View(
        Choice(signature, outputs, input_shapes), as_stored or function is not None, around, radius, max_boxes
    )
    if view.is_as_stored and any(view.choice):
        raise click.UsageError(
            f"{'--as-stored' if as_stored else '--function'} draws all nodes as they are. "
            "Leave it out to use --signature, --outputs or --input-shape."
        )
    with progress() as step:
        step(f"reading {path}")
        graph, caption = _read(path, tags, function)
        step("drawing")
        with options.about(path):
            if against is None:
                source = draw_liveness(graph, caption, view)
            else:
                earlier, earlier_caption = _read(against, tags, function)
                source = draw_change(earlier, graph, (earlier_caption, caption), view)
        step("laying out")
        picture = lay_out(source, form)
    write_file(output, picture)


def _read(path: str, tags: tuple[str, ...] | None, function: str | None) -> tuple[Graph, str]:
    """The graph or function body to draw, and its caption."""
    from graphopt.files.reading import read_graph

    graph = read_graph(path, tags=tags)
    if function is None:
        return graph, path
    if function not in graph.functions:
        hint = did_you_mean(function, graph.functions) or " `graphopt inspect` lists the functions."
        raise FileError(f"{path}: There is no function '{function}'.{hint}")
    if (body := graph.functions[function].body) is None:
        raise FileError(
            f"{path}: Function '{function}' takes its dtypes from each caller, so it has no one graph. "
            "Draw a node that calls it, with --around."
        )
    return body, f"{function} in {path}"
