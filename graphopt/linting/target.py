"""Whether the runtime that `--target` names takes the file as it is."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from graphopt.errors import Diagnostic, GraphoptError, InternalError
from graphopt.files.errors import ChangedError
from graphopt.files.forms import Origin
from graphopt.linting.subject import Subject
from graphopt.rewrite.options import RewriteOptions
from graphopt.targets.catalog import find_target
from graphopt.targets.checking import form_blockers
from graphopt.targets.rules import REFUSED_FORM


def check_target(subject: Subject) -> Iterator[Diagnostic]:
    graph, settings = subject.graph, subject.settings
    if settings.target is None:
        return
    from graphopt.pipeline import survey  # other rules do without the passes

    target = find_target(settings.target)
    options: RewriteOptions = {
        "outputs": settings.outputs,
        "inputs": settings.inputs,
        "checkpoint": settings.checkpoint,
        "keep_container": not target.freezes,
    }
    if isinstance(graph.origin, Origin):
        yield from form_blockers(target, graph.origin.form)
    try:
        blockers = survey(graph, target, **options)
    except (InternalError, ChangedError):
        raise
    except GraphoptError as error:
        cause = str(error).partition("\n")[0]
        yield REFUSED_FORM.at(
            None, f"cannot be prepared for {target.name}", remedy=f"Mend this first: {cause}"
        )
        return
    remaining = _after_optimize(subject, options, blockers) if blockers else ()
    places = {(found.node, found.function) for found in remaining}
    reasons = {found.message for found in remaining}
    mend = f"`graphopt optimize IN OUT --target {target.name}` rewrites it."
    for found in blockers:
        stays = (found.node, found.function) in places or found.message in reasons
        yield found if stays else replace(found, remedy=mend)


def _after_optimize(
    subject: Subject, options: RewriteOptions, before: Sequence[Diagnostic]
) -> Sequence[Diagnostic]:
    """Trying it is the only sure way to know which nodes `optimize` mends."""
    from graphopt.pipeline import optimize

    try:
        return optimize(subject.graph.copy(), target=subject.settings.target, **options).blockers
    except (InternalError, ChangedError):
        raise
    except GraphoptError:  # such as variables without a checkpoint
        return before
