"""What stands in the way of inlining a call."""

from collections.abc import Callable, Collection

from graphopt.analysis.call_sites import is_lowered, is_well_formed, misfit
from graphopt.analysis.calls import CallGraph
from graphopt.analysis.colocation import parse_device
from graphopt.analysis.deadness.liveness import find_liveness
from graphopt.analysis.deadness.predicates import TRUE
from graphopt.analysis.placement import is_same_device, placement
from graphopt.analysis.structure.frames import ROOT, find_frames
from graphopt.ir import dtypes
from graphopt.ir.attrs import FunctionRef
from graphopt.ir.control_flow import CONTROL_FLOW, PLACEHOLDERS, RECVS
from graphopt.ir.function import Function
from graphopt.ir.graph import Graph
from graphopt.ir.node import Node
from graphopt.ops.traits import has_side_effects
from graphopt.passes.functions.inlining.growth import MAX_GROWTH, growth_if_flattened
from graphopt.rewrite.gradients import GRADIENT_ATTR
from graphopt.rewrite.rewriter import Rewriter

# Each asks that the call stay one unit, for a compiler, a converter or another executor.
_UNIT_ATTRS = (
    "_noinline", "_XlaMustCompile", "_XlaCompile", "_implements", "api_implements", "_tpu_replicate",
    "_xla_compile_id", "_xla_outside_compilation", "executor_type",
)  # fmt: skip
# These find their state or their peer by node name, or would run even where the call is dead.
_BOUND_TO_BODY = PLACEHOLDERS | RECVS | {"ControlTrigger", "TemporaryVariable", "DestroyTemporaryVariable"}


def unit_attr(*getters: Callable[[str, None], object], despite: Collection[str] = ()) -> str | None:
    """The first attr that forbids taking a call apart, looked up by each of `getters` in turn."""
    return next(
        (name for get in getters for name in _UNIT_ATTRS if name not in despite and get(name, None)), None
    )


def why_not_inlined(
    rw: Rewriter, call: Node, target: FunctionRef, despite: Collection[str] = ()
) -> str | None:
    """The reason to leave a call as it is; None if there is none. The attrs in `despite` are no reason."""
    calls, name = rw.job.calls, target.name
    if call.name in rw.protected:
        return rw.protected[call.name]
    if (function := rw.graph.functions.get(name)) is None:
        return "its function is not in the library"
    if attr := unit_attr(call.attr, target.attrs.get, function.attr, despite=despite):
        return f"it is marked {attr}"
    if name in calls.kept:
        return "its function has a node that is kept by name (--keep)"
    if rw.options.inlining == "none":
        return "the longer names of its nodes would make the SavedModel larger"
    avoids_copies = rw.options.inlining != "all" or (calls.exported and not rw.is_top_level)
    if avoids_copies and not calls.has_one_use(name):
        return "a copy of its function would only make the SavedModel larger"
    if rw.is_differentiable and _has_custom_gradient(rw.graph, call, name):
        return "its function has a gradient of its own"
    return why_not_copied(calls, rw.graph, call, function)


def why_not_copied(calls: CallGraph, graph: Graph, call: Node, function: Function) -> str | None:
    """Those reasons of `why_not_inlined` that no option lifts."""
    name = function.name
    if name in calls.recursive:
        return "its function is recursive"
    if reason := calls.cached(obstacle_in_function, name) or _obstacle_at_call(graph, call, function):
        return reason
    if not calls.has_one_use(name) and calls.cached(growth_if_flattened) > MAX_GROWTH:
        return f"inlining every call would add more than {MAX_GROWTH:,} nodes"
    if calls.use_count(name) - (name in calls.exported) > 1 and name in calls.cached(_seeded_functions):
        return "its calls share one seeded random sequence"  # each copy would start it afresh
    return None


def _seeded_functions(calls: CallGraph) -> set[str]:
    return calls.containing(lambda node: bool(node.attr("seed", 0) or node.attr("seed2", 0)))


def effects_to_await(function: Function, body: Graph) -> list[str] | None:
    """The nodes besides the results that must finish before a call does. None if any of them may be dead."""
    # TensorFlow prunes a body to these, so an Abort that none of them waits for never runs.
    stateful = [node.name for node in body if node.signature is None or node.signature.is_stateful]
    running = body.ancestors([*stateful, *function.results, *function.control_outputs])
    effects = {name for name in running if has_side_effects(body[name])}.union(function.control_outputs)
    effects.difference_update(function.arguments, function.results)
    if CONTROL_FLOW.isdisjoint(node.op for node in body):
        ends = (*effects, *function.results)
        covered = body.ancestors(name for end in ends for name in body[end].producers)
        # Reading a result of a lowered node does not run its effects.
        return sorted(name for name in effects if name not in covered or is_lowered(body[name]))
    liveness = find_liveness(body, frames := find_frames(body))
    certain = {
        name
        for name in (*effects, *function.results)
        if liveness.control(name) == TRUE
        and name not in liveness.stalling
        and frames.output_frame(name) == ROOT
    }
    is_complete = certain.issuperset(function.results) and effects <= body.ancestors(certain)
    return sorted(effects & certain) if is_complete else None


def _has_custom_gradient(graph: Graph, call: Node, name: str) -> bool:
    # TensorFlow registers the ordinary gradient of each traced call under such a name.
    kind = str(call.attr(GRADIENT_ATTR, "PartitionedCall"))
    return name in graph.gradients or not kind.startswith("PartitionedCall")


def obstacle_in_function(calls: CallGraph, name: str) -> str | None:
    """Why the function's nodes cannot be copied out of it; None if they can."""
    function, producer = calls.graph.functions[name], calls.graph.versions.producer
    body = function.body
    if body is None:
        return "its function is generic"
    if not is_well_formed(function):
        return "its function is malformed"
    if any(argument.is_ref for argument in (*function.signature.inputs, *function.signature.outputs)):
        return "its function takes or returns a reference"
    if any(node.op in _BOUND_TO_BODY or _names_its_state(node) for node in body):
        return "its function has a node that works only where it is"
    if any(node.signature and node.signature.is_removed_in(producer) for node in body):
        return "its function has a removed op, which would keep the whole graph from loading"
    if any(node.device and parse_device(node.device) is None for node in body):
        return "its function has a malformed device, which would keep the whole graph from running"
    if effects_to_await(function, body) is None:
        return "its function has a result or an effect that only some runs reach"
    return None


def _names_its_state(node: Node) -> bool:
    return node.signature is not None and node.signature.is_stateful and node.attr("shared_name", None) == ""


def _obstacle_at_call(graph: Graph, call: Node, function: Function) -> str | None:
    given = tuple(dtypes.base(graph.dtype(ref) or 0) for ref in call.inputs)  # 0 from an unknown op
    if given != call.input_dtypes or misfit(call, graph):
        return "it does not fit the signature of its function"
    if (device := placement(graph, call)) and not all(
        is_same_device(device, node.device or device) for node in function.body or ()
    ):
        return "it and its function ask for different devices"
    return None
