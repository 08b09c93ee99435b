"""All that a pass holds: one graph or function body, what is known of it, and the means to edit it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from graphopt.analysis.colocation import colocation_links
from graphopt.analysis.effects.aliasing import overwritten_values
from graphopt.analysis.flow import Flow
from graphopt.analysis.interface import Interface
from graphopt.analysis.values.constants import Evaluator
from graphopt.analysis.values.inference import Inference, Sweep
from graphopt.analysis.values.sizes import Sizes
from graphopt.errors import InternalError, InvalidGraphError
from graphopt.ir.builder import make_identity
from graphopt.ir.changes import Patch
from graphopt.ir.container import Container
from graphopt.ir.control_flow import NEXT_ITERATIONS, PLACEHOLDERS, RECVS, SWITCHES
from graphopt.ir.dtypes import Array
from graphopt.ir.function import is_caller
from graphopt.ir.graph import Graph
from graphopt.ir.node import Node, TensorRef
from graphopt.ops.traits import has_side_effects
from graphopt.rewrite.anchoring.replacing import Replacements
from graphopt.rewrite.job import Job
from graphopt.rewrite.outcome import Record, Skip
from graphopt.rewrite.protection import Protection
from graphopt.rewrite.resweeping import Earlier, Resweep
from graphopt.schema import pb

_Result = TypeVar("_Result")
_NO_EDITS = Patch()
_UNAWAITABLE = SWITCHES | RECVS | NEXT_ITERATIONS | {"PlaceholderWithDefault"}


class Rewriter:
    """Edits are planned first and made together by `commit`, so `graph` does not change under a sweep."""

    def __init__(self, job: Job, graph: Graph, interface: Interface) -> None:
        self.job, self.options, self.graph, self.interface = job, job.options, graph, interface
        self.protected = Protection()
        self.record = Record(colocation_links(graph))
        self._patch, self._fresh_names = Patch(), set[str]()
        self._replacements: Replacements | None = None
        self._analyses: dict[object, Any] = {}
        self._analysed_at = graph.revision
        self._earlier: Earlier | None = None

    # What may change

    @property
    def is_top_level(self) -> bool:
        """Whether this is the graph itself rather than a function's body."""
        return self.graph.function_name is None

    @property
    def is_differentiable(self) -> bool:
        """Whether TensorFlow may yet take gradients through this body."""
        return not self.is_top_level and self.job.has_gradients

    def is_removable(self, name: str) -> bool:
        """Whether a pass may take this node out of the graph, once its readers are served otherwise."""
        return name not in self.interface.roots and name not in self.protected

    def is_unread_output(self, name: str) -> bool:
        """Whether the node must gain no reader: the next tool takes it for an output because it has none."""
        return name in self.interface.roots and not self.graph.consumer_count(name)

    def sinks(self) -> set[str]:
        """What pruning keeps: the roots, and in a function every side effect, since a call runs them all."""
        effects = () if self.is_top_level else [node.name for node in self.graph if has_side_effects(node)]
        return {*self.interface.roots, *effects}

    # Analyses

    def cached(self, analysis: Callable[[Rewriter], _Result]) -> _Result:
        """`analysis(self)`, worked out once until the graph changes."""
        if self._analysed_at != self.graph.revision:
            self._analyses, self._analysed_at = {}, self.graph.revision
        if analysis not in self._analyses:
            self._analyses[analysis] = analysis(self)
        result: _Result = self._analyses[analysis]
        return result

    def forget_analyses(self) -> None:
        """Free the memory that they hold."""
        self._analyses, self._analysed_at, self._earlier = {}, self.graph.revision, None

    def inference(self) -> Inference:
        """The shapes and constant values of all tensors."""
        return self.cached(Rewriter._infer)

    def _infer(self) -> Inference:
        graph, protected = self.graph, self.protected
        overwritten = dict.fromkeys(overwritten_values(graph), "an in-place op writes into its result")
        evaluator = Evaluator(self.options.limits, self.job.work)
        given = graph, self.interface.fed, protected.malformed, overwritten | protected, evaluator
        with np.errstate(all="ignore"):
            found = (Resweep(self._earlier, *given) if self._earlier else Sweep(*given)).run()
        if not self.is_top_level:  # where the weights are, whose values must not be in memory twice
            self._earlier = Earlier(graph.nodes.copy(), found)
        return found

    def sizes(self) -> Sizes:
        """Which of the sizes that inference leaves unknown are equal."""
        return self.cached(_trace_sizes)

    def flow(self) -> Flow:
        """Loop frames, liveness and the order of effects."""
        return self.cached(_trace_flow)

    # Edits

    @property
    def planned(self) -> Mapping[str, Node]:
        """The nodes that have been put since the last commit."""
        return self._patch.nodes

    def fresh_name(self, wanted: str) -> str:
        """A legal name close to `wanted` that no node has and no other call has given."""
        name = self.graph.unique_name(wanted, self._fresh_names)
        self._fresh_names.add(name)
        return name

    def put(self, node: Node) -> Node:
        """Add the node, or let it take the place of the node of its name."""
        self._patch.put(node)
        return node

    def replace(
        self,
        node: Node,
        replaced: Sequence[Node] = (),
        dropped: Iterable[TensorRef] | None = None,
        operand: tuple[str, Array] | None = None,
    ) -> Node:
        """Like `put`, for a node that reads less than the one of its name did.

        The node gets whatever control inputs keep it in its branch, in its loop and after the same effects.
        `replaced` are all the nodes that it stands for, and `dropped` those of their inputs that it does not
        read. `operand` is the name and value of a new Const to become its last input.
        """
        replaced = replaced or [self.graph[node.name]]
        if dropped is None:
            inside = {old.name for old in replaced}
            inputs = [ref for old in replaced for ref in old.inputs if ref.node not in inside]
            dropped = [ref for ref in inputs if ref not in node.inputs]
        self._replacements = self._replacements or Replacements(self)
        return self._replacements.put(node, replaced, dropped, operand)

    def remove(self, name: str) -> None:
        """Remove a node whose readers are all removed, replaced or forwarded. Pruning does most of this."""
        self._patch.remove(name)

    def forward(self, old: TensorRef, new: TensorRef) -> None:
        """Have every reader of `old` read `new`."""
        self._patch.forward(old, new)

    def forward_control(self, old: str, new: Iterable[str]) -> None:
        """Have every node that waits for `old` wait for these instead."""
        self._patch.forward_control(old, new)

    def rename(self, node: Node, name: str) -> None:
        """Give a node another name, which its readers and waiters follow."""
        self.put(node.rewired(name=name))
        self.remove(node.name)
        ports: Iterable[int] = range(len(node.output_dtypes or ()))
        if node.output_dtypes is None:  # an unknown op has those outputs that are read
            ports = {ref.port for reader in self.graph.consumers(node.name) for ref in reader.inputs}
        for port in ports:
            self.forward(TensorRef(node.name, port), TensorRef(name, port))
        self.forward_control(node.name, [name])

    def add_function(self, proto: pb.FunctionDef) -> str:
        """Add a function to the library, and return the new name that it will have there."""
        name = self.graph.unique_function_name(proto.signature.name, self._patch.functions)
        self._patch.functions[name] = proto
        return name

    def remove_function(self, name: str) -> None:
        """Remove a function that nothing calls, with its gradient entry."""
        self._patch.removed_functions[name] = None

    def set_container(self, container: Container) -> None:
        """Give the graph other signatures or another saver. It counts as a change even if they are equal."""
        self._patch.containers.append(container)

    def require(self, names: Iterable[str]) -> None:
        """Make these nodes roots, although no output depends on them."""
        self.interface = self.interface.requiring(names)

    def commit(self) -> list[Node]:
        """Make the planned edits, and return the nodes that were put. The driver calls it after each pass."""
        graph, patch, replacements = self.graph, self._patch, self._replacements
        self._fresh_names.clear()
        if replacements is None and patch == _NO_EDITS:
            return []
        self._patch, self._replacements = Patch(), None
        self.protected.check_forwarding(patch)
        added = [name for name, node in patch.nodes.items() if node.op != "Const" and name not in graph]
        try:
            graph.apply(patch, self.job.pass_name)
        except InvalidGraphError as error:
            raise InternalError(str(error)) from error
        if self.protected.is_enforced:
            self.protect(graph[name] for name in added if name in graph)
        if replacements is not None:
            replacements.keep_inputs_feedable()
            self.commit()
        return list(patch.nodes.values())

    def apply(self, patch: Patch) -> None:
        """Commit, then make the edits of a patch that was planned elsewhere."""
        self.commit()
        self._patch = patch
        self.commit()

    def protect(self, nodes: Iterable[Node]) -> None:
        """Protect those of `nodes` that the options or their own nature call for."""
        why_protected, is_differentiable = self.job.why_protected, self.is_differentiable
        for node in nodes:
            if reason := why_protected(node, is_differentiable=is_differentiable):
                self.protected[node.name] = reason

    def prune(self) -> None:
        """Commit, then remove every node that no sink depends on."""
        self.commit()
        if unneeded := self.cached(_unneeded):
            for name in unneeded:
                self.remove(name)
            self.commit()
            self._analyses, self._analysed_at = {_unneeded: []}, self.graph.revision

    # Waiting for a tensor

    def can_await(self, tensor: TensorRef) -> bool:
        """Whether a control edge from the tensor's node is as good as the tensor. If not, use a `pivot`.

        The edge from a Switch is live on both branches. That from a node which is or may be fed runs what
        the feed is there to skip. That from a call waits for the function's effects, not for its results.
        """
        node = self.graph[tensor.node]
        return node.op in PLACEHOLDERS or not (
            node.op in _UNAWAITABLE or tensor in self.interface.fed or is_caller(node, self.graph)
        )

    def existing_pivot(self, tensor: TensorRef, avoiding: Collection[str] = ()) -> str | None:
        """An Identity in the graph that is live exactly when the tensor is, and that may be waited for."""
        names = [
            node.name
            for node in self.graph.consumers(tensor.node)
            if node.op == "Identity" and node.inputs == (tensor,) and not node.control_inputs
        ]
        return min((n for n in names if n not in avoiding and not self.is_unread_output(n)), default=None)

    def pivot(self, tensor: TensorRef, avoiding: Collection[str] = ()) -> str:
        """The `existing_pivot`, or else a new one."""
        found = self.existing_pivot(tensor, avoiding)
        return found or self.identity(f"{tensor.node}/pivot_{tensor.port}", tensor)

    def identity(self, wanted: str, tensor: TensorRef, control_inputs: Iterable[str] = ()) -> str:
        """Put a new Identity of the tensor, and return its name, which is close to `wanted`."""
        dtype = self.graph.dtype(tensor) or _dtype_as_read(self.graph, tensor)
        return self.put(make_identity(self.fresh_name(wanted), tensor, dtype, control_inputs)).name

    # The report

    def skip(self, node: Node, reason: str) -> None:
        """Say why the running pass left a node alone. It is reported if the node survives."""
        skip = Skip(node.name, node.op, reason, self.graph.function_name)
        self.record.skips.setdefault(self.job.pass_name, {})[node.name] = skip

    def note(self, text: str) -> None:
        """Tell the user something, in whole sentences, once."""
        self.record.notes[text] = None

    def declare_rounding(self) -> None:
        """Say that the edits of the running pass may change the last bits of a result."""
        self.record.rounding[self.job.pass_name] = None

    def declare_done(self) -> None:
        """Vouch that the running pass would find nothing more after these edits, which spares it a run."""
        self.record.is_pass_done = True


def _dtype_as_read(graph: Graph, tensor: TensorRef) -> int:
    """The output of an unknown op has the dtype that its readers expect."""
    readers = graph.consumers(tensor.node)
    edges = [edge for node in readers for edge in zip(node.inputs, node.input_dtypes or (), strict=False)]
    return min((dtype for ref, dtype in edges if ref == tensor), default=0)


def _trace_sizes(rw: Rewriter) -> Sizes:
    return Sizes(rw.graph, rw.inference(), {*rw.protected, *overwritten_values(rw.graph)})


def _trace_flow(rw: Rewriter) -> Flow:
    return Flow(rw.graph, rw.interface.fed, rw.protected)


def _unneeded(rw: Rewriter) -> list[str]:
    """Striking nodes off takes half the look-ups of collecting the sinks' ancestors."""
    left, pending = rw.graph.nodes.copy(), list(rw.sinks())
    while pending:
        if node := left.pop(pending.pop(), None):
            pending += node.producers
    return sorted(left)
