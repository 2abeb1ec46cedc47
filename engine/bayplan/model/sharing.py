"""What sharing providers have left of a resource class, each counted once.

A host's allocations include what its servers have of a sharing provider,
unless the host has that class itself. All other usage of the provider is
allocated under the provider's own name.
"""

import bisect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from bayplan.model.fleet import Fleet
from bayplan.model.ledger import Ledger
from bayplan.model.policy import PlacementPolicy
from bayplan.model.resources import Amounts

_Ints = npt.NDArray[np.int64]
# The pool of a host that shares nothing. It has no room.
UNSHARED = 0


class SharedRoom(NamedTuple):
    """A host is taken to use its own inventory first, and then its pool."""

    # By host, in the fleet's order: its pool, and what it has free by itself.
    # Below 0, that is what it has of the pool.
    pool_of: _Ints
    own: _Ints
    # By pool.
    left: _Ints

    def free(self) -> _Ints:
        """Return what each host could take, if no other took any."""
        left = self.left[self.pool_of]
        drawing = np.where(self.pool_of == UNSHARED, self.own, left)
        return np.where(self.own < 0, drawing, self.own + np.maximum(left, 0))

    def by_pool(self, by_host: _Ints) -> _Ints:
        totals = np.zeros_like(self.left)
        np.add.at(totals, self.pool_of, by_host)
        return totals

    def repeats(self, load: _Ints, most: int) -> int:
        """Lower `most` to how many times the pools take a load on hosts."""
        own, left = np.maximum(self.own, 0), np.maximum(self.left, 0)

        def too_many(times: int) -> bool:
            drawn = self.by_pool(np.maximum(load * times - own, 0))
            return bool((drawn > left).any())

        return bisect.bisect_left(range(1, most + 1), True, key=too_many)

    def servers(self, amount: int, places: _Ints) -> int:
        """Count the servers that fit, if each host has so many places."""
        by_own = np.minimum(places, np.maximum(self.own, 0) // amount)
        by_pools = np.maximum(self.left, 0) // amount
        more = np.minimum(self.by_pool(places - by_own), by_pools)
        return int(by_own.sum() + more.sum())

    def total(self, hosts: npt.NDArray[np.bool_]) -> int:
        """Return what some hosts have free together."""
        left = self.left[np.unique(self.pool_of[hosts])]
        own = self.own[hosts]
        return int(own[own > 0].sum() + left[left > 0].sum())

    def copy(self) -> "SharedRoom":
        return SharedRoom(self.pool_of, self.own.copy(), self.left.copy())

    def on(self, hosts: Sequence[int] | _Ints | slice) -> "SharedRoom":
        """Copy some hosts, with no amount below 0."""
        own, left = np.maximum(self.own[hosts], 0), np.maximum(self.left, 0)
        return SharedRoom(self.pool_of[hosts], own, left)

    def take(self, host: int, amount: int) -> None:
        """Change a copy. A negative amount is given back."""
        before = min(self.own[host], 0)
        self.own[host] -= amount
        if (pool := self.pool_of[host]) != UNSHARED:
            self.left[pool] += min(self.own[host], 0) - before


class Part(NamedTuple):
    resource: str
    providers: Sequence[str]
    amount: int


def room(
    name: str,
    fleet: Fleet,
    policy: PlacementPolicy,
    used: _Ints | int,
    allocations: Mapping[str, Mapping[str, Amounts]],
    ledger: Ledger,
) -> SharedRoom:
    def usable(sizes: Iterable[int]) -> list[int]:
        return [size - policy.kept_free(name, size) for size in sizes]

    pools = fleet.pools[name]
    sizes, size_of = np.unique(pools.own, return_inverse=True)
    own = np.array(usable(sizes.tolist()), np.int64)[size_of] - used
    left = np.array(usable(pools.capacity), np.int64)
    for pool, names in enumerate(pools.providers):
        others = (a for n in names for a in allocations.get(n, {}).values())
        left[pool] -= sum(amounts.get(name, 0) for amounts in others)
    found = SharedRoom(pools.pool_of, own, left)
    left += found.by_pool(np.minimum(own, 0))
    left[UNSHARED] = 0
    for slot in (s for hold in ledger.holds.values() for s in hold.slots):
        at, amount = fleet.position.get(slot.host), slot.resources.get(name, 0)
        if at is None:
            continue
        if 0 < own[at] < amount and pools.pool_of[at] != UNSHARED:
            # One provider gives all of a server's amount.
            left[pools.pool_of[at]] -= amount
        else:
            found.take(at, amount)
    return found


def on_hosts(fleet: Fleet, usage: Callable[[str], Amounts]) -> Iterator[Part]:
    """Yield what the hosts' allocations include of each pool."""
    for name, pools in fleet.pools.items():
        totals = [0] * len(pools.providers)
        for at in np.flatnonzero(pools.own == 0).tolist():
            totals[pools.pool_of[at]] += usage(fleet.hosts[at].name).get(
                name, 0
            )
        for providers, total in zip(pools.providers, totals, strict=True):
            if providers:
                yield Part(name, sorted(providers), total)
