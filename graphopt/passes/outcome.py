"""What a rewrite did."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from graphopt.ir.changes import Change
from graphopt.passes.base import Fold, Skip


@dataclass(frozen=True)
class Report:
    """The result of `fold` or `optimize`. Counts include the nodes of function bodies."""

    inputs: tuple[str, ...]
    """The tensors that the rewritten graph is fed through."""
    outputs: tuple[str, ...]
    outputs_from: str
    """`option`, `signatures` or `unconsumed nodes`."""
    pinned: tuple[str, ...]
    """The inputs that were given a value and are gone."""
    ops_before: Mapping[str, int]
    ops_after: Mapping[str, int]
    folds: tuple[Fold, ...]
    skips: tuple[Skip, ...]
    notes: tuple[str, ...]
    changes: tuple[Change, ...]
    """The graph's change log over the rewrite. Each entry names the pass that made it."""

    @property
    def nodes_before(self) -> int:
        """How many nodes the graph had."""
        return sum(self.ops_before.values())

    @property
    def nodes_after(self) -> int:
        """How many nodes it has now."""
        return sum(self.ops_after.values())

    @property
    def modified(self) -> bool:
        """Whether anything changed, node order aside."""
        return bool(self.changes)
