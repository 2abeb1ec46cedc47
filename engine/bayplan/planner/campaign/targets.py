"""Finds a tight fit for a server without looking at every host each time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayplan.model.resources import Amounts
from bayplan.planner.fit.columns import Floats, Ints, Mask
from bayplan.planner.moves.search_state import SearchState

# How many hosts are kept for each size of server.
_KEPT = 256


class _Shortlist(NamedTuple):
    hosts: Ints
    # How many arrivals there had been when it was made.
    age: int


class Targets:
    """Keeps, for each size of server, the hosts that it fitted most tightly.

    Only an arrival makes a host a tighter fit. So the best host is on that
    list, or among the few that have had an arrival since it was made.
    """

    def __init__(self, state: SearchState, within: Mask) -> None:
        self._state, self.within = state, within
        self._lists: dict[tuple[tuple[str, int], ...], _Shortlist] = {}
        self._arrivals: list[int] = []
        self._worth: dict[str, float] = {}

    def arrived(self, host: int) -> None:
        if self.within[host]:
            self._arrivals.append(host)

    def best(self, demand: Amounts) -> Iterator[int]:
        """Yield hosts with room, the best first; none only if none has any."""
        size, closed = tuple(demand.items()), self._state.task.vacating
        known, age = self._lists.get(size), len(self._arrivals)
        if known and age - known.age < _KEPT:
            newer = np.array(self._arrivals[known.age :], np.int64)
            hosts = np.concatenate([known.hosts, newer])
            hosts = hosts[~closed[hosts]]
            yield from _cheapest(hosts, self._costs(demand, hosts))
        hosts = np.flatnonzero(self.within & ~closed)
        costs = self._costs(demand, hosts)
        kept = np.argsort(costs, kind="stable")[:_KEPT]
        self._lists[size] = _Shortlist(hosts[kept], age)
        yield from _cheapest(hosts[kept], costs[kept])

    def size(self, demand: Amounts) -> float:
        return sum(n * self._worth_of(name) for name, n in demand.items())

    def _costs(self, demand: Amounts, hosts: Ints) -> Floats:
        costs = np.zeros(len(hosts))
        for name, amount in demand.items():
            left = self._state.usage.free(name)[hosts] - amount
            costs += np.where(left < 0, np.inf, left * self._worth_of(name))
        return costs

    def _worth_of(self, name: str) -> float:
        if name not in self._worth:
            most = self._state.inputs.usable(name).max(initial=1)
            self._worth[name] = 1 / int(most)
        return self._worth[name]


def _cheapest(hosts: Ints, costs: Floats) -> Iterator[int]:
    while len(costs) and costs[at := costs.argmin()] < np.inf:
        yield int(hosts[at])
        costs[hosts == hosts[at]] = np.inf
