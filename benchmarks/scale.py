"""What ten times the size costs every command, on awkward shapes. Exits 1 if a target is missed."""

import argparse
import sys
import tempfile
from operator import attrgetter
from pathlib import Path

from benchmarks.processes import compile_graphopt, measure, median
from benchmarks.tables import conclude, judged, print_table

FACTOR, MAX_GROWTH = 10, 12
SIZES = {
    "chain": (100_000, "nodes"),
    "consumers": (100_000, "consumers"),
    "inputs": (100_000, "inputs"),
    "constant_conds": (5_000, "conds"),
    "live_conds": (5_000, "conds"),
    "constant_ifs": (5_000, "Ifs"),
    "idle_loops": (1_000, "loops"),
    "nested_loops": (200, "loops"),
    "control_chain": (10_000, "links"),
    "assert_chain": (5_000, "links"),
    "functions": (1_000, "functions"),
    "nested_functions": (1_000, "functions"),
    "synthetic": (2_000, "blocks"),
}
"""The larger size of each shape in `benchmarks.shapes`."""
LOOP_SIZES = {"loop_steps": (3_000, "steps")}
"""The same for a graph that stays small until a target unrolls it."""
MODEL_SIZES = {
    "tf1_variables": (6_000, "variables"),
    "tf2_variables": (4_000, "variables"),
    "signatures": (3_000, "signatures"),
}
"""The same for `benchmarks.model_shapes`."""
ALL_SIZES = SIZES | LOOP_SIZES | MODEL_SIZES
MILLION_NODES = {"chain": (1_000_000, "nodes"), "synthetic": (53_000, "blocks")}
GRAPH_COMMANDS = ("fold", "optimize", "lint", "check-deadness", "diff", "inspect", "draw", "run", "verify")
LOOP_COMMANDS = ("optimize --target onnx", "optimize --target opencv")
MODEL_COMMANDS = ("freeze", "optimize", "optimize --freeze", "lint", "diff", "inspect", "verify")
COMMANDS = tuple(dict.fromkeys([*GRAPH_COMMANDS, *MODEL_COMMANDS, *LOOP_COMMANDS]))
_MAY_FIND_FAULT = ("lint", "check-deadness", "diff", *LOOP_COMMANDS)
"""These may exit with 1. For OpenCV, a list of over 1,024 steps is unrolled, but not stacked."""


def commands_for(shape):
    if shape in MODEL_SIZES:
        return MODEL_COMMANDS
    return LOOP_COMMANDS if shape in LOOP_SIZES else GRAPH_COMMANDS


def run_command(command, source):
    """One process. `diff` and `verify` compare a graph with its folded form, a model with its frozen one."""
    name, *options = command.split()
    rewritten = source.with_suffix(".rewritten.pb")
    if name in ("diff", "verify") and not rewritten.exists():
        run_command("freeze" if source.is_dir() else "fold", source)
    with tempfile.TemporaryDirectory() as scratch:
        stays_a_model = source.is_dir() and not options
        more = {
            **dict.fromkeys(["fold", "freeze", "diff", "verify"], (rewritten,)),
            "optimize": [Path(scratch) / ("out" if stays_a_model else "out.pb"), *options],
            "draw": ["-o", Path(scratch) / "out.dot"],
        }
        exit_codes = (0, 1) if command in _MAY_FIND_FAULT else (0,)
        return measure("graphopt", name, source, *more.get(name, ()), exit_codes=exit_codes)


def measure_shape(shape, size, commands, repeats):
    """For each command, the usage at a tenth of `size` and at `size`."""
    module, suffix = ("benchmarks.model_shapes", "") if shape in MODEL_SIZES else ("benchmarks.shapes", ".pb")
    with tempfile.TemporaryDirectory() as folder:
        sources = {each: Path(folder) / f"{each}{suffix}" for each in (size // FACTOR, size)}
        for each, source in sources.items():
            measure(module, shape, each, source)
        return {
            command: [
                median([run_command(command, each) for _ in range(repeats)]) for each in sources.values()
            ]
            for command in commands
        }


def worst_growth(usages, figure, form):
    """The cell of the shape whose `figure` grows most. `usages` has a small and a large run of each."""
    growths = {shape: figure(large) / figure(small) for shape, (small, large) in usages.items()}
    shape = max(growths, key=growths.get)
    text = f"{growths[shape]:.1f}x, to {form.format(figure(usages[shape][1]))} ({shape})"
    return judged(text, growths[shape] <= MAX_GROWTH)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=ALL_SIZES, metavar="SHAPE", help=", ".join(ALL_SIZES))
    parser.add_argument("--commands", nargs="+", choices=COMMANDS, default=COMMANDS, metavar="COMMAND")
    parser.add_argument("--million", action="store_true", help="two shapes at a million nodes instead")
    parser.add_argument(
        "--cpu", action="store_true", help="CPU time rather than wall time, on a busy machine"
    )
    parser.add_argument("--repeats", type=int, default=1)
    arguments = parser.parse_args()
    sizes = MILLION_NODES if arguments.million else ALL_SIZES
    if not sizes.keys() >= set(arguments.only or ()):
        parser.error(f"--million has only the shapes {', '.join(sizes)}")
    compile_graphopt()
    usages = {command: {} for command in arguments.commands}
    for shape in arguments.only or sizes:
        size, unit = sizes[shape]
        label = f"{shape}, {size:,} {unit}"
        if not (commands := [each for each in usages if each in commands_for(shape)]):
            continue
        print(f"Measuring {label}", file=sys.stderr)
        for command, pair in measure_shape(shape, size, commands, arguments.repeats).items():
            usages[command][label] = pair
    time_of = attrgetter("cpu_seconds" if arguments.cpu else "seconds")
    rows = [
        [
            f"`{command}`",
            worst_growth(by_shape, time_of, "{:.1f} s"),
            worst_growth(by_shape, attrgetter("megabytes"), "{:,.0f} MB"),
        ]
        for command, by_shape in usages.items()
        if by_shape
    ]
    title = f"The worst growth from a tenth of the size (at most {MAX_GROWTH}x):"
    header = ["Command", "CPU time" if arguments.cpu else "Time", "Peak memory"]
    return conclude(print_table(title, header, rows))


if __name__ == "__main__":
    sys.exit(main())
