"""Proofs by pricing: the servers are worth more than the domains can hold.

Give each group's servers a price. If the best filling of every rack (or
host, or zone), each taken by itself, adds up to less than the request is
worth, there is no layout. This settles at once the pigeonhole arguments over
like domains that CP-SAT would have to try every permutation of.

A linear programme proposes the prices. The proof itself is in whole numbers,
so no rounding in the programme can make it wrong.
"""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np
from ortools.linear_solver import pywraplp
from ortools.sat.python import cp_model

from bayplan.model.fleet import HOST
from bayplan.planner.budget import Budget
from bayplan.planner.fit.columns import Ints, Level
from bayplan.planner.fit.misfit import CAUSES
from bayplan.planner.placement import exact, greedy, host_reduction
from bayplan.planner.placement.problem import Problem
from bayplan.planner.rules.constraints import (
    Band,
    Constraint,
    Separate,
    Together,
)

_MOST_KINDS = 24
_MOST_CHOICES = 2000
_EFFORT = 0.02
_PRECISION = 100_000


def disproves(problem: Problem, fillings: int, budget: Budget) -> bool:
    """Try each level, with up to so many searches for a best filling."""
    problem = dataclasses.replace(
        problem, constraints=tuple(map(_alone, problem.hard))
    )
    # Without resources, far more domains are alike.
    rules = problem.caused_by({*problem.causes} - {*problem.classes, *CAUSES})
    at_fault = rules.unplaced(greedy.place(rules, budget))
    for relaxed in (rules, problem) if at_fault else (problem,):
        useful = np.flatnonzero(host_reduction.choices(relaxed, budget))
        relaxed = relaxed.on(useful)
        for level in _levels(relaxed):
            kinds = _kinds(relaxed, level, budget)
            if kinds and _outpriced(relaxed, level, kinds, fillings, budget):
                return True
    return False


def _alone(constraint: Constraint) -> Constraint:
    """Weaken a constraint to what holds of any domain, taken by itself."""
    if isinstance(constraint, Band):
        return dataclasses.replace(
            constraint,
            width=constraint.ceiling,
            floors=range(1),
            floored=None,
            present={},
        )
    if isinstance(constraint, Separate):
        return dataclasses.replace(constraint, present={})
    return constraint


def _levels(problem: Problem) -> Iterator[Level]:
    yield Level(HOST, np.arange(problem.hosts), problem.hosts)
    levels = dict.fromkeys(c.level for c in problem.hard)
    yield from (level for level in levels if level.name != HOST)


def _kinds(
    problem: Problem, level: Level, budget: Budget
) -> list[tuple[Ints, int]]:
    """Return one domain's hosts for each kind, and how many are like it."""
    hosts = np.arange(problem.hosts)
    alike = host_reduction.classes(
        dataclasses.replace(problem, constraints=()), hosts, budget
    )
    hosts = np.lexsort((alike, level.codes))
    domains = level.codes[hosts]
    starts = np.searchsorted(domains, domains)
    features = [alike[hosts]]
    for other in dict.fromkeys(c.level for c in problem.hard):
        # Which of a domain's hosts share a domain of the other level.
        codes = other.codes[hosts]
        _, first, piece = np.unique(
            domains * other.size + codes,
            return_index=True,
            return_inverse=True,
        )
        features += [first[piece] - starts, codes == other.unlabelled]
    table = np.column_stack(features)
    kinds: dict[bytes, tuple[Ints, int]] = {}
    edges = [*np.unique(starts).tolist(), len(hosts)]
    for begin, end in itertools.pairwise(edges):
        key = table[begin:end].tobytes()
        sample, count = kinds.get(key, (hosts[begin:end], 0))
        kinds[key] = sample, count + 1
        size = len(sample) * len(problem.wanting)
        if len(kinds) > _MOST_KINDS or size > _MOST_CHOICES:
            return []
    # Where few domains are alike, CP-SAT has no permutations to get lost in.
    return list(kinds.values()) if len(edges) > 2 * len(kinds) else []


def _outpriced(
    problem: Problem,
    level: Level,
    kinds: list[tuple[Ints, int]],
    fillings: int,
    budget: Budget,
) -> bool:
    # Both a group's servers and the domains that it must enter have a price.
    wanted = [problem.needs[group].count for group in problem.wanting]
    wanted += (_fewest_domains(problem, level, g) for g in problem.wanting)
    whole = [
        c.groups
        for c in problem.hard
        if isinstance(c, Together) and _within(c.level, level)
    ]
    domains = [_Domain(problem.on(hosts), whole, budget) for hosts, _ in kinds]

    lp = pywraplp.Solver.CreateSolver("GLOP")
    rows = [lp.Constraint(amount, lp.infinity()) for amount in wanted]
    supplies = [lp.Constraint(0, count) for _, count in kinds]
    for row, amount in zip(rows, wanted, strict=True):
        missing = lp.NumVar(0, lp.infinity(), "")
        row.SetCoefficient(missing, 1)
        lp.Objective().SetCoefficient(missing, 1 / amount)
    lp.Objective().SetMinimization()

    seen: set[tuple[int, ...]] = set()
    for _ in range(fillings // len(kinds)):
        if lp.Solve() != lp.OPTIMAL or lp.Objective().Value() < 1e-7:
            return False
        duals = np.maximum([row.dual_value() for row in rows], 0)
        prices = np.rint(duals * _PRECISION / duals.max()).astype(int).tolist()
        known, room = len(seen), 0
        for kind, (_, count) in enumerate(kinds):
            if (best := domains[kind].best(prices)) is None:
                return False
            filling, most = best
            room += count * most
            if (kind, *filling) not in seen:
                seen.add((kind, *filling))
                uses = lp.NumVar(0, lp.infinity(), "")
                supplies[kind].SetCoefficient(uses, 1)
                for row, amount in zip(rows, filling, strict=True):
                    row.SetCoefficient(uses, amount)
        if room < sum(p * n for p, n in zip(prices, wanted, strict=True)):
            return True
        if len(seen) == known:
            return False
    return False


def _fewest_domains(problem: Problem, level: Level, group: int) -> int:
    largest_first = -np.sort(-level.total(problem.places(group)))
    count = problem.needs[group].count
    return int(np.searchsorted(largest_first.cumsum(), count)) + 1


def _within(fine: Level, coarse: Level) -> bool:
    """Whether no domain of one level straddles two of the other."""
    outer = np.zeros(fine.size, np.int64)
    outer[fine.codes] = coarse.codes
    return bool((outer[fine.codes] == coarse.codes).all())


class _Domain(exact.Model):
    """Takes any part of the request, but `whole` groups entire or not."""

    def __init__(
        self, problem: Problem, whole: list[tuple[int, ...]], budget: Budget
    ) -> None:
        super().__init__(problem, budget, complete=False)
        model = self._model
        placed = {group: self._placed(group) for group in problem.wanting}
        entered = [model.new_bool_var("") for _ in placed]
        for count, inside in zip(placed.values(), entered, strict=True):
            model.add(count >= inside)
        for groups in whole:
            here = model.new_bool_var("")
            for group in placed.keys() & groups:
                model.add(placed[group] == problem.needs[group].count * here)
        # Implied by each host's room, but the solver would not see it.
        for row, free in enumerate(problem.free.sum(axis=1).tolist()):
            sizes = [int(problem.needs[g].demand[row]) for g in placed]
            load = cp_model.LinearExpr.weighted_sum([*placed.values()], sizes)
            model.add(load <= free)
        self._goods = [*placed.values(), *entered]

    def best(self, prices: list[int]) -> tuple[list[int], int] | None:
        """Return a valuable filling, and a worth that no filling exceeds."""
        worth = cp_model.LinearExpr.weighted_sum(self._goods, prices)
        self._model.maximize(worth)
        solver, _ = self._run(_EFFORT)
        if solver is None or not self.proved:
            return None
        filling = [solver.value(amount) for amount in self._goods]
        return filling, round(solver.best_objective_bound)
