import numpy as np
import pytest
from google.protobuf import text_format

from graphopt.ir import dtypes
from graphopt.ir.tensors import StoredTensor, TensorError, encode_tensor, is_uniform
from graphopt.schema import pb

THREE = "tensor_shape { dim { size: 3 } }"
READABLE = [
    "dtype: DT_FLOAT float_val: [1, 2]",
    "dtype: DT_FLOAT",
    "dtype: DT_FLOAT float_val: [1, 2, 3, 4]",
    "dtype: DT_FLOAT int_val: 7",
    "dtype: DT_UINT8 int_val: [300, -1]",
    "dtype: DT_HALF half_val: [15360, 16384]",
    "dtype: DT_BFLOAT16 half_val: 16256",
    "dtype: DT_UINT64 uint64_val: 18446744073709551615",
    "dtype: DT_BOOL bool_val: [false, true]",
    "dtype: DT_COMPLEX64 scomplex_val: [1, 2, 3, 4]",
    "dtype: DT_STRING",
    r'dtype: DT_STRING string_val: ["a\000", "b"]',
    r'dtype: DT_STRING tensor_content: "\001\000\002abc"',
    r'dtype: DT_INT8 tensor_content: "\001\377\003" int_val: 9',
]
UNREADABLE = [
    r'dtype: DT_INT16 tensor_content: "\001\002\003"',
    r'dtype: DT_BOOL tensor_content: "\001\002\000"',
    r'dtype: DT_STRING tensor_content: "\001\000\002ab"',
    "dtype: DT_FLOAT tensor_shape { dim { size: -1 } }",
]


def tensor(text):
    return text_format.Merge(f"{THREE} {text}", pb.TensorProto())


def parse_in_tensorflow(tf, proto):
    return tf.io.parse_tensor(proto.SerializeToString(), tf.as_dtype(proto.dtype)).numpy()


@pytest.mark.parametrize("text", READABLE)
def test_decoding_agrees_with_tensorflow(tf, text):
    ours, theirs = StoredTensor(tensor(text)).array(), parse_in_tensorflow(tf, tensor(text))
    assert (ours.dtype, ours.tolist()) == (theirs.dtype, theirs.tolist())


@pytest.mark.parametrize("text", UNREADABLE)
def test_what_tensorflow_cannot_decode_is_refused(tf, text):
    with pytest.raises(tf.errors.OpError):
        parse_in_tensorflow(tf, tensor(text))
    with pytest.raises(TensorError):
        StoredTensor(tensor(text)).array()


@pytest.mark.parametrize(
    "name", ["float16", "bfloat16", "float32", "complex64", "int8", "uint16", "uint32", "int64", "bool"]
)
@pytest.mark.parametrize("shape", [(), (1, 1), (2, 3), (0, 2)])
def test_tensorflow_reads_what_we_encode(tf, name, shape):
    dtype = dtypes.from_numpy(name)
    value = np.arange(1, 1 + np.prod(shape)).reshape(shape[::-1]).astype(dtypes.to_numpy(dtype)).T
    encode_tensor(value, dtype, proto := pb.TensorProto())
    for read in (parse_in_tensorflow(tf, proto), StoredTensor(proto).array()):
        assert (np.shape(read), np.asarray(read).tobytes()) == (shape, value.tobytes())


def test_a_huge_splat_takes_no_memory():
    text = "dtype: DT_FLOAT float_val: 2 tensor_shape { dim { size: 1000000 } dim { size: 1000000 } }"
    value = StoredTensor(text_format.Parse(text, pb.TensorProto())).array()
    assert (value.size, value.strides, value[-1, -1]) == (10**12, (0, 0), 2)
    assert is_uniform(value)


def test_a_splat_of_zeros_still_stores_a_value():
    encode_tensor(np.zeros((9, 9), np.float32), dtypes.FLOAT32, proto := pb.TensorProto(), splat=True)
    assert list(proto.float_val) == [0]


def test_uniformity_is_by_bits():
    assert not is_uniform(np.array([0.0, -0.0]))
    assert is_uniform(np.array([np.nan, np.nan]))
