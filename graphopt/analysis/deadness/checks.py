"""The findings of `check-deadness`."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from graphopt.analysis.deadness.causes import Cause, DeadCauses
from graphopt.analysis.deadness.formulas import formula, in_words, witness
from graphopt.analysis.deadness.liveness import Liveness, find_liveness
from graphopt.analysis.deadness.predicates import FALSE, TRUE, UNKNOWN
from graphopt.analysis.deadness.verdicts import describe, has_mismatching_inputs
from graphopt.analysis.interface import Outputs, find_interface, signature_inputs
from graphopt.analysis.structure.cycles import find_cycles
from graphopt.analysis.structure.frames import Frames, back_edges, find_frames
from graphopt.errors import Diagnostic, Rule
from graphopt.ir.control_flow import ENTERS, MERGES, RECVS, SWITCHES
from graphopt.ir.graph import Graph, with_nodes
from graphopt.ir.node import Node, TensorRef

OUTPUT_NEVER_LIVE = Rule(
    "D001",
    "output-never-live",
    "error",
    "An output can never have a value.",
    "A node runs only if all its inputs are live, and a Switch leaves all but one of its outputs dead. This "
    "output needs two things that exclude each other, such as both sides of one Switch, or lies on a branch "
    'that is never taken. Fetching it fails with "Retval[0] does not have value". Branches are joined '
    "with a Merge, not with an ordinary op.",
)
OUTPUT_SOMETIMES_DEAD = Rule(
    "D002",
    "output-sometimes-dead",
    "warning",
    "A named output has no value for some inputs.",
    "The output lies on one branch of a conditional. When the other branch is taken, fetching it fails with "
    '"Retval[0] does not have value". The finding gives values for which that happens. Fetch the Merge '
    "that ends the conditional instead.",
)
DEAD_CODE = Rule(
    "D003",
    "dead-code",
    "warning",
    "Some nodes can never run.",
    "They lie behind a Switch whose predicate is constant or follows from the branch that it is on, or "
    "behind a node that joins opposite branches. A training branch left in a frozen model is the usual "
    "case, and other runtimes often refuse the model for it. `graphopt fold` removes such nodes.",
)
MERGE_RACE = Rule(
    "D004",
    "merge-inputs-overlap",
    "warning",
    "Two inputs of a Merge can be live together.",
    "A Merge forwards whichever live input arrives first, so with two the result may differ from run to "
    "run. Comparisons count as unrelated conditions, so `x < 0` and `x >= 0` are reported too: let one "
    "predicate decide both branches.",
)
MISMATCHING_INPUTS = Rule(
    "D005",
    "mismatching-deadness",
    "warning",
    "One input of a node can be dead while another is live.",
    "This is listed only with `--all-nodes`, and need not be a mistake: the node runs when all its inputs "
    "are live. XLA does not compile such a node into one cluster with its inputs, because a cluster is "
    "dead or live as a whole. What enters a loop from outside is not counted.",
)
OUTPUT_UNDECIDED = Rule(
    "D006",
    "output-undecided",
    "warning",
    "The analysis cannot tell whether a named output always has a value.",
    "Nothing is known to be wrong. Either the formula for when it is live grew past the limits, or it "
    "depends on a loop in which some variables may stop before others, or on which input reaches a Merge "
    "first.",
)
_RELATED_SHOWN = 20
_ASSERTION_SCOPES = ("/AssertGuard/", "assert_broadcastable/")


class NodeVerdict(NamedTuple):
    """One line of `--all-nodes`."""

    node: str
    function: str | None
    liveness: str
    predicate: str
    mismatching_inputs: bool


class DeadnessCheck(NamedTuple):
    """The findings, and on request a verdict for each node of every body whose frames are sound."""

    diagnostics: list[Diagnostic]
    verdicts: list[NodeVerdict]


def check_deadness(
    graph: Graph, *, outputs: Iterable[str] = (), inputs: Iterable[str] = (), all_nodes: bool = False
) -> DeadnessCheck:
    """Check the control flow of a graph and its functions. Faults of single nodes are left to validation."""
    interface = find_interface(graph, outputs, inputs)
    wanted, fed = interface.outputs, frozenset(interface.inputs)
    if wanted.source == "signatures":  # only what every caller feeds
        signatures = graph.container.signatures.values() if graph.container else ()
        fed |= signature_inputs(graph).intersection(*[signature.inputs.values() for signature in signatures])
    result = DeadnessCheck([], [])
    for body in graph.bodies():
        if body is not graph:
            results = graph.functions[body.function_name or ""].results
            wanted, fed = Outputs(tuple(map(TensorRef, results)), "signatures"), frozenset()
        frames, cycles = find_frames(body, fed=fed), find_cycles(body)
        result.diagnostics.extend(cycles + frames.diagnostics)
        can_die = any(node.op in SWITCHES or node.op in RECVS for node in body)
        if can_die and frames.refusals and not cycles and body is graph and not wanted.are_inferred:
            result.diagnostics.extend(_dead_outputs_of_sound_part(graph, wanted, fed))
        if cycles or frames.refusals or not (can_die or all_nodes):
            continue
        liveness = _liveness(body, frames, fed)
        findings = list(_findings(liveness, wanted, fed))
        if all_nodes:
            findings += _mismatches(liveness)
            result.verdicts.extend(_verdicts(liveness))
        result.diagnostics.extend(replace(finding, function=body.function_name) for finding in findings)
    return result


def _liveness(body: Graph, frames: Frames, fed: frozenset[TensorRef]) -> Liveness:
    missing = {name for node in body for name in node.producers}.difference(body.nodes)
    return find_liveness(body, frames, fed=fed, missing=missing)


def _dead_outputs_of_sound_part(
    graph: Graph, outputs: Outputs, fed: frozenset[TensorRef]
) -> list[Diagnostic]:
    """A fault in the frames that no output needs is only a warning, so it must not hide a dead output."""
    needed = graph.ancestors([output.node for output in outputs.tensors], fed)
    part = with_nodes(graph, [node for node in graph if node.name in needed])
    if (frames := find_frames(part, fed=fed)).refusals:
        return []
    findings = _findings(_liveness(part, frames, fed), outputs, fed)
    return [each for each in findings if each.code == OUTPUT_NEVER_LIVE.code]


def never_live(output: TensorRef, causes: DeadCauses) -> Diagnostic:
    """The finding for a dead output."""
    cause = causes.of_tensor(output)
    text, involved = causes.explain(cause)
    subject = "it" if cause.node == output.node else f"'{cause.node}'"
    where = f" at output {output.port}" if output.port else ""
    return OUTPUT_NEVER_LIVE.at(
        output.node,
        f"can never have a value{where}: {subject} {text}",
        related=[name for name in dict.fromkeys([cause.node, *involved]) if name != output.node],
        remedy=f"Join the branches with a Merge before '{cause.node}'."
        if cause.is_join
        else "Name an output after the branches have merged, or give the predicate another value.",
    )


def _findings(liveness: Liveness, outputs: Outputs, fed: Collection[TensorRef]) -> Iterator[Diagnostic]:
    causes = DeadCauses(liveness)
    reported: set[Cause] = set()
    for output in outputs.tensors:
        if output in fed:  # it has a value, whether or not its node could compute one
            continue
        predicate = liveness.node(output.node) if outputs.are_inferred else liveness.tensor(output)
        if predicate == FALSE:
            cause = causes.of_tensor(output)
            if cause.is_join or not outputs.are_inferred:
                reported.add(cause)
                yield never_live(output, causes)
        elif not outputs.are_inferred:
            yield from _doubtful_output(liveness, output, predicate)
    yield from _dead_code(causes, {cause for cause in reported if cause.is_join})
    for name, predicate in liveness.conditional.items():
        if predicate != FALSE and (node := liveness.graph[name]).op in MERGES:
            yield from _race(liveness, node)


def _doubtful_output(liveness: Liveness, output: TensorRef, predicate: int) -> Iterator[Diagnostic]:
    verdict = liveness.verdict(predicate, liveness.frames.output_frame(output.node))
    where = f" at output {output.port}" if output.port else ""
    if verdict == "undecided":
        reason = (
            "a limit was reached" if predicate == UNKNOWN else "it depends on an irregular loop or a race"
        )
        remedy = "Pin some of the inputs that decide branches with --set, or check it by running the graph."
        yield OUTPUT_UNDECIDED.at(output.node, f"may or may not have a value{where}: {reason}", remedy=remedy)
    elif verdict == "sometimes":
        values = witness(liveness.predicates, liveness.predicates.negate(predicate)) or {}
        yield OUTPUT_SOMETIMES_DEAD.at(
            output.node,
            f"has no value{where} when {in_words(values)}",
            related=_gate(liveness, output),
            witness=values,
            remedy="Fetch it only when that is not so, or Merge it with a value from the other branch.",
        )


def _gate(liveness: Liveness, output: TensorRef) -> list[str]:
    """The nearest Switch that the output's deadness comes from."""
    nodes, name = liveness.graph.nodes, output.node
    while name in nodes and nodes[name].op not in SWITCHES and nodes[name].op not in RECVS:
        node = nodes[name]
        back = {ref.node for ref in back_edges(node, liveness.graph)}
        edges = zip(node.producers, liveness.inputs(node), strict=True)
        name = next((source for source, predicate in edges if predicate != TRUE and source not in back), "")
    return [name] if name in nodes and name != output.node else []


def _dead_code(causes: DeadCauses, reported: Collection[Cause]) -> Iterator[Diagnostic]:
    groups: dict[Cause, list[str]] = {}
    for name, cause in causes.of_node.items():
        groups.setdefault(cause, []).append(name)
    for cause, names in sorted(groups.items()):
        # TensorFlow wraps its own assertions in conditionals, which known shapes often decide.
        is_guard = not cause.is_join and any(scope in cause.node for scope in _ASSERTION_SCOPES)
        if cause not in reported and not is_guard:
            text, _ = causes.explain(cause)
            effect = f"{len(names)} nodes never run" if len(names) > 1 else f"'{names[0]}' never runs"
            yield DEAD_CODE.at(
                cause.node,
                f"{text}, so {effect}",
                related=[name for name in names[:_RELATED_SHOWN] if name != cause.node],
                remedy="Join the branches with a Merge, if they were meant to run."
                if cause.is_join
                else "Remove the branch with `graphopt fold`.",
            )


def _race(liveness: Liveness, merge: Node) -> Iterator[Diagnostic]:
    predicates, back = liveness.predicates, set(back_edges(merge, liveness.graph))
    inputs = [ref for ref in dict.fromkeys(merge.inputs) if ref not in back]
    position, together = predicates.overlap(map(liveness.tensor, inputs))
    if together == FALSE or not predicates.is_decided(together):
        return
    second = inputs[position]
    for first in inputs[:position]:
        pair = predicates.both(liveness.tensor(first), liveness.tensor(second))
        if (values := witness(predicates, pair)) is not None:
            when = f"when {in_words(values)}" if values else "always"
            yield MERGE_RACE.at(
                merge.name,
                f"has two live inputs, '{first}' and '{second}', {when}, and forwards whichever comes first",
                related=dict.fromkeys([first.node, second.node]),
                witness=values or None,
                remedy="Take its inputs from opposite outputs of Switches on one predicate.",
            )
            return


def _mismatches(liveness: Liveness) -> Iterator[Diagnostic]:
    graph = liveness.graph
    for name, predicate in liveness.conditional.items():
        node = graph[name]
        if predicate == UNKNOWN or node.op == "ControlTrigger" or not has_mismatching_inputs(liveness, node):
            continue
        edges: dict[int, str] = {}
        for source, when in zip(node.producers, liveness.inputs(node), strict=True):
            if source not in graph or graph[source].op not in ENTERS:
                edges.setdefault(when, source)
        if len(edges) > 1:
            shown = list(edges.items())[:2]
            parts = [f"from '{source}' when {formula(liveness.predicates, when)}" for when, source in shown]
            yield MISMATCHING_INPUTS.at(
                name,
                f"has inputs with mismatching deadness: one is live {parts[0]}, and one {parts[1]}",
                related=dict.fromkeys(source for _, source in shown),
                remedy="If that is not meant, pass both through Switches on the same predicate.",
            )


def _verdicts(liveness: Liveness) -> Iterator[NodeVerdict]:
    described: dict[tuple[int, str], tuple[str, str]] = {}
    for node in liveness.graph.execution_order():
        key = liveness.node(node.name), liveness.frames.frame_of(node.name)
        if key not in described:
            described[key] = liveness.verdict(*key), describe(liveness, *key)
        mismatch = has_mismatching_inputs(liveness, node)
        yield NodeVerdict(node.name, liveness.graph.function_name, *described[key], mismatch)
