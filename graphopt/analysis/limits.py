"""How much may be computed in advance."""

from typing import NamedTuple


class Limits(NamedTuple):
    """The user's bounds on constant folding, and two fixed ones on a whole sweep."""

    max_growth: int = 64 * 1024
    max_constant_bytes: int = 10 * 1024 * 1024
    fold_quantized: bool = False
    max_total_bytes: int = 2**31  # all results are held at once, and no graph file is larger
    max_total_steps: int = 2**35  # multiply-adds, roughly
