"""Take one graph file through every command, with random options, and check what each must hold to."""

from graphopt.targets.catalog import TARGETS
from tests.fuzz.invoking import invoke, invoke_both_ways
from tests.fuzz.mutations import graph_of
from tests.fuzz.rewriting import MAX_ITERATIONS, Original

_REPORTS = ("text", "json", "markdown")
_FINDINGS = (*_REPORTS, "github", "sarif")
_REWRITE_OPTIONS = (
    "--fold-quantized", "--clear-devices", "--strip-default-attrs", "--strip-debug", "--names=hash",
    "--names=counter", "--max-growth=0", "--skip-op=Identity", "--verbose",
)  # fmt: skip
_FEW_ITERATIONS = f"--max-iterations={MAX_ITERATIONS}"


def through_every_command(dice, root, path):
    """`path` holds the message `root`. Returns the commands and comparisons that got as far as a result."""
    graph, folder = graph_of(root), path.parent
    names = [node.name for node in graph.node] or ["missing"]
    interface, verbose = _interface(dice, graph, names), ["--verbose"] * dice.chance(0.5)
    results, written, has_content = {}, [path], _has_content(graph)

    def call(command, *arguments, forms=(), target=None):
        line = [command, path, *arguments, *([f"--format={dice.choice(forms)}"] if forms else [])]
        results[command] = invoke_both_ways(*line, target=target) if has_content else invoke(*line)
        return results[command].code

    saving = dice.choice([verbose, ["--save", folder / "out.npz"]])
    call("run", *interface, _FEW_ITERATIONS, *saving)
    original, compared = Original(path, interface), []
    for command in ("fold", "optimize"):
        target = folder / (command + dice.choice((".pb", ".pb", ".pb", ".pbtxt", ".meta", "")))
        options = dice.sample(_REWRITE_OPTIONS, dice.randrange(3))
        options += [f"--keep={dice.choice(names)}"] * dice.chance(0.1)
        if call(command, target, *interface, *options, forms=_REPORTS, target=target) == 0:
            written.append(target)
        if original.check_rewrite(command, target, options, results[command]):
            compared.append(f"compared-{command}")

    views = [[], [f"--against={written[-1]}"], [f"--around={dice.choice(names)}"], ["--max-boxes=3"]]
    views += [[f"--function={function.signature.name}"] for function in graph.library.function[:2]]
    call("lint", "--select=ALL", forms=_FINDINGS)
    call("check-deadness", *interface, "--all-nodes", forms=_FINDINGS)
    call("inspect", *verbose, forms=_REPORTS)
    call("diff", written[-1], *verbose, forms=_REPORTS)
    call("draw", "-o", folder / "picture.dot", *dice.choice(views))
    call("verify", written[-1], *interface, _FEW_ITERATIONS, *verbose, forms=_REPORTS)
    compared += ["both ways"] * has_content
    return [*compared, *(command for command, result in results.items() if result.code != 2)]


def through_an_edit(dice, root, path):
    """As `through_every_command`, for `optimize` with a target or an edit, and `lint` with a target."""
    graph, runtime = graph_of(root), f"--target={dice.choice(TARGETS)}"
    names = [node.name for node in graph.node] or ["missing"]
    interface, target = (
        _interface(dice, graph, names),
        path.with_name(dice.choice(("out.pb", "out.pb", "out"))),
    )
    edit = dice.choice((
        "--layout=NHWC", "--weights=int8", "--weights=float16", "--batch-size=3", "--batch-size=dynamic",
        f"--rename={dice.choice((names[0], names[-1]))}={dice.choice(('new', dice.choice(names)))}",
    ))  # fmt: skip
    options = dice.choice(([runtime], [runtime], [edit], [runtime, edit]))
    line = ["optimize", path, target, *interface, *options, f"--format={dice.choice(_REPORTS)}"]
    result = invoke_both_ways(*line, target=target)
    compared = Original(path, interface).check_edit(target, options, result)
    linted = invoke("lint", path, *interface, runtime, f"--format={dice.choice(_FINDINGS)}")
    return ["optimize"] * (result.code != 2) + ["compared"] * compared + ["lint"] * (linted.code != 2)


def _has_content(graph):
    """Whether a tensor has bytes that could stay in the file."""
    return any(attr.tensor.tensor_content for node in graph.node for attr in node.attr.values())


def _interface(dice, graph, names):
    options = [f"--outputs={dice.choice(names[-3:])}"] * dice.chance(0.4)
    options += [f"--inputs={dice.choice(names)}"] * dice.chance(0.1)
    if inputs := [node.name for node in graph.node if node.op.startswith("Placeholder")]:
        value = dice.choice(("true", "false", "false", "0", "[1,2]", "1e99"))
        options += [f"--set={dice.choice(inputs)}={value}"] * dice.chance(0.2)
    return options
