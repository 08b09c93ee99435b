"""Checking one file."""

from dataclasses import replace
from pathlib import Path

from graphopt import progress
from graphopt.analysis.keys import with_signatures
from graphopt.errors import Diagnostic, GraphoptError
from graphopt.files.errors import NotAGraphError, ReadError
from graphopt.files.forms import Origin
from graphopt.files.reading import read_graph, read_graphs
from graphopt.ir.graph import Graph
from graphopt.linting.catalog import CHECKS
from graphopt.linting.grouping import group_findings
from graphopt.linting.results import FileResult
from graphopt.linting.settings import Settings
from graphopt.linting.severity import unless_called
from graphopt.linting.subject import Subject
from graphopt.passes.prepare import input_shapes, pins, signatures
from graphopt.passes.prepare.inner_tensors import with_inner_tensors
from graphopt.rewrite.driver import prepare
from graphopt.rewrite.options import Options


def check_file(path: str, settings: Settings, *, must_be_graph: bool = True) -> list[FileResult]:
    """A result for each graph in the file. What keeps one from being checked is in its result."""
    progress.begin(f"checking {path}")
    try:
        graphs = [read_graph(path, tags=settings.tags)] if settings.tags else read_graphs(path)
    except ReadError as error:
        passed_over = isinstance(error, NotAGraphError) and not must_be_graph
        return [] if passed_over else [FileResult(path, error=error.cause)]
    results = []
    for read in graphs:
        tags = read.container.tags if read.container else ()
        result = FileResult(path, tags=tags if len(graphs) > 1 else None, strict=settings.strict)
        try:
            subject = subject_of(read, settings)
            findings = group_findings(_with_lines(diagnose(subject), subject.graph))
            verdicts = tuple(subject.deadness.verdicts) if settings.all_nodes else None
            results.append(replace(result, findings=tuple(findings), verdicts=verdicts))
        except GraphoptError as error:
            results.append(replace(result, error=str(error).removeprefix(f"{Path(path).absolute()}: ")))
    return results


def subject_of(graph: Graph, settings: Settings) -> Subject:
    """The graph as the settings ask to see it. This may edit it."""
    graph = with_signatures(graph, settings.signature)
    graph = with_inner_tensors(graph, settings.outputs, [*settings.inputs, *settings.pins])
    if settings.pins or settings.input_shapes:
        inputs = settings.inputs if settings.input_shapes else ()
        options = Options(
            inputs=inputs, pins=settings.pins, input_shapes=settings.input_shapes, keep_container=False
        )
        prepare(graph, [pins.PASS, input_shapes.PASS, signatures.PASS], options)
    return Subject(graph, settings)


def diagnose(subject: Subject) -> list[Diagnostic]:
    """The findings of the selected rules, each on its own."""
    codes = subject.settings.codes
    return [
        unless_called(diagnostic, subject)
        for check, rules in CHECKS.items()
        if any(rule.code in codes for rule in rules)
        for diagnostic in check(subject)
        if diagnostic.code in codes
    ]


def _with_lines(diagnostics: list[Diagnostic], graph: Graph) -> list[Diagnostic]:
    origin = graph.origin
    if not diagnostics or not isinstance(origin, Origin) or not origin.form.is_text:
        return diagnostics
    from graphopt.files.lines import node_lines  # binary files do without its imports

    lines = node_lines(origin.path, tags=graph.container.tags if graph.container else None)
    return [replace(each, line=lines.get((each.function, each.node or ""))) for each in diagnostics]
