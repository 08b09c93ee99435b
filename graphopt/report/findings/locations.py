"""Paths as code hosts want them."""

import os
from pathlib import Path


def repository_path(path: str) -> Path:
    """`path` relative to the working folder, which in CI is the repository; absolute if it is outside."""
    file, root = Path(os.path.abspath(path)), Path.cwd()
    return file.relative_to(root) if file.is_relative_to(root) else file
