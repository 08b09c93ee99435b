"""The graph, the one way to edit it, and the log of every change."""

from __future__ import annotations

import copy
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

from graphopt.errors import Diagnostic, InvalidArgumentError, InvalidGraphError
from graphopt.ir import dtypes
from graphopt.ir.changes import Change, ContainerChanged, FunctionAdded, Patch
from graphopt.ir.container import Container
from graphopt.ir.control_flow import NEXT_ITERATIONS
from graphopt.ir.definition import Definition
from graphopt.ir.faults import DUPLICATE_NAME
from graphopt.ir.function import Function
from graphopt.ir.graph_def import encode_graph_def, read_graph_def
from graphopt.ir.library import FunctionLibrary
from graphopt.ir.node import Node, TensorRef, make_node
from graphopt.ir.renaming import renaming
from graphopt.ir.stored import Payloads, Piece, blocks_of, joined
from graphopt.ir.view import GraphView
from graphopt.progress import counted
from graphopt.schema import pb

LEGAL_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./-]*(>[A-Za-z0-9.][A-Za-z0-9_./-]*)*")


def check_name(name: str) -> None:
    """Raise unless TensorFlow accepts a node of this name."""
    if not LEGAL_NAME.fullmatch(name):
        raise InvalidArgumentError(
            f"'{name}' is no legal name. Start with a letter or digit, then use only those and _ . / -"
        )


class Graph(GraphView):
    """A TensorFlow graph, or the body of one of its functions. Iterating gives the nodes in file order."""

    def __init__(self) -> None:
        super().__init__(FunctionLibrary(self._new_body))
        self.origin: object | None = None
        """Where `graphopt.files` read the graph from."""
        self.defects: tuple[Diagnostic, ...] = ()
        """Faults of the file that no Graph can hold, such as a second node of one name."""
        self.function_name: str | None = None
        """Which function this is the body of."""
        self._container: Container | None = None
        self._name_suffixes: dict[str, int] = {}
        # The bodies of a graph's functions share these with it, and its library too.
        self._top, self._log = self, list[Change]()

    @classmethod
    def from_proto(cls, graph_def: pb.GraphDef) -> Graph:
        """Take over `graph_def`, which the caller must not use again. One of TensorFlow's class is copied."""
        is_ours: bool = isinstance(graph_def, pb.GraphDef)
        graph_def = graph_def if is_ours else pb.GraphDef.FromString(graph_def.SerializeToString())
        return graph_with_payloads(graph_def, {})

    def encode(self) -> Iterator[bytes]:
        """The binary GraphDef in pieces, so that it is never in memory twice."""
        return map(bytes, blocks_of(pieces_of(self)))

    def to_proto(self) -> pb.GraphDef:
        """A copy of the graph as a GraphDef, nodes in execution order."""
        return pb.GraphDef.FromString(joined(pieces_of(self)))

    def copy(self) -> Graph:
        """An independent graph with an empty change log. Weights are shared, not copied."""
        graph = Graph()
        graph._container, graph.defects, graph.origin = self._container, self.defects, self.origin
        graph._nodes, library = self._nodes.copy(), graph._library
        library.rest, library.removed = self._library.rest, self._library.removed.copy()
        library.functions = {name: function.copy_into(library) for name, function in self.functions.items()}
        return graph

    @property
    def container(self) -> Container | None:
        """The MetaGraph or SavedModel around the graph. Setting it is an edit like any other."""
        return self._container

    @container.setter
    def container(self, container: Container | None) -> None:
        self.apply(Patch(containers=[container]))

    def bodies(self) -> Iterator[Graph]:
        """This graph, then the body of each function that has one, by name."""
        yield self
        for name in sorted(self._library.functions):
            if (body := self._library.functions[name].body) is not None:
                yield body

    # The change log

    @property
    def revision(self) -> int:
        """How many changes the graph and its functions have seen."""
        return len(self._log)

    def changes_since(self, revision: int) -> list[Change]:
        """The log from `revision` on, oldest first."""
        return self._log[revision:]

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Undo every change made inside the block if it raises."""
        revision = self.revision
        try:
            yield
        except BaseException:
            while self.revision > revision:
                self._undo(self._log.pop())
            raise

    def _undo(self, change: Change) -> None:
        functions = self._library.functions
        if isinstance(change, ContainerChanged):
            self._top._container = change.previous
        elif isinstance(change, FunctionAdded):
            del functions[change.name]
        elif change.before is change.after:
            functions[change.name] = self._library.removed.pop(change.name)
        else:
            owner = self._top if change.function is None else functions[change.function].body
            assert owner is not None
            owner._store({change.name: change.before})

    # Editing: everything goes through `apply`

    def unique_name(self, wanted: str, taken: Collection[str] = ()) -> str:
        """A legal node name close to `wanted` that is neither in the graph nor in `taken`."""
        if not LEGAL_NAME.fullmatch(wanted):
            wanted = re.sub(r"[^A-Za-z0-9_./-]", "_", wanted).lstrip("_/-") or "node"
        name = wanted
        while name in self._nodes or name in taken:
            self._name_suffixes[wanted] = suffix = self._name_suffixes.get(wanted, 0) + 1
            name = f"{wanted}_{suffix}"
        return name

    def unique_function_name(self, wanted: str, taken: Collection[str] = ()) -> str:
        """A name close to `wanted` that is not in `taken`, and that no op or function has had."""
        return self._library.unique_name(wanted, taken)

    def add(self, node: Node) -> Node:
        """Add a node from a NodeBuilder. Its inputs may be added later, as a loop needs."""
        if node.name in self._nodes:
            self._refuse_second(node.name)
        if node.signature is None and node.op in self._library.functions:
            definition = Definition(node.op, node._definition.proto, self.signature(node.op))
            node = make_node(node.name, definition, node.inputs, node.control_inputs)
        self._commit({node.name: node}, "edit")
        return node

    def remove(self, name: str) -> None:
        """Remove a node that nothing reads."""
        self.apply(Patch(removed={self[name].name: None}))

    def set_attr(self, name: str, attr: str, value: Any) -> None:
        """Set an attr of a node, as `NodeBuilder.attr` does."""
        self._replace(self[name].edited(attrs={attr: value}))

    def set_device(self, name: str, device: str) -> None:
        """Set the device of a node; an empty string clears it."""
        self._replace(self[name].edited(device=device))

    def set_input(self, name: str, index: int, tensor: str | TensorRef) -> None:
        """Make data input `index` of a node read `tensor`."""
        inputs = list(self[name].inputs)
        if not 0 <= index < len(inputs):
            raise InvalidArgumentError(f"Node '{name}' has no input {index}: it has {len(inputs)}.")
        inputs[index] = self.tensor(tensor)
        self._replace(self[name].rewired(inputs=inputs))

    def set_control_inputs(self, name: str, control_inputs: Iterable[str]) -> None:
        """Replace the control inputs of a node."""
        self._replace(self[name].rewired(control_inputs=control_inputs))

    def rename(self, old: str, new: str) -> None:
        """Give a node another name. Its readers, colocation, and the signatures and collections follow."""
        check_name(new)
        if self[old].name == new:
            return
        if new in self._nodes:
            self._refuse_second(new)
        if self.function_name is not None:
            function, container = self.functions[self.function_name], self._top._container
            captures = container.referenced_in_functions if container else ()
            ends = (*function.arguments, *function.results, *function.control_outputs)
            if old in ends or (function.name, old) in captures:
                raise InvalidArgumentError(
                    f"'{old}' is known outside its function, so it must keep its name."
                )
        self.apply(renaming(self, self._container, {old: new}))

    def replace_uses(self, old: str | TensorRef, new: str | TensorRef) -> None:
        """Make the nodes that read the tensor `old` read `new`, but for those from which `new` is computed.

        Control inputs and signatures stay as they are.
        """
        old, new = self.tensor(old), self.tensor(new)
        was, now = self.dtype(old), self.dtype(new)
        if was and now and dtypes.base(was) != dtypes.base(now):
            raise InvalidArgumentError(
                f"'{old}' is {dtypes.name_of(was)} and '{new}' is {dtypes.name_of(now)}. Put a Cast after it."
            )
        upstream = set() if new in self[old.node].inputs else self._upstream_in_one_iteration(new.node)
        patch = Patch()
        for node in sorted(self.consumers(old.node), key=lambda node: node.name):
            if old in node.inputs and node.name not in upstream:
                patch.put(node.rewired(inputs=[new if ref == old else ref for ref in node.inputs]))
        self.apply(patch)

    def _upstream_in_one_iteration(self, name: str) -> set[str]:
        return self.ancestors([name], {TensorRef(node.name) for node in self if node.op in NEXT_ITERATIONS})

    def _refuse_second(self, name: str) -> NoReturn:
        remedy = f"Choose another name, such as '{self.unique_name(name)}'."
        raise InvalidGraphError([DUPLICATE_NAME.at(name, "is already in the graph", remedy=remedy)])

    def add_function(self, proto: pb.FunctionDef, cause: str = "edit") -> str:
        """Take over a function whose types are fixed, and return the new name that it has in the library."""
        name = self.unique_function_name(proto.signature.name)
        self.apply(Patch(functions={name: proto}), cause)
        return name

    def remove_function(self, name: str, cause: str = "edit") -> None:
        """Remove a function from the library, with its gradient entry."""
        self.apply(Patch(removed_functions={name: None}), cause)

    def _replace(self, node: Node) -> None:
        self.apply(Patch(nodes={node.name: node}))

    def apply(self, patch: Patch, cause: str = "edit") -> None:
        """Make all of the patch's edits, or none if one would leave an input without its node."""
        library, log = self._library, self._log
        edits = patch.node_edits(self._nodes, self._consumers_of_any, self.function_name)
        leaving = {name: library.functions[name] for name in patch.removed_functions}
        for name, proto in patch.functions.items():
            proto.signature.name = name
            function = library.functions[name] = Function(proto, library)
            log.append(FunctionAdded(name, None, None, cause, name))
            log += [Change(node.name, None, node, cause, name) for node in function.body or ()]
        self._commit(edits, cause)
        for name in leaving:
            library.removed[name] = library.functions.pop(name)
            log.append(Change(name, None, None, cause, name))
        for container in patch.containers:
            log.append(ContainerChanged.replacing(self._top._container, cause))
            self._top._container = container

    def _commit(self, edits: dict[str, Node | None], cause: str) -> None:
        function = self.function_name
        self._log += [
            Change(name, self._nodes.get(name), node, cause, function) for name, node in edits.items()
        ]
        self._store(edits)

    def _new_body(self, function_name: str, nodes: Iterable[Node]) -> Graph:
        body = Graph()
        body.function_name, body._nodes = function_name, {node.name: node for node in nodes}
        body._top, body._library, body._log = self, self._library, self._log
        return body


def with_nodes(graph: Graph, nodes: Iterable[Node]) -> Graph:
    """A graph of these nodes that shares the functions and versions of `graph`, for reading only."""
    view = Graph()
    view.function_name, view._library = graph.function_name, graph._library
    view._nodes = {node.name: node for node in nodes}
    return view


def graph_with_payloads(graph_def: pb.GraphDef, payloads: Mapping[int | None, Payloads]) -> Graph:
    """Take over a `graph_def` whose large constants lack their content. See `read_graph_def`."""
    graph = Graph()
    graph._nodes, graph.defects = read_graph_def(graph_def, graph._library, payloads)
    return graph


def pieces_of(graph: Graph) -> Iterator[Piece]:
    """The binary GraphDef, with its weights not yet read."""
    return encode_graph_def(counted(graph.execution_order()), graph._library)


def snapshots(graph: Graph, functions: Iterable[str] | None = None) -> list[Graph]:
    """The `bodies` as they are now, for reading only. Unlike `Graph.copy`, this converts no function.

    With `functions`, the bodies of all others are left out, and so are not parsed.
    """
    names = sorted(graph.functions if functions is None else functions)
    library, copies = copy.copy(graph._library), []
    library.functions, library.removed = library.functions.copy(), library.removed.copy()
    for body in (graph, *(body for name in names if (body := graph.functions[name].body) is not None)):
        snapshot = Graph()
        snapshot.function_name, snapshot._library = body.function_name, library
        snapshot._nodes = body._nodes.copy()
        copies.append(snapshot)
    return copies
