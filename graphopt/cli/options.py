"""Options that several commands share. Nothing heavy is imported until one is used."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import click

from graphopt.cli.destinations import note_read
from graphopt.errors import FileError, GraphoptError

Command = TypeVar("Command", bound=Callable[..., Any])
_SIZE_UNITS = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30}


def split_commas(_ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    """The callback of a repeatable option that also takes comma-separated lists."""
    names = tuple(name.strip() for value in values for name in value.split(",") if name.strip())
    if values and not names:
        raise click.BadParameter("it is empty.", param=param)
    return names


def _assignments(values: tuple[str, ...], parse: Callable[[str], Any]) -> dict[str, Any]:
    parsed = {}
    for assignment in values:
        name, equals, text = assignment.partition("=")
        if not name or not equals:
            raise click.BadParameter(f"{assignment!r} is not of the form NAME=VALUE.")
        if name in parsed:
            raise click.BadParameter(f"{name!r} is given twice.")
        parsed[name] = parse(text)
    return parsed


def _parse_value(text: str) -> Any:
    if text.startswith("@"):
        import numpy as np

        note_read(text[1:])
        try:
            with Path(text[1:]).open("rb") as file:
                return np.lib.format.read_array(file, allow_pickle=False)
        except (OSError, ValueError, EOFError) as error:
            raise click.BadParameter(f"cannot read {text[1:]!r} as a .npy file: {error}") from None
    try:
        return json.loads(text.lower() if text.lower() in ("true", "false") else text)
    except (ValueError, RecursionError):
        return text  # a bare string; any other dtype refuses it by name


def _parse_shape(text: str) -> tuple[int | None, ...]:
    dims = [dim.strip() for dim in text.strip("[]() ").split(",") if dim.strip()]
    if not all(re.fullmatch(r"[0-9]{1,18}|-1|\?|None", dim) for dim in dims):
        raise click.BadParameter(
            f"{text!r} is not a shape. Write it as 1,224,224,3, with -1 for an unknown size."
        )
    return tuple(int(dim) if dim.isdigit() else None for dim in dims)


def parse_size(_ctx: click.Context, _param: click.Parameter, text: str) -> int:
    """The callback of an option in bytes, which also takes `64KiB` or `10M`."""
    if not (match := re.fullmatch(r"([0-9]{1,18}) ?(?:([kmg])i?)?b?", text.lower())):
        raise click.BadParameter(f"{text!r} is not a size. Write it as 65536, 64KiB or 10MiB.")
    return int(match[1]) * _SIZE_UNITS[match[2] or ""]


outputs_option = click.option(
    "--outputs", multiple=True, callback=split_commas, metavar="A,B:1",
    help="The tensors, nodes or signature keys you want. Default: signature outputs, else unread nodes.",
)  # fmt: skip
shown_outputs_option = click.option(
    "--outputs", multiple=True, callback=split_commas, metavar="A,B:1",
    help="Show only what these outputs need. Default: a signature's outputs, else the likely ones.",
)  # fmt: skip
signature_option = click.option(
    "--signature",
    multiple=True,
    metavar="KEY",
    help="Keep or use only this signature. Repeat it for several.",
)
inputs_option = click.option(
    "--inputs", multiple=True, callback=split_commas, metavar="X,Y:1",
    help="The tensors that you feed. They need not be placeholders.",
)  # fmt: skip
set_option = click.option(
    "--set", "pins", multiple=True, callback=lambda _c, _p, values: _assignments(values, _parse_value),
    metavar="NAME=VALUE", help="Pin an input to a fixed value: JSON, or @file.npy.",
)  # fmt: skip
input_shape_option = click.option(
    "--input-shape", "input_shapes", multiple=True, metavar="NAME=1,224,224,3",
    callback=lambda _c, _p, values: _assignments(values, _parse_shape), help="Set an input's shape.",
)  # fmt: skip
rename_option = click.option(
    "--rename", multiple=True, callback=lambda _c, _p, values: _assignments(values, str),
    metavar="OLD=NEW", help="Rename an input, an output or a signature key. Repeat it for several.",
)  # fmt: skip
tags_option = click.option(
    "--tags", multiple=True, callback=lambda ctx, param, values: split_commas(ctx, param, values) or None,
    metavar="TAG,...", help="Which MetaGraph of a SavedModel to use, if it has several.",
)  # fmt: skip
checkpoint_option = click.option(
    "--checkpoint", metavar="PATH",
    help="The values of the variables: a prefix, a file or a folder. Default: the model's own.",
)  # fmt: skip
freeze_option = click.option("--freeze", is_flag=True, help="First turn variables and tables into constants.")
report_option = click.option(
    "--report", "report_path", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE",
    callback=lambda _c, _p, path: None if path == Path("-") else path,
    help="Write the report to this file instead of stdout.",
)  # fmt: skip
verbose_option = click.option("-v", "--verbose", is_flag=True, help="Show every row of the report.")


def format_option(*forms: str) -> Callable[[Command], Command]:
    """`--format`, passed as `form`. The first is the default."""
    return click.option(
        "--format",
        "form",
        type=click.Choice(forms),
        default=forms[0],
        show_default=True,
        help="The report's form.",
    )


def target_option(help_text: str) -> Callable[[Command], Command]:
    """`--target`. The library checks the name."""
    return click.option("--target", metavar="RUNTIME", help=f"{help_text} See `graphopt targets`.")


def emit(text: str, path: Path | None = None) -> None:
    """Write a finished report to `path`, atomically, or else to stdout."""
    if path is None:
        click.echo(text, nl=not text.endswith("\n"))
        return
    from graphopt.files.atomic import write_file

    write_file(path, [text.encode(), b"" if text.endswith("\n") else b"\n"])


@contextmanager
def about(path: str | Path) -> Iterator[None]:
    """Make any error raised inside the block name the file."""
    try:
        yield
    except FileError:
        raise
    except GraphoptError as error:
        if str(error).startswith(str(path)):
            raise
        raise GraphoptError(f"{path}: {error}") from error
