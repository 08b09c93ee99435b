"""Compile protos/ into the descriptor set and the type stub of graphopt.schema.pb.

Usage: python scripts/build_schema.py [FOLDER]
"""

import subprocess
import sys
import tempfile
from importlib import resources
from pathlib import Path

from google.protobuf import descriptor_pb2
from google.protobuf.compiler import plugin_pb2
from grpc_tools import protoc

ROOT = Path(__file__).resolve().parent.parent


def compile_protos() -> descriptor_pb2.FileDescriptorSet:
    sources = sorted(path.name for path in (ROOT / "protos").glob("*.proto"))
    well_known = resources.files("grpc_tools") / "_proto"
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "descriptors")
        options = [f"-I{ROOT / 'protos'}", f"-I{well_known}", "--include_imports", f"-o{output}"]
        if protoc.main(["protoc", *options, *sources]):
            sys.exit("protoc failed")
        descriptors = descriptor_pb2.FileDescriptorSet.FromString(output.read_bytes())
    for file in descriptors.file:
        file.ClearField("options")  # settings for other languages, which vary with protoc's version
    return descriptors


def write_stub(descriptors: descriptor_pb2.FileDescriptorSet) -> str:
    """One stub for all our files, because `pb` offers their messages side by side."""
    request = plugin_pb2.CodeGeneratorRequest(file_to_generate=["pb.proto"], parameter="quiet")
    merged = descriptor_pb2.FileDescriptorProto(name="pb.proto", package="tensorflow", syntax="proto3")
    for file in descriptors.file:
        if file.package == "google.protobuf":
            request.proto_file.append(file)
        else:
            merged.message_type.extend(file.message_type)
            merged.enum_type.extend(file.enum_type)
    messages = list(merged.message_type)
    for message in messages:  # grows with the nested ones
        messages += message.nested_type
        for field in message.field:
            for package in (".tensorflow.serving.", ".tensorflow.error."):
                field.type_name = field.type_name.replace(package, ".tensorflow.")
    request.proto_file.append(merged)
    plugin = [sys.executable, "-c", "from mypy_protobuf.main import main; main()"]
    reply = subprocess.run(plugin, input=request.SerializeToString(), stdout=subprocess.PIPE, check=True)
    return plugin_pb2.CodeGeneratorResponse.FromString(reply.stdout).file[0].content


def main(folder: Path) -> None:
    descriptors = compile_protos()
    (folder / "descriptors.binpb").write_bytes(descriptors.SerializeToString(deterministic=True))
    (folder / "pb.pyi").write_text(write_stub(descriptors), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else ROOT / "graphopt" / "schema")
