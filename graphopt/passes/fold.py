"""`fold`: the passes that never touch arithmetic on live values."""

from __future__ import annotations

from typing import Unpack

from graphopt.ir.graph import Graph
from graphopt.passes.constant_folding import FOLD_CONSTANTS
from graphopt.passes.dead_branches import REMOVE_DEAD_BRANCHES
from graphopt.passes.options import RewriteOptions
from graphopt.passes.outcome import Report
from graphopt.passes.pipeline import rewrite

FOLD_PASSES = (FOLD_CONSTANTS, REMOVE_DEAD_BRANCHES)


def fold(graph: Graph, **options: Unpack[RewriteOptions]) -> Report:
    """Fold constants, remove dead branches, prune and normalise colocation, in place.

    If it raises, the graph is unchanged.
    """
    return rewrite(graph, FOLD_PASSES, options)
