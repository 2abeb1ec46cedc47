"""The hosts of a cloud, without what runs on them."""

import copy
import enum
import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from bayplan.model import extra_specs
from bayplan.model.hardware import tree
from bayplan.model.hardware.guest import Guest
from bayplan.model.hardware.host import PHYSNET_TAG, Hardware
from bayplan.model.provider import ROOT, Pools, Provider, summed
from bayplan.model.resources import PCPU, VCPU, VCPUS, Amounts, Inventory

HOST = "host"
ZONE = "zone"
# Nova's cells. No API shows them, so only the operator's labels do.
CELL = "cell"


class HostState(enum.StrEnum):
    UP = "up"
    DISABLED = "disabled"
    DOWN = "down"


@dataclass(frozen=True, slots=True)
class Host:
    """One compute node: a root resource provider in Placement."""

    name: str
    # The sums over `providers`. Classes from others than the root are named
    # in nested_classes.
    inventories: Mapping[str, Inventory]
    topology: Mapping[str, str] = field(default_factory=dict)
    state: HostState = HostState.UP
    traits: frozenset[str] = frozenset()
    nested_classes: frozenset[str] = frozenset()
    nested_traits: frozenset[str] = frozenset()
    # The root, its children and its sharing providers; see `with_providers`.
    # Empty if there is only the root, or if only the sums are known.
    providers: tuple[Provider, ...] = ()
    uuid: str | None = None
    # Nova's service host and hypervisor name, where they differ from `name`.
    service: str | None = None
    node: str | None = None
    # Down, but not forced down: its guests may be running still.
    silent: bool = False
    # As Nova reports them, such as QEMU and 8002002. None if not known.
    hypervisor: str | None = None
    hypervisor_version: int | None = None
    # Nova's cpu_info as text, by paths such as topology:cores.
    cpu_info: Mapping[str, str] = field(default_factory=dict)
    # Its cells and devices. None if they are not known.
    hardware: Hardware | None = None

    @property
    def pins_from_vcpu(self) -> bool:
        """Whether it is known to pin CPUs, though it has no PCPU."""
        cells = self.hardware.cells if self.hardware else ()
        return PCPU not in self.inventories and any(c.dedicated for c in cells)

    def domain(self, level: str) -> str | None:
        return self.name if level == HOST else self.topology.get(level)

    def with_providers(
        self, providers: tuple[Provider, ...], used: Mapping[str, Amounts]
    ) -> "Host":
        others = providers[1:]
        return replace(
            self,
            inventories=summed(providers, used),
            nested_classes=_united(*(tuple(p.inventories) for p in others)),
            nested_traits=_united(*(p.traits for p in others)),
            providers=providers,
        )

    @property
    def has_children(self) -> bool:
        others = self.providers[1:]
        return bool(others) and not all(each.sharing for each in others)

    @property
    def has_claims(self) -> bool:
        """Whether what a guest is given here, and so its order, is judged."""
        return self.hardware is not None or self.has_children

    def could_serve(self, guest: Guest) -> bool:
        """Say whether its providers, if unused, might suit request groups."""
        if self.providers and guest.groups:
            return tree.could_serve(self.providers, guest)
        if self.nested_classes or self.nested_traits:
            return True
        root = Provider(ROOT, self.inventories, self.traits)
        numbered = [group for group in guest.groups if group.numbered]
        return not (guest.isolate and numbered[1:]) and all(
            tree.serves(root, group) for group in numbered
        )

    def sharing(self, resource: str) -> list[Provider]:
        """Return the sharing providers that have a resource class."""
        return [
            p for p in self.providers if p.sharing and p.capacity(resource)
        ]

    def own_capacity(self, resource: str) -> int:
        """Return what it has of a class without any sharing provider."""
        if not (inventory := self.inventories.get(resource)):
            return 0
        if not self.sharing(resource):
            return max(0, inventory.capacity)
        own = (p for p in self.providers if not p.sharing)
        return sum(provider.capacity(resource) for provider in own)

    @property
    def only_shared(self) -> list[str]:
        """The classes that it has from sharing providers alone."""
        names = sorted(self.nested_classes) if self.providers else ()
        return [
            n for n in names if self.sharing(n) and not self.own_capacity(n)
        ]


@functools.lru_cache(maxsize=1024)
def _united(*names: Iterable[str]) -> frozenset[str]:
    """Like hosts share the result."""
    return frozenset().union(*names)


@dataclass(frozen=True, slots=True)
class Aggregate:
    name: str
    # By Host.name.
    hosts: frozenset[str] = frozenset()
    metadata: Mapping[str, str] = field(default_factory=dict)
    uuid: str | None = None

    def values(self, key: str) -> list[str]:
        """Read a metadata value as Nova's filters do: a comma list."""
        if key not in self.metadata:
            return []
        return [part.strip() for part in self.metadata[key].split(",")]

    def offers(self, key: str, requirement: str) -> bool:
        return any(
            extra_specs.matches(value, requirement)
            for value in self.values(key)
        )

    @property
    def tenants(self) -> list[str]:
        """The projects that its hosts are kept for; empty for all."""
        return [
            project
            for key in self.metadata
            if key.startswith("filter_tenant_id")
            for project in self.values(key)
        ]

    def is_given_to(self, project: str) -> bool:
        """Nova's prefilter, unlike its filter, reads no comma list."""
        return any(
            key.startswith("filter_tenant_id") and value == project
            for key, value in self.metadata.items()
        )

    @property
    def required_traits(self) -> list[str]:
        """The traits that a flavor must require if aggregates are isolated."""
        return [
            key.removeprefix("trait:")
            for key, value in self.metadata.items()
            if key.startswith("trait:") and value == "required"
        ]


class Fleet:
    """Hosts in name order, with their aggregates. Never changed once made.

    A fleet outlives many snapshots, so what is derived from it is cached.
    """

    def __init__(
        self, hosts: Iterable[Host] = (), aggregates: Iterable[Aggregate] = ()
    ) -> None:
        self.hosts = tuple(sorted(hosts, key=lambda host: host.name))
        self.aggregates = tuple(sorted(aggregates, key=lambda a: a.name))
        self.position: Mapping[str, int] = {
            host.name: at for at, host in enumerate(self.hosts)
        }
        self._domains: dict[str, Mapping[str, Sequence[Host]]] = {}
        self._origin: Fleet | None = None

    def with_states(
        self, states: Mapping[str, HostState], silent: Collection[str] = ()
    ) -> "Fleet":
        """Return the fleet in which these hosts have gone up or down."""
        hosts = list(self.hosts)
        for name, state in states.items():
            at = self.position[name]
            hosts[at] = replace(hosts[at], state=state, silent=name in silent)
        fleet = copy.copy(self)
        fleet.hosts, fleet._domains = tuple(hosts), {}
        fleet._origin = self.origin
        return fleet

    def with_more(
        self, hosts: Sequence[Host], aggregates: Iterable[Aggregate]
    ) -> "Fleet":
        """Return a fleet with these hosts too, and only these aggregates."""
        fleet, more = Fleet([*self.hosts, *hosts], aggregates), Fleet(hosts)
        fleet.levels = self.levels | more.levels
        fleet.classes = self.classes | more.classes
        fleet.traits = self.traits | more.traits
        return fleet

    @property
    def origin(self) -> "Fleet":
        """The earliest fleet that differs from this only in host states."""
        return self if self._origin is None else self._origin

    def __len__(self) -> int:
        return len(self.hosts)

    def __contains__(self, name: object) -> bool:
        return name in self.position

    def get(self, name: str) -> Host | None:
        at = self.position.get(name)
        return None if at is None else self.hosts[at]

    def __getitem__(self, name: str) -> Host:
        return self.hosts[self.position[name]]

    @functools.cached_property
    def levels(self) -> frozenset[str]:
        if self._origin is not None:
            return self._origin.levels
        return frozenset([HOST]).union(*(h.topology for h in self.hosts))

    @functools.cached_property
    def aggregate_keys(self) -> frozenset[str]:
        return frozenset().union(*(a.metadata for a in self.aggregates))

    @functools.cached_property
    def aggregate_names(self) -> Mapping[str, str]:
        """By name and by UUID."""
        found = self.aggregates
        return {
            word: a.name for a in found for word in (a.name, a.uuid) if word
        }

    @functools.cached_property
    def ties_cells(self) -> bool:
        """Whether any host ties a physical network or a tunnel to cells."""
        if self._origin is not None:
            return self._origin.ties_cells
        cells = (c for h in self.hosts if h.hardware for c in h.hardware.cells)
        return any(cell.physnets or cell.tunneled for cell in cells)

    @functools.cached_property
    def has_physical_networks(self) -> bool:
        """Whether any host ties a cell or a PCI device to a network."""
        if self._origin is not None:
            return self._origin.has_physical_networks
        pools = (p for h in self.hosts if h.hardware for p in h.hardware.pci)
        tags = (key for pool in pools for key, _ in pool.tags)
        return self.ties_cells or PHYSNET_TAG in tags

    @functools.cached_property
    def traits(self) -> frozenset[str]:
        """The traits that any host has."""
        if self._origin is not None:
            return self._origin.traits
        sets = {s for h in self.hosts for s in (h.traits, h.nested_traits)}
        return frozenset().union(*sets)

    @functools.cached_property
    def classes(self) -> frozenset[str]:
        """The resource classes that any host has."""
        if self._origin is not None:
            return self._origin.classes
        return frozenset().union(*(h.inventories for h in self.hosts))

    @functools.cached_property
    def knows_hardware(self) -> bool:
        """Whether any host's cells and devices are known."""
        if self._origin is not None:
            return self._origin.knows_hardware
        return any(host.hardware for host in self.hosts)

    @functools.cached_property
    def has_claims(self) -> bool:
        if self._origin is not None:
            return self._origin.has_claims
        return any(host.has_claims for host in self.hosts)

    @functools.cached_property
    def nested(self) -> frozenset[str]:
        """What a server may ask that a host's root does not decide alone.

        That is classes, required traits, and forbidden traits after a "!".
        """
        if self._origin is not None:
            return self._origin.nested
        found = set[str]()
        trees = {id(host.providers): host.providers for host in self.hosts}
        for root, *others in filter(None, trees.values()):
            for each in others:
                found |= each.traits - root.traits
                barred = (f"!{trait}" for trait in each.traits)
                found.update(barred if each.sharing else each.inventories)
        return frozenset(found)

    @functools.cached_property
    def sharing_providers(self) -> Mapping[str, Provider]:
        if self._origin is not None:
            return self._origin.sharing_providers
        return {
            p.name: p for h in self.hosts for p in h.providers if p.sharing
        }

    @functools.cached_property
    def pools(self) -> Mapping[str, Pools]:
        """By resource class, for those that a sharing provider has."""
        if self._origin is not None:
            return self._origin.pools
        providers = self.sharing_providers.values()
        names = {n for p in providers for n in p.inventories if p.capacity(n)}
        return {
            name: Pools.of(
                name,
                [host.sharing(name) for host in self.hosts],
                [host.own_capacity(name) for host in self.hosts],
            )
            for name in sorted(names)
        }

    @functools.cached_property
    def pins_both_ways(self) -> bool:
        """Whether some hosts pin CPUs from PCPU, and others from VCPU."""
        if self._origin is not None:
            return self._origin.pins_both_ways
        from_vcpu = (host.pins_from_vcpu for host in self.hosts)
        return PCPU in self.classes and any(from_vcpu)

    def inventory(self, host: Host, name: str) -> Inventory | None:
        """Return a host's inventory, such that one demand suits every host.

        A host that pins from VCPU has its dedicated CPUs as PCPU. VCPUS then
        keeps its pinned and unpinned servers together within its VCPU.
        """
        own = host.inventories
        if name == VCPUS:
            parts = (own[c].capacity for c in own.keys() & {VCPU, PCPU})
            return Inventory(sum(parts))
        if name == PCPU and self.pins_both_ways and host.pins_from_vcpu:
            assert host.hardware
            return Inventory(
                sum(len(c.dedicated) for c in host.hardware.cells)
            )
        return own.get(name)

    def domains(self, level: str) -> Mapping[str, Sequence[Host]]:
        """Return the hosts of each rack, zone or other domain of a level."""
        if level not in self.levels:
            return {}
        if level not in self._domains:
            found: dict[str, list[Host]] = {}
            for host in self.hosts:
                if (domain := host.domain(level)) is not None:
                    found.setdefault(domain, []).append(host)
            self._domains[level] = found
        return self._domains[level]

    def sharing_a_service(self, names: Collection[str]) -> list[str]:
        """Return those whose compute service also has a node not named."""
        named = set(names)
        others = {
            h.service or h.name for h in self.hosts if h.name not in named
        }
        known = (self[name] for name in names if name in self)
        return [host.name for host in known if host.service in others]

    def aggregates_of(self, host: str) -> Sequence[Aggregate]:
        return self._memberships.get(host, ())

    @functools.cached_property
    def _memberships(self) -> Mapping[str, Sequence[Aggregate]]:
        found: dict[str, list[Aggregate]] = {}
        for aggregate in self.aggregates:
            for host in aggregate.hosts:
                found.setdefault(host, []).append(aggregate)
        return found
