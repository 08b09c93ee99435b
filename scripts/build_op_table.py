"""Write the op signatures and CPU kernel types of the installed TensorFlow into graphopt/schema.

Usage: python scripts/build_op_table.py [FOLDER]
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

from tensorflow.core.framework import op_def_pb2
from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.framework import kernels, op_def_registry

ROOT = Path(__file__).resolve().parent.parent

Constraints = dict[str, list[int]]  # type attr -> the DataType numbers that a kernel accepts


def registered_ops() -> op_def_pb2.OpList:
    """Every op, internal ones included, in name order and without prose."""
    registry = op_def_pb2.OpList.FromString(
        pywrap_tf_session.TF_GetBuffer(pywrap_tf_session.TF_GetAllOpList())
    )
    for op in registry.op:
        op.ClearField("summary")
        for part in (op, *op.input_arg, *op.output_arg, *op.attr):
            part.ClearField("description")
        if op.HasField("deprecation"):
            op.deprecation.ClearField("explanation")
    return op_def_pb2.OpList(op=sorted(registry.op, key=lambda op: op.name))


def cpu_kernels() -> dict[str, list[Constraints]]:
    by_op = defaultdict(list)
    for kernel in kernels.get_all_registered_kernels().kernel:
        if kernel.device_type in ("CPU", "DEFAULT") and not kernel.label:
            types = {each.name: sorted(each.allowed_values.list.type) for each in kernel.constraint}
            allowed = {name: each for name, each in types.items() if each}  # others constrain a string attr
            op = op_def_registry.get(kernel.op)
            # A kernel that constrains an attr which its op lacks, as TopK's does, is never chosen.
            if op is None or allowed.keys() <= {attr.name for attr in op.attr}:
                by_op[kernel.op].append(dict(sorted(allowed.items())))
    return {op: merge(by_op[op]) for op in sorted(by_op)}


def merge(alternatives: list[Constraints]) -> list[Constraints]:
    """Join the kernels that differ in one attr only, which accepts exactly the same combinations."""
    if {} in alternatives:
        return [{}]
    for attr in sorted({attr for constraints in alternatives for attr in constraints}):
        joined: dict[str, Constraints] = {}
        for constraints in alternatives:
            others = json.dumps(constraints | {attr: attr in constraints}, sort_keys=True)
            first = joined.setdefault(others, constraints)
            if attr in constraints:
                first[attr] = sorted({*first[attr], *constraints[attr]})
        alternatives = list(joined.values())
    return sorted(alternatives, key=lambda constraints: list(constraints.items()))


def main(folder: Path) -> None:
    (folder / "ops.binpb").write_bytes(registered_ops().SerializeToString(deterministic=True))
    lines = [f'"{op}": {json.dumps(each, separators=(",", ":"))}' for op, each in cpu_kernels().items()]
    (folder / "cpu_kernels.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else ROOT / "graphopt" / "schema")
