"""`graphopt fold`."""

from typing import Any

import click

from graphopt.cli import options
from graphopt.cli.help import GroupedCommand
from graphopt.cli.rewrite import rewrite_options, run_rewrite


@click.command("fold", cls=GroupedCommand, short_help="Fold constants, remove dead branches and prune.")
@rewrite_options
@options.freeze_option
def command(**arguments: Any) -> None:
    """Compute constants ahead of time, and remove dead branches and nodes that no output needs.

    IN is recognised by content. OUT's name chooses its form: .pb or .pbtxt for a GraphDef, .meta for a
    MetaGraph, a folder for a SavedModel. Arithmetic that depends on an input is never rearranged.
    """
    from graphopt.pipeline import fold

    run_rewrite(fold, **arguments)
