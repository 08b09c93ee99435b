"""What the place that a report goes to can show."""

import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

_WIDTH_OF_FILES = 100


class Screen(NamedTuple):
    """Whether to use colours, and how many columns there are."""

    color: bool
    width: int


def screen(report_path: Path | None) -> Screen:
    """A file or a pipe gets the same plain text wherever it is made."""
    if report_path is not None or not sys.stdout.isatty():
        return Screen(False, _WIDTH_OF_FILES)
    color = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return Screen(color, shutil.get_terminal_size().columns)
