"""A model that changes while it is read gives an error or the right result, and never a mixture."""

import os
import shutil

import numpy as np
import pytest

from graphopt import Graph, NodeBuilder, diff, fold, freeze, load, save
from graphopt.files import atomic, binary_parsing, writing
from graphopt.files.checkpoints import open_checkpoint
from graphopt.files.errors import ReadError
from graphopt.files.reading import open_graph
from graphopt.ir import dtypes, stored
from graphopt.linting import checking
from tests.support.checkpoints import rows, table, v1_records
from tests.support.disk import SHARD, put, snapshot
from tests.support.heavy_models import WEIGHT, dense_layer, write_saved_model
from tests.support.linting import run

CHANGED = "changed while graphopt was reading it"


def overwrite(path):
    with path.open("r+b") as file:
        file.seek(100_000)
        file.write(b"other")
    os.utime(path, ns=(0, 1))  # the clock may not have ticked since it was written


def replace_keeping_the_time(path):
    (other := path.with_name("other")).write_bytes(path.read_bytes()[::-1])
    shutil.copystat(path, other)
    other.replace(path)


def overwrite_keeping_the_time(path):
    status = path.stat()
    while path.stat().st_ctime_ns == status.st_ctime_ns:  # until the clock ticks
        overwrite(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def cut(path):
    os.truncate(path, 100_001)


each_change = pytest.mark.parametrize(
    "change", [overwrite, overwrite_keeping_the_time, replace_keeping_the_time, cut, os.remove]
)


@pytest.fixture
def source(tmp_path):
    save(dense_layer(), tmp_path / "in.pb")
    return tmp_path / "in.pb"


@pytest.fixture
def model(tmp_path):
    return write_saved_model(tmp_path / "model")


def before(monkeypatch, module, name, action):
    """Do something just before a function is called."""
    function = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: (action(), function(*arguments))[1])


@each_change
def test_a_loaded_graph_no_longer_needs_its_file(source, change):
    graph = load(source)
    change(source)
    save(graph, source.with_name("out.pb"))
    assert not diff(load(source.with_name("out.pb")), dense_layer())


@each_change
def test_a_graph_that_the_library_froze_no_longer_needs_its_checkpoint(model, change):
    freeze(graph := load(model))
    change(model / SHARD)
    assert np.array_equal(graph["w"].attr("value").array(), WEIGHT)


@each_change
def test_a_weight_is_not_read_from_a_file_that_changed(source, change):
    graph = open_graph(source)
    change(source)
    with pytest.raises(ReadError, match=rf"in\.pb: {CHANGED}"):
        graph["w"].attr("value").array()


def test_a_file_that_is_cut_between_two_blocks(source):
    blocks = open_graph(source)["w"]._definition.payload.blocks()
    next(blocks)
    os.truncate(source, stored.BLOCK_BYTES + 1001)
    with pytest.raises(ReadError, match=CHANGED):
        next(blocks)


@pytest.mark.parametrize("read", [load, open_graph])
@pytest.mark.parametrize("change", [overwrite, cut])
def test_a_change_during_parsing_is_not_taken_for_damage(source, monkeypatch, read, change):
    before(monkeypatch, binary_parsing, "parse", lambda: change(source))
    with pytest.raises(ReadError, match=CHANGED):
        read(source)


@each_change
@pytest.mark.parametrize(
    ("command", "changing", "out"),
    [
        ("fold", "in.pb", "old.pb"),
        ("fold", "in.pb", "new"),
        ("fold", f"model/{SHARD}", "new"),
        ("freeze", f"model/{SHARD}", "old.pb"),
        ("freeze", f"model/{SHARD}", "new"),
    ],
)
def test_nothing_is_written_from_a_model_that_changed(
    tmp_path, source, model, monkeypatch, command, changing, out, change
):
    (tmp_path / "old.pb").write_text("old")
    before(monkeypatch, writing, "encode", lambda: change(tmp_path / changing))
    result = run(command, tmp_path / changing.split("/")[0], tmp_path / out)
    assert (result.exit_code, CHANGED in result.stderr) == (2, True), result.stderr
    assert (tmp_path / "old.pb").read_text() == "old"
    assert not [*tmp_path.glob("new"), *tmp_path.glob(".*")]


@pytest.mark.parametrize("change", [lambda path: put(path.with_name("new.txt"), b"new"), os.remove])
def test_assets_that_come_or_go_stop_a_copy_of_the_model(model, change):
    put(model / "assets" / "words.txt", b"words")
    graph = open_graph(model)
    change(model / "assets" / "words.txt")
    with pytest.raises(ReadError, match=CHANGED):
        save(graph, model.with_name("out"))


def test_what_the_command_does_not_use_may_change(model, source):
    graph = open_graph(model)
    put(model / "fingerprint.pb", b"new")
    overwrite(model / SHARD)
    freeze(graph, checkpoint=model.with_name("trained"))
    save(graph, source)
    assert np.array_equal(load(source)["w"].attr("value").array(), WEIGHT)


def test_a_new_link_or_mode_is_no_change(source):
    graph = open_graph(source)
    os.link(source, source.with_name("backup.pb"))
    source.chmod(0o444)
    assert np.array_equal(graph["w"].attr("value").array(), WEIGHT)


@pytest.mark.parametrize("options", [[], ["--target", "opencv", "--select", "T"]])
def test_lint_takes_a_change_for_no_finding(model, monkeypatch, options):
    before(monkeypatch, checking, "diagnose", lambda: overwrite(model / SHARD))
    result = run("lint", model, *options)
    assert (result.exit_code, CHANGED in result.stderr) == (2, True)


@each_change
def test_a_shard_that_changed_is_not_called_damaged(model, change):
    checkpoint = open_checkpoint(model)
    change(model / SHARD)
    with pytest.raises(ReadError, match=CHANGED):
        checkpoint.read("w")


def test_a_pin_does_not_follow_its_memory_map(tmp_path):
    np.save(file := tmp_path / "pin.npy", WEIGHT)
    graph = Graph()
    NodeBuilder("w", "Placeholder").attr("dtype", np.float32).add_to(graph)
    fold(graph, outputs=["w"], pins={"w": np.load(file, mmap_mode="r")})
    overwrite(file)
    assert np.array_equal(graph["w"].attr("value").array(), WEIGHT)


def test_a_newer_file_is_not_replaced_by_a_rewrite_of_the_older(tmp_path, monkeypatch):
    save(dense_layer(WEIGHT[:2]), source := tmp_path / "small.pb")
    before(monkeypatch, writing, "encode", lambda: source.write_text("newer"))
    assert run("fold", source, source).exit_code == 2
    assert source.read_text() == "newer"


def test_the_library_copies_no_checkpoint_that_changes_meanwhile(model, monkeypatch):
    graph = load(model)
    before(monkeypatch, atomic, "copy", lambda: overwrite(model / SHARD))
    with pytest.raises(ReadError, match=CHANGED):
        save(graph, model.with_name("out"))
    assert not model.with_name("out").exists()


def test_a_graph_gets_no_values_from_a_later_export(model):
    graph, old = open_graph(model), snapshot(model)
    write_saved_model(model, -WEIGHT)
    assert snapshot(model).keys() == old.keys()
    with pytest.raises(ReadError, match=CHANGED):
        freeze(graph)


def test_a_v1_checkpoint_that_is_saved_again_while_it_is_open(tmp_path):
    def write(values):
        records = v1_records(b"w", dtypes.FLOAT32, (2,), [(rows(0, 2, 1), {"float_val": values})])
        (tmp_path / "new").write_bytes(table(records))
        (tmp_path / "new").replace(tmp_path / "model")

    write([1, 2])
    checkpoint = open_checkpoint(tmp_path / "model")
    write([3, 4])
    with pytest.raises(ReadError, match=CHANGED):
        checkpoint.read("w")
