"""Small graphs in a few lines, without TensorFlow."""

import numpy as np
from google.protobuf import text_format

import graphopt
from graphopt.ir import dtypes
from graphopt.ir.builder import make_const
from graphopt.schema import pb


class Sketch:
    """Adds nodes to `graph`, working out their type and length attrs. Each method returns the name."""

    def __init__(self, producer=2000):
        self.graph = graphopt.Graph.from_proto(pb.GraphDef(versions={"producer": producer}))

    def const(self, name, value, dtype=None, after=()):
        array = np.asarray(value, dtype)
        if dtype is None and not isinstance(value, np.ndarray | np.generic):
            array = array.astype({"f": np.float32, "i": np.int32}.get(array.dtype.kind, array.dtype))
        return self.graph.add(make_const(name, array, control_inputs=after)).name

    def input(self, name, shape=None, dtype="float32"):
        return self.op(name, "Placeholder", dtype=dtype, shape=shape)

    def op(self, name, op, *inputs, after=(), device="", **attrs):
        """A list among `inputs` is a list argument."""
        builder = graphopt.NodeBuilder(name, op).control_input(*after).device(device)
        signature = self.graph.signature(op)
        for argument, given in zip(signature.inputs if signature else (), inputs, strict=False):
            tensors = given if isinstance(given, list) else [given]
            refs = [graphopt.TensorRef.parse(tensor) for tensor in tensors]
            types = [dtypes.base(dtype) for ref in refs if (dtype := self.graph.dtype(ref))]
            if argument.number_attr:
                attrs.setdefault(argument.number_attr, len(tensors))
            if argument.type_list_attr:
                attrs.setdefault(argument.type_list_attr, types)
            if argument.type_attr:
                attrs.setdefault(argument.type_attr, types[0])
        for given in inputs:
            builder.input(*(given if isinstance(given, list) else [given]))
        for key, value in attrs.items():
            builder.attr(key, value)
        return builder.add_to(self.graph).name

    def loop(self, name, start, trips, body):
        """`start` after `body(value, pivot)` has been applied `trips` times."""
        frame = {"frame_name": name}
        count = self.op(f"{name}/count_in", "Enter", self.const(f"{name}/zero", 0), **frame)
        value = self.op(f"{name}/value_in", "Enter", start, **frame)
        count = self.op(f"{name}/count", "Merge", [count, f"{name}/count_next"])
        value = self.op(f"{name}/value", "Merge", [value, f"{name}/value_next"])
        less = self.op(f"{name}/less", "Less", count, self.const(f"{name}/trips", trips, after=[count]))
        go = self.op(f"{name}/go", "LoopCond", less)
        count = self.op(f"{name}/count_switch", "Switch", count, go)
        value = self.op(f"{name}/value_switch", "Switch", value, go)
        pivot = self.op(f"{name}/pivot", "Identity", count + ":1")
        step = self.op(f"{name}/step", "AddV2", pivot, self.const(f"{name}/one", 1, after=[pivot]))
        self.op(f"{name}/count_next", "NextIteration", step)
        self.op(f"{name}/value_next", "NextIteration", body(value + ":1", pivot))
        return self.op(f"{name}/exit", "Exit", value)


def ops(graph):
    """Each node's op by its name."""
    return {node.name: node.op for node in graph}


def value_of(graph, name):
    """The value of a Const."""
    assert graph[name].op == "Const"
    return graph[name].attr("value").array()


def parse(text):
    """The graph of a text GraphDef."""
    return graphopt.Graph.from_proto(text_format.Parse(text, pb.GraphDef()))


def encoded(graph):
    """The bytes of the binary GraphDef."""
    return b"".join(graph.encode())


def reasons(report):
    """Why each node was left alone, by its name."""
    return {skip.node: skip.reason for skip in report.skips}
