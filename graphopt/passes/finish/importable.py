"""Keep a rewritten graph importable.

    before:  y = MatrixInverse(vector), in a branch; a Merge that is now gone hid the rank
    after:   y = MatrixInverse(PlaceholderWithDefault(vector, shape=unknown))
    stays:   a node that the import accepts, or that it refused before the rewrite too

TensorFlow's import checks the shapes of every node, even of one that never runs, and some checks are stricter
than the kernels. Any pass can change which shapes the import knows. A node that it may now refuse gets a
screen in front of each input: a node that hands the tensor on, but shows the import another shape.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable
from functools import cached_property, reduce
from typing import NamedTuple

from graphopt.analysis.importing.view import HANDLES, Importer, ImportView, Verdict, small_integers
from graphopt.analysis.values.shape_notes import SHAPE_NOTE, shape_note
from graphopt.ir import dtypes
from graphopt.ir.builder import NodeBuilder
from graphopt.ir.function import callee
from graphopt.ir.graph import Graph
from graphopt.ir.node import Node, TensorRef, per_definition
from graphopt.ir.shapes import Shape, are_compatible, common_shape
from graphopt.ops.known import Known
from graphopt.rewrite.rewriter import Rewriter
from graphopt.rewrite.stages import Pass


class _Sight(NamedTuple):
    """What the import sees of one input."""

    shape: Shape
    integers: Hashable
    """The value of a constant that a shape function may read as sizes."""
    is_opaque: bool
    """Whether the import may know more about it than graphopt can work out."""
    is_awkward_slice: bool
    """Whether it is read as a shape, but comes from a slice that the import cannot follow."""


class _Original:
    """The graph as it was before the rewrite, which TensorFlow is taken to import."""

    def __init__(self, bodies: list[Graph]) -> None:
        self._bodies = bodies

    def sights(self, node: Node) -> Collection[tuple[_Sight, ...]]:
        """What the import saw at each original node with this op and these attrs. `node` came from one."""
        return self._sights.get(_kind(node), ())

    def was_refused(self, function: str | None, name: str) -> bool:
        """Whether the import was sure to refuse the node already. A rewrite need not mend that."""
        return (function, name) in self._refused

    @cached_property
    def _sights(self) -> dict[Hashable, set[tuple[_Sight, ...]]]:
        found: dict[Hashable, set[tuple[_Sight, ...]]] = {}
        importer = Importer(self._bodies)
        for body in self._bodies:
            for node, inputs, _ in importer.judged(view := ImportView(importer, body)):
                if inputs:
                    found.setdefault(_kind(node), set()).add(_sights_of(node, inputs, view))
        return found

    @cached_property
    def _refused(self) -> set[tuple[str | None, str]]:
        importer = Importer(self._bodies, computes=False)
        return {
            (body.function_name, node.name)
            for body in self._bodies
            for node, _, verdict in importer.judged(ImportView(importer, body))
            if verdict.conflict
        }


def _run(top: Rewriter) -> None:
    """Screen the functions and then the top-level graph, since the import follows calls into them."""
    job = top.job
    if not top.is_top_level or not (touched := job.touched_since(job.first_revision)):
        return
    original, importer = _Original(job.original), Importer(job.graph.bodies())
    for rw in reversed(job.bodies()):
        changed = touched.get(rw.graph.function_name, set())
        if changed or (job.graph.functions and any(callee(node, rw.graph) for node in rw.graph)):
            _screen(rw, original, importer, changed)


def _screen(rw: Rewriter, original: _Original, importer: Importer, touched: Collection[str]) -> None:
    screening = _Screening(rw, original, importer, touched)
    if stale := screening.view.stale_notes:
        # The import infers from the notes too, so there is no telling which of them is the wrong one.
        rw.note(f"Removed every {SHAPE_NOTE} attr: the one of '{stale[0]}' contradicted the graph.")
        noted = [node for node in rw.graph.execution_order() if node.has_attr(SHAPE_NOTE)]
        for node in noted:
            rw.put(node.edited(without=[SHAPE_NOTE]))
        rw.commit()
        screening = _Screening(rw, original, importer, {*touched, *[node.name for node in noted]})
    for node in screening.nodes.values():
        rw.put(node)
    for note in screening.notes:
        rw.note(note)
    rw.commit()


class _Screening:
    """Visits the nodes in execution order, so that each is judged with the earlier screens in place."""

    def __init__(
        self, rw: Rewriter, original: _Original, importer: Importer, touched: Collection[str]
    ) -> None:
        self.graph, self.original, self.view = rw.graph, original, ImportView(importer, rw.graph)
        self.nodes, self.notes = dict[str, Node](), list[str]()
        self.touched, self.malformed = touched, rw.protected.malformed
        view = self.view
        for node in self.graph.execution_order():
            if node.name in self.malformed:
                continue
            inputs = view.inputs_of(node)
            verdict = view.judge(node, inputs)
            if self.may_be_refused(node, inputs, verdict):
                node, inputs = self.screened(node, inputs, verdict)
                verdict = view.judge(node, inputs)
            view.record(node, inputs, verdict)
        view.stale_notes = [name for name in view.stale_notes if name in self.affected]

    @cached_property
    def affected(self) -> set[str]:
        """The nodes that the import may see otherwise than before the rewrite."""
        found = set(self.touched)
        for node in self.graph.execution_order():
            if node.name not in self.malformed and (
                not found.isdisjoint(node.producers) or callee(node, self.graph)
            ):
                found.add(node.name)
        return found

    def may_be_refused(self, node: Node, inputs: list[Known], verdict: Verdict) -> bool:
        view = self.view
        has_risk = verdict.conflict or verdict.is_doubtful or view.opaque or view.awkward_slices
        if not has_risk or node.name not in self.affected:
            return False
        if verdict.conflict:
            return not self.original.was_refused(self.graph.function_name, node.name)
        # A custom op would lose the shapes that its own runtime needs, so it is screened only in a branch.
        reads_opaque = verdict.checks_inputs and any(ref.node in view.opaque for ref in node.inputs)
        is_suspect = (
            (verdict.is_doubtful and node.signature is not None)
            or ((verdict.is_doubtful or reads_opaque) and view.is_in_branch(node))
            or (view.awkward_slices and any(view.reads_as_shape(node, ref) for ref in node.inputs))
        )
        return bool(is_suspect) and _sights_of(node, inputs, view) not in self.original.sights(node)

    def screened(self, node: Node, inputs: list[Known], verdict: Verdict) -> tuple[Node, list[Known]]:
        """The node rewired to read through screens, and what the import then knows of its inputs."""
        shown = self.acceptable_inputs(node, inputs, verdict)
        refs = [self.screen(node, index, *pair) for index, pair in enumerate(zip(inputs, shown, strict=True))]
        if tuple(refs) == node.inputs:
            return node, inputs
        node = self.nodes[node.name] = node.rewired(inputs=refs)
        if verdict.conflict:
            self.notes.append(
                f"'{node.name}' fails whenever it runs: {verdict.conflict}. It now reads its inputs through "
                "PlaceholderWithDefault, or TensorFlow would not import the graph."
            )
        else:
            self.notes.append(
                f"TensorFlow's import might refuse '{node.name}' ({node.op}) with what it can now tell about "
                f"its inputs, so it reads them through '{node.name}/unchecked_*'."
            )
        return node, shown

    def acceptable_inputs(self, node: Node, inputs: list[Known], verdict: Verdict) -> list[Known]:
        """What to show the import of each input: what it saw before, else only constants, else nothing."""
        view, sights = self.view, _sights_of(node, inputs, self.view)
        earlier = [
            each
            for each in self.original.sights(node)
            if len(each) == len(sights) and all(map(_could_be_same, each, sights))
        ]
        if earlier and not verdict.conflict:
            shown = list(map(_as_before, inputs, sights, zip(*earlier, strict=True)))
            if len(earlier) == 1 or verdict.is_opaque or not view.judge(node, shown).is_doubtful:
                return shown
        constants_only = [known if known.is_constant else Known() for known in inputs]
        retried = view.judge(node, constants_only)
        return [Known() for _ in inputs] if retried.conflict or retried.is_doubtful else constants_only

    def screen(self, node: Node, index: int, seen: Known, shown: Known) -> TensorRef:
        """The tensor to read instead, so that the import sees `shown`."""
        ref, dtype = node.inputs[index], self.graph.dtype(node.inputs[index])
        is_blank = seen.shape is None and shown.shape is None and ref.node not in self.view.opaque
        if shown is seen or is_blank or dtype is None or dtype in HANDLES or _is_ref_input(node, index):
            return ref
        name = self.graph.unique_name(f"{node.name}/unchecked_{index}", self.nodes)
        hides = seen.is_constant or ref.node in self.view.opaque
        if hides or common_shape(seen.shape, shown.shape) != seen.shape:
            builder = NodeBuilder(name, "PlaceholderWithDefault").attr("dtype", dtypes.base(dtype))
            builder.attr("shape", shown.shape)
        else:  # every converter takes an Identity, and the import follows no slice through one
            builder = NodeBuilder(name, "Identity").attr("T", dtypes.base(dtype))
            if shown.shape != seen.shape:
                builder.attr(SHAPE_NOTE, shape_note(shown.shape))
        self.nodes[name] = builder.input(ref).device(node.device).build()
        return TensorRef(name)


def _sights_of(node: Node, inputs: list[Known], view: ImportView) -> tuple[_Sight, ...]:
    return tuple(
        _Sight(known.shape, small_integers(known), ref.node in view.opaque, view.reads_as_shape(node, ref))
        for ref, known in zip(node.inputs, inputs, strict=True)
    )


def _could_be_same(a: _Sight, b: _Sight) -> bool:
    return are_compatible(a.shape, b.shape) and (None in (a.integers, b.integers) or a.integers == b.integers)


def _as_before(known: Known, now: _Sight, earlier: tuple[_Sight, ...]) -> Known:
    """The shape on which all the `earlier` sights of an input agree, or `known` if nothing has changed."""
    if all(each == now for each in earlier):
        return known
    return Known(reduce(common_shape, [each.shape for each in earlier]))


def _is_ref_input(node: Node, index: int) -> bool:
    return node.input_dtypes is not None and dtypes.is_ref(node.input_dtypes[index])


@per_definition
def _kind(node: Node) -> Hashable:
    """The op, and the attrs that its shape function can see."""
    return node.op, *[(name, node.attr_bytes(name)) for name in node.attr_names if not name.startswith("_")]


PASS = Pass("hidden-shapes", "Keep the graph importable.", _run, tolerates_faults=True, edits_protected=True)
