"""Edits that keep a file parsable, and may break anything that it says."""

from google.protobuf.message import Message

from graphopt.schema import pb
from graphopt.schema.signatures import declared_attrs, op_signature
from tests.fuzz.graphs import ALL_OPS, OUR_OPS
from tests.fuzz.values import DTYPES, FLOATS, INTEGERS, KINDS, TEXTS

_SPECIAL_OPS = (
    "Switch", "RefSwitch", "_SwitchN", "Merge", "Enter", "Exit", "NextIteration", "LoopCond",
    "ControlTrigger", "Identity", "NoOp", "Const", "Placeholder", "_Arg", "_Retval", "_Recv", "While", "If",
    "Custom",
)  # fmt: skip
_SPECIAL_ATTRS = (
    "_class", "_output_shapes", "_noinline", "_input_shapes", "_handle_dtypes", "_gradient_op_type",
    "api_implements", "value", "shape", "dtype", "T", "N", "f", "seed", "shared_name", "frame_name",
    "is_training",
)  # fmt: skip


def graph_of(root):
    """The first GraphDef in a file's message."""
    if isinstance(root, pb.SavedModel):
        root = root.meta_graphs[0] if root.meta_graphs else pb.MetaGraphDef()
    return root.graph_def if isinstance(root, pb.MetaGraphDef) else root


def mutate(dice, root):
    """Make one edit."""
    graph = graph_of(root)
    function = dice.choice(graph.library.function) if graph.library.function and dice.chance(0.5) else None
    nodes = graph.node if function is None else function.node_def
    if not nodes or dice.chance(0.2):
        _change_any_field(dice, dice.choice([root, root, function or graph]), [node.name for node in nodes])
    else:
        edit = dice.choice(_EDITS)
        edit(dice, graph, nodes, dice.choice(nodes))


def _rewire(dice, graph, nodes, node):
    """To what another node reads, which often has the same dtype."""
    alike = [other for other in nodes if other.attr.get("T") == node.attr.get("T") and other.input]
    if node.input:
        source = dice.choice(dice.choice(alike).input) if dice.chance(0.7) else dice.choice(nodes).name
        node.input[dice.randrange(len(node.input))] = source


def _change_port(dice, graph, nodes, node):
    if node.input:
        slot = dice.randrange(len(node.input))
        port = dice.choice(INTEGERS) if dice.chance(0.2) else dice.randrange(2)
        node.input[slot] = f"{node.input[slot].rsplit(':', 1)[0]}:{port}"


def _cut_input(dice, graph, nodes, node):
    if node.input:
        del node.input[dice.randrange(len(node.input))]


def _add_control_input(dice, graph, nodes, node):
    node.input.append("^" + dice.choice(nodes).name)


def _duplicate(dice, graph, nodes, node):
    nodes.append(node)
    nodes[-1].name += dice.choice(("", "_copy", "_copy", "/start", "/output_0"))


def _change_op(dice, graph, nodes, node):
    functions = [function.signature.name for function in graph.library.function]
    node.op = dice.choice(dice.choice([_SPECIAL_OPS, ALL_OPS, TEXTS, functions or OUR_OPS]))


def _swap_op(dice, graph, nodes, node):
    """For one that the inputs and attrs still suit."""
    data_inputs = sum(not name.startswith("^") for name in node.input)
    for op in dice.sample(OUR_OPS, 100):
        signature = op_signature(op)
        if len(signature.inputs) == data_inputs and set(declared_attrs(signature)) == set(node.attr):
            node.op = op


def _change_attr(dice, graph, nodes, node):
    """To another value of its kind. A function's name may make for recursion."""
    if (signature := op_signature(node.op)) and declared_attrs(signature):
        name = dice.choice(list(declared_attrs(signature)))
        functions = [function.signature.name for function in graph.library.function] or ["missing"]
        dice.fill_attr(node.attr[name], declared_attrs(signature)[name].type, functions)


def _misuse_attr(dice, graph, nodes, node):
    name = dice.choice(sorted(node.attr) if node.attr and dice.chance(0.6) else _SPECIAL_ATTRS)
    attr = node.attr[name]
    dice.fill_attr(attr, dice.choice(("{}", "list({})")).format(dice.choice(KINDS)))
    if dice.chance(0.1):
        attr.placeholder = "T"
    elif dice.chance(0.1):
        attr.Clear()
    elif dice.chance(0.2):
        del node.attr[name]


def _change_constant(dice, graph, nodes, node):
    if constants := [each for each in nodes if each.op == "Const"]:
        tensor = dice.choice(constants).attr["value"].tensor
        shape = [dim.size for dim in tensor.tensor_shape.dim] if dice.chance(0.6) else dice.shape()
        dice.fill_tensor(tensor, tensor.dtype, shape)


def _change_dtype_everywhere(dice, graph, nodes, node):
    old, new = dice.choice((pb.DT_FLOAT, pb.DT_INT32)), dice.choice(DTYPES)
    for attr in (each.attr[name] for each in nodes for name in sorted(each.attr)):
        if attr.type == old:
            attr.type = new
        elif attr.tensor.dtype == old:
            dice.fill_tensor(attr.tensor, new, [dim.size for dim in attr.tensor.tensor_shape.dim])


def _rename(dice, graph, nodes, node):
    old, node.name = node.name, dice.choice(TEXTS)
    for each in nodes:
        for slot, text in enumerate(each.input):
            if text.lstrip("^").partition(":")[0] == old:
                each.input[slot] = text.replace(old, node.name, 1)


def _place(dice, graph, nodes, node):
    if dice.chance(0.5):
        node.device = dice.choice(("/cpu:0", "/device:GPU:0", "/job:ps/task:1", dice.choice(TEXTS)))
    else:
        node.attr["_class"].list.s.append(f"loc:@{dice.choice(nodes).name}".encode())


_EDITS = (
    _rewire, _rewire, _change_port, _cut_input, _add_control_input, _add_control_input, _duplicate,
    _change_op, _swap_op, _change_attr, _change_attr, _misuse_attr, _misuse_attr, _change_constant,
    _change_constant, _change_dtype_everywhere, _rename, _place,
)  # fmt: skip


def _change_any_field(dice, message, names):
    """Walk down the schema, mostly through fields that are set, and change what is there."""
    while message.DESCRIPTOR.fields:
        present = [field for field, _ in message.ListFields()]
        field = dice.choice(present if present and dice.chance(0.75) else list(message.DESCRIPTOR.fields))
        holder = getattr(message, field.name)
        if dice.chance(0.08):
            message.ClearField(field.name)
            return
        if isinstance(holder, Message):
            holder.SetInParent()
            message = holder
            continue
        if field.message_type and field.message_type.GetOptions().map_entry:
            key_field, field = field.message_type.fields
            is_old = holder and dice.chance(0.8)
            key = dice.choice(sorted(holder)) if is_old else _scalar(dice, key_field, _SPECIAL_ATTRS)
        elif hasattr(holder, "extend"):
            if not holder or dice.chance(0.15):
                holder.add() if field.message_type else holder.append(_scalar(dice, field, names))
            elif dice.chance(0.1):
                holder.append(dice.choice(holder)) if dice.chance(0.5) else holder.pop()
                return
            key = dice.randrange(len(holder))
        else:
            setattr(message, field.name, _scalar(dice, field, names))
            return
        if not field.message_type:
            holder[key] = _scalar(dice, field, names)
            return
        message = holder[key]


def _scalar(dice, field, names):
    kind = field.cpp_type
    if kind == field.CPPTYPE_STRING:
        text = dice.choice(names if names and dice.chance(0.5) else TEXTS)
        return text.encode() if field.type == field.TYPE_BYTES else text
    if kind in (field.CPPTYPE_FLOAT, field.CPPTYPE_DOUBLE):
        return dice.choice(FLOATS)
    if kind == field.CPPTYPE_BOOL:
        return dice.chance(0.5)
    if kind == field.CPPTYPE_ENUM:
        return dice.choice(DTYPES)
    bits = 64 if kind in (field.CPPTYPE_INT64, field.CPPTYPE_UINT64) else 32
    low = 0 if kind in (field.CPPTYPE_UINT32, field.CPPTYPE_UINT64) else -(2 ** (bits - 1))
    return dice.choice([number for number in INTEGERS if low <= number < low + 2**bits])
