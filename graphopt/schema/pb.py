"""The messages and enums of protos/, as attributes of this module. pb.pyi lists and types them.

They live in a private pool: generated `_pb2` modules would collide with TensorFlow's own, and
would refuse any protobuf runtime older than their compiler.
"""

from pathlib import Path

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper


def _message_class(descriptor):
    message_class = message_factory.GetMessageClass(descriptor)
    for nested in descriptor.nested_types:
        setattr(message_class, nested.name, _message_class(nested))
    return message_class


def _definitions():
    pool = descriptor_pool.DescriptorPool()
    compiled = Path(__file__).with_name("descriptors.binpb").read_bytes()
    for source in descriptor_pb2.FileDescriptorSet.FromString(compiled).file:
        file = pool.AddSerializedFile(source.SerializeToString())
        if file.package == "google.protobuf":
            continue
        for name, descriptor in file.message_types_by_name.items():
            yield name, _message_class(descriptor)
        for name, descriptor in file.enum_types_by_name.items():
            enum = EnumTypeWrapper(descriptor)
            yield name, enum
            yield from enum.items()


globals().update(_definitions())
