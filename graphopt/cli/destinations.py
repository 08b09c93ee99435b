"""Checking a file that a command is to write, before the long work that precedes the writing."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from graphopt.ir.graph import Graph


def check_destination(path: Path | None, option: str, *others: Graph | Path | None) -> None:
    """Refuse a path without a folder, a graph file, and the file of another argument."""
    if path is None:
        return
    from graphopt.files.forms import Origin
    from graphopt.lint.discovery import GRAPH_SUFFIXES

    for other in others:
        origin = getattr(other, "origin", None)
        file = origin.path if isinstance(origin, Origin) else other
        if isinstance(file, Path) and file.resolve() == path.resolve():
            raise click.BadParameter(f"it would overwrite {str(path)!r}, which is in use.", param_hint=option)
    # `--report *.pb`, with the report's name forgotten, takes the first model for it.
    if path.name.lower().endswith(GRAPH_SUFFIXES) and os.path.isfile(path):
        raise click.BadParameter(
            f"it would overwrite {str(path)!r}, which is named like a graph.", param_hint=option
        )
    if not path.parent.is_dir():
        raise click.BadParameter(f"there is no folder {str(path.parent)!r}.", param_hint=option)
