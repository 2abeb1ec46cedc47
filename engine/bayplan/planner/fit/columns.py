"""A fleet as NumPy columns, each made when it is first needed."""

import functools
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import numpy as np
import numpy.typing as npt

from bayplan.model import capabilities
from bayplan.model.fleet import Aggregate, Fleet, Host, HostState
from bayplan.model.hardware.guest import Guest
from bayplan.model.policy import PlacementPolicy
from bayplan.model.resources import INSTANCES, Inventory

Ints = npt.NDArray[np.int64]
Floats = npt.NDArray[np.float64]
Mask = npt.NDArray[np.bool_]

_Column = TypeVar("_Column")

_NOTHING = Inventory(total=0)
# Keeps sums over a whole fleet inside 64 bits, whatever the ratios.
_MOST_CAPACITY = 2**45

# Only the fleet and the flavors, never a tenant's text, make keys here.
_made: weakref.WeakKeyDictionary[Fleet, dict[Hashable, Any]] = (
    weakref.WeakKeyDictionary()
)


@dataclass(frozen=True, eq=False)
class Level:
    """A division of the hosts into domains."""

    name: str
    # Each host's domain. Hosts without the label share the last one.
    codes: Ints
    size: int

    @property
    def unlabelled(self) -> int:
        """The number of the hosts without the label, which are no domain."""
        return self.size - 1

    def hosts_in(self, domain: int) -> Ints:
        order, starts = self._sorted
        return order[starts[domain] : starts[domain + 1]]

    def total(self, by_host: Ints | Mask) -> Ints:
        """Add a figure up over each domain's hosts."""
        totals = np.zeros(self.size, np.int64)
        np.add.at(totals, self.codes, by_host.astype(np.int64, copy=False))
        return totals

    @functools.cached_property
    def _sorted(self) -> tuple[Ints, Ints]:
        order = np.argsort(self.codes, kind="stable")
        bounds = np.arange(self.size + 1)
        return order, np.searchsorted(self.codes[order], bounds)


def _renumbered(name: str, codes: Ints, unlabelled: int) -> Level:
    """Number the domains in the order of their first hosts, as Fleet does."""
    found, first, at = np.unique(codes, return_index=True, return_inverse=True)
    first[found == unlabelled] = len(codes)
    labelled = int(np.count_nonzero(found != unlabelled))
    return Level(name, np.argsort(np.argsort(first))[at], labelled + 1)


class Columns:
    """The arrays are shared between requests: never write to one."""

    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self._made = _made.setdefault(fleet.origin, {})

    def __getstate__(self) -> dict[str, object]:
        """Leave behind the cached functions, which cannot go to a worker."""
        made = dict(self._made)
        kept = {key: each for key, each in made.items() if not callable(each)}
        return self.__dict__ | {"_made": kept}

    def copy_from(self, other: "Columns", like: Ints, new: list[int]) -> None:
        """Take columns from a fleet that lacks only the hosts at `new`.

        `like` gives each host's position there. For a new host it gives one
        with the same inventories, traits and hypervisor.
        """
        for key, made in dict(other._made).items():
            match key, made:
                case ((("inventories", _) | "hypervisors"), (kinds, kind_of)):
                    self._made[key] = kinds, kind_of[like]
                case (("units", _), _) | (("units", _, _), None):
                    self._made[key] = made
                case ("usable" | "units" | "trait", *_), _:
                    self._made[key] = made[like]
                case ("level", str(name)), Level(codes=codes):
                    numbers = dict(other.domain_numbers(name))
                    numbers[None] = made.unlabelled
                    codes = codes[like]
                    domains = (self.fleet.hosts[n].domain(name) for n in new)
                    codes[new] = [
                        numbers.setdefault(d, len(numbers)) for d in domains
                    ]
                    self._made[key] = _renumbered(name, codes, numbers[None])

    def mask(self, names: Iterable[str]) -> Mask:
        mask = np.zeros(len(self.fleet), np.bool_)
        position = self.fleet.position
        mask[[position[name] for name in names if name in position]] = True
        return mask

    def in_state(self, state: HostState) -> Mask:
        # The one column that fleets of the same origin cannot share.
        own = _made.setdefault(self.fleet, {})
        if state not in own:
            found = [host.state is state for host in self.fleet.hosts]
            own[state] = np.array(found, np.bool_)
        return cast(Mask, own[state])

    def with_trait(self, trait: str, nested: bool) -> Mask:
        def has(host: Host) -> bool:
            own = trait in host.traits
            return own or (nested and trait in host.nested_traits)

        if trait not in self.fleet.traits:
            # An image may name any.
            return self.mask([])
        return self._once(
            ("trait", trait, nested),
            lambda: np.fromiter(map(has, self.fleet.hosts), np.bool_),
        )

    def pinning_from_vcpu(self) -> Mask:
        found = (host.pins_from_vcpu for host in self.fleet.hosts)
        return self._once("from VCPU", lambda: np.fromiter(found, np.bool_))

    def sharing(self, name: str, only: bool) -> Mask:
        """Return the hosts that share a class, or that have it `only` so."""
        found = (
            name in host.only_shared if only else bool(host.sharing(name))
            for host in self.fleet.hosts
        )
        return self._once(
            ("sharing", name, only), lambda: np.fromiter(found, np.bool_)
        )

    def offering(self, key: str, requirement: str) -> Mask:
        return self._once(
            ("metadata", key, requirement),
            lambda: self.hosts_of(
                a for a in self.fleet.aggregates if a.offers(key, requirement)
            ),
        )

    def open_to(self, project: str) -> Mask:
        kept = self._once(
            "tenants", lambda: [a for a in self.fleet.aggregates if a.tenants]
        )
        closed = self._once("closed", lambda: self.hosts_of(kept))
        return ~closed | self.hosts_of(a for a in kept if project in a.tenants)

    def admitting(self, key: str, value: str) -> Mask:
        """Return the hosts whose aggregates list a value, or lack the key."""
        if key not in self.fleet.aggregate_keys:
            return ~self.mask([])
        having = [a for a in self.fleet.aggregates if key in a.metadata]
        closed = self._once(("having", key), lambda: self.hosts_of(having))
        return ~closed | self.hosts_of(
            a for a in having if value in a.values(key)
        )

    def of_services(self, names: frozenset[str]) -> Mask:
        services = (host.service or host.name for host in self.fleet.hosts)
        return self._once(
            ("services", names),
            lambda: np.fromiter(map(names.__contains__, services), np.bool_),
        )

    def capable(self, key: str, requirement: str) -> Mask:
        """Return the hosts that are not known to lack a capability."""
        found = (
            capabilities.meets(host, key, requirement) is not False
            for host in self.fleet.hosts
        )
        return self._once(
            ("capable", key, requirement), lambda: np.fromiter(found, np.bool_)
        )

    def supporting(self, key: str, value: str) -> Mask:
        """Return the hosts that an image's property is not known to bar."""

        def make() -> tuple[list[Host], Ints]:
            kinds: dict[object, tuple[int, Host]] = {}
            kind_of = []
            for host in self.fleet.hosts:
                arch = capabilities.architecture(host)
                kind = arch, host.hypervisor, host.hypervisor_version
                kind_of.append(kinds.setdefault(kind, (len(kinds), host))[0])
            return [h for _, h in kinds.values()], np.array(kind_of, np.int64)

        hosts, kind_of = self._once("hypervisors", make)
        able = [
            capabilities.supports(h, key, value) is not False for h in hosts
        ]
        return np.array(able, np.bool_)[kind_of]

    def isolated_from(self, traits: frozenset[str]) -> Mask:
        keys = self.fleet.aggregate_keys
        traits = frozenset(t for t in traits if f"trait:{t}" in keys)
        return self._once(
            ("isolated", traits),
            lambda: self.hosts_of(
                aggregate
                for aggregate in self.fleet.aggregates
                if not traits.issuperset(aggregate.required_traits)
            ),
        )

    def usable(self, name: str, policy: PlacementPolicy) -> Ints:
        """Return each host's capacity, less its standby share."""
        if name == INSTANCES:
            of_hosts = map(self.fleet.aggregates_of, self.fleet.position)
            most = map(policy.most_servers, of_hosts)
            return self._once(
                (name, policy.filters, policy.max_instances_per_host),
                lambda: np.fromiter(most, np.int64),
            )

        def make() -> Ints:
            kinds, kind_of = self._inventories(name)
            sizes = [min(kind.capacity, _MOST_CAPACITY) for kind in kinds]
            usable = [max(0, n - policy.kept_free(name, n)) for n in sizes]
            return np.array(usable, np.int64)[kind_of]

        return self._once(("usable", name, policy.standby), make)

    def allocating(self, name: str, amount: int) -> Mask | None:
        """Return the hosts whose unit limits admit an amount; None if all."""
        kinds, kind_of = self._inventories(name)

        def limits() -> Ints:
            rows = [(k.min_unit, k.max_unit, k.step_size) for k in kinds]
            return np.array(rows, np.int64).reshape(-1, 3).T

        def make() -> Mask | None:
            least, most, step = self._once(("units", name), limits)
            fits = (least <= amount) & (amount <= most) & (amount % step == 0)
            return None if fits.all() else fits[kind_of]

        return self._once(("units", name, amount), make)

    def serving(self, guest: Guest) -> Mask:
        """Return the hosts whose providers, if unused, suit request groups."""
        hosts = self.fleet.origin.hosts

        def make(guest: Guest) -> Mask:
            return np.fromiter((h.could_serve(guest) for h in hosts), np.bool_)

        # A port's groups are a tenant's to choose, so only some are kept.
        cached = self._once("groups", lambda: functools.lru_cache(256)(make))
        return cached(Guest(groups=guest.groups, isolate=guest.isolate))

    def level(self, name: str) -> Level:
        def make() -> Level:
            numbers = self.domain_numbers(name)
            codes = np.full(len(self.fleet), len(numbers), np.int64)
            if numbers:
                codes[:] = [
                    numbers.get(host.domain(name), len(numbers))
                    for host in self.fleet.hosts
                ]
            return Level(name, codes, len(numbers) + 1)

        if name not in self.fleet.levels:
            return make()
        return self._once(("level", name), make)

    def domain_numbers(self, level: str) -> Mapping[str | None, int]:
        if level not in self.fleet.levels:
            return {}
        return self._once(
            ("numbers", level),
            lambda: {d: n for n, d in enumerate(self.fleet.domains(level))},
        )

    def _inventories(self, name: str) -> tuple[list[Inventory], Ints]:
        """Return the distinct inventories of a class, and each host's."""

        def make() -> tuple[list[Inventory], Ints]:
            kinds: dict[Inventory, int] = {}
            kind_of = [
                kinds.setdefault(
                    self.fleet.inventory(h, name) or _NOTHING, len(kinds)
                )
                for h in self.fleet.hosts
            ]
            return list(kinds), np.array(kind_of, np.int64)

        return self._once(("inventories", name), make)

    def hosts_of(self, aggregates: Iterable[Aggregate]) -> Mask:
        return self.mask(host for a in aggregates for host in a.hosts)

    def _once(self, key: Hashable, make: Callable[[], _Column]) -> _Column:
        if key not in self._made:
            self._made[key] = make()
        return cast(_Column, self._made[key])
