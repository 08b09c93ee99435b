"""The reverse of freezing, so that any random program can be frozen. Imports TensorFlow.

Constants become variables, with the nodes of TensorFlow 1's saver. TensorFlow writes the checkpoint.
"""

import copy
import shutil

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from graphopt.ir.function import count_ops
from graphopt.ops.traits import FILE_READERS, VARIABLES
from tests.support import oracle
from tests.support.through_files import rewrite_file

v1 = tf.compat.v1
_STRING = tf.string.as_datatype_enum


class Thawed:
    """Writes a .meta file or a SavedModel at `path`. Most top-level Consts of `dtypes` become variables."""

    def __init__(self, graph_def, rng, folder, dtypes=None):
        self.graph_def, self._values = copy.deepcopy(graph_def), {}
        self._target = folder.with_name("frozen.pb")
        filename = self._strings("save/Const", "model")
        assigns = [
            self._thaw(node, filename, is_resource=rng.random() < 0.6)
            for node in list(self.graph_def.node)
            if node.op == "Const"
            and not (node.input or node.name == filename)
            and (dtypes is None or tf.as_dtype(node.attr["dtype"].type) in dtypes)
            and rng.random() < 0.7
        ]
        self._add("save/restore_all", "NoOp", *(f"^{name}" for name in assigns))
        saver = {"filename_tensor_name": f"{filename}:0", "restore_op_name": "save/restore_all", "version": 2}
        meta_graph = v1.MetaGraphDef(
            graph_def=self.graph_def, saver_def=saver, meta_info_def={"tags": ["serve"]}
        )
        shutil.rmtree(folder, ignore_errors=True)
        (folder / "variables").mkdir(parents=True)
        if rng.random() < 0.5:
            self.path, self._prefix = folder / "model.meta", str(folder / "model")
            self.path.write_bytes(meta_graph.SerializeToString())
        else:
            self.path, self._prefix = folder, str(folder / "variables" / "variables")
            model = SavedModel(saved_model_schema_version=1, meta_graphs=[meta_graph])
            (folder / "saved_model.pb").write_bytes(model.SerializeToString())
        self._write_checkpoint(rng)

    def restored_session(self):
        session = oracle.open_session(self.graph_def)
        session.run("save/restore_all", {"save/Const:0": self._prefix})
        return session

    def frozen(self, rewrite, **options):
        """The report of a rewrite that freezes the model, and the graph that it wrote."""
        report, graph = rewrite_file(self.path, self._target, rewrite, keep_container=False, **options)
        assert (VARIABLES | FILE_READERS).isdisjoint(count_ops(graph))
        return report, graph

    def _thaw(self, const, filename, is_resource):
        """The Const becomes a read of a new variable. Returns the node that restores that."""
        name, tensor = f"{const.name}/variable", const.attr["value"].tensor
        self._values[name], dtype = tf.make_ndarray(tensor), {"type": tensor.dtype}
        attrs = {"dtype": dtype, "shape": {"shape": tensor.tensor_shape}, "shared_name": {"s": name.encode()}}
        self._add(name, "VarHandleOp" if is_resource else "VariableV2", **attrs)
        typed = {"dtype" if is_resource else "T": dtype}
        read = "ReadVariableOp" if is_resource else "Identity"
        const.CopyFrom(v1.NodeDef(name=const.name, op=read, input=[name], attr=typed))
        operands = filename, self._strings(f"{name}/key", [name]), self._strings(f"{name}/slice", [""])
        saved = self._add(f"{name}/saved", "RestoreV2", *operands, dtypes={"list": {"type": [dtype["type"]]}})
        return self._add(
            f"{name}/restore", "AssignVariableOp" if is_resource else "Assign", name, saved, **typed
        )

    def _add(self, name, op, *inputs, **attrs):
        self.graph_def.node.append(v1.NodeDef(name=name, op=op, input=inputs, attr=attrs))
        return name

    def _strings(self, name, value):
        return self._add(
            name, "Const", dtype={"type": _STRING}, value={"tensor": tf.make_tensor_proto(value)}
        )

    def _write_checkpoint(self, rng):
        """In the old format, or in the new one with up to two shards. Some tensors are saved in slices."""
        pieces = [(name, *piece) for name, value in self._values.items() for piece in _pieces(value, rng)]
        pieces.append(("global_step", "", tf.constant(7, tf.int64)))
        way = rng.random()
        # TensorFlow cannot read an empty tensor back from the old format.
        if way < 0.3 and self.path.suffix and all(value.size for value in self._values.values()):
            names, slices, data = zip(*pieces, strict=True)
            tf.raw_ops.SaveSlices(
                filename=self._prefix, tensor_names=names, shapes_and_slices=slices, data=data
            )
            return
        shards = [pieces[::2], pieces[1::2]] if way > 0.7 and pieces[1:] else [pieces]
        prefixes = [f"{self._prefix}-part{number}" for number in range(len(shards))]
        for prefix, shard in zip(prefixes, shards, strict=True):
            names, slices, data = zip(*shard, strict=True)
            tf.raw_ops.SaveV2(prefix=prefix, tensor_names=names, shape_and_slices=slices, tensors=data)
        tf.raw_ops.MergeV2Checkpoints(
            checkpoint_prefixes=prefixes, destination_prefix=self._prefix, delete_old_dirs=False
        )


def _pieces(value, rng):
    """The slices in which a value is saved, each with TensorFlow's spelling of its place."""
    can_be_cut = value.ndim and value.size and len(value) > 1 and value.dtype != "float16"  # for TensorFlow
    if not can_be_cut or rng.random() < 0.85:
        return [("", tf.constant(value))]
    shape, rest, cut = " ".join(map(str, value.shape)), ":-" * (value.ndim - 1), rng.randrange(1, len(value))
    return [
        (f"{shape} {start},{stop - start}{rest}", tf.constant(value[start:stop]))
        for start, stop in ((0, cut), (cut, len(value)))
    ]
