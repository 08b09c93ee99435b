"""Replace each tensor whose value inference knows by a Const.

    before:  y = Mul(x, Add(1, 2))
    after:   y = Mul(x, 3)
    stays:   control flow, an Identity that marks a branch, and a result larger than --max-growth

Only the last node of a constant subgraph becomes a Const; pruning takes the rest. Going from the
outputs back, a node whose result would bloat the file stays, and its inputs are tried instead.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from graphopt.ir.builder import NodeBuilder, is_stored_as_splat, make_const
from graphopt.ir.control_flow import CONTROL_FLOW, ENTERS, NEXT_ITERATIONS, SWITCHES
from graphopt.ir.dtypes import Array
from graphopt.ir.node import Node, TensorRef, encoded_length
from graphopt.ops.known import Known, is_constant
from graphopt.ops.traits import COPIES
from graphopt.progress import counted
from graphopt.rewrite.anchoring.anchors import Anchors
from graphopt.rewrite.growth import MAX_COPY_BYTES
from graphopt.rewrite.outcome import Fold
from graphopt.rewrite.rewriter import Rewriter
from graphopt.rewrite.stages import Pass

_CONST_OVERHEAD = 48  # bytes of a Const besides its name and data, roughly
_MAX_FREED_NODES = 256  # how far upstream to look for the space that a fold frees


class _Folding:
    """One sweep from the sinks back, which folds a node only once it is known to be needed."""

    def __init__(self, rw: Rewriter) -> None:
        self.rw, self.graph, self.found = rw, rw.graph, rw.inference()
        self.all_affordable = True
        self.foldable: set[str] = set()
        self.needed: set[str] = set()
        self.read_ports: dict[str, set[int]] = {}
        self.awaited: set[str] = set()
        self.sources: dict[str, Node] = {}
        """The constant nodes that go once their readers are folded."""
        self.unlisted: dict[str, Node] = {}
        # Both are put last, when it is known which inputs still have readers.
        self.replacements: list[tuple[str, Node]] = []
        self.forwarded_controls: dict[str, list[str]] = {}

    def run(self) -> None:
        rw, order = self.rw, self.graph.execution_order()
        for name, reason in self.found.declined.items():
            rw.skip(self.graph[name], reason)
        foldable, sources = self.foldable, self.sources
        for node, known in zip(order, self.found.outputs.values(), strict=True):
            if node.op == "Const":
                sources[node.name] = node
            elif self.is_foldable(node, known):
                foldable.add(node.name)
                if all(map(is_constant, known)):
                    sources[node.name] = node
        if not foldable:
            return
        for name in (*rw.interface.roots, *rw.protected):
            sources.pop(name, None)
        self.unlisted = sources.copy()
        self.anchors = Anchors(rw, foldable)
        self.needed = rw.sinks()
        # These are read from earlier in the order, so the sweep would learn too late that they are needed.
        self.needed.update(node.name for node in order if node.op in NEXT_ITERATIONS)
        for node in counted(order[::-1]):
            if node.name in self.needed and not (node.name in foldable and self.fold(node)):
                self.need(node.inputs)
                if node.control_inputs:
                    self.need_controls(node.control_inputs)
        self.finish()
        # Pruning may make a node that was too large affordable, and a new pivot has no skip yet.
        if self.all_affordable and not self.anchors.made_helpers:
            rw.declare_done()

    def is_foldable(self, node: Node, outputs: Sequence[Known]) -> bool:
        name = node.name
        if not node.producers or name in self.found.dead or name in self.rw.protected:
            return False
        if not node.inputs:
            # A group of folded nodes would be left empty, and OpenCV refuses a NoOp without inputs.
            is_group = node.op == "NoOp" and name not in self.rw.interface.roots
            return is_group and self.foldable.issuperset(node.control_inputs)
        if node.op == "Assert":
            condition = self.found.known(node.inputs[0])
            return condition.shape == () and bool(condition.value)
        if not any(map(is_constant, outputs)):
            return False
        if node.op in ENTERS:
            self.rw.skip(node, "it carries a constant into a loop")
        if node.op in CONTROL_FLOW:
            return False
        if node.op == "Identity" and self.graph[node.inputs[0].node].op in SWITCHES:
            self.rw.skip(node, "it marks a branch for the nodes inside")
            return False
        is_folded_root = node.op == "IdentityN" and name in self.rw.interface.roots
        return not (is_folded_root and all(self.graph[ref.node].op == "Const" for ref in node.inputs))

    def need(self, inputs: Iterable[TensorRef]) -> None:
        for ref in inputs:
            self.needed.add(name := ref.node)
            if name in self.foldable:
                self.read_ports.setdefault(name, set()).add(ref.port)

    def need_controls(self, control_inputs: Iterable[str]) -> None:
        pending = list(control_inputs)
        while pending:
            name = pending.pop()
            if name not in self.needed and (helper := self.rw.planned.get(name)):  # a new pivot or NoOp
                self.need(helper.inputs)
                pending += helper.control_inputs
            self.needed.add(name)
            self.awaited.add(name)

    def fold(self, node: Node) -> bool:
        """Serve the node's readers without it. False if it has to stay."""
        name, outputs = node.name, self.found.outputs[node.name]
        is_root = name in self.rw.interface.roots
        if self.is_forwardable(node):
            self.rw.forward(TensorRef(name), node.inputs[0])
            self.need(node.inputs)
            self.release_waiters(node)
            return True
        ports = range(len(outputs)) if is_root else sorted(self.read_ports.get(name, ()))
        known = {port: outputs[port] for port in ports if port < len(outputs) and outputs[port].is_constant}
        complete = len(known) == len(ports)
        if (is_root and not complete) or (values := self.affordable(node, known, complete)) is None:
            return False
        if not values and not complete:
            return False
        consts = [self.replace_output(node, port, value) for port, value in values.items()]
        if is_root and len(outputs) != 1:
            # An output keeps its name and its ports.
            if outputs:
                stand_in = NodeBuilder(name, "IdentityN").input(*consts).attr("T", node.output_dtypes)
            else:
                stand_in = NodeBuilder(name, "NoOp").control_input(*self.controls_for(node))
            self.replacements.append((name, stand_in.device(node.device).build()))
        elif complete and name not in consts:
            self.release_waiters(node)
        return complete

    def is_forwardable(self, node: Node) -> bool:
        """Whether this is an Identity whose readers can as well read its input."""
        return (
            node.op == "Identity"
            and node.name in self.read_ports
            and node.name not in self.rw.interface.roots
            and not node.control_inputs
            and self.graph[node.inputs[0].node].op not in CONTROL_FLOW
        )

    def replace_output(self, node: Node, port: int, value: Array) -> str:
        name, dtypes = node.name, node.output_dtypes or ()
        if len(dtypes) > 1:
            name = self.rw.fresh_name(f"{name}/output_{port}")
            if node.name not in self.rw.interface.roots:
                self.rw.forward(TensorRef(node.name, port), TensorRef(name))
        # A weight that was stored in full stays so: not every runtime reads one value for all.
        was_dense = len(dtypes) == 1 and is_stored_as_splat(value) and self.frees(node, value.nbytes)
        controls = self.controls_for(node)
        const = make_const(
            name, value, dtypes[port], control_inputs=controls, placed_like=node, may_splat=not was_dense
        )
        self.replacements.append((node.name, const))
        self.rw.record.folds[name] = Fold(
            node.name, node.op, port, name, self.list_sources(node), self.graph.function_name
        )
        return name

    def controls_for(self, node: Node) -> list[str]:
        if controls := self.anchors.of(node):
            self.need_controls(controls)
        return controls

    def release_waiters(self, node: Node) -> None:
        """Let those who wait for a vanishing node wait for what it waited for."""
        if node.name in self.awaited:
            self.forwarded_controls[node.name] = self.controls_for(node)
        if node.op == "Assert":
            # In a function, pruning would keep it for its side effect.
            self.forwarded_controls.setdefault(node.name, [])
            self.rw.remove(node.name)

    def finish(self) -> None:
        for origin, node in self.replacements:
            inputs = self.anchors.on_inputs(origin, self.needed)
            self.rw.put(
                node.rewired(control_inputs=sorted([*node.control_inputs, *inputs])) if inputs else node
            )
        for name, controls in self.forwarded_controls.items():
            inputs = self.anchors.on_inputs(name, self.needed)
            self.rw.forward_control(name, sorted([*controls, *inputs]))

    def affordable(self, node: Node, known: dict[int, Known], replaces_node: bool) -> dict[int, Array] | None:
        """The values, if storing them stays within the growth allowed. If not, the reason is recorded."""
        values, size = {}, 0
        for port, each in known.items():
            if (value := each.value) is None:
                self.rw.skip(node, "an input tensor cannot be decoded, or is a short list for a long one")
                return None
            values[port] = value
            size += _stored_size(value) + len(node.name) + _CONST_OVERHEAD
        is_copy = node.op in COPIES
        max_growth = self.rw.options.limits.max_growth
        allowed = min(max_growth, MAX_COPY_BYTES) if is_copy else max_growth
        if size <= allowed or (replaces_node and self.frees(node, size - allowed)):
            return values
        too_large = "its result would grow the file by more than --max-growth"
        self.rw.skip(node, "it would copy a weight" if is_copy else too_large)
        self.all_affordable = False
        return None

    def frees(self, start: Node, wanted: int) -> bool:
        """Whether at least `wanted` bytes of nodes go from the file once `start` reads nothing."""
        released: Counter[str] = Counter()
        freed = [start]
        for node in freed:
            wanted -= encoded_length(node)
            if wanted <= 0 or len(freed) > _MAX_FREED_NODES:
                break
            for name in dict.fromkeys(ref.node for ref in node.inputs):
                released[name] += 1
                if released[name] == self.graph.consumer_count(name) and name in self.sources:
                    freed.append(self.graph[name])
        return wanted <= 0

    def list_sources(self, start: Node) -> tuple[str, ...]:
        """The constant nodes behind `start` that no other fold has listed."""
        unlisted, folds = self.unlisted, self.rw.record.folds
        found, pending = [], [start]
        while pending:
            for ref in pending.pop().inputs:
                if source := unlisted.pop(name := ref.node, None):
                    found.append(name)
                    pending.append(source)
                    if name in folds:
                        found += folds[name].replaced
        return tuple(sorted(found))


def _stored_size(value: Array) -> int:
    if is_stored_as_splat(value):
        value = value.flat[:1]
    return sum(len(item) + 2 for item in value.flat) if value.dtype.kind == "O" else value.nbytes


PASS = Pass(
    "constant-folding",
    "Compute what depends only on constants and known shapes; drop Asserts that always hold.",
    lambda rw: _Folding(rw).run(),
    tolerates_faults=True,
)
