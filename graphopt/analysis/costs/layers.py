"""The layers of a model, which a graph keeps only as the scopes in its names.

A layer is the widest scope with at most one product that has weights of its own. A recurrent loop counts
as one product. Where there are no scopes, a product and the small steps after it are a layer.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, chain, takewhile
from typing import NamedTuple

from graphopt.analysis.costs.computation import Computation
from graphopt.analysis.costs.opening import joined_scopes
from graphopt.analysis.costs.steps import is_main_op
from graphopt.ir.node import Node
from graphopt.ir.ordering import inputs_first

_LOWERED = re.compile(
    r"/(?:body|cond|then|else)/_\d+/"
)  # TensorFlow's names for what it took out of a function
_ONE_UNIT = re.compile(r"(^|/)(while|\w*(lstm|gru|rnn)_cell|separable_conv2d)(_\d+)?(?=/|$)")
_MOST_PRODUCTS_IN_A_UNIT = 8  # an LSTM with a product for each gate
_DEEPEST_SCOPE = 32


class Layer(NamedTuple):
    """Some active nodes, in order."""

    name: str
    """A scope, or else the name of the first node."""
    nodes: list[Node]


def find_layers(run: Computation) -> list[Layer]:
    """The layers, each after those that it reads. An input or an output's copy is a layer of its own."""
    nodes = [node for node in run.order if node.name in run.active]
    apart = run.sources | run.output_copies
    paths = {node.name: _path(node.name) for node in nodes if node.name not in apart}
    wide = _wide_scopes(run, nodes, paths)
    groups: dict[tuple[str, bool], list[Node]] = {}
    for node in nodes:
        is_apart = node.name in apart
        name = node.name
        for scope in () if is_apart else _scopes(paths[name]):
            if scope not in wide:
                name = scope
                break
        groups.setdefault((name, is_apart), []).append(node)
    reads = {node.name: [ref.node for ref in run.active_inputs(node)] for node in nodes}
    layers = _with_followers(reads, [Layer(name, group) for (name, _), group in groups.items()], apart)
    numbered = {f"{index:010}": layer for index, layer in enumerate(layers)}
    keys = {node.name: key for key, layer in numbered.items() for node in layer.nodes}
    sources = {
        key: [keys[name] for n in layer.nodes for name in reads[n.name]] for key, layer in numbered.items()
    }
    return [numbered[key] for key in inputs_first(sources)]


def shared_scope(names: Sequence[str]) -> str:
    """The longest prefix of all the names that ends in a slash, or nothing."""
    pairs = zip(min(names).split("/")[:-1], max(names).split("/")[:-1], strict=False)
    return "".join(part + "/" for part, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def model_scope(run: Computation, layers: Iterable[str]) -> str:
    """The scope around all of several layers, inputs and outputs aside, such as a Keras model's own."""
    inner = [name for name in layers if name not in run.sources and name not in run.output_copies]
    return shared_scope(inner) if len(inner) > 1 else ""


def _path(name: str) -> str:
    outer, *inner = _LOWERED.split(name.removeprefix("Func/"), _DEEPEST_SCOPE)
    for part in inner:
        outer = joined_scopes(outer, part)
    return outer


def _scopes(path: str) -> Iterable[str]:
    """`a`, `a/b` and `a/b/c`."""
    return accumulate(path.split("/", _DEEPEST_SCOPE), "{}/{}".format) if "/" in path else (path,)


def _wide_scopes(run: Computation, nodes: Sequence[Node], paths: dict[str, str]) -> set[str]:
    """The scopes that hold several layers."""
    products = [paths[n.name] for n in nodes if n.name in paths and n.name in run.weights and is_main_op(n)]
    units = [path[: match.end()] if (match := _ONE_UNIT.search(path)) else path for path in products]
    sizes = Counter(units)
    counted = {u if sizes[u] <= _MOST_PRODUCTS_IN_A_UNIT else p for u, p in zip(units, products, strict=True)}
    held = Counter(scope for path in counted for scope in _scopes(path))
    wide = {scope for scope, number in held.items() if number > 1}
    # The scope of the whole model is no layer either, however few products it has.
    tops = {path.partition("/")[0] for path in paths.values() if "/" in path}
    inner = {path.split("/", 2)[1] for path in paths.values() if path.count("/") > 1}
    return wide | tops if len(tops) == 1 and len(inner) > 1 else wide


def _with_followers(
    reads: Mapping[str, Sequence[str]], layers: Sequence[Layer], apart: set[str]
) -> list[Layer]:
    """Join each small step that has no scope of its own to the node whose only reader it is."""
    readers = Counter(chain.from_iterable(map(set, reads.values())))
    loose: dict[str, Layer] = {}
    found = []
    for layer in layers:
        node = layer.nodes[0]
        if len(layer.nodes) == 1 and layer.name == node.name and node.name not in apart:
            source, *others = set(reads[node.name]) or [""]
            if source in loose and readers[source] == 1 and not others and not is_main_op(node):
                loose[node.name] = loose[source]
                loose[source].nodes.append(node)
                continue
            loose[node.name] = layer
        found.append(layer)
    return found
