"""Tight packings of guests, made by filling one host at a time.

Where many like servers must fill every cell, largest first leaves only small
ones for the last hosts, and swaps take too long to undo that. So each host
gets a like share of every group, and CP-SAT places what is left on the last
few. Like `exact`, this imports OR-Tools.
"""

import dataclasses
import random
from collections import Counter
from collections.abc import Iterator

import numpy as np
from ortools.sat.python import cp_model

from bayplan.planner.budget import Budget
from bayplan.planner.fit.columns import Floats, Ints
from bayplan.planner.placement import exact, host_reduction
from bayplan.planner.placement.problem import Layout, Problem
from bayplan.planner.rules.constraints import Band, Separate, Together

LAST_HOSTS = 3
_HOST_EFFORT, _LAST_EFFORT = 0.01, 0.1
# Without rules, one filling is used for this share of the like hosts left.
_REPEATED = 0.15
# A host's costs are in thousandths of its room. Waste counts most, since the
# next hosts can make up for too many or too few of a group.
_PRECISION, _WASTE = 1000, 20


def pack(problem: Problem, tries: int, budget: Budget) -> Layout | None:
    """Try so many choices of the last hosts. Each number gives other ones."""
    rng = random.Random(tries)
    places = np.array([problem.places(g) for g in range(len(problem.needs))])
    hosts = np.flatnonzero(places.any(axis=0)).tolist()
    rng.shuffle(hosts)
    # The roomiest hosts can be filled in most ways, so they are kept.
    hosts.sort(key=lambda host: places[:, host].sum())
    alike = host_reduction.classes(problem, np.arange(problem.hosts), budget)
    layout: Layout = [[] for _ in problem.needs]
    filled, amounts = [], list(_amounts(problem))
    amounts += zip(np.eye(len(places), dtype=np.int64), places, strict=True)
    while len(hosts) > LAST_HOSTS and problem.unplaced(layout):
        rest = _without(problem, layout)
        counts = np.array([need.count for need in rest.needs])
        shares = places[:, hosts[0]] / np.maximum(places[:, hosts].sum(1), 1)
        one = _OneHost(_ceilings(rest).on(hosts[:1]), counts * shares, budget)
        for asked, free in amounts:
            one.use_at_least(asked, asked @ counts - free[hosts[1:]].sum())
        if (found := one.solve(_HOST_EFFORT).layout) is None:
            return None
        like = [host for host in hosts if alike[host] == alike[hosts[0]]]
        times = 1 if problem.constraints else int(len(like) * _REPEATED)
        most = (counts[g] // len(on) for g, on in enumerate(found) if on)
        for host in like[: max(1, min([times, *most]))]:
            filled.append(host)
            hosts.remove(host)
            for own, on in zip(layout, found, strict=True):
                own += [host] * len(on)
    for attempt in range(tries if filled else 0):
        again = rng.sample(filled, min(len(filled), attempt % 4))
        kept = [[host for host in on if host not in again] for on in layout]
        last = np.array(sorted(hosts + again), np.int64)
        model = exact.Model(_without(problem, kept).on(last), budget)
        if (found := model.solve(_LAST_EFFORT).layout) is not None:
            found = host_reduction.widened(found, last)
            whole = [a + b for a, b in zip(kept, found, strict=True)]
            servers = zip(problem.amounts, whole, strict=True)
            # Only the whole shows what is taken of sharing providers.
            return whole if problem.usage.fits_in_any_order(servers) else None
    return None


def _amounts(problem: Problem) -> Iterator[tuple[Ints, Ints]]:
    """Yield what each group asks and each host has, of all that adds up."""
    demands = np.array([need.demand for need in problem.needs])
    yield from zip(demands.T, problem.free, strict=True)
    for measure in problem.measures:
        yield problem.asked(measure), problem.usage.table(measure)[0]


def _without(problem: Problem, layout: Layout) -> Problem:
    """Return what is left to place, on the hosts that a layout leaves out."""
    constraints = []
    for rule in problem.constraints:
        codes = rule.level.codes
        new = [(g, int(codes[h])) for g in rule.groups for h in layout[g]]
        if isinstance(rule, Band | Together):
            counts = Counter(rule.present) + Counter(d for _, d in new)
            rule = dataclasses.replace(rule, present=counts)
        elif isinstance(rule, Separate):
            sides = Counter((d, rule.side[g]) for g, d in new)
            sides.update(rule.present)
            rule = dataclasses.replace(rule, present=sides)
        constraints.append(rule)
    needs = tuple(
        dataclasses.replace(need, count=need.count - len(on))
        for need, on in zip(problem.needs, layout, strict=True)
    )
    return dataclasses.replace(
        problem, needs=needs, constraints=tuple(constraints)
    )


def _ceilings(problem: Problem) -> Problem:
    """Leave the floors to the last hosts, which decide if they are met."""
    constraints = tuple(
        dataclasses.replace(c, width=c.ceiling, floors=range(1), floored=None)
        if isinstance(c, Band)
        else c
        for c in problem.constraints
    )
    return dataclasses.replace(problem, constraints=constraints)


class _OneHost(exact.Model):
    """Fills a host, with the groups as near to given proportions as can be."""

    def __init__(
        self, problem: Problem, shares: Floats, budget: Budget
    ) -> None:
        super().__init__(problem, budget, complete=False)
        model, groups = self._model, list(problem.wanting)
        demands = np.array([problem.needs[g].demand for g in groups])
        sizes = demands / np.maximum(problem.free[:, 0], 1)
        # The class that these proportions would use up first.
        load = shares[groups] @ sizes
        tightest = sizes[:, load.argmax()] * _PRECISION
        wanted = shares[groups] / max(load.max(), 1e-9)
        costs: list[cp_model.LinearExpr] = []
        for group, size, ideal in zip(groups, tightest, wanted, strict=True):
            placed, weight = self._placed(group), max(1, round(size))
            off = model.new_int_var(0, 2**40, "")
            model.add(off >= weight * placed - round(weight * ideal))
            model.add(off >= round(weight * ideal) - weight * placed)
            costs += off, -_WASTE * weight * placed
        model.minimize(cp_model.LinearExpr.sum(costs))

    def use_at_least(self, asked: Ints, least: int) -> None:
        """Require it to take what the other hosts have no room for."""
        if least > 0:
            groups = self._problem.wanting
            load = sum(int(asked[g]) * self._placed(g) for g in groups)
            self._model.add(load >= int(least))
