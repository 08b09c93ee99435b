"""Random tensor programs against TensorFlow. GRAPHOPT_PROGRAMS sets the number; `make programs` runs 5,000.

`python -m tests.tensor_programs SEED` shows one of them and checks it again.
"""

import os

import pytest

from tests.support.seeded_faults import FAULTS, seeded

COUNT = int(os.environ.get("GRAPHOPT_PROGRAMS", "30"))
ONCE_FAILED = [1656, 3733, 4836, 4301]  # shifts that underflow, overflow and cancel; a dead screen
ONCE_FAILED += [70000498, 70001580, 70003092]  # OpenCV's form of `c / x` rounds
ONCE_FAILED += [70004001]  # a fixed shape fails only in a branch


@pytest.mark.parametrize("seed", sorted({*range(COUNT), *ONCE_FAILED}))
def test_program(tf, seed, tmp_path):
    from tests.tensor_programs.campaign import checks_for  # imports TensorFlow

    for check in checks_for(seed, tmp_path).values():
        check()


def fails(check):
    try:
        check()
    except AssertionError:
        return True
    return False


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_a_pass_is_caught(tf, fault, tmp_path):
    from tests.tensor_programs.campaign import checks_for, is_traced

    for seed in range(100):
        if is_traced(seed):
            continue
        checks = checks_for(seed, tmp_path)
        for check in (checks["fold"], checks["optimize"]):
            with seeded(fault):
                fails_with_it = fails(check)
            if fails_with_it and not fails(check):
                return
    pytest.fail("no program shows the fault")


@pytest.mark.parametrize(
    ("fault", "name"),
    [("wrong-variable", "checkpoint"), ("wrong-lowering", "opencv"), ("wrong-payload", "--target")],
)
def test_a_fault_in_freezing_lowering_or_copying_is_caught(tf, fault, name, tmp_path):
    from tests.tensor_programs.campaign import checks_for

    for seed in range(0, 200, 2):
        for key in (key for key in checks_for(seed, tmp_path) if name in key):
            with seeded(fault):
                fails_with_it = fails(checks_for(seed, tmp_path)[key])
            if fails_with_it and not fails(checks_for(seed, tmp_path)[key]):
                return
    pytest.fail("no program shows the fault")


@pytest.mark.parametrize("seed", range(max(6, COUNT // 16)))
def test_program_with_variables(tf, seed, tmp_path):
    from tests.tensor_programs.variables import check_frozen

    check_frozen(seed, tmp_path)
