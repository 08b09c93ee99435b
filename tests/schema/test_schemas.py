"""Our schemas agree with TensorFlow's, and the generated files with their sources."""

import importlib
import importlib.util
import platform
import shutil
import subprocess
import sys
import zipfile

import pytest
from google.protobuf import descriptor_pb2

from graphopt.schema import pb
from tests.support.paths import ROOT

SCHEMA = ROOT / "graphopt" / "schema"


def python(*arguments):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def outline(descriptor):
    """All that the wire format and the text format depend on."""
    proto = descriptor_pb2.DescriptorProto()
    descriptor.CopyToProto(proto)
    return set(proto.reserved_name), {
        field.name: (
            (declared.number, declared.type, declared.label, declared.type_name),
            (field.has_presence, field.containing_oneof and field.containing_oneof.name),
            field.enum_type and {value.name: value.number for value in field.enum_type.values},
        )
        for declared, field in zip(proto.field, descriptor.fields, strict=True)
    }


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("protobuf.saved_model_pb2", "SavedModel"),
        ("protobuf.fingerprint_pb2", "FingerprintDef"),
        ("protobuf.control_flow_pb2", "ControlFlowContextDef"),
        ("protobuf.queue_runner_pb2", "QueueRunnerDef"),
        ("framework.variable_pb2", "VariableDef"),
    ],
)
def test_every_reachable_field_matches_tensorflows(tf, module, name):
    theirs = getattr(importlib.import_module(f"tensorflow.core.{module}"), name).DESCRIPTOR
    pending, seen = [theirs], {theirs}
    for descriptor in pending:
        ours = pb.GraphDef.DESCRIPTOR.file.pool.FindMessageTypeByName(descriptor.full_name)
        assert ours is not descriptor
        assert outline(ours) == outline(descriptor), descriptor.full_name
        reached = {field.message_type for field in descriptor.fields} - seen - {None}
        seen |= reached
        pending += reached


@pytest.mark.tensorflow
def test_imports_before_tensorflow():
    script = "from graphopt.schema import pb; import tensorflow as tf; "
    script += "data = pb.GraphDef(node=[{'name': 'a'}]).SerializeToString(); "
    assert python("-c", script + "print(tf.compat.v1.GraphDef.FromString(data).node[0].name)") == "a\n"


def test_imports_after_tensorflow(tf):
    spec = importlib.util.find_spec("graphopt.schema.pb")
    fresh = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(fresh)
    data = tf.compat.v1.GraphDef(node=[{"name": "a"}]).SerializeToString()
    assert fresh.GraphDef.FromString(data).node[0].name == "a"


def test_descriptors_and_stub_are_current(tmp_path):
    pytest.importorskip("grpc_tools")
    pytest.importorskip("mypy_protobuf")
    python(ROOT / "scripts" / "build_schema.py", tmp_path)
    for name in ("descriptors.binpb", "pb.pyi"):
        assert (tmp_path / name).read_bytes() == (SCHEMA / name).read_bytes(), "run `make schema`"


@pytest.mark.tensorflow
@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="other builds register other kernels"
)
def test_op_table_is_current(tmp_path):
    python(ROOT / "scripts" / "build_op_table.py", tmp_path)
    for name in ("ops.binpb", "cpu_kernels.json"):
        assert (tmp_path / name).read_bytes() == (SCHEMA / name).read_bytes(), "run `make op-table`"


def test_op_table_has_internal_ops_and_no_prose():
    ops = {op.name: op for op in pb.OpList.FromString((SCHEMA / "ops.binpb").read_bytes()).op}
    assert {"_Arg", "_Retval", "_SwitchN", "_Recv", "_FusedMatMul"} <= ops.keys()
    assert ops["BatchNormWithGlobalNormalization"].deprecation == pb.OpDeprecation(version=9)
    assert not any(op.summary or op.description for op in ops.values())


def test_wheel_holds_every_file_of_the_package(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "graphopt", source / "graphopt", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", source)
    (source / "README.md").touch()
    expected = {p.relative_to(source).as_posix() for p in (source / "graphopt").rglob("*") if p.is_file()}
    python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if name.startswith("graphopt/")}
    assert packed == expected
    assert {"graphopt/py.typed", "graphopt/schema/ops.binpb", "graphopt/schema/pb.pyi"} <= packed
