"""Rewriting from file to file, as the commands do.

Only large tensors stay in their file until they are needed. Those of a test are small, so it lowers the bar.
"""

import shutil
from unittest import mock

import graphopt
from graphopt.files.reading import open_graph
from graphopt.ir import stored


def every_tensor_is_large():
    return mock.patch.object(stored, "MIN_BYTES", 1)


def both_ways(work, target=None):
    """What `work()` gives when every tensor is large. It must write the same to `target` as it usually does.

    Returns the usual result too.
    """
    _take(target)
    usual = work()
    written = _take(target)
    with every_tensor_is_large():
        result = work()
    assert _contents(target) == written, f"tensors that stay in their file change what is written\n{target}"
    return result, usual


def rewrite_file(source, target, rewrite, **options):
    """The report, and the graph that was written. A `target` without a suffix is a SavedModel."""

    def work():
        graph = open_graph(source)
        report = rewrite(graph, **options)
        graphopt.save(graph, target if target.suffix else f"{target}/")
        return report

    report, _ = both_ways(work, target)
    with every_tensor_is_large():
        return report, graphopt.load(target)


def _contents(path):
    files = [path, *path.rglob("*")] if path else []
    return {file: file.read_bytes() for file in files if file.is_file()}


def _take(path):
    """Remove a file or a folder, and return what it held."""
    contents = _contents(path)
    if path and path.exists():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    return contents
