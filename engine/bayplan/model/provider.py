"""The resource providers that serve one host, and their sums."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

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
