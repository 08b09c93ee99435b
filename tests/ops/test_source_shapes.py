"""The shape rules of ops without kernels, against what TensorFlow's kernels return."""

import numpy as np
import pytest

from graphopt.ir.shapes import are_compatible
from graphopt.ops.evaluate import infer_outputs, op_table
from graphopt.ops.known import Known
from graphopt.ops.registry import ShapeError
from graphopt.schema.signatures import attr_defaults
from tests.support.kernels import make_node, run_tensorflow, sample, tensor

SHAPE, SEED = tensor([2, 3], "int32"), tensor([1, 2], "int64")
KEYED = tensor([1], "uint64"), tensor([1, 2], "uint64"), np.int32(1)
LOGITS = sample("float32", (2, 5))


def assert_shapes(op, *inputs, expected=None, **attrs):
    """The rule gives TensorFlow's whole shapes, or else the `expected` part of them."""
    node, arrays = make_node(op, *inputs, **attrs)
    inferred = [known.shape for known in infer_outputs(node, [Known.of(array) for array in arrays])]
    defaults = {name: node.attr(name) for name in attr_defaults(node.signature)}
    outputs = run_tensorflow(op, *inputs, **defaults | attrs)
    assert outputs is not None, f"TensorFlow refuses {op}"
    actual = [output.shape for output in outputs]
    assert inferred == (expected or actual)
    assert all(map(are_compatible, inferred, actual))


@pytest.mark.tensorflow
def test_random_ops():
    for op in ("RandomUniform", "RandomStandardNormal", "TruncatedNormal"):
        assert_shapes(op, SHAPE, dtype="float32")
    for op in ("StatelessRandomUniform", "StatelessRandomNormal", "StatelessTruncatedNormal"):
        assert_shapes(op, SHAPE, SEED)
        assert_shapes(op + "V2", SHAPE, *KEYED)
    assert_shapes("RandomUniformInt", SHAPE, np.int32(0), np.int32(5))
    assert_shapes("StatelessRandomUniformFullIntV2", SHAPE, *KEYED)
    assert_shapes("StatelessRandomGetKeyCounter", SEED)
    assert_shapes("RandomGamma", SHAPE, abs(LOGITS))
    assert_shapes("RandomPoissonV2", SHAPE, abs(LOGITS))
    assert_shapes("RandomShuffle", LOGITS)
    assert_shapes("Multinomial", LOGITS, np.int32(4))
    assert_shapes("StatelessMultinomial", LOGITS, np.int32(4), SEED)


def test_decode_wav(tf):
    wav = tensor(tf.audio.encode_wav(np.zeros((100, 1), np.float32), 16000).numpy())
    assert_shapes("DecodeWav", wav, desired_samples=160, desired_channels=2)
    assert_shapes("DecodeWav", wav, expected=[(None, None), ()])


def test_decoders(tf):
    image = np.zeros((4, 6, 3), np.uint8)
    jpeg, png = tensor(tf.io.encode_jpeg(image).numpy()), tensor(tf.io.encode_png(image).numpy())
    for op in ("DecodeJpeg", "DecodePng"):
        for contents in (jpeg, png):
            assert_shapes(op, contents, expected=[(None,) * 3])
    assert_shapes("DecodeGif", png, expected=[(None,) * 4])
    assert_shapes("ExtractJpegShape", jpeg)


def test_example_parsers(tf):
    examples, defaults = tensor([b"", b""]), [sample("float32", (3,))]
    attrs = {"sparse_types": [tf.int64.as_datatype_enum], "dense_shapes": [(3,)]}
    batched = [(None, 2), (None,), (2,), (2, 3)]
    assert_shapes("ParseExample", examples, examples, ["s"], ["d"], defaults, expected=batched, **attrs)
    keys = tensor(["s"]), tensor(["d"]), examples[:0]
    attrs |= {"num_sparse": 1}
    ragged = {"ragged_value_types": [], "ragged_split_types": []}
    assert_shapes("ParseExampleV2", examples, examples, *keys, defaults, expected=batched, **attrs, **ragged)
    single = [(None, 1), (None,), (1,), (3,)]
    attrs |= {"sparse_keys": ["s"], "dense_keys": ["d"]}
    assert_shapes("ParseSingleExample", tensor(b""), defaults, expected=single, **attrs)


def test_parse_example_needs_a_vector():
    attrs = {"sparse_types": [], "dense_shapes": []}
    node, arrays = make_node("ParseExample", b"", tensor([b""]), [], [], [], **attrs)
    with pytest.raises(ShapeError, match="rank 1"):
        infer_outputs(node, [Known.of(array) for array in arrays])


def test_variables_have_no_trusted_shape():
    assert not {"Variable", "VariableV2", "Assign", "ReadVariableOp", "IteratorGetNext"} & op_table().keys()


@pytest.mark.tensorflow
def test_gradients():
    x, channels = sample("float32", (1, 4, 4, 2)), abs(sample("float32", (2,)))
    window = {"strides": [1, 1, 1, 1], "padding": "SAME"}
    assert_shapes("MaxPoolGrad", x, x, x, ksize=[1, 2, 2, 1], **window)
    assert_shapes("Conv2DBackpropFilter", x, tensor([3, 3, 2, 2], "int32"), x, **window)
    assert_shapes("DepthwiseConv2dNativeBackpropFilter", x, tensor([3, 3, 2, 1], "int32"), x, **window)
    for training in (False, True):
        assert_shapes("FusedBatchNormGrad", x, x, *[channels] * 3, is_training=training)
        assert_shapes("FusedBatchNormGradV3", x, x, *[channels] * 4, is_training=training)
