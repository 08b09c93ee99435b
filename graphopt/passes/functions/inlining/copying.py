"""Put a copy of a function's body in the place of one call.

A call starts when all its inputs are there, is dead if any is, and gives its results when all its
effects are over. The copy says so with control edges, of which other passes remove the needless ones.
A call that TensorFlow lowers promises less: each result waits only for what it is computed from, and the
effects run only for those who wait for the call. Its copy must not run more than that.
"""

from collections.abc import Collection, Iterable, Mapping

from graphopt.analysis.call_sites import is_lowered
from graphopt.analysis.colocation import colocation_targets
from graphopt.analysis.placement import placement
from graphopt.ir.builder import NodeBuilder, in_place_of, make_identity
from graphopt.ir.control_flow import ENTERS
from graphopt.ir.function import ARG, RETVAL, Function
from graphopt.ir.node import COLOCATION_ATTR, COLOCATION_PREFIX, Node, TensorRef, per_definition
from graphopt.ops.traits import must_run
from graphopt.passes.functions.inlining.obstacles import effects_to_await
from graphopt.rewrite.rewriter import Rewriter

MAX_PREFIX = 200  # characters; deep nesting would otherwise make names, and the file, grow quadratically


class BodyCopy:
    """The copy for one call. `taken_frames` has the name of every loop in the graph, and gets the copy's."""

    def __init__(self, rw: Rewriter, call: Node, taken_frames: set[str]) -> None:
        self._rw, self._call, self._taken_frames = rw, call, taken_frames
        self._prefix, self._device = call.name[:MAX_PREFIX], placement(rw.graph, call)
        # What the body's nodes and loops are called in the copy.
        self._names, self._frames = dict[str, str](), dict[str, str]()

    def put(
        self, function: Function, wanted_too: Iterable[str] = (), unawaited: Collection[TensorRef] = ()
    ) -> Mapping[str, str]:
        """Plan the edits, and return each node's new name. `why_not_inlined` must have found no obstacle.

        The nodes `wanted_too` are copied even if unused. Only what reads an `unawaited` input waits for it.
        """
        rw, call, names, body = self._rw, self._call, self._names, function.body
        assert body is not None
        effects = effects_to_await(function, body) or []
        needed = body.ancestors([*function.results, *effects, *wanted_too])
        nodes = [node for node in body.execution_order() if node.name in needed]
        wanted = {name: f"result_{index}" for index, name in enumerate(function.results)}
        for node in nodes:
            names[node.name] = rw.fresh_name(f"{self._prefix}/{wanted.get(node.name, node.name)}")

        arrivals = [rw.identity(f"{self._prefix}/input_{i}", ref) for i, ref in enumerate(call.inputs)]
        start = rw.fresh_name(f"{self._prefix}/start")
        gates = [name for name, ref in zip(arrivals, call.inputs, strict=True) if ref not in unawaited]
        awaited = [*(() if is_lowered(call) and call.control_inputs else gates), *call.control_inputs]
        rw.put(NodeBuilder(start, "NoOp").control_input(*awaited).build())
        arguments = dict(zip(function.arguments, arrivals, strict=True))
        for node in nodes:
            name, inputs = names[node.name], [TensorRef(names[ref.node], ref.port) for ref in node.inputs]
            controls = [names[control] for control in node.control_inputs] if node.producers else [start]
            if node.op in (ARG, RETVAL):
                source = inputs[0] if inputs else TensorRef(arguments[node.name])
                rw.put(make_identity(name, source, node.attr("T"), controls))
            else:
                rw.put(self._adapted(node).rewired(name=name, inputs=inputs, control_inputs=controls))

        finish = self._finish
        if is_lowered(call) and call.name not in rw.interface.roots:
            affected = body.descendants(node.name for node in nodes if must_run(node, body))
            effects += [name for name in function.results if name in affected]
            finish = self._finish_lowered
        results = [TensorRef(names[name]) for name in function.results]
        finish(results, [start, *[names[name] for name in effects]])
        return names

    def _finish_lowered(self, results: list[TensorRef], awaited: list[str]) -> None:
        """Serve each reader from its result alone, and give the call's name to a NoOp after the effects."""
        for port, result in enumerate(results):
            self._rw.forward(TensorRef(self._call.name, port), result)
        self._rw.put(in_place_of(self._call, "NoOp", awaited).build())

    def _finish(self, results: list[TensorRef], awaited: list[str]) -> None:
        """Give the call's name to a node that runs last, so that whoever waited for the call still does."""
        rw, call, types = self._rw, self._call, self._call.output_dtypes or ()
        if len(results) == 1:
            last = in_place_of(call, "Identity", awaited).input(*results).attr("T", types[0])
        elif results and call.name in rw.interface.roots:
            last = in_place_of(call, "IdentityN", awaited).input(*results).attr("T", types)
        else:
            last = in_place_of(call, "NoOp", [*[result.node for result in results], *awaited])
            for port, result in enumerate(results):
                name = rw.fresh_name(f"{self._prefix}/output_{port}")
                rw.put(make_identity(name, result, types[port], [call.name]))
                rw.forward(TensorRef(call.name, port), TensorRef(name))
        rw.put(last.build())

    def _adapted(self, node: Node) -> Node:
        """The definition for a copy of the node, with the device, colocation and loop that it has outside."""
        attrs: dict[str, object] = {}
        if node.colocation:
            targets = [self._names[target] for target in colocation_targets(node) if target in self._names]
            attrs[COLOCATION_ATTR] = [COLOCATION_PREFIX + target for target in targets]
        if node.op in ENTERS:
            attrs["frame_name"] = self._frame(node.attr("frame_name"))
        # Shapes noted for one trace need not hold for this call, and an import would check them.
        is_annotated = node.op != "Const" and node.has_attr("_output_shapes")
        inherits = bool(self._device) and not node.device and not node.colocation
        if not (attrs or inherits):
            return unannotated(node) if is_annotated else node
        return node.edited(attrs=attrs, without=["_output_shapes"], device=self._device if inherits else None)

    def _frame(self, inside: str) -> str:
        if inside not in self._frames:
            name = f"{self._prefix}/{inside}"
            while name in self._taken_frames:
                name += "_"
            self._taken_frames.add(name)
            self._frames[inside] = name
        return self._frames[inside]


@per_definition
def unannotated(node: Node) -> Node:
    """A node of the same definition but for `_output_shapes`, which all its copies can share."""
    return node.edited(without=["_output_shapes"])
