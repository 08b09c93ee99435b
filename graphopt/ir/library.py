"""What a graph shares with the bodies of its functions: the functions, and the rest of the GraphDef."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING

from graphopt.ir.definition import Definitions
from graphopt.ir.function import Function
from graphopt.ir.serializing import serialize
from graphopt.ir.stored import Piece, as_field
from graphopt.schema import pb
from graphopt.schema.signatures import Signature, op_signature

if TYPE_CHECKING:
    from graphopt.ir.graph import Graph
    from graphopt.ir.node import Node

_LIBRARY_FIELD, _FUNCTION_FIELD = 2, 1


class FunctionLibrary:
    """Only a Graph edits this, so that every edit is in its change log."""

    def __init__(self, new_body: Callable[[str, Iterable[Node]], Graph]) -> None:
        self.new_body = new_body
        """Makes the body of the named function from its nodes."""
        self.functions: dict[str, Function] = {}
        self.removed: dict[str, Function] = {}
        """Kept for undoing. Their gradient entries no longer count, and their names are not used again."""
        self.rest = pb.GraphDef()
        """Every field but nodes and functions, as it was read. It never changes, so copies share it."""
        self.definitions = Definitions(self.signature)
        self._suffixes: dict[str, int] = {}

    def signature(self, op: str) -> Signature | None:
        """The signature of a registered op or of one of the functions."""
        function = self.functions.get(op)
        return op_signature(op) if function is None else function.signature

    def unique_name(self, wanted: str, taken: Collection[str]) -> str:
        """A name close to `wanted` that is not in `taken`, and that no op or function has had."""
        name = wanted
        while name in self.removed or name in taken or self.signature(name) is not None:
            self._suffixes[wanted] = suffix = self._suffixes.get(wanted, 0) + 1
            name = f"{wanted}_{suffix}"
        return name

    def gradients(self) -> list[pb.GradientDef]:
        """The gradient entries, less those of removed functions."""
        return [each for each in self.rest.library.gradient if each.function_name not in self.removed]

    def registered_gradients(self) -> list[pb.RegisteredGradient]:
        """The entries for `_gradient_op_type`s, less those whose function is removed."""
        entries = self.rest.library.registered_gradients
        return [each for each in entries if each.gradient_func not in self.removed]

    def pieces(self) -> list[Piece]:
        """The serialized GraphDef without its nodes, functions by name."""
        rest = copy.deepcopy(self.rest)
        if self.removed:
            del rest.library.gradient[:], rest.library.registered_gradients[:]
            rest.library.gradient.extend(self.gradients())
            rest.library.registered_gradients.extend(self.registered_gradients())
        functions = (self.functions[name].pieces() for name in sorted(self.functions))
        library = [
            *(piece for each in functions for piece in as_field(_FUNCTION_FIELD, each)),
            serialize(rest.library),
        ]
        is_stored = any(library) or (rest.HasField("library") and not self.removed)
        rest.ClearField("library")
        return [*(as_field(_LIBRARY_FIELD, library) if is_stored else ()), serialize(rest)]
