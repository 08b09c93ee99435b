"""What a rewrite did."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from graphopt.analysis.interface import find_inputs, placeholders
from graphopt.analysis.values.constants import WORK_LIMIT_REACHED
from graphopt.errors import Diagnostic, some_names
from graphopt.ir.changes import Change, ContainerChanged
from graphopt.ir.function import count_ops
from graphopt.ir.graph import Graph
from graphopt.ir.node import TensorRef

if TYPE_CHECKING:
    from graphopt.rewrite.job import Job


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
class Frozen:
    """What freezing did."""

    variables: list[str] = field(default_factory=list)
    """The variables that became constants."""
    nbytes: int = 0
    """The size of their values."""
    kept: list[str] = field(default_factory=list)
    """The variables that `keep` left as they are."""
    initializer: str | None = None
    """The node that fills the lookup tables. Run it once before the outputs."""


class Rebatched(NamedTuple):
    """What `batch_size` did. Each size is a number or `dynamic`."""

    before: int | str
    after: int | str
    inputs: tuple[str, ...]
    """Those whose first axis is the batch."""
    outputs: Mapping[str, int]
    """Those that have the batch, each with the axis along which the examples' results follow one another."""


class Weight(NamedTuple):
    """A Const that is now stored compactly."""

    node: str
    function: str | None
    bytes_before: int
    bytes_after: int
    error: float
    """The root mean square of the change to its values, as a share of that of the values."""


class Compressed(NamedTuple):
    """What `weights` did."""

    form: str
    tensors: tuple[Weight, ...]
    """The largest error first."""

    @property
    def bytes_before(self) -> int:
        """The size that these tensors had."""
        return sum(tensor.bytes_before for tensor in self.tensors)

    @property
    def bytes_after(self) -> int:
        """Their size now, scales included."""
        return sum(tensor.bytes_after for tensor in self.tensors)


@dataclass
class Record:
    """What the passes have to say about one graph or function body."""

    earlier_links: list[tuple[str, str]]
    """Colocation before any pass ran: a node that has gone may have held a group together."""
    skips: dict[str, dict[str, Skip]] = field(default_factory=dict)
    """By pass and node, from the latest run of each pass."""
    folds: dict[str, Fold] = field(default_factory=dict)
    """By the name of the Const."""
    renamed: dict[str, str] = field(default_factory=dict)
    """What the name generator called each new Const, by its old name."""
    notes: dict[str, None] = field(default_factory=dict)
    blockers: dict[str | None, Diagnostic] = field(default_factory=dict)
    """What keeps the graph from its target, by node."""
    rounding: dict[str, None] = field(default_factory=dict)
    """The passes whose edits may change the last bits of a result."""
    is_pass_done: bool = False

    def start_pass(self, name: str) -> None:
        """Drop what the pass said about an earlier state of the graph."""
        self.skips.pop(name, None)
        self.is_pass_done = False

    def drop_skips(self, reasons: Collection[str]) -> None:
        """Forget the nodes that were left alone for one of these reasons."""
        for name, by_node in self.skips.items():
            self.skips[name] = {node: skip for node, skip in by_node.items() if skip.reason not in reasons}

    def all_skips(self) -> list[Skip]:
        """Those of every pass, sorted."""
        return sorted({skip for by_node in self.skips.values() for skip in by_node.values()})

    def close(self, graph: Graph) -> None:
        """Drop what was said about nodes that have since gone or changed their op."""
        nodes = graph.nodes

        def has_op(name: str, op: str) -> bool:
            return name in nodes and nodes[name].op == op

        self.folds = {name: fold for name, fold in self.folds.items() if has_op(name, "Const")}
        for name, by_node in self.skips.items():
            self.skips[name] = {node: skip for node, skip in by_node.items() if has_op(node, skip.op)}
        if any(skip.reason == WORK_LIMIT_REACHED for skip in self.all_skips()):
            self.notes["The limit on total folding work was reached, so another run may fold more."] = None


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
    """Each node that was added, changed or removed, and each removed function, with the pass that did it."""
    container_changed: bool = False
    """Whether the signatures, or anything else around the graph, changed."""
    frozen: Frozen | None = None
    """None unless the graph was frozen."""
    blockers: tuple[Diagnostic, ...] = ()
    """The nodes that the `target` will still not take, each with its remedy."""
    rounding: tuple[str, ...] = ()
    """The passes that rearranged arithmetic, so that the last bits of a result may differ."""
    weights: Compressed | None = None
    """None unless `weights` was asked for."""
    batch: Rebatched | None = None
    """None unless `batch_size` was asked for."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """The new names that `rename` gave, by the old ones."""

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
        return bool(self.changes) or self.container_changed


def make_report(job: Job) -> Report:
    """The report of a rewrite that has finished."""
    graph, interface = job.graph, job.rewriters[None].interface
    records = [rw.record for rw in job.bodies()]
    outputs = [tensor for tensor in interface.outputs.tensors if tensor.node in graph]
    fed = interface.fed.difference(graph.container.fed_tensors if graph.container else ())
    is_pruned_to_outputs = not fed and interface.roots == {tensor.node for tensor in outputs}
    log = graph.changes_since(job.first_revision)
    worst_first = tuple(sorted(job.weights, key=lambda weight: -weight.error))
    return Report(
        inputs=tuple(
            map(str, placeholders(graph) if is_pruned_to_outputs else find_inputs(graph, outputs, fed))
        ),
        outputs=tuple(ref.node if graph[ref.node].output_dtypes == () else str(ref) for ref in outputs),
        outputs_from=interface.outputs.source,
        pinned=tuple(map(str, interface.pinned)),
        ops_before=job.ops_before,
        ops_after=count_ops(graph),
        folds=tuple(fold for record in records for fold in sorted(record.folds.values())),
        skips=tuple(skip for record in records for skip in record.all_skips()),
        notes=tuple(dict.fromkeys(note for record in records for note in record.notes)),
        changes=tuple([each for each in log if type(each) is Change]),
        container_changed=ContainerChanged in map(type, log),
        frozen=job.frozen,
        batch=job.batch,
        renamed=dict(job.options.rename),
        blockers=tuple(found for record in records for found in record.blockers.values()),
        rounding=tuple(dict.fromkeys(name for record in records for name in record.rounding)),
        weights=Compressed(job.options.weights, worst_first) if job.options.weights else None,
    )


def listed(names: Collection[str | TensorRef]) -> str:
    """A few names, for a note."""
    return some_names(sorted(map(str, names)), quote="'{}'".format)
