"""The free capacity of every host, as a search adds and removes servers."""

import functools
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from bayplan.model.cloud import Cloud
from bayplan.model.resources import Amounts
from bayplan.planner.fit.columns import Columns, Ints, Mask

# The host of a server that has none.
NOWHERE = -1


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

    def free(self, name: str) -> Ints:
        """Return each host's free amount, which is negative if overused."""
        if name not in self._free:
            self._free[name] = self._initial(name).copy()
        return self._free[name]

    def table(self, names: Sequence[str]) -> Ints:
        """Return the free amounts by class and host, with none below 0.

        An overused class does not keep out a server that asks for none of it.
        """
        rows = np.array([self.free(name) for name in names], np.int64)
        return np.maximum(rows, 0).reshape(len(names), self._hosts)

    def fits(self, demand: Amounts) -> Mask:
        """Return the hosts that have room for one server."""
        fits = np.ones(self._hosts, np.bool_)
        for name, amount in demand.items():
            fits &= self.free(name) >= amount
        return fits

    def fits_on(self, demand: Amounts, host: int) -> bool:
        return all(self.free(name)[host] >= n for name, n in demand.items())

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

    def claim(self, demand: Amounts, host: int, count: int = 1) -> None:
        for name, amount in demand.items():
            self.free(name)[host] -= amount * count

    def release(self, demand: Amounts, host: int, count: int = 1) -> None:
        self.claim(demand, host, -count)


def _unused(cloud: Cloud, name: str) -> Ints:
    usable = Columns(cloud.fleet).usable(name, cloud.policy)
    free: Ints = usable - cloud.used.get(name, 0)
    position, held = cloud.fleet.position, cloud.ledger.held.get(name, {})
    if known := [host for host in held if host in position]:
        free[[position[h] for h in known]] -= [held[h] for h in known]
    return free
