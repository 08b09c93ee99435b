"""Running a command in this process, and checking what every command must hold to."""

import io
import json
import warnings
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import click

from graphopt.cli.main import cli
from graphopt.errors import GraphoptError, InternalError
from tests.support.through_files import both_ways


class Result(NamedTuple):
    code: int
    output: str
    refusal: Exception | None = None


def invoke(name, *arguments):
    """Run a command in this process. Anything but a result or a deliberate refusal is raised."""
    line = " ".join(map(str, ["graphopt", name, *arguments]))
    output, errors = io.StringIO(), io.StringIO()
    try:
        with redirect_stdout(output), redirect_stderr(errors), warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)  # numpy's would reach the user's terminal
            command = cli.get_command(None, name)
            code = command.main(list(map(str, arguments)), "graphopt", standalone_mode=False) or 0
        assert "\x1b" not in output.getvalue() + errors.getvalue(), "a graph's text reached the terminal"
        output.getvalue().encode()
        if output.getvalue() and ("--format=json" in arguments or "--format=sarif" in arguments):
            json.loads(output.getvalue(), parse_constant=_refuse_constant)
    except BaseException as error:
        error.add_note(line[:500])
        if isinstance(error, InternalError) or isinstance(error.__cause__, InternalError):
            raise
        needs_more_memory = isinstance(error, MemoryError) and name in ("run", "verify")  # as a graph may
        if not (needs_more_memory or isinstance(error, GraphoptError | click.UsageError)):
            raise
        return Result(2, str(error), error)
    return Result(code, output.getvalue())


def invoke_both_ways(name, *arguments, target=None):
    """Run it again with every tensor left in its file. It must say and write the same."""
    result, usual = both_ways(lambda: invoke(name, *arguments), target)
    assert result[:2] == usual[:2], (
        f"tensors that stay in their file change what {name} says\n{usual}\n{result}"
    )
    return result


def _refuse_constant(name):
    raise AssertionError(f"{name} is not JSON")
