"""Which passes `fold` and `optimize` run, and in what order."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Unpack

from graphopt.errors import Diagnostic, InvalidArgumentError, did_you_mean
from graphopt.ir.graph import Graph
from graphopt.ir.names import as_names
from graphopt.passes.algebra import batch_norm, dropout, shape_sources, simplify
from graphopt.passes.cleanup import control_edges, debug_ops, devices, duplicates, identities
from graphopt.passes.constants import encoding, folding
from graphopt.passes.control_flow import dead_branches, loop_variables, switches
from graphopt.passes.finish import (
    colocation,
    default_attrs,
    failing_inputs,
    importable,
    interface_notes,
    names,
    stale_shapes,
)
from graphopt.passes.functions import idle_branches, inlining, unused_functions
from graphopt.passes.lower import layout, weights
from graphopt.passes.prepare import (
    batch_size,
    chosen_signatures,
    cuts,
    inner_tensors,
    input_shapes,
    key_names,
    pins,
    renaming,
    signatures,
    tables,
)
from graphopt.passes.prepare.freezing import repair
from graphopt.passes.prepare.freezing import steps as freezing
from graphopt.rewrite.driver import rewrite
from graphopt.rewrite.options import Options, RewriteOptions
from graphopt.rewrite.outcome import Report
from graphopt.rewrite.stages import Pass, Stages
from graphopt.targets.catalog import find_target
from graphopt.targets.checking import checking_pass
from graphopt.targets.target import Target

PREPARE = [
    chosen_signatures.PASS,
    inner_tensors.PASS,
    *freezing.FIRST,
    pins.PASS,
    cuts.PASS,
    input_shapes.PASS,
    signatures.PASS,
    tables.PASS,
    repair.PASS,
    *freezing.PREPARE,
    renaming.PASS,
    key_names.PASS,
    batch_size.PASS,
]
FOLD = [folding.PASS, dead_branches.PASS]
FREEZE = [inlining.PASS, unused_functions.PASS, control_edges.PASS, identities.PASS, *FOLD]
OPTIMIZE = [
    inlining.PASS,
    idle_branches.PASS,
    unused_functions.PASS,
    control_edges.PASS,
    identities.PASS,
    *FOLD,
    switches.PASS,
    loop_variables.PASS,
    dropout.PASS,
    simplify.PASS,
    identities.PASS,  # again, for the copies that simplifying leaves: it can spare a round
    batch_norm.PASS,
    duplicates.PASS,
    encoding.PASS,
    shape_sources.PASS,  # its analysis is slow, so it waits for the smallest graph
]
LOWER = [weights.PASS]
FINISH = [
    *freezing.FINISH,
    failing_inputs.PASS,
    stale_shapes.PASS,
    importable.PASS,
    names.PASS,
    colocation.PASS,
    default_attrs.PASS,
    interface_notes.PASS,
]


def stages(simplifying: Sequence[Pass], target: Target | None = None) -> Stages:
    """The stages around these simplifying passes, with the lowerings and the check of a target."""
    # Devices go first, since other passes respect them. A fed node may become free to cut at any time.
    passes = [devices.PASS, *simplifying, debug_ops.PASS, cuts.PASS, *freezing.SIMPLIFY]
    if target is None:
        return Stages(PREPARE, passes, [layout.PASS, *LOWER], FINISH)
    return Stages(PREPARE, passes, [layout.PASS, *target.lowerings, *LOWER], [*FINISH, checking_pass(target)])


def fold(graph: Graph, **options: Unpack[RewriteOptions]) -> Report:
    """Fold constants, remove dead branches, prune and normalise colocation, in place.

    If it raises, the graph is unchanged.
    """
    # What only other signatures needed goes, functions included. Freezing keeps no unused function either.
    dropping = unused_functions.PASS._replace(when=lambda options: options.signature or options.freeze)
    return rewrite(graph, stages([*FOLD, dropping]), Options.parse(options))


def freeze(graph: Graph, **options: Unpack[RewriteOptions]) -> Report:
    """Turn variables, tables and assets into constants, inline calls and fold, in place.

    The values come from `checkpoint`, or else from the one that belongs to the file that the graph was read
    from. If it raises, the graph is unchanged.
    """
    return rewrite(graph, stages(FREEZE), Options.parse({**options, "freeze": True}))


def optimize(
    graph: Graph,
    *,
    passes: Iterable[str] | None = None,
    skip_passes: Iterable[str] | None = None,
    target: str | None = None,
    layout: str | None = None,
    **options: Unpack[RewriteOptions],
) -> Report:
    """Run every pass, or only those named in `passes`, less `skip_passes`, to a fixed point, in place.

    Passes always run in their own order. A `target` adds its own, and `Report.blockers` then says what that
    runtime will still not take. If it raises, the graph is unchanged.
    """
    if layout not in (None, "NHWC"):
        raise InvalidArgumentError(f"There is no layout '{layout}' to convert to. The only one is NHWC.")
    goal = None if target is None else find_target(target)
    simplifying, lowerings = [*OPTIMIZE, *(goal.simplifying if goal else ())], goal.lowerings if goal else ()
    known = list(dict.fromkeys(each.name for each in (*simplifying, *lowerings)))
    chosen, skipped = known if passes is None else as_names(passes), as_names(skip_passes)
    for name in (*chosen, *skipped):
        if name not in known:
            hint = did_you_mean(name, known) or f" The passes are {', '.join(known)}."
            raise InvalidArgumentError(f"There is no pass '{name}'.{hint}")
    wanted = set(chosen).difference(skipped)
    if goal is None:
        parsed = Options.parse(options)
    else:
        goal = goal._replace(lowerings=[each for each in lowerings if each.name in wanted])
        parsed = Options.parse({**options, "freeze": options.get("freeze") or goal.freezes})
        parsed = replace(parsed, target=goal.name, forms=goal.forms, weight_reading=goal.weight_reading)
        if parsed.weights == "float16" and not goal.weight_reading.casts:
            raise InvalidArgumentError(
                f"{goal.runtime} cannot read float16 weights in a float32 graph. Use --weights int8."
            )
    parsed = replace(parsed, layout=layout or (goal.layout if goal else None), may_grow=False)
    return rewrite(graph, stages([each for each in simplifying if each.name in wanted], goal), parsed)


def survey(graph: Graph, target: Target, **options: Unpack[RewriteOptions]) -> tuple[Diagnostic, ...]:
    """What blocks the graph as it is. A copy goes through only what the runtime would do to it by itself."""
    freezes = target.freezes and graph.container is not None
    parsed = Options.parse({**options, "freeze": freezes})
    if not (freezes or target.prunes):
        parsed = replace(parsed, inputs=(), outputs=())
    parsed = replace(parsed, target=target.name, forms=target.forms)
    passes = {each.name: each for each in (*(FREEZE if freezes else ()), *target.own_passes)}
    return rewrite(
        graph.copy(), stages(list(passes.values()), target._replace(lowerings=())), parsed
    ).blockers
