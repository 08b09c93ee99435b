"""`graphopt optimize`."""

from typing import Any

import click

from graphopt.cli import options
from graphopt.cli.help import GroupedCommand
from graphopt.cli.rewrite import rewrite_options, run_rewrite


def _list_passes(ctx: click.Context, _param: click.Parameter, wanted: bool) -> None:
    if not wanted:
        return
    from graphopt.pipeline import OPTIMIZE

    formatter = ctx.make_formatter()
    formatter.write_dl(list({each.name: each.summary for each in OPTIMIZE}.items()))
    click.echo(formatter.getvalue(), nl=False)
    ctx.exit()


@click.command("optimize", cls=GroupedCommand, short_help="Fold, then inline, simplify and merge.")
@rewrite_options
@options.freeze_option
@options.target_option("Rewrite for this runtime, and exit 1 if something still blocks it.")
@click.option(
    "--layout",
    type=click.Choice(["NHWC"], case_sensitive=False),
    metavar="NHWC",
    help="Convert channels-first ops. Inputs and outputs keep their layout.",
)
@click.option(
    "--passes", multiple=True, callback=options.split_commas, metavar="PASS", help="Run only these passes."
)
@click.option(
    "--skip-pass",
    "skip_passes",
    multiple=True,
    callback=options.split_commas,
    metavar="PASS",
    help="Do not run these passes.",
)
@click.option(
    "--list-passes",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_list_passes,
    help="Describe the passes and exit.",
)
def command(passes: tuple[str, ...], **arguments: Any) -> None:
    """Fold, inline functions, remove Identities, merge duplicates, simplify and fold batch norm.

    IN is recognised by content. OUT's name chooses its form: .pb or .pbtxt for a GraphDef, .meta for a
    MetaGraph, a folder for a SavedModel. The report names each pass that may change rounding.
    """
    from graphopt.pipeline import optimize

    run_rewrite(optimize, passes=passes or None, **arguments)
