"""Time `graphopt verify` of a model against its optimised form, in numpy and in TensorFlow.

    python -m benchmarks.verify_speed WORKLOADS/resnet50.pb

Both engines do the same check, on the same inputs. Exits 1 if numpy takes ten times as long.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import graphopt

ENGINES = ("numpy", "tensorflow")
MAX_RATIO = 10


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def measure(title, check, repeats):
    """Print and return the ratio of the median times. The engines take turns, to meet the same load."""
    rounds = [[seconds(lambda engine=engine: check(engine)) for engine in ENGINES] for _ in range(repeats)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    print(f"| {title} | {ours:.2f} s | {theirs:.2f} s | {ours / theirs:.2f} |")
    return ours / theirs


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    original = graphopt.load(arguments.model)
    optimised = original.copy()
    graphopt.optimize(optimised)

    def in_process(engine):
        result = graphopt.verify(original, optimised, engine=engine)
        if not result:
            sys.exit(f"{engine}: {result.reason}")

    print("| Measured | numpy | TensorFlow | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        graphopt.save(optimised, path := Path(folder) / "optimised.pb")
        command = [sys.executable, "-m", "graphopt", "verify", arguments.model, path, "--engine"]
        whole = measure(
            "The whole command",
            lambda engine: subprocess.run([*command, engine], check=True, capture_output=True),
            arguments.repeats,
        )
    in_process("tensorflow")  # so that its import is not counted
    bare = measure("Without imports and reading", in_process, arguments.repeats)
    sys.exit(max(whole, bare) >= MAX_RATIO)


if __name__ == "__main__":
    main()
