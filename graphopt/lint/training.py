"""Rules on what training leaves behind in a model."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator
from functools import cache

from graphopt.analysis.inference import Inference
from graphopt.analysis.interface import training_flags
from graphopt.errors import Diagnostic, Rule
from graphopt.ir.attrs import FunctionRef
from graphopt.ir.control_flow import IFS
from graphopt.ir.function import called_functions
from graphopt.ir.graph import Graph
from graphopt.ir.node import Node
from graphopt.ir.op_sets import FUSED_BATCH_NORMS
from graphopt.lint.shapes import infer_for_run
from graphopt.lint.subject import Subject
from graphopt.ops.effects import RANDOM

TRAINING_FLAG = Rule(
    "W006",
    "training-flag",
    "warning",
    "An input still chooses between training and inference.",
    "Both branches are in the file, with the Switch and Merge nodes that many runtimes refuse, and a "
    "caller who feeds the wrong value gets wrong answers without an error. A flag is a boolean scalar "
    "input that is named like one, or that guards dropout or batch normalisation.",
)


def check_training_flags(subject: Subject) -> Iterator[Diagnostic]:
    for name in training_flags(subject.graph):
        if name in subject.needed[None] or any(ref.node == name for ref in subject.fed):
            remedy = f"Remove it with `graphopt fold IN OUT --set {shlex.quote(f'{name}=false')}`."
            yield TRAINING_FLAG.at(name, "is a training flag", remedy=remedy)


RANDOM_OUTPUT = Rule(
    "W007",
    "random-output",
    "warning",
    "A random op reaches an output.",
    "The same input then gives different answers. This is usually dropout that was exported in training "
    "mode. If the model is meant to sample, ignore the rule for its path. Random initialisers of "
    "variables, and branches that `--set` or a constant turns off, are not reported.",
)
TRAINING_BATCH_NORM = Rule(
    "W008",
    "training-batch-norm",
    "warning",
    "Batch normalisation in training mode reaches an output.",
    "With `is_training` true, which is also the attr's default, the op normalises by the statistics of "
    "the current batch, not the learned ones. One example's answer then depends on the others in its "
    "batch, and is usually wrong for a batch of one.",
)


def check_training_ops(subject: Subject) -> Iterator[Diagnostic]:
    suspects = [
        (function, node)
        for function, node in subject.nodes(RANDOM | FUSED_BATCH_NORMS)
        if node.op in RANDOM or node.attr("is_training") is True
    ]
    if not suspects:
        return
    bodies = {body.function_name: body for body in subject.bodies}
    inference = cache(lambda function: infer_for_run(subject, bodies[function]))
    reached = subject.reach(subject.results, lambda node, body: _live_callees(node, body, inference))
    remedy = "Export the model in inference mode or, if it has a training flag, pin that with `--set`."
    for function, node in suspects:
        if node.name not in reached.get(function, ()) or node.name in inference(function).dead:
            continue
        if node.op in RANDOM:
            yield RANDOM_OUTPUT.at(
                node.name, f"({node.op}) makes an output random", remedy=remedy, function=function
            )
        else:
            message = "normalises by the current batch on the way to an output"
            yield TRAINING_BATCH_NORM.at(node.name, message, remedy=remedy, function=function)


def _live_callees(node: Node, body: Graph, inference: Callable[[str | None], Inference]) -> list[str]:
    """The functions that a node may run: of an If on a constant, only one."""
    callees = called_functions(node, body)
    if callees and node.name in inference(body.function_name).dead:
        return []
    if node.op in IFS and node.inputs:
        condition = inference(body.function_name).known(node.inputs[0])
        if condition.shape == () and condition.value is not None:
            taken = node.attr("then_branch" if condition.value else "else_branch", None)
            return [taken.name] if isinstance(taken, FunctionRef) else callees
    return callees
