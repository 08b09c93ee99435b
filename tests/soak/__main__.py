"""`make soak`: 20,000 random programs against TensorFlow, and 300,000 fuzzed inputs, on two cores."""

import sys

from tests.fuzz import batches
from tests.fuzz.__main__ import KINDS as FUZZ_TARGETS
from tests.fuzz.batches import Kind

# A batch takes about two minutes, so that importing TensorFlow is a small part of it.
_PROGRAMS = [
    Kind("tests.soak.programs", name, count, per_batch)
    for name, count, per_batch in [
        ("tensor", 6_000, 750),
        ("layers", 7_000, 1_750),
        ("control-flow", 1_500, 750),
        ("stateful", 600, 600),
        ("variables", 400, 200),
        ("traced", 200, 100),
        ("batch", 1_500, 1_500),
        ("frozen-batch", 1_500, 750),
        ("lists", 500, 500),
        ("unrolling", 400, 400),
        ("layout", 400, 400),
    ]
]
_INPUTS = {
    "commands": 12_500,
    "edits": 7_500,
    "freezing": 20_000,
    "text": 25_000,
    "containers": 40_000,
    "binary": 50_000,
    "checkpoints": 50_000,
    "tensors": 25_000,
    "feeds": 10_000,
    "kernels": 60_000,
}
GROUPS = {
    "Programs": _PROGRAMS,
    "Fuzzed inputs": [kind._replace(count=_INPUTS[kind.name]) for kind in FUZZ_TARGETS],
}

if __name__ == "__main__":
    sys.exit(batches.main(GROUPS, prog="python -m tests.soak", description=__doc__))
