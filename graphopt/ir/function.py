"""Library functions, whose bodies are Graphs.

In a body, each argument is an `_Arg` node of the argument's name, each result is a `_Retval` node,
and inputs are numbered ports as in any graph, so no pass has to know the `node:output:index` spelling.
"""

from __future__ import annotations

import copy
import io
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from graphopt.errors import Diagnostic
from graphopt.ir import dtypes, wire
from graphopt.ir.attrs import FunctionRef, decode_attr
from graphopt.ir.control_flow import CALLS
from graphopt.ir.definition import Definition
from graphopt.ir.faults import DUPLICATE_NAME, MALFORMED_INPUT
from graphopt.ir.node import Node, TensorRef, is_index, make_node, per_definition, stored_attrs
from graphopt.ir.serializing import serialize
from graphopt.ir.shapes import Shape, decode_shape
from graphopt.ir.stored import (
    NO_PAYLOADS,
    Payloads,
    Piece,
    are_equal,
    as_field,
    fill_in,
    route_to_content,
    with_payload,
)
from graphopt.schema import pb
from graphopt.schema.signatures import Argument, Signature, declared_attrs, op_signature

if TYPE_CHECKING:
    from graphopt.ir.graph import Graph
    from graphopt.ir.library import FunctionLibrary

ARG, RETVAL = "_Arg", "_Retval"
NODE_DEF_FIELD = 3  # of a FunctionDef
_RETVAL_PREFIX = "_retval/"  # not a legal name, so no real node has it


class Function:
    """A function of the library. Its signature is fixed; its body can be edited like any graph."""

    def __init__(
        self, proto: pb.FunctionDef, library: FunctionLibrary, payloads: Payloads = NO_PAYLOADS
    ) -> None:
        self.name = proto.signature.name
        self.signature = Signature(proto.signature)
        self._proto, self._payloads = proto, payloads
        self._library = library
        # The outputs of an unknown op have no known order, so each gets the next free port.
        self._custom_ports: dict[str, list[str]] = {}
        self._as_read: list[Node] = []
        self._measured: tuple[list[Node], list[Piece]] | None = None  # see `byte_size`
        self._named: tuple[list[Node], set[str], set[str]] = [], set(), set()  # see `callees`

    @cached_property
    def arguments(self) -> list[str]:
        """The `_Arg` nodes of the body, in order."""
        return [argument.name for argument in self.signature.inputs]

    @property
    def argument_shapes(self) -> dict[str, Shape]:
        """The shapes that the function was traced for, by argument. Python's loader imports it with them."""
        listed = self._proto.attr.get("_input_shapes")
        shapes = dict(zip(self.arguments, listed.list.shape if listed else (), strict=False))
        for index, name in enumerate(self.arguments):
            attrs = self._proto.arg_attr.get(index)
            if attrs and (noted := attrs.attr.get("_output_shapes")) and noted.list.shape:
                shapes.setdefault(name, noted.list.shape[0])
        return {name: decode_shape(shape) for name, shape in shapes.items()}

    @cached_property
    def results(self) -> list[str]:
        """The `_Retval` nodes of the body, in order."""
        return [_RETVAL_PREFIX + result.name for result in self.signature.outputs]

    @property
    def control_outputs(self) -> list[str]:
        """Nodes of the body that every call must run."""
        return sorted(set(self._proto.control_ret.values()))

    @property
    def attrs(self) -> dict[str, Any]:
        """The function's own attrs, such as `_noinline`."""
        return {name: decode_attr(self._proto.attr[name]) for name in sorted(self._proto.attr)}

    def attr(self, name: str, default: Any) -> Any:
        """One of `attrs`, without decoding the others, which may list the shape of every argument."""
        return decode_attr(self._proto.attr[name]) if name in self._proto.attr else default

    def ops(self) -> list[str]:
        """The op of each node, arguments and results aside."""
        if "body" not in self.__dict__ or self.body is None:  # counting needs no parsing
            return [proto.op for proto in self._proto.node_def]
        return [node.op for node in self.body if node.op not in (ARG, RETVAL)]

    def callees(self) -> set[str]:
        """The names of the functions that the body refers to."""
        if self.body is None:
            return set(functions_named_by(self._unlinked_nodes(), self._library))
        # Each round asks this of every function, and few have changed since the last.
        if (nodes := list(self.body)) != self._named[0]:
            named = {name for found in map(_named_in_attrs, nodes) for name in found}
            self._named = nodes, {node.op for node in nodes}, named
        _, ops, named = self._named
        return named.union(filter(self._library.functions.__contains__, ops))

    @cached_property
    def body(self) -> Graph | None:
        """None for a generic function, whose types and arities depend on the caller. It is left as it is."""
        if declared_attrs(self.signature):
            return None
        defects: list[Diagnostic] = []
        nodes = {a.name: _boundary(a.name, ARG, i, a) for i, a in enumerate(self.signature.inputs)}
        spelled: dict[str, list[str]] = {}
        for node, proto in zip(self._unlinked_nodes(), self._proto.node_def, strict=True):
            if node.name in nodes:
                defects.append(DUPLICATE_NAME.at(node.name, "is defined twice", function=self.name))
            else:
                nodes[node.name], spelled[node.name] = node, list(proto.input)
        for index, (name, result) in enumerate(zip(self.results, self.signature.outputs, strict=True)):
            nodes[name] = _boundary(name, RETVAL, index, result)
            spelled[name] = [self._proto.ret.get(result.name, "")]
        results = set(self.results)
        for name, texts in spelled.items():
            known = len(defects)
            node = nodes[name] = self._link(nodes[name], texts, nodes, defects)
            if name in results and len(node.inputs) != 1 and len(defects) == known:
                problem = f"has the input '{texts[0]}', which is not one tensor"
                remedy = "Write an argument's name or 'node:output_name:index'."
                defects.append(MALFORMED_INPUT.at(name, problem, function=self.name, remedy=remedy))
        for name in self.control_outputs:
            if name not in nodes:
                defects.append(
                    MALFORMED_INPUT.at(None, f"has no control output '{name}'", function=self.name)
                )
        body = self._library.new_body(self.name, nodes.values())
        body.defects, self._as_read = tuple(defects), list(body)
        return body

    def copy_into(self, library: FunctionLibrary) -> Function:
        """The same function, edits included, for a copy of its graph."""
        proto, payloads = self._converted() if "body" in self.__dict__ else (self._proto, self._payloads)
        return Function(proto, library, payloads)

    def byte_size(self) -> int:
        """The size of the FunctionDef. An edited body has to be encoded, so `pieces` gets the result."""
        if "body" not in self.__dict__ or (nodes := list(self.body or ())) == self._as_read:
            return sum(map(len, _pieces(self._proto, self._payloads)))
        self._measured = nodes, self.pieces()
        return sum(map(len, self._measured[1]))

    def pieces(self) -> list[Piece]:
        """The serialized `to_proto`, with its weights not yet read."""
        measured, self._measured = self._measured, None
        return (
            measured[1] if measured and measured[0] == list(self.body or ()) else _pieces(*self._converted())
        )

    def to_proto(self) -> pb.FunctionDef:
        """A copy as a FunctionDef, nodes in execution order. A malformed body is left as it was read."""
        proto, payloads = self._converted()
        for position, payload in payloads.items():
            fill_in(proto.node_def[position], payload)
        return proto

    def is_read_as(self, other: Function) -> bool:
        """Whether the two FunctionDefs that they were made from are equal."""
        ours, theirs = ([*each._payloads.values()] for each in (self, other))
        return (
            self._proto == other._proto
            and self._payloads.keys() == other._payloads.keys()
            and are_equal(ours, theirs)
        )

    def _converted(self) -> tuple[pb.FunctionDef, Payloads]:
        proto = pb.FunctionDef()
        proto.CopyFrom(self._proto)
        body = self.body
        if body is None or body.defects:
            return proto, self._payloads
        if any(body.dtype(ref) is None and not self._is_custom(ref) for node in body for ref in node.inputs):
            return proto, self._payloads
        del proto.node_def[:]
        arguments, results, payloads = set(self.arguments), set(self.results), {}
        for node in body.execution_order():
            inputs = [ref.node if ref.node in arguments else self._spell(ref, body) for ref in node.inputs]
            if node.name in results:
                proto.ret[node.name.removeprefix(_RETVAL_PREFIX)] = inputs[0]
            elif node.name not in arguments:
                definition = node._definition
                if definition.payload is not None:
                    payloads[len(proto.node_def)] = definition.payload
                inputs += ["^" + name for name in node.control_inputs]
                proto.node_def.add(name=node.name, op=node.op, input=inputs).MergeFrom(definition.proto)
        return proto, payloads

    def _unlinked_nodes(self) -> Iterator[Node]:
        take = self._library.definitions.take
        for position, proto in enumerate(self._proto.node_def):
            yield make_node(proto.name, take(copy.deepcopy(proto), self._payloads.get(position)))

    def _link(self, node: Node, texts: list[str], nodes: dict[str, Node], defects: list[Diagnostic]) -> Node:
        inputs: list[TensorRef] = []
        controls: list[str] = []
        for text in texts:
            if text.startswith("^"):
                controls.append(text[1:])
            elif not controls and (refs := self._resolve(text, nodes)) is not None:
                inputs += refs
            else:
                problem = (
                    f"has the data input '{text}' after a control input"
                    if controls
                    else f"has the input '{text}', which names no output"
                )
                remedy = "Write an argument's name or 'node:output_name:index', and control inputs last."
                defects.append(MALFORMED_INPUT.at(node.name, problem, function=self.name, remedy=remedy))
        return node.rewired(inputs=inputs, control_inputs=controls)

    def _resolve(self, text: str, nodes: dict[str, Node]) -> list[TensorRef] | None:
        """The tensors behind `arg`, `node:output` (a whole list) or `node:output:index`."""
        name, _, output = text.partition(":")
        source = nodes.get(name)
        if source is None:
            return [TensorRef(name)] if name else None  # validation reports the missing node
        if source.op == ARG:
            return [TensorRef(name)] if output in ("", "0") else None
        if not output:
            return None
        if source.signature is None:
            ports = self._custom_ports.setdefault(name, [])
            if output not in ports:
                ports.append(output)
            return [TensorRef(name, ports.index(output))]
        output, colon, index = output.partition(":")
        for argument, ports_of_argument in _port_ranges(source):
            if argument == output:
                if not colon:
                    return [TensorRef(name, port) for port in ports_of_argument]
                if is_index(index) and int(index) < len(ports_of_argument):
                    return [TensorRef(name, ports_of_argument[int(index)])]
        return None

    def _is_custom(self, ref: TensorRef) -> bool:
        return ref.port < len(self._custom_ports.get(ref.node, ()))

    def _spell(self, ref: TensorRef, body: Graph) -> str:
        for argument, ports in _port_ranges(body[ref.node]):
            if ref.port in ports:
                return f"{ref.node}:{argument}:{ref.port - ports.start}"
        return f"{ref.node}:{self._custom_ports[ref.node][ref.port]}"


def _pieces(proto: pb.FunctionDef, payloads: Payloads) -> list[Piece]:
    data = serialize(proto)
    if not payloads:
        return [data]
    pieces: list[Piece] = []
    done, fields = 0, wire.fields(io.BytesIO(data), 0, len(data))
    for position, field in enumerate(each for each in fields if each.number == NODE_DEF_FIELD):
        if position in payloads:
            node = with_payload(data[field.payload : field.end], route_to_content, payloads[position])
            pieces += data[done : field.start], *as_field(NODE_DEF_FIELD, node)
            done = field.end
    return [*pieces, data[done:]]


@per_definition
def _port_ranges(node: Node) -> list[tuple[str, range]]:
    """Each output argument's name, and the ports that it covers."""
    start, ranges = 0, []
    for argument in node.signature.outputs if node.signature else ():
        count = 1
        if argument.number_attr:
            count = node.attr(argument.number_attr, 0)
        elif argument.type_list_attr:
            count = len(node.argument_dtypes([argument]) or ())
        stop = start + (count if isinstance(count, int) and 0 <= count < 2**31 else 0)
        ranges.append((argument.name, range(start, stop)))
        start = stop
    return ranges


def _boundary(name: str, op: str, index: int, argument: Argument) -> Node:
    dtype = argument.dtype + (dtypes.REF_OFFSET if argument.is_ref else 0)
    return make_node(name, _boundary_definition(op, index, dtype))


@lru_cache(maxsize=4096)
def _boundary_definition(op: str, index: int, dtype: int) -> Definition:
    proto = pb.NodeDef()
    proto.attr["T"].type = dtype  # type: ignore[assignment]
    proto.attr["index"].i = index
    return Definition(op, proto, op_signature(op))


def count_ops(graph: Graph) -> dict[str, int]:
    """How many nodes of each op the graph and its functions have, by op name."""
    counts = Counter(node.op for node in graph)
    for function in graph.functions.values():
        counts.update(function.ops())
    return dict(sorted(counts.items()))


def is_caller(node: Node, graph: Graph) -> bool:
    """Whether the node's op is a function, or takes one."""
    return node.op in graph.functions or (node.signature is not None and node.signature.takes_functions)


def callee(node: Node, graph: Graph) -> FunctionRef | None:
    """The function that a plain call runs."""
    if node.op in graph.functions:
        return FunctionRef(node.op)
    target = node.attr("f", None) if node.op in CALLS else None
    return target if isinstance(target, FunctionRef) else None


def plain_calls(nodes: Iterable[Node], graph: Graph) -> list[Node]:
    """Those of the nodes that have a `callee`."""
    functions = graph.functions
    return [node for node in nodes if node.op in functions or (node.op in CALLS and callee(node, graph))]


def called_functions(node: Node, graph: Graph | FunctionLibrary) -> list[str]:
    """The functions that `node` names, as its op or in an attr, whether or not the library has them."""
    return [node.op, *_named_in_attrs(node)] if node.op in graph.functions else [*_named_in_attrs(node)]


def functions_named_by(nodes: Iterable[Node], graph: Graph | FunctionLibrary) -> list[str]:
    """The `called_functions` of all these nodes, in no certain order."""
    functions, candidates = graph.functions, [node for node in nodes if node.op != "Const"]
    names = [node.op for node in candidates if node.op in functions]
    return names + [name for found in map(_named_in_attrs, candidates) for name in found]


@per_definition
def _named_in_attrs(node: Node) -> list[str]:
    names, attrs = [], {} if node.op == "Const" else stored_attrs(node)
    holders = [name for name, value in attrs.items() if value.HasField("func") or value.list.func]
    pending = [node.attr(name) for name in sorted(holders)]
    while pending:
        value = pending.pop()
        if isinstance(value, FunctionRef):
            names.append(value.name)
            pending += value.attrs.values()
        elif isinstance(value, tuple) and value and isinstance(value[0], FunctionRef):
            pending += value
    return names
