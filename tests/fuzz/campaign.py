"""Run a range of seeds of one structural target, each under a cap on time and memory.

    python -m tests.fuzz.campaign commands 1234 1235

An input that fails is kept in build/fuzz/. One that crashes the process is left in build/fuzz/running-PID/.
"""

import faulthandler
import os
import resource
import shutil
import signal
import sys
import traceback
from collections import Counter
from unittest import mock

from graphopt.verification import samples
from tests.fuzz.batches import summary
from tests.fuzz.structural import TARGETS
from tests.support.paths import ROOT

SECONDS = 10
"""Of CPU time, for all that is done with one input."""
ADDRESS_SPACE = 2 << 30
MAX_ELEMENTS = 1 << 24
"""Of a seeded input. Those that the real limit admits take longer than SECONDS to draw and run."""
FINDINGS = ROOT / "build" / "fuzz"


class Hang(BaseException):
    """Not an Exception, so that nothing on the way can catch it."""


def _on_timeout(*_):
    raise Hang(f"still going after {SECONDS} s")


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))


def attempt(target, seed, folder):
    """One input, in a fresh `folder`."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    signal.setitimer(signal.ITIMER_PROF, SECONDS)
    faulthandler.dump_traceback_later(SECONDS * 20, exit=True)  # for a hang that never returns to Python
    try:
        with mock.patch.object(samples, "_MAX_ELEMENTS", MAX_ELEMENTS):
            return TARGETS[target](seed, folder)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        faulthandler.cancel_dump_traceback_later()


def main(target, first, stop):
    """Print each distinct failure once, then a summary. Returns the exit code."""
    faulthandler.enable()
    cap_memory()
    signal.signal(signal.SIGPROF, _on_timeout)
    folder, reached, failures = FINDINGS / f"running-{os.getpid()}", Counter(), Counter()
    for seed in range(first, stop):
        try:
            reached.update(attempt(target, seed, folder))
        except (Exception, Hang) as error:  # noqa: BLE001 - each one is a finding
            frame = traceback.extract_tb(error.__traceback__)[-2 if isinstance(error, Hang) else -1]
            kind = str(error).partition("\n")[0] if isinstance(error, AssertionError) else type(error)
            failures[key := (frame.filename, frame.lineno, kind)] += 1
            if failures[key] == 1:
                shutil.copytree(folder, kept := FINDINGS / f"{target}-{seed}", dirs_exist_ok=True)
                print(
                    f"FAILED {kept}",
                    "".join(traceback.format_exception(error, limit=-4)),
                    sep="\n",
                    flush=True,
                )
    shutil.rmtree(folder, ignore_errors=True)
    print(summary(target, stop - first, failures.total(), reached))
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
