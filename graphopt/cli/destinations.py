"""Checking a file that a command is to write, before the long work that precedes the writing."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from graphopt.ir.graph import Graph


def check_destination(path: Path | None, option: str, *others: Graph | Path | None) -> None:
    """Refuse a path without a folder, or one that is the file of another argument."""
    from graphopt.files.forms import Origin

    if path is None:
        return
    for other in others:
        origin = getattr(other, "origin", None)
        file = origin.path if isinstance(origin, Origin) else other
        if isinstance(file, Path) and file.resolve() == path.resolve():
            raise click.BadParameter(f"it would overwrite {str(path)!r}, which is in use.", param_hint=option)
    if not path.parent.is_dir():
        raise click.BadParameter(f"there is no folder {str(path.parent)!r}.", param_hint=option)
