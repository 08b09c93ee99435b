"""Random programs of layers, which hold OpenCV to what graphopt says of it.

    python -m tests.targets.opencv_programs FIRST_SEED COUNT

Each program is judged twice: as it is, and after `optimize --target opencv`. Whenever graphopt finds nothing
that blocks, OpenCV must give the results of graphopt's Session, which other tests hold to TensorFlow.
"""

import math
import random
import sys
from collections import Counter

import numpy as np

import graphopt
from graphopt.analysis.values.inference import infer
from tests.support import freezing, oracle
from tests.support.listing import show
from tests.support.sketch import Sketch, encoded

TAME = ["Relu", "Tanh", "Sigmoid", "Abs", "Neg", "Elu", "Selu", "Softplus", "Square", "Relu6", "Identity"]
NHWC = {"data_format": "NHWC"}


class Program:
    """Each step reads a recent tensor. A step that does not fit it returns None."""

    def __init__(self, seed):
        self.rng, self.sketch = np.random.default_rng(seed), Sketch()
        self.graph, self.feeds, self.tensors = self.sketch.graph, {}, []
        self.batch, self.is_batch_open = self.pick(1, 2, 3), self.chance(0.15)
        self.tensors.append(self.input([self.size() for _ in range(self.pick(1, 2, 3, 3, 3))]))
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        length = self.pick(2, 3, 4, 5, 6, 8, 12, 16)
        while len(self.tensors) < length:
            x = self.tensors[-1] if self.chance(0.8) else self.pick(*self.tensors)
            if (y := self.pick(*steps)(x, self.shape(x))) and 0 < math.prod(self.shape(y) or [0]) < 3000:
                self.tensors.append(y)
        if self.chance(0.08):
            last = self.op("AddV2", self.tensors[-1], self.weights(*self.shape(self.tensors[-1])))  # no ties
            self.tensors.append(
                self.op(self.pick("ArgMax", "ArgMin"), last, self.const(self.axis(self.shape(last))))
            )
        wanted = [self.tensors[-1], *([self.pick(*self.tensors[1:])] if self.chance(0.25) else [])]
        self.outputs = [self.op("Identity", x) if ":" in x else x for x in dict.fromkeys(wanted)]
        needed = self.graph.ancestors(self.outputs)
        for node in reversed(self.graph.execution_order()):
            if node.name not in needed:
                self.graph.remove(node.name)
        self.feeds = {name: value for name, value in self.feeds.items() if name in needed}
        if self.is_batch_open:  # the graph may still rely on it, which then stays true
            self.graph.set_attr("x0", "shape", (None, *self.feeds["x0"].shape[1:]))

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, odds):
        return bool(self.rng.random() < odds)

    def size(self):
        return self.pick(1, 2, 3, 4, 4, 5, 6, 8)

    def shape(self, tensor):
        return infer(self.graph).known(graphopt.TensorRef.parse(tensor)).shape

    def input(self, sizes, batch=True):
        name, shape = f"x{len(self.feeds)}", [self.batch, *sizes] if batch else sizes
        self.feeds[name] = self.rng.normal(size=shape).astype("float32")
        return self.sketch.input(name, shape)

    def const(self, value):
        return self.sketch.const(f"c{len(self.graph)}", value)

    def weights(self, *shape):
        signs = self.rng.choice([-1, 1], shape)
        return self.const(np.asarray(self.rng.uniform(0.3, 1, shape) * signs, "float32"))

    def op(self, op, *inputs, **attrs):
        return self.sketch.op(f"n{len(self.graph)}", op, *inputs, **attrs)

    def axis(self, shape):
        return int(self.rng.integers(-len(shape), len(shape)))

    def positive(self, x):
        return self.op("AddV2", self.op("Square", x), self.const(0.5))

    def maybe_biased(self, x):
        if (shape := self.shape(x)) and self.chance(0.6):
            op = self.pick("BiasAdd", "BiasAdd", "AddV2")
            x = self.op("Mul", x, self.weights(shape[-1])) if self.chance(0.2) else x
            self.tensors += [x] if self.chance(0.2) and all(shape) else []
            return self.op(op, x, self.weights(shape[-1]), **(NHWC if op == "BiasAdd" else {}))
        return x

    def step_unary(self, x, shape):
        op = self.pick(*TAME, "Rsqrt", "LeakyRelu", "Softmax", "LogSoftmax", "Pow", "ClipByValue")
        if op in ("Rsqrt", "Pow"):
            exponent = [self.const(self.pick(-1.0, 0.5, 2.0, 3.0))] if op == "Pow" else []
            return self.op(op, self.positive(self.op("Tanh", x)), *exponent)
        if op == "ClipByValue":
            return self.op(op, x, self.const(-0.5), self.const(0.7))
        return self.op(op, x, **({"alpha": 0.3} if op == "LeakyRelu" else {}))

    def combined(self, x, y):
        op = self.pick(
            "AddV2", "Add", "Sub", "Mul", "Mul", "RealDiv", "Maximum", "Minimum", "SquaredDifference"
        )
        x, y = (x, y) if self.chance(0.7) else (y, x)
        return self.op(
            op, x, self.positive(y) if op == "RealDiv" and self.graph[y.split(":")[0]].op != "Const" else y
        )

    def step_with_constant(self, x, shape):
        some = [self.pick(1, size) for size in shape[self.rng.integers(len(shape)) :]]
        return self.combined(x, self.weights(*self.pick((), (), shape[-1:], shape[-1:], some)))

    def step_with_tensor(self, x, shape):
        alike = [each for each in self.tensors if self.shape(each) == shape]
        return self.combined(x, self.input(shape, batch=False) if self.chance(0.1) else self.pick(*alike))

    def step_with_reduced(self, x, shape):
        return self.combined(x, self.step_reduce(x, shape, keep_dims=True))

    def step_reduce(self, x, shape, keep_dims=False):
        axes = list(
            {(axis := self.axis(shape)) % len(shape): axis for _ in range(self.pick(1, 1, 2))}.values()
        )
        axes = [1, 2] if len(shape) == 4 and self.chance(0.5) else axes
        op = self.pick("Mean", "Mean", "Sum", "Max", "Min")
        return self.op(op, x, self.const(axes), keep_dims=keep_dims or self.chance(0.5))

    def step_reshape(self, x, shape):
        left, sizes = math.prod(shape[1:]), [shape[0]]
        for _ in range(self.pick(0, 1, 2, 2, 2, 3)):
            sizes.append(self.pick(*(size for size in range(1, left + 1) if left % size == 0)))
            left //= sizes[-1]
        sizes = self.pick([*sizes, left], [-1, *sizes[1:], left], [*sizes, left], [-1, shape[-1]], [-1])
        return self.op("Reshape", x, self.const(sizes))

    def step_unit_axis(self, x, shape):
        if units := [axis for axis, size in enumerate(shape) if size == 1]:
            return self.op("Squeeze", x, squeeze_dims=[self.pick(*units)])
        return self.op("ExpandDims", x, self.const(self.axis(shape))) if len(shape) < 5 else None

    def step_transpose(self, x, shape):
        return self.op("Transpose", x, self.const(self.rng.permutation(len(shape)).tolist()))

    def step_slice(self, x, shape):
        begin = [int(self.rng.integers(size)) if self.chance(0.4) else 0 for size in shape]
        if self.chance(0.4):
            sizes = [self.pick(-1, 1, size - start) for start, size in zip(begin, shape, strict=True)]
            return self.op("Slice", x, self.const(begin), self.const(sizes))
        end, strides = (
            [self.pick(size, size, -1, 2) for size in shape],
            [self.pick(1, 1, 1, 1, 2, -1) for _ in shape],
        )
        masks = {f"{name}_mask": self.pick(0, 0, 1, 2, 6) for name in ("begin", "end", "shrink_axis")}
        return self.op("StridedSlice", x, *map(self.const, (begin, end, strides)), **masks)

    def step_pick(self, x, shape):
        axis = self.axis(shape)
        match self.pick("Split", "Unpack", "ReverseV2", "GatherV2", "Tile"):
            case "Split" if shape[axis] % 2 == 0:
                name = self.op("Split", self.const(axis), x, num_split=2)
                return self.combined(name, f"{name}:1")
            case "Unpack":
                return f"{self.op('Unpack', x, axis=axis, num=shape[axis])}:{self.rng.integers(shape[axis])}"
            case "ReverseV2":
                return self.op("ReverseV2", x, self.const([axis]))
            case "GatherV2":
                return self.op(
                    "GatherV2", x, self.const(self.pick(0, [shape[axis] - 1, 0])), self.const(axis)
                )
        return self.op("Tile", x, self.const([self.pick(1, 1, 2) for _ in shape]))

    def step_join(self, x, shape):
        alike = [each for each in self.tensors if self.shape(each) == shape]
        other = self.pick(*alike, self.op("Tanh", x), self.weights(*shape))
        parts = self.pick([x, other], [other, x], [x, other, self.pick(*alike)])
        if len(shape) < 5 and self.chance(0.25):
            return self.op("Pack", parts, axis=self.axis(shape))
        return self.op("ConcatV2", parts, self.const(self.pick(-1, self.axis(shape))))

    def step_pad(self, x, shape):
        if len(shape) == 4 and min(shape[1:3]) > 1 and self.chance(0.3):
            return self.op("MirrorPad", x, self.const([[0, 0], [1, 1], [1, 0], [0, 0]]), mode="REFLECT")
        return self.op("Pad", x, self.const([self.pick([0, 0], [0, 0], [1, 1], [0, 2]) for _ in shape]))

    def step_dense(self, x, shape):
        if len(shape) == 2:
            flip, sizes = self.chance(0.2), (shape[-1], self.size())
            weights = self.weights(*(sizes[::-1] if flip else sizes))
            return self.maybe_biased(self.op("MatMul", x, weights, transpose_b=flip))
        batch = self.pick((), (), shape[-3:-2])
        return self.maybe_biased(self.op("BatchMatMulV2", x, self.weights(*batch, shape[-1], self.size())))

    def step_product(self, x, shape):
        y = self.pick(x, self.op("Tanh", x))
        if len(shape) == 4:
            equation = self.pick("aecd,abcd->acbe", "abcd,abed->abce", "abcd,abcd->ad")
            return self.op("Einsum", [x, y], equation=equation)
        if len(shape) == 2:
            return self.op("MatMul", x, self.op("Transpose", y, self.const([1, 0])))
        return self.op("BatchMatMulV2", x, y, **{self.pick("adj_x", "adj_y"): True})

    def windows(self, largest_stride=3):
        strides = [1, *(self.pick(1, 1, 2, largest_stride) for _ in "hw"), 1]
        return {"strides": strides, "padding": self.pick("SAME", "VALID"), **NHWC}

    def step_convolve(self, x, shape):
        if len(shape) != 4:
            return None
        attrs, taps = self.windows(4), [self.pick(1, 2, 3, 3) for _ in "hw"]
        if self.chance(0.3):
            x = self.op("Pad", x, self.const([[0, 0], [1, 1], [2, 2], [0, 0]]))
            self.tensors += [x] if self.chance(0.3) else []
        op = self.pick("Conv2D", "Conv2D", "DepthwiseConv2dNative")
        if op != "Conv2D":
            attrs["strides"][2] = attrs["strides"][1]
        if self.chance(0.25):
            attrs |= {"strides": [1] * 4, "dilations": [1, self.pick(1, 2), self.pick(2, 3), 1]}
        if self.chance(0.1):
            attrs |= {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 2, 0, 1, 0, 0]}
        kernel = self.weights(*taps, shape[3], self.size() if op == "Conv2D" else self.pick(1, 1, 2))
        return self.maybe_biased(self.op(op, x, kernel, **attrs))

    step_convolve_too = step_convolve

    def step_convolve_blocks(self, x, shape):
        if len(shape) not in (3, 4):
            return None
        rate, before = self.pick(2, 3), [self.pick(0, 2, 3) for _ in shape[1:-1]]
        pads = [[pad, 3 + -(size + pad + 3) % rate] for pad, size in zip(before, shape[1:], strict=False)]
        crops = [[0, self.pick(0, max(pad[1] - pad[0], 0) % rate)] for pad in pads]
        rates, is_line = self.const([rate] * len(pads)), len(shape) == 3
        y = self.op("SpaceToBatchND", x, rates, self.const(pads))
        y = self.op("ExpandDims", y, self.const(1)) if is_line else y
        kernel = self.weights(1 if is_line else 2, 2, shape[-1], self.size())
        y = self.op("Conv2D", y, kernel, strides=[1] * 4, padding="VALID", **NHWC)
        y = self.op("Squeeze", y, squeeze_dims=[1]) if is_line else y
        return self.maybe_biased(self.op("BatchToSpaceND", y, rates, self.const(crops)))

    def step_deconvolve(self, x, shape):
        if len(shape) != 4:
            return None
        attrs, taps, depth = self.windows(), [self.pick(1, 2, 3, 4) for _ in "hw"], self.size()
        sizes = [
            (size - 1) * step + (1 if attrs["padding"] == "SAME" else tap) + int(self.rng.integers(step))
            for size, step, tap in zip(shape[1:3], attrs["strides"][1:3], taps, strict=True)
        ]
        operands = self.const([shape[0], *sizes, depth]), self.weights(*taps, depth, shape[3])
        return self.maybe_biased(self.op("Conv2DBackpropInput", *operands, x, **attrs))

    def step_pool(self, x, shape):
        ksize = [1, self.pick(1, 2, 3), self.pick(1, 2, 3), 1]
        return len(shape) == 4 and self.op(self.pick("MaxPool", "AvgPool"), x, ksize=ksize, **self.windows(4))

    def step_resize(self, x, shape):
        if len(shape) != 4:
            return None
        batch, height, width, depth = shape
        match self.pick("Tile", "DepthToSpace", "SpaceToDepth", "Resize", "Resize"):
            case "Tile":
                y = self.op("Tile", self.op("ExpandDims", x, self.const(2)), self.const([1, 1, 3, 1, 1]))
                return self.op("Reshape", y, self.const([batch, 3 * height, width, depth]))
            case "DepthToSpace" if depth % 4 == 0:
                return self.op("DepthToSpace", x, block_size=2, **NHWC)
            case "SpaceToDepth" if height % 2 == width % 2 == 0:
                return self.op("SpaceToDepth", x, block_size=2, **NHWC)
        attrs = self.pick({}, {"align_corners": True}, {"half_pixel_centers": True})
        size = self.const([self.pick(self.size(), 2 * side, 7) for side in (height, width)])
        return self.op(self.pick("ResizeBilinear", "ResizeNearestNeighbor"), x, size, **attrs)

    def step_normalize(self, x, shape):
        if len(shape) != 4:
            return None
        if self.chance(0.3):
            return self.op("LRN", x, depth_radius=self.pick(1, 2), bias=1.5, alpha=0.3, beta=0.6)
        moments = [*(self.weights(shape[3]) for _ in range(3)), self.const([0.7] * shape[3])]
        return self.op("FusedBatchNormV3", x, *moments, epsilon=0.01, is_training=False, **NHWC)


def in_opencv(graph, feeds, outputs):
    """The outputs as OpenCV gives them. Images are fed and come back as NCHW."""
    import cv2

    net = cv2.dnn.readNetFromTensorflow(np.frombuffer(encoded(graph), np.uint8))
    for name, value in feeds.items():
        net.setInput(np.ascontiguousarray(value.transpose(0, 3, 1, 2) if value.ndim == 4 else value), name)
    is_nameless = len(outputs) == 1 and outputs[0] not in net.getLayerNames()
    return [each.copy() for each in ([net.forward()] if is_nameless else net.forward(outputs))]


def are_close(want, got):
    """Whether the values agree. OpenCV gives a vector as a column."""
    scale = max(1, np.abs(want).max())
    return got.squeeze().shape == want.squeeze().shape and np.allclose(
        got.squeeze(), want.squeeze(), 0, 1e-3 * scale
    )


def fault_in_opencv(graph, feeds, outputs, expected):
    """How OpenCV fails on the graph, or None."""
    import cv2

    try:
        results = in_opencv(graph, feeds, outputs)
    except cv2.error as error:
        return f"refused: {error}"
    for name, want, got in zip(outputs, expected, results, strict=True):
        node = graph[name]
        while node.op == "Identity":
            node = graph[node.inputs[0].node]
        order = infer(graph).known(node.inputs[1]).ints() if node.op == "Transpose" else None
        if not are_close(
            want.transpose(0, 3, 1, 2) if want.ndim == 4 and order != (0, 3, 1, 2) else want, got
        ):
            return f"wrong: {name}"
    return None


def judge(seed):
    """What blocks the program as it is, and once lowered. Raises if a promise is broken."""
    program = Program(seed)
    feeds, outputs = program.feeds, program.outputs
    try:
        expected = graphopt.Session(program.graph).run(outputs, feeds)
    except graphopt.GraphoptError:
        return None
    if not all(np.abs(each).max() < 1e4 for each in expected):
        return None
    found = []
    for passes in ([], None):
        graph = program.graph.copy()
        found.append(graphopt.optimize(graph, target="opencv", outputs=outputs, passes=passes).blockers)
        results = graphopt.Session(graph).run(outputs, feeds)
        same = all(a.shape == b.shape and are_close(a, b) for a, b in zip(expected, results, strict=True))
        fault = (
            "changed" if not same else None if found[-1] else fault_in_opencv(graph, feeds, outputs, expected)
        )
        assert not fault, f"seed {seed}, passes={passes}, outputs {outputs}, {fault}\n{_brief(graph)}"
    return found


def check_lowered(seed, folder):
    """TensorFlow judges the program once it is frozen for a target. Lists what it compared."""
    import tensorflow as tf

    from tests.support.thawing import Thawed

    program = Program(seed)
    fetches, feeds = [f"{x}:0" for x in program.outputs], {f"{x}:0": v for x, v in program.feeds.items()}
    name, rewrite = program.pick(*freezing.FOR_TARGETS.items())
    model = Thawed(oracle.to_tensorflow(program.graph), random.Random(seed), folder / "thawed")
    try:
        with model.restored_session() as session:
            expected = session.run(fetches, feeds)
    except (ValueError, tf.errors.OpError):  # the generator does not know every limit of TensorFlow's kernels
        return []
    if not all(np.abs(each).max() < 1e4 for each in expected):
        return []
    report, graph = model.frozen(rewrite, outputs=program.outputs, inputs=list(program.feeds))
    with oracle.open_session(oracle.to_tensorflow(graph)) as session:
        actual = session.run(fetches, feeds)
    problem = oracle.first_difference(fetches, [expected], [actual], oracle.rounding_in(report))
    assert problem is None, f"seed {seed}, {name}, {problem}\n{_brief(graph)}"
    return [f"{name} with a checkpoint"]


def _brief(graph):
    return "\n".join(line[:150] for line in show(graph).splitlines())


def main(first, count):
    """Print what blocked lowered programs, and how often."""
    seen = Counter()
    for seed in range(first, first + count):
        if found := judge(seed):
            seen.update(["judged", *(["taken as it is"] if not found[0] else [])])
            seen.update({each.message for each in found[1]} or ["taken once lowered"])
    print("\n".join(f"{times:6}  {what}" for what, times in seen.most_common()))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
