"""The order in which a layout's guests must arrive on their hosts.

Nova chooses each guest's cells from what is free at that moment, so guests
that fit a host in one order may not in another, or with one left out.
"""

import dataclasses
import graphlib
import itertools
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from bayplan.model.hardware.guest import Guest, ThreadPolicy
from bayplan.model.hardware.state import HardwareState, Ordering
from bayplan.planner.budget import Budget
from bayplan.planner.placement.problem import Layout, Order, Problem

# How many arrivals a search for one host's order tries, in turn. The clock is
# read only between searches, which limits the last figure.
EFFORTS = (100, 2000, 20_000)

# What HardwareState.order is asked: guests, counts and needs.
_Question = tuple[
    tuple[Guest, ...], tuple[int, ...], tuple[tuple[int, ...], ...]
]


def find(problem: Problem, layout: Layout, budget: Budget) -> Order | None:
    """Return an order for all of a layout's guests, if one is found.

    It keeps the groups' `needs`. Only the order on each host matters to Nova.
    """
    orders, chains = HostOrders(problem), []
    for host, groups in sorted(guests_by_host(problem, layout).items()):
        kinds = orders.search(host, groups, budget).kinds
        if kinds is None:
            return None
        left: dict[int, list[int]] = {}
        for group in reversed(groups):
            left.setdefault(orders.kind_of[group], []).append(group)
        chains.append([(left[kind].pop(), host) for kind in kinds])
    try:
        return _merged(problem, chains)
    except graphlib.CycleError:
        found = (find(each, layout, budget) for each in stricter(problem))
        return next(filter(None, found), None)


def guests_by_host(problem: Problem, layout: Layout) -> dict[int, list[int]]:
    """Return the group of each guest on each host."""
    found: dict[int, list[int]] = {}
    for group in problem.guests:
        for host in layout[group]:
            found.setdefault(host, []).append(group)
    return found


def stricter(problem: Problem) -> list[Problem]:
    """Split a problem in which the hosts' orders could wait for each other.

    That takes two groups that each need a group which the other does not. In
    any order, one of those needed groups is complete before both.
    """
    needs = problem.needs
    after = {g: needs[g].after & {*problem.guests} for g in problem.guests}
    for one, other in itertools.combinations(after, 2):
        if after[one] - after[other] and after[other] - after[one]:
            return [
                _waiting(problem, one, after[other]),
                _waiting(problem, other, after[one]),
            ]
    return []


def _waiting(problem: Problem, group: int, more: frozenset[int]) -> Problem:
    needs = tuple(
        dataclasses.replace(need, after=need.after | more)
        if number == group or group in need.after
        else need
        for number, need in enumerate(problem.needs)
    )
    return dataclasses.replace(problem, needs=needs)


def _merged(problem: Problem, chains: Sequence[Order]) -> Order:
    arrivals = list(itertools.chain(*chains))
    if not any(problem.needs[group].after for group in problem.guests):
        return arrivals
    # Arrivals are numbered from 0, and ~group is the end of a group's.
    graph: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter()
    for at, (group, host) in enumerate(arrivals):
        graph.add(at, *(~each for each in sorted(problem.needs[group].after)))
        graph.add(~group, at)
        if at and arrivals[at - 1][1] == host:
            graph.add(at, at - 1)
    return [arrivals[at] for at in graph.static_order() if at >= 0]


class HostOrders:
    """Finds each host's order. Groups that are alike to it are one kind."""

    def __init__(self, problem: Problem) -> None:
        self._problem, needs = problem, problem.needs
        kinds: dict[Hashable, int] = {}
        self.kind_of: dict[int, int] = {}
        later: dict[int, list[int]] = {}
        for group in problem.guests:
            for earlier in needs[group].after:
                later.setdefault(earlier, []).append(group)
        for group, guest in problem.guests.items():
            key = guest, needs[group].after, tuple(later.get(group, ()))
            self.kind_of[group] = kinds.setdefault(key, len(kinds))
        self._sample = {kind: group for group, kind in self.kind_of.items()}
        self._threads = any(
            guest.threads is not ThreadPolicy.PREFER
            for guest in problem.guests.values()
        )
        self._likeness: dict[int, Hashable] = {}

    def likeness(self, host: int) -> Hashable:
        """Return something equal for hosts on which the same orders work."""
        if host not in self._likeness:
            state = self._problem.usage.hardware(host)
            summary = state.summary(self._threads or bool(state.held))
            self._likeness[host] = state._replace(possible=()), summary
        return self._likeness[host]

    def search(
        self,
        host: int,
        groups: Iterable[int],
        budget: Budget,
        efforts: Sequence[int] = EFFORTS,
    ) -> Ordering:
        """Order the kinds of these groups' guests; one is given per guest."""
        problem, state = self._problem, self._problem.usage.hardware(host)
        counts = Counter(self.kind_of[group] for group in groups)
        kinds, question = self._question(counts)
        key = self.likeness(host), question
        found, tried = problem.orders.get(key, (Ordering(), 0))
        for effort in efforts:
            if found == Ordering() and effort > tried:
                budget.check()
                found = state.order(*question, effort + counts.total())
                problem.orders[key] = found, effort
        if found.kinds is not None:
            return Ordering(tuple(kinds[at] for at in found.kinds))
        return Ordering(impossible=found.impossible and problem.all_arrivals)

    def remember(self, host: int, order: Sequence[int]) -> None:
        """Keep an order of kinds that works, which a search might miss."""
        kinds, question = self._question(Counter(order))
        found = Ordering(tuple(map(kinds.index, order)))
        self._problem.orders[self.likeness(host), question] = found, 0

    def end_state(self, host: int, order: Iterable[int]) -> HardwareState:
        """Return a host's state after an order of kinds that works."""
        state = self._problem.usage.hardware(host)
        for kind in order:
            after = state.after(self._problem.guests[self._sample[kind]])
            assert after
            state = after
        return state

    def _question(self, counts: Counter[int]) -> tuple[list[int], _Question]:
        problem, kinds = self._problem, sorted(counts)
        groups = [self._sample[kind] for kind in kinds]
        needs = tuple(
            tuple(at for at, other in enumerate(groups) if other in after)
            for after in (problem.needs[group].after for group in groups)
        )
        guests = tuple(problem.guests[group] for group in groups)
        return kinds, (guests, tuple(counts[kind] for kind in kinds), needs)


class _Filled(NamedTuple):
    # Of kinds.
    order: tuple[int, ...]
    state: HardwareState


class GrowingOrders:
    """Each host's order, as the greedy search adds guests to its end."""

    def __init__(self, problem: Problem, budget: Budget) -> None:
        self._problem, self._budget = problem, budget
        self._orders = HostOrders(problem)
        self._groups: dict[int, list[int]] = {}
        # For the guests of a host, by their groups: an order, and its result.
        self._known: dict[tuple[int, ...], _Filled | None] = {}

    def put(self, group: int, host: int, count: int) -> None:
        if group not in self._problem.guests:
            return
        groups = self._groups.setdefault(host, [])
        if count > 0:
            groups.append(group)
        else:
            groups.remove(group)

    def with_one_more(
        self, group: int, host: int, reorder: bool
    ) -> HardwareState | None:
        """Return a host's state with one more guest, if an order is found."""
        problem, groups = self._problem, self._groups.get(host, [])
        if not (filled := self._known.get(key := (host, *groups, group))):
            before = self._filled(host, groups)
            if not before or any(
                group in problem.needs[other].after for other in groups
            ):
                reorder = True
            elif state := before.state.after(problem.guests[group]):
                order = (*before.order, self._orders.kind_of[group])
                filled = self._known[key] = _Filled(order, state)
        if not filled and reorder:
            filled = self._filled(host, [*groups, group])
        return filled.state if filled else None

    def remember(self) -> None:
        """Save `find` from searching for these orders again."""
        for host, groups in self._groups.items():
            if filled := self._known.get((host, *groups)):
                self._orders.remember(host, filled.order)

    def _filled(self, host: int, groups: list[int]) -> _Filled | None:
        if not groups:
            return _Filled((), self._problem.usage.hardware(host))
        if (key := (host, *groups)) not in self._known:
            orders, self._known[key] = self._orders, None
            found = orders.search(host, groups, self._budget, EFFORTS[:1])
            if found.kinds:
                state = orders.end_state(host, found.kinds)
                self._known[key] = _Filled(found.kinds, state)
        return self._known[key]
