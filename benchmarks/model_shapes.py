"""SavedModels with any number of variables or signatures, each with its checkpoint.

python -m benchmarks.model_shapes SHAPE SIZE FOLDER
"""

import sys
from pathlib import Path

import numpy as np

from benchmarks.sketch import FLOAT, Sketch, new_graph
from graphopt.files.checkpoints.bundle_writing import encode_bundle
from graphopt.ir.stored import joined
from graphopt.schema import pb

_WIDTH = 4
_SHAPE = pb.TensorShapeProto(dim=[{"size": _WIDTH}])
_OF_FLOATS = {"dtype": {"type": FLOAT}}
_OBJECTS_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"


def tf1_variables(count):
    """A chain that adds each reference variable in turn, and a Saver."""
    meta, g = _new_model()
    x, names = g.placeholder("x", shape=[_WIDTH]), _variable_names(count)
    for name in names:
        g.node(name, "VariableV2", shape={"shape": _SHAPE}, **_OF_FLOATS)
        read = g.op(f"{name}/read", "Identity", name, **_colocated(name))
        x = g.op(f"{name}/sin", "Sin", g.op(f"{name}/add", "AddV2", x, read))
    _add_signature(meta, "serving_default", "x", x)
    path, listed = g.placeholder("path", pb.DT_STRING), _listed(g, names)
    g.node("save", "SaveV2", [path, *listed, *names], dtypes=_types(count * [FLOAT]))
    g.node("restore", "RestoreV2", [path, *listed], dtypes=_types(count * [FLOAT]))
    for i, name in enumerate(names):
        g.op(f"{name}/assign", "Assign", name, f"restore:{i}", **_colocated(name))
    _set_saver(
        meta,
        g.op("saved", "Identity", path, "^save", dtype=pb.DT_STRING),
        g.node("restored", "NoOp", [f"^{name}/assign" for name in names]),
    )
    return meta, _values(names)


def tf2_variables(count):
    """The same chain in a function that captures every variable, as `tf.saved_model.save` writes it."""
    names = _variable_names(count)
    return _tf2_model(names, {"serving_default": names})


def signatures(count):
    """Each signature has its own function, which captures its own variable."""
    names = _variable_names(count)
    return _tf2_model(names, {f"serve_{name}": [name] for name in names})


def _tf2_model(names, captures):
    """`captures` has the variables of each signature."""
    meta, g = _new_model()
    for name in names:
        g.node(name, "VarHandleOp", shape={"shape": _SHAPE}, shared_name={"s": name.encode()}, **_OF_FLOATS)
    for key, variables in captures.items():
        body, x = _new_function(meta, key, FLOAT, variables, f"{variables[-1]}/sin:y:0"), "x"
        for name in variables:
            total = body.op(f"{name}/add", "AddV2", x, _read(body, name))
            x = body.op(f"{name}/sin", "Sin", total + ":z:0") + ":y:0"
        _await(meta, [f"{name}/read" for name in variables])
        x = g.placeholder(f"{key}_x", shape=[_WIDTH])
        _add_signature(meta, key, x, _call(g, key, FLOAT, x, variables))
    keys = [f"{name}/.ATTRIBUTES/VARIABLE_VALUE" for name in names]
    _add_saver_functions(meta, g, names, keys)
    return meta, {**_values(keys), _OBJECTS_KEY: _add_objects(meta, names, keys, captures)}


def _add_saver_functions(meta, g, names, keys):
    types = _types(len(names) * [FLOAT])
    body = _new_function(meta, "save", pb.DT_STRING, names, "done:output:0")
    listed = [name + ":output:0" for name in _listed(body, keys)]
    body.node("write", "SaveV2", ["x", *listed, *[_read(body, name) for name in names]], dtypes=types)
    body.op("done", "Identity", "x", "^write", dtype=pb.DT_STRING)
    _await(meta, ["write"])

    body = _new_function(meta, "restore", pb.DT_STRING, names, "done:output:0")
    body.node("read", "RestoreV2", ["x", *[name + ":output:0" for name in _listed(body, keys)]], dtypes=types)
    assigns = [
        body.node(f"{name}/assign", "AssignVariableOp", [name, f"read:tensors:{i}"], **_OF_FLOATS)
        for i, name in enumerate(names)
    ]
    body.op("done", "Identity", "x", *["^" + name for name in assigns], dtype=pb.DT_STRING)
    _await(meta, assigns)

    path = g.placeholder("path", pb.DT_STRING)
    _set_saver(meta, *[_call(g, function, pb.DT_STRING, path, names) for function in ("save", "restore")])


def _add_objects(meta, names, keys, captures):
    """Describe the Python objects to the model, and return their description for the checkpoint."""
    objects, stored = meta.object_graph_def, pb.TrackableObjectGraph()
    root, stored_root, ids = objects.nodes.add(), stored.nodes.add(), {}
    root.user_object.identifier = "_generic_user_object"
    for name, key in zip(names, keys, strict=True):
        ids[name] = len(objects.nodes)
        for parent in (root, stored_root):
            parent.children.add(node_id=ids[name], local_name=name)
        objects.nodes.add(variable={"dtype": FLOAT, "shape": _SHAPE, "name": name})
        stored.nodes.add().attributes.add(name="VARIABLE_VALUE", checkpoint_key=key)
    root.children.add(node_id=len(objects.nodes), local_name="signatures")
    by_key = objects.nodes.add(user_object={"identifier": "signature_map", "version": {"producer": 1}})
    spec = pb.StructuredValue(tensor_spec_value={"name": "x", "shape": _SHAPE, "dtype": FLOAT})
    for key, variables in captures.items():
        by_key.children.add(node_id=len(objects.nodes), local_name=key)
        objects.nodes.add(bare_concrete_function={"concrete_function_name": key, "argument_keywords": ["x"]})
        arguments = [{"tuple_value": {}}, {"dict_value": {"fields": {"x": spec}}}]
        function = pb.SavedConcreteFunction(
            bound_inputs=[ids[name] for name in variables],
            canonicalized_input_signature={"tuple_value": {"values": arguments}},
            output_signature={"dict_value": {"fields": {"y": spec}}},
        )
        objects.concrete_functions[key].CopyFrom(function)
    return pb.DT_STRING, np.array(stored.SerializeToString(), object)


def _new_model():
    meta = pb.MetaGraphDef(meta_info_def={"tags": ["serve"]}, graph_def=new_graph()[0])
    return meta, Sketch(meta.graph_def.node)


def _new_function(meta, name, dtype, variables, result):
    """The Sketch of a function from `x` and some variables to one tensor of the dtype of `x`."""
    arguments = [
        {"name": "x", "type": dtype},
        *[{"name": each, "type": pb.DT_RESOURCE} for each in variables],
    ]
    signature = pb.OpDef(name=name, input_arg=arguments, output_arg=[{"name": "y", "type": dtype}])
    signature.is_stateful = True
    return Sketch(meta.graph_def.library.function.add(signature=signature, ret={"y": result}).node_def)


def _await(meta, names):
    """Make these nodes the control outputs of the latest function."""
    function = meta.graph_def.library.function[-1]
    function.signature.control_output.extend(names)
    function.control_ret.update({name: name for name in names})


def _call(g, function, dtype, x, variables):
    types = {"Tin": _types([dtype, *len(variables) * [pb.DT_RESOURCE]]), "Tout": _types([dtype])}
    callee = {"func": {"name": function}}
    return g.node(f"call_{function}", "StatefulPartitionedCall", [x, *variables], f=callee, **types)


def _read(body, variable):
    return body.node(f"{variable}/read", "ReadVariableOp", [variable], **_OF_FLOATS) + ":value:0"


def _listed(g, keys):
    """The two Consts that tell SaveV2 or RestoreV2 its entries."""
    return g.strings("keys", keys), g.strings("slices", len(keys) * [""])


def _set_saver(meta, save, restore):
    saver = pb.SaverDef(filename_tensor_name="path:0", save_tensor_name=f"{save}:0", restore_op_name=restore)
    saver.version = pb.SaverDef.V2
    meta.saver_def.CopyFrom(saver)


def _add_signature(meta, key, x, y):
    x, y = (pb.TensorInfo(name=f"{name}:0", dtype=FLOAT, tensor_shape=_SHAPE) for name in (x, y))
    meta.signature_def[key].CopyFrom(pb.SignatureDef(inputs={"x": x}, outputs={"y": y}))


def _variable_names(count):
    return [f"v{i}" for i in range(count)]


def _values(keys):
    values = np.random.default_rng(0).uniform(0.5, 1, (len(keys), _WIDTH)).astype("float32")
    return {key: (FLOAT, value) for key, value in zip(keys, values, strict=True)}


def _types(dtypes):
    return {"list": {"type": dtypes}}


def _colocated(name):
    return {"_class": {"list": {"s": [f"loc:@{name}".encode()]}}}


def write(shape, size, folder):
    """Write the SavedModel of this shape and size."""
    meta, tensors = globals()[shape](size)
    (folder / "variables").mkdir(parents=True)
    model = pb.SavedModel(saved_model_schema_version=1, meta_graphs=[meta])
    (folder / "saved_model.pb").write_bytes(model.SerializeToString(deterministic=True))
    for suffix, content in encode_bundle(tensors).items():
        (folder / "variables" / f"variables{suffix}").write_bytes(joined(content))


if __name__ == "__main__":
    write(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
