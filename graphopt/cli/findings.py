"""What `lint` and `check-deadness` share: their options, running the checks, and the exit code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from graphopt.cli import options
from graphopt.cli.destinations import check_destination
from graphopt.cli.progress import progress
from graphopt.cli.stacking import stacked
from graphopt.cli.terminal import screen

if TYPE_CHECKING:
    from graphopt.linting.results import FileResult
    from graphopt.linting.settings import Settings

shared_options = stacked(
    click.argument("paths", nargs=-1, required=True, metavar="PATH..."),
    options.outputs_option,
    options.inputs_option,
options.signature_option,
    options.set_option,
    options.tags_option,
    click.option("--strict/--no-strict", default=None, help="Fail on warnings too."),
    options.format_option("text", "json", "markdown", "github", "sarif"),
    options.report_option,
    click.option(
        "--config", type=click.Path(dir_okay=False), metavar="FILE",
        help="A TOML file with a [tool.graphopt] table. Default: the nearest pyproject.toml with one.",
    ),
    click.option(
        "-j", "--jobs", type=click.IntRange(min=1), metavar="N",
        help="How many files to check at once. Default: one per core.",
    ),
)  # fmt: skip


def run_checks(
    paths: tuple[str, ...],
    tags: tuple[str, ...] | None,
    form: str,
    report_path: Path | None,
    config: str | None,
    jobs: int | None,
    select: tuple[str, ...] = (),
    runtime_ops: Path | None = None,
    only_graphs: bool = False,
    adjust: Callable[[Settings], Settings] = lambda chosen: chosen,
    **settings: Any,
) -> NoReturn:
    """Check the paths, report and exit. `adjust` has the last word on each file's settings."""
    from graphopt.linting.catalog import matching_codes
    from graphopt.linting.config import ConfigFinder
    from graphopt.linting.runner import check_paths
    from graphopt.linting.settings import Layer, read_op_list
    from graphopt.targets.catalog import find_target

    check_destination(report_path, "--report", *map(Path, paths), runtime_ops)
    ops = None if runtime_ops is None else read_op_list(runtime_ops)
    layer = Layer(select or None, tags=tags or (), runtime_ops=ops, **settings)
    for selector in (*select, *layer.extend_select, *layer.ignore):
        matching_codes(selector)  # a typo is an error even if no file is found
    if layer.target is not None:
        find_target(layer.target)
    finder = ConfigFinder(config)
    with progress() as step:
        step("checking")
        results = check_paths(paths, layer, finder, adjust=adjust, jobs=jobs, only_graphs=only_graphs)
    check_destination(report_path, "--report", *finder.op_lists)
    _finish(results, form, report_path)


def _finish(results: Sequence[FileResult], form: str, report_path: Path | None) -> NoReturn:
    """Print the results, and exit with 2 if a file could not be checked, else 1 if a finding fails."""
    from graphopt.report.escape import printable
    from graphopt.report.findings.formats import render_findings
    from graphopt.report.findings.wording import summary

    for result in results:
        if result.error is not None:
            click.echo(f"error: {printable(result.path)}: {printable(result.error)}", err=True)
    text = render_findings(results, form, color=screen(report_path).color)
    if text or report_path is not None:
        options.emit(text, report_path)
    if report_path is not None or form == "github":
        click.echo(summary(results), err=True)
    unchecked = any(result.error is not None for result in results)
    click.get_current_context().exit(2 if unchecked else int(any(result.fails for result in results)))
