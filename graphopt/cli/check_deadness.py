"""`graphopt check-deadness`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import click

from graphopt.cli.findings import run_checks, shared_options


@click.command("check-deadness", short_help="Find outputs without a value, dead code and malformed loops.")
@click.option(
    "--all-nodes",
    is_flag=True,
    help="Also list when each node runs, and whether its inputs can be part live, part dead.",
)
@shared_options
def command(all_nodes: bool, **arguments: Any) -> None:
    """Find outputs that may have no value, dead code and malformed control flow.

    Each PATH is a graph file, a SavedModel or a folder to search. `graphopt lint` reports all this too.

    Exit 0: no errors. 1: an error, or with --strict a warning. 2: a path could not be checked.
    """
    from graphopt.linting.catalog import DEADNESS_CODES

    run_checks(
        adjust=lambda chosen: replace(chosen, codes=chosen.codes & DEADNESS_CODES, all_nodes=all_nodes),
        **arguments,
    )
