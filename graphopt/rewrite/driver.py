"""Running the stages over a graph and its functions, all or nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import cycle, islice

from graphopt.analysis.interface import Interface
from graphopt.analysis.structure.validation import check_nodes
from graphopt.errors import Diagnostic, GraphoptError, InternalError, InvalidGraphError
from graphopt.ir.graph import Graph, snapshots
from graphopt.rewrite.checking import check_after, check_before, frame_faults
from graphopt.rewrite.gradients import gradient_paths, may_cut_paths
from graphopt.rewrite.growth import attempts, copies_may_not_fit, size_of
from graphopt.rewrite.job import Job
from graphopt.rewrite.options import CallbackError, Options
from graphopt.rewrite.outcome import Report, make_report
from graphopt.rewrite.rewriter import Rewriter
from graphopt.rewrite.stages import Pass, Stages

MAX_ROUNDS = 50  # real graphs settle in a handful


def rewrite(graph: Graph, stages: Stages, options: Options) -> Report:
    """Change `graph` in place. If anything is raised, it is as it was."""
    *hopeful, last = attempts(graph, options)
    try:
        if hopeful and not options.pins and copies_may_not_fit(graph):
            # An attempt with copies that then has to be undone would take most of the time.
            with suppress(_GrewError, _RoomLeftError), graph.transaction():
                driver = _Driver(graph, stages, replace(options, inlining="without copies"), may_grow=False)
                return driver.run_unless_copies_fit()
        for each in hopeful:
            with suppress(_GrewError), graph.transaction():
                return _Driver(graph, stages, each, may_grow=False).run()
        with graph.transaction():
            return _Driver(graph, stages, last, may_grow=True).run()
    except CallbackError as carrier:
        error = carrier.args[0]
    raise error


def prepare(graph: Graph, passes: Sequence[Pass], options: Options) -> None:
    """Run only a prepare stage, on a graph that may have any fault. Nothing is pruned."""
    _prepare(Job(graph, options), passes)


def _prepare(job: Job, passes: Sequence[Pass]) -> Rewriter:
    top = Rewriter(job, job.graph, Interface(frozenset()))
    for finds_names in (True, False):
        top.interface = top.interface if finds_names else job.interface
        for each in passes:
            if each.finds_names == finds_names:
                _run_as(top, each, _run_and_commit)
    return top


class _LostGradientError(GraphoptError):
    """Undoes a pass."""


class _GrewError(GraphoptError):
    """Undoes an attempt at the whole rewrite."""


class _RoomLeftError(GraphoptError):
    """Undoes an attempt that was thriftier than it may need to be."""


class _Driver:
    def __init__(self, graph: Graph, stages: Stages, options: Options, *, may_grow: bool) -> None:
        self.graph, self.options, self.may_grow = graph, options, may_grow
        if options.progress:
            options.progress("checking")
        self.faults = {} if options.freeze else _check(graph)  # freezing first drops the training half
        self.job = Job(graph, options)
        self.stages = Stages(*([each for each in stage if each.when(self.job.options)] for stage in stages))
        self.opened = self.job.rewriters
        self.gradient_paths: dict[Rewriter, dict[str, int]] = {}
        self.barred: set[tuple[Rewriter, str]] = set()  # passes that would cost a function a gradient

    def run(self) -> Report:
        graph = self.graph
        self.prepare()
        prepared_at = graph.revision
        self.simplify()
        self.lower()
        bodies = self.job.bodies()
        for rw in bodies:
            rw.record.close(rw.graph)
        for each in self.stages.finish:
            for rw in bodies:
                self.run_pass(rw, each)
        self.room = 0 if self.max_size is None else self.max_size - size_of(graph)
        if self.room < 0:
            raise _GrewError
        touched = self.job.touched_since(prepared_at)
        for rw in bodies:
            check_after(rw.graph, rw.protected.malformed, touched.get(rw.graph.function_name, set()))
        return make_report(self.job)

    def run_unless_copies_fit(self) -> Report:
        report = self.run()
        if sum(each.bytes_withheld(self.top) for each in self.stages.simplify) <= self.room:
            raise _RoomLeftError
        return report

    def prepare(self) -> None:
        graph = self.graph
        top = self.top = _prepare(self.job, self.stages.prepare)
        self.max_size = None if self.may_grow else size_of(graph)  # with what the options have added
        self.faults = self.faults or _check(graph)
        top.protected.update({tensor.node: "it is fed" for tensor in top.interface.fed})
        self.open(top)
        # Edits to inputs can mend a node or break one, as when a variable that is assigned to is pinned.
        is_edited = graph.revision != self.job.first_revision
        top.protected.tolerate(check_nodes(graph) if is_edited else self.faults[None], graph)
        top.forget_analyses()
        top.prune()
        self.job.prepared = snapshots(graph)[0]
        if refusals := frame_faults(graph):
            for each in self.stages.simplify:
                if each.mend:
                    self.run_pass(top, each._replace(run=each.mend))
            if frame_faults(graph):
                raise InvalidGraphError(refusals)

    def open(self, rw: Rewriter) -> None:
        self.opened[rw.graph.function_name] = rw
        rw.protect(rw.graph.execution_order() if self.options.consider else rw.graph)
        rw.protected.is_enforced = True

    def simplify(self) -> None:
        """Callers go first, so that no time is spent on a function that inlining has made unused."""
        graph, left = self.graph, dict[str, list[Diagnostic]]()
        self.settle(self.top)
        self.simplify_functions(lambda: self.job.calls.in_use(), left)
        if graph.functions.keys() - self.opened.keys() - left.keys():  # unused, and no pass has dropped them
            self.simplify_functions(lambda: sorted(graph.functions), left)
        in_use = self.job.refresh_calls().in_use() if left else ()
        if faults := [fault for name in in_use for fault in left.get(name, ())]:
            raise InvalidGraphError(faults)
        for name in sorted(left.keys() & graph.functions.keys()):
            self.top.note(
                f"Left function '{name}' as it is: {left[name][0]}"
                if left[name]
                else f"Left the generic function '{name}' as it is."
            )

    def simplify_functions(
        self, names: Callable[[], Iterable[str]], left: dict[str, list[Diagnostic]]
    ) -> None:
        """`left` gets the functions that cannot be rewritten, each with its faults."""
        graph = self.graph
        across = [each for each in self.stages.simplify if each.reads_functions]
        for _ in range(MAX_ROUNDS if graph.functions else 0):
            revision = graph.revision
            self.job.refresh_calls()
            for name in names():
                function = graph.functions[name]
                if name in self.opened:
                    self.revisit(self.opened[name], across)
                elif (body := function.body) is None or (
                    faults := self.faults.get(name) or frame_faults(body)
                ):
                    left[name] = [] if body is None else faults
                    continue
                else:
                    self.open(rw := Rewriter(self.job, body, self.job.interface_of(function, body)))
                    rw.prune()
                    self.settle(rw)
                self.opened[name].forget_analyses()  # or every function's values would be in memory at once
            self.revisit(self.top, across)
            if not across or graph.revision == revision:
                return

    def lower(self) -> None:
        revision = self.graph.revision
        for each in self.stages.lower:
            for rw in self.job.bodies():
                self.run_pass(rw, each)
        if self.graph.revision == revision:
            return
        for name, old, new, cause, function in self.graph.changes_since(revision):
            is_made = new is not None and new.op != "Const" and not (old and old.same_definition(new))
            if is_made and function in self.opened:
                self.opened[function].protected[name] = f"the pass {cause} made it"
        for rw in self.job.bodies():
            rw.forget_analyses()
            self.settle(rw)
        self.simplify()
        for rw in self.job.bodies():  # that our own new nodes stay is no news to the user
            rw.record.drop_skips({f"the pass {each.name} made it" for each in self.stages.lower})

    def revisit(self, rw: Rewriter, passes: Sequence[Pass]) -> None:
        revision = self.graph.revision
        for each in passes:
            self.run_pass(rw, each)
        if self.graph.revision != revision:
            self.settle(rw)

    def settle(self, rw: Rewriter) -> None:
        """Run the simplifying passes in turn until each has seen the graph as it is now."""
        passes, idle = self.stages.simplify, 0
        for each in islice(cycle(passes), MAX_ROUNDS * len(passes)):
            revision = self.graph.revision
            self.run_pass(rw, each)
            idle = idle + 1 if self.graph.revision == revision else int(rw.record.is_pass_done)
            if idle == len(passes):
                return
        if passes:
            rw.note(f"The limit of {MAX_ROUNDS} rounds was reached, so another run may do more.")

    def run_pass(self, rw: Rewriter, each: Pass) -> None:
        has_faults = rw.protected.malformed and any(name in rw.graph for name in rw.protected.malformed)
        if (has_faults and not each.tolerates_faults) or (rw, each.name) in self.barred:
            return
        rw.protected.is_enforced = not each.edits_protected
        _run_as(rw, each, self.run_keeping_gradients if rw.is_differentiable else _run_and_prune)
        rw.protected.is_enforced = True

    def run_keeping_gradients(self, rw: Rewriter, each: Pass) -> None:
        """Undo a pass that cuts an argument off from a result, and bar it from this function."""
        if rw not in self.gradient_paths:
            self.gradient_paths[rw] = gradient_paths(rw.graph)
        before, revision = self.gradient_paths[rw], self.graph.revision
        try:
            with rw.graph.transaction():
                _run_and_prune(rw, each)
                if self.graph.revision == revision or not may_cut_paths(self.graph.changes_since(revision)):
                    return
                after = gradient_paths(rw.graph)
                if any(reached & ~after[result] for result, reached in before.items()):
                    raise _LostGradientError
        except _LostGradientError:
            self.barred.add((rw, each.name))
            rw.note(
                f"Left function '{rw.graph.function_name}' out of {each.name}, which would have turned a "
                "gradient of zero into None."
            )
            rw.forget_analyses()


def _check(graph: Graph) -> dict[str | None, list[Diagnostic]]:
    return {body.function_name: check_before(body) for body in graph.bodies()}


def _run_and_commit(rw: Rewriter, each: Pass) -> None:
    each.run(rw)
    rw.commit()


def _run_and_prune(rw: Rewriter, each: Pass) -> None:
    revision = rw.graph.revision
    _run_and_commit(rw, each)
    if rw.graph.revision != revision:
        rw.prune()


def _run_as(rw: Rewriter, each: Pass, run: Callable[[Rewriter, Pass], None]) -> None:
    """Log edits and skips under the pass's name, and blame it for a crash."""
    if announce := rw.options.progress:
        announce(each.name if rw.is_top_level else f"{each.name} in {rw.graph.function_name}")
    idle_name, rw.job.pass_name = rw.job.pass_name, each.name
    rw.record.start_pass(each.name)
    revision = rw.graph.revision
    try:
        run(rw, each)
        if rw.graph.revision != revision:
            rw.protected.check_changes(rw.graph, revision, rw.interface)
    except InternalError as error:
        raise InternalError(f"in pass {each.name}, {error.args[0]}") from error
    except (GraphoptError, CallbackError, MemoryError):
        raise
    except Exception as error:
        raise InternalError(f"in pass {each.name}, {type(error).__name__}: {error}") from error
    rw.job.pass_name = idle_name
