"""Naming the Consts that folding made."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

from graphopt.errors import InvalidArgumentError
from graphopt.ir.changes import Patch
from graphopt.ir.node import Node, TensorRef
from graphopt.passes.base import Scope

NAME = "names"


@dataclass(frozen=True)
class FoldedTensor:
    """What a name generator is asked to name."""

    name: str
    """The node that was folded."""
    port: int
    """Which of its outputs this is."""
    index: int
    """A count from 0 over the whole run, in name order."""
    const: Node
    """The new Const, under the name that `keep` gives it."""


NameGenerator = Callable[[FoldedTensor], str]


def _keep(folded: FoldedTensor) -> str:
    return folded.const.name


def _counter(folded: FoldedTensor) -> str:
    return f"{folded.name}/_{folded.index}__cf__{folded.index}"


def _hash(folded: FoldedTensor) -> str:
    return "const_" + hashlib.sha256(folded.const.attr_bytes("value") or b"").hexdigest()[:16]


_BUILT_IN: dict[str, NameGenerator] = {"keep": _keep, "counter": _counter, "hash": _hash}


def resolve_generator(generator: str | NameGenerator) -> NameGenerator:
    """A built-in generator by name, or the callable itself."""
    if callable(generator):
        return generator
    if generator not in _BUILT_IN:
        raise InvalidArgumentError(
            f"There is no name generator '{generator}'; use keep, counter, hash or module:function."
        )
    return _BUILT_IN[generator]


def rename_folded(scope: Scope, generator: NameGenerator, first_index: int) -> dict[str, str]:
    """Rename the new Consts that are free to be renamed, and return the new name of each by its old one.

    It runs once, last, so that names do not depend on how many rounds folding took.
    """
    graph, patch = scope.graph, Patch()
    renamed: dict[str, str] = {}
    folds = sorted(fold for name, fold in scope.folds.items() if scope.is_removable(name))
    for index, fold in enumerate(folds if generator is not _keep else (), first_index):
        const = graph[fold.const]
        wanted = generator(FoldedTensor(fold.node, fold.port, index, const))
        if not isinstance(wanted, str):
            raise InvalidArgumentError(
                f"The name generator gave {wanted!r} for '{fold.node}'; it must give a string."
            )
        name = renamed[const.name] = (
            wanted if wanted == const.name else graph.unique_name(wanted, patch.nodes)
        )
        if name != const.name:
            patch.put(const.rewired(name=name))
            patch.remove(const.name)
            patch.forward(TensorRef(const.name), TensorRef(name))
            patch.forward_control(const.name, [name])
    graph.apply(patch, NAME)
    scope.folds = {
        renamed.get(name, name): f._replace(const=renamed.get(name, name)) for name, f in scope.folds.items()
    }
    return renamed
