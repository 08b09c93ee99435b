"""How much may be computed in advance."""

from typing import NamedTuple


class Limits(NamedTuple):
    """The user's bounds on constant folding, and two fixed ones."""

    max_growth: int = 64 * 1024
    max_constant_bytes: int = 10 * 1024 * 1024
    fold_quantized: bool = False
    max_total_bytes: int = 2**31  # all results are held at once, and no graph file is larger
    max_total_steps: int = 2**34  # bytes read or written, and multiply-adds


class Work:
    """The steps taken so far. Sweeps that share one share `max_total_steps`."""

    steps = 0
