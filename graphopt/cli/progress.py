"""One line on stderr that shows how far long work has got."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from graphopt.progress import BYTES, WATCHED, Gauge, Status, begin

if TYPE_CHECKING:
    from rich.table import Table

_QUIET_SECONDS = 1.0  # most runs end sooner, and never pay for importing rich
_REFRESH_SECONDS = 0.1
_BAR_WIDTH = 20
_MARGINS = 6  # the spinner, and the gaps between the parts


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Yields a function that names the current step. Nothing is shown unless stderr is a terminal."""
    status, finished = Status(), threading.Event()
    if not sys.stderr.isatty():
        yield begin
        return
    display = threading.Thread(target=_show, args=(status, finished), daemon=True)
    display.start()
    token = WATCHED.set(status)
    try:
        yield begin
    finally:
        WATCHED.reset(token)
        finished.set()
        display.join()


def _show(status: Status, finished: threading.Event) -> None:
    if finished.wait(_QUIET_SECONDS):
        return
    from rich.console import Console

    with (console := Console(stderr=True)).status("") as line:
        while not finished.wait(_REFRESH_SECONDS):
            line.update(_row(status.step, status.gauge, console.width))


def _row(step: str, gauge: Gauge | None, width: int) -> Table:
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    from graphopt.report.escape import printable
    from graphopt.report.wording import size

    row, name = Table.grid(padding=(0, 2)), Text(printable(step), no_wrap=True, overflow="ellipsis")
    if gauge is None or (done := gauge.done()) == gauge.total:
        row.add_row(name)
        return row
    numbers = [done] if gauge.total is None else [done, gauge.total]
    if gauge.unit == BYTES:
        amount = " of ".join(map(size, numbers))
    else:
        amount = " of ".join(f"{number:,}" for number in numbers) + f" {gauge.unit}"
    bar = [ProgressBar(gauge.total, done, _BAR_WIDTH)] if width >= 4 * _BAR_WIDTH else []
    name.truncate(max(width - len(amount) - len(bar) * _BAR_WIDTH - _MARGINS, 1), overflow="ellipsis")
    row.add_row(name, *bar, Text(amount, no_wrap=True))
    return row
