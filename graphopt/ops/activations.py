"""Activation functions, their gradients, softmax and cross-entropy."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from graphopt.ir.dtypes import Array
from graphopt.ir.node import Node
from graphopt.ir.shapes import Shape, format_shape
from graphopt.ops.known import Known
from graphopt.ops.nn_common import checked_shape, widen
from graphopt.ops.registry import Call, KernelError, ShapeError, Unsupported, kernel, shape_rule

_SELU_SCALE = 1.0507009873554804934193349852946
_SELU_SCALE_ALPHA = 1.7580993408473768599402175208123

_SMOOTH: dict[str, Callable[[Array], Array]] = {
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Selu": lambda x: np.where(x < 0, _SELU_SCALE_ALPHA * np.expm1(x), _SELU_SCALE * x),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Softsign": lambda x: x / (np.abs(x) + 1),
}
# The second argument is the activation's input, but its output for EluGrad and SeluGrad.
_GRADIENTS: dict[str, Callable[[Node, Array, Array], Array]] = {
    "ReluGrad": lambda node, dy, x: dy * (x > 0),
    "Relu6Grad": lambda node, dy, x: dy * ((x > 0) & (x < 6)),
    "LeakyReluGrad": lambda node, dy, x: np.where(x > 0, dy, dy * node.attr("alpha")),
    "EluGrad": lambda node, dy, y: np.where(y < 0, dy * (y + 1), dy),
    "SeluGrad": lambda node, dy, y: dy * np.where(y < 0, y + _SELU_SCALE_ALPHA, _SELU_SCALE),
    "SoftplusGrad": lambda node, dy, x: dy / (1 + np.exp(-x)),
    "SoftsignGrad": lambda node, dy, x: dy / np.square(np.abs(x) + 1),
}


@shape_rule("Relu", "Relu6", "LeakyRelu", *_SMOOTH, *_GRADIENTS)
def _activation_shape(node: Node, x: Known, *others: Known) -> Shape:
    return x.shape


@kernel("Relu", "Relu6")
def _relu(call: Call, x: Array) -> Array:
    if call.reproducible and x.dtype.kind not in "iu" and np.signbit(x[x == 0]).any():
        raise Unsupported("the sign that TensorFlow gives a negative zero depends on the tensor's length")
    result: Array = np.maximum(x, x.dtype.type(0))
    return np.minimum(result, x.dtype.type(6)) if call.node.op == "Relu6" else result


@kernel("LeakyRelu")
def _leaky_relu(call: Call, x: Array) -> Array:
    if x.dtype.kind in "iu":
        raise Unsupported("LeakyRelu of integers is not implemented")
    return np.where(x > 0, x, x * x.dtype.type(call.node.attr("alpha")))


@kernel(*_SMOOTH)
def _smooth(call: Call, x: Array) -> Array:
    return _SMOOTH[call.node.op](widen(call, x)).astype(x.dtype, copy=False)


@kernel(*_GRADIENTS)
def _gradient(call: Call, dy: Array, x: Array) -> Array:
    if dy.shape != x.shape:
        raise KernelError(f"the shapes {format_shape(dy.shape)} and {format_shape(x.shape)} must be equal")
    if x.dtype.kind in "iu" and call.node.op == "LeakyReluGrad":
        raise Unsupported("LeakyReluGrad of integers is not implemented")
    return _GRADIENTS[call.node.op](call.node, widen(call, dy), widen(call, x)).astype(x.dtype, copy=False)


@shape_rule("Softmax", "LogSoftmax")
def _softmax_shape(node: Node, logits: Known) -> Shape:
    if logits.shape == ():
        raise ShapeError("the logits must have at least one dimension")
    return logits.shape


def _shifted(logits: Array) -> Array:
    """The logits with each row's largest at zero, so that no exponential overflows."""
    shifted: Array = logits - logits.max(axis=-1, keepdims=True, initial=-np.inf)
    return shifted


def _log_softmax(logits: Array) -> Array:
    shifted = _shifted(logits)
    result: Array = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return result


@kernel("Softmax", "LogSoftmax")
def _softmax(call: Call, logits: Array) -> Array:
    checked_shape(_softmax_shape, call, logits)
    if call.node.op == "LogSoftmax":
        return _log_softmax(widen(call, logits)).astype(logits.dtype, copy=False)
    result: Array = np.exp(_shifted(widen(call, logits)))
    result /= result.sum(axis=-1, keepdims=True)
    return result.astype(logits.dtype, copy=False)


@shape_rule("SoftmaxCrossEntropyWithLogits")
def _cross_entropy_shape(node: Node, logits: Known, labels: Known) -> list[Shape]:
    if logits.shape is None or labels.shape is None:
        return [(None,), (None, None)]
    if max(len(logits.shape), len(labels.shape)) != 2:
        raise ShapeError("the logits and labels must broadcast to a matrix")
    dims = []
    for a, b in zip((1, 1, *logits.shape)[-2:], (1, 1, *labels.shape)[-2:], strict=True):
        sizes = {a, b} - {1, None}
        if len(sizes) > 1:
            raise ShapeError(
                f"{format_shape(logits.shape)} and {format_shape(labels.shape)} do not broadcast"
            )
        dims.append(sizes.pop() if sizes else 1 if a == b == 1 else None)
    return [(dims[0],), tuple(dims)]


@kernel("SoftmaxCrossEntropyWithLogits")
def _cross_entropy(call: Call, logits: Array, labels: Array) -> list[Array]:
    shape = checked_shape(lambda *args: _cross_entropy_shape(*args)[1], call, logits, labels)
    logs, weights = _log_softmax(np.broadcast_to(widen(call, logits), shape)), widen(call, labels)
    return [(weights * -logs).sum(axis=1).astype(logits.dtype), (np.exp(logs) - weights).astype(logits.dtype)]


@shape_rule("SparseSoftmaxCrossEntropyWithLogits")
def _sparse_cross_entropy_shape(node: Node, logits: Known, labels: Known) -> list[Shape]:
    matrix = (None, None) if logits.shape is None else logits.shape
    vector = (None,) if labels.shape is None else labels.shape
    if len(matrix) != 2 or len(vector) != 1 or len({matrix[0], vector[0]} - {None}) > 1:
        raise ShapeError("the logits must be a matrix, with one label for each row")
    rows = vector[0] if matrix[0] is None else matrix[0]
    return [(rows,), (rows, matrix[1])]


@kernel("SparseSoftmaxCrossEntropyWithLogits")
def _sparse_cross_entropy(call: Call, logits: Array, labels: Array) -> list[Array]:
    rows, classes = checked_shape(lambda *args: _sparse_cross_entropy_shape(*args)[1], call, logits, labels)
    if not classes or ((labels < 0) | (labels >= classes)).any():
        raise KernelError(f"a label is outside [0, {classes})")
    logs = _log_softmax(widen(call, logits))
    chosen = np.arange(rows), labels
    gradient = np.exp(logs)
    gradient[chosen] -= 1
    return [(0 - logs[chosen]).astype(logits.dtype), gradient.astype(logits.dtype)]
