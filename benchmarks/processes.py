"""Time and peak memory of whole processes.

A child's peak counts its parent's, so whatever calls `measure` must not import or load anything large.
"""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Usage(NamedTuple):
    """What one process took and printed."""

    seconds: float
    megabytes: float
    output: str = ""
    cpu_seconds: float = 0.0
    megabytes_read: float = 0.0


def measure(module, *arguments, exit_codes=(0,)):
    """Run `python -m module`. Any other exit code ends the benchmark, since the time would mean nothing."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        read, start = _bytes_read(), time.perf_counter()
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors)
        _, status, resources = os.wait4(process.pid, 0)
        seconds, read = time.perf_counter() - start, _bytes_read() - read
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode not in exit_codes:
            sys.exit(f"`{' '.join(command)}` exited with {process.returncode}:\n{errors.read()[-2000:]}")
        cpu_seconds = resources.ru_utime + resources.ru_stime
        peak = resources.ru_maxrss * _RSS_UNIT
        return Usage(seconds, peak / 1e6, output.read(4096), cpu_seconds, read / 1e6)


def _bytes_read():
    """By this process and the children that it has waited for. Only Linux tells."""
    return int(Path("/proc/self/io").read_text().split()[1]) if os.path.exists("/proc/self/io") else 0


def median(runs):
    """The median times and the median peak of several runs."""
    fields = ("seconds", "megabytes", "cpu_seconds", "megabytes_read")
    return Usage(**{field: statistics.median(getattr(run, field) for run in runs) for field in fields})


def time_ratio(runs, others):
    """The median, over the rounds, of one program's time divided by another's."""
    return statistics.median(run.seconds / other.seconds for run, other in zip(runs, others, strict=True))


def compile_graphopt():
    """Write bytecode as an installer does, or graphopt alone might be compiled on every run."""
    compileall.compile_dir(Path(__file__).parent.parent / "graphopt", quiet=1)
