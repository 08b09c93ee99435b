"""The report of `fold` and `optimize`."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from graphopt.report.document import (
    Code,
    Document,
    Item,
    Line,
    Listing,
    Names,
    Table,
    first,
    located,
    op_changes,
)
from graphopt.report.formats import Format, op_records, render, render_json
from graphopt.report.weights import output_errors, weights_record, weights_row, worst_weights
from graphopt.report.wording import count, size, trend
from graphopt.targets.catalog import find_target

if TYPE_CHECKING:
    from graphopt.errors import Diagnostic
    from graphopt.ir.changes import Change
    from graphopt.rewrite.outcome import Fold, Frozen, Report, Skip
    from graphopt.targets.target import Target
    from graphopt.verification.outcome import Verification

# Rows of each part that, together, make one screen.
_OPS, _FOLDS, _REASONS, _NOTES = 5, 3, 4, 6
_ACTIONS = ("removed", "added", "changed")


def render_rewrite(
    report: Report,
    *,
    form: Format,
    source: str,
    target: str | None,
    bytes_before: int,
    bytes_after: int,
    notes: Sequence[str] = (),
    runtime: str | None = None,
    verification: Verification | None = None,
    scale_tolerance: float | None = None,
    verbose: bool = False,
    color: bool = False,
    width: int = 100,
) -> str:
    """The report, with a final newline. `target` is None if nothing was written.

    `runtime` is what `--target` named.
    """
    goal = None if runtime is None else find_target(runtime)
    notes = list(dict.fromkeys([*notes, *report.notes]))
    if form == "json":
        return render_json(
            {
                "source": source,
                "target": target,
                "modified": report.modified,
                "inputs": report.inputs,
                "outputs": report.outputs,
                "outputs_from": report.outputs_from,
                "pinned": report.pinned,
                **_frozen_record(report.frozen),
                **({"batch_size": report.batch._asdict()} if report.batch else {}),
                **weights_record(report.weights, verification, scale_tolerance),
                **_runtime_record(report, goal),
                "nodes": {"before": report.nodes_before, "after": report.nodes_after},
                "bytes": {"before": bytes_before, "after": bytes_after},
                "ops": op_records(report.ops_before, report.ops_after),
                "passes": [{"name": name, **counts} for name, counts in _tally(report.changes).items()],
                "folds": [fold._asdict() for fold in report.folds],
                "skips": [skip._asdict() for skip in report.skips],
                "changes": [_change_record(change) for change in report.changes],
                "renamed": report.renamed,
                "rounding": report.rounding,
                "notes": notes,
            }
        )
    title: Line = (
        (Code(source), " (nothing written)") if target is None else (Code(source), " -> ", Code(target))
    )
    blocks: list[Table | Listing] = [
        _overview(report, bytes_before, bytes_after, goal),
        op_changes(report.ops_before, report.ops_after, None if verbose else _OPS),
        _passes(report.changes),
        _folds(report.folds, verbose),
        worst_weights(report.weights, verbose),
        output_errors(verification if report.weights else None, scale_tolerance),
        _skips(report.skips) if verbose else _reasons(report.skips),
        _changes(report.changes if verbose else ()),
        Listing("Notes", *first((Item([note]) for note in notes), len(notes), None if verbose else _NOTES)),
        _blockers(report.blockers, verbose),
    ]
    return render(Document(title, blocks, verbose), form, color=color, width=width)


def _overview(report: Report, bytes_before: int, bytes_after: int, goal: Target | None) -> Table:
    before, after = report.nodes_before, report.nodes_after
    chosen = "" if report.outputs_from == "option" else f" ({report.outputs_from})"
    rows: list[Line] = [("Inputs", Names(report.inputs) if report.inputs else "none")]
    if report.pinned:
        rows.append(("Pinned", Names(report.pinned)))
    rows += [
        (f"Outputs{chosen}", Names(report.outputs) if report.outputs else "none"),
        (
            "Nodes",
            f"{before:,} -> {after:,} ({trend(before, after)})"
            if report.modified
            else f"{before:,} (nothing to change)",
        ),
        ("Size", f"{size(bytes_before)} -> {size(bytes_after)} ({trend(bytes_before, bytes_after)})"),
    ]
    if report.batch:
        rows.append(("Batch size", f"{report.batch.before} -> {report.batch.after}"))
    if frozen := report.frozen:
        rows.append(("Frozen", f"{count(len(frozen.variables), 'variable')}, {size(frozen.nbytes)}"))
        if frozen.kept:
            rows.append(("Still variables", Names(frozen.kept)))
        if frozen.initializer:
            rows.append(("Run once first", Names([frozen.initializer])))
    if report.weights:
        rows.append(weights_row(report.weights))
    if report.renamed:
        rows.append(("Renamed", Names([f"{old} -> {new}" for old, new in report.renamed.items()])))
    if report.rounding:
        rows.append(("Rounding changed by", ", ".join(report.rounding)))
    if goal:
        verdict = f"blocked by {count(len(report.blockers), 'node')}" if report.blockers else "ready"
        rows.append(("Target", f"{goal.runtime}: {verdict}"))
    return Table("", (), rows)


def _runtime_record(report: Report, goal: Target | None) -> dict[str, object]:
    if goal is None:
        return {}
    fields = ("code", "name", "node", "function", "related", "message", "remedy")
    blockers = [{name: getattr(found, name) for name in fields} for found in report.blockers]
    return {"runtime": {"name": goal.name, "version": goal.runtime, "blockers": blockers}}


def _blockers(blockers: Sequence[Diagnostic], verbose: bool) -> Listing:
    """Nodes that block for one reason share an item, and no reason is left out."""
    alike: defaultdict[object, list[Diagnostic]] = defaultdict(list)
    for found in blockers:
        alike[found if verbose else (found.code, found.message, found.remedy)].append(found)
    items = []
    for found, *others in alike.values():
        subject = "The graph" if found.node is None else Code(located(found.node, found.function))
        names = [located(other.node or "", other.function) for other in others]
        likewise: Line = (" Likewise ", Names(names), ".") if others else ()
        items.append(Item([subject, f" {found.message} [{found.code}]. {found.remedy or ''}", *likewise]))
    return Listing("Still blocking", items, 0)


def _frozen_record(frozen: Frozen | None) -> dict[str, object]:
    if frozen is None:
        return {}
    values = {"variables": frozen.variables, "bytes": frozen.nbytes}
    return {"frozen": {**values, "kept": frozen.kept, "initializer": frozen.initializer}}


def _action(change: Change) -> str:
    if change.after is None:
        return "removed" if change.before is not None else "removed_function"
    return "added" if change.before is None else "changed"


def _tally(changes: Iterable[Change]) -> dict[str, dict[str, int]]:
    """How many edits of each kind each pass made, in the order that the passes first made one."""
    passes: dict[str, dict[str, int]] = {}
    for (cause, action), edits in Counter([(each.cause, _action(each)) for each in changes]).items():
        counts = passes.setdefault(cause, dict.fromkeys((*_ACTIONS, "removed_functions"), 0))
        counts[action if action in _ACTIONS else "removed_functions"] = edits
    return passes


def _passes(changes: Iterable[Change]) -> Table:
    passes = _tally(changes)
    keys = list(_ACTIONS)
    if any(counts["removed_functions"] for counts in passes.values()):
        keys.append("removed_functions")
    columns = ["Pass", *(key.replace("_", " ").capitalize() for key in keys)]
    rows = [(name, *(f"{counts[key]:,}" for key in keys)) for name, counts in passes.items()]
    return Table("", columns, rows, numeric=range(1, len(columns)))


def _folds(folds: Sequence[Fold], verbose: bool) -> Table:
    if not verbose:
        folds = sorted(folds, key=lambda fold: -len(fold.replaced))
    rows, omitted = first(folds, len(folds), None if verbose else _FOLDS)
    return Table(
        f"Folded into {count(len(folds), 'constant')}",
        ("Const", "Was", "Computed from"),
        [
            (Code(located(fold.const, fold.function)), Code(_origin(fold)), Names(fold.replaced))
            for fold in rows
        ],
        omitted,
    )


def _origin(fold: Fold) -> str:
    if fold.const == fold.node:
        return fold.op
    return f"{fold.op} {fold.node}:{fold.port}"


def _reasons(skips: Sequence[Skip]) -> Table:
    nodes: defaultdict[str, list[str]] = defaultdict(list)
    for skip in skips:
        nodes[skip.reason].append(located(skip.node, skip.function))
    reasons = sorted(nodes, key=lambda reason: (-len(nodes[reason]), reason))
    rows = ((f"{len(nodes[reason]):,}", reason, Names(nodes[reason])) for reason in reasons)
    return Table("Left alone", ("Count", "Why", "Nodes"), *first(rows, len(reasons), _REASONS), numeric=(0,))


def _skips(skips: Sequence[Skip]) -> Table:
    rows = [(Code(located(skip.node, skip.function)), Code(skip.op), skip.reason) for skip in skips]
    return Table("Left alone", ("Node", "Op", "Why"), rows)


def _op(change: Change) -> str | None:
    node = change.before or change.after
    return None if node is None else node.op


def _changes(changes: Iterable[Change]) -> Table:
    rows = [
        (change.cause, Code(change.name), "function", change.describe())
        if (op := _op(change)) is None
        else (change.cause, Code(located(change.name, change.function)), Code(op), change.describe())
        for change in changes
    ]
    return Table("Every change, in order", ("Pass", "Node", "Op", "Change"), rows)


def _change_record(change: Change) -> dict[str, object]:
    op = _op(change)
    return {
        "pass": change.cause,
        "action": _action(change),
        "node": None if op is None else change.name,
        "op": op,
        "function": change.function,
        "message": change.describe(),
    }
