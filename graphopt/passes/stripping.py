"""The passes that take something off a graph: devices, default attrs, debugging ops, stale shapes."""

from __future__ import annotations

from graphopt.analysis.interface import INPUT_OPS
from graphopt.analysis.shape_notes import SHAPE_NOTE, shape_note_problem
from graphopt.ir.builder import NodeBuilder
from graphopt.ir.changes import Patch
from graphopt.ir.control_flow import CONTROL_FLOW, SWITCHES
from graphopt.ir.node import Node, stored_attrs
from graphopt.ops.effects import has_side_effects
from graphopt.passes.anchors import Anchors
from graphopt.passes.base import Pass, Scope
from graphopt.schema.signatures import attr_defaults

_CHECKS = ("Assert", "PrintV2")
_TAPS = ("CheckNumerics", "CheckNumericsV2", "Print")  # these pass their first input on


def _clear_devices(scope: Scope) -> Patch:
    patch = Patch()
    for node in scope.graph:
        if node.device:
            patch.put(node.edited(device=""))
    return patch


def default_valued_attrs(node: Node) -> list[str]:
    """The attrs that the node spells out although its op gives them the same value."""
    defaults = attr_defaults(node.signature) if node.signature else {}
    return [name for name in sorted(defaults) if stored_attrs(node).get(name) == defaults[name]]


def _strip_default_attrs(scope: Scope) -> Patch:
    patch = Patch()
    for node in scope.graph:
        # A call's attrs choose which instance of the function runs, so they stay.
        if node.op not in scope.graph.functions and (names := default_valued_attrs(node)):
            patch.put(node.edited(without=names))
    return patch


def _strip_debug(scope: Scope) -> Patch:
    patch = Patch()
    nodes = [node for node in scope.graph.execution_order() if node.name not in scope.frozen]
    checks = [node for node in nodes if node.op in _CHECKS]
    taps = [node for node in nodes if node.op in _TAPS]
    if not checks and not taps:
        return patch
    # What only served a check goes too, so the walk for anchors passes through it.
    vanishing = {node.name for node in checks}
    for node in reversed(nodes):
        readers = scope.graph.consumers(node.name)
        if readers and all(reader.name in vanishing for reader in readers) and _only_computes(scope, node):
            vanishing.add(node.name)
    anchors = Anchors(scope, vanishing, patch)
    for node in checks:
        if node.name in scope.roots:
            patch.put(NodeBuilder(node.name, "NoOp").control_input(*anchors.of(node)).build())
        else:
            patch.forward_control(node.name, anchors.of(node))
            patch.remove(node.name)
    for node in taps:
        # Print also waits for the tensors that it shows, which may be in a branch.
        shown = node.rewired(inputs=[ref for ref in node.inputs if ref != node.inputs[0]])
        identity = NodeBuilder(node.name, "Identity").input(node.inputs[0]).control_input(*anchors.of(shown))
        patch.put(
            identity.attr("T", node.attr("T")).device(node.device).attr("_class", node.colocation).build()
        )
    return patch


def _only_computes(scope: Scope, node: Node) -> bool:
    sources = [scope.graph[ref.node].op for ref in node.inputs]
    return (
        bool(sources)
        and node.name not in scope.roots
        and node.op not in CONTROL_FLOW | INPUT_OPS
        and not has_side_effects(node)
        and not (node.op == "Identity" and sources[0] in SWITCHES)
    )


def _strip_stale_shapes(scope: Scope) -> Patch:
    """A rewrite can reveal shapes, and with them a wrong note that TensorFlow had no means to notice."""
    patch = Patch()
    noted = [node for node in scope.graph.execution_order() if node.has_attr(SHAPE_NOTE)]
    for node in noted:
        if problem := shape_note_problem(node, scope.inference()):
            # TensorFlow infers from the notes too, so the others would only carry the fault further.
            scope.note(f"Removed every {SHAPE_NOTE} attr: '{node.name}' had one {problem}.")
            for each in noted:
                patch.put(each.edited(without=[SHAPE_NOTE]))
            break
    return patch


STRIP_STALE_SHAPES = Pass(
    "stale-shapes", "Remove noted shapes that contradict the graph.", _strip_stale_shapes
)
CLEAR_DEVICES = Pass("clear-devices", "Remove device requests.", _clear_devices)
STRIP_DEFAULT_ATTRS = Pass(
    "strip-default-attrs", "Remove attrs that have their default value.", _strip_default_attrs
)
STRIP_DEBUG = Pass("strip-debug", "Remove Assert, CheckNumerics and Print.", _strip_debug)
