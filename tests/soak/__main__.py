"""`make soak`: 20,000 random programs against TensorFlow, and 300,000 fuzzed inputs, on two cores."""

import sys

from tests.fuzz import batches
from tests.fuzz.__main__ import KINDS as FUZZ_TARGETS
from tests.fuzz.batches import Kind

# A batch takes about two minutes, so that importing TensorFlow is a small part of it.
_PROGRAMS = [
    Kind("tests.soak.programs", name, count, per_batch)
    for name, count, per_batch in [
        ("tensor", 5_000, 625),
        ("layers", 7_500, 1_500),
        ("control-flow", 1_500, 750),
        ("stateful", 800, 800),
        ("variables", 200, 100),
        ("traced", 150, 150),
        ("batch", 2_000, 1_000),
        ("frozen-batch", 1_200, 600),
        ("lists", 600, 600),
        ("unrolling", 650, 650),
        ("layout", 400, 400),
    ]
]
_INPUTS = {
    "commands": 10_000,
    "edits": 5_000,
    "freezing": 15_000,
    "text": 25_000,
    "containers": 40_000,
    "binary": 50_000,
    "checkpoints": 50_000,
    "tensors": 25_000,
    "feeds": 10_000,
    "kernels": 70_000,
}
GROUPS = {
    "Programs": _PROGRAMS,
    "Fuzzed inputs": [kind._replace(count=_INPUTS[kind.name]) for kind in FUZZ_TARGETS],
}

if __name__ == "__main__":
    sys.exit(batches.main(GROUPS, prog="python -m tests.soak", description=__doc__))
