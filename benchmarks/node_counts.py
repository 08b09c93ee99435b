"""How many nodes the outputs need after `optimize --strip-debug`, against Grappler.

    python -m benchmarks.node_counts FOLDER [FOLDER ...]

Each folder holds graphs and a RUN.json with their feeds and fetches. Where that gives no count for
Grappler, it is measured, which needs TensorFlow. Exits 1 if the goal is missed.
"""

import json
import sys
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import graphopt
from tests.support.oracle import needed_nodes

MIN_NODES = 50  # in a smaller graph, one node is a large share
LEFT_OUT = ("vgg16", "synthetic")  # these are there to measure speed
GOAL, WORST_RATIO, WORST_EXCESS = 0.92, 1.1, 3


class Row(NamedTuple):
    """Needed nodes of one graph."""

    name: str
    original: int
    grappler: int
    graphopt: int

    @property
    def ratio(self):
        """Ours to Grappler's."""
        return self.graphopt / self.grappler

    @property
    def is_too_large(self):
        """Whether it is further above Grappler's count than any one graph may be."""
        return self.graphopt > max(WORST_RATIO * self.grappler, self.grappler + WORST_EXCESS)


def measure(path, spec):
    """The row of one graph; None if it is too small to count."""
    graph, recorded = graphopt.load(path), spec.get("needed_nodes", {})
    original = recorded.get("original") or needed_nodes(graph.to_proto(), spec)
    if original < MIN_NODES:
        return None
    graphopt.optimize(
        graph, outputs=spec["fetches"], inputs=list(spec["feeds"]), strip_debug=True, keep_container=False
    )
    grappler = recorded.get("grappler_optimize") or _after_grappler(path, spec)
    return Row(path.name, original, grappler, needed_nodes(graph.to_proto(), spec))


def _after_grappler(path, spec):
    from benchmarks import grappler_peer  # imports TensorFlow

    return needed_nodes(
        grappler_peer.run_grappler(grappler_peer.read(path), spec["fetches"], "optimize"), spec
    )


def rows_of(folder):
    """The row of each graph in the folder that counts."""
    specs = json.loads((folder / "RUN.json").read_text())
    rows = (measure(folder / name, spec) for name, spec in specs.items() if not name.startswith(LEFT_OUT))
    return [row for row in rows if row is not None]


def main(*folders):
    """Print the table and the summary, and return the exit code."""
    rows = [row for folder in folders for row in rows_of(Path(folder))]
    print("| Graph | Original | Grappler | graphopt | Ratio |\n|---|--:|--:|--:|--:|")
    for row in rows:
        print(f"| {row.name} | {row.original} | {row.grappler} | {row.graphopt} | {row.ratio:.2f} |")
    mean, worst = geometric_mean(row.ratio for row in rows), max(rows, key=lambda row: row.ratio)
    print(f"\nGeometric mean of {len(rows)} graphs: {mean:.3f}. Worst: {worst.ratio:.2f} ({worst.name}).")
    return int(mean > GOAL or any(row.is_too_large for row in rows))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
