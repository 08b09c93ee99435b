"""What every pass is given, and what it leaves for the report."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from graphopt.analysis.aliasing import overwritten_values
from graphopt.analysis.inference import Inference, infer
from graphopt.analysis.limits import Limits, Work
from graphopt.ir.changes import Patch
from graphopt.ir.graph import Graph
from graphopt.ir.node import Node, TensorRef
from graphopt.ops.effects import has_side_effects
from graphopt.passes.library import Library

_OVERWRITTEN = "an in-place op writes into its result"


class Skip(NamedTuple):
    """A node that a pass left alone. `reason` reads well after "left alone: " and holds no node name."""

    node: str
    op: str
    reason: str
    function: str | None = None


class Fold(NamedTuple):
    """Output `port` of `node` became the Const `const`."""

    node: str
    op: str
    port: int
    const: str
    replaced: tuple[str, ...]
    """The nodes upstream that were computed on the way. One that serves several folds is listed once."""
    function: str | None = None


@dataclass
class Scope:
    """One graph or function body under rewrite."""

    graph: Graph
    roots: frozenset[str]
    """Nodes that must stay. Each keeps its name, and the dtype and value of each output."""
    outputs: frozenset[TensorRef] = frozenset()
    """The tensors that the user or a signature named. It is an error for one to be dead."""
    fed: frozenset[TensorRef] = frozenset()
    """Tensors that a caller may feed. Their values are unknown, and their readers must stay theirs."""
    inferred: frozenset[str] = frozenset()
    """The roots that are outputs only because nothing reads them. One that is dead code may go."""
    frozen: dict[str, str] = field(default_factory=dict)
    """Nodes to leave alone but for rewiring inputs, and why: kept, skipped, vetoed, fed or malformed."""
    malformed: frozenset[str] = frozenset()
    """The frozen nodes that do not fit their signature. They are tolerated in case they turn out dead."""
    limits: Limits = field(default_factory=Limits)
    work: Work = field(default_factory=Work)
    """Shared by every scope of a rewrite, so that neither rounds nor functions multiply the limit."""
    library: Library = field(kw_only=True)
    is_differentiable: bool = False
    """Whether TensorFlow may yet take gradients of it, as of the functions of a SavedModel's objects."""

    earlier_links: list[tuple[str, str]] = field(default_factory=list)
    """Colocation before any pass ran: a node that has gone may have held a group together."""
    skips: dict[tuple[str, str], Skip] = field(default_factory=dict)
    folds: dict[str, Fold] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)
    pruned_at: int | None = None
    """The revision at which nothing was left to prune."""
    _inference: tuple[int, Inference] | None = None

    def is_removable(self, name: str) -> bool:
        """Whether a pass may take this node out of the graph once its readers are served otherwise."""
        return name not in self.roots and name not in self.frozen

    def sinks(self) -> set[str]:
        """What pruning keeps: the roots, and in a function every side effect, since a call runs them all."""
        if self.graph.function_name is None:
            return set(self.roots)
        return {node.name for node in self.graph if has_side_effects(node)} | self.roots

    def inference(self) -> Inference:
        """Shapes and values in the graph as it is now, computed once per revision."""
        if self._inference is None or self._inference[0] != self.graph.revision:
            self.forget_inference()
            found = infer(
                self.graph,
                fed=self.fed,
                opaque=self.malformed,
                frozen=dict.fromkeys(overwritten_values(self.graph), _OVERWRITTEN) | self.frozen,
                limits=self.limits,
                work=self.work,
            )
            self._inference = self.graph.revision, found
        return self._inference[1]

    def forget_inference(self) -> None:
        """Free the values that it holds."""
        self._inference = None

    def skip(self, node: Node, reason: str, by: str) -> None:
        """Record why the pass named `by` left a node alone. It is reported if the node survives."""
        self.skips[by, node.name] = Skip(node.name, node.op, reason, self.graph.function_name)

    def forget_skips(self, by: str) -> None:
        """Drop the reasons that the pass named `by` gave for an earlier state of the graph."""
        self.skips = {key: skip for key, skip in self.skips.items() if key[0] != by}

    def note(self, text: str) -> None:
        """Tell the user something, in whole sentences, once."""
        self.notes[text] = None


class Pass(NamedTuple):
    """One rewrite. It reads the scope and returns a patch; the pipeline applies that, then prunes."""

    name: str
    summary: str
    plan: Callable[[Scope], Patch | Iterable[Patch]]
    """A generator may yield several patches; each is applied before it resumes."""
    reads_library: bool = False
    """Whether a change to some function may give it more to do elsewhere."""
