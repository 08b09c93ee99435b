"""Running passes to a fixed point over a graph and its functions, all or nothing."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle, islice

from graphopt.analysis.colocation import colocation_links
from graphopt.analysis.constants import WORK_LIMIT_REACHED
from graphopt.analysis.inference import infer
from graphopt.analysis.interface import find_inputs
from graphopt.analysis.validation import check_nodes
from graphopt.errors import InternalError, InvalidArgumentError, InvalidGraphError
from graphopt.ir.changes import Patch
from graphopt.ir.function import count_ops
from graphopt.ir.graph import Graph
from graphopt.ir.node import Node, TensorRef
from graphopt.ops.effects import VARIABLES
from graphopt.passes.base import Pass, Scope
from graphopt.passes.checking import check_after, check_before, frame_faults, tolerate
from graphopt.passes.colocation import normalize_colocation, report_stale_entries
from graphopt.passes.names import rename_folded, resolve_generator
from graphopt.passes.options import RewriteOptions
from graphopt.passes.outcome import Report
from graphopt.passes.prune import prune
from graphopt.passes.scopes import Scopes, listed
from graphopt.passes.stripping import CLEAR_DEVICES, STRIP_DEBUG, STRIP_DEFAULT_ATTRS

MAX_ROUNDS = 50  # real graphs settle in a handful


def rewrite(graph: Graph, passes: Sequence[Pass], options: RewriteOptions) -> Report:
    """Change `graph` in place. If anything is raised, it is as it was."""
    if unknown := options.keys() - RewriteOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument '{min(unknown)}'")
    with graph.transaction():
        return _Run(graph, passes, options).run()


class _Run:
    def __init__(self, graph: Graph, passes: Sequence[Pass], options: RewriteOptions) -> None:
        self.graph, self.options = graph, options
        self.generator = resolve_generator(options.get("name_generator") or "keep")
        self.progress = options.get("progress") or (lambda _step: None)
        self.passes = [*passes]
        if options.get("strip_debug"):
            self.passes.append(STRIP_DEBUG)
        if options.get("clear_devices"):
            self.passes.insert(0, CLEAR_DEVICES)  # first, since other passes respect devices
        self.named = 0

    def run(self) -> Report:
        graph, start = self.graph, self.graph.revision
        self.progress("checking")
        ops_before = count_ops(graph)
        faults = {body.function_name: check_before(body) for body in graph.bodies()}
        links, nodes_before = colocation_links(graph), dict(graph.nodes)
        self.scopes = scopes = Scopes(graph, self.options)
        top = scopes.of_graph()
        report_stale_entries(top)
        inputs_before = find_inputs(graph, scopes.outputs.tensors, top.fed)
        # Edits to inputs can mend a node or break one, as when a variable that is assigned to is pinned.
        tolerate(top, faults[None] if graph.revision == start else check_nodes(graph))
        prune(top)
        if refusals := frame_faults(graph):
            raise InvalidGraphError(refusals)
        self.rewrite_scope(top, links)
        if self.options.get("pins") or self.options.get("input_shapes"):
            _refuse_new_conflicts(top, nodes_before)

        done = [top]
        for name in sorted(graph.functions):
            if (body := graph.functions[name].body) is None:
                top.note(f"Left the generic function '{name}' as it is.")
                continue
            scope = scopes.of_function(graph.functions[name], body)
            if problems := faults[name] or frame_faults(body):
                top.note(f"Left function '{name}' as it is: {problems[0]}")
            else:
                self.rewrite_scope(scope, colocation_links(body))
                done.append(scope)

        outputs = [tensor for tensor in scopes.outputs.tensors if tensor.node in graph]
        inputs = find_inputs(graph, outputs, top.fed.difference(_loader_feeds(graph)))
        _note_interface(top, [tensor for tensor in inputs_before if tensor.node not in graph], self.options)
        return Report(
            inputs=tuple(map(str, inputs)),
            outputs=tuple(ref.node if graph[ref.node].output_dtypes == () else str(ref) for ref in outputs),
            outputs_from=scopes.outputs.source,
            pinned=tuple(map(str, scopes.pinned)),
            ops_before=ops_before,
            ops_after=count_ops(graph),
            folds=tuple(fold for scope in done for fold in sorted(scope.folds.values())),
            skips=tuple(skip for scope in done for skip in sorted(set(scope.skips.values()))),
            notes=tuple(dict.fromkeys(note for scope in done for note in scope.notes)),
            changes=tuple(graph.changes_since(start)),
        )

    def rewrite_scope(self, scope: Scope, links: list[tuple[str, str]]) -> None:
        graph, start = scope.graph, scope.graph.revision
        prune(scope)
        self.settle(scope)
        nodes = graph.nodes
        scope.skips = {
            key: s for key, s in scope.skips.items() if s.node in nodes and nodes[s.node].op == s.op
        }
        scope.folds = {
            name: f for name, f in scope.folds.items() if name in nodes and nodes[name].op == "Const"
        }
        if any(skip.reason == WORK_LIMIT_REACHED for skip in scope.skips.values()):
            scope.note("The limit on total folding work was reached, so another run may fold more.")
        renamed = rename_folded(scope, self.generator, self.named)
        self.named += len(renamed)
        normalize_colocation(scope, links, renamed)
        if self.options.get("strip_default_attrs"):
            self.run_pass(scope, STRIP_DEFAULT_ATTRS)
        check_after(scope, {change.name for change in graph.changes_since(start) if change.after is not None})

    def settle(self, scope: Scope) -> None:
        """Run the passes in turn until each has seen the graph as it is now."""
        idle = 0
        for each in islice(cycle(self.passes), MAX_ROUNDS * len(self.passes)):
            idle = 0 if self.run_pass(scope, each) else idle + 1
            if idle == len(self.passes):
                return
        if self.passes:
            scope.note(f"The limit of {MAX_ROUNDS} rounds was reached, so another run may do more.")

    def run_pass(self, scope: Scope, each: Pass) -> bool:
        graph, start = scope.graph, scope.graph.revision
        self.progress(each.name if graph.function_name is None else f"{each.name} in {graph.function_name}")
        planned = each.plan(scope)
        for patch in [planned] if isinstance(planned, Patch) else planned:
            added = [name for name in patch.nodes if name not in graph]
            try:
                graph.apply(patch, each.name)
            except InvalidGraphError as error:
                raise InternalError(f"in pass {each.name}, {error}") from error
            self.scopes.freeze(
                scope, (graph[name] for name in added if name in graph and graph[name].op != "Const")
            )
        if graph.revision == start:
            return False
        prune(scope, each.name)
        return True


def _loader_feeds(graph: Graph) -> set[TensorRef]:
    return set(graph.container.fed_tensors if graph.container else ())


def _refuse_new_conflicts(scope: Scope, nodes_before: dict[str, Node]) -> None:
    """TensorFlow would not import a graph in which a pinned value or fixed shape fails shape inference."""
    conflicts = scope.inference().conflicts
    if not conflicts:
        return
    original = Graph()
    for node in nodes_before.values():
        original.add(node)
    malformed = {fault.node for fault in check_nodes(original) if fault.node}
    if new := conflicts.keys() - infer(original, opaque=malformed).conflicts.keys():
        name = min(new)
        raise InvalidArgumentError(
            f"With these values and shapes for the inputs, node '{name}' fails: {conflicts[name]}."
        )


def _note_interface(scope: Scope, lost_inputs: list[TensorRef], options: RewriteOptions) -> None:
    graph = scope.graph
    if lost_inputs:
        scope.note(
            f"The outputs no longer need {listed(lost_inputs)}: do not feed it, or keep it with --inputs."
        )
    if graph.container is None or not options.get("keep_container", True):
        variables = [node.name for node in graph if node.op in VARIABLES]
        if unset := [v for v in variables if not any(r.op.startswith("Assign") for r in graph.consumers(v))]:
            scope.note(
                f"Nothing in the result initialises the variables {listed(unset)}. Freeze the model first."
            )
