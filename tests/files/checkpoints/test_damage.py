"""A checkpoint that is damaged, or does not fit, is refused with the file and the variable."""

import os
import tracemalloc

import numpy as np
import pytest

from graphopt.files.checkpoints import CheckpointError, open_checkpoint
from graphopt.ir import dtypes
from graphopt.ir.wire import varint
from tests.fuzz import checkpoints as fuzzing
from tests.support.checkpoints import BundleWriter, rows, table, table_of_blocks, v1_records

W = np.arange(8, dtype=np.float32).reshape(4, 2)
WORDS = np.array([b"ab", b"c"], object)
SHARD, INDEX = "m.data-00000-of-00001", "m.index"
POINTER = b"version https://git-lfs.github.com/spec/v1\n" + b"oid sha256:0\n" * 9


def refusal(prefix, *arguments, **keywords):
    """The message, which must come without much memory having been asked for."""
    tracemalloc.start()
    try:
        with pytest.raises(CheckpointError) as caught:
            open_checkpoint(prefix).read(*arguments, **keywords)
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()
    return str(caught.value)


def rewrite(change):
    return lambda file: file.write_bytes(change(file.read_bytes()))


def pipe(file):
    file.unlink()
    os.mkfifo(file)


@pytest.mark.parametrize(
    ("name", "spoil", "cause"),
    [
        (SHARD, os.unlink, "is missing, so 'w' cannot be read"),
        (SHARD, pipe, "is not a file, so 'w'"),
        (SHARD, rewrite(lambda data: data[:-1]), "has 31 of its 32 bytes, so 'w'"),
        (SHARD, rewrite(lambda data: b"\1" + data[1:]), "is damaged: its bytes fail their checksum, so 'w'"),
        (SHARD, rewrite(lambda _: POINTER), "is a Git LFS pointer, so 'w' cannot be read. Fetch it with"),
        (INDEX, os.unlink, "is missing"),
        (INDEX, rewrite(lambda data: data[:-1]), "is cut short"),
        (INDEX, rewrite(lambda data: b"\1" + data[1:]), "is damaged: a block fails its checksum"),
        (INDEX, rewrite(lambda _: POINTER), "is a Git LFS pointer"),
    ],
)
def test_spoiled_files(tmp_path, name, spoil, cause):
    prefix = BundleWriter({"w": W}).write(tmp_path / "m")
    spoil(tmp_path / name)
    assert refusal(prefix, "w").startswith(f"{tmp_path / name}: {cause}")


def test_every_byte_of_a_string_tensor_is_checked(tmp_path):
    writer = BundleWriter({"words": WORDS, "w": W})
    data = writer.data
    for position in range(writer.records[b"words"].size):
        writer.data = data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]
        assert "is damaged" in refusal(writer.write(tmp_path / "m"), "words")
    assert (open_checkpoint(tmp_path / "m").read("w") == W).all()


@pytest.mark.parametrize(
    ("arguments", "keywords", "cause"),
    [
        (["weight"], {}, "has no variable 'weight'. Did you mean 'weights'?"),
        (
            ["weights"],
            {"dtype": dtypes.INT32},
            "holds 'weights' as float32 [4,2], where the graph needs int32",
        ),
        (["weights"], {"shape": (2, None)}, "where the graph needs [2,?]"),
        (["weights", "5 2 -:-"], {}, "where the graph needs [5,2]"),
        *((["weights", spec], {}, "malformed slice") for spec in ("4 2 3,2:-", "4 2 -", "4 2 a:-", "-")),
    ],
)
def test_misfits(tmp_path, arguments, keywords, cause):
    message = refusal(BundleWriter({"weights": W}).write(tmp_path / "m"), *arguments, **keywords)
    assert message.startswith(str(tmp_path / INDEX))
    assert cause.replace(", ", ",") in message.replace(", ", ",")


@pytest.mark.parametrize("ranges", [[(0, 3)], [(0, 3), (2, 2)], [(0, 2), (1, 2)], [(0, 2), (0, 2)]])
def test_slices_must_tile_the_tensor(tmp_path, ranges):
    writer = BundleWriter()
    writer.add_sliced(b"w", W, ranges)
    assert "overlap or leave a gap, so 'w'" in refusal(writer.write(tmp_path / "m"), "w")


@pytest.mark.parametrize("value", [W, WORDS.reshape(2, 1)])
@pytest.mark.parametrize("size", [None, 2**33])
def test_a_claimed_size_takes_no_memory(tmp_path, value, size):
    writer = BundleWriter({"w": value})
    record = writer.records[b"w"]
    record.shape.dim[0].size, record.size = 2**30, size or record.size
    assert "'w' cannot be read" in refusal(writer.write(tmp_path / "m"), "w")


def test_tensors_cannot_share_their_bytes(tmp_path):
    writer = BundleWriter({"w": W})
    writer.records[b"again"] = writer.records[b"w"]
    assert "its tensors overlap" in refusal(writer.write(tmp_path / "m"), "w")


def test_a_newer_format(tmp_path):
    writer = BundleWriter({"w": W})
    writer.records[b""].version.min_consumer = 2
    assert "newer checkpoint format" in refusal(writer.write(tmp_path / "m"), "w")


@pytest.mark.parametrize(
    ("stored", "encoding", "cause"),
    [
        (varint(2**32 - 1) + b"\0a", 1, "claims more bytes"),
        (
            b"\0" + varint(9000) + b"\0" + b"k" * 9000 + (varint(9000) + b"\0\0") * 9000 + bytes(4),
            0,
            "does not fit",
        ),
    ],
    ids=["snappy", "shared keys"],
)
def test_a_block_cannot_expand_without_bound(tmp_path, stored, encoding, cause):
    (tmp_path / INDEX).write_bytes(table_of_blocks([(b"z", stored)], encoding))
    assert cause in refusal(tmp_path / "m", "w")


@pytest.mark.parametrize("count", [1, 2**32])
@pytest.mark.parametrize("dtype", [dtypes.FLOAT32, dtypes.INT32, dtypes.STRING])
def test_v1_values_are_never_padded(tmp_path, dtype, count):
    values = {"int_val": [1], "float_val": [1], "string_val": [b""]} if count > 1 else {"version_number": 1}
    (tmp_path / "m").write_bytes(table(v1_records(b"w", dtype, (count,), [(rows(0, count, 1), values)])))
    assert "not as many values as its shape needs, so 'w'" in refusal(tmp_path / "m", "w")


def test_a_missing_v1_shard(tmp_path):
    records = v1_records(b"w", dtypes.INT32, (1,), [(rows(0, 1, 1), {"int_val": [1]})])
    (tmp_path / "m-00000-of-00002").write_bytes(table(records))
    assert "m-00001-of-00002: is missing" in refusal(tmp_path / "m", "w")


def test_a_read_holds_the_tensor_once(tmp_path):
    checkpoint = open_checkpoint(BundleWriter({"a": np.ones(1 << 21), "w": W}).write(tmp_path / "m"))
    tracemalloc.start()
    value = checkpoint.read("a")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * value.nbytes


def test_the_fuzzers_seeds_reach_the_values(tmp_path):
    assert [fuzzing.read(seed, tmp_path) for seed in fuzzing.seeds()] == [4] * 3 + [1] * 9 + [0]
