"""Rules on what a graph needs from its surroundings: state, Python, files and room to grow."""

from __future__ import annotations

from collections.abc import Iterator

from graphopt.analysis.tables import STATIC_TABLES, table_initializers
from graphopt.errors import Diagnostic, Rule
from graphopt.files.forms import Origin
from graphopt.ir import dtypes
from graphopt.ir.control_flow import PLACEHOLDERS
from graphopt.ir.definition import Definition
from graphopt.ir.node import Node, make_node
from graphopt.ir.wire import MAX_BYTES
from graphopt.linting.subject import Subject
from graphopt.ops.traits import (
    CALLBACKS,
    POSSIBLE_FILE_READERS,
    POSSIBLE_FILE_WRITERS,
    RESTORES,
    SAVES,
    VARIABLES,
    reads_files,
    writes_files,
)
from graphopt.schema.signatures import op_signature

UNFROZEN_VARIABLE = Rule(
    "W009",
    "unfrozen-variable",
    "warning",
    "A bare GraphDef has variables.",
    "A GraphDef holds no values for its variables: they are in a checkpoint, which only a MetaGraph or a "
    "SavedModel refers to. Reading one fails as uninitialised, or gives its initial value and not the "
    "trained one. Variables that the outputs do not need, or that you feed, are not reported.",
)


def check_variables(subject: Subject) -> Iterator[Diagnostic]:
    for function, node in subject.nodes(VARIABLES) if subject.graph.container is None else ():
        if node.name in subject.needed.get(function, ()):
            remedy = "Run `graphopt freeze IN OUT --checkpoint PATH`, or ship a SavedModel."
            yield UNFROZEN_VARIABLE.at(
                node.name, "is a variable, and the file has no value for it", remedy=remedy, function=function
            )


UNINITIALIZED_TABLE = Rule(
    "W010",
    "uninitialized-table",
    "warning",
    "Nothing fills a lookup table.",
    "No output depends on a table's initialiser, so freezing or pruning drops it unless it is named. The "
    'first lookup then fails with "Table not initialized". In a SavedModel the initialiser must also be '
    "reachable from the main op, which is what a loader runs. It does not run the "
    "`table_initializer` collection.",
)


def check_tables(subject: Subject) -> Iterator[Diagnostic]:
    graph = subject.graph
    if subject.ops.isdisjoint(STATIC_TABLES):
        return
    loaded = graph.ancestors([*subject.main_ops, *(ref.node for ref in subject.outputs.tensors)], subject.fed)
    for table, initializers in table_initializers(graph).items():
        if graph[table].op not in STATIC_TABLES or table not in subject.needed[None]:
            continue
        if not initializers:
            remedy = "Export it again with the initialiser, often 'init_all_tables', among the outputs."
            yield UNINITIALIZED_TABLE.at(table, "is a table with no initialiser", remedy=remedy)
        elif subject.saved_model and table in loaded and loaded.isdisjoint(initializers):
            message = f"is a table whose initialiser '{initializers[0]}' no loader runs"
            remedy = "Export it again with `main_op=tf.tables_initializer()`."
            yield UNINITIALIZED_TABLE.at(table, message, remedy=remedy, related=initializers)


UNFEEDABLE_INPUT = Rule(
    "W014",
    "unfeedable-input",
    "warning",
    "An output needs an input of dtype `resource`, which no caller can feed.",
    "A resource is a handle to a variable or table inside one session. "
    "`convert_variables_to_constants_v2` leaves such a placeholder for each lookup table that the function "
    "captured, and the table's contents are lost. An input that you name with `--inputs` is not reported.",
)


def check_resource_inputs(subject: Subject) -> Iterator[Diagnostic]:
    graph = subject.graph
    inputs = {node.name for function, node in subject.nodes(PLACEHOLDERS) if function is None}
    handles = {name for name in inputs if graph[name].output_dtypes == (dtypes.RESOURCE,)}
    if not handles:
        return
    results = subject.results
    if subject.outputs.are_inferred and inputs != handles:
        # Importing a TensorFlow Hub module leaves such placeholders behind, with readers that lead nowhere.
        answers = graph.descendants(inputs - handles)
        results = [ref for ref in results if ref.node in answers]
    named = set(subject.interface.inputs)
    for name in sorted(handles & graph.ancestors([ref.node for ref in results if ref not in named], named)):
        remedy = "Ship the SavedModel that it came from, which has the table or variable."
        yield UNFEEDABLE_INPUT.at(name, "is a resource input, which no caller can feed", remedy=remedy)


PYTHON_CALLBACK = Rule(
    "W011",
    "python-callback",
    "warning",
    "An op calls back into Python.",
    "`tf.py_function` and `tf.numpy_function` store only a token for the Python function, which means "
    "nothing outside the process that built the graph. Write the step with TensorFlow ops, or move it out "
    "of the model.",
)
FILE_ACCESS = Rule(
    "W012",
    "file-access",
    "warning",
    "An op reads or writes files.",
    "The model then depends on paths of the machine that runs it, and a model from elsewhere can read or "
    "overwrite whatever its process can. Writers include `tf.print` and debug ops with a `file://` "
    "destination, summary writers, and dataset snapshots and file caches. The checkpoint ops of a "
    "SavedModel's or MetaGraph's own saver are not reported, unless an output needs them.",
)

_CHECKPOINT_OPS = SAVES | RESTORES


def check_outside_effects(subject: Subject) -> Iterator[Diagnostic]:
    for function, node in subject.nodes(CALLBACKS):
        remedy = "Replace it with TensorFlow ops, or cut it off with `graphopt fold --inputs`."
        yield PYTHON_CALLBACK.at(
            node.name,
            f"({node.op}) calls Python code that is not in the file",
            remedy=remedy,
            function=function,
        )
    users = list(_file_users(subject))
    has_saver = bool(users) and subject.graph.container is not None
    served = subject.reach(subject.outputs.tensors) if has_saver and not subject.outputs.are_inferred else {}
    for function, node, verb in users:
        if has_saver and node.op in _CHECKPOINT_OPS and node.name not in served.get(function, ()):
            continue
        remedy = "If that is not intended, prune it with `graphopt fold --outputs` or `--inputs`."
        yield FILE_ACCESS.at(node.name, f"({node.op}) {verb} files", remedy=remedy, function=function)


def _file_users(subject: Subject) -> Iterator[tuple[str | None, Node, str]]:
    """Each node that uses files, with its function's name and what it does to them."""
    for function, node in subject.nodes(POSSIBLE_FILE_READERS | POSSIBLE_FILE_WRITERS):
        if writes_files(node, subject.body(function), subject.fed if function is None else ()):
            yield function, node, "writes"
        elif reads_files(node):
            yield function, node, "reads"
    for name, generic in subject.graph.functions.items():
        for proto in generic.to_proto().node_def if generic.body is None else ():
            node = make_node(proto.name, Definition(proto.op, proto, op_signature(proto.op)))
            if writes_files(node, subject.graph):
                yield name, node, "writes"
            elif reads_files(node):
                yield name, node, "reads"


NEAR_SIZE_LIMIT = Rule(
    "W013",
    "near-size-limit",
    "warning",
    "A binary file is above 90% of protobuf's 2 GiB limit.",
    "No protobuf message can be larger than 2 GiB, so a slightly larger model, or a tool that adds a "
    "little, cannot be saved or loaded at all. Weights in a SavedModel's variables do not count.",
)

_NEAR_BYTES = MAX_BYTES * 9 // 10


def check_size(subject: Subject) -> Iterator[Diagnostic]:
    origin = subject.graph.origin
    if not isinstance(origin, Origin) or origin.form.is_text or not origin.path.is_file():
        return
    if (size := origin.path.stat().st_size) > _NEAR_BYTES:
        message = f"takes {size * 100 // MAX_BYTES}% of protobuf's 2 GiB limit"
        yield NEAR_SIZE_LIMIT.at(None, message, remedy="Keep large weights in variables, or quantise them.")
