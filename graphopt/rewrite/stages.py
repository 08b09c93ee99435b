"""What a pass is, and the four lists of passes that make up a rewrite."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphopt.rewrite.options import Options
from graphopt.rewrite.rewriter import Rewriter


class Pass(NamedTuple):
    """One rewrite of one graph or function body."""

    name: str
    summary: str
    run: Callable[[Rewriter], None]
    """Plans edits on the Rewriter. The driver commits them, and then prunes."""
    when: Callable[[Options], object] = lambda _: True
    """Whether these options call for the pass."""
    reads_functions: bool = False
    """Whether a change inside some function may give it more to do elsewhere."""
    tolerates_faults: bool = False
    """Whether it may run while a malformed node remains. Such a node's edges mean nothing certain."""
    edits_protected: bool = False
    """Whether it may change protected nodes too, as an option that covers the whole graph does."""
    finds_names: bool = False
    """Whether it settles what the names in the options mean, and so runs before the interface is known."""
    mend: Callable[[Rewriter], None] | None = None
    """Runs before any pass if the loop frames are at fault, and may remove the fault."""
    bytes_withheld: Callable[[Rewriter], int] = lambda _: 0
    """A low estimate of what it would have added to a finished SavedModel, had it been free to copy."""


class Stages(NamedTuple):
    """The passes of a rewrite, in the order in which they run."""

    prepare: Sequence[Pass] = ()
    """Once, on the top-level graph. Nothing is pruned or protected until all of them have run."""
    simplify: Sequence[Pass] = ()
    """In turn, on the graph and each function, until none finds more."""
    lower: Sequence[Pass] = ()
    """Once. What they make, but for Consts, is protected while `simplify` runs again, so it stays."""
    finish: Sequence[Pass] = ()
    """Once, last."""
