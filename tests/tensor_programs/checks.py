"""What must hold of a program's rewrite. Each check raises AssertionError, or says whether it compared."""

import copy
import dataclasses

import tensorflow as tf

import graphopt
from graphopt import pipeline
from graphopt.schema import pb
from graphopt.targets.catalog import find_target
from tests.support import oracle
from tests.support.thawing import Thawed
from tests.support.through_files import rewrite_file
from tests.tensor_programs.program import run_all

# What these make is protected only for the rest of their run, so a second run may simplify it.
_LOWERINGS = {
    each.name for target in ("onnx", "tflite", "opencv") for each in find_target(target).lowerings
} - {each.name for each in pipeline.OPTIMIZE}


def as_graph(graph_def):
    return graphopt.Graph.from_proto(pb.GraphDef.FromString(graph_def.SerializeToString()))


def check_rewrite(program, rewrite):
    graph = as_graph(program.graph_def)
    return _check(program, rewrite, lambda: (rewrite(graph, **program.options), graph))


def check_from_file(program, rewrite, folder):
    folder.mkdir(parents=True, exist_ok=True)
    (source := folder / "in.pb").write_bytes(program.graph_def.SerializeToString())
    return _check(
        program, rewrite, lambda: rewrite_file(source, folder / "out.pb", rewrite, **program.options)
    )


def check_frozen(program, rewrite, rng, folder):
    """With its constants in a checkpoint. What is expected then comes from TensorFlow restoring that."""
    model = Thawed(program.graph_def, rng, folder / "thawed")
    with model.restored_session() as session:
        program = dataclasses.replace(program, expected=run_all(session, program.fetches, program.feeds))
    return _check(program, rewrite, lambda: model.frozen(rewrite, **program.options))


def _check(program, rewrite, first_run):
    """`first_run` gives the report and the rewritten graph."""
    original, options = as_graph(program.graph_def), program.options
    unread = [value.node for value in program.outputs if not original.consumers(value.node)]
    try:
        report, graph = first_run()
    except (graphopt.InvalidArgumentError, graphopt.InvalidGraphError) as error:
        assert not imports_with_options(program), f"a valid graph is refused: {error}"
        return False
    lost = [name for name in (*options.get("inputs", ()), *options.get("keep", ())) if not _has(graph, name)]
    assert not lost, f"{lost} had to stay"
    read = [name for name in unread if graph.consumers(name)]
    assert not read, f"the outputs {read} have gained readers"
    try:
        session = oracle.open_session(oracle.to_tensorflow(graph))
    except ValueError as error:
        raise AssertionError(f"TensorFlow does not import the result: {error}") from None
    feeds = [
        {name: value for name, value in each.items() if _has(graph, name) and name not in options["pins"]}
        for each in program.feeds
    ]
    program = dataclasses.replace(
        program, rounded=program.rounded | _lowered_inexactly(program, report, graph)
    )
    with session:
        compare(program, run_all(session, program.fetches, feeds), oracle.rounding_in(report))
    if any(change.cause in _LOWERINGS for change in report.changes):
        return True
    again = rewrite(graph, **{key: options[key] for key in ("outputs", "inputs", "keep") if key in options})
    assert not again.modified, f"a second run changes {[(c.name, c.cause) for c in again.changes[:3]]}"
    return True


def _lowered_inexactly(program, report, graph):
    """The outputs that depend on a lowering which said that it rounds, as that of `c / x` for OpenCV does."""
    causes = _LOWERINGS.intersection(report.rounding)
    lowered = {change.name for change in report.changes if change.cause in causes}
    graphs = (as_graph(program.graph_def), graph) if lowered else ()
    reached = {name for each in graphs for name in each.descendants(lowered & each.nodes.keys())}
    return {name for name in program.fetches if name.partition(":")[0] in reached}


def check_session(program):
    session, results = graphopt.Session(as_graph(program.graph_def)), []
    for feeds in program.feeds:
        try:
            results.append(session.run(program.fetches, feeds))
        except graphopt.UnsupportedOpError:
            return False
        except graphopt.RunError as error:
            results.append(error)
    compare(program, results, "numpy's kernels are not TensorFlow's")
    return True


def compare(program, actual, rounding):
    """The same runs fail, and the others give the same bits, but for outputs that may be rounded."""
    for i, name in enumerate(program.fetches):
        runs = [
            [r if isinstance(r, Exception) else [r[i]] for r in each] for each in (program.expected, actual)
        ]
        problem = oracle.first_difference([name], *runs, rounding if name in program.rounded else None)
        assert problem is None, problem


def imports_with_options(program):
    """Whether TensorFlow takes the original once its inputs are pinned and their shapes fixed."""
    graph_def, options = copy.deepcopy(program.graph_def), program.options
    for node in graph_def.node:
        name = f"{node.name}:0"
        if name in options["pins"]:
            node.op = "Const"
            node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(options["pins"][name]))
            del node.attr["shape"]
        elif name in options["input_shapes"]:
            node.attr["shape"].shape.CopyFrom(tf.TensorShape(options["input_shapes"][name]).as_proto())
    try:
        oracle.open_session(graph_def).close()
    except ValueError:
        return False
    return True


def _has(graph, name):
    return name.partition(":")[0] in graph
