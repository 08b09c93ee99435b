"""Matching the tensors of two graphs, by their names or by their keys in the signatures."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from graphopt.analysis.interface import look_up
from graphopt.analysis.keys import Key, keys_of, legal_name, signatures_of
from graphopt.errors import InvalidArgumentError
from graphopt.ir.container import ServingSignature
from graphopt.ir.graph import Graph
from graphopt.ir.node import TensorRef

Signatures = Mapping[str, ServingSignature]


class InterfacesDifferError(InvalidArgumentError):
    """No caller could use the two graphs in the same way."""


@dataclass
class Pairing:
    """Outputs that can be compared in one run. Each dict is keyed by the first graph's tensors."""

    outputs: dict[TensorRef, TensorRef] = field(default_factory=dict)
    inputs: dict[TensorRef, TensorRef] = field(default_factory=dict)
    """Any other input goes by its name."""
    keys: dict[TensorRef, str] = field(default_factory=dict)
    """What callers of a signature know each output as."""
    _twins: set[TensorRef] = field(default_factory=set)  # the values of `inputs`

    def can_match(self, inputs: Iterable[tuple[TensorRef, TensorRef]]) -> bool:
        """Whether no tensor of these pairs is already matched with another."""
        return all(self.inputs[a] == b if a in self.inputs else b not in self._twins for a, b in inputs)

    def match(self, inputs: Collection[tuple[TensorRef, TensorRef]]) -> None:
        """Add pairs of inputs."""
        self.inputs.update(inputs)
        self._twins.update(twin for _, twin in inputs)

    def describe(self, output: TensorRef) -> str:
        """The output, as the subject of a sentence."""
        if output not in self.keys:
            return f"'{output}'"
        other = self.outputs[output]
        where = "" if other == output else f" in the first graph, '{other}' in the second"
        return f"The {self.keys[output]} ('{output}'{where})"


def pair_by_name(
    a: Graph, b: Graph, in_b: Signatures, outputs: Collection[TensorRef], names: Iterable[str]
) -> list[Pairing]:
    """Each of `outputs` with what `names` means in `b`, whose signatures are `in_b`, or else its namesake."""
    twins = {
        key: twin
        for key in keys_of(signatures_of(a))
        if key.signature in in_b
        and (twin := in_b[key.signature][key.is_output].get(key.name))
        and twin.node in b
        and key.tensor.node in a
    }
    # A tensor is paired with another name if its own has gone, or if that name is its key.
    renamed = {
        (key.tensor, key.is_output): twin
        for key, twin in twins.items()
        if b.dtype(key.tensor) is None or (not key.is_output and twin.node == legal_name(key.name))
    }
    inputs = {(tensor, twin) for (tensor, is_output), twin in renamed.items() if not is_output}
    pairs = []
    for tensor, key in (look_up(a, name, or_node=True) for name in names):
        twin = twins.get(key) if isinstance(key, Key) else None
        pairs.append((tensor, twin or renamed.get((tensor, True)) or renamed.get((tensor, False)) or tensor))
    pairings: list[Pairing] = []
    for tensor, twin in pairs or zip(outputs, outputs, strict=True):
        if tensor in outputs:
            pairing = _pairing_for(pairings, tensor, twin, set())
            pairing.outputs[tensor] = twin
    for pairing in pairings:
        pairing.match(sorted(inputs))
    return pairings


def pair_by_key(
    in_a: Signatures, in_b: Signatures, outputs: Collection[TensorRef], pinned: Collection[TensorRef]
) -> list[Pairing]:
    """Match `outputs` and the inputs by signature and key. Signatures share a Pairing where they can.

    The second graph may have more signatures and outputs. Either may lack an input that is `pinned`.
    """
    pairings: list[Pairing] = []
    for name, first in sorted(in_a.items()):
        if (second := in_b.get(name)) is None:
            raise InterfacesDifferError(
                f"The second graph has no signature '{name}'. "
                "If it is not needed, use --outputs or --signature."
            )
        inputs = _paired_inputs(name, first, second, pinned)
        for key, tensor in sorted(first.outputs.items()):
            if key not in second.outputs:
                raise InterfacesDifferError(
                    f"The signature '{name}' of the second graph has no output '{key}'. "
                    "If it is not needed, use --outputs."
                )
            if tensor in outputs:
                pairing = _pairing_for(pairings, tensor, second.outputs[key], inputs)
                pairing.match(inputs)
                pairing.outputs[tensor] = second.outputs[key]
                pairing.keys.setdefault(tensor, f"output '{key}' of the signature '{name}'")
    return pairings


def _paired_inputs(
    name: str, first: ServingSignature, second: ServingSignature, pinned: Collection[TensorRef]
) -> set[tuple[TensorRef, TensorRef]]:
    for side, own, other in (("first", first, second), ("second", second, first)):
        for key, tensor in sorted(own.inputs.items()):
            if key not in other.inputs and tensor not in pinned:
                raise InterfacesDifferError(
                    f"The signature '{name}' takes '{key}' only in the {side} graph. "
                    f"If that input was pinned, add --set {tensor.node}=VALUE."
                )
    pairs = {(tensor, second.inputs[key]) for key, tensor in first.inputs.items() if key in second.inputs}
    if not _is_one_to_one(pairs):
        raise InterfacesDifferError(
            f"Two inputs of the signature '{name}' are the same tensor in only one of the graphs."
        )
    return pairs


def _pairing_for(
    pairings: list[Pairing], output: TensorRef, other: TensorRef, inputs: set[tuple[TensorRef, TensorRef]]
) -> Pairing:
    """The first of `pairings` that does not already match these tensors otherwise, or one added to them."""
    for pairing in pairings:
        if pairing.outputs.get(output, other) == other and pairing.can_match(inputs):
            return pairing
    pairings.append(Pairing())
    return pairings[-1]


def _is_one_to_one(pairs: set[tuple[TensorRef, TensorRef]]) -> bool:
    return len(pairs) == len({first for first, _ in pairs}) == len({second for _, second in pairs})
