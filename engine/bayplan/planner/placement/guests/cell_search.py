"""The local search for guests, in which each cell of a host is a position.

It chooses cells freely, as Nova does not. But most packings can be reached in
some order, so it looks for each host's order last, and moves on if none works.
"""

import numpy as np

from bayplan.planner.budget import Budget
from bayplan.planner.fit import measures
from bayplan.planner.fit.columns import Ints
from bayplan.planner.fit.host_filters import HostFilter
from bayplan.planner.fit.measures import UNLIMITED
from bayplan.planner.placement.guests import arrival_order
from bayplan.planner.placement.local import Costs, LocalSearch
from bayplan.planner.placement.problem import Layout, Need, Problem

# What a failed search for a host's order counts as, in prices.
_ORDER_WORK = 100_000


class CellSearch(LocalSearch):
    """A guest at a position has that cell, and the next ones if it needs more.

    So a position's classes are its host's, then its cell's, then the next
    cell's, and so on. Positions share the amounts that they have in common.
    """

    def __init__(
        self, problem: Problem, start: Layout, budget: Budget
    ) -> None:
        self._by_host, usage = problem, problem.usage
        self._orders = arrival_order.HostOrders(problem)
        known = usage.table(measures.KNOWN)
        cells = np.maximum(np.count_nonzero(known[1:], axis=0), 1)
        self._first = np.concatenate([[0], cells.cumsum()])
        self._host_of = hosts = np.repeat(np.arange(problem.hosts), cells)
        cell = np.arange(len(hosts)) - self._first[hosts]

        # One array has every amount, and `_at` says where a position's are.
        tables = [usage.table(each).copy() for each in problem.measures]
        for table in tables:
            table[1, known[0] == UNLIMITED] = UNLIMITED
        sums = [*problem.free, *(table[0] for table in tables)]
        in_cells = [table[1 + cell, hosts] for table in tables]
        self._left = np.concatenate(sums + in_cells)
        self._sums = len(sums)
        rows = [row * problem.hosts + hosts for row in range(len(sums))]
        for part in range(_most_cells(problem)):
            beside = self._first[hosts] + (cell + part) % cells[hosts]
            begin = len(sums) * problem.hosts + beside
            rows += (begin + n * len(hosts) for n in range(len(tables)))
        self._at = np.array(rows)
        self._wide = np.zeros(len(problem.needs) + 1, np.bool_)
        for group, guest in problem.guests.items():
            self._wide[group] = len(guest.cells) > 1
        # It is cheaper to insert guests afresh than to repair their cells.
        begun: Layout = [
            [] if group in problem.guests else self._first[on].tolist()
            for group, on in enumerate(start)
        ]
        super().__init__(self._positions(), begun, budget)

    @staticmethod
    def cells(problem: Problem) -> int:
        most = len(problem.usage.table(measures.KNOWN)) - 1
        return LocalSearch.cells(problem) * most

    def run(self, work: int) -> Layout | None:
        problem = self._by_host
        while (found := super().run(work)) is not None:
            layout = [self._host_of[each].tolist() for each in found]
            guests = arrival_order.guests_by_host(problem, layout)
            efforts = arrival_order.EFFORTS[:2]
            failed = [
                host
                for host, groups in guests.items()
                if not self._orders.search(
                    host, groups, self._budget, efforts
                ).kinds
            ]
            # Positions know nothing of sharing providers.
            servers = zip(problem.amounts, layout, strict=True)
            if not failed and not problem.usage.fits_in_any_order(servers):
                failed = [
                    self._random.choice([h for on in layout for h in on])
                ]
            if not failed:
                return layout
            for host in failed:
                self._displace(host)
            self._penalties.refresh(self._budget)
            work = self._work - _ORDER_WORK * len(failed)
            if work <= 0:
                break
        return None

    def _positions(self) -> Problem:
        problem, hosts = self._by_host, self._host_of
        names = tuple(map(str, range(len(self._at))))
        needs = []
        for group, need in enumerate(problem.needs):
            asked = need.demand.tolist()
            if guest := problem.guests.get(group):
                asked += (
                    measures.asked(guest, m).total for m in problem.measures
                )
                for part in measures.parts(guest, problem.measures):
                    asked += part
            demand = np.array(asked + [0] * (len(names) - len(asked)))
            able = HostFilter("", problem.places(group)[hosts] > 0)
            needs.append(Need(need.name, "", need.count, demand, (able,)))
        free = self._left[self._at]
        usage = problem.usage.select((), hosts)
        return Problem(
            names,
            usage.with_free(dict(zip(names, free, strict=True))),
            free,
            tuple(needs),
            problem.on(hosts).constraints,
        )

    def _beside(self, host: int) -> slice:
        return slice(self._first[host], self._first[host + 1])

    def _servers_on(self, host: int) -> Ints:
        return np.flatnonzero(
            self._host_of[self._host[: self._servers]] == host
        )

    def _displace(self, host: int) -> None:
        """Swap one of a host's servers with anything else that it may."""
        server = self._random.choice(self._servers_on(host).tolist())
        here = int(self._host[server])
        change = self._changes(here, np.array([server]))[0]
        change[self._host_of[self._host] == host] = np.inf
        if len(able := np.flatnonzero(change < np.inf)):
            nearest = able[np.argsort(change[able], kind="stable")]
            other = int(nearest[int(self._random.random() ** 3 * len(able))])
            self._swap(server, other)

    def _claim(self, group: int, position: int, count: int) -> None:
        demand = self._problem.needs[group].demand
        np.subtract.at(self._left, self._at[:, position], demand * count)
        beside = self._beside(host := int(self._host_of[position]))
        left = self._left[self._at[:, beside]]
        self._over[:, beside] = -left * self._unit
        if left.min() >= 0:
            self._overfull.pop(host, None)
        else:
            self._overfull[host] = None

    def _overfull_at(self, violation: int) -> int:
        """Return the position of a server that adds to a host's excess."""
        servers = self._servers_on(list(self._overfull)[violation])
        where = self._host[servers]
        adds = (self._left[self._at[:, where]] < 0) & (
            self._size[:, servers] > 0
        )
        return int(self._random.choice(where[adds.any(axis=0)].tolist()))

    def _raise_weights(self, position: int) -> None:
        beside = self._beside(int(self._host_of[position]))
        self._weight[:, beside] += self._over[:, beside] > 0

    def _gain(self, position: int, servers: Ints) -> Costs:
        gain = super()._gain(position, servers)
        same = self._host_of[self._host] == self._host_of[position]
        gain[: self._sums, :, same] = 0
        return gain

    def _changes(self, position: int, servers: Ints) -> Costs:
        change = super()._changes(position, servers)
        # Within a host, these might overlap themselves and be priced wrongly.
        if self._wide.any():
            same = self._host_of[self._host] == self._host_of[position]
            wide = self._wide[self._group]
            change[same & (wide | wide[servers, None])] = np.inf
        return change


def _most_cells(problem: Problem) -> int:
    return max(len(guest.cells) for guest in problem.guests.values())
