"""Op signatures, from the table that `make op-table` generates and from function libraries."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from graphopt.schema import pb

_HERE = Path(__file__).parent


class Argument(NamedTuple):
    """An input or output of an op. It is a list of tensors if `number_attr` or `type_list_attr` is set."""

    name: str
    dtype: int
    type_attr: str
    number_attr: str
    type_list_attr: str
    is_ref: bool


class Signature:
    """An OpDef in a form that is quick to read.

    Any Node leads here and nodes share it, so only the functions of this module hand out its messages.
    """

    def __init__(self, op_def: pb.OpDef) -> None:
        self.name = op_def.name
        self.is_stateful = op_def.is_stateful
        self.removed_in = op_def.deprecation.version  # 0 for an op that is still there
        self.inputs = tuple(map(_argument, op_def.input_arg))
        self.outputs = tuple(map(_argument, op_def.output_arg))
        self._attrs = {attr.name: attr for attr in op_def.attr}
        self.takes_functions = any(attr.type in ("func", "list(func)") for attr in op_def.attr)
        self._defaults = {a.name: a.default_value for a in op_def.attr if a.HasField("default_value")}

    def is_removed_in(self, producer: int) -> bool:
        """Whether TensorFlow refuses the op in a graph of this version."""
        return 0 < self.removed_in <= producer


def declared_attrs(signature: Signature) -> Mapping[str, pb.OpDef.AttrDef]:
    """The op's attrs by name, not copied."""
    return signature._attrs


def attr_defaults(signature: Signature) -> Mapping[str, pb.AttrValue]:
    """The default of each attr that has one, not copied."""
    return signature._defaults


def _argument(arg: pb.OpDef.ArgDef) -> Argument:
    return Argument(arg.name, arg.type, arg.type_attr, arg.number_attr, arg.type_list_attr, arg.is_ref)


@cache
def _op_defs() -> dict[str, pb.OpDef]:
    return {op.name: op for op in pb.OpList.FromString((_HERE / "ops.binpb").read_bytes()).op}


@cache
def _cpu_kernels() -> dict[str, list[dict[str, list[int]]]]:
    table: dict[str, list[dict[str, list[int]]]] = json.loads((_HERE / "cpu_kernels.json").read_bytes())
    return table


def registered_ops() -> Collection[str]:
    """The name of every op that TensorFlow knows."""
    return _op_defs().keys()


@cache
def op_signature(op: str) -> Signature | None:
    """The signature of a registered op; None for a custom op or a function."""
    op_def = _op_defs().get(op)
    return None if op_def is None else Signature(op_def)


def has_cpu_kernel(op: str, attr: Callable[[str], int | tuple[int, ...]]) -> bool:
    """Whether TensorFlow can run `op` on a CPU with the type attrs that `attr` returns."""
    for kernel in _cpu_kernels().get(op, ()):
        for name, allowed in kernel.items():
            value = attr(name)
            if not (value in allowed if isinstance(value, int) else set(value).issubset(allowed)):
                break
        else:
            return True
    return False
