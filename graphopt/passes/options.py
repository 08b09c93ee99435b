"""The options that `fold` and `optimize` share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypedDict

from graphopt.ir.node import Node
from graphopt.passes.names import NameGenerator


class RewriteOptions(TypedDict, total=False):
    """Keyword arguments, all optional. Those with a command-line twin mean the same as it does."""

    outputs: Iterable[str] | None
    inputs: Iterable[str] | None
    pins: Mapping[str, Any] | None
    """`--set`: a value for each input that is to go."""
    input_shapes: Mapping[str, Sequence[int | None]] | None
    keep: Iterable[str] | None
    skip_ops: Iterable[str] | None
    name_generator: str | NameGenerator | None
    consider: Callable[[Node], bool] | None
    """Asked once about each node but Consts. A node that it refuses is left as it is."""
    max_growth: int
    max_constant_bytes: int
    fold_quantized: bool
    clear_devices: bool
    strip_default_attrs: bool
    strip_debug: bool
    keep_container: bool
    """False if only the GraphDef will be saved: the saver and the like are then pruned too."""
    progress: Callable[[str], None] | None
    """Told of each step as it starts."""
