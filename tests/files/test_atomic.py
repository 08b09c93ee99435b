"""However a write ends, the destination is either the old thing or the new one."""

import os
import shutil
import signal
import stat
import subprocess
import sys

import pytest

from graphopt.files import atomic
from graphopt.files.errors import WriteError
from graphopt.files.reading import load
from graphopt.files.writing import save
from tests.support.paths import ROOT, SAMPLES

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals and limits")


def tree(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture
def model(tmp_path):
    """A SavedModel with every optional part."""
    folder = shutil.copytree(SAMPLES / "regressor", tmp_path / "model")
    for name in ("assets/sub/words.txt", "assets.extra/warmup", "keras_metadata.pb", "fingerprint.pb"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    return folder


@pytest.fixture(params=["new.pb", "old.pb", "new", "old", "model"])
def target(request, model, tmp_path):
    """Each kind of destination: a file or a folder, new or existing, and the source itself."""
    shutil.copytree(model, tmp_path / "old")
    (tmp_path / "old.pb").write_text("old")
    return tmp_path / request.param


def test_ctrl_c_changes_nothing(model, target, tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    before = tree(tmp_path)
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        save(load(model), target)
    assert tree(tmp_path) == before
    assert not list(tmp_path.rglob(".*"))


def test_a_full_disk_changes_nothing(model, target, tmp_path):
    import resource

    before, limits = tree(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    graph = load(model)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(WriteError, match=f"{target.name}.*cannot be written: File too large"):
            save(graph, target)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert tree(tmp_path) == before


KILLED_WRITER = """
import os, signal, sys
from graphopt.files.reading import load
from graphopt.files.writing import save
os.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
save(load(sys.argv[1]), sys.argv[2])
"""


@pytest.mark.parametrize("target", ["old.pb", "old"], indirect=True)
def test_a_kill_at_the_last_moment_changes_nothing(model, target, tmp_path):
    before = tree(tmp_path)
    done = subprocess.run([sys.executable, "-c", KILLED_WRITER, model, target], cwd=ROOT)
    assert done.returncode == -signal.SIGKILL
    assert {name: data for name, data in tree(tmp_path).items() if name[0] != "."} == before


def test_a_file_in_the_making_has_no_name(tmp_path):
    if (probe := atomic._open_unnamed(tmp_path)) is None:
        pytest.skip("the file system has no unnamed files")
    os.close(probe)
    atomic.write_file(tmp_path / "out", (repr(os.listdir(tmp_path)).encode() for _ in range(1)))
    assert (tmp_path / "out").read_text() == "[]"


def test_a_read_only_folder(tmp_path, monkeypatch):
    graph = load(SAMPLES / "loop.pbtxt")
    save(graph, tmp_path / "first")  # the other user may be unable to read what this imports
    shutil.rmtree(tmp_path / "first")
    (tmp_path / "out.pb").write_text("old")
    tmp_path.chmod(0o555)
    monkeypatch.chdir(tmp_path)
    user = os.geteuid()
    os.seteuid(user or 65534)  # root ignores modes
    try:
        for name in ("out.pb", "folder"):
            with pytest.raises(WriteError, match=f"{name}: cannot be written: Permission denied"):
                save(graph, name)
    finally:
        os.seteuid(user)
    assert tree(tmp_path) == {"out.pb": b"old"}


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(WriteError, match="create its folder first"):
        atomic.write_file(tmp_path / "absent" / "out", b"")


@pytest.mark.parametrize("unnamed", [True, False])
def test_mode_and_link_stay(tmp_path, monkeypatch, unnamed):
    if not unnamed:
        monkeypatch.setattr(atomic, "_open_unnamed", lambda _: None)
    (real := tmp_path / "real").touch(0o600)
    (link := tmp_path / "link").symlink_to("real")
    assert atomic.write_file(link, [b"ne", b"w"]) == 3
    assert (link.is_symlink(), real.read_text(), stat.S_IMODE(real.stat().st_mode)) == (True, "new", 0o600)
    assert sorted(os.listdir(tmp_path)) == ["link", "real"]


def test_a_pipe_is_written_through(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        atomic.write_file(pipe, b"data")
        assert (reader.read(), pipe.is_fifo()) == (b"data", True)


def test_companions_come_along_and_the_fingerprint_does_not(model, tmp_path):
    (model / "notes.md").write_text("mine")
    (model / "assets" / "linked").symlink_to("../notes.md")
    notes = save(load(model), tmp_path / "out").notes
    expected = {n: data for n, data in tree(model).items() if n not in ("fingerprint.pb", "notes.md")}
    written = tree(tmp_path / "out")
    assert written == expected | {"saved_model.pb": written["saved_model.pb"]}
    assert ["fingerprint.pb" in notes[0], "not copied: notes.md" in notes[1]] == [True, True]


@pytest.mark.parametrize("name", ["", "saved_model.pb"])
def test_in_place_touches_only_the_model_file(model, name):
    index = model / "variables" / "variables.index"
    inode, graph = index.stat().st_ino, load(model / name)
    graph.set_device("NoOp", "/cpu:0")
    save(graph, model / name)
    assert load(model)["NoOp"].device == "/cpu:0"
    assert (index.stat().st_ino, (model / "fingerprint.pb").exists()) == (inode, False)


@pytest.mark.parametrize("swap", [True, False])
def test_replacing_a_model_keeps_what_the_input_lacks(model, tmp_path, monkeypatch, swap):
    if not swap:
        monkeypatch.setattr(atomic, "_exchange", lambda *_: False)
    (model / "docs").mkdir()
    (model / "docs" / "notes.md").write_text("mine")
    (link := tmp_path / "latest").symlink_to("model")
    (model / "variables" / "variables.index").write_text("old")
    expected = tree(model) | tree(SAMPLES / "regressor")
    del expected["fingerprint.pb"]
    graph = load(SAMPLES / "regressor")
    graph.set_device("NoOp", "/cpu:0")
    save(graph, link)
    assert tree(model) == expected | {"saved_model.pb": tree(model)["saved_model.pb"]}
    assert load(model)["NoOp"].device == "/cpu:0"
    assert sorted(os.listdir(tmp_path)) == ["latest", "model"]


@pytest.mark.parametrize("sample", ["regressor", "loop.pbtxt"])
def test_another_folder_is_never_replaced(tmp_path, sample):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(WriteError, match="holds other files and no SavedModel"):
        save(load(SAMPLES / sample), tmp_path)
    assert tree(tmp_path) == {"thesis.tex": b"mine"}


def test_a_model_is_not_copied_into_itself(model):
    with pytest.raises(WriteError, match="which has to be copied"):
        save(load(model), model / "assets" / "out")
    assert not any("not copied" in note for note in save(load(model), model / "optimized").notes)


def test_variables_that_the_source_links_to_are_not_replaced(model, tmp_path):
    other = shutil.copytree(model, tmp_path / "other", ignore=shutil.ignore_patterns("variables"))
    (other / "variables").symlink_to(model / "variables")
    with pytest.raises(WriteError, match="links to"):
        save(load(other), model)
