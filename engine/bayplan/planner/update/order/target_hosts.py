"""Where the servers that arrive are meant to end."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from bayplan.model.fleet import HOST, ZONE
from bayplan.model.step import Action
from bayplan.planner.budget import Budget
from bayplan.planner.placement import greedy, search
from bayplan.planner.placement.compiler import unused
from bayplan.planner.placement.problem import (
    HARD,
    Band,
    HostFilter,
    Ints,
    Layout,
    Mask,
    Problem,
)
from bayplan.planner.placement.tally import Tally, soft_cost, tally_for
from bayplan.planner.update.diff.pair import Pair
from bayplan.planner.update.order.target_state import TargetState


def gentle_layout(
    target: TargetState, problem: Problem, budget: Budget
) -> Layout | None:
    """Use room that is free now first, so that the originals can be kept."""
    free = unused(target.now.cloud, problem.classes, problem.usable)
    needs = []
    for need in problem.needs:
        # A move cannot take its own place, and would wait for another's.
        sources = target.columns.mask(
            pair.old.host
            for pair in target.arrivals[need.name]
            if pair.old and pair.arrival is not Action.CREATE
        )
        host_filters = (*need.host_filters, HostFilter("", ~sources))
        needs.append(dataclasses.replace(need, host_filters=host_filters))
    roomy = dataclasses.replace(
        problem, free=np.maximum(free, 0), needs=tuple(needs)
    )
    layout = greedy.place(problem, budget, greedy.place(roomy, budget))
    if problem.unplaced(layout):
        return None
    if cost := soft_cost(problem, layout):
        for each in (roomy, problem):
            if each is roomy and roomy.unplaced(greedy.place(roomy, budget)):
                continue
            other = search.solve(each, budget).layout
            if other and (less := soft_cost(problem, other)) < cost:
                layout, cost = other, less
    return layout


class Seating:
    """The end state, as servers are put into it and taken out."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._free = problem.free.copy()
        self._tallies = [tally_for(each) for each in problem.constraints]
        self._tallies_of: list[list[Tally]] = [[] for _ in problem.needs]
        for tally in self._tallies:
            for group in tally.constraint.groups:
                self._tallies_of[group].append(tally)

    def put(self, group: int, host: int, count: int = 1) -> None:
        self._free[:, host] -= self._problem.needs[group].demand * count
        for tally in self._tallies_of[group]:
            tally.put(group, int(tally.level.codes[host]), count)

    def hosts_for(self, group: int) -> Mask:
        """Return the hosts that no limit rules out, floors aside."""
        demand = self._problem.needs[group].demand
        passes: Mask = np.logical_and.reduce(self._free >= demand[:, None])
        for tally in self._tallies_of[group]:
            constraint = tally.constraint
            if constraint.weight != HARD:
                continue
            if isinstance(constraint, Band):
                able = tally.counts < constraint.ceiling
            else:
                able = tally.joining(group) <= 0
            passes &= able[tally.level.codes]
        return passes

    def prices(self, group: int) -> Ints:
        """Rank the hosts for one more server: hard floors, then soft rules."""
        prices = np.zeros(self._problem.hosts, np.int64)
        for tally in self._tallies_of[group]:
            weight = tally.constraint.weight or 10**9
            prices += tally.joining(group)[tally.level.codes] * weight
        return prices

    def holds(self, group: int | None = None) -> bool:
        """Say whether the hard rules hold: all of them, or one group's."""
        tallies = self._tallies if group is None else self._tallies_of[group]
        return not any(t.cost() for t in tallies if not t.constraint.weight)


class TargetHosts:
    """A host for each arrival. It can change, but is always a sound end."""

    def __init__(
        self, target: TargetState, problem: Problem, layout: Layout
    ) -> None:
        self._target = target
        self._seating = Seating(problem)
        self.host_of: dict[Pair, int] = {}
        # By group and host: who is meant for it and has yet to arrive.
        self._expected: dict[int, dict[int, list[Pair]]] = {}
        for name, pairs in target.arrivals.items():
            group = target.number[name]
            self._expected[group] = {}
            levels = [band.level.name for band in problem.bands_of[group]]
            for pair, host in self._matched(pairs, layout[group], levels):
                self._assign(pair, host)

    def redirect(self, pair: Pair, open_now: Mask, keep_soft: bool) -> bool:
        """Point a server at one of these hosts, if the end stays sound."""
        group, own = self._group(pair), self.host_of[pair]
        if open_now[own]:
            return True
        expected = self._expected[group]
        for host in np.flatnonzero(open_now).tolist():
            if host in expected:
                other = expected[host][-1]
                self._withdraw(other)
                self._withdraw(pair)
                self._assign(other, own)
                self._assign(pair, host)
                return True
        return bool(open_now.any()) and self._swap(pair, open_now, keep_soft)

    def arrive(self, pair: Pair) -> int:
        host = self._withdraw(pair)
        self._seating.put(self._group(pair), host)
        return host

    def _swap(self, pair: Pair, open_now: Mask, keep_soft: bool) -> bool:
        group, seating = self._group(pair), self._seating
        own = self._withdraw(pair)
        prices = seating.prices(group)
        able = open_now & seating.hosts_for(group)
        if keep_soft:
            able &= prices <= prices[own]
        if len(hosts := np.flatnonzero(able)):
            self._assign(pair, int(hosts[prices[hosts].argmin()]))
            if seating.holds(group):
                return True
            self._withdraw(pair)
        self._assign(pair, own)
        return False

    def _assign(self, pair: Pair, host: int) -> None:
        self.host_of[pair] = host
        self._expected[self._group(pair)].setdefault(host, []).append(pair)
        self._seating.put(self._group(pair), host)

    def _withdraw(self, pair: Pair) -> int:
        group, host = self._group(pair), self.host_of[pair]
        self._expected[group][host].remove(pair)
        if not self._expected[group][host]:
            del self._expected[group][host]
        self._seating.put(group, host, -1)
        return host

    def _group(self, pair: Pair) -> int:
        return self._target.number[pair.member.group]

    def _matched(
        self, pairs: Sequence[Pair], hosts: Sequence[int], levels: list[str]
    ) -> Iterator[tuple[Pair, int]]:
        """Keep each server in its own domain, where it is in no one's way."""
        columns, fleet = self._target.columns, self._target.now.cloud.fleet
        left = sorted(hosts)
        for level in sorted(
            map(columns.level, dict.fromkeys([HOST, *levels, ZONE])),
            key=lambda level: -level.size,
        ):
            inside: dict[int, list[int]] = {}
            for host in reversed(left):
                inside.setdefault(int(level.codes[host]), []).append(host)
            unmatched = []
            for pair in pairs:
                own = fleet.position.get(pair.old.host) if pair.old else None
                near = [] if own is None else inside.get(level.codes[own], [])
                if near and (near[-1] != own or pair.arrival is Action.CREATE):
                    yield pair, near.pop()
                else:
                    unmatched.append(pair)
            pairs = unmatched
            left = sorted(host for each in inside.values() for host in each)
        yield from zip(pairs, left, strict=True)
