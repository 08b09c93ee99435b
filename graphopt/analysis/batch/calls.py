"""Calls, If, Case and While. Each function is followed anew for each set of arguments that it gets.

These are generators, so that nesting needs no recursion: one yields a `Request`, and is sent the Body.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple, TypeAlias

from graphopt.analysis.batch.edits import Body, Callee, Spread
from graphopt.analysis.batch.facts import (
    Batched,
    CannotFollowError,
    Fact,
    Gauge,
    Refused,
    Shared,
    Sizes,
    join,
    regauged,
)
from graphopt.analysis.batch.operations import PassedOnError
from graphopt.analysis.batch.site import USES_SIZE, Site, spread_fact
from graphopt.analysis.call_sites import callees, misfit
from graphopt.ir.control_flow import CASES, IFS, WHILES
from graphopt.ir.graph import Graph

_ONLY_CHECKS = frozenset({"Assert", "Const", "Identity", "NoOp"})


class Request(NamedTuple):
    """A function to follow."""

    function: str
    arguments: tuple[Fact, ...]


Visit: TypeAlias = Generator[Request, Body, list[Fact]]


def request(function: str, arguments: Sequence[Fact]) -> Request:
    """The caller's gauges mean nothing inside."""
    return Request(function, tuple(regauged(fact, lambda _: Gauge()) for fact in arguments))


def visit_caller(site: Site, graph: Graph) -> Visit:
    """The facts of the outputs of a node that runs functions."""
    names = callees(site.node, graph)
    if not names or any(name not in graph.functions for name in names) or misfit(site.node, graph):
        raise CannotFollowError("runs a function in a way that graphopt cannot follow")
    if site.node.op in WHILES:
        results = yield from _loop(site, *names)
    elif site.node.op in IFS | CASES:
        results = yield from _choice(site, graph, names)
    else:
        body = _sound((yield request(names[0], site.inputs)))
        site.edits.append(Callee(None if site.node.op == names[0] else "f", 0, body))
        results = body.results
    gauge = site.gauge()
    return [regauged(fact, lambda _: gauge) for fact in results]


def require_shared(predicate: Fact) -> None:
    """All examples must take the same way."""
    if isinstance(predicate, Refused):
        raise PassedOnError(predicate)
    if not isinstance(predicate, Shared):
        by_values = "decides for the whole batch by a value that each example has of its own"
        raise CannotFollowError(USES_SIZE if isinstance(predicate, Sizes) else by_values)


def _sound(body: Body, branch: int = 0) -> Body:
    if body.failure:
        raise PassedOnError(body.failure, (branch, *body.progress))
    return body


def _choice(site: Site, graph: Graph, names: list[str]) -> Visit:
    selector, is_case, positions = site.inputs[0], site.node.op in CASES, list(range(len(names)))
    is_assertion = isinstance(selector, Refused) and selector.is_check
    is_assertion &= all(_ONLY_CHECKS.issuperset(graph.functions[name].ops()) for name in names)
    if not is_assertion:
        require_shared(selector)
    if selector.known.shape == () and (value := selector.known.value) is not None:
        taken = int(value) if is_case else int(bool(value))
        positions = [taken if taken in positions else positions[-1]]
    bodies: list[Body] = []
    for position in positions:
        bodies.append(_sound((yield request(names[position], site.inputs[1:])), len(bodies)))
    results = [_joined(site, facts) for facts in zip(*(body.results for body in bodies), strict=True)]
    for position, body in zip(positions, bodies, strict=True):
        attr = "branches" if is_case else ("else_branch", "then_branch")[position]
        site.edits.append(Callee(attr, position, body, _spread_results(site, body, results)))
    return [selector] * len(results) if is_assertion else results


def _joined(site: Site, results: Sequence[Fact]) -> Fact:
    """If the branches disagree, a Reshape inside one of them may have been misread."""
    try:
        return reduce(join, results)
    except CannotFollowError as error:
        raise PassedOnError(site.refused(str(error), also=results), (len(results),)) from None


def _loop(site: Site, condition: str, step: str) -> Visit:
    """Widen what is known of the loop variables until one more turn changes nothing."""
    state = request(step, site.inputs).arguments
    while True:
        body = yield Request(step, state)
        # A refusal may be lifted once the other variables have the batch.
        pairs = zip(state, body.results or state, strict=True)
        widened = request(step, [old if isinstance(new, Refused) else join(old, new) for old, new in pairs])
        if widened.arguments == state:
            break
        state = widened.arguments
    for result in _sound(body).results:
        if isinstance(result, Refused):
            raise PassedOnError(result)
    test = _sound((yield Request(condition, state)))
    require_shared(test.results[0])
    site.edits += [Callee("cond", 0, test), Callee("body", 0, body, _spread_results(site, body, state))]
    gauge = site.gauge()
    for slot, fact in enumerate(state):
        if isinstance(fact, Batched) and isinstance(site.inputs[slot], Shared):
            site.spread(slot, replace(fact, gauge=gauge), fact.axis)
    return list(state)


def _spread_results(site: Site, body: Body, wanted: Sequence[Fact]) -> tuple[Spread, ...]:
    """For each result that is Shared, although the caller needs it to have the batch."""
    function = body.graph.functions[body.graph.function_name or ""]
    arguments = [body.facts[name][0] for name in function.arguments]
    gauges = [fact.gauge for fact in arguments if isinstance(fact, Batched) and fact.gauge.tensor]
    spreads = []
    for index, (result, like) in enumerate(zip(body.results, wanted, strict=True)):
        if isinstance(result, Shared) and isinstance(like, Batched):
            like, name = (
                replace(like, gauge=next(iter(gauges), Gauge())),
                f"result {index} of '{function.name}'",
            )
            spreads.append(Spread(index, spread_fact(result, like, like.axis, site.premises.batch, name)))
    return tuple(spreads)
