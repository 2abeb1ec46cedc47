"""Whether a server fits a host: the host's requirements, and its room."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

from bayplan.model import extra_specs
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Group
from bayplan.model.flavor import Flavor
from bayplan.model.fleet import ZONE, Host, HostState
from bayplan.model.policy import Filter
from bayplan.model.resources import Amounts, added
from bayplan.model.server import Server
from bayplan.model.step import Step
from bayplan.planner.verify.order import Change, Order


class HostUsage:
    """The room that a host has left, after allocations, holds and standby."""

    def __init__(self, cloud: Cloud, host: Host) -> None:
        self._cloud, self._host = cloud, host
        self._claimed: Amounts = {}

    def free(self, name: str) -> int:
        """Return what is left of a resource class, which may be below 0."""
        cloud, host = self._cloud, self._host
        inventory = host.inventories.get(name)
        capacity = inventory.capacity if inventory else 0
        free = capacity - cloud.policy.kept_free(name, capacity)
        for amounts in cloud.allocations.get(host.name, {}).values():
            free -= amounts.get(name, 0)
        held = cloud.ledger.held.get(name, {}).get(host.name, 0)
        return free - held - self._claimed.get(name, 0)

    def claim(self, resources: Amounts, count: int = 1) -> None:
        self._claimed = added(self._claimed, resources, count)

    def lacks(self, resources: Amounts) -> list[str]:
        """Return the resource classes of which too little is left."""
        return [name for name, n in resources.items() if n > self.free(name)]

    def lacks_during(self, order: Order, changes: list[Change]) -> list[str]:
        """Return the classes that run out in some order of these changes."""
        taken: dict[str, int] = defaultdict(int)
        for change in changes:
            for name, n in change.resources.items() if change.sign > 0 else ():
                taken[name] += n
        # The order matters only where the arrivals need what is freed.
        return [
            name
            for name in self.lacks(taken)
            if order.runs_out(
                self.free(name),
                ((c.step, c.sign * c.resources.get(name, 0)) for c in changes),
            )
        ]


def shortages(
    cloud: Cloud, order: Order, changes: Iterable[Change]
) -> Iterator[str]:
    """Find the hosts that could run out of room while a plan runs."""
    by_host: dict[str, list[Change]] = defaultdict(list)
    for change in changes:
        if change.host in cloud.fleet:
            by_host[change.host].append(change)
    for host, found in by_host.items():
        usage = HostUsage(cloud, cloud.fleet[host])
        for name in usage.lacks_during(order, found):
            yield f"{host} would be short of {name}"


class Requirements(NamedTuple):
    """All that a server needs of a host, except room."""

    project: str
    flavor: Flavor
    boot_from_volume: bool
    # Empty for any zone.
    zones: tuple[str, ...]
    pinned_zone: str | None
    # Of its volumes, if they cannot be attached across zones.
    volume_zones: frozenset[str | None]

    @classmethod
    def of_step(
        cls, cloud: Cloud, project: str, group: Group, step: Step
    ) -> Self:
        """Return those of the member that a step creates, moves or resizes."""
        server = cloud.servers.get(step.key or "")
        flavor = cloud.flavor(group.flavor)
        assert flavor
        volume = step.member_resources.volume
        zone = volume.zone if volume else None
        if server and group.disk:
            zone = cloud.disk_zone(server)
        zones = [zone, *(each.zone for each in step.attachments)]
        return cls(
            project,
            flavor,
            group.boot_from_volume,
            group.zones,
            server.pinned_zone if server else None,
            frozenset(() if cloud.policy.cross_az_attach else zones),
        )

    @classmethod
    def of_server(cls, cloud: Cloud, server: Server) -> Self:
        """Return those of a server of any project that moves unchanged."""
        owner, member = server.deployment, server.member
        manifest = cloud.ledger.deployments.get(owner) if owner else None
        group = manifest and member and manifest.groups.get(member.group)
        group = group or (cloud.applied(server) if owner else None)
        return cls(
            server.project or "",
            server.flavor,
            server.boot_from_volume,
            group.zones if group else (),
            server.pinned_zone,
            frozenset([cloud.disk_zone(server)]),
        )

    def unmet_by(self, cloud: Cloud, host: Host) -> Iterator[str]:
        """Say which of them the host fails, as in "h2 lacks CUSTOM_X"."""
        return (f"{host.name} {why}" for why in self._unmet_by(cloud, host))

    def _unmet_by(self, cloud: Cloud, host: Host) -> Iterator[str]:
        demand = self.flavor.demand(self.boot_from_volume)
        zone = host.domain(ZONE)
        if host.state is not HostState.UP:
            yield f"is {host.state}"
        if self.zones and zone not in self.zones:
            yield "is in another zone"
        if self.pinned_zone not in (None, zone):
            yield "is outside the zone that the server is pinned to"
        if self.volume_zones - {None, zone}:
            yield "is outside the zone of the server's volume"
        for trait in demand.required_traits:
            if trait not in host.traits and trait not in host.nested_traits:
                yield f"lacks {trait}"
        for trait in demand.forbidden_traits & host.traits:
            yield f"has {trait}"
        for name, amount in demand.resources.items():
            inventory = host.inventories.get(name)
            if (
                inventory is None
                or not inventory.min_unit <= amount <= inventory.max_unit
                or amount % inventory.step_size
            ):
                yield f"cannot allocate {amount} {name} at once"

        aggregates = cloud.fleet.aggregates_of(host.name)
        if cloud.policy.runs(Filter.TENANTS):
            tenants = [tenant for a in aggregates for tenant in a.tenants]
            if tenants and self.project not in tenants:
                yield "is kept for other projects"
        if cloud.policy.isolated_aggregates:
            for each in aggregates:
                if not demand.admitting_traits >= set(each.required_traits):
                    yield f"is isolated by {each.name}"
        if cloud.policy.runs(Filter.EXTRA_SPECS):
            for key, requirement in extra_specs.for_aggregates(
                self.flavor.extra_specs, cloud.fleet.aggregate_keys
            ):
                if not any(a.offers(key, requirement) for a in aggregates):
                    yield f"is in no aggregate with {key}={requirement}"
