"""The resource providers that serve hosts, and their sums."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from bayplan.model.resources import MAX_AMOUNT, Amounts, Inventory

# The name of a host's own provider, among those of its tree.
ROOT = ""


@dataclass(frozen=True, slots=True)
class Provider:
    # A child's name lacks the prefix that Nova takes from its root's, so that
    # like hosts have equal trees.
    name: str
    inventories: Mapping[str, Inventory]
    traits: frozenset[str] = frozenset()
    parent: str = ROOT
    # Whether it is outside the tree, and serves other hosts too.
    sharing: bool = False

    def __hash__(self) -> int:
        return hash(
            (self.name, self.traits, frozenset(self.inventories.items()))
        )

    @property
    def unnamed(self) -> "Provider":
        return replace(self, name="?")

    def capacity(self, resource: str) -> int:
        inventory = self.inventories.get(resource)
        return max(0, inventory.capacity) if inventory else 0


class Pools(NamedTuple):
    """The sharing providers of a class. Those of one host form one pool."""

    # By pool. The first is empty, and is that of the hosts that share nothing.
    providers: Sequence[Collection[str]]
    capacity: Sequence[int]
    # By host: its pool, and its capacity without that.
    pool_of: npt.NDArray[np.int64]
    own: npt.NDArray[np.int64]

    @classmethod
    def of(
        cls,
        name: str,
        sharing: Sequence[Sequence[Provider]],
        own: Sequence[int],
    ) -> "Pools":
        """Take each host's sharing providers, and its own capacity."""
        sizes = {p.name: p.capacity(name) for each in sharing for p in each}
        links = [frozenset(p.name for p in each) for each in sharing]
        pools: list[frozenset[str]] = [frozenset()]
        for link in filter(None, dict.fromkeys(links)):
            joined = link.union(*(pool for pool in pools if pool & link))
            pools = [*(pool for pool in pools if not pool & link), joined]
        number = {n: at for at, pool in enumerate(pools) for n in pool}
        return cls(
            pools,
            [sum(sizes[n] for n in pool) for pool in pools],
            np.array([number[min(k)] if k else 0 for k in links], np.int64),
            np.array(own, np.int64),
        )


def summed(
    providers: Sequence[Provider], used: Mapping[str, Amounts]
) -> dict[str, Inventory]:
    """Add up a host's providers, of which the first is its root.

    A child that is overused counts as just full, so that it hides no room
    that another has. `used` is by provider.
    """
    inventories = dict(providers[0].inventories)
    for name in dict.fromkeys(n for p in providers[1:] for n in p.inventories):
        total = sum(
            max(p.capacity(name), used.get(p.name, {}).get(name, 0))
            for p in providers
        )
        inventories[name] = Inventory(min(total, MAX_AMOUNT))
        # A server without request groups is judged only by these sums.
        having = [p for p in providers if p.capacity(name)]
        if len(having) == 1 and having[0].capacity(name) == total:
            inventories[name] = having[0].inventories[name]
    return inventories
