"""The byte-level targets. Each takes any bytes and a scratch folder, and has seeds to start from."""

import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from google.protobuf import text_format
from google.protobuf.message import DecodeError

from graphopt.errors import FileError, InvalidGraphError
from graphopt.files import writing
from graphopt.files.lines import node_lines
from graphopt.files.reading import read_graphs
from graphopt.ir.stored import joined
from graphopt.ir.tensors import StoredTensor, TensorError, encode_tensor
from graphopt.runtime.npz import read_tensors
from graphopt.schema import pb
from tests.fuzz import checkpoints, graphs
from tests.fuzz.values import DTYPES, Dice
from tests.support.through_files import both_ways

_SEEDS = 60
_LONGEST_SEED = 1200  # bytes: a short input is both quicker and likelier to be changed where it matters
_MOST_ELEMENTS_COMPARED = 10_000


def read_file(data, folder):
    """Read a file, and encode it again in one of the forms. Leaving tensors in the file changes nothing."""
    (path := folder / "input").write_bytes(data)
    target = folder / ("out.pb", "out.pbtxt", "out.meta", "out")[len(data) % 4]
    result, usual = both_ways(lambda: _encoded(path, target))
    assert result == usual, "tensors that stay in their file change what is read"
    if isinstance(usual, list):
        with suppress(FileError, InvalidGraphError):
            node_lines(path)


def _encoded(path, target):
    """The bytes that each graph would be saved as, or the refusal."""
    try:
        return [
            joined(writing._content(graph, *writing.destination(graph, target), (), (), notes=[]))
            for graph in read_graphs(path)
        ]
    except (FileError, InvalidGraphError) as error:
        return str(error)


def decode_tensor(data, _folder):
    """What decodes must have the declared shape, and survive being encoded again."""
    try:
        stored = StoredTensor(pb.TensorProto.FromString(data))
        array = stored.array()
    except (DecodeError, TensorError):
        return
    assert array.shape == stored.shape
    if array.size <= _MOST_ELEMENTS_COMPARED:
        encode_tensor(array, stored.dtype, again := pb.TensorProto())
        np.testing.assert_equal(_comparable(StoredTensor(again).array()), _comparable(array))


def _comparable(array):
    return array if array.dtype.kind in "biuOfc" else array.tobytes()


def read_feeds(data, folder):
    (path := folder / "feeds.npz").write_bytes(data)
    with suppress(FileError):
        read_tensors(path)


def _messages(in_containers):
    for seed in range(_SEEDS):
        dice = Dice(seed)
        graph = graphs.random_graph(dice) if seed % 3 else graphs.single_op(dice)
        yield graphs.in_container(dice, graph) if in_containers else graph


def _binary_seeds(in_containers=False):
    encoded = (message.SerializeToString(deterministic=True) for message in _messages(in_containers))
    return (data for data in encoded if len(data) <= _LONGEST_SEED)


def _text_seeds():
    for number, message in enumerate([*_messages(False), *_messages(True)]):
        data = text_format.MessageToString(message, as_one_line=bool(number % 2)).encode()
        if len(data) <= _LONGEST_SEED:
            yield (b"", b"\xef\xbb\xbf# comment\r\n")[number % 5 == 0] + data


def _tensor_seeds():
    for seed, dtype in enumerate(DTYPES * 3):
        dice = Dice(seed)
        dice.fill_tensor(tensor := pb.TensorProto(), dtype, dice.shape()[:2])
        yield tensor.SerializeToString()


def _feed_seeds():
    for save in (np.savez, np.savez_compressed):
        for value in (np.ones((2, 2), np.float32), np.array(["a"]), np.array(True)):
            save(file := io.BytesIO(), x=value)
            yield file.getvalue()


class Reader(NamedTuple):
    read: Callable[..., None]
    seeds: Callable[[], Iterator[bytes]]


READERS = {
    "binary": Reader(read_file, _binary_seeds),
    "text": Reader(read_file, _text_seeds),
    "containers": Reader(read_file, lambda: _binary_seeds(in_containers=True)),
    "tensors": Reader(decode_tensor, _tensor_seeds),
    "feeds": Reader(read_feeds, _feed_seeds),
    "checkpoints": Reader(checkpoints.read, checkpoints.seeds),
}
