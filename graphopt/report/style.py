"""Terminal colours."""

from typing import Literal

import click

Style = Literal["bold", "dim", "red", "green", "yellow", "cyan"]


def paint(text: str, style: Style) -> str:
    """`text` between the ANSI codes of a style."""
    if style == "bold":
        return click.style(text, bold=True)
    return click.style(text, dim=True) if style == "dim" else click.style(text, fg=style)
