"""The host that each arriving server of an update is to end on."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from bayplan.model.fleet import HOST, ZONE
from bayplan.model.step import Action
from bayplan.planner.budget import Budget
from bayplan.planner.fit.columns import Mask
from bayplan.planner.fit.host_filters import HostFilter
from bayplan.planner.fit.host_usage import HostUsage
from bayplan.planner.placement import greedy, search
from bayplan.planner.placement.partial_layout import PartialLayout
from bayplan.planner.placement.problem import Layout, Problem, soft_cost
from bayplan.planner.update.diff.pair import Pair
from bayplan.planner.update.order.target_state import TargetState


def layout_in_free_room(
    target: TargetState, problem: Problem, budget: Budget
) -> Layout | None:
    """Use room that is free now first, so that the originals can be kept."""
    now = HostUsage.of(target.now.cloud).select(problem.classes)
    needs = []
    for need in problem.needs:
        # Avoid hosts that servers move from: an arrival there would wait.
        sources = target.columns.mask(
            pair.old.host
            for pair in target.arrivals[need.name]
            if pair.old and pair.arrival is not Action.CREATE
        )
        host_filters = (*need.host_filters, HostFilter("", ~sources))
        needs.append(dataclasses.replace(need, host_filters=host_filters))
    roomy = dataclasses.replace(problem, usage=now, needs=tuple(needs))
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


class TargetHosts:
    """A host for each arrival. Changes keep the end state valid."""

    def __init__(
        self, target: TargetState, problem: Problem, layout: Layout
    ) -> None:
        self._target = target
        self._end_state = PartialLayout(problem)
        self.host_of: dict[Pair, int] = {}
        # By group and host: the assigned servers that have yet to arrive.
        self._expected: dict[int, dict[int, list[Pair]]] = {}
        for name, pairs in target.arrivals.items():
            group = target.number[name]
            self._expected[group] = {}
            levels = [band.level.name for band in problem.bands_of[group]]
            for pair, host in self._matched(pairs, layout[group], levels):
                self._assign(pair, host)

    def others_on(self, host: int, pair: Pair) -> Iterator[Pair]:
        """Yield the servers that would follow one, if it went to a host."""
        for group, expected in self._expected.items():
            there = expected.get(host, [])
            if group == self._group(pair):
                rest = [each for each in there if each is not pair]
                # It would take the place of the last.
                there = rest if pair in there else rest[:-1]
            yield from there

    def redirect(
        self,
        pair: Pair,
        open_now: Mask,
        fits: Callable[[int], bool],
        keep_soft: bool,
    ) -> bool:
        """Assign a server another of these hosts, if the end stays valid.

        The host must also pass `fits`, which is too slow to ask of them all.
        """
        group, own = self._group(pair), self.host_of[pair]
        expected = self._expected[group]
        for host in np.flatnonzero(open_now).tolist():
            if host in expected and fits(host):
                other = expected[host][-1]
                self._withdraw(other)
                self._withdraw(pair)
                self._assign(other, own)
                self._assign(pair, host)
                return True
        return bool(open_now.any()) and self._swap(
            pair, open_now, fits, keep_soft
        )

    def arrive(self, pair: Pair) -> int:
        host = self._withdraw(pair)
        self._end_state.put(self._group(pair), host)
        return host

    def _swap(
        self,
        pair: Pair,
        open_now: Mask,
        fits: Callable[[int], bool],
        keep_soft: bool,
    ) -> bool:
        group, end_state = self._group(pair), self._end_state
        own = self._withdraw(pair)
        prices = end_state.prices(group)
        able = open_now & end_state.hosts_for(group)
        if keep_soft:
            able &= prices <= prices[own]
        hosts = np.flatnonzero(able)
        ranked = map(int, hosts[prices[hosts].argsort(kind="stable")])
        if (best := next(filter(fits, ranked), None)) is not None:
            self._assign(pair, best)
            if end_state.holds(group):
                return True
            self._withdraw(pair)
        self._assign(pair, own)
        return False

    def _assign(self, pair: Pair, host: int) -> None:
        self.host_of[pair] = host
        self._expected[self._group(pair)].setdefault(host, []).append(pair)
        self._end_state.put(self._group(pair), host)

    def _withdraw(self, pair: Pair) -> int:
        group, host = self._group(pair), self.host_of[pair]
        self._expected[group][host].remove(pair)
        if not self._expected[group][host]:
            del self._expected[group][host]
        self._end_state.put(group, host, -1)
        return host

    def _group(self, pair: Pair) -> int:
        return self._target.number[pair.member.group]

    def _matched(
        self, pairs: Sequence[Pair], hosts: Sequence[int], levels: list[str]
    ) -> Iterator[tuple[Pair, int]]:
        """Match servers to hosts, in their current domains where possible."""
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
