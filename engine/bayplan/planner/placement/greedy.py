"""The first tier: each server in turn takes the best host that is left.

A group's hosts are scored once, as an array. After that a server costs one
argmin and an update of the domains that it entered.
"""

import math
from collections.abc import Iterable

import numpy as np

from bayplan.planner.budget import Budget
from bayplan.planner.fit.columns import Floats
from bayplan.planner.placement import bounds
from bayplan.planner.placement.fill_policy import (
    HardwarePenalties,
    HostRanking,
)
from bayplan.planner.placement.guests import arrival_order
from bayplan.planner.placement.partial_layout import PartialLayout
from bayplan.planner.placement.problem import Layout, Problem
from bayplan.planner.rules.constraint_costs import Tally
from bayplan.planner.rules.constraints import HARD, Band, Separate, Together

# A host's own score is from 0 to 1, so any rule outweighs it. A domain that
# is below a hard floor outweighs any soft rule.
_UNIT = 2.0
_BELOW_FLOOR = 1e9
# How many domains to try for groups that must stay together.
_ANCHORS = 12
# How often to pass over a host for what its cells would strand, before a
# group's first server. Each server allows two more.
_CLOSER_LOOKS = 32


def place(
    problem: Problem,
    budget: Budget,
    start: Layout | None = None,
    rank: Floats | None = None,
) -> Layout:
    """Place all that fits beside `start`, breaking no hard constraint.

    `rank` scores the hosts from 0 (best) to 1, in place of the fill policy.
    If the layout is complete, `arrival_order.find` has an order for it.
    """
    greedy = _Greedy(problem, budget, rank)
    for group, hosts in enumerate(start or ()):
        for host in hosts:
            greedy.add(group, host)
    for cluster in greedy.clusters():
        greedy.place_cluster(cluster)
    greedy.drop_below_floor()
    greedy.drop_without_order()
    return greedy.layout


class _Greedy:
    def __init__(
        self, problem: Problem, budget: Budget, rank: Floats | None
    ) -> None:
        self.problem, self.budget, self.rank = problem, budget, rank
        self.layout: Layout = [[] for _ in problem.needs]
        self.state = PartialLayout(problem)
        self.usage, self.tallies_of = self.state.usage, self.state.tallies_of
        self.ranking = HostRanking(problem, self.usage)
        self.penalties = HardwarePenalties(problem, self.usage)
        self.orders = arrival_order.GrowingOrders(problem, budget)
        # Of each Together: how many members each domain has no room for.
        self.lacking: dict[Tally, Floats] = {}

    def clusters(self) -> list[list[int]]:
        """Gather the groups that must stay together; hardest first."""
        problem = self.problem
        cluster_of = {g: [g] for g in problem.unplaced(self.layout)}
        for constraint in problem.hard:
            if isinstance(constraint, Together):
                parts = (cluster_of.get(g, ()) for g in constraint.groups)
                merged = sorted({group for part in parts for group in part})
                cluster_of.update(dict.fromkeys(merged, merged))
        key = {group: self._difficulty(group) for group in cluster_of}
        clusters = {cluster[0]: cluster for cluster in cluster_of.values()}
        ordered = [sorted(c, key=key.__getitem__) for c in clusters.values()]
        return sorted(ordered, key=lambda cluster: key[cluster[0]])

    def _difficulty(self, group: int) -> tuple[float, ...]:
        self.budget.check()
        need, size = self.problem.needs[group], self.ranking.sizes[group]
        guest, suited = (
            self.problem.guests.get(group),
            self.problem.allowed(group),
        )
        if guest:
            suited &= self.problem.usage.guest_places(guest) > 0
        choice = int(np.count_nonzero(suited))
        for tally in self.tallies_of[group]:
            if isinstance(tally.constraint, Together):
                size = max(size, self.ranking.sizes[group] * need.count)
        # A few hosts more or less should not put a small server first.
        share = max(1, choice) / max(1, self.problem.hosts)
        scarcity = round(math.log(share, 4))
        plain = not (guest and guest.pci)
        return scarcity, plain, -size, -len(self.tallies_of[group]), group

    def place_cluster(self, cluster: list[int]) -> None:
        """Place groups; if they get stuck together, try another domain."""
        before = {group: len(self.layout[group]) for group in cluster}
        for tally in dict.fromkeys(self._together(cluster)):
            if tally not in self.lacking:
                assert isinstance(tally.constraint, Together)
                self.lacking[tally] = bounds.lacking(
                    self.problem, tally.constraint, self.usage, self.budget
                ).astype(np.float64)
        for _ in range(_ANCHORS):
            stuck = [g for g in cluster if not self._place_group(g)]
            anchors = [
                tally
                for tally in self._together(stuck)
                if tally.constraint.weight == HARD and tally.counts.any()
            ]
            if not anchors:
                return
            widest = min(anchors, key=lambda tally: tally.level.size)
            self.lacking[widest][widest.counts.argmax()] = 1
            for group in cluster:
                while len(self.layout[group]) > before[group]:
                    self.remove_last(group)

    def _together(self, groups: Iterable[int]) -> Iterable[Tally]:
        for group in groups:
            for tally in self.tallies_of[group]:
                if isinstance(tally.constraint, Together):
                    yield tally

    def _place_group(self, group: int) -> bool:
        """A guest goes last on its host, unless only another order works."""
        return self._place(group, reorder=False) or (
            group in self.problem.guests and self._place(group, reorder=True)
        )

    def _place(self, group: int, reorder: bool) -> bool:
        need, tallies = self.problem.needs[group], self.tallies_of[group]
        # Spreading a group that keeps others out would waste whole domains.
        pack = self.problem.pack or any(
            isinstance(t.constraint, Separate | Together) for t in tallies
        )
        score, amounts = None, self.problem.amounts[group]
        looks = _CLOSER_LOOKS
        while len(self.layout[group]) < need.count:
            self.budget.check()
            if score is None:
                score = self._scores(group, pack)
            host = int(score.argmin()) if len(score) else None
            if host is None or score[host] == np.inf:
                return False
            if self.usage.shared and not self.usage.fits_on(amounts, host):
                # Other hosts have used up its sharing provider.
                score = None
                continue
            state = None
            if group in self.problem.guests and not (
                state := self.orders.with_one_more(group, host, reorder)
            ):
                score[host] = np.inf
                continue
            if self.rank is None and self.problem.devices:
                worse = self.penalties.correction(group, host, state)
                if worse and looks:
                    score[host], looks = score[host] + worse, looks - 1
                    continue
                self.penalties.take(host)
                looks += 2
            entered = [(t, int(t.level.codes[host])) for t in tallies]
            old = [self._price_at(t, group, domain) for t, domain in entered]
            reshuffled = any(t.reprices_all(domain) for t, domain in entered)
            self.add(group, host)
            if reshuffled:
                score = None
                continue
            for (tally, domain), was in zip(entered, old, strict=True):
                if change := self._price_at(tally, group, domain) - was:
                    score[tally.level.hosts_in(domain)] += change
            if score[host] == np.inf or not self.usage.fits_on(amounts, host):
                score[host] = np.inf
            elif not pack:
                score[host] += self.ranking.sizes[group] * self.penalties.scale
        return True

    def _scores(self, group: int, pack: bool) -> Floats:
        fits = self.problem.allowed(group)
        fits &= self.usage.fits(self.problem.amounts[group])
        if guest := self.problem.guests.get(group):
            fits &= self.problem.usage.guest_places(guest) > 0
        rank, ranking = self.rank, self.ranking
        if rank is None:
            rank = ranking.packing(group) if pack else ranking.spreading()
            rank = self.penalties.added(group, rank)
        score = np.where(fits, rank, np.inf)
        for tally in self.tallies_of[group]:
            prices = self._prices(tally, group)
            if prices is not None:
                score += prices[tally.level.codes]
        return score

    def _prices(self, tally: Tally, group: int) -> Floats | None:
        cost = tally.joining(group)
        if tally in self.lacking:
            lacking = self.lacking[tally]
            if tally.constraint.weight != HARD:
                # Where the others cannot be joined, start the largest rest.
                prices: Floats = cost + lacking / (lacking.max() + 1)
                return prices * (tally.constraint.weight * _UNIT)
            if not tally.counts.any():
                cost = (lacking > 0).astype(np.int64)
        if not cost.any():
            return None
        if tally.constraint.weight == HARD:
            return np.where(cost > 0, np.inf, cost * _BELOW_FLOOR)
        return cost.astype(np.float64) * (tally.constraint.weight * _UNIT)

    def _price_at(self, tally: Tally, group: int, domain: int) -> float:
        cost = tally.joining_at(group, domain)
        if tally.constraint.weight == HARD:
            return np.inf if cost > 0 else cost * _BELOW_FLOOR
        return cost * tally.constraint.weight * _UNIT

    def add(self, group: int, host: int) -> None:
        self.layout[group].append(host)
        self.state.put(group, host)
        self.ranking.update(group, host, 1)
        self.orders.put(group, host, 1)

    def remove_last(self, group: int) -> None:
        self.state.put(group, host := self.layout[group].pop(), -1)
        self.ranking.update(group, host, -1)
        self.orders.put(group, host, -1)

    def drop_without_order(self) -> None:
        """Take back a guest if those that were given have no order."""
        problem = self.problem
        if problem.guests and not problem.unplaced(self.layout):
            self.orders.remember()
            if not arrival_order.find(problem, self.layout, self.budget):
                self.remove_last(max(problem.guests))

    def drop_below_floor(self) -> None:
        """Take back a server where a floor was missed, to show the failure."""
        for tally in self.state.tallies:
            band = tally.constraint
            if (
                isinstance(band, Band)
                and band.weight == HARD
                and band.floored is not None
                and tally.cost()
            ):
                placed = [g for g in band.groups if self.layout[g]]
                if placed:
                    self.remove_last(placed[-1])
