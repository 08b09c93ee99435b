"""Telling which signatures a graph was frozen from, when only the names of its nodes show it."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from graphopt.analysis.keys import (
    DEFAULT_SIGNATURE,
    keys_of,
    legal_name,
    node_names,
    quoted,
    signatures_of,
)
from graphopt.errors import InvalidArgumentError
from graphopt.ir.container import ServingSignature
from graphopt.ir.graph import Graph
from graphopt.ir.node import TensorRef
from graphopt.ops.traits import VARIABLES
from graphopt.rewrite.request import likely_signatures


def signatures_by_node_names(
    a: Graph, b: Graph, outputs: Collection[str], inputs: Collection[str], *, may_choose: bool
) -> dict[str, ServingSignature]:
    """Those of `a` that `b` serves, with the tensors of `b`. Empty if `b` goes by the names in `a`."""
    signatures = signatures_of(a)
    if not signatures or not (_has_keys_for_names(a, b) or (not outputs and _is_frozen_part(a, b))):
        return {}
    if outputs or not may_choose or len(signatures) == 1:
        return _found_in(b, a, likely_signatures(a, outputs, inputs))
    groups = [list(signatures), *([name] for name in signatures)]
    fits = [(fit, group) for group in groups if (fit := _fit(a, b, group))]
    best_fit = max((fit for fit, _ in fits), default=None)
    best = [group for fit, group in fits if fit == best_fit]
    if best and DEFAULT_SIGNATURE not in best[0] and len(best[0]) == 1:
        rivals = [name for [name] in best if signatures[name] != signatures[best[0][0]]]
        if rivals:
            raise InvalidArgumentError(
                f"The second graph's nodes fit the keys of each of {quoted([*best[0], *rivals])}. "
                "Say which it was made from with --signature."
            )
    return _found_in(b, a, best[0] if best else likely_signatures(a, (), ()))


def _has_keys_for_names(a: Graph, b: Graph) -> bool:
    names = [(legal_name(key.name), key.tensor.node) for key in keys_of(signatures_of(a))]
    return has_ambiguous_keys(a, b) or any(
        name in b and (name not in a or node not in b) for name, node in names
    )


def has_ambiguous_keys(a: Graph, b: Graph) -> bool:
    """Whether a node of `b` has the name of a key, which in `a` is also the name of another key's node."""
    keys = [] if signatures_of(b) else keys_of(signatures_of(a))
    nodes = {key.tensor.node for key in keys}
    return any(
        name in b and name in nodes and name != key.tensor.node for key, name in node_names(keys).items()
    )


def may_keep_node_names(a: Graph, b: Graph) -> bool:
    """Freezing names nodes after keys. Without variables that have gone, nothing shows that it took place."""
    had, has = (any(node.op in VARIABLES for node in graph) for graph in (a, b))
    return has or not had


def _is_frozen_part(a: Graph, b: Graph) -> bool:
    """Keys may be the names that the nodes had anyway. Then only what has gone shows the freezing."""
    return not may_keep_node_names(a, b) and any(
        key.is_output and key.tensor.node not in b for key in keys_of(signatures_of(a))
    )


def _fit(a: Graph, b: Graph, chosen: Iterable[str]) -> tuple[bool, int] | None:
    """Whether `b` has a node for each input, and how many keys it has. None if it lacks one for an output."""
    keys = keys_of(signatures_of(a, chosen))
    names = {key: name for key, name in node_names(keys).items() if name in b}
    if any(key.is_output and key not in names for key in keys):
        return None
    return all(key in names or key.tensor.node in b for key in keys), len(set(names.values()))


def _found_in(b: Graph, a: Graph, chosen: Iterable[str]) -> dict[str, ServingSignature]:
    signatures = signatures_of(a, chosen)
    names = node_names(keys := keys_of(signatures))
    found = {name: (dict[str, TensorRef](), dict[str, TensorRef]()) for name in signatures}
    for key in keys:
        tensor = TensorRef(names[key]) if names.get(key) in b else key.tensor
        if tensor.node in b:
            found[key.signature][key.is_output][key.name] = tensor
    return {name: ServingSignature(*tensors) for name, tensors in found.items()}
