"""A copy of a function with fewer arguments and results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from graphopt.ir.function import Function
from graphopt.ir.node import Node
from graphopt.schema import pb


def narrowed(
    function: Function, arguments: Sequence[int], results: Sequence[int], constants: Mapping[int, Node]
) -> pb.FunctionDef:
    """The function with only these arguments and results, and a Const in place of some other arguments.

    The nodes that depend on any further argument go.
    """
    body, names, proto = function.body, function.arguments, function.to_proto()
    assert body is not None
    lost = body.descendants(set(names).difference(names[index] for index in (*arguments, *constants)))
    spelling = {names[index]: f"{names[index]}:output:0" for index in constants}

    narrow = pb.FunctionDef()
    narrow.CopyFrom(proto)
    for field in ("node_def", "ret", "arg_attr", "resource_arg_unique_id"):
        narrow.ClearField(field)
    del narrow.signature.input_arg[:], narrow.signature.output_arg[:]
    for new, old in enumerate(arguments):
        narrow.signature.input_arg.append(proto.signature.input_arg[old])
        if old in proto.arg_attr:
            narrow.arg_attr[new].CopyFrom(proto.arg_attr[old])
        if old in proto.resource_arg_unique_id:
            narrow.resource_arg_unique_id[new] = proto.resource_arg_unique_id[old]
    for old in results:
        narrow.signature.output_arg.append(result := proto.signature.output_arg[old])
        narrow.ret[result.name] = spelling.get(proto.ret[result.name], proto.ret[result.name])
    if "_input_shapes" in proto.attr:
        narrow.attr["_input_shapes"].CopyFrom(selected_shapes(proto.attr["_input_shapes"], arguments))
    for index, const in sorted(constants.items()):
        inside = const.rewired(name=names[index], control_inputs=()).edited(without=["_class"])
        narrow.node_def.append(inside.to_proto())
    for node in proto.node_def:
        if node.name not in lost:
            node.input[:] = [spelling.get(text, text) for text in node.input]
            narrow.node_def.append(node)
    return narrow


def selected_shapes(shapes: pb.AttrValue, positions: Sequence[int]) -> pb.AttrValue:
    """These entries of a list of shapes, which may be empty for "unknown"."""
    listed = shapes.list.shape
    return pb.AttrValue(list=pb.AttrValue.ListValue(shape=[listed[i] for i in positions if i < len(listed)]))
