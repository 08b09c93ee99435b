"""Turn each variable that the outputs only read into a Const of its value.

    before:  y = MatMul(x, ReadVariableOp(VarHandleOp))
    after:   y = MatMul(x, Identity(Const))
    stays:   a variable that --keep names, or that a needed node writes

It runs again among the simplifying passes, which may remove a writer along with a dead branch.
"""

from __future__ import annotations

from functools import reduce

from graphopt import progress
from graphopt.analysis.handles import Group, Handles
from graphopt.analysis.origins import Site
from graphopt.analysis.variables import Resource, resource_of, variable_type
from graphopt.errors import InvalidArgumentError, some_names
from graphopt.ir import dtypes, wire
from graphopt.ir.builder import NodeBuilder, make_const, make_identity, make_large_const
from graphopt.ir.node import Node, TensorRef
from graphopt.ir.shapes import Shape, common_shape
from graphopt.ops.traits import VARIABLES
from graphopt.passes.prepare.freezing.retyping import ValueType, retype
from graphopt.passes.prepare.freezing.start import Start
from graphopt.rewrite.rewriter import Rewriter
from graphopt.rewrite.stages import Pass


def is_kept(rw: Rewriter, group: Group) -> bool:
    """Whether the group's variables stay because the user asked. Only a container can hold their values."""
    return rw.options.keep_container and any(rw.job.is_kept(node.name) for node in group.variables)


def _run(rw: Rewriter) -> None:
    graph = rw.graph
    if not rw.is_top_level or not any(node.op in VARIABLES for node in graph):
        return
    start, handles = rw.job.shared(Start), Handles(graph, graph.ancestors(rw.interface.roots))
    groups = [group for group in handles.groups() if _can_freeze(group) and not is_kept(rw, group)]
    distinct = {resource_of(node): node for group in groups for node in reversed(group.variables)}
    sizes, frozen = {node.name: start.size(node) for node in distinct.values()}, rw.job.frozen
    assert frozen is not None
    total = frozen.nbytes + sum(sizes.values())
    _check_size(total, sizes)
    progress.measure(total, progress.BYTES, lambda: frozen.nbytes)
    constants: dict[Resource, tuple[Node, Shape]] = {
        key: _constant(rw, node) for key, node in distinct.items()
    }
    values = {}
    for group in groups:
        shapes = [constants[resource_of(node)][1] for node in group.variables]
        values[group] = ValueType(variable_type(group.variables[0])[0], reduce(common_shape, shapes))
    retype(rw, handles, values)
    for group, value in values.items():
        for node in group.variables:
            const = constants[resource_of(node)][0]
            is_alias = const.name != node.name
            rw.put(make_identity(node.name, TensorRef(const.name), value.dtype) if is_alias else const)
    if groups and rw.job.rewriters:  # the call graph is in use by now
        rw.job.refresh_calls()


def _can_freeze(group: Group) -> bool:
    types = group.read_as | {variable_type(node)[0] for node in group.variables}
    return bool(group.variables) and group.obstacle is None and len(types) == 1


def _check_size(total: int, sizes: dict[str, int]) -> None:
    if total > wire.MAX_BYTES:
        largest = sorted(sizes, key=lambda name: (-sizes[name], name))
        raise InvalidArgumentError(
            f"The variables take {total / 2**30:.2f} GiB, and a graph file cannot pass 2 GiB, protobuf's "
            f"limit. Write a SavedModel, and leave the largest as variables with --keep: "
            f"{some_names(largest, 3)}."
        )


def _constant(rw: Rewriter, variable: Node) -> tuple[Node, Shape]:
    start, frozen = rw.job.shared(Start), rw.job.frozen
    if asset := start.asset_in(Site(variable, rw.graph)):
        start.assets[variable.name] = asset
        return asset_path(variable.name), ()
    assert frozen is not None
    frozen.variables.append(variable.name)
    dtype = variable_type(variable)[0]
    if found := start.left_in_file(variable):
        shape, payload = found
        frozen.nbytes += len(payload)
        return make_large_const(variable.name, dtype, shape, payload, variable.control_inputs), shape
    value = start.value(variable)
    frozen.nbytes += sum(map(len, value.flat)) if dtype == dtypes.STRING else value.nbytes
    # Some runtimes read only constants that have every element stored.
    const = make_const(variable.name, value, dtype, control_inputs=variable.control_inputs, may_splat=False)
    return const, value.shape


def asset_path(name: str) -> Node:
    """What stands for the path of an asset until its readers are gone. No pass takes it for a constant."""
    return NodeBuilder(name, "Placeholder").attr("dtype", dtypes.STRING).attr("shape", ()).build()


PASS = Pass(
    "freeze",
    "Turn variables into constants.",
    _run,
    when=lambda options: options.freeze,
    reads_functions=True,
    edits_protected=True,
)
