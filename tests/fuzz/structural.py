"""The seeded targets. Each makes one input from a number, writes it into `folder`, and tries it."""

import numpy as np

from graphopt.analysis.structure.validation import check_nodes
from graphopt.analysis.values.inference import infer
from graphopt.errors import GraphoptError, InternalError
from graphopt.ir.graph import Graph
from graphopt.runtime.session import Session
from graphopt.schema import pb
from tests.fuzz import graphs
from tests.fuzz.commands import through_an_edit, through_every_command
from tests.fuzz.freezing import freezing
from tests.fuzz.mutations import mutate
from tests.fuzz.values import Dice


def commands(seed, folder):
    """A mutated graph, through every command. Returns the commands that gave a result."""
    return through_every_command(*_mutated(seed, folder))


def edits(seed, folder):
    """A mutated graph, rewritten for a target or edited."""
    return through_an_edit(*_mutated(seed, folder))


def _mutated(seed, folder):
    dice = Dice(seed)
    dice.wildness = dice.choice((0, 0, 0.05))
    root = graphs.sample_file(dice) if dice.chance(0.45) else graphs.random_graph(dice)
    if isinstance(root, pb.GraphDef) and dice.chance(0.15):
        root = graphs.in_container(dice, root)
    dice.wildness = 0.4
    for _ in range(dice.choice((1, 1, 1, 2, 3))):
        mutate(dice, root)
    (path := folder / "input.pb").write_bytes(root.SerializeToString(deterministic=True))
    return dice, root, path


def kernels(seed, folder):
    """One op on odd arguments, folded and run: far quicker than a command, so it reaches deeper into ops."""
    dice = Dice(seed)
    dice.wildness = dice.choice((0, 0.03, 0.1, 0.3))
    proto = graphs.single_op(dice)
    (folder / "input.pb").write_bytes(proto.SerializeToString(deterministic=True))
    name, graph = proto.node[-1].name, Graph.from_proto(proto)
    if check_nodes(graph):
        return []
    outputs = infer(graph).outputs[name]
    reached = ["fold"] * any(known.is_constant for known in outputs)
    try:
        values = Session(graph).run([f"{name}:{port}" for port in range(len(outputs))] or [name])
    except InternalError:
        raise
    except (GraphoptError, MemoryError):  # a result may really be that large
        return reached
    for known, value in zip(outputs, values, strict=False):
        if known.shape is not None and None not in known.shape and isinstance(value, np.ndarray):
            assert value.shape == known.shape, f"the shape rule of {graph[name].op} is wrong"
    return [*reached, "run"]


TARGETS = {"commands": commands, "edits": edits, "freezing": freezing, "kernels": kernels}
