"""Random attrs and tensors, ordinary or extreme."""

import math
import random

import numpy as np

from graphopt.ir import dtypes
from graphopt.ir.tensors import encode_tensor
from graphopt.schema import pb
from tests.support.hostile import HOSTILE

INTEGERS = (-(2**63), -(2**31), -3, -2, -1, 0, 1, 2, 3, 7, 33, 255, 300, 2**31 - 1, 2**31, 2**40, 2**63 - 1)
FLOATS = (0.0, -0.0, 1.0, -1.0, 0.5, 1e-40, 1e-9, 1e9, 3e38, math.inf, -math.inf, math.nan)
TEXTS = (
    *HOSTILE, "", " ", "^", ":", "/", "a:b:c", "a:-1", "a:" + "9" * 5000, "a:²", "x" * 5000, "a/" * 2000, "_",
    "_retval/r0", "loc:@", "(a*)*b", "[", "\\1", "1e999", "ab,bc->ac", "...a,a...->", "NCHW", "SAME",
    "/device:GPU:0", "/job:a/task:" + "9" * 5000, "cpu:0", "../up",
)  # fmt: skip
COMMON_DTYPES = (pb.DT_FLOAT,) * 5 + (pb.DT_INT32,) * 3 + (pb.DT_INT64, pb.DT_BOOL, pb.DT_STRING, pb.DT_HALF)
DTYPES = (*pb.DataType.values(), 99, 250, -1)
KINDS = ("string", "int", "float", "bool", "type", "shape", "tensor", "func")
_FIELD_OF_KIND = {"string": "s", "int": "i", "float": "f", "bool": "b"}
_MOST_ELEMENTS_STORED = 256


class Dice(random.Random):
    """Draws values, each of which is extreme with the probability `wildness`."""

    wildness = 0.0

    def chance(self, probability):
        return self.random() < probability

    def is_wild(self):
        return self.random() < self.wildness

    def integer(self):
        return self.choice(INTEGERS if self.is_wild() else (0, 0, 1, 1, 1, 2, 2, 3, -1))

    def real(self):
        return self.choice(FLOATS if self.is_wild() else (0.0, 1.0, 1.0, 2.0, -1.5, 0.25))

    def text(self):
        return self.choice(TEXTS if self.is_wild() else ("a", "b", "12", "a b", "a,a->a"))

    def dtype(self):
        return self.choice(DTYPES if self.is_wild() else COMMON_DTYPES)

    def shape(self):
        if self.chance(self.wildness / 8):
            return [1] * self.choice((7, 9, 31, 32, 33, 64, 65, 255))
        rank = self.choice((0, 0, 1, 1, 1, 2, 2, 3, 4, 4, 5))
        return [self.choice(INTEGERS if self.is_wild() else (1, 2, 2, 2, 3, 4)) for _ in range(rank)]

    def fill_shape(self, proto, shape):
        proto.SetInParent()
        for size in shape:
            proto.dim.add(size=size)

    def fill_tensor(self, proto, dtype, shape):
        """A large tensor is one repeated value."""
        proto.Clear()
        numpy_dtype, size = dtypes.to_numpy(dtype), math.prod(shape)
        if numpy_dtype is not None and not dtypes.is_ref(dtype):
            count = size if 0 <= size <= _MOST_ELEMENTS_STORED and self.chance(0.8) else 1
            encode_tensor(self._values(numpy_dtype, count), dtype, proto, splat=count == 1)
        proto.dtype = dtype
        proto.ClearField("tensor_shape")
        self.fill_shape(proto.tensor_shape, shape)

    def _values(self, dtype, count):
        if dtype.kind == "O":
            return np.array([self.text().encode() for _ in range(count)], object)
        if dtype.kind in "iu" and self.chance(0.15):
            return np.array(self.sample(range(count), count)).astype(dtype)
        draw = self.integer if dtype.kind in "iub" else self.real
        with np.errstate(all="ignore"):
            return np.array([draw() for _ in range(count)]).astype(dtype)

    def fill_attr(self, attr, kind, functions=("missing",)):
        """`kind` is spelled as in an OpDef, such as `list(int)`."""
        is_list = kind.startswith("list(")
        kind = kind.removeprefix("list(").removesuffix(")")
        field, holder = _FIELD_OF_KIND.get(kind, kind), attr.list if is_list else attr
        attr.Clear()
        holder.SetInParent()
        for _ in range(self.choice((0, 1, 2, 2, 4, 5, 8)) if is_list else 1):
            if kind in ("shape", "tensor", "func"):
                part = getattr(holder, field).add() if is_list else getattr(holder, field)
                if kind == "shape":
                    self.fill_shape(part, self.shape())
                elif kind == "tensor":
                    self.fill_tensor(part, self.dtype(), self.shape())
                else:
                    part.name = self.choice(functions)
            elif is_list:
                getattr(holder, field).append(self._scalar(kind))
            else:
                setattr(holder, field, self._scalar(kind))

    def _scalar(self, kind):
        if kind == "string":
            return b"\xff\x80" if self.chance(self.wildness / 8) else self.text().encode()
        if kind == "bool":
            return self.chance(0.5)
        return {"int": self.integer, "float": self.real, "type": self.dtype}[kind]()
