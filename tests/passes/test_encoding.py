"""How `optimize` stores tensors that came with values left out."""

import numpy as np
import pytest

from graphopt.ir.tensors import StoredTensor
from graphopt.schema import pb
from tests.support.rewrites import assert_same_bits, optimized
from tests.support.sketch import Sketch, reasons


def with_constants(*sizes, values=()):
    s = Sketch()
    for index, size in enumerate(sizes):
        proto = pb.TensorProto(dtype=pb.DT_FLOAT, tensor_shape={"dim": [{"size": size}]}, float_val=values)
        s.op(f"c{index}", "Const", dtype="float32", value=StoredTensor(proto))
    s.op("out", "ConcatV2", [*s.graph.nodes, s.input("x")], s.const("axis", 0))
    return s.graph


def stored_count(graph, name="c0"):
    proto = graph[name].attr("value").to_proto()
    return len(proto.tensor_content) // 4 + len(proto.float_val)


@pytest.mark.parametrize(("size", "values"), [(1, []), (5, []), (5, [-0.0]), (5, [1, 2]), (16_384, [3])])
def test_every_element_is_stored(tf, size, values):
    graph = with_constants(size, values=values)
    result, _ = optimized(graph)
    assert stored_count(result) == size
    assert_same_bits(graph, result, {"x": np.ones(1)})


@pytest.mark.parametrize(("values", "count"), [([], 1), ([3], 1), ([1, 2], 2)])
def test_a_large_tensor_stays_short_but_not_empty(values, count):
    result, report = optimized(with_constants(20_000, values=values))
    assert stored_count(result) == count
    assert "--max-growth" in reasons(report)["c0"]
    assert stored_count(optimized(result, max_growth=80_000)[0]) == 20_000


def test_many_small_tensors_do_not_add_up_past_the_limit():
    result, report = optimized(with_constants(100, 101, 102), max_constant_bytes=1000)
    assert stored_count(result) == 1
    assert "--max-constant-bytes" in reasons(report)["c0"]


def test_a_kept_constant_stays_as_it_is():
    assert stored_count(optimized(with_constants(5), keep=["c0"])[0]) == 0
