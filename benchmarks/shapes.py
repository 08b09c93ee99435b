"""Graphs of awkward shapes, at any size.

python -m benchmarks.shapes SHAPE SIZE OUT.pb
"""

import sys
from pathlib import Path

import numpy as np

from benchmarks.sketch import BOOL, FLOAT, FLOATS, INT, VARIANT, new_function, new_graph


def chain(nodes):
    """One path: a constant third, then live ops and Identities in turn."""
    graph, g = new_graph()
    x = g.number("start", 0.5)
    for i in range(nodes // 3):
        x = g.op(f"constant{i}", "Neg", x)
    x = g.op("join", "AddV2", x, g.placeholder("x"))
    for i in range(nodes // 3):
        x = g.op(f"copy{i}", "Identity", g.op(f"live{i}", "Sin", x))
    return graph


def consumers(count):
    """A foldable node, and an Identity of an input, that every output reads."""
    graph, g = new_graph()
    x = g.op("read", "Identity", g.placeholder("x"))
    scale = g.op("scale", "Sqrt", g.number("two", 2))
    for i in range(count):
        g.op(f"out{i}", "Mul", x, scale)
    return graph


def inputs(count):
    """One AddN of inputs, Identities and foldable nodes, and one NoOp that waits for them all."""
    graph, g = new_graph()
    two, terms = g.number("two", 2), []
    for i in range(count // 4):
        x = g.placeholder(f"x{i}")
        terms += [x, g.op(f"copy{i}", "Identity", x), g.op(f"live{i}", "Sin", x), g.op(f"k{i}", "Neg", two)]
    done = g.node("done", "NoOp", ["^" + name for name in terms])
    g.op("sum", "AddN", *terms, "^" + done, N={"i": len(terms)})
    return graph


def _deciding_conds(count, start):
    graph, g = new_graph()
    x, zero = start(g), g.number("zero", 0)
    for i in range(count):
        x = g.cond(f"cond{i}/", x, g.op(f"cond{i}/test", "Less", x, zero), "Neg", "Abs")
    g.op("out", "AddV2", x, g.placeholder("y"))
    return graph


def constant_conds(count):
    """Conds whose result decides the next, starting from a constant: all of them fold."""
    return _deciding_conds(count, lambda g: g.number("x", 0.25))


def live_conds(count):
    """Conds whose result decides the next, starting from an input: none folds."""
    return _deciding_conds(count, lambda g: g.placeholder("x"))


def constant_ifs(count):
    """Like `constant_conds`, as TensorFlow 2 writes them."""
    graph, g = new_graph()
    branches = {}
    for attr, op in ("then_branch", "Abs"), ("else_branch", "Neg"):
        new_function(graph, op.lower(), "out:y:0").op("out", op, "x")
        branches[attr] = {"func": {"name": op.lower()}}
    x, zero = g.number("x", 0.25), g.number("zero", 0)
    for i in range(count):
        test = g.op(f"test{i}", "Less", x, zero)
        x = g.node(
            f"if{i}", "StatelessIf", [test, x], Tcond={"type": BOOL}, Tin=FLOATS, Tout=FLOATS, **branches
        )
    g.op("out", "AddV2", x, g.placeholder("y"))
    return graph


def _open_loop(g, scope, x, limit):
    """The start of `while x < limit`. Returns x in the body."""
    enter = g.op(scope + "enter", "Enter", x, frame_name={"s": scope.encode()})
    merge = g.op(scope + "merge", "Merge", enter, scope + "next", N={"i": 2})
    test = g.op(scope + "test", "Less", merge, g.number(scope + "limit", limit, "^" + merge))
    switch = g.op(scope + "switch", "Switch", merge, g.node(scope + "cond", "LoopCond", [test]))
    return g.op(scope + "body", "Identity", switch + ":1")


def _close_loop(g, scope, x):
    """Go round with `x + (2 + 18)`. Returns the loop's result."""
    terms = [g.number(f"{scope}k{value}", value, f"^{scope}body") for value in (2, 18)]
    total = g.op(scope + "add", "AddV2", x, g.op(scope + "step", "AddV2", *terms))
    g.op(scope + "next", "NextIteration", total)
    return g.op(scope + "exit", "Exit", scope + "switch")


def idle_loops(count):
    """Loops in a row, each of which never runs because the one before does not."""
    graph, g = new_graph()
    x = g.number("x", 5)
    for i in range(count):
        x = _close_loop(g, f"loop{i}/", _open_loop(g, f"loop{i}/", x, limit=0))
    g.op("out", "AddV2", x, g.placeholder("y"))
    return graph


def nested_loops(depth):
    """Each loop runs the next, once, in its body."""
    graph, g = new_graph()
    x = g.op("start", "Tanh", g.placeholder("x"))
    for i in range(depth):
        x = _open_loop(g, f"loop{i}/", x, limit=10)
    for i in reversed(range(depth)):
        x = _close_loop(g, f"loop{i}/", x)
    return graph


def loop_steps(steps):
    """A loop like a recurrent layer's: each step reads one row of a list, and writes one of another."""
    graph, g = new_graph()
    rows = g.placeholder("x", shape=[steps, 4])
    size, row_shape = g.const("size", np.int32(steps)), g.const("row_shape", np.int32([4]))
    element = {"element_dtype": {"type": FLOAT}}
    listed = {**element, "shape_type": {"type": INT}}
    starts = {
        "i": (g.const("first", np.int32(0)), INT),
        "state": (g.const("zeros", np.zeros(4, "float32")), FLOAT),
        "written": (g.node("empty", "TensorListReserve", [row_shape, size], **listed), VARIANT),
        "rows": (g.node("split", "TensorListFromTensor", [rows, row_shape], **listed), VARIANT),
    }
    for name, (start, dtype) in starts.items():
        enter = g.op(f"{name}/enter", "Enter", start, dtype=dtype, frame_name={"s": b"loop"})
        merge = g.op(f"{name}/merge", "Merge", enter, f"{name}/next", dtype=dtype, N={"i": 2})
        g.op(
            name, "Identity", g.op(f"{name}/switch", "Switch", merge, "cond", dtype=dtype) + ":1", dtype=dtype
        )
    test = g.op("test", "Less", "i/merge", g.const("limit", np.int32(steps), "^i/merge"), dtype=INT)
    g.node("cond", "LoopCond", [test])
    row = g.node("row", "TensorListGetItem", ["rows", "i", g.const("shape", np.int32([4]), "^i")], **element)
    state = g.op("sin", "Sin", g.op("add", "AddV2", "state", row))
    count = g.op("count", "AddV2", "i", g.const("one", np.int32(1), "^i"), dtype=INT)
    written = g.node("write", "TensorListSetItem", ["written", "i", state], **element)
    for (name, (_, dtype)), result in zip(starts.items(), (count, state, written, "rows"), strict=True):
        g.op(f"{name}/next", "NextIteration", result, dtype=dtype)
    g.node(
        "out",
        "TensorListStack",
        [g.op("exit", "Exit", "written/switch", dtype=VARIANT), row_shape],
        **element,
    )
    return graph


def control_chain(links):
    """A constant chain in a branch. Each link adds a control input, and a live node reads each."""
    graph, g = new_graph()
    switch = g.op("switch", "Switch", g.placeholder("x"), g.placeholder("flag", BOOL))
    x = pivot = g.op("on", "Identity", switch + ":1")
    constant = g.number("start", 0.5, "^" + pivot)
    for i in range(links):
        side = g.op(f"side{i}", "AddV2", pivot, g.number(f"offset{i}", i, "^" + pivot))
        constant = g.op(f"link{i}", "Identity" if i % 2 else "Neg", constant, "^" + side)
        x = g.op(f"live{i}", "AddV2", x, constant)
    g.op("out", "Merge", switch, x, N={"i": 2})
    return graph


def assert_chain(links):
    """A chain of Identities, each of which waits for an Assert. A live node reads each."""
    graph, g = new_graph()
    x = link = total = g.placeholder("x")
    for i in range(links):
        test = g.op(f"test{i}", "Less", x, g.number(f"limit{i}", 1e6 + i))
        link = g.op(f"link{i}", "Identity", link, "^" + g.node(f"assert{i}", "Assert", [test, x], T=FLOATS))
        total = g.op(f"total{i}", "AddV2", total, link)
    return graph


def _add_function(graph, index, callee=None):
    body = new_function(graph, f"f{index}", "out:z:0")
    x = body.call("call", callee, "x") + ":output:0" if callee else "x"
    shift = body.op("shift", "Sqrt", body.number("k", index) + ":output:0")
    body.op("out", "AddV2", body.op("sin", "Sin", x) + ":y:0", shift + ":y:0")
    return f"f{index}"


def functions(count):
    """Functions side by side, each called once."""
    graph, g = new_graph()
    x = g.placeholder("x")
    for i in range(count):
        x = g.call(f"call{i}", _add_function(graph, i), x)
    return graph


def nested_functions(count):
    """Each function calls the one before."""
    graph, g = new_graph()
    callee = None
    for i in range(count):
        callee = _add_function(graph, i, callee)
    g.call("out", callee, g.placeholder("x"))
    return graph


def synthetic(blocks):
    """A chain of 19-node blocks: a constant subtree with a Split, then a Switch/Merge diamond."""
    graph, g = new_graph()
    rng = np.random.default_rng(0)
    x = g.placeholder("x", shape=[4])
    flags = [g.placeholder(f"flag{i}", BOOL) for i in range(8)]
    for i in range(blocks):
        scope = f"block{i}/"
        a, b = (g.const(scope + name, rng.uniform(0.5, 1, 8).astype("float32")) for name in "ab")
        product = g.op(scope + "product", "Mul", g.op(scope + "read", "Identity", a), b)
        root = g.op(scope + "root", "Sqrt", g.op(scope + "sum", "AddV2", product, b))
        split = g.op(scope + "split", "Split", g.const(scope + "axis", np.int32(0)), root, num_split={"i": 2})
        scale, shift = g.op(scope + "scale", "Square", split), g.op(scope + "shift", "Neg", split + ":1")
        y = g.op(scope + "add", "AddV2", g.op(scope + "mul", "Mul", x, scale), shift)
        x = g.op(scope + "out", "Identity", g.cond(scope, y, flags[i % 8]))
    return graph


if __name__ == "__main__":
    shape, size, target = sys.argv[1:]
    Path(target).write_bytes(globals()[shape](int(size)).SerializeToString(deterministic=True))
