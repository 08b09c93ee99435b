"""Whether each node fits its op's signature. Kernels and passes rely on it for every node that passes."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from graphopt.analysis.interface import training_flags
from graphopt.analysis.structure.validation_attrs import attr_problem, how_to_add, how_to_correct
from graphopt.errors import Diagnostic, Rule, did_you_mean
from graphopt.ir import dtypes
from graphopt.ir.definition import MAX_LIST_LENGTH
from graphopt.ir.faults import INVALID_ATTR, MISSING_INPUT
from graphopt.ir.graph import Graph
from graphopt.ir.node import Node, per_definition, stored_attrs
from graphopt.ir.tensors import StoredTensor
from graphopt.progress import counted
from graphopt.schema.signatures import Signature, attr_defaults, declared_attrs

MISSING_OUTPUT = Rule(
    "E005",
    "missing-output",
    "error",
    "An input names an output that its node does not have.",
    "`node:2` is the third output of `node`. TensorFlow refuses the graph if there are fewer. This usually "
    "comes from replacing a node by one with fewer outputs, such as a Switch by an Identity, without "
    "rewiring its readers. To wait for a node that has no outputs, write `^node`.",
)
WRONG_INPUT_COUNT = Rule(
    "E006",
    "wrong-input-count",
    "error",
    "A node has more or fewer data inputs than its op takes.",
    "TensorFlow refuses the graph. For an op that takes a list, such as AddN or ConcatV2, the attr `N` or "
    "a list of types gives the count, and must change whenever an input is added or removed.",
)
DTYPE_MISMATCH = Rule(
    "E007",
    "dtype-mismatch",
    "error",
    "An input has another dtype than its node expects.",
    "TensorFlow never converts between dtypes, and refuses the graph. Insert a Cast, or correct the type "
    "attr (usually `T`) of the reader or of the producer.",
)
VALUE_INTO_REF = Rule(
    "E008",
    "value-into-ref",
    "error",
    "An op that updates a variable is given a plain value.",
    "Freezing turns variables into constants but leaves the ops that update them, typically the AssignSub "
    'and RefSwitch nodes of batch normalisation. TensorFlow then refuses the graph with "incompatible '
    'with expected float_ref". If the updates sit behind a training flag, `graphopt fold IN OUT --set '
    "FLAG=false` removes them; otherwise name the outputs with `--outputs` so that they are pruned.",
)
MISSING_ATTR = Rule(
    "E009",
    "missing-attr",
    "error",
    "A node lacks an attr that has no default.",
    "TensorFlow fills in defaults but does not infer attrs, not even `T` from the inputs, and refuses the "
    "graph. Nodes written by hand or for another runtime often leave them out.",
)
CONST_DTYPE_MISMATCH = Rule(
    "E010",
    "const-dtype-mismatch",
    "error",
    "A Const declares one dtype and holds a tensor of another.",
    "The graph loads, and fails when the constant is first needed. This usually comes from a script that "
    "converted weights, to float16 say, and changed only one of the attrs `dtype` and `value`.",
)
MISSING_FUNCTION = Rule(
    "E011",
    "missing-function",
    "error",
    "A node calls a function that the library does not have.",
    "This usually comes from copying the nodes of a GraphDef into a new one without its `library`. Export "
    "the graph again, or copy the library too.",
)

_SUGGESTIONS = 3  # each one searches all names


class _Verdict(NamedTuple):
    """What follows from an op and its attrs alone, which many nodes share."""

    findings: tuple[Diagnostic, ...]
    input_dtypes: tuple[int, ...] | None


def check_nodes(graph: Graph, nodes: Iterable[Node] | None = None) -> list[Diagnostic]:
    """The faults of `nodes`, or of all, in one graph or function body. `graph.defects` are not repeated.

    A node of an unknown op passes if its inputs exist.
    """
    checker = _Checker(graph)
    for node in counted(graph.nodes.values()) if nodes is None else nodes:
        checker.check(node)
    if graph.function_name is None:
        return checker.findings
    return [replace(finding, function=graph.function_name) for finding in checker.findings]


class _Checker:
    def __init__(self, graph: Graph) -> None:
        self.findings: list[Diagnostic] = []
        self._graph = graph
        self._nodes = graph.nodes
        self._verdicts: dict[tuple[object, ...], _Verdict] = {}
        self._suggestions: dict[str, str] = {}

    def check(self, node: Node) -> None:
        key = (node.op == "Const" and _const_dtypes(node)) or _declared_attrs(node)
        if (verdict := self._verdicts.get(key)) is None:
            verdict = self._verdicts[key] = self._judge(node)
        findings, expected = verdict
        for finding in findings:
            self.findings.append(replace(finding, node=node.name))
        nodes, actual = self._nodes, []
        try:
            for ref in node.inputs:
                actual.append((nodes[ref.node].output_dtypes or ())[ref.port])
            fits = expected == tuple(actual)
        except LookupError:
            fits = False
        if not fits:
            self.findings += self._input_faults(node, expected)
        for name in node.control_inputs:
            if name not in nodes:
                self.findings.append(self._missing_input(node, name, "control input"))

    def _judge(self, node: Node) -> _Verdict:
        if (signature := node.signature) is None:
            return _Verdict((), None)
        findings = tuple(_attr_faults(node, signature))
        expected = None if findings else node.input_dtypes
        return _Verdict(findings or tuple(_content_faults(node, signature, self._graph)), expected)

    def _input_faults(self, node: Node, expected: tuple[int, ...] | None) -> Iterator[Diagnostic]:
        missing = [name for name in dict.fromkeys(ref.node for ref in node.inputs) if name not in self._nodes]
        for name in missing:
            yield self._missing_input(node, name, "input")
        if expected is not None and len(expected) != len(node.inputs):
            # In a function, one missing input may have stood for a whole list.
            if not missing or self._graph.function_name is None:
                yield _wrong_count(node, len(expected))
            expected = None
        for index, ref in enumerate(node.inputs):
            outputs = self._nodes[ref.node].output_dtypes if ref.node in self._nodes else None
            if outputs is None:
                continue
            if ref.port >= len(outputs):
                yield MISSING_OUTPUT.at(
                    node.name,
                    f"reads '{ref}', but that {self._nodes[ref.node].op} has {len(outputs)} output(s)",
                    remedy="Read an output that exists, or make it a control input.",
                    related=[ref.node],
                )
            elif expected is None or expected[index] in (actual := outputs[ref.port], dtypes.base(actual)):
                continue
            elif dtypes.base(expected[index]) == actual:
                yield _value_into_ref(node, index, self._training_flag)
            else:
                yield _wrong_dtype(node, index, expected[index], actual)

    @cached_property
    def _training_flag(self) -> str:
        flags = training_flags(self._graph)
        return shlex.quote(flags[0]) if len(flags) == 1 else "TRAINING_FLAG"

    def _missing_input(self, node: Node, name: str, role: str) -> Diagnostic:
        if name not in self._suggestions and len(self._suggestions) < _SUGGESTIONS:
            self._suggestions[name] = did_you_mean(name, self._nodes.keys() - {node.name})
        return MISSING_INPUT.at(
            node.name,
            f"has the {role} '{name}', which is not in the graph",
            remedy=f"Restore that node or rewire this one.{self._suggestions.get(name, '')}",
        )


def _const_dtypes(node: Node) -> tuple[object, ...] | None:
    """A quicker key than `_declared_attrs` for a usual Const, whose result no other node would reuse."""
    value = node.attr("value", None)
    return (node.output_dtypes, value.dtype) if node.output_dtypes and type(value) is StoredTensor else None


@per_definition
def _declared_attrs(node: Node) -> tuple[object, ...]:
    """A key of all that a verdict depends on. Of a tensor attr, that is only the dtype."""
    if node.signature is None:
        return ()
    key: list[object] = [node.signature]
    for value in map(stored_attrs(node).get, declared_attrs(node.signature)):
        if value is None:
            key.append(None)
        elif value.HasField("tensor"):
            key.append(value.tensor.dtype)  # serializing would copy the weights
        else:
            key.append(value.SerializeToString())
    return tuple(key)


def _attr_faults(node: Node, signature: Signature) -> Iterator[Diagnostic]:
    for name, declared in declared_attrs(signature).items():
        value = stored_attrs(node).get(name)
        if value is None:
            if name not in attr_defaults(signature):
                message = f"({node.op}) lacks the attr '{name}'"
                yield MISSING_ATTR.at(node.name, message, remedy=how_to_add(declared, signature))
        elif problem := attr_problem(value, declared):
            message = f"({node.op}) has an attr '{name}' that {problem}"
            yield INVALID_ATTR.at(node.name, message, remedy=how_to_correct(declared))


def _content_faults(node: Node, signature: Signature, graph: Graph) -> Iterator[Diagnostic]:
    """Faults of attrs that are each of the right kind."""
    if node.input_dtypes is None or node.output_dtypes is None:
        message = f"({node.op}) has a list of tensors whose length is not between 0 and {MAX_LIST_LENGTH}"
        yield INVALID_ATTR.at(node.name, message, remedy="Correct the attr that gives the length.")
    if node.op in ("Const", "HostConst") and (held := node.attr("value").dtype) != node.attr("dtype"):
        message = f"is declared {dtypes.name_of(node.attr('dtype'))} but holds {dtypes.name_of(held)}"
        yield CONST_DTYPE_MISMATCH.at(node.name, message, remedy="Make the attrs 'dtype' and 'value' agree.")
    for name, declared in declared_attrs(signature).items():
        if "func" in declared.type and (value := stored_attrs(node).get(name)) is not None:
            for callee in dict.fromkeys(function.name for function in (value.func, *value.list.func)):
                if callee and graph.signature(callee) is None:
                    yield missing_function(node, callee)


def missing_function(node: Node, callee: str) -> Diagnostic:
    """The finding for a call of `callee`, which the library lacks."""
    message = f"calls the function '{callee}', which is not in the library"
    return MISSING_FUNCTION.at(node.name, message, remedy="Export the graph with its function library.")


def _wrong_count(node: Node, expected: int) -> Diagnostic:
    arguments = node.signature.inputs if node.signature else ()
    names = [
        f"{a.name} (as many as '{counter}' says)"
        if (counter := a.number_attr or a.type_list_attr)
        else a.name
        for a in arguments
    ]
    return WRONG_INPUT_COUNT.at(
        node.name,
        f"has {len(node.inputs)} data input(s) where {node.op} takes {expected}",
        remedy=f"Give it these: {', '.join(names)}."
        if names
        else "Remove them, or make them control inputs.",
    )


def _value_into_ref(node: Node, index: int, flag: str) -> Diagnostic:
    ref = node.inputs[index]
    return VALUE_INTO_REF.at(
        node.name,
        f"({node.op}) needs a variable as input {index}, but '{ref}' is a plain value",
        remedy="If this is a training update left by freezing, remove it with "
        f"`graphopt fold IN OUT --outputs NAMES --set {flag}=false`.",
        related=[ref.node],
    )


def _wrong_dtype(node: Node, index: int, expected: int, actual: int) -> Diagnostic:
    ref = node.inputs[index]
    return DTYPE_MISMATCH.at(
        node.name,
        f"({node.op}) takes {dtypes.name_of(expected)} as input {index}, "
        f"but '{ref}' is {dtypes.name_of(actual)}",
        remedy="Insert a Cast, or correct the type attr of one of the two nodes.",
        related=[ref.node],
    )
