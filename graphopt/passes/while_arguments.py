"""Trim the variables of a functional While: drop those that nothing needs, and move constants inside."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping

from graphopt.analysis.effect_order import must_run
from graphopt.ir import dtypes
from graphopt.ir.attrs import FunctionRef
from graphopt.ir.builder import NodeBuilder, make_identity
from graphopt.ir.changes import Patch
from graphopt.ir.control_flow import WHILES
from graphopt.ir.function import RETVAL, Function
from graphopt.ir.graph import Graph
from graphopt.ir.narrowing import narrowed, selected_shapes
from graphopt.ir.node import Node, TensorRef, stored_attrs
from graphopt.ops.effects import why_impure
from graphopt.passes.base import Scope
from graphopt.passes.inlinable import is_well_formed
from graphopt.passes.loops import step_of
from graphopt.passes.plumbing import is_cheap_to_copy

_PER_VARIABLE_ATTRS = ("T", "output_shapes", "_output_shapes")
_POSITION_ATTRS = ("_num_original_outputs", "_read_only_resource_inputs")  # hints, which may be left out

_StandIns = dict[int, Node | int]
"""For the position of a variable that goes, its Const or the position of its twin."""


def trim_while_loops(scope: Scope, cause: str) -> Iterator[Patch]:
    """A patch for each While that gets narrower functions."""
    graph = scope.graph
    # TensorFlow's gradient of a While counts on the position of each variable.
    if not graph.functions or scope.is_differentiable:
        return
    for name in sorted(node.name for node in graph if node.op in WHILES and scope.is_removable(node.name)):
        loop = graph[name]
        cond, body = _own_function(scope, loop, "cond"), _own_function(scope, loop, "body")
        if cond is None or body is None or len(body.results) != len(loop.inputs):
            continue
        stand_ins = _constants_to_carry(scope, loop, cond, body) or _twins(graph, loop, body)
        needed = _needed_variables(graph, loop, cond, body, stand_ins)
        if 0 < len(needed) < len(loop.inputs):
            # A twin that is not needed has no stand-in either.
            stand_ins = {i: each for i, each in stand_ins.items() if isinstance(each, Node) or each in needed}
            narrow = {
                "cond": narrowed(cond, needed, range(len(cond.results)), stand_ins),
                "body": narrowed(body, needed, needed, stand_ins),
            }
            functions = {attr: graph.add_function(proto, cause) for attr, proto in narrow.items()}
            yield _replace(graph, loop, functions, needed, stand_ins)


def _own_function(scope: Scope, loop: Node, attr: str) -> Function | None:
    """The function, if it is this loop's alone, so that the narrower one is no second copy."""
    name, library = loop.attr(attr).name, scope.library
    function = scope.graph.functions.get(name)
    if function is None or not library.has_one_use(name) or library.is_recursive(name):
        return None
    types = tuple(argument.dtype for argument in function.signature.inputs)
    return function if types == loop.attr("T") and is_well_formed(function) else None


def _body(function: Function) -> Graph:
    assert function.body is not None
    return function.body


def _constants_to_carry(scope: Scope, loop: Node, cond: Function, body: Function) -> _StandIns:
    """The Const behind each variable that never changes, if it is small or some node inside then folds."""
    graph, inside = scope.graph, _body(body)
    candidates = {}
    for index, (ref, argument, result) in enumerate(
        zip(loop.inputs, body.arguments, body.results, strict=True)
    ):
        source = graph[ref.node]
        if (
            source.op == "Const"
            and ref.node not in scope.frozen
            and inside[result].inputs[0].node == argument
        ):
            candidates[index] = source
    carried: _StandIns = {}
    arguments = {function: function.arguments for function in (cond, body)}
    constant = {function: {names[i] for i in candidates} for function, names in arguments.items()}
    for index, const in candidates.items():
        uses = [
            (function, reader)
            for function, names in arguments.items()
            for reader in _body(function).consumers(names[index])
            if reader.op != RETVAL
        ]
        if is_cheap_to_copy(const) or (
            len({function for function, _ in uses}) == 1
            and graph.consumer_count(const.name) == 1
            and scope.is_removable(const.name)
            and any(_would_fold(_body(f), reader, constant[f]) for f, reader in uses)
        ):
            carried[index] = const
    return carried


def _twins(graph: Graph, loop: Node, body: Function) -> _StandIns:
    """For each variable that starts and goes on just as an earlier one does, that one."""
    inside, firsts = _body(body), dict[Hashable, int]()
    twins: _StandIns = {}
    for index, (ref, argument, result) in enumerate(
        zip(loop.inputs, body.arguments, body.results, strict=True)
    ):
        step = step_of(inside, inside[result].inputs[0], TensorRef(argument))
        is_value = not dtypes.is_ref(graph.dtype(ref) or 0)
        if step and is_value and (first := firsts.setdefault((ref, step), index)) != index:
            twins[index] = first
    return twins


def _would_fold(body: Graph, node: Node, constant: set[str]) -> bool:
    return why_impure(node) is None and all(
        ref.node in constant or body[ref.node].op == "Const" for ref in node.inputs
    )


def _needed_variables(
    graph: Graph, loop: Node, cond: Function, body: Function, stand_ins: _StandIns
) -> list[int]:
    """Those that are read after the loop, that the condition or an effect needs, or that feed such a one."""
    arguments, results, inside = body.arguments, body.results, _body(body)
    position = {name: index for index, name in enumerate(arguments)}
    read = {ref.port for node in graph.consumers(loop.name) for ref in node.inputs if ref.node == loop.name}
    tested = _body(cond).ancestors([*cond.results, *_effects(cond)])
    read.update(index for index, name in enumerate(cond.arguments) if name in tested)
    # An effect that is no control output may run only because some result depends on it.
    certain = inside.ancestors(body.control_outputs)
    dependent = inside.descendants(name for name in _effects(body) if name not in certain)
    read.update(index for index, name in enumerate(results) if name in dependent)
    seen: set[str] = set()
    pending = [*[arguments[index] for index in read], *_effects(body)]
    while pending:
        if (name := pending.pop()) not in seen:
            seen.add(name)
            if name not in position:
                pending += inside[name].producers
            elif isinstance(twin := stand_ins.get(position[name]), int):
                pending.append(arguments[twin])
            else:
                pending.append(results[position[name]])
    return [index for index, name in enumerate(arguments) if name in seen and index not in stand_ins]


def _effects(function: Function) -> list[str]:
    body = _body(function)
    return [
        *function.control_outputs,
        *[node.name for node in body if node.op != RETVAL and must_run(node, body)],
    ]


def _replace(
    graph: Graph, loop: Node, functions: Mapping[str, str], needed: list[int], stand_ins: _StandIns
) -> Patch:
    patch, ports = Patch(), {old: new for new, old in enumerate(needed)}
    builder = NodeBuilder(loop.name, loop.op).device(loop.device).control_input(*loop.control_inputs)
    for name in loop.attr_names:
        if name in functions:
            builder.attr(name, FunctionRef(functions[name], loop.attr(name).attrs))
        elif name == "T":
            builder.attr(name, [loop.attr(name)[index] for index in needed])
        elif name in _PER_VARIABLE_ATTRS:
            builder.attr(name, selected_shapes(stored_attrs(loop)[name], needed))
        elif name not in _POSITION_ATTRS:
            builder.attr(name, stored_attrs(loop)[name])
    moved = {TensorRef(loop.name, old): TensorRef(loop.name, new) for old, new in ports.items()}
    for index, (ref, dtype) in enumerate(zip(loop.inputs, loop.attr("T"), strict=True)):
        if index in ports:
            builder.input(ref)
            continue
        # The loop is still dead if this input is, and still comes after it.
        arrival = graph.unique_name(f"{loop.name}/input_{index}", patch.nodes)
        patch.put(make_identity(arrival, ref, dtype))
        builder.control_input(arrival)
        if isinstance(twin := stand_ins.get(index), int):
            moved[TensorRef(loop.name, index)] = TensorRef(loop.name, ports[twin])
        elif twin is not None:
            output = graph.unique_name(f"{loop.name}/output_{index}", patch.nodes)
            patch.put(make_identity(output, ref, dtype, [loop.name]))
            moved[TensorRef(loop.name, index)] = TensorRef(output)
    patch.put(builder.build())
    for reader in sorted(graph.consumers(loop.name), key=lambda node: node.name):
        patch.put(reader.rewired(inputs=[moved.get(ref, ref) for ref in reader.inputs]))
    return patch
