"""Turning the names in the options into tensors of the graph, before any pass runs."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple, TypeVar

from graphopt.analysis.inner_nodes import InnerNode
from graphopt.analysis.interface import INPUT_OPS, look_up
from graphopt.analysis.keys import DEFAULT_SIGNATURE, Key, keys_of, signatures_of
from graphopt.errors import InvalidArgumentError
from graphopt.ir.graph import Graph
from graphopt.ir.node import TensorRef
from graphopt.rewrite.options import Options, with_names

_Value = TypeVar("_Value")


class Request(NamedTuple):
    """What the user asked for."""

    options: Options
    """With a tensor's name in place of each key, and with the signatures and inputs that freezing implies."""
    keys: tuple[Key, ...] = ()
    """The inputs and outputs that were asked for by key."""
    verbatim: frozenset[TensorRef] = frozenset()
    """Those that were asked for by a node's name."""
    inner: Mapping[str, InnerNode] = {}
    """The nodes inside functions that the options name, by those names."""
    chose_signature: bool = False
    """Whether the choice in `options.signature` is not the user's."""


def read_request(graph: Graph, options: Options) -> Request:
    """Check the signatures and names in the options against the graph."""
    if options.rename:  # the other options may use the new names too, where those mean nothing yet
        taken = {*graph.nodes, *(key.name for key in keys_of(signatures_of(graph)))}
        old_names = {new: old for old, new in options.rename.items() if new not in taken}
        options = replace(options, **with_names(vars(options), old_names))
    chosen = tuple(signatures_of(graph, options.signature)) if options.signature else ()
    if options.freeze and not (chosen or options.keep_container):
        chosen = likely_signatures(
            graph, options.outputs, [*options.inputs, *options.pins, *options.input_shapes]
        )
    keys, verbatim, inner = list[Key](), set[TensorRef](), dict[str, InnerNode]()

    def resolve(name: str, *, is_output: bool = False, is_asked_for: bool = True) -> str:
        tensor, found = look_up(graph, name, chosen, or_node=is_output)
        if isinstance(found, InnerNode):
            inner[tensor.node] = found
        if is_asked_for and isinstance(found, Key):
            spelling = name if name == found.name else name.removesuffix(":0")
            keys.append(found._replace(name=spelling, is_output=is_output))
        elif is_asked_for:
            verbatim.add(tensor)
        return str(tensor) if isinstance(found, Key) else name

    def by_tensor(values: Mapping[str, _Value]) -> dict[str, _Value]:
        resolved = {resolve(name, is_asked_for=False): value for name, value in values.items()}
        if len(resolved) < len(values):
            raise InvalidArgumentError(
                f"Two of {', '.join(sorted(values))} are the same tensor. Give it once."
            )
        return resolved

    resolved = replace(
        options,
        signature=chosen,
        inputs=tuple(map(resolve, options.inputs)),
        outputs=tuple(resolve(name, is_output=True) for name in options.outputs),
        pins=by_tensor(options.pins),
        input_shapes=by_tensor(options.input_shapes),
    )
    if options.freeze:
        resolved = replace(resolved, inputs=(*resolved.inputs, *_computed_inputs(graph, resolved)))
    return Request(resolved, tuple(keys), frozenset(verbatim), inner, bool(chosen) and not options.signature)


def likely_signatures(graph: Graph, outputs: Collection[str], inputs: Collection[str]) -> tuple[str, ...]:
    """Those that fit these names best, or of them the default one alone. Empty if that rules out none."""
    signatures = signatures_of(graph)
    if len(signatures) < 2:
        return ()
    fits = {name: _fit(graph, name, outputs, inputs) for name in signatures}
    best_fit = max(fits.values())
    best = tuple(name for name, fit in fits.items() if fit == best_fit)
    if DEFAULT_SIGNATURE in best and any(fits[DEFAULT_SIGNATURE]):
        return (DEFAULT_SIGNATURE,)
    return best if len(best) < len(signatures) else ()


def _fit(graph: Graph, signature: str, outputs: Iterable[str], inputs: Iterable[str]) -> tuple[bool, ...]:
    """Whether the signature knows the names; computes the outputs; returns them; and takes the inputs."""
    taken, returned = (set(tensors.values()) for tensors in signatures_of(graph, [signature])[signature])
    try:
        fetched = {_in_graph(graph, name, [signature], is_output=True) for name in outputs}
        fed = {_in_graph(graph, name, [signature]) for name in inputs}
    except InvalidArgumentError:
        return False, False, False, False
    computed = graph.ancestors([tensor.node for tensor in returned], taken) if fetched else ()
    return True, all(tensor.node in computed for tensor in fetched), fetched <= returned, fed <= taken


def _in_graph(graph: Graph, name: str, chosen: Iterable[str], *, is_output: bool = False) -> TensorRef:
    """The tensor, or for one inside a function, the call that leads there."""
    tensor, found = look_up(graph, name, chosen, or_node=is_output)
    return TensorRef(found.callers[0].name) if isinstance(found, InnerNode) else tensor


def _computed_inputs(graph: Graph, options: Options) -> list[str]:
    """The signatures' inputs that are no placeholders, and at which a frozen graph can be cut.

    One stays as it is if a signature needs it without taking it, or if the user feeds what it comes from.
    """
    chosen = options.signature
    signatures = signatures_of(graph, chosen)
    inputs = {key.tensor for key in keys_of(signatures) if not key.is_output and key.tensor.node in graph}
    inputs = {tensor for tensor in inputs if graph[tensor.node].op not in INPUT_OPS}
    if not inputs:
        return []
    given = {_in_graph(graph, name, chosen) for name in (*options.inputs, *options.pins)}
    for taken, returned in signatures.values():
        inputs -= _read_by(graph, returned.values(), {*taken.values(), *given}).difference(taken.values())
    downstream = graph.descendants(n.name for ref in given for n in graph.readers(ref.node, ref.port))
    inputs = {tensor for tensor in inputs - given if tensor.node not in downstream}
    if options.outputs:
        outputs = [_in_graph(graph, name, chosen, is_output=True) for name in options.outputs]
        inputs &= _read_by(graph, outputs, inputs | given)
    return [str(tensor) for tensor in sorted(inputs)]


def _read_by(graph: Graph, outputs: Collection[TensorRef], fed: Collection[TensorRef]) -> set[TensorRef]:
    needed = graph.ancestors([tensor.node for tensor in outputs if tensor not in fed], fed)
    return {*outputs, *(tensor for name in needed for tensor in graph[name].inputs)}
