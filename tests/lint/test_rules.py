"""Each rule reports a graph with its fault, and passes the nearest graph without it."""

from typing import NamedTuple

import pytest

from graphopt.lint import deployment
from graphopt.lint.catalog import RULES
from graphopt.report.findings.rules import render_rules_page
from tests.support import oracle
from tests.support.linting import (
    BOOL,
    FLOAT,
    INT,
    STRING,
    call,
    codes,
    const,
    findings,
    library,
    node,
    placeholder,
    report,
    run,
    saved_model,
    shape,
)
from tests.support.paths import ROOT, SAMPLES


class Case(NamedTuple):
    failing: str
    passing: str
    node: str | None
    options: tuple[str, ...] = ()


def neg(name, *inputs, **attrs):
    return node(name, "Neg", *inputs, **{"T": FLOAT} | attrs)


def add(name, *inputs):
    return node(name, "AddV2", *inputs, T=FLOAT)


def merge(name, *inputs):
    return node(name, "Merge", *inputs, T=FLOAT, N=f"i: {len(inputs)}")


def enter(name, source, frame="loop", constant=False):
    return node(
        name, "Enter", source, T=FLOAT, frame_name=f's: "{frame}"', is_constant=f"b: {str(constant).lower()}"
    )


def loop(step="one", frame="loop", constant=True, back=("next",), more=""):
    """y is x, counted up while it is below one."""
    return (
        X
        + const("k", values="float_val: 1")
        + enter("in", "x", frame)
        + enter("one", "k", frame, constant)
        + merge("i", "in", *back)
        + node("less", "Less", "i", "one", T=FLOAT)
        + node("cond", "LoopCond", "less")
        + node("turn", "Switch", "i", "cond", T=FLOAT)
        + node("y", "Exit", "turn", T=FLOAT)
        + add("sum", "turn:1", step)
        + "".join(node(name, "NextIteration", "sum", T=FLOAT) for name in back)
        + more
    )


def located(*entries):
    return {"_class": "list { " + " ".join(f's: "loc:@{entry}"' for entry in entries) + " }"}


def batch_norm(training):
    return (
        X
        + const("c", dims=[1])
        + node("y", "FusedBatchNorm", "x", *"cccc", T=FLOAT, is_training=f"b: {training}")
    )


def matrix_product(rows):
    return placeholder("x", dims=[2, 3]) + const("w", dims=[rows, 2]) + node("y", "MatMul", "x", "w", T=FLOAT)


X = placeholder("x")
FINE = X + neg("y", "x")
Y = ("--outputs", "y")
GATE = X + placeholder("p", BOOL, []) + node("gate", "Switch", "x", "p", T=FLOAT)
COND = GATE + merge("y", "gate", "gate:1")
VARIABLE = node("v", "VariableV2", dtype=FLOAT, shape=f"shape {shape()}")
NOISE = const("dims", dtype=INT, dims=[0]) + node("noise", "RandomUniform", "dims", T=INT, dtype=FLOAT)
LOOKUP = (
    node("table", "HashTableV2", key_dtype=STRING, value_dtype=FLOAT)
    + const("keys", dtype=STRING, dims=[1])
    + const("values", dims=[1])
    + const("other")
    + node("y", "LookupTableFindV2", "table", "keys", "other", Tin=STRING, Tout=FLOAT)
)
FILL = node("fill", "InitializeTableV2", "table", "keys", "values", Tkey=STRING, Tval=FLOAT)
DIAGONAL = const("x", dims=[2]) + node("y", "BatchMatrixDiag", "x", T=FLOAT)
PATH = placeholder("path", STRING)
OPS_FILE = "ops.txt"

CASES = {
    "E001": Case(FINE + X, FINE, "x"),
    "E002": Case(X + neg("y", "^x", "x"), X + neg("y", "x", "^x"), "y"),
    "E003": Case(X + neg("y", "z"), FINE, "y"),
    "E004": Case(X + neg("y", "x", T="i: 1"), X + neg("y", "x", unheard_of="i: 1"), "y"),
    "E005": Case(X + neg("y", "x:1"), X + neg("y", "x:00"), "y"),
    "E006": Case(X + neg("y", "x", "x"), FINE, "y"),
    "E007": Case(X + neg("y", "x", T=INT), VARIABLE + neg("y", "v"), "y"),
    "E008": Case(
        X + node("y", "Assign", "x", "x", T=FLOAT), X + VARIABLE + node("y", "Assign", "v", "x", T=FLOAT), "y"
    ),
    "E009": Case(X + node("y", "Neg", "x"), matrix_product(3), "y"),
    "E010": Case(const("y", held=INT), const("y"), "y"),
    "E011": Case(call("y", "f"), call("y", "f") + library("f", const("c"), "c:output:0"), "y"),
    "E012": Case(FINE + const("_a"), FINE + const("a//b>c."), "_a"),
    "E013": Case(FINE + "versions { min_consumer: 99999 }", FINE + "versions { producer: 99999 }", None),
    "E014": Case(DIAGONAL + "versions { producer: 14 }", DIAGONAL + "versions { producer: 13 }", "y"),
    "E015": Case(saved_model(FINE, outputs=["z"]), saved_model(FINE, outputs=["y"]), None),
    "E016": Case(
        const("y", values='tensor_content: "abc"'), const("y", values='tensor_content: "abcd"'), "y"
    ),
    "E017": Case(matrix_product(4), matrix_product(3), "y"),
    "E018": Case(
        const("y", dims=[2], _output_shapes=f"list {{ shape {shape(3)} }}"),
        const("y", dims=[2], _output_shapes=f"list {{ shape {shape(-1)} }}"),
        "y",
    ),
    "E019": Case(
        const("x", dtype=INT) + node("y", "RealDiv", "x", "x", T=INT),
        X + node("y", "RealDiv", "x", "x", T=FLOAT),
        "y",
    ),
    "E020": Case(X + neg("y", "x", **located("z")), X + neg("y", "x", **located("x")), "y"),
    "E021": Case(const("y", device="/job:1x"), const("y", device="/job:localhost"), "y"),
    "W001": Case(X + node("y", "Theirs", "x"), X + node("y", "OursV2", "x"), "y", ("--allow-ops", "Ours*")),
    "W002": Case(
        const("y", dims=[2], values="float_val: [1, inf]"), const("y", values="float_val: -inf"), "y"
    ),
    "W003": Case(X + node("y", "TPUReplicatedInput", "x", T=FLOAT, N="i: 1"), FINE, "y"),
    "W004": Case(const("y", device="/gpu:0"), const("y", device="/job:localhost/cpu:0"), "y"),
    "W005": Case(
        const("x", device="/gpu:0") + neg("y", "x", device="/gpu:1", **located("x")),
        const("x", device="/gpu:0") + neg("y", "x", device="/job:a", **located("x")),
        "y",
    ),
    "W006": Case(COND.replace('"p"', '"is_training"'), COND, "is_training"),
    "W007": Case(X + NOISE + add("y", "x", "noise"), FINE + NOISE, "noise", Y),
    "W008": Case(batch_norm("true"), batch_norm("false"), "y"),
    "W009": Case(VARIABLE + neg("y", "v"), saved_model(VARIABLE + neg("y", "v")), "v"),
    "W010": Case(LOOKUP, LOOKUP + FILL, "table", Y),
    "W011": Case(node("y", "PyFunc", token='s: "pyfunc_0"', Tin="list {}", Tout="list {}"), FINE, "y"),
    "W012": Case(PATH + node("y", "ReadFile", "path"), PATH + node("y", "DecodeBase64", "path"), "y"),
    "D001": Case(GATE + add("y", "gate", "gate:1"), COND, "y"),
    "D002": Case(GATE + neg("y", "gate:1"), COND, "y", Y),
    "D003": Case(
        COND.replace(placeholder("p", BOOL, []), const("p", dtype=BOOL)) + neg("unused", "gate:1"),
        COND,
        "gate",
        Y,
    ),
    "D004": Case(GATE + merge("y", "gate", "x"), COND, "y"),
    "D010": Case(X + add("y", "x", "y"), loop(), "y"),
    "D011": Case(
        loop(step="stray", more=const("stray")), loop(step="stray", more=const("stray", "^i")), "stray"
    ),
    "D012": Case(X + node("y", "Exit", "x", T=FLOAT), loop(), "y"),
    "D013": Case(X + enter("y", "x", frame=""), loop(), "y"),
    "D014": Case(loop(back=("next", "again")), loop(), "i"),
    "D015": Case(loop(constant=False), loop(), "one"),
    "D016": Case(loop(more=neg("reader", "next")), loop(), "next"),
    "O001": Case(
        X + const("c") + neg("n", "c") + add("y", "x", "n"),
        X + const("c") + add("y", "x", "c"),
        "n",
        ("--select", "O"),
    ),
    "O002": Case(
        X + neg("y", "x", **located("x", "x")), X + neg("y", "x", **located("x")), "y", ("--select", "O")
    ),
    "O003": Case(batch_norm("true"), batch_norm("false"), "y", ("--select", "O")),
    "O004": Case(X + add("y", "x", "x"), FINE, "y", ("--runtime-ops", OPS_FILE)),
}
TESTED_APART = {"W013", "D005", "D006"}


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / OPS_FILE).write_bytes(b"\xef\xbb\xbfPlaceholder, Neg # not AddV2\r\n")


def test_every_rule_has_a_case():
    assert CASES.keys() | TESTED_APART == RULES.keys()
    assert len({rule.name for rule in RULES.values()}) == len(RULES)


@pytest.mark.parametrize("code", CASES)
def test_failing(code, tmp_path):
    case = CASES[code]
    found = findings(tmp_path, case.failing, *case.options)
    [finding] = [each for each in found if each["code"] == code]
    assert (finding["node"], finding["severity"]) == (case.node, RULES[code].severity)
    assert finding["remedy"]
    assert set(codes(found, "error")) <= {code}, "one fault gives one error"
    if case.node:
        assert f'name: "{case.node}"' in case.failing.splitlines()[finding["line"] - 1]


@pytest.mark.parametrize("code", CASES)
def test_passing(code, tmp_path):
    found = findings(tmp_path, CASES[code].passing, *CASES[code].options)
    assert code not in codes(found)
    assert not codes(found, "error")


@pytest.mark.parametrize("code", [code for code in CASES if code.startswith("E") and code != "E015"])
def test_tensorflow_agrees_on_errors(code, tf, tmp_path):
    def refusal(text):
        (path := tmp_path / "graph.pbtxt").write_text(text)
        return oracle_refusal(tf, oracle.load(path))

    assert refusal(CASES[code].failing)
    assert not refusal(CASES[code].passing)


def oracle_refusal(tf, graph_def):
    try:
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(graph_def, name="")
            sources = [op for op in graph.get_operations() if op.type in ("Placeholder", "VariableV2")]
            feeds = {
                op.outputs[0]: tf.zeros(op.outputs[0].shape or [])
                for op in sources
                if op.type == "Placeholder"
            }
            with tf.compat.v1.Session(config=oracle.unoptimized_config()) as session:
                for op in sources:
                    if op.type == "VariableV2":
                        session.run(tf.compat.v1.assign(op.outputs[0], 0.0))
                session.run("y:0", {tensor: session.run(zeros) for tensor, zeros in feeds.items()})
    except (ValueError, TypeError, tf.errors.OpError) as error:
        return str(error)
    return None


def test_near_size_limit(monkeypatch):
    model = SAMPLES / "convnet.pb"
    monkeypatch.setattr(deployment, "_NEAR_BYTES", model.stat().st_size)
    assert "W013" not in codes(report(model)[0]["diagnostics"])
    monkeypatch.setattr(deployment, "_NEAR_BYTES", model.stat().st_size - 1)
    assert "W013" in codes(report(model)[0]["diagnostics"])


def test_mismatching_deadness(tmp_path):
    graph = GATE + add("y", "gate", "x")
    assert codes(findings(tmp_path, graph, "--all-nodes", command="check-deadness")) == ["D005"]
    assert not findings(tmp_path, graph, command="check-deadness")
    assert not findings(tmp_path, COND, "--all-nodes", command="check-deadness")


def test_undecided_output(tmp_path):
    assert "D006" in codes(findings(tmp_path, loop(back=("next", "again")), *Y))
    assert not findings(tmp_path, loop(), *Y)


@pytest.mark.parametrize("code", RULES)
def test_explain(code):
    rule = RULES[code]
    text = run("explain", code.lower()).stdout
    assert text == run("explain", rule.name).stdout
    assert rule.explanation in " ".join(text.split())


def test_explain_lists_rules_and_suggests():
    listing = run("explain").stdout
    assert all(f"{code}  {rule.name}" in listing for code, rule in RULES.items())
    result = run("explain", "missing-imput")
    assert result.exit_code == 2
    assert "Did you mean 'missing-input'?" in result.stderr


def test_rules_page_is_current():
    assert (ROOT / "docs/rules.md").read_text(encoding="utf-8") == render_rules_page(), (
        "run `make rules-page`"
    )


# What the outputs do not need


@pytest.mark.parametrize(
    ("code", "fault"),
    [
        ("E010", const("z", held=INT)),
        ("E016", const("z", values='tensor_content: "abc"')),
        ("D012", node("z", "Exit", "x", T=FLOAT)),
    ],
)
def test_run_time_fault_is_an_error_only_if_needed(code, fault, tmp_path):
    assert [(d["code"], d["severity"]) for d in findings(tmp_path, FINE + fault, *Y)] == [(code, "warning")]
    assert codes(findings(tmp_path, FINE + fault, "--outputs", "z"), "error") == [code]


@pytest.mark.parametrize("code", ["E003", "E017", "E019"])
def test_load_time_fault_is_an_error_anywhere(code, tmp_path):
    assert codes(findings(tmp_path, CASES[code].failing + const("k"), "--outputs", "k"), "error") == [code]


def test_fault_in_a_function_is_an_error_only_if_it_is_called(tmp_path):
    broken = library("f", const("c") + neg("n", "gone:output:0"), "c:output:0")
    [finding] = findings(tmp_path, call("y", "f") + broken)
    assert [finding[key] for key in ("code", "severity", "function", "node", "line")] == [
        "E003",
        "error",
        "f",
        "n",
        4,
    ]
    assert [(d["code"], d["severity"]) for d in findings(tmp_path, FINE + broken)] == [("E003", "warning")]


def test_functions_may_have_what_only_the_top_level_may_not(tmp_path):
    body = const("_c", dims=[2], **located("gone")) + node("d", "BatchMatrixDiag", "_c:output:0", T=FLOAT)
    assert not findings(
        tmp_path, call("y", "f") + library("f", body, "_c:output:0") + "versions { producer: 99 }"
    )


def test_call_by_op_name_of_a_missing_function(tmp_path):
    assert codes(findings(tmp_path, node("y", "__inference_f_12"))) == ["E011"]


def test_shape_conflict_in_a_dead_branch_stops_the_import(tmp_path):
    graph = const("x", dims=[2]) + const("p", dtype=BOOL) + node("gate", "Switch", "x", "p", T=FLOAT)
    graph += node("m", "MatMul", "gate:1", "gate:1", T=FLOAT) + merge("y", "gate", "m")
    assert codes(findings(tmp_path, graph, *Y), "error") == ["E017"]


@pytest.mark.parametrize("graph", [const("y", dims=[-1]), placeholder("y", dims=[-2])])
def test_impossible_dimension(graph, tmp_path):
    assert codes(findings(tmp_path, graph)) == ["E017"]


# Warnings, more closely


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (const("y", values="float_val: nan"), "holds NaN"),
        (const("y", dims=[2**20, 2**20], values="float_val: [1, 2, nan]"), "holds NaN"),
        (const("y", dims=[2**14, 2**14], values="float_val: inf"), "holds infinity"),
        (const("y", dtype="DT_HALF", dims=[2], values="half_val: [0, 31744]"), "holds infinity"),
        (const("y", dtype="DT_BFLOAT16", values="half_val: 32704"), "holds NaN"),
        (X + const("c", values="float_val: inf") + add("y", "x", "c"), "holds infinity"),
        (const("y", dims=[2**20, 2**20]), None),
        (const("y", dims=[1] * 40), None),
        (const("y", dims=[0], values="float_val: nan"), None),
    ],
)
def test_non_finite_weights(graph, message, tmp_path):
    assert [each["message"] for each in findings(tmp_path, graph)] == ([message] if message else [])


def test_pinning_the_flag_removes_the_training_warnings():
    model = SAMPLES / "convnet.pb"
    found = report(model)[0]["diagnostics"]
    assert codes(found) == ["W006", "W007"]
    assert "--set is_training=false" in found[0]["remedy"]
    assert not report(model, "--set", "is_training=false", "--select", "E,W")[0]["diagnostics"]
    assert codes(report(model, "--set", "is_training=true", "--select", "E,W")[0]["diagnostics"]) == ["W007"]


@pytest.mark.parametrize(("flag", "expected"), [("true", ["W007"]), ("false", [])])
def test_random_op_in_the_branch_of_an_if(flag, expected, tmp_path):
    branches = {"then_branch": 'func { name: "noisy" }', "else_branch": 'func { name: "calm" }'}
    graph = placeholder("p", BOOL, []) + node(
        "y", "If", "p", Tcond=BOOL, Tin="list {}", Tout=f"list {{ type: {FLOAT} }}", **branches
    )
    noisy = library("noisy", NOISE.replace('input: "dims"', 'input: "dims:output:0"'), "noise:output:0")
    graph += noisy.removesuffix("}\n") + library("calm", const("c"), "c:output:0").removeprefix("library {")
    assert codes(findings(tmp_path, graph, "--set", f"p={flag}")) == expected


def test_random_initialiser_and_fed_variable_are_fine(tmp_path):
    graph = VARIABLE + NOISE + node("init", "Assign", "v", "noise", T=FLOAT) + neg("y", "v")
    assert codes(findings(tmp_path, graph)) == ["W009"]
    assert not findings(tmp_path, graph, *Y, "--inputs", "v")


def test_saved_model_must_run_its_table_initialiser(tmp_path):
    main_op = 'collection_def { key: "saved_model_main_op" value { node_list { value: "fill" } } }'
    assert codes(findings(tmp_path, saved_model(LOOKUP + FILL, outputs=["y"]))) == ["W010"]
    assert not findings(tmp_path, saved_model(LOOKUP + FILL, outputs=["y"], more=main_op))


def test_only_the_savers_file_ops_are_excused(tmp_path):
    assert not report(SAMPLES / "regressor")[0]["diagnostics"]
    graph = saved_model(FINE + PATH + node("write", "WriteFile", "path", "path"), outputs=["y"])
    assert codes(findings(tmp_path, graph)) == ["W012"]


def test_ref_remedy_names_the_flag():
    found = report(ROOT / "tests/data/cases/frozen_ref_update.pbtxt", "--select", "E")[0]["diagnostics"]
    assert "--set is_training=false" in found[0]["remedy"]


# Repeats


def test_one_fault_on_many_nodes_is_one_finding(tmp_path):
    [finding] = findings(tmp_path, "".join(const(f"c{n}", device="/gpu:0") for n in range(5000)))
    assert (finding["node"], finding["count"]) == ("c0", 5000)
    assert [other["line"] for other in finding["others"]] == list(range(2, 22))


def test_faults_that_differ_in_a_name_are_listed_until_they_are_many(tmp_path):
    def graph(count):
        return "".join(neg(f"y{n}", f"gone{n}") for n in range(count))

    assert [each["count"] for each in findings(tmp_path, graph(10))] == [1] * 10
    assert [each["count"] for each in findings(tmp_path, graph(11))] == [11]
