"""Take one graph file through every command, with random options, and check what each must hold to."""

import io
import json
import warnings
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import click

from graphopt.cli.main import cli
from graphopt.errors import GraphoptError, InternalError
from tests.fuzz.mutations import graph_of

_REPORTS = ("text", "json", "markdown")
_FINDINGS = (*_REPORTS, "github", "sarif")
_REWRITE_OPTIONS = (
    "--fold-quantized", "--clear-devices", "--strip-default-attrs", "--strip-debug", "--names=hash",
    "--names=counter", "--max-growth=0", "--skip-op=Identity", "--verbose",
)  # fmt: skip
_FEW_ITERATIONS = "--max-iterations=20"


class Result(NamedTuple):
    code: int
    output: str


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
        if not isinstance(error, GraphoptError | click.UsageError):
            raise
        return Result(2, str(error))
    return Result(code, output.getvalue())


def _refuse_constant(name):
    raise AssertionError(f"{name} is not JSON")


def through_every_command(dice, root, path):
    """`path` holds the message `root`. Returns the names of the commands that got as far as a result."""
    graph, folder = graph_of(root), path.parent
    names = [node.name for node in graph.node] or ["missing"]
    interface = _interface(dice, graph, names)
    errors = _lint_errors(path, interface)
    results, other = {}, path
    for command in ("fold", "optimize"):
        target = folder / (command + dice.choice((".pb", ".pb", ".pb", ".pbtxt", ".meta", "")))
        options = [f"--format={dice.choice(_REPORTS)}", *dice.sample(_REWRITE_OPTIONS, dice.randrange(3))]
        options += [f"--keep={dice.choice(names)}"] * dice.chance(0.1)
        results[command] = invoke(command, path, target, *interface, *options)
        assert target.exists() == (results[command].code == 0), f"{command} wrote a file although it failed"
        if target.exists():
            other = target
            gained = _lint_errors(target, _still_valid(interface), must_load=True) - errors
            assert not gained, f"{command} added lint errors {sorted(gained)}\n{interface} {options}"

    def form(forms):
        return f"--format={dice.choice(forms)}"

    verbose = ["--verbose"] * dice.chance(0.5)
    view = [[], [f"--against={other}"], [f"--around={dice.choice(names)}"], ["--max-boxes=3"]]
    view += [[f"--function={function.signature.name}"] for function in graph.library.function[:2]]
    for command, *arguments in (
        ("lint", path, "--select=ALL", form(_FINDINGS)),
        ("check-deadness", path, *interface, "--all-nodes", form(_FINDINGS)),
        ("inspect", path, form(_REPORTS), *verbose),
        ("diff", path, other, form(_REPORTS), *verbose),
        ("draw", path, "-o", folder / "picture.dot", *dice.choice(view)),
        ("run", path, *interface, _FEW_ITERATIONS, *dice.choice([verbose, ["--save", folder / "out.npz"]])),
        ("verify", path, other, *interface, _FEW_ITERATIONS, form(_REPORTS), *verbose),
    ):
        results[command] = invoke(command, *arguments)
    return [command for command, result in results.items() if result.code != 2]


def _interface(dice, graph, names):
    options = [f"--outputs={dice.choice(names[-3:])}"] * dice.chance(0.4)
    options += [f"--inputs={dice.choice(names)}"] * dice.chance(0.1)
    if inputs := [node.name for node in graph.node if node.op.startswith("Placeholder")]:
        value = dice.choice(("true", "false", "false", "0", "[1,2]", "1e99"))
        options += [f"--set={dice.choice(inputs)}={value}"] * dice.chance(0.2)
    return options


def _still_valid(interface):
    return [option for option in interface if not option.startswith("--set")]


def _lint_errors(path, interface, must_load=False):
    result = invoke("lint", path, *interface, "--format=json")
    if result.code == 2:
        assert not must_load, f"what was written cannot be checked\n{result.output[:500]}"
        return set()
    files = json.loads(result.output)["files"]
    return {each["code"] for file in files for each in file["diagnostics"] if each["severity"] == "error"}
