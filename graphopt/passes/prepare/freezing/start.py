"""The state in which a model starts, once a loader has restored its checkpoint and run its init op."""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING

from graphopt.analysis.origins import Site, sites_run_by
from graphopt.analysis.values.inference import infer_unchecked
from graphopt.analysis.variables import (
    ASSIGNS,
    Resource,
    Saved,
    SavedState,
    resource_of,
    restore_op,
    saved_state,
    variable_type,
)
from graphopt.errors import InvalidArgumentError
from graphopt.files.checkpoints import Checkpoint, checkpoint_of
from graphopt.files.container import MetaGraph
from graphopt.files.forms import Origin
from graphopt.files.frozen import local_initializers
from graphopt.files.loader_steps import asset_files
from graphopt.files.references import tensor_ref
from graphopt.ir import dtypes
from graphopt.ir.builder import make_const
from graphopt.ir.dtypes import Array
from graphopt.ir.function import is_caller
from graphopt.ir.graph import Graph, snapshots
from graphopt.ir.node import Node, TensorRef
from graphopt.ir.stored import Payload
from graphopt.ir.tensors import is_kept_apart
from graphopt.ops.traits import VARIABLES, is_update
from graphopt.passes.prepare.freezing.averages import Averages

if TYPE_CHECKING:
    from graphopt.rewrite.job import Job


class Start:
    """Made before the first edit. The checkpoint is opened only when a value is asked for."""

    def __init__(self, job: Job) -> None:
        self._options = job.options
        self.graph = snapshots(job.graph, functions=())[0]
        """The graph as it was read, with its saver and its container."""
        self.graph.container, self.graph.origin = job.graph.container, job.graph.origin
        container, pinned = job.graph.container, {tensor.node for tensor in job.interface.pinned}
        self._meta_graph = container.proto if isinstance(container, MetaGraph) else None
        self.initializers = (
            [name for name in container.initializers if name in job.graph] if container else []
        )
        self.assets = {
            name: asset.filename
            for asset in (asset_files(self._meta_graph) if self._meta_graph else ())
            if (name := tensor_ref(asset.tensor_info.name).node) not in pinned
        }
        """The file whose path the loader feeds to each of these top-level nodes."""

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return checkpoint_of(self.graph, self._options.checkpoint)

    @property
    def is_checkpoint_named(self) -> bool:
        return self._options.checkpoint is not None

    @cached_property
    def has_saver(self) -> bool:
        return restore_op(self.graph) is not None

    @cached_property
    def restored(self) -> SavedState:
        if self.has_saver:
            return saved_state(self.graph)
        return saved_state(self.graph, {key: entry.shape for key, entry in self.checkpoint.entries.items()})

    @cached_property
    def averages(self) -> Averages:
        return Averages(self.checkpoint.entries)

    def saved(self, variable: Node) -> Saved | None:
        """The entry that holds the variable's value. The init op runs later, so it has the last word."""
        if resource_of(variable) in self._set_by_init_op:
            return None
        saved = self.restored.variables.get(resource_of(variable))
        return self.averages.of(variable, saved) if saved and self._options.use_averages else saved

    def asset_in(self, site: Site | None) -> str | None:
        """The asset whose path a node gives, itself or as the value of a variable."""
        if site and (variable := _variable_read_by(site)):
            writer = self._set_by_init_op.get(resource_of(variable))
            site = writer.source(1) if writer and writer.node.op in ASSIGNS else None
        return self.assets.get(site.node.name) if site and site.caller is None else None

    def size(self, variable: Node) -> int:
        """The bytes of the variable's value, without reading it. An unknown size counts as none."""
        (dtype, shape), saved = variable_type(variable), self.saved(variable)
        entry = self.checkpoint.entries.get(saved.key) if saved else None
        if saved and entry and not (saved.slice_spec or saved.is_cast):
            return entry.nbytes
        numpy_dtype = dtypes.to_numpy(dtype)
        return math.prod(size or 0 for size in shape or ()) * (numpy_dtype.itemsize if numpy_dtype else 0)

    def left_in_file(self, variable: Node) -> tuple[tuple[int, ...], Payload] | None:
        """The shape and the bytes of a large value that can go straight from the checkpoint to the result."""
        origin, saved = self.graph.origin, self.saved(variable)
        if not (isinstance(origin, Origin) and origin.stamps):  # a program may delete the files at any time
            return None
        if saved is None or saved.slice_spec or saved.is_cast or saved.is_reshaped:
            return None
        (dtype, shape), entry = variable_type(variable), self.checkpoint.entries.get(saved.key)
        if entry is None or not is_kept_apart(entry.dtype, math.prod(entry.shape), entry.nbytes):
            return None
        payload = self.checkpoint.checked_in_place(saved.key, dtype=dtype, shape=shape)
        return None if payload is None else (entry.shape, payload)

    def value(self, variable: Node) -> Array:
        """The variable's value. Raises if nothing gives it one that is the same at every start."""
        if saved := self.saved(variable):
            return self._read(variable, saved)
        resource = resource_of(variable)
        writer = self._set_by_init_op.get(resource) or self._set_locally.get(resource)
        if writer is None:
            where = "the saver does not restore it" if self.has_saver else "the checkpoint has no such entry"
            raise InvalidArgumentError(
                f"Variable '{variable.name}' has no value to freeze: {where}, and no init op assigns it one. "
                "Save the model with that variable, or name --outputs that do not need it."
            )
        origin = writer.origin(1) if writer.node.op in ASSIGNS else None
        if origin is None or (value := self._computed(*origin)) is None:
            raise InvalidArgumentError(
                f"Variable '{variable.name}' cannot be frozen: '{writer.outermost.name}' sets it when the "
                "model is loaded, to a value that is random or that graphopt cannot compute. Save the model "
                "with that value in its checkpoint, or name --outputs that do not need it."
            )
        return value

    def _read(self, variable: Node, saved: Saved) -> Array:
        dtype, shape = variable_type(variable)
        value = self.checkpoint.read(
            saved.key,
            saved.slice_spec,
            dtype=None if saved.is_cast else dtype,
            shape=None if saved.is_reshaped else shape,
        )
        if saved.is_reshaped and shape is not None and value.shape != shape:
            sizes = [size or 0 for size in shape]
            if math.prod(sizes) != value.size:
                return self._read(variable, saved._replace(is_reshaped=False))  # which raises
            value = value.reshape(sizes)
        return value.astype(dtypes.to_numpy(dtype)) if saved.is_cast else value

    def _computed(self, site: Site, port: int) -> Array | None:
        """The value of a tensor that follows from constants and saved variables."""
        scratch = Graph()
        for name in sorted(site.body.ancestors([site.node.name])):
            node = site.body[name]
            variable = _variable_read_by(Site(node, site.body, site.caller))
            saved = self.saved(variable) if variable else None
            scratch.add(make_const(name, self._read(variable, saved)) if variable and saved else node)
        return infer_unchecked(scratch).known(TensorRef(site.node.name, port)).value

    @cached_property
    def _set_by_init_op(self) -> dict[Resource, Site]:
        return _writers(self.graph, self.initializers)

    @cached_property
    def _set_locally(self) -> dict[Resource, Site]:
        """A training program has no init op, but a collection of the variables that it does not save."""
        return _writers(self.graph, local_initializers(self._meta_graph) if self._meta_graph else [])


def _variable_read_by(site: Site) -> Node | None:
    owner = site.source(0) if site.node.op == "ReadVariableOp" else site
    return owner.node if owner and owner.node.op in VARIABLES else None


def _writers(graph: Graph, roots: list[str]) -> dict[Resource, Site]:
    """The last node that may write each variable when `roots` are run."""
    found = {}
    for site in sites_run_by(graph, roots):
        if is_caller(site.node, site.body):
            written = range(len(site.node.inputs))
        else:
            written = range(is_update(site.node) and site.node.op != "DisableCopyOnRead")
        for owner in map(site.source, written):
            if owner and owner.node.op in VARIABLES:
                found[resource_of(owner.node)] = site
    return found
