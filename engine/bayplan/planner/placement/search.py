"""The tiers of the search, cheapest first.

Tiers take turns by amounts of work, never by the clock, so that the same
problem has the same layout on any machine.
"""

import dataclasses
import functools
import itertools

import numpy as np

from bayplan.planner.budget import Budget, OutOfTime
from bayplan.planner.placement import bounds, greedy, host_reduction
from bayplan.planner.placement.guests import arrival_order
from bayplan.planner.placement.guests.cell_search import CellSearch
from bayplan.planner.placement.local import LocalSearch
from bayplan.planner.placement.problem import (
    Layout,
    Problem,
    Verdict,
    soft_cost,
)

# Each tier's work in the first round. It grows by _GROWTH each round.
_LOCAL_WORK = 6_000_000
# For each server and host. In a tiny problem, more would only repeat moves.
_LOCAL_WORK_PER_PAIR = 24_000
_EXACT_EFFORT = 0.03
_EXACT_CHOICES = 1500
_GROWTH = 3
# A larger model takes CP-SAT longer to load than any time limit allows.
_MOST_CHOICES = 400_000
_LOCAL_HOSTS = 2000
# Keeps the local search's tables to a few hundred megabytes.
_MOST_CELLS = 100_000_000
# How often to search the unplaced groups alone before all at once.
_CORES = 2

_PRICING_ROUNDS = (0, 2)
_PRICING_GROUPS = 64
_PRICING_FILLINGS = 50

_PATTERN_ROUND = 2
_PATTERN_KINDS = 16
_PATTERN_GROUPS = 2000
_PATTERN_SERVERS_PER_HOST = 6

_LAST_TRIES = 8

_IMPROVING_CHOICES = 4000
_IMPROVING_EFFORT = 0.5


def solve(problem: Problem, budget: Budget, brief: bool = False) -> Verdict:
    """Decide a problem, or raise OutOfTime.

    A brief search, or one on a quick budget, may end without a decision,
    and a brief one does not optimize soft constraints. A layout comes with
    the order in which its guests must arrive. Hosts' usage is taken as given,
    even where it was inferred.
    """
    layout = greedy.place(problem, budget)
    if problem.unplaced(layout):
        if bounds.shortage(problem, budget):
            return Verdict(impossible=True)
        if budget.quick:
            return Verdict()
        deep = functools.partial(_deep_in_order, start=layout, brief=brief)
        verdict = budget.run(deep, problem)
    else:
        verdict = _ordered(problem, layout, budget)
    if verdict.layout is None:
        return verdict
    layout = verdict.layout
    if brief or not (cost := soft_cost(problem, layout)):
        return verdict
    try:
        if cost <= (least := bounds.least_soft_cost(problem, budget)):
            return verdict
        if budget.quick:
            return Verdict()
        better = functools.partial(_improved, layout=layout, least=least)
        improved = budget.run(better, problem)
        return verdict if improved.layout is None else improved
    except OutOfTime:
        return verdict


def _ordered(problem: Problem, layout: Layout, budget: Budget) -> Verdict:
    order = arrival_order.find(problem, layout, budget)
    return Verdict() if order is None else Verdict(layout, order=order)


def _deep_in_order(
    problem: Problem, budget: Budget, start: Layout, brief: bool
) -> Verdict:
    """The tiers order each host by itself, so `needs` may form a loop."""
    verdict = _deep(problem, budget, start, brief)
    if verdict.layout is None:
        return verdict
    if (verdict := _ordered(problem, verdict.layout, budget)).layout:
        return verdict
    proofs = []
    for case in arrival_order.stricter(problem):
        verdict = _deep_in_order(
            case, budget, greedy.place(case, budget), brief
        )
        if verdict.layout:
            return verdict
        proofs.append(verdict.impossible)
    return Verdict(impossible=any(proofs) and all(proofs))


def _deep(
    problem: Problem, budget: Budget, start: Layout, brief: bool
) -> Verdict:
    """Most of a large request is easy, so try the rest by itself first."""
    core: set[int] = set()
    layout = start
    for _ in range(_CORES):
        stuck = set(problem.unplaced(layout))
        core |= stuck.union(
            *(c.groups for c in problem.hard if not stuck.isdisjoint(c.groups))
        )
        if problem.count_of(core) * 2 > problem.servers:
            break
        part = problem.only(core)
        verdict = _run_tiers(part, greedy.place(part, budget), budget, True)
        if verdict.impossible:
            return verdict
        if verdict.layout is None:
            break
        layout = greedy.place(problem, budget, verdict.layout)
        if not problem.unplaced(layout):
            return Verdict(layout)
    return _run_tiers(problem, start, budget, brief)


def _run_tiers(
    problem: Problem, start: Layout, budget: Budget, brief: bool
) -> Verdict:
    if not problem.unplaced(start):
        return Verdict(start)
    problem = dataclasses.replace(problem, constraints=problem.hard)
    near = host_reduction.shortlist(problem, start, _LOCAL_HOSTS, budget)
    nearby = problem.on(near)
    searches = []
    tier = CellSearch if problem.guests else LocalSearch
    if tier.cells(nearby) <= _MOST_CELLS:
        partial = host_reduction.narrowed(start, near)
        searches.append(tier(nearby, partial, budget))
    essential, choices = host_reduction.essential(problem, budget)
    if not searches and choices > _MOST_CHOICES:
        return Verdict()
    pairs = problem.servers * problem.hosts
    work = min(_LOCAL_WORK, _LOCAL_WORK_PER_PAIR * pairs)
    model = None
    for round_ in range(1) if brief else itertools.count():
        scale = _GROWTH**round_
        due = searches and round_ == _PATTERN_ROUND and not problem.guests
        if due and (packed := _pack_by_patterns(nearby, budget)):
            searches.insert(0, LocalSearch(nearby, packed, budget))
        for local in searches:
            if layout := local.run(work * scale // len(searches)):
                return Verdict(host_reduction.widened(layout, near))
        if choices <= min(_EXACT_CHOICES * scale, _MOST_CHOICES):
            from bayplan.planner.placement import exact

            model = model or exact.Model(problem.on(essential), budget)
            verdict = model.solve(_EXACT_EFFORT * scale)
            if layout := verdict.layout:
                return Verdict(host_reduction.widened(layout, essential))
            if model.exhausted:
                return verdict
        few_groups = len(problem.wanting) <= _PRICING_GROUPS
        if round_ in _PRICING_ROUNDS and few_groups:
            from bayplan.planner.placement import pricing

            if pricing.disproves(problem, _PRICING_FILLINGS * scale, budget):
                return Verdict(impossible=True)
        if problem.guests and few_groups and not brief:
            from bayplan.planner.placement.guests import host_by_host

            if layout := host_by_host.pack(
                nearby, _LAST_TRIES * scale, budget
            ):
                return Verdict(host_reduction.widened(layout, near))
    return Verdict()


def _pack_by_patterns(problem: Problem, budget: Budget) -> Layout | None:
    """Pack by patterns, if the hosts are of few kinds and take few servers."""
    problem = dataclasses.replace(problem, constraints=())
    kinds = host_reduction.classes(problem, np.arange(problem.hosts), budget)
    if (
        kinds.max() >= _PATTERN_KINDS
        or len(problem.wanting) > _PATTERN_GROUPS
        or problem.servers > problem.hosts * _PATTERN_SERVERS_PER_HOST
    ):
        return None
    from bayplan.planner.placement import pattern_packing

    return pattern_packing.pack(problem, kinds, budget)


def _improved(
    problem: Problem, budget: Budget, layout: Layout, least: int
) -> Verdict:
    """Keep the soft constraints better, if a bounded search finds how."""
    from bayplan.planner.placement import exact

    size = _IMPROVING_CHOICES // len(problem.wanting)
    near = host_reduction.shortlist(problem, layout, size, budget)
    if len(near) * len(problem.wanting) > _IMPROVING_CHOICES * 5:
        return Verdict()
    model = exact.Model(problem.on(near), budget)
    model.minimize_soft_cost(host_reduction.narrowed(layout, near), least)
    found = model.solve(_IMPROVING_EFFORT).layout
    if found is None:
        return Verdict()
    found = host_reduction.widened(found, near)
    if soft_cost(problem, found) >= soft_cost(problem, layout):
        return Verdict()
    return _ordered(problem, found, budget)
