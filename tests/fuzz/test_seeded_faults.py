"""The harness must fail when the passes are wrong, and only then."""

import numpy as np
import pytest

import graphopt
from graphopt.analysis.deadness.predicates import FALSE, Predicates
from tests.fuzz import structural
from tests.fuzz.invoking import invoke
from tests.fuzz.rewriting import Original
from tests.support.linting import const, library
from tests.support.seeded_faults import FAULTS, seeded
from tests.support.sketch import Sketch, parse


def arithmetic():
    net = Sketch()
    three = net.op("three", "AddV2", net.const("one", 1.0), net.const("two", 2.0))
    net.op("difference", "Sub", net.op("copy", "Identity", net.input("x", (3,))), three)
    net.op("out", "Neg", "difference")
    net.op("sum", "AddV2", "one", "three")
    return net


def beside_an_op_that_cannot_run():
    net = arithmetic()
    net.op("noise", "RandomUniform", net.const("shape", [2]), dtype="float32")
    return net


def beside_a_race():
    net = arithmetic()
    net.op("either", "Merge", ["x", net.op("negated", "Neg", "x")])
    return net


def layer():
    net = Sketch()
    product = net.op("layer", "MatMul", net.input("x", (2, 2)), net.const("w", np.eye(2), "float32"))
    net.op("out", "Mul", product, net.const("scale", [2.0, 3.0]))
    return net


def branches(is_decided=True):
    net = Sketch()
    if is_decided:  # by a fold, since the fault in the Switch is planted after one
        flag = net.op("flag", "LogicalNot", net.const("off", False))
    else:
        flag = net.input("flag", (), "bool")
    gate = net.op("gate", "Switch", net.input("x", (3,)), flag)
    net.op("out", "Merge", [net.op("no", "Neg", gate), net.op("yes", "Square", gate + ":1")])
    return net


def constant_in_a_branch():
    net = Sketch()
    gate = net.op("gate", "Switch", net.input("x", (3,)), net.input("flag", (), "bool"))
    net.op("out", "Neg", net.const("one", 1.0, after=[net.op("pivot", "Identity", gate + ":1")]))
    return net


def assertion():
    net = Sketch()
    is_positive = net.op("is_positive", "Greater", net.input("x", ()), net.const("zero", 0.0))
    check = net.op("check", "Assert", is_positive, ["x"])
    net.op("out", "Neg", net.op("checked", "Identity", "x", after=[check]))
    return net


def decided_if():
    net = Sketch()
    functions = [
        library(name, const("c", values=f"float_val: {value}"), "c:output:0")
        for name, value in (("yes", 1), ("no", 2))
    ]
    net.graph = parse("library {" + "".join(f.strip()[len("library {") : -1] for f in functions) + "}")
    attrs = {"then_branch": "yes", "else_branch": "no", "Tout": ["float32"]}
    net.op("out", "StatelessIf", net.const("flag", True), [], **attrs)
    return net


DIFFER = "the results differ"
CAUGHT = [
    ("wrong-constant", arithmetic, "fold", DIFFER),
    ("wrong-constant", beside_an_op_that_cannot_run, "fold", DIFFER),
    ("wrong-constant", beside_a_race, "optimize", DIFFER),
    ("wrong-last-bit", arithmetic, "fold", DIFFER),
    ("wrong-weights", layer, "optimize", DIFFER),
    ("swapped-operands", arithmetic, "optimize", DIFFER),
    ("dropped-control-input", constant_in_a_branch, "fold", DIFFER),
    ("dropped-control-input", assertion, "optimize", DIFFER),
    ("wrong-switch-branch", branches, "fold", DIFFER),
    ("wrong-if-branch", decided_if, "optimize", DIFFER),
    ("refusal", arithmetic, "fold", "no good reason"),
    ("false-dead-output", arithmetic, "optimize", "a live output is called dead"),
]


@pytest.mark.parametrize(("fault", "build", "command", "complaint"), CAUGHT)
def test_a_fault_is_caught(tmp_path, fault, build, command, complaint):
    graphopt.save(build().graph, path := tmp_path / "input.pb")
    original = Original(path)

    def check(target):
        return original.check_rewrite(command, target, [], invoke(command, path, target))

    assert check(tmp_path / "right.pb"), "nothing was compared"
    with seeded(fault), pytest.raises(AssertionError, match=complaint):
        check(tmp_path / "wrong.pb")


def test_every_fault_is_tried():
    assert {fault for fault, *_ in CAUGHT} == FAULTS.keys()


def test_an_analysis_that_misleads_lint_and_the_passes_alike_is_caught(tmp_path, monkeypatch):
    graphopt.save(branches(is_decided=False).graph, path := tmp_path / "input.pb")
    Original(path, ["--outputs=yes"])
    monkeypatch.setattr(Predicates, "variable", lambda *_: FALSE)
    with pytest.raises(AssertionError, match="a live output is called dead"):
        Original(path, ["--outputs=yes"])


@pytest.mark.parametrize(
    ("fault", "target", "complaint"),
    [
        ("wrong-variable", "freezing", "not the one that was saved"),
        ("wrong-payload", "commands", "stay in their file"),
        ("wrong-payload", "edits", "stay in their file"),
    ],
)
def test_the_random_inputs_show_a_fault_in_weights(fault, target, complaint, tmp_path):
    with seeded(fault), pytest.raises(AssertionError, match=complaint):
        for seed in range(100):
            (folder := tmp_path / str(seed)).mkdir()
            structural.TARGETS[target](seed, folder)


def test_the_random_inputs_show_a_fault_of_fold(tmp_path):
    with seeded("wrong-constant"), pytest.raises(AssertionError, match=DIFFER) as caught:
        for seed in range(100):
            (folder := tmp_path / str(seed)).mkdir()
            structural.commands(seed, folder)
    assert caught.value.__notes__[0].startswith("fold ")
