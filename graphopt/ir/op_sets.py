"""Families of ops that more than one layer asks about. Those of control flow are in `control_flow`."""

REF_VARIABLES = frozenset({"Variable", "VariableV2"})
REGISTERED_VARIABLES = REF_VARIABLES | {"VarHandleOp"}
VARIABLES = REGISTERED_VARIABLES | {"AutoReloadVariable"}  # which has no signature in the op table

SAVES = frozenset({"Save", "SaveV2", "SaveSlices", "MergeV2Checkpoints"})
RESTORES = frozenset({"Restore", "RestoreV2", "RestoreSlice"})

TABLE_INITIALIZERS = frozenset({
    "InitializeTable", "InitializeTableV2", "InitializeTableFromTextFile", "InitializeTableFromTextFileV2",
    "InitializeTableFromDataset", "LookupTableImport", "LookupTableImportV2",
})  # fmt: skip

FUSED_BATCH_NORMS = frozenset({"FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"})
