"""Well-formed graphs to start from: the project's files, and random ones made from the ops' signatures."""

import copy
from functools import cache

from graphopt.files.decoding import decode
from graphopt.ops.evaluate import op_table
from graphopt.runtime import planner  # noqa: F401 - registers the handlers
from graphopt.runtime.handlers import HANDLERS
from graphopt.schema import pb
from graphopt.schema.signatures import (
    attr_defaults,
    declared_attrs,
    op_signature,
    registered_ops,
)
from tests.support.paths import ROOT, SAMPLES

SAMPLE_FILES = sorted(
    [*(ROOT / "tests" / "data").glob("*/*.pbtxt"), *SAMPLES.glob("*.pb*"), *SAMPLES.glob("*/saved_model.pb")]
)
OUR_OPS = sorted(op for op in {*op_table(), *HANDLERS} if op_signature(op))
ALL_OPS = sorted(registered_ops())
_REWRITTEN_OPS = (
    "Identity", "Identity", "IdentityN", "NoOp", "Switch", "Merge", "AddV2", "Sub", "Mul", "RealDiv", "Neg",
    "Cast", "Shape", "Reshape", "Transpose", "Pack", "ConcatV2", "StridedSlice", "Conv2D", "MatMul",
    "BiasAdd", "Relu", "FusedBatchNormV3", "Assert", "CheckNumerics", "PlaceholderWithDefault", "Less",
    "LogicalNot", "LogicalAnd",
)  # fmt: skip
_CALLERS = ("PartitionedCall", "StatefulPartitionedCall", "If", "StatelessIf", "Case", "While", "by name")
_MAKERS = {
    pb.DT_RESOURCE: ("VarHandleOp", "HashTableV2", "TensorArrayV3", "StackV2"),
    pb.DT_VARIANT: ("TensorListReserve", "TensorListFromTensor", "EmptyTensorList"),
}
_REF_OFFSET = 100


@cache
def _decoded(path):
    root, form, _ = decode(path)
    return root if form.is_text else form.root.FromString(path.read_bytes())  # with its large constants


def sample_file(dice):
    """The message in one of the project's graph files. The large ones come up less often."""
    paths = dice.sample(SAMPLE_FILES, 2)
    return copy.deepcopy(_decoded(min(paths, key=lambda path: _decoded(path).ByteSize())))


def random_graph(dice):
    """A few ops and calls whose dtypes fit. Their shapes often do."""
    graph = pb.GraphDef(versions={"producer": dice.choice((0, 21, 27, 2000, 2000, 2000))})
    Body(dice, graph).grow(dice.randint(1, 7), depth=0)
    return graph


def single_op(dice):
    """One op that graphopt can run or infer the shapes of, with constant or partly known inputs."""
    graph = pb.GraphDef(versions={"producer": 2000})
    Body(dice, graph, reuse=0.1).add_op(dice.choice(OUR_OPS))
    return graph


def in_container(dice, graph):
    """A MetaGraph or SavedModel whose signature and collections name nodes of `graph`."""
    meta_graph = pb.MetaGraphDef(graph_def=graph, meta_info_def={"tags": ["serve"]})
    names = [node.name for node in graph.node] or ["missing"]
    signature = meta_graph.signature_def["serving_default"]
    signature.outputs["y"].name = f"{names[-1]}:0"
    for node in graph.node:
        if node.op == "Placeholder":
            signature.inputs[node.name].name = f"{node.name}:0"
    for key in dice.sample(["table_initializer", "train_op", "saved_model_main_op", "mine"], 2):
        meta_graph.collection_def[key].node_list.value.append(dice.choice(names))
    for key in dice.sample(["variables", "cond_context", "while_context", "queue_runners"], 1):
        meta_graph.collection_def[key].bytes_list.value.append(
            pb.NodeDef(name=dice.choice(names), op=dice.choice(names)).SerializeToString()
        )
    return meta_graph if dice.chance(0.5) else pb.SavedModel(meta_graphs=[meta_graph])


class Body:
    """Adds nodes to a graph, or to one of its functions."""

    def __init__(self, dice, graph, function=None, reuse=0.65):
        self.dice, self.graph, self.function, self.reuse = dice, graph, function, reuse
        self.nodes = graph.node if function is None else function.node_def
        self.tensors = {}
        self.usual_shape = dice.shape()

    def grow(self, count, depth):
        dice = self.dice
        for _ in range(count):
            if depth < 2 and dice.chance(0.15):
                self.add_call(dice.choice(_CALLERS), depth + 1)
            else:
                self.add_op(dice.choice(dice.choices([_REWRITTEN_OPS, OUR_OPS, ALL_OPS], [10, 9, 1])[0]))

    def add_op(self, op, **given):
        """`given` holds attrs as AttrValues. Returns the node."""
        dice, signature = self.dice, op_signature(op)
        node = pb.NodeDef(op=op)
        lengths = {argument.number_attr for argument in (*signature.inputs, *signature.outputs)}
        for name, definition in declared_attrs(signature).items():
            if name in given:
                node.attr[name].CopyFrom(given[name])
            elif name in lengths:
                node.attr[name].i = max(definition.minimum, dice.randint(1, 3))
            elif name not in attr_defaults(signature) or dice.chance(0.3):
                self._fill_attr(node.attr[name], definition)
        for position, argument in enumerate(signature.inputs):
            node.input.extend(self.tensor(dtype, position) for dtype in _dtypes(node, argument))
        return self._append(node, signature.outputs)

    def _fill_attr(self, attr, definition):
        dice, allowed = self.dice, definition.allowed_values.list
        if definition.type == "type" and allowed.type:
            common = dice.dtype()
            attr.type = common if common in allowed.type and dice.chance(0.8) else dice.choice(allowed.type)
        elif definition.type == "string" and allowed.s:
            attr.s = dice.choice(allowed.s)
        elif definition.name in ("strides", "ksize", "dilations"):
            attr.list.i[:] = [1, *(dice.integer() or 1 for _ in range(max(definition.minimum, 4) - 2)), 1]
        else:
            dice.fill_attr(attr, definition.type)

    def _append(self, node, outputs):
        node.name = f"{self.dice.choice(('', '', 'a/', 'a/b/'))}n{len(self.nodes)}"
        if self.nodes and self.dice.chance(self.reuse / 5):
            node.input.append("^" + self.dice.choice(self.nodes).name)
        self.nodes.append(node)
        ports = [(a.name, index, dtype) for a in outputs for index, dtype in enumerate(_dtypes(node, a))]
        for port, (argument, index, dtype) in enumerate(ports):
            spelled = f"{node.name}:{port}" if self.function is None else f"{node.name}:{argument}:{index}"
            self.tensors.setdefault(dtype, []).append(spelled)
        return self.nodes[-1]

    def tensor(self, dtype, position=0):
        """A tensor of this dtype, old or new. Inputs after the first tend to be axes and sizes."""
        dice = self.dice
        if dtype in self.tensors and dice.chance(self.reuse):
            return dice.choice(self.tensors[dtype][-3:])
        if dtype in _MAKERS and len(self.nodes) < 30 and dice.chance(0.8):
            self.add_op(dice.choice(_MAKERS[dtype]), element_dtype=pb.AttrValue(type=pb.DT_FLOAT))
            return self.tensors[dtype][-1]
        shape = self.usual_shape if dice.chance(0.6) else dice.choice(([], dice.shape()))
        if position and dtype in (pb.DT_INT32, pb.DT_INT64, pb.DT_BOOL) and dice.chance(0.7):
            rank = len(self.usual_shape)
            shape = dice.choice(([], [], [], [1], [2], [rank], [rank], [rank, 2]))
        node = pb.NodeDef(op="Const", attr={"dtype": pb.AttrValue(type=dtype)})
        if dtype > _REF_OFFSET and dtype % _REF_OFFSET:
            node.op, node.attr["dtype"].type = "VariableV2", dtype - _REF_OFFSET
            dice.fill_shape(node.attr["shape"].shape, shape)
        elif self.function is None and dice.chance(self.reuse / 2):
            node.op = "Placeholder"
            dice.fill_shape(node.attr["shape"].shape, [-1 if dice.chance(0.2) else size for size in shape])
            if dice.chance(0.15):
                del node.attr["shape"]
        else:
            dice.fill_tensor(node.attr["value"].tensor, dtype, shape)
        self._append(node, op_signature(node.op).outputs)
        return self.tensors[dtype][-1]

    def add_call(self, op, depth):
        dice = self.dice
        taken, given = ([dice.dtype() for _ in range(dice.randint(0, 2))] for _ in range(2))

        def types(values):
            return pb.AttrValue(list={"type": values})

        def function(results):
            return pb.AttrValue(func={"name": self._new_function(taken, results, depth)})

        if op == "While":
            self.add_op(op, T=types(taken), cond=function([pb.DT_BOOL]), body=function(taken))
        elif op == "by name":
            node = pb.NodeDef(op=function(given).func.name, input=[self.tensor(dtype) for dtype in taken])
            self._append(node, ())
        else:
            attrs = {"Tin": types(taken), "Tout": types(given), "Tcond": pb.AttrValue(type=pb.DT_BOOL)}
            for name in sorted(declared_attrs(op_signature(op)).keys() & {"f", "then_branch", "else_branch"}):
                attrs[name] = function(given)
            if op == "Case":
                attrs["branches"] = pb.AttrValue(list={"func": [function(given).func for _ in range(2)]})
            self.add_op(op, **attrs)

    def _new_function(self, taken, given, depth):
        function = self.graph.library.function.add()
        function.signature.name = f"f{len(self.graph.library.function)}"
        body = Body(self.dice, self.graph, function, reuse=0.85)
        for index, dtype in enumerate(taken):
            function.signature.input_arg.add(name=f"a{index}", type=dtype)
            body.tensors.setdefault(dtype, []).append(f"a{index}")
        body.grow(self.dice.randint(0, 2), depth)
        for index, dtype in enumerate(given):
            function.signature.output_arg.add(name=f"r{index}", type=dtype)
            function.ret[f"r{index}"] = body.tensor(dtype)
        if function.node_def and self.dice.chance(0.2):
            function.signature.control_output.append("effect")
            function.control_ret["effect"] = self.dice.choice(function.node_def).name
        return function.signature.name


def _dtypes(node, argument):
    def attr(name):
        return node.attr[name] if name in node.attr else attr_defaults(op_signature(node.op))[name]

    if argument.type_list_attr:
        return list(attr(argument.type_list_attr).list.type)
    dtype = attr(argument.type_attr).type if argument.type_attr else argument.dtype
    return [dtype + _REF_OFFSET * argument.is_ref] * (
        attr(argument.number_attr).i if argument.number_attr else 1
    )
