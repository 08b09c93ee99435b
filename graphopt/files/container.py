"""The MetaGraph, and perhaps the SavedModel, around a graph."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from graphopt.analysis.interface import INPUT_OPS, declared_shape
from graphopt.files import references
from graphopt.files.node_names import rename_nodes
from graphopt.files.references import Reference, Use, components, tensor_ref
from graphopt.files.signature_edits import set_signatures
from graphopt.ir.container import ServingSignature
from graphopt.ir.graph import Graph
from graphopt.ir.node import TensorRef
from graphopt.ir.shapes import Shape, are_compatible, decode_shape, encode_shape
from graphopt.ir.stored import Piece
from graphopt.schema import pb


class Siblings(NamedTuple):
    """The rest of a SavedModel: the whole message, and which of its MetaGraphs is ours."""

    model: pb.SavedModel
    position: int


@dataclass(frozen=True, eq=False)
class MetaGraph:
    """The `Container` of a graph that was read from a MetaGraphDef or a SavedModel."""

    proto: pb.MetaGraphDef
    """Without its graph_def."""
    path: Path | None = None
    siblings: Siblings | None = None
    broken_on_arrival: frozenset[str] = frozenset()
    """What `dangling` found in the file as it was read."""
    input_shapes: Mapping[TensorRef, Shape] = field(default_factory=dict)
    """What each signature input declared when the signatures last agreed with the graph."""
    frozen_files: Mapping[str, list[Piece]] | None = None
    """Once frozen, the files that take the place of the old checkpoint and assets, by their paths."""

    def arrived_with(self, graph: Graph) -> MetaGraph:
        """The same container, knowing enough of `graph` as it is now to tell later edits from old faults."""
        inputs = (tensor for signature in self.signatures.values() for tensor in signature.inputs.values())
        shapes = {
            tensor: declared_shape(graph, graph[tensor.node])
            for tensor in inputs
            if tensor.node in graph and graph[tensor.node].op in INPUT_OPS
        }
        return replace(self, broken_on_arrival=frozenset(self.dangling(graph)), input_shapes=shapes)

    @property
    def kind(self) -> str:
        return "MetaGraphDef" if self.siblings is None else "SavedModel"

    @property
    def tags(self) -> tuple[str, ...]:
        return tuple(self.proto.meta_info_def.tags)

    @cached_property
    def signatures(self) -> dict[str, ServingSignature]:
        return references.serving_signatures(self.proto)

    @cached_property
    def initializers(self) -> Collection[str]:
        return self._nodes(Use.INITIALIZE)

    @property
    def restore_op(self) -> str:
        return tensor_ref(self.proto.saver_def.restore_op_name).node

    @cached_property
    def referenced_nodes(self) -> Collection[str]:
        return self._nodes(Use.LOOK_UP, Use.INITIALIZE, Use.FEED)

    @cached_property
    def fed_tensors(self) -> Collection[TensorRef]:
        return dict.fromkeys(tensor_ref(r.name) for r in self._references if r.use is Use.FEED).keys()

    @cached_property
    def referenced_functions(self) -> Collection[str]:
        return dict.fromkeys(references.referenced_functions(self.proto)).keys()

    @cached_property
    def referenced_in_functions(self) -> Collection[tuple[str, str]]:
        """(function, node) for each node of a function body that the object graph captures by name."""
        return sorted({(r.function, tensor_ref(r.name).node) for r in self._references if r.function})

    def without_inputs(self, tensors: Collection[TensorRef]) -> MetaGraph:
        proto = copy.deepcopy(self.proto)
        for signature in proto.signature_def.values():
            for key in list(signature.inputs):
                parts = [tensor_ref(name) for _, name in components(key, signature.inputs[key])]
                if parts and all(part in tensors for part in parts):
                    del signature.inputs[key]
                    signature.defaults.pop(key, None)
        return replace(self, proto=proto)

    def with_signatures(self, signatures: Mapping[str, ServingSignature]) -> MetaGraph:
        proto = copy.deepcopy(self.proto)
        set_signatures(proto, signatures)
        return replace(self, proto=proto)

    def with_node_names(self, names: Mapping[str, str]) -> MetaGraph:
        if not rename_nodes(proto := copy.deepcopy(self.proto), names):
            return self
        shapes = {ref._replace(node=names.get(ref.node, ref.node)): s for ref, s in self.input_shapes.items()}
        return replace(self, proto=proto, input_shapes=shapes)

    def with_input_shapes(self, shapes: Mapping[TensorRef, Shape]) -> MetaGraph:
        """The same container, but its SignatureDefs give these shapes for these inputs."""
        proto = copy.deepcopy(self.proto)
        for signature in proto.signature_def.values():
            for key, info in signature.inputs.items():
                if (tensor := tensor_ref(info.name)) not in shapes:
                    continue
                info.ClearField("tensor_shape")
                encode_shape(shapes[tensor], info.tensor_shape)
                default = signature.defaults.get(key)
                if default and not are_compatible(decode_shape(default.tensor_shape), shapes[tensor]):
                    del signature.defaults[key]
        return replace(self, proto=proto, input_shapes={**self.input_shapes, **shapes})

    def dangling(self, graph: Graph) -> Iterator[str]:
        """A sentence for each reference to something that `graph` lacks."""
        for name, _, owner, function in self._references:
            if function is None and not resolves(graph, name):
                yield f"{owner} refers to '{name}', which is not in the graph"
            elif function and function in graph.functions:
                body = graph.functions[function].body
                if body is not None and not resolves(body, name):
                    yield f"{owner} refers to '{name}', which is not in function '{function}'"
        for function in self.referenced_functions:
            if function not in graph.functions:
                yield f"the object graph refers to function '{function}', which is not in the library"

    @cached_property
    def _references(self) -> list[Reference]:
        return references.references(self.proto)

    def _nodes(self, *uses: Use) -> Collection[str]:
        names = (tensor_ref(r.name).node for r in self._references if r.use in uses and not r.function)
        return dict.fromkeys(sorted(names)).keys()  # ordered, and quick to search


def resolves(graph: Graph, name: str) -> bool:
    """Whether `name` is a node of the graph, or one of a node's outputs."""
    node, port = tensor_ref(name)
    if node not in graph:
        return False
    outputs = graph[node].output_dtypes if node != name else None
    return outputs is None or port < len(outputs)
