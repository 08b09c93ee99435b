"""The seeded target for `freeze`: a sound model whose checkpoint may be damaged.

Checksums cover every value, so whatever the damage, it must be refused or give the values that were saved.
"""

import numpy as np

import graphopt
from graphopt.ir import dtypes
from graphopt.schema import pb
from tests.fuzz.invoking import invoke_both_ways
from tests.fuzz.values import Dice
from tests.support.checkpoints import BundleWriter, shape_proto

_DTYPES = (
    "float32",
    "float32",
    "float16",
    "float64",
    "int32",
    "int64",
    "uint8",
    "bool",
    "complex64",
    "object",
)


def freezing(seed, folder):
    dice = Dice(seed)
    values = {f"v{number}": _value(dice) for number in range(dice.randint(1, 4))}
    (source := folder / "input.pb").write_bytes(_graph(dice, values).SerializeToString(deterministic=True))
    is_damaged = _write_checkpoint(dice, values, folder / "model")
    command, *options = dice.choice((["freeze"], ["freeze"], ["fold", "--freeze"], ["optimize", "--freeze"]))
    options += [f"--checkpoint={folder / 'model'}", f"--outputs={','.join(f'{name}/out' for name in values)}"]
    target = folder / dice.choice(("out.pb", "out.pb", "out.pbtxt", "out"))
    result = invoke_both_ways(command, source, target, *options, target=target)
    assert target.exists() == (result.code == 0), "it wrote a file although it failed"
    assert not list(folder.glob(".graphopt-*")), "it left a temporary file"
    if result.code:
        assert is_damaged, f"it refused a sound checkpoint\n{result.output}"
        return ["refused"]
    session = graphopt.Session(graphopt.load(target))
    for name, value in values.items():
        frozen = np.asarray(session.run(f"{name}/out:0"), object if value.dtype == object else None)
        assert _content(frozen) == _content(value), f"a value is not the one that was saved\n{name}"
    return ["frozen"]


def _content(array):
    return array.dtype, array.shape, array.tolist() if array.dtype == object else array.tobytes()


def _value(dice):
    shape, dtype = (
        [dice.choice((0, 1, 2, 2, 3, 3, 5, 40)) for _ in range(dice.randrange(3))],
        dice.choice(_DTYPES),
    )
    numbers = np.random.default_rng(dice.getrandbits(32)).integers(0, dice.choice((1, 2, 99, 99)), shape)
    if dtype == "object":
        return np.array([b"ab" * (each % 4) for each in numbers.flat], object).reshape(shape)
    return np.asarray(numbers, dtype)


def _graph(dice, values):
    """Without a saver, a variable's name is its key in the checkpoint."""
    graph = pb.GraphDef(versions={"producer": 2000})
    for name, value in values.items():
        dtype = pb.AttrValue(type=dtypes.from_numpy(value.dtype))
        shape = pb.AttrValue(shape=shape_proto(value.shape))
        op, read, key = dice.choice(
            (("VarHandleOp", "ReadVariableOp", "dtype"), ("VariableV2", "Identity", "T"))
        )
        attrs = {"dtype": dtype, "shape": shape, "shared_name": pb.AttrValue(s=name.encode())}
        graph.node.add(name=name, op=op, attr=attrs)
        graph.node.add(name=f"{name}/out", op=read, input=[name], attr={key: dtype})
    return graph


def _write_checkpoint(dice, values, prefix):
    """Returns whether it is damaged."""
    writer = BundleWriter(big_endian=dice.chance(0.1))
    for name, value in values.items():
        if value.size and value.ndim and len(value) > 1 and dice.chance(0.2):
            cut = dice.randrange(1, len(value))
            writer.add_sliced(name.encode(), value, [(0, cut), (cut, len(value) - cut)])
        else:
            writer.add(name.encode(), value)
    damage = dice.choice(("none", "entry", "entry", "data", "data", "index"))
    if damage == "entry":
        _spoil_record(dice, writer.records[dice.choice(sorted(writer.records))])
    elif damage == "data":
        writer.data = _spoiled(dice, writer.data)
    writer.write(prefix, compress=dice.chance(0.3))
    if damage == "index":
        index = prefix.with_suffix(".index")
        index.write_bytes(_spoiled(dice, index.read_bytes()))
    return damage != "none"


def _spoil_record(dice, record):
    """But for the header's byte order, which no checksum covers."""
    if isinstance(record, pb.BundleHeaderProto):
        record.num_shards = dice.choice((0, 2, -1, 2**31 - 1))
        return
    name = dice.choice(("offset", "offset", "size", "size", "crc32c", "shard_id", "dtype", "shape"))
    if name == "shape":
        dice.fill_shape(record.shape, [dice.choice((0, 1, 2, -1, 2**40))])
    elif name == "dtype":
        record.dtype = dice.dtype()
    else:
        old, huge = getattr(record, name), (-1, 2**40, 2**63 - 1) if name in ("offset", "size") else ()
        setattr(record, name, dice.choice((0, old ^ 1, old ^ 4, old // 2, 2**31 - 1, *huge)))


def _spoiled(dice, data):
    start = dice.randrange(len(data) + 1)
    removed, added = dice.choice(((1, 1), (1, 1), (1, 0), (0, 1), (len(data), 0)))
    return data[:start] + dice.randbytes(added) + data[start + removed :]
