"""`optimize`: `fold`, and the passes that reshape what is left."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Unpack

from graphopt.analysis.interface import as_names
from graphopt.errors import InvalidArgumentError, did_you_mean
from graphopt.ir.graph import Graph
from graphopt.passes.batch_norm import FOLD_BATCH_NORMS
from graphopt.passes.control_edges import REMOVE_CONTROL_EDGES
from graphopt.passes.duplicates import MERGE_DUPLICATES
from graphopt.passes.encoding import PORTABLE_TENSORS
from graphopt.passes.fold import FOLD_PASSES
from graphopt.passes.identities import REMOVE_IDENTITIES
from graphopt.passes.inlining import INLINE_FUNCTIONS
from graphopt.passes.loop_variables import TRIM_LOOP_VARIABLES
from graphopt.passes.options import RewriteOptions
from graphopt.passes.outcome import Report
from graphopt.passes.pipeline import rewrite
from graphopt.passes.simplify.sweep import SIMPLIFY
from graphopt.passes.switches import REMOVE_SWITCHES
from graphopt.passes.unused_functions import DROP_UNUSED_FUNCTIONS

OPTIMIZE_PASSES = (
    INLINE_FUNCTIONS,
    DROP_UNUSED_FUNCTIONS,
    REMOVE_CONTROL_EDGES,
    REMOVE_IDENTITIES,
    *FOLD_PASSES,
    REMOVE_SWITCHES,
    TRIM_LOOP_VARIABLES,
    SIMPLIFY,
    FOLD_BATCH_NORMS,
    MERGE_DUPLICATES,
    PORTABLE_TENSORS,
)


def optimize(
    graph: Graph,
    *,
    passes: Iterable[str] | None = None,
    skip_passes: Iterable[str] | None = None,
    **options: Unpack[RewriteOptions],
) -> Report:
    """Run every pass, or only those named in `passes`, less `skip_passes`, to a fixed point, in place.

    Passes always run in their own order. If it raises, the graph is unchanged.
    """
    known = [each.name for each in OPTIMIZE_PASSES]
    chosen, skipped = known if passes is None else as_names(passes), as_names(skip_passes)
    for name in (*chosen, *skipped):
        if name not in known:
            hint = did_you_mean(name, known) or f" The passes are {', '.join(known)}."
            raise InvalidArgumentError(f"There is no pass '{name}'.{hint}")
    wanted = set(chosen).difference(skipped)
    return rewrite(graph, [each for each in OPTIMIZE_PASSES if each.name in wanted], options)
