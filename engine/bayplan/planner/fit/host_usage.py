"""The free capacity of every host, as a search adds and removes servers.

A layout claims demands, which only have to fit together. An order of steps
claims and releases allocations, which are what Nova would make of a demand.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from bayplan.model.cloud import Cloud
from bayplan.model.resources import Amounts
from bayplan.planner.fit.columns import Columns, Ints, Mask

# The host of a server that has none.
NOWHERE = -1
# Demands, each with the host of every server that has it.
Servers = Iterable[tuple[Amounts, Sequence[int]]]


class HostUsage:
    """Hosts are positions in the fleet.

    `initial` returns what each host has free of a resource class. It is
    called when the class is first needed, and its result is copied.
    """

    def __init__(self, hosts: int, initial: Callable[[str], Ints]) -> None:
        self._hosts, self._initial = hosts, initial
        self._free: dict[str, Ints] = {}

    @classmethod
    def of(cls, cloud: Cloud) -> "HostUsage":
        """Start from what is neither allocated nor held in a cloud."""
        return cls(len(cloud.fleet), functools.partial(_unused, cloud))

    def fork(self) -> "HostUsage":
        """Return a copy to change. The original must not change afterwards."""
        return HostUsage(self._hosts, self.free)

    def select(
        self, names: Sequence[str], hosts: Sequence[int] | Ints | None = None
    ) -> "HostUsage":
        """Copy some classes and hosts, with no amount below 0.

        An overused class does not keep out a server that asks for none of it.
        """
        at = slice(None) if hosts is None else hosts
        rows = {name: np.maximum(self.free(name)[at], 0) for name in names}
        size = self._hosts if hosts is None else len(hosts)
        return HostUsage(size, rows.__getitem__)

    def with_free(self, rows: Mapping[str, Ints]) -> "HostUsage":
        """Return a fork that has these amounts free, of any classes."""
        fork = self.fork()
        fork._free = {name: np.maximum(row, 0) for name, row in rows.items()}
        return fork

    def free(self, name: str) -> Ints:
        """Return each host's sum, to rank or bound by. It may be negative."""
        if name not in self._free:
            self._free[name] = self._initial(name).copy()
        return self._free[name]

    def features(self, most: Amounts) -> list[Ints]:
        """Return all that tells hosts apart, if no more is asked of them."""
        return [np.minimum(self.free(name), n) for name, n in most.items()]

    def places(self, demand: Amounts, most: Ints) -> Ints:
        """Lower `most` to the number of such servers that each host fits."""
        for name, amount in demand.items():
            if amount:
                np.minimum(most, self.free(name) // amount, out=most)
        return most

    def fits(self, demand: Amounts) -> Mask:
        """Return the hosts that have room for one server."""
        fits = np.ones(self._hosts, np.bool_)
        for name, amount in demand.items():
            fits &= self.free(name) >= amount
        return fits

    def allocation(self, demand: Amounts, host: int) -> Amounts | None:
        """Return what a server would be given now, if it fits on a host."""
        for name, amount in demand.items():
            if self.free(name)[host] < amount:
                return None
        return demand

    def fits_on(self, demand: Amounts, host: int) -> bool:
        return self.allocation(demand, host) is not None

    def repeats(self, servers: Servers) -> int:
        """Return how many times all these servers fit on their hosts."""
        load: dict[tuple[str, int], int] = defaultdict(int)
        for demand, hosts in servers:
            for key in itertools.product(filter(demand.get, demand), hosts):
                load[key] += demand[key[0]]
        times = (self.free(c)[host] // n for (c, host), n in load.items())
        return int(min(times, default=1))

    def fits_in_any_order(self, servers: Servers) -> bool:
        return self.repeats(servers) > 0

    def fits_together(
        self, servers: Iterable[tuple[Amounts, int]]
    ) -> tuple[Mask, dict[str, Ints]]:
        """Return the hosts with room for all, and what each would have left.

        Each server is its demand and the host that it is on, or NOWHERE.
        """
        left: dict[str, Ints] = {}
        for demand, host in servers:
            for name, amount in demand.items():
                left[name] = left.get(name, self.free(name)) - amount
                if host != NOWHERE:
                    left[name][host] += amount
        fits = np.ones(self._hosts, np.bool_)
        for amounts in left.values():
            fits &= amounts >= 0
        return fits, left

    def claim(self, room: Amounts, host: int, count: int = 1) -> None:
        """Take a demand or an allocation or, if `count` < 0, release it."""
        for name, amount in room.items():
            self.free(name)[host] -= amount * count


def _unused(cloud: Cloud, name: str) -> Ints:
    usable = Columns(cloud.fleet).usable(name, cloud.policy)
    free: Ints = usable - cloud.used.get(name, 0)
    position, held = cloud.fleet.position, cloud.ledger.held_of(name)
    if known := [host for host in held if host in position]:
        free[[position[h] for h in known]] -= [held[h] for h in known]
    return free
