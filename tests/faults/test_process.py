"""The real program, when its surroundings fail: signals, disks, pipes and locales."""

import json
import os
import select
import shutil
import signal
import subprocess
import sys

import pytest

from graphopt import save
from tests.support.heavy_models import dense_layer, write_saved_model
from tests.support.linting import node, placeholder
from tests.support.paths import ROOT, SAMPLES

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals, mounts and devices")

GRAPHOPT = [sys.executable, "-m", "graphopt"]
LOOP, MODEL = SAMPLES / "loop.pbtxt", SAMPLES / "regressor"
FAULTY = ROOT / "tests" / "data" / "deadness" / "bad_cycle.pbtxt"
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": ROOT}


def run(*arguments, program=GRAPHOPT, **options):
    done = subprocess.run([*program, *map(str, arguments)], **PIPES | options, timeout=120)
    assert b"Traceback" not in (done.stderr or b"")
    assert b"Exception ignored" not in (done.stderr or b"")
    return done


def patched(source):
    """The program, after some statements that plant a fault."""
    return [sys.executable, "-c", f"{source}\nfrom graphopt.cli.main import main\nmain()"]


def in_shell(script, *wrapper):
    """The program as `"$@"` in a shell script."""
    return [*wrapper, "sh", "-c", script, "sh", *GRAPHOPT]


def tree(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def default_signals():
    """A test runner in the background may have been told to ignore some."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


PAUSE_MID_WRITE = """
import time
from graphopt.files import writing
def encode(*arguments, encode=writing.encode):
    yield from encode(*arguments)
    print("writing", flush=True)
    time.sleep(100)
writing.encode = encode
"""


@pytest.mark.parametrize("target", ["old.pb", "old"])
@pytest.mark.parametrize(
    ("number", "code"),
    [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGHUP, 129), (signal.SIGKILL, -9)],
)
def test_a_signal_in_mid_write(tmp_path, target, number, code):
    shutil.copytree(MODEL, tmp_path / "old")
    (tmp_path / "old.pb").write_text("old")
    before = tree(tmp_path)
    command = [*patched(PAUSE_MID_WRITE), "fold", MODEL, tmp_path / target]
    with subprocess.Popen(command, **PIPES, preexec_fn=default_signals) as process:
        assert process.stdout.readline() == b"writing\n"
        process.send_signal(number)
        assert process.communicate()[1] == (b"error: interrupted.\n" if number == signal.SIGINT else b"")
    assert process.returncode == code
    after = tree(tmp_path)
    if number == signal.SIGKILL:  # nothing can clear up, but what stays is hidden and is no model
        assert not list(tmp_path.glob(".*/saved_model.pb"))
        after = {name: data for name, data in after.items() if not name.startswith(".graphopt-")}
    assert after == before


PAUSE_MID_WEIGHT = """
import time
from graphopt.files import atomic
def write(staged, chunks, like, write=atomic._write_staged):
    def pausing():
        for chunk in chunks:
            yield chunk
            if len(chunk) > 100_000:
                print("writing", flush=True)
                time.sleep(100)
    return write(staged, pausing(), like)
atomic._write_staged = write
"""
# A weight goes from a graph or a checkpoint into a file, a SavedModel, or a new checkpoint.
each_way_of_a_weight = pytest.mark.parametrize(
    "arguments",
    [
        "fold in.pb in.pb",
        "fold in.pb old",
        "optimize in.pb new --weights float16",
        "freeze model in.pb",
        "freeze model old",
        "freeze model old --keep w",
    ],
)


@pytest.fixture
def heavy(tmp_path):
    (folder := tmp_path / "heavy").mkdir()
    save(dense_layer(), folder / "in.pb")
    shutil.copytree(write_saved_model(tmp_path / "model"), folder / "model")
    shutil.copytree(MODEL, folder / "old")
    return folder


@each_way_of_a_weight
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_in_mid_weight(heavy, arguments, number):
    before, command = tree(heavy), [*patched(PAUSE_MID_WEIGHT), *arguments.split()]
    options = PIPES | {"cwd": heavy, "env": os.environ | {"PYTHONPATH": str(ROOT)}}
    with subprocess.Popen(command, **options, preexec_fn=default_signals) as process:
        assert process.stdout.readline() == b"writing\n"
        process.send_signal(number)
    assert not list(heavy.glob(".*/saved_model.pb"))
    left = {name for name in tree(heavy) if name.startswith(".graphopt-") and number == signal.SIGKILL}
    assert {name: data for name, data in tree(heavy).items() if name not in left} == before


PAUSE_IN_WORKERS = """
import os, time
from graphopt.linting import runner
def check_file(*_, **__):
    os.write(1, b"checking\\n")
    time.sleep(100)
runner.check_file = check_file
"""


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="the pause reaches the workers only by fork")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_workers_end_with_the_program(number):
    command = [*patched(PAUSE_IN_WORKERS), "lint", "--jobs=2", LOOP, FAULTY, MODEL]
    with subprocess.Popen(command, **PIPES, preexec_fn=default_signals, process_group=0) as process:
        try:
            assert [process.stdout.readline() for _ in range(2)] == [b"checking\n"] * 2
            process.send_signal(number)
            assert select.select([process.stdout], [], [], 30)[0], "a worker still holds the pipe"
            assert b"Traceback" not in process.communicate(timeout=30)[1]
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    assert process.returncode in (128 + number, -signal.SIGKILL)


@pytest.fixture(scope="module")
def private_mounts():
    """A prefix for a command whose mounts no other process sees."""
    wrapper = ["unshare", "--map-root-user", "--mount"]
    probe = [*wrapper, "mount", "-t", "tmpfs", "none", str(SAMPLES)]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("this user may not have mounts of their own")
    return wrapper


@pytest.mark.parametrize("target", ["old/saved_model.pb", "old", "new.pb", "new"])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        ('cat /dev/zero > "$DISK/filler" 2> /dev/null; truncate -s -12K "$DISK/filler"', b"No space left"),
        ('mount -o remount,ro "$DISK"', b"Read-only file system"),
    ],
    ids=["full", "read-only"],
)
def test_a_disk_that_cannot_take_it(private_mounts, tmp_path, target, spoil, message):
    (disk := tmp_path / "disk").mkdir()
    script = f"""
        mount -t tmpfs -o size=1m none "$DISK" && cp -r "$MODEL" "$DISK/old" && {{ {spoil}; }} || exit 99
        "$@"; code=$?
        cp -a "$DISK" "$DISK.after"; exit $code
    """
    environment = os.environ | {"DISK": str(disk), "MODEL": str(MODEL)}
    source = SAMPLES / "convnet.pb" if target == "new.pb" else MODEL
    done = run("fold", source, disk / target, program=in_shell(script, *private_mounts), env=environment)
    assert (done.returncode, done.stdout, message in done.stderr) == (2, b"", True), done.stderr
    assert set(os.listdir(tmp_path / "disk.after")) - {"filler"} == {"old"}
    assert tree(tmp_path / "disk.after" / "old") == tree(MODEL)


@each_way_of_a_weight
def test_a_disk_that_fills_in_mid_weight(private_mounts, heavy, tmp_path, arguments):
    (disk := tmp_path / "disk").mkdir()
    script = """
        mount -t tmpfs -o size=3m none "$DISK" && cp -r "$HEAVY/." "$DISK" && cd "$DISK" || exit 99
        cat /dev/zero > filler 2> /dev/null; truncate -s -560K filler
        "$@"; code=$?
        rm filler; cp -a "$DISK" "$DISK.after"; exit $code
    """
    environment = os.environ | {"DISK": str(disk), "HEAVY": str(heavy), "PYTHONPATH": str(ROOT)}
    done = run(*arguments.split(), program=in_shell(script, *private_mounts), env=environment)
    assert (done.returncode, b"No space left" in done.stderr) == (2, True), done.stderr
    assert tree(tmp_path / "disk.after") == tree(heavy)


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.parametrize(
    ("arguments", "code"),
    [(["--help"], 0), (["inspect", LOOP], 0), (["lint", FAULTY], 1), (["lint", "no"], 2)],
)
def test_closed_pipes_leave_the_exit_code(closed_pipe, arguments, code):
    assert run(*arguments, stdout=closed_pipe, stderr=closed_pipe).returncode == code


def test_a_closed_pipe_is_no_error_and_the_graph_is_written(closed_pipe, tmp_path):
    done = run("fold", LOOP, tmp_path / "out.pb", stdout=closed_pipe)
    assert (done.returncode, done.stderr, os.listdir(tmp_path)) == (0, b"", ["out.pb"])


def test_streams_closed_from_the_start(tmp_path):
    assert run("fold", LOOP, tmp_path / "out.pb", program=in_shell('"$@" <&- >&- 2>&-')).returncode == 0
    assert run("inspect", tmp_path / "out.pb").returncode == 0


@pytest.mark.parametrize("arguments", [["--help"], ["inspect", LOOP]])
def test_a_report_that_is_lost_is_an_error(arguments):
    done = run(*arguments, program=in_shell('"$@" > /dev/full'))
    assert done.returncode == 2
    assert done.stderr == b"error: standard output cannot be written: No space left on device\n"


ASCII_LOCALE = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


@pytest.fixture
def foreign_names(tmp_path):
    path = tmp_path / "graph.pbtxt"
    path.write_text(f"# é\n{placeholder('名前')}{node('y', 'Neg', '名前', T='DT_FLOAT')}", encoding="utf-8")
    return path


@pytest.mark.parametrize("command", ["inspect", "lint"])
def test_a_pipe_gets_the_same_bytes_in_any_locale(foreign_names, command):
    expected = run(command, foreign_names).stdout
    assert "名前".encode() in expected
    for environment in (ASCII_LOCALE, os.environ | {"PYTHONIOENCODING": "cp1252"}):
        assert run(command, foreign_names, env=environment).stdout == expected


def test_a_terminal_gets_escapes_for_what_it_cannot_show(foreign_names):
    screen, terminal = os.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as output:
        environment = os.environ | {"PYTHONIOENCODING": "latin-1"}
        assert run("inspect", foreign_names, stdout=output, env=environment).returncode == 0
        assert rb"\u540d\u524d" in shown.read(10_000)


def test_a_file_name_that_is_not_text(tmp_path):
    source = shutil.copy(LOOP, tmp_path / os.fsdecode(b"caf\xe9.pbtxt"))
    for form in ("text", "markdown", "json"):
        report = tmp_path / form
        assert run("fold", source, source, "--format", form, "--report", report).returncode == 0
    assert json.loads(report.read_bytes())


def test_a_bug_is_not_taken_for_a_finding():
    program = patched("from graphopt.linting import runner\nrunner.check_file = lambda *_, **__: [][0]")
    done = run("lint", LOOP, program=program)
    assert done.returncode == 2
    assert done.stderr.startswith(b"error: internal error (a bug in graphopt, please report it): IndexError")


def test_conditions_are_analysed_under_a_cap_on_address_space():
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    environment.pop("OXIDD_STACK_SIZE", None)
    done = run("check-deadness", LOOP, program=in_shell('ulimit -v 800000; "$@"'), env=environment)
    assert (done.returncode, done.stderr) == (0, b"")
