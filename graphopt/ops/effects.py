"""What ops do besides computing their outputs. TensorFlow's `is_stateful` flag alone does not tell."""

from __future__ import annotations

from graphopt.ir import dtypes
from graphopt.ir.node import Node, per_definition
from graphopt.ir.op_sets import RESTORES, SAVES, VARIABLES

CALLBACKS = frozenset({"PyFunc", "PyFuncStateless", "EagerPyFunc"})
FILE_READERS = RESTORES | {
    "ReadFile", "MatchingFiles", "MatchingFilesDataset", "ImmutableConst", "LoadAndRemapMatrix",
    "GenerateVocabRemapping", "InitializeTableFromTextFile", "InitializeTableFromTextFileV2", "ReaderRead",
    "ReaderReadV2", "ReaderReadUpTo", "ReaderReadUpToV2", "TextLineDataset", "TFRecordDataset",
    "TFRecordDatasetV2", "FixedLengthRecordDataset", "FixedLengthRecordDatasetV2", "CSVDataset",
    "CSVDatasetV2", "ExperimentalCSVDataset", "SqlDataset", "LoadDataset", "RecordInput",
}  # fmt: skip
FILE_WRITERS = SAVES | {
    "WriteFile", "DatasetToTFRecord", "SaveDataset", "SaveDatasetV2", "CreateSummaryFileWriter",
    "CreateSummaryDbWriter",
}  # fmt: skip
RANDOM = frozenset({
    "RandomUniform", "RandomUniformInt", "RandomStandardNormal", "TruncatedNormal", "RandomGamma",
    "ParameterizedTruncatedNormal", "RandomPoisson", "RandomPoissonV2", "RandomShuffle", "RandomCrop",
    "Multinomial", "SampleDistortedBoundingBox", "SampleDistortedBoundingBoxV2", "StatefulUniform",
    "StatefulUniformInt", "StatefulUniformFullInt", "StatefulStandardNormal", "StatefulStandardNormalV2",
    "StatefulTruncatedNormal", "StatefulRandomBinomial", "RngReadAndSkip", "StatelessRandomGetKeyCounter",
    "UniformCandidateSampler", "LogUniformCandidateSampler", "LearnedUnigramCandidateSampler",
    "FixedUnigramCandidateSampler",
})  # fmt: skip
"""Ops whose result differs from run to run. Other `Stateless*` ops are functions of their seed."""

_SEEDED_PREFIXES = ("StatelessRandom", "StatelessTruncated", "StatelessMultinomial", "StatelessShuffle")
# Stateful, yet skipping one changes nothing for the others.
_ONLY_READ_STATE = VARIABLES | {"ReadVariableOp", "ResourceGather", "VariableShape", "_Arg"}


@per_definition
def has_side_effects(node: Node) -> bool:
    """Whether running the node may matter even if nothing reads its outputs."""
    signature = node.signature
    if signature is None or node.op in CALLBACKS or node.op in FILE_WRITERS:
        return True
    if signature.is_stateful:
        return node.op not in _ONLY_READ_STATE
    return any(argument.is_ref for argument in signature.inputs)


@per_definition
def why_impure(node: Node) -> str | None:
    """Why the node's outputs are not plain values that follow from its inputs alone; None if they are."""
    if node.signature is None:
        return "its op is unknown"
    if node.op in RANDOM or node.op.startswith(_SEEDED_PREFIXES):
        return "it is random"
    if node.op in FILE_READERS or node.op in FILE_WRITERS:
        return "it uses files"
    if node.signature.is_stateful or has_side_effects(node):
        return "it is stateful"
    for dtype in node.output_dtypes or ():
        if dtypes.is_ref(dtype) or dtype in (dtypes.RESOURCE, dtypes.VARIANT):
            return "its result is a reference, resource or variant"
    return None
