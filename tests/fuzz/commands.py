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
_RACE = "D004"  # a Merge with two live inputs may give either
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
        needs_more_memory = isinstance(error, MemoryError) and name in ("run", "verify")  # as a graph may
        if not (needs_more_memory or isinstance(error, GraphoptError | click.UsageError)):
            raise
        return Result(2, str(error))
    return Result(code, output.getvalue())


def _refuse_constant(name):
    raise AssertionError(f"{name} is not JSON")


def through_every_command(dice, root, path):
    """`path` holds the message `root`. Returns the names of the commands that got as far as a result."""
    graph, folder = graph_of(root), path.parent
    names = [node.name for node in graph.node] or ["missing"]
    interface, verbose = _interface(dice, graph, names), ["--verbose"] * dice.chance(0.5)
    results, written = {}, [path]

    def call(command, *arguments, forms=()):
        form = [f"--format={dice.choice(forms)}"] if forms else []
        results[command] = invoke(command, path, *arguments, *form)
        return results[command].code

    saving = dice.choice([verbose, ["--save", folder / "out.npz"]])
    runs = call("run", *interface, _FEW_ITERATIONS, *saving) == 0
    before = _lint(path, interface) or {}
    for command in ("fold", "optimize"):
        target = folder / (command + dice.choice((".pb", ".pb", ".pb", ".pbtxt", ".meta", "")))
        options = dice.sample(_REWRITE_OPTIONS, dice.randrange(3))
        options += [f"--keep={dice.choice(names)}"] * dice.chance(0.1)
        code = call(command, target, *interface, *options, forms=_REPORTS)
        assert target.exists() == (code == 0), f"{command} wrote a file although it failed"
        if code == 0:
            written.append(target)
            after = _lint(target, [each for each in interface if not each.startswith("--set")])
            assert after is not None, f"what {command} wrote cannot be checked\n{interface} {options}"
            errors = {code for code, severity in after.items() if severity == "error"}
            gained = errors - _excused(before, runs, target, options)
            assert not gained, f"{command} added lint errors {sorted(gained)}\n{interface} {options}"

    views = [[], [f"--against={written[-1]}"], [f"--around={dice.choice(names)}"], ["--max-boxes=3"]]
    views += [[f"--function={function.signature.name}"] for function in graph.library.function[:2]]
    call("lint", "--select=ALL", forms=_FINDINGS)
    call("check-deadness", *interface, "--all-nodes", forms=_FINDINGS)
    call("inspect", *verbose, forms=_REPORTS)
    call("diff", written[-1], *verbose, forms=_REPORTS)
    call("draw", "-o", folder / "picture.dot", *dice.choice(views))
    differs = call("verify", written[-1], *interface, _FEW_ITERATIONS, *verbose, forms=_REPORTS) == 1
    is_comparable = root is graph or not interface  # --outputs sets aside the signature that verify feeds
    if differs and runs and is_comparable and "error" not in before.values() and _RACE not in before:
        _check_difference(path, written[-1], interface)
    return [command for command, result in results.items() if result.code != 2]


def _check_difference(path, rewritten, interface):
    """A Switch that is an output keeps both ports, so the one that was never live may gain a value."""
    report = json.loads(
        invoke("verify", path, rewritten, *interface, _FEW_ITERATIONS, "--format=json").output
    )
    problems = {output["problem"] for output in report["outputs"]} - {None}
    assert problems == {"only the second graph gives a value"}, f"{report['reason']}\n{interface}"


def _excused(before, runs, target, options):
    """The findings of the original, and the errors that a rewrite only brings to light."""
    excused = set(before)
    if not runs:
        excused.add("E017")  # inlining shows shapes to the node that they make fail
    if target.is_dir() or any(option.startswith(("--keep", "--skip-op")) for option in options):
        excused.add("D001")  # dead code that stays becomes an output, of the graph or of a new signature
    if "E012" in before:
        excused.add("E015")  # nothing can refer to an illegal name
    return excused


def _interface(dice, graph, names):
    options = [f"--outputs={dice.choice(names[-3:])}"] * dice.chance(0.4)
    options += [f"--inputs={dice.choice(names)}"] * dice.chance(0.1)
    if inputs := [node.name for node in graph.node if node.op.startswith("Placeholder")]:
        value = dice.choice(("true", "false", "false", "0", "[1,2]", "1e99"))
        options += [f"--set={dice.choice(inputs)}={value}"] * dice.chance(0.2)
    return options


def _lint(path, interface):
    """The worst severity of each code. None if the file cannot be checked."""
    result = invoke("lint", path, *interface, "--format=json")
    files = json.loads(result.output)["files"] if result.output.startswith("{") else []
    if all("error" in file for file in files):  # one MetaGraph of several may lack the nodes named
        return None
    found = [each for file in files for each in file["diagnostics"]]
    return dict(sorted(((each["code"], each["severity"]) for each in found), reverse=True))
