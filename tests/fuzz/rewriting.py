"""What `fold` and `optimize` owe any file: a refusal with a true reason, or a graph that does the same."""

import json
import re
from functools import cached_property

import graphopt
from graphopt.analysis.values.inference import infer_unchecked
from graphopt.errors import GraphoptError, InternalError, InvalidGraphError
from graphopt.files.loader_steps import main_op
from graphopt.ir.control_flow import CONTROL_FLOW, SWITCHES
from graphopt.ir.node import TensorRef
from graphopt.ir.shapes import LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS
from graphopt.ops.evaluate import op_table
from graphopt.ops.traits import VARIABLES
from graphopt.verification.feeding import select_outputs
from tests.fuzz.invoking import invoke

MAX_ITERATIONS = 20
_NEVER_LIVE, _RACE = "D001", "D004"
_ILLEGAL_NAME, _BROKEN_REFERENCE, _SHAPE_CONFLICT = "E012", "E015", "E017"
_NO_KERNEL, _MISSING_FILE, _FRAME_FAULTS = "E019", "E025", {"D011", "D013"}
# Folding and running give the same bits for these. Other ops may be summed in another order, or approximated.
_EXACT_OPS = CONTROL_FLOW | {op for op, entry in op_table().items() if entry.moves is not None} | {
    "Const", "Placeholder", "PlaceholderWithDefault", "Identity", "IdentityN", "NoOp", "Add", "AddV2", "Sub",
    "Mul", "Neg", "Square", "Cast", "Relu", "Maximum", "Minimum", "BiasAdd", "Shape", "Less", "Greater",
}  # fmt: skip
_OUTPUTS_TRIED_ALONE = 4
_IMPOSSIBLE_CONST = r"\(Const\) failed: its tensor has (more|the incomplete shape)"


class Original:
    """A file, with the options that name its inputs and outputs."""

    def __init__(self, path, interface=()):
        self.path, self.interface = path, interface
        self.findings = _lint(path, interface)
        self._check_dead_outputs(self.findings or [])

    @cached_property
    def graph(self):
        """None if it cannot be loaded as it is."""
        try:
            return graphopt.load(self.path)
        except GraphoptError:
            return None

    @cached_property
    def all_findings(self):
        """Those in the part of the file that the options select, and elsewhere."""
        whole = _lint(self.path, ()) if self.interface else None
        return [*(self.findings or []), *(whole or [])]

    @property
    def errors(self):
        return _errors(self.all_findings)

    @property
    def codes(self):
        return {each["code"] for each in self.all_findings}

    def check_rewrite(self, command, target, options, result):
        """Raise unless the command did right. Returns whether any value could be compared."""
        try:
            assert target.exists() == (result.code == 0), "it wrote a file although it failed"
            if result.code:
                self._check_refusal(result.refusal, options)
                return False
            self._check_findings(target, result.output)
            return self._check_results(target, options)
        except AssertionError as error:
            error.add_note(" ".join(map(str, [command, self.path, target, *self.interface, *options])))
            raise

    def check_edit(self, target, options, result):
        """As `check_rewrite`. An edit may refuse for its own reasons, and a blocked graph is written."""
        try:
            assert target.exists() == (result.code != 2), "the exit code does not say whether it wrote a file"
            if result.code == 2:
                return False
            # Freezing a container, like --rename, gives other names than the interface has.
            if self.graph.container or any(option.startswith("--rename") for option in options):
                assert _lint(target, ()) is not None, "what it wrote cannot be checked"
                return False
            self._check_findings(target, result.output)
            # Without --outputs, freezing keeps only the loose ends that look like results.
            if not self._given("--outputs") and any(node.op in VARIABLES for node in self.graph):
                return False
            changes_results = any(option.startswith(("--weights", "--batch-size")) for option in options)
            return not changes_results and self._check_results(target, options)
        except AssertionError as error:
            error.add_note(" ".join(map(str, ["optimize", self.path, target, *self.interface, *options])))
            raise

    def _check_refusal(self, refusal, options):
        if self.findings is None:
            return  # lint cannot use the file or the options either
        cause = refusal.__cause__ if isinstance(refusal.__cause__, GraphoptError) else refusal
        if isinstance(cause, InvalidGraphError):
            self._check_dead_outputs(map(vars, cause.diagnostics))
            # lint only warns of a fault that the outputs do not need, which a rewrite may have to keep.
            # One fault in the frames can bring others with it, of which lint gives the first.
            codes = {each.code for each in cause.diagnostics}
            unknown = codes - self.codes - (_FRAME_FAULTS if codes & self.codes & _FRAME_FAULTS else set())
            assert not unknown, f"it refused for {sorted(unknown)}, which lint does not find\n{refusal}"
        else:
            assert self._is_impossible(str(refusal), options), f"it refused for no good reason\n{refusal}"

    def _is_impossible(self, message, options):
        """Whether the refusal is of something that cannot be done, although the graph may be sound."""
        if self.graph is None:
            return "choose with --tags" in message or bool(self.errors)
        if absent := re.search(r"The graph has no node '(.*?)'", message):  # lint tries every MetaGraph
            return absent[1] not in self.graph
        if "With these values and shapes" in message:
            return any(each["code"] == _SHAPE_CONFLICT for each in self.findings)
        if "both fed" in message:
            return any(
                pin.startswith(f"{fed}=") for pin in self._given("--set") for fed in self._given("--inputs")
            )
        if "would be empty" in message:
            return not len(self.graph)
        if "no readable names or ops" in message:
            return any(
                not node.name + node.op or not (node.name + node.op).isprintable() for node in self.graph
            )
        if "where a loader takes exactly one" in message:
            return len(main_op(self.graph.container.proto).nodes) != 1
        kept = [option.partition("=")[2] for option in options if option.startswith("--keep=")]
        is_pattern_odd = any(name not in self.graph or not re.fullmatch(r"[\w./-]+", name) for name in kept)
        return is_pattern_odd and ("--keep" in message or "it is empty" in message)

    def _check_dead_outputs(self, findings):
        """The analysis is not its own judge: what it calls dead must get no value when the original runs."""
        for finding in findings:
            if finding["code"] == _NEVER_LIVE and not finding["function"] and self.graph is not None:
                port = re.match(r"can never have a value at output (\d+)", finding["message"])
                tensor = f"{finding['node']}:{port[1] if port else 0}"
                runs = [output.runs for output in self._verify(self.graph, self.graph, [tensor]).outputs]
                assert not any(runs), f"a live output is called dead\n{tensor} {self.interface}"

    def _check_findings(self, target, report):
        after = _lint(target, [each for each in self.interface if not each.startswith("--set")])
        assert after is not None, "what it wrote cannot be checked"
        self._check_dead_outputs(after)  # code that was dead already may stay, and become an output
        gained = _errors(after) - _errors(self.findings or []) - {_NEVER_LIVE}
        gained = gained and gained - self.errors
        if gained and _ILLEGAL_NAME in self.errors:
            gained.discard(_BROKEN_REFERENCE)  # a new signature cannot refer to an illegal name
        # A missing main op is a warning until it is in a SavedModel; a missing kernel, until inlined.
        gained = gained and gained - (self.codes & {_BROKEN_REFERENCE, _NO_KERNEL})
        if "came without their values" in " ".join(report.split()):
            gained.discard(_MISSING_FILE)
        conflicts = [each for each in after if each["code"] == _SHAPE_CONFLICT and not each["function"]]
        if (
            _SHAPE_CONFLICT in gained
            and conflicts
            and all(self._never_ran(each["node"]) for each in conflicts)
        ):
            gained.discard(_SHAPE_CONFLICT)  # inlining has brought it to light
        assert not gained, f"it added lint errors {sorted(gained)}"

    def _never_ran(self, name):
        """Whether the original has this node, or the call that it came from, and cannot compute it."""
        while name and name not in self.graph:
            name = name.rpartition("/")[0]
        return bool(name) and not any(
            each.runs for each in self._verify(self.graph, self.graph, [name]).outputs
        )

    def _check_results(self, target, options):
        before, after, named = self.graph, graphopt.load(target), self._given("--outputs")
        if before.container and not after.container and named:
            before = graphopt.Graph.from_proto(before.to_proto())  # the signatures were set aside
        settings = {"rtol": 0, "atol": 0, "only_where_a_runs": "--strip-debug" in options}
        result = self._verify(before, after, named, **settings)
        if result.verdict == "same":
            return True
        # An output that is excused, or cannot be run, must not hide the others.
        pinned = [] if named else [pin.rpartition("=")[0] for pin in self._given("--set")]
        outputs = [each for each in select_outputs(before, named).tensors if each.node not in pinned]
        if result.verdict == "unverified":
            outputs = outputs[-_OUTPUTS_TRIED_ALONE:]
        compared = [self._check_output(before, after, output, settings) for output in outputs]
        return any(compared)

    def _check_output(self, before, after, output, settings):
        names = [str(output)]
        if any(before[name].op not in _EXACT_OPS for name in before.ancestors([output.node])):
            settings = settings | {"rtol": None, "atol": None}
        result = self._verify(before, after, names, **settings)
        # A node that would fail may go if its value is not needed. One that is there to fail may not.
        if re.match(r"Only the first graph fails(?!.*\((Assert|CheckNumerics)\))", result.reason or ""):
            result = self._verify(before, after, names, **settings | {"only_where_a_runs": True})
        # TensorFlow imports no graph with a Const that it cannot hold, so it does not matter when that runs.
        if re.match(f"Only the second graph fails.*{_IMPOSSIBLE_CONST}", result.reason or ""):
            assert any(each["code"] == "E017" for each in self.findings), result.reason
            return False
        if result.verdict == "same" or self._is_racy(output):
            return bool(result)
        if result.verdict == "unverified":
            # A fed output has no value of its own, and `verify` feeds nothing to a table's initialiser.
            fed = self._given("--inputs")
            if output.node in fed or any(f"need a value for '{name}'" in result.reason for name in fed):
                return False
            # So old a graph cannot declare a scalar input, so the Shape of one is no longer sure to be empty.
            if "was empty in every run" in result.reason and _lost_a_scalar_shape(before, after, output, fed):
                return False
            # A Session passes over an unknown op that no result of a function needs. Inlining must keep it.
            if "TensorFlow does not come with" in result.reason and _unknown_ops(after) <= _unknown_ops(
                before
            ):
                return False
            assert not self._verify(before, before, names), f"the result cannot be run\n{result.reason}"
            return False
        # A Switch that is an output keeps both ports, so the one that was never live may gain a value.
        gains_value = [check.problem for check in result.outputs] == ["only the second graph gives a value"]
        assert gains_value and before[output.node].op in SWITCHES, f"the results differ\n{result.reason}"
        return False

    def _is_racy(self, output):
        """A Merge with two live inputs may give either."""
        races = [each for each in self.findings or [] if each["code"] == _RACE]
        return any(each["function"] or each["node"] in self.graph.ancestors([output.node]) for each in races)

    def _given(self, option):
        return [each.partition("=")[2] for each in self.interface if each.startswith(option + "=")]

    def _verify(self, a, b, outputs, **settings):
        pins = {name: json.loads(text) for name, _, text in (s.rpartition("=") for s in self._given("--set"))}
        settings |= {"inputs": self._given("--inputs"), "pins": pins, "max_iterations": MAX_ITERATIONS}
        try:
            return graphopt.verify(a, b, outputs=outputs, **settings)
        except InternalError:
            raise
        except (GraphoptError, MemoryError) as error:
            return graphopt.Verification("unverified", str(error))


def _errors(findings):
    return {each["code"] for each in findings if each["severity"] == "error"}


def _lint(path, interface):
    """The findings. None if the file cannot be checked."""
    result = invoke("lint", path, *interface, "--format=json")
    files = json.loads(result.output)["files"] if result.output.startswith("{") else []
    if all("error" in file for file in files):  # one MetaGraph of several may lack the nodes named
        return None
    return [each for file in files for each in file["diagnostics"]]


def _lost_a_scalar_shape(before, after, output, fed):
    """Whether the output depends on a scalar that has become a Placeholder of a graph that has none such."""
    if after.versions.producer > LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS:
        return False
    known, needed = infer_unchecked(before).known, before.ancestors([output.node])
    return any(name in needed and known(TensorRef(name)).shape == () for name in fed)


def _unknown_ops(graph):
    return {node.op for body in graph.bodies() for node in body if node.signature is None}
