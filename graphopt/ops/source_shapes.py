"""Shape rules for ops that graphopt never computes, but whose shapes graphs compute with.

Each states only what TensorFlow's kernel guarantees. So there is none for an op that reads or returns a
variable, which an assignment can reshape at any time, and none that trusts an `output_shapes` attr.
"""

from __future__ import annotations

from graphopt.ir.node import Node
from graphopt.ir.shapes import Dim, Shape
from graphopt.ops.array_checks import shape_argument, single_int
from graphopt.ops.common import (
    same_shape,
    with_rank,
)
from graphopt.ops.known import Known
from graphopt.ops.registry import shape_rule

_DISTRIBUTIONS = (
    "RandomUniform",
    "RandomUniformInt",
    "RandomUniformFullInt",
    "RandomNormal",
    "TruncatedNormal",
)


@shape_rule(
    "RandomUniform",
    "RandomUniformInt",
    "RandomStandardNormal",
    "TruncatedNormal",
    *(f"Stateless{name}{version}" for name in _DISTRIBUTIONS for version in ("", "V2")),
)
def _random_shape(node: Node, shape: Known, *others: Known) -> Shape:
    return shape_argument(shape, "the shape", 0, 1)


@shape_rule("RandomGamma", "RandomPoisson", "RandomPoissonV2")
def _samples_shape(node: Node, shape: Known, parameter: Known) -> Shape:
    dims = shape_argument(shape, "the shape", 0, 1)
    return None if dims is None or parameter.shape is None else dims + parameter.shape


@shape_rule("Multinomial", "StatelessMultinomial")
def _multinomial_shape(node: Node, logits: Known, count: Known, *seed: Known) -> Shape:
    return with_rank(logits.shape, 2, "the logits")[:1] + (shape_argument(count, "the count", 0) or (None,))


shape_rule("RandomShuffle")(same_shape)

_FIXED: dict[str, list[Shape]] = {
    **{
        op: [()]
        for op in (
            *(
                "IsVariableInitialized",
                "VarIsInitializedOp",
                "VarHandleOp",
                "LookupTableSizeV2",
                "QueueSizeV2",
            ),
            *("TensorArraySizeV3", "TensorListLength", "ReadFile", "ScalarSummary", "HistogramSummary"),
            "MergeSummary",
        )
    },
    **{
        op: [(None,)]
        for op in ("VariableShape", "MatchingFiles", "NonMaxSuppressionV2", "NonMaxSuppressionV3")
    },
    **{op: [(None,) * 3] for op in ("DecodeJpeg", "DecodeAndCropJpeg", "DecodePng", "DecodeBmp")},
    "DecodeGif": [(None,) * 4],
    "ExtractJpegShape": [(3,)],
    "StatelessRandomGetKeyCounter": [(1,), (2,)],
}


@shape_rule(*_FIXED)
def _fixed_shapes(node: Node, *inputs: Known) -> list[Shape]:
    return _FIXED[node.op]


@shape_rule("DecodeRaw")
def _decode_raw_shape(node: Node, strings: Known) -> Shape:
    return None if strings.shape is None else (*strings.shape, None)


def _positive(size: int) -> Dim:
    return size if size > 0 else None


@shape_rule("DecodeWav")
def _decode_wav_shape(node: Node, contents: Known) -> list[Shape]:
    return [(_positive(node.attr("desired_samples")), _positive(node.attr("desired_channels"))), ()]


@shape_rule("AudioSpectrogram")
def _spectrogram_shape(node: Node, audio: Known) -> Shape:
    samples, channels = with_rank(audio.shape, 2)
    window, stride = node.attr("window_size"), node.attr("stride")
    if window < 2 or stride < 1:
        return (channels, None, None)
    slices = None if samples is None else max(0, 1 + (samples - window) // stride)
    return (channels, slices, 1 + (1 << (window - 1).bit_length()) // 2)


@shape_rule("Mfcc")
def _mfcc_shape(node: Node, spectrogram: Known, sample_rate: Known) -> Shape:
    single_int(sample_rate, "the sample rate", 0)
    return (*with_rank(spectrogram.shape, 3)[:2], _positive(node.attr("dct_coefficient_count")))
