"""A spinner on stderr for work that turns out to be long."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_QUIET_SECONDS = 1.0  # most runs end sooner, and never pay for importing rich


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Yields a function that names the current step. Nothing is shown unless stderr is a terminal."""
    if not sys.stderr.isatty():
        yield lambda _step: None
        return
    steps, finished = ["starting"], threading.Event()

    def show() -> None:
        if finished.wait(_QUIET_SECONDS):
            return
        from rich.console import Console
        from rich.text import Text

        from graphopt.report.escape import printable

        with Console(stderr=True).status("") as status:
            while not finished.wait(0.1):
                status.update(Text(printable(steps[-1]), no_wrap=True, overflow="ellipsis"))

    spinner = threading.Thread(target=show, daemon=True)
    spinner.start()
    try:
        yield steps.append
    finally:
        finished.set()
        spinner.join()
