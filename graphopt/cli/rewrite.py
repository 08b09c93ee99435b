"""What `fold` and `optimize` share: their options, and the way from IN to OUT and a report."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from graphopt.cli import options
from graphopt.cli.progress import progress
from graphopt.cli.terminal import screen
from graphopt.errors import InvalidArgumentError

if TYPE_CHECKING:
    from graphopt.passes.outcome import Report
    from graphopt.report.formats import Format

_Command = TypeVar("_Command", bound=Callable[..., Any])


def _name_generator(_ctx: click.Context, _param: click.Parameter, text: str) -> Any:
    """A built-in generator's name as it is; `module:function` imported, also from the current folder."""
    module, colon, attribute = text.partition(":")
    if not colon:
        return text
    sys.path.append(os.getcwd())
    try:
        function = getattr(importlib.import_module(module), attribute)
    except Exception as error:  # noqa: BLE001 - importing the user's code can raise anything
        raise click.BadParameter(f"cannot load {text!r}: {error}") from None

    def generate(folded: Any) -> Any:
        try:
            return function(folded)
        except Exception as error:
            raise InvalidArgumentError(f"--names {text} failed on '{folded.name}': {error!r}") from error

    return generate


def _flag(name: str, help_text: str) -> Callable[[_Command], _Command]:
    return click.option(name, is_flag=True, help=help_text)


def _size(name: str, default: str, help_text: str) -> Callable[[_Command], _Command]:
    return click.option(
        name, default=default, show_default=True, callback=options.parse_size, metavar="BYTES", help=help_text
    )


def rewrite_options(command: _Command) -> _Command:
    """Give a command the arguments that `run_rewrite` takes."""
    decorators: list[Callable[[_Command], _Command]] = [
        click.argument("source", metavar="IN"),
        click.argument("target", metavar="OUT", required=False),
        options.outputs_option,
        options.inputs_option,
        options.set_option,
        options.input_shape_option,
        options.tags_option,
        click.option(
            "--keep",
            multiple=True,
            callback=options.split_commas,
            metavar="GLOB",
            help="Leave these nodes as they are.",
        ),
        click.option(
            "--skip-op",
            "skip_ops",
            multiple=True,
            callback=options.split_commas,
            metavar="OP",
            help="Leave nodes of this op type.",
        ),
        click.option(
            "--names",
            "name_generator",
            default="keep",
            show_default=True,
            callback=_name_generator,
            metavar="NAMER",
            help="How to name new constants: keep, counter, hash or module:function.",
        ),
        _size("--max-growth", "64KiB", "The most that folding one node may add to the file."),
        _size("--max-constant-bytes", "10MiB", "Compute no result above this and above its inputs' size."),
        _flag("--fold-quantized", "Expand quantised weights too."),
        _flag("--clear-devices", "Remove device requests."),
        _flag(
            "--strip-default-attrs", "Remove attrs at their defaults, which an older runtime may not know."
        ),
        _flag("--strip-debug", "Remove Assert, CheckNumerics and Print."),
        _flag("--dry-run", "Report, but write nothing."),
        _flag("--check", "Write nothing, and exit 1 if the graph would change."),
        options.format_option("text", "json", "markdown"),
        options.report_option,
        options.verbose_option,
    ]
    for decorator in reversed(decorators):
        command = decorator(command)
    return command


def run_rewrite(
    rewrite: Callable[..., Report],
    *,
    source: str,
    target: str | None,
    tags: tuple[str, ...] | None,
    dry_run: bool,
    check: bool,
    form: Format,
    report_path: Path | None,
    verbose: bool,
    **settings: Any,
) -> None:
    """Read, rewrite, write and report."""
    from graphopt.files.forms import Origin
    from graphopt.files.reading import load
    from graphopt.files.writing import destination, encoded_size, save
    from graphopt.report.rewrite import render_rewrite
    from graphopt.schema import pb

    writes = not (dry_run or check)
    if target is None and writes:
        raise click.UsageError("Missing argument 'OUT'. Only --dry-run and --check go without it.")
    target = source if target is None else target
    with progress() as step, options.about(source):
        step(f"reading {source}")
        graph = load(source, tags=tags)
        assert isinstance(graph.origin, Origin)
        bytes_before = graph.origin.path.stat().st_size if graph.origin.path.is_file() else 0
        file, target_form = destination(graph, target)
        _check_report_path(report_path, graph.origin.path, file)
        report = rewrite(graph, keep_container=target_form.root is not pb.GraphDef, progress=step, **settings)
        step(f"writing {target}")
        # A signature made for a SavedModel picks its own outputs rather than take every loose end.
        outputs = () if report.outputs_from == "unconsumed nodes" else report.outputs
        notes: tuple[str, ...] = ()
        if writes:
            size, notes = save(graph, target, inputs=report.inputs, outputs=outputs)
        else:
            size = encoded_size(graph, target, inputs=report.inputs, outputs=outputs)
    color, width = screen(report_path)
    text = render_rewrite(
        report, form=form, source=source, target=target if writes else None, bytes_before=bytes_before,
        bytes_after=size, notes=notes, verbose=verbose, color=color, width=width,
    )  # fmt: skip
    options.emit(text, report_path)
    if check and report.modified:
        click.get_current_context().exit(1)


def _check_report_path(report_path: Path | None, *graph_files: Path) -> None:
    """Refuse now what would fail, or destroy a graph, only after OUT was replaced."""
    if report_path is None:
        return
    if report_path.resolve() in [file.resolve() for file in graph_files]:
        raise click.BadParameter("it would overwrite IN or OUT.", param_hint="--report")
    if not report_path.parent.is_dir():
        raise click.BadParameter(f"there is no folder {str(report_path.parent)!r}.", param_hint="--report")
