"""`graphopt lint`."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from graphopt.cli import options
from graphopt.cli.findings import run_checks, shared_options


def _list_option(name: str, metavar: str, text: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option(name, multiple=True, callback=options.split_commas, metavar=metavar, help=text)


@click.command("lint", short_help="Find what stops a model from loading, running or deploying.")
@_list_option("--select", "RULE,...", "Run only these rules: codes (W004), prefixes (W), names or ALL.")
@_list_option("--extend-select", "RULE,...", "Run these rules as well, such as the opt-in ones (O).")
@_list_option("--ignore", "RULE,...", "Do not run these rules.")
@_list_option("--allow-ops", "OP,...", "Custom ops that you ship, by name or pattern.")
@click.option(
    "--runtime-ops", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE",
    help="A list of the ops that your runtime has. Any other is an error.",
)  # fmt: skip
@click.option(
    "--only-graphs", is_flag=True,
    help="Skip files that are excluded or are not graphs, even if you name them. For hooks.",
)  # fmt: skip
@options.target_option("Also report what this runtime will not take.")
@options.input_shape_option
@options.checkpoint_option
@shared_options
def command(**arguments: Any) -> None:
    """Find what stops a model from loading, running or deploying.

    Each PATH is a graph file, a SavedModel or a folder to search. `graphopt explain` lists the rules.

    Exit 0: no errors. 1: an error, or with --strict a warning. 2: a path could not be checked.
    """
    run_checks(**arguments)
