"""Run a range of seeds of one generator of programs, with the checks that the tests give it.

    python -m tests.soak.programs frozen-batch 1234 1235

The files of a program that fails, or that crashes the process, stay in build/fuzz/.
"""

import faulthandler
import gc
import logging
import shutil
import sys
import traceback
from collections import Counter

import tests.conftest  # noqa: F401  (sets TensorFlow's environment)

# isort: split
import pytest
import tensorflow as tf

from tests import test_programs
from tests.fuzz.batches import summary
from tests.fuzz.campaign import FINDINGS
from tests.passes import test_layout, test_optimize, test_unrolling
from tests.support import batch_programs
from tests.targets import opencv_programs
from tests.tensor_programs import campaign, saved_models, variables

_SECONDS = 300
"""For one program, after which the process counts as hung."""


def _tensor(seed, folder):
    checks = campaign.checks_for(seed, folder)
    return [name for name, check in checks.items() if check()]


def _layers(seed, folder):
    return ["OpenCV itself"] * bool(opencv_programs.judge(seed)) + opencv_programs.check_lowered(seed, folder)


def _test(function):
    def check(seed, _folder):
        function(tf, seed)
        return []

    return check


# Each takes a seed and a folder, and lists what it compared.
GENERATORS = {
    "tensor": _tensor,
    "layers": _layers,
    "control-flow": _test(test_programs.check_program),
    "stateful": _test(test_optimize.test_effects_keep_their_order_in_random_programs),
    "variables": variables.check_frozen,
    "traced": lambda seed, folder: saved_models.TracedModel(seed, folder).check_frozen(),
    "batch": lambda seed, _folder: [batch_programs.check(seed)],
    "frozen-batch": batch_programs.check_frozen,
    "lists": _test(test_unrolling.check_list_program),
    "unrolling": _test(test_unrolling.test_random_program_with_dead_branches),
    "layout": _test(test_layout.test_random_networks_get_transposes_only_at_their_borders),
}


def main(name, first, stop):
    """Print each failure, then a summary. Returns the exit code."""
    faulthandler.enable()
    tf.get_logger().setLevel(logging.ERROR)
    gc.freeze()  # or each full collection would walk all of TensorFlow
    reached, failed = Counter(), 0
    for seed in range(first, stop):
        shutil.rmtree(folder := FINDINGS / f"{name}-{seed}", ignore_errors=True)
        folder.mkdir(parents=True)
        faulthandler.dump_traceback_later(_SECONDS, exit=True)
        try:
            reached.update(GENERATORS[name](seed, folder))
        except (Exception, pytest.fail.Exception) as error:  # noqa: BLE001 - each one is a finding
            failed += 1
            story = "".join(traceback.format_exception(error, limit=-4))
            print(
                f"FAILED python -m {__spec__.name} {name} {seed} {seed + 1}",
                story[:3000],
                sep="\n",
                flush=True,
            )
        else:
            shutil.rmtree(folder)
    faulthandler.cancel_dump_traceback_later()
    print(summary(name, stop - first, failed, reached))
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
