"""What is known about a tensor before the graph runs."""

from __future__ import annotations

from operator import attrgetter

import numpy as np

from graphopt.ir.dtypes import Array
from graphopt.ir.shapes import Dim, Shape
from graphopt.ir.tensors import StoredTensor, TensorError, distinct_part

MAX_PARTIAL_SIZE = 256  # partly known values are shapes, so they are short
_MAX_PADDED_BYTES = 64 * 1024  # a list of two values can stand for gigabytes


class Known:
    """A tensor's shape, and perhaps its value or a part of it. Treat it as read-only."""

    __slots__ = ("_value", "is_constant", "partial", "shape")

    def __init__(self, shape: Shape = None, value: Array | StoredTensor | None = None) -> None:
        self.shape = shape
        self._value = value
        self.is_constant = value is not None
        """Whether the whole value is known. Unlike `value`, this decodes nothing."""
        self.partial: Array | None = None
        """An object array of ints and Nones, for an integer tensor of which only some elements are known."""

    @classmethod
    def of(cls, value: Array) -> Known:
        """A constant."""
        return cls(value.shape, value)

    @classmethod
    def of_elements(cls, elements: Array, dtype: np.dtype[np.generic]) -> Known:
        """An integer tensor from an object array of ints and Nones: a constant if there is no None."""
        if None not in elements.ravel().tolist():
            return cls.of(elements.astype(dtype))
        known = cls(elements.shape)
        known.partial = elements
        return known

    @property
    def value(self) -> Array | None:
        """The whole value, decoded on first use. None for a short list that stands for a large tensor."""
        if isinstance(self._value, StoredTensor):
            try:
                if self._value.dense_bytes > _MAX_PADDED_BYTES and self._value.is_padded:
                    return None
                self._value = self._value.array()
            except TensorError:
                self._value, self.is_constant = None, False
        return self._value

    def expanded(self) -> Array | None:
        """The whole value, whatever its size, for a caller that has checked it. A padded one is not kept."""
        if (value := self.value) is not None or not isinstance(self._value, StoredTensor):
            return value
        try:
            return self._value.array()
        except TensorError:
            return None

    @property
    def held_bytes(self) -> int:
        """The space that a constant really takes, which for one repeated value is next to none."""
        if isinstance(self._value, StoredTensor):
            return self._value.stored_bytes
        return 0 if self._value is None else distinct_part(self._value).nbytes

    def ints(self) -> tuple[Dim, ...] | None:
        """The elements of a short integer tensor, flattened, with None for each unknown one.

        None if even their number is unknown, or is too large for a shape, an axis list or paddings.
        """
        if self.shape == () and (value := self.value) is not None:
            return (value.item(),)
        size = 1
        for dim in (None,) if self.shape is None else self.shape:
            if dim is None:
                return None
            size *= dim
        if size > MAX_PARTIAL_SIZE:
            return None
        elements = self.partial if self.value is None else self.value
        return (None,) * size if elements is None else tuple(elements.ravel().tolist())


UNKNOWN, SCALAR = Known(), Known(())
is_constant, shape_of = attrgetter("is_constant"), attrgetter("shape")
"""For `map`, which in sweeps over every node is quicker than a generator."""
