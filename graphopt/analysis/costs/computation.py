"""One run of a model: its flat graph and shapes, and which nodes work on the data."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from graphopt.analysis.costs.loops import loop_variable
from graphopt.analysis.costs.opening import Opened
from graphopt.analysis.costs.regions import Regions
from graphopt.analysis.costs.shapes import run_shapes
from graphopt.analysis.structure.frames import back_edges
from graphopt.ir import dtypes
from graphopt.ir.control_flow import EXITS, MERGES
from graphopt.ir.node import Node, TensorRef
from graphopt.ir.ordering import inputs_first
from graphopt.ir.shapes import Shape
from graphopt.ops.traits import VARIABLES, is_data_source, value_inputs

NO_WEIGHTS = (dtypes.INT32, dtypes.INT64, dtypes.BOOL, dtypes.STRING, dtypes.RESOURCE, dtypes.VARIANT)
"""Tensors of these dtypes are no parameters."""
_STORED = VARIABLES | {"Const"}


class Computation:
    """A node is *active* if its value follows from the data. The rest hold weights, shapes and counters."""

    def __init__(self, opened: Opened, given: Mapping[TensorRef, Shape], *, is_one_example: bool) -> None:
        self.graph, self.outputs, self.callers = opened
        self.given = given
        self.shapes = run_shapes(self.graph, given, is_one_example=is_one_example)
        nodes = self.graph.nodes
        self.order = [nodes[name] for name in inputs_first({n.name: self._awaited(n) for n in self.graph})]
        """Each branch in one piece, and a loop's body before what follows the loop."""
        fed = {ref.node for ref in given if ref.node in nodes and nodes[ref.node].op not in VARIABLES}
        self.sources = fed.union(node.name for node in self.graph if is_data_source(node))
        """The inputs."""
        scalars = {name for name in self.sources if self._is_number_or_flag(name)}
        self.settings = scalars if scalars != self.sources else set()
        """The inputs that only steer, such as a training flag. They are active, but make nothing else so."""
        copies = {ref.node for ref in self.outputs.values() if nodes[ref.node].op == "Identity"}
        self.output_copies = {
            name for name in copies if "/" not in name or name in self.callers
        } - self.sources
        """The outputs that only give a name to a result."""
        self.active = self._reached_from(self.sources - self.settings) | self.settings
        self.owners: dict[str, str] = {}
        """For each node that is not active, the first active one that needs it."""
        self._share_out()

    @cached_property
    def regions(self) -> Regions:
        """The loops and branches."""
        return Regions(self.graph, self.order, self.shapes)

    @cached_property
    def weights(self) -> dict[str, list[Node]]:
        """The constants and variables that count as parameters, by the active node that first needs each."""
        found: dict[str, list[Node]] = {}
        for node in self.order:
            if node.op in _STORED and isinstance(dtype := node.attr("dtype", None), int):
                is_scalar_constant = node.op == "Const" and not self.shape(TensorRef(node.name))
                if dtypes.base(dtype) not in NO_WEIGHTS and not is_scalar_constant:
                    found.setdefault(self.owners.get(node.name, node.name), []).append(node)
        return found

    def shape(self, tensor: TensorRef) -> Shape:
        """The shape of a tensor, or of what a variable or a list holds."""
        return self.shapes.known(tensor).shape

    def active_inputs(self, node: Node) -> list[TensorRef]:
        """The inputs through which data reaches a node."""
        return [
            ref for ref in value_inputs(node) if ref.node in self.active and ref.node not in self.settings
        ]

    def _is_number_or_flag(self, name: str) -> bool:
        is_plain = self.graph[name].output_dtypes in ((dtypes.BOOL,), (dtypes.FLOAT32,))
        return is_plain and self.shape(TensorRef(name)) == ()

    def _awaited(self, node: Node) -> Sequence[str]:
        if node.op in MERGES and (back := {ref.node for ref in back_edges(node, self.graph)}):
            return [name for name in node.producers if name not in back]
        if node.op in EXITS and node.inputs and (variable := loop_variable(self.graph, node.inputs[0])):
            return [*node.producers, variable[2].node]
        return node.producers

    def _reached_from(self, sources: Iterable[str]) -> set[str]:
        readers: dict[str, list[str]] = {}
        for node in self.order:
            for ref in value_inputs(node):
                readers.setdefault(ref.node, []).append(node.name)
        found = set(sources)
        pending = list(found)
        while pending:
            for name in readers.get(pending.pop(), ()):
                if name not in found:
                    found.add(name)
                    pending.append(name)
        return found

    def _share_out(self) -> None:
        self._claim()
        # Outputs that no data reaches are the work of a model without inputs.
        if rest := self.graph.nodes.keys() - self.active - self.owners.keys():
            stored: set[str] = set()
            for node in self.order:
                is_read = node.op in ("Identity", "ReadVariableOp") and stored.issuperset(node.producers)
                if node.op in _STORED or is_read:
                    stored.add(node.name)
            self.active |= rest - stored
            self._claim()
            self.active |= rest - self.owners.keys()

    def _claim(self) -> None:
        """Values go first, so that a weight belongs to what computes with it, not to what waits for it."""
        nodes, active, owners = self.graph.nodes, self.active, self.owners
        bordering = [node for node in self.order if not active.issuperset(node.producers)]
        for by_value in (True, False):
            for start in bordering:
                if (owner := start.name if start.name in active else owners.get(start.name)) is None:
                    continue
                pending = [start]
                while pending:
                    node = pending.pop()
                    for name in [ref.node for ref in value_inputs(node)] if by_value else node.producers:
                        if name not in active and name not in owners and name in nodes:
                            owners[name] = owner
                            pending.append(nodes[name])
