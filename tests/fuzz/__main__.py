"""`make fuzz`: every target, on two cores."""

import sys

from tests.fuzz import batches
from tests.fuzz.batches import Kind

_SEEDED, _GUIDED = "tests.fuzz.campaign", "tests.fuzz.guided"
KINDS = [
    Kind(_SEEDED, "commands", 10_000, 1_250),
    Kind(_SEEDED, "edits", 5_000, 2_500),
    Kind(_SEEDED, "freezing", 5_000, 5_000),
    Kind(_GUIDED, "text", 15_000, 25_000),
    Kind(_GUIDED, "containers", 15_000, 25_000),
    Kind(_GUIDED, "binary", 15_000, 25_000),
    Kind(_GUIDED, "checkpoints", 15_000, 25_000),
    Kind(_GUIDED, "tensors", 10_000, 25_000),
    Kind(_GUIDED, "feeds", 5_000, 25_000),
    Kind(_SEEDED, "kernels", 25_000, 10_000),
]

if __name__ == "__main__":
    sys.exit(batches.main({"Fuzzed inputs": KINDS}, prog="python -m tests.fuzz", description=__doc__))
