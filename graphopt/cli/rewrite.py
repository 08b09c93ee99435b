"""What `fold` and `optimize` share: their options, and the way from IN to OUT and a report."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from graphopt.cli import options
from graphopt.cli.destinations import check_destination, files_of_options, note_read
from graphopt.cli.options import Command
from graphopt.cli.progress import progress
from graphopt.cli.run_options import take_settings, verification_options
from graphopt.cli.terminal import screen
from graphopt.cli.verify import conclude
from graphopt.errors import InvalidArgumentError
from graphopt.rewrite.options import WEIGHT_TOLERANCES, Options, with_names

if TYPE_CHECKING:
    from graphopt.ir.graph import Graph
    from graphopt.report.formats import Format
    from graphopt.rewrite.outcome import Report
    from graphopt.verification.outcome import Verification


def _name_generator(_ctx: click.Context, _param: click.Parameter, text: str) -> Any:
    """A built-in generator's name as it is; `module:function` imported, also from the current folder."""
    module, colon, attribute = text.partition(":")
    if not colon:
        return text
    sys.path.append(os.getcwd())
    try:
        imported = importlib.import_module(module)
        function = getattr(imported, attribute)
    except Exception as error:  # noqa: BLE001 - importing the user's code can raise anything
        raise click.BadParameter(f"cannot load {text!r}: {error}") from None
    if file := getattr(imported, "__file__", None):
        note_read(file)

    def generate(folded: Any) -> Any:
        try:
            return function(folded)
        except Exception as error:
            raise InvalidArgumentError(f"--names {text} failed on '{folded.name}': {error!r}") from error

    return generate


def _batch_size(_ctx: click.Context, _param: click.Parameter, text: str | None) -> int | str | None:
    try:
        return None if text is None else int(text)
    except ValueError:
        return text


def _flag(name: str, help_text: str) -> Callable[[Command], Command]:
    return click.option(name, is_flag=True, help=help_text)


def _size(name: str, size: int, help_text: str) -> Callable[[Command], Command]:
    default = f"{size >> 20}MiB" if size >= 1 << 20 else f"{size >> 10}KiB"
    return click.option(
        name, default=default, show_default=True, callback=options.parse_size, metavar="BYTES", help=help_text
    )


def rewrite_options(command: Command) -> Command:
    """Give a command the arguments that `run_rewrite` takes."""
    decorators: list[Callable[[Command], Command]] = [
        click.argument("source", metavar="IN"),
        click.argument("out", metavar="OUT", required=False),
        options.outputs_option,
        options.inputs_option,
        options.signature_option,
        options.set_option,
        options.input_shape_option,
        options.rename_option,
        click.option(
            "--batch-size",
            callback=_batch_size,
            metavar="N|dynamic",
            help="Change the first axis of the inputs, and every shape that depends on it.",
        ),
        options.tags_option,
        options.checkpoint_option,
        _flag("--use-averages", "Freeze each variable's moving average in place of its last value."),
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
            help="Leave nodes of this op type as they are.",
        ),
        click.option(
            "--names",
            "name_generator",
            default=Options.name_generator,
            show_default=True,
            callback=_name_generator,
            metavar="NAMER",
            help="How to name new constants: keep, counter, hash or module:function.",
        ),
        _size(
            "--max-growth", Options.limits.max_growth, "The most that folding one node may add to the file."
        ),
        _size(
            "--max-constant-bytes",
            Options.limits.max_constant_bytes,
            "Do not fold a node whose result is larger than both this and its inputs.",
        ),
        click.option(
            "--weights", type=click.Choice(list(WEIGHT_TOLERANCES)), help="Store large weights in this form."
        ),
        _flag("--fold-quantized", "Also fold quantised weights, which expands them to floats."),
        _flag("--clear-devices", "Remove device requests."),
        _flag(
            "--strip-default-attrs", "Remove attrs at their defaults, which an older runtime may not know."
        ),
        _flag("--strip-debug", "Remove Assert, CheckNumerics and Print."),
        _flag("--dry-run", "Report, but write nothing."),
        _flag("--check", "Write nothing, and exit 1 if the graph would change."),
        _flag("--verify", "Run both graphs first, and write nothing unless they agree."),
        verification_options,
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
    out: str | None,
    tags: tuple[str, ...] | None,
    dry_run: bool,
    check: bool,
    verify: bool,
    form: Format,
    report_path: Path | None,
    verbose: bool,
    **settings: Any,
) -> None:
    """Read, rewrite, write and report."""
    from graphopt.files.forms import Origin
    from graphopt.files.overwriting import check_unused
    from graphopt.files.reading import open_graph
    from graphopt.files.writing import destination, encoded_size, plan_write, save
    from graphopt.report.rewrite import render_rewrite
    from graphopt.schema import pb
    from graphopt.targets.catalog import find_target
    from graphopt.targets.checking import form_blockers

    writes = not (dry_run or check)
    if out is None and writes:
        raise click.UsageError("Missing argument 'OUT'. Only --dry-run and --check go without it.")
    if out == "-":
        raise click.UsageError("OUT cannot be '-': stdout is for the report. Name a file or a folder.")
    out = source if out is None else out
    if (given := take_settings(settings)) and not verify:
        raise click.UsageError(f"--{next(iter(given)).replace('_', '-')} has no effect without --verify.")
    verification = None
    with progress() as step, options.about(source):
        step(f"reading {source}")
        graph = open_graph(source, tags=tags)
        assert isinstance(graph.origin, Origin)
        bytes_before = graph.origin.path.stat().st_size if graph.origin.path.is_file() else 0
        file, out_form = destination(graph, out)
        check_destination(report_path, "--report", graph, file)
        if writes:  # a refusal should not wait for the rewrite
            check_unused(file, files_of_options())
            plan_write(graph, out)
            if settings["checkpoint"] and out_form.root is pb.SavedModel:
                check_unused(file.with_name("variables"), [Path(settings["checkpoint"])])
        before = graph.copy() if verify else None
        report = rewrite(graph, keep_container=out_form.root is not pb.GraphDef, progress=step, **settings)
        if (runtime := settings.get("target")) is not None:
            report = replace(
                report, blockers=(*form_blockers(find_target(runtime), out_form), *report.blockers)
            )
        if before is not None:
            step("verifying")
            if report.weights and report.weights.tensors and given.keys().isdisjoint(("rtol", "atol")):
                given["scale_tolerance"] = WEIGHT_TOLERANCES[report.weights.form]
            verification = _verify(before, graph, report, settings, given)
    if verification is not None and not verification:
        from graphopt.report.weights import tolerance_advice

        ending = tolerance_advice(verification, given.get("scale_tolerance")) + " Nothing was written."
        conclude(verification, (source, "its rewrite"), form, report_path, verbose, ending)
    with progress() as step, options.about(source):
        step(f"writing {out}")
        # A signature made for a SavedModel picks its own outputs rather than take every loose end.
        outputs = () if report.outputs_from == "unconsumed nodes" else report.outputs
        notes: tuple[str, ...] = ()
        if writes:
            size, notes = save(graph, out, inputs=report.inputs, outputs=outputs)
        else:
            size = encoded_size(graph, out, inputs=report.inputs, outputs=outputs)
    if verification is not None:
        from graphopt.report.running import verification_note

        notes = (verification_note(verification), *notes)
    color, width = screen(report_path)
    text = render_rewrite(
        report, form=form, source=source, target=out if writes else None, bytes_before=bytes_before,
        bytes_after=size, notes=notes, runtime=runtime, verbose=verbose, color=color,
        width=width, verification=verification, scale_tolerance=given.get("scale_tolerance"),
    )  # fmt: skip
    options.emit(text, report_path)
    if report.blockers or (check and report.modified):
        click.get_current_context().exit(1)


def _verify(
    before: Graph, after: Graph, report: Report, settings: dict[str, Any], given: dict[str, Any]
) -> Verification:
    from graphopt.passes.prepare.renaming import with_new_names
    from graphopt.verification.verify import verify

    signature = list(after.container.signatures) if after.container else None
    if report.renamed:  # the two are compared under the new names
        naming = {name: settings[name] for name in ("rename", "inputs", "outputs")}
        before = with_new_names(before, Options(signature=tuple(signature or ()), **naming))
        settings = settings | with_names(settings, report.renamed)
    shared = {
        name: settings[name] for name in ("inputs", "pins", "input_shapes", "checkpoint", "use_averages")
    }
    shared |= {"signature": signature, "batch": report.batch}
    # Without outputs, the signatures' are matched by key.
    outputs = None if report.outputs_from == "signatures" else settings["outputs"] or report.outputs
    return verify(
        before, after, outputs=outputs, only_where_a_runs=settings["strip_debug"], **shared, **given
    )
