"""Writing large GraphDefs node by node, quickly and without TensorFlow."""

import numpy as np

from graphopt.schema import pb

FLOAT, INT, BOOL, VARIANT = pb.DT_FLOAT, pb.DT_INT32, pb.DT_BOOL, pb.DT_VARIANT
FLOATS = {"list": pb.AttrValue.ListValue(type=[FLOAT])}
"""The attr for a list of one float tensor."""
_DTYPES = {"float32": FLOAT, "int32": INT, "bool": BOOL}
_SCALAR_FIELDS = {FLOAT: "float_val", INT: "int_val", BOOL: "bool_val"}


class Sketch:
    """Appends nodes to a GraphDef or a FunctionDef. Each method returns the name of its result."""

    def __init__(self, nodes):
        self._nodes = nodes

    def node(self, name, op, inputs=(), **attrs):
        """Any node. Each attr is the keyword arguments of an AttrValue."""
        values = {key: pb.AttrValue(**value) for key, value in attrs.items()}
        self._nodes.add(name=name, op=op, input=inputs, attr=values)
        return name

    def op(self, name, op, *inputs, dtype=FLOAT, **attrs):
        """A node whose type attr is `T`."""
        return self.node(name, op, inputs, T={"type": dtype}, **attrs)

    def const(self, name, value, *controls):
        """A Const of a numpy array or scalar."""
        dtype = _DTYPES[value.dtype.name]
        data = {"tensor_content": value.tobytes()} if value.ndim else {_SCALAR_FIELDS[dtype]: [value.item()]}
        tensor = pb.TensorProto(dtype=dtype, tensor_shape=_shape(value.shape), **data)
        return self.node(name, "Const", controls, dtype={"type": dtype}, value={"tensor": tensor})

    def number(self, name, value, *controls):
        """A float scalar."""
        return self.const(name, np.float32(value), *controls)

    def strings(self, name, texts):
        """A vector of strings."""
        values = [text.encode() for text in texts]
        tensor = pb.TensorProto(dtype=pb.DT_STRING, tensor_shape=_shape([len(values)]), string_val=values)
        return self.node(name, "Const", dtype={"type": pb.DT_STRING}, value={"tensor": tensor})

    def placeholder(self, name, dtype=FLOAT, shape=()):
        """An input."""
        return self.node(name, "Placeholder", dtype={"type": dtype}, shape={"shape": _shape(shape)})

    def cond(self, scope, x, predicate, if_false="Tanh", if_true="Sin"):
        """A Switch/Merge diamond with one unary op in each branch."""
        switch = self.op(scope + "switch", "Switch", x, predicate)
        off = self.op(scope + if_false.lower(), if_false, self.op(scope + "off", "Identity", switch))
        on = self.op(scope + if_true.lower(), if_true, self.op(scope + "on", "Identity", switch + ":1"))
        return self.op(scope + "merge", "Merge", off, on, N={"i": 2})

    def call(self, name, function, x):
        """A call of a function from one float to one float."""
        callee = {"func": pb.NameAttrList(name=function)}
        return self.node(name, "PartitionedCall", [x], Tin=FLOATS, Tout=FLOATS, f=callee)


def new_graph():
    """An empty GraphDef, and the Sketch that fills it."""
    graph_def = pb.GraphDef(versions=pb.VersionDef(producer=1087))
    return graph_def, Sketch(graph_def.node)


def new_function(graph_def, name, result):
    """The Sketch of a new function of the float `x`, which returns the tensor `result` of its body."""
    function = graph_def.library.function.add(ret={"y": result})
    function.signature.name = name
    function.signature.input_arg.add(name="x", type=FLOAT)
    function.signature.output_arg.add(name="y", type=FLOAT)
    return Sketch(function.node_def)


def _shape(dims):
    return pb.TensorShapeProto(dim=[{"size": size} for size in dims])
