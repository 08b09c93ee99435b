"""A document as text for a terminal or a log."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from graphopt.errors import some_names
from graphopt.report.document import (
    Cell,
    Code,
    Document,
    Line,
    Listing,
    Names,
    Styled,
    Table,
    omission,
)
from graphopt.report.escape import printable, shorten
from graphopt.report.style import Style, paint
from graphopt.report.wording import count

_GAP = "  "
_NARROWEST_COLUMN = 16
_WIDEST_PADDING = 100  # one huge name must not widen every row
_MOST_NAMES = 8


def render_text(document: Document, *, color: bool, width: int) -> str:
    """The whole text, with a final newline."""
    page = _Page(color, None if document.verbose else width)
    lines = [page.paint("".join(map(_plain, document.title)), "bold")]
    for block in document.blocks:
        if not (block.rows if isinstance(block, Table) else block.items):
            continue
        indent = _GAP if block.title else ""
        lines.append("")
        if block.title:
            lines.append(page.paint(printable(block.title), "bold"))
        lines += page.table(block, indent) if isinstance(block, Table) else page.listing(block, indent)
        if block.omitted:
            lines.append(indent + page.paint(omission(block.omitted), "dim"))
    return "\n".join(lines) + "\n"


class _Page:
    def __init__(self, color: bool, width: int | None) -> None:
        self.color = color
        self.width = width

    def paint(self, text: str, style: Style | None) -> str:
        return paint(text, style) if self.color and style and text else text

    def listing(self, listing: Listing, indent: str) -> Iterator[str]:
        for head, details in listing.items:
            yield from self._line(head, indent)
            for detail in details:
                yield from self._line(detail, indent + 2 * _GAP)

    def _line(self, line: Line, indent: str) -> Iterator[str]:
        if len(line) == 1 and isinstance(line[0], str):  # a sentence
            room = self.width and max(self.width - len(indent + _GAP), _NARROWEST_COLUMN)
            opening, *rest = _fit(line[0], room)
            yield indent + opening
            yield from (indent + _GAP + part for part in rest)
        else:
            parts = (_plain(cell) if isinstance(cell, str) else _fit(cell, self.width)[0] for cell in line)
            yield indent + "".join(map(self.paint, parts, map(_style, line)))

    def table(self, table: Table, indent: str) -> Iterator[str]:
        header = [Styled(column, "dim" if table.title else "bold") for column in table.columns]
        rows = [header, *table.rows] if header else table.rows
        widths = [max(len(_plain(cell)) for cell in column) for column in zip(*rows, strict=True)]
        if self.width is None:
            widths = [min(width, _WIDEST_PADDING) for width in widths]
        else:
            widths = _squeeze(widths, self.width - len(indent) - len(_GAP) * (len(widths) - 1))
        for row in rows:
            cells = [_fit(cell, self.width and width) for cell, width in zip(row, widths, strict=True)]
            for texts in zip_longest(*cells, fillvalue=""):
                parts = []
                for index, text in enumerate(texts):
                    painted, padding = self.paint(text, _style(row[index])), " " * (widths[index] - len(text))
                    parts.append(padding + painted if index in table.numeric else painted + padding)
                yield (indent + _GAP.join(parts)).rstrip()


def _squeeze(widths: Sequence[int], room: int) -> list[int]:
    """Narrow the widest columns until all fit."""
    for position, width in enumerate(sorted(widths)):
        share = room // (len(widths) - position)
        if width > share:
            return [min(each, max(share, _NARROWEST_COLUMN)) for each in widths]
        room -= width
    return list(widths)


def _style(cell: Cell) -> Style | None:
    if isinstance(cell, Styled):
        return cell.style
    return None if isinstance(cell, str) else "cyan"


def _plain(cell: Cell) -> str:
    if isinstance(cell, Names):
        return ", ".join(map(printable, cell.names))
    return printable(cell if isinstance(cell, str) else cell.text)


def _fit(cell: Cell, width: int | None) -> list[str]:
    """The lines of a cell. Words wrap, names are cut."""
    text = _plain(cell)
    if width is None or len(text) <= width:
        return [text]
    if isinstance(cell, Code):
        return [shorten(text, width)]
    if not isinstance(cell, Names):
        return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False) or [""]
    for shown in range(min(len(cell.names), _MOST_NAMES), 0, -1):
        if len(text := some_names(cell.names, shown, printable)) <= width:
            return [text]
    room = width - len(some_names(cell.names, 1, lambda _: ""))
    if room < _NARROWEST_COLUMN // 2:
        return [count(len(cell.names), "name")]
    return [some_names(cell.names, 1, lambda name: shorten(printable(name), room))]
