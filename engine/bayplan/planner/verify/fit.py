"""Whether a server fits a host: the host's requirements, and its room."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Self

from bayplan.model import capabilities, extra_specs, features
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Group, HostChoice
from bayplan.model.flavor import Demand, Flavor
from bayplan.model.fleet import ZONE, Aggregate, Host, HostState
from bayplan.model.image import Image
from bayplan.model.policy import Filter, PlacementPolicy
from bayplan.model.resources import INSTANCES, Amounts, added, in_placement
from bayplan.model.server import Server, ServerGroup
from bayplan.model.sharing import UNSHARED
from bayplan.model.step import Action, Step
from bayplan.planner.verify.order import Change, Order


class HostUsage:
    """The room that a host has left, after allocations, holds and standby."""

    def __init__(self, cloud: Cloud, host: Host) -> None:
        self._cloud, self._host = cloud, host
        self._claimed: Amounts = {}

    def free(self, name: str) -> int:
        """Return what is left of a resource class, which may be below 0."""
        cloud, host = self._cloud, self._host
        if room := cloud.shared_room.get(name):
            at = cloud.fleet.position[host.name]
            if (pool := room.pool_of[at]) != UNSHARED:
                own, left = int(room.own[at]), int(room.left[pool])
                free = left if own < 0 else own + max(left, 0)
                return free - self._claimed.get(name, 0)
        inventory = cloud.fleet.inventory(host, name)
        capacity = inventory.capacity if inventory else 0
        if name == INSTANCES:
            aggregates = cloud.fleet.aggregates_of(host.name)
            capacity = cloud.policy.most_servers(aggregates)
        free = capacity - cloud.policy.kept_free(name, capacity)
        for amounts in cloud.allocations.get(host.name, {}).values():
            free -= amounts.get(name, 0)
        held = cloud.ledger.held_of(name).get(host.name, 0)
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
            if not cloud.fleet[host].sharing(name):
                yield f"{host} would be short of {name}"
    for name in cloud.shared_room:
        yield from _pool_shortages(cloud, order, by_host, name)


def _pool_shortages(
    cloud: Cloud, order: Order, by_host: Mapping[str, list[Change]], name: str
) -> Iterator[str]:
    """All hosts of a sharing provider take from it, and give back to it."""
    room, free = cloud.shared_room[name], dict[int, int]()
    uses: dict[int, list[tuple[Step, int]]] = defaultdict(list)
    for host, changes in by_host.items():
        at = cloud.fleet.position[host]
        if (pool := int(room.pool_of[at])) != UNSHARED:
            own = [
                (c.step, c.sign * c.resources.get(name, 0)) for c in changes
            ]
            most = sum(amount for _, amount in own if amount > 0)
            free.setdefault(pool, int(room.left[pool]))
            if most > room.own[at] > 0:
                free[pool] += int(room.own[at])
            if most > room.own[at]:
                uses[pool] += own
    for pool, found in uses.items():
        if order.runs_out(free[pool], found):
            names = " and ".join(
                sorted(cloud.fleet.pools[name].providers[pool])
            )
            yield f"{names} would be short of {name}"


class Requirements(NamedTuple):
    """All that a server needs of a host, except room."""

    project: str
    flavor: Flavor
    demand: Demand
    image: Image | None
    # What the manifest calls the image, which may be its UUID.
    image_name: str | None
    server_groups: Sequence[ServerGroup]
    # Empty for any zone.
    zones: tuple[str, ...]
    pinned_zone: str | None
    # Of its volumes, if they cannot be attached across zones.
    volume_zones: frozenset[str | None]
    choice: HostChoice | None = None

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
        moving = None if step.action is Action.CREATE else server
        if server and step.action is Action.MIGRATE:
            flavor = server.flavor
        ports = cloud.new_ports(group, step)
        image, demand = cloud.scheduled_as(group, flavor, moving, ports)
        joins = group.server_group
        return cls(
            project,
            flavor,
            demand,
            image,
            group.image,
            cloud.server_groups_called(joins, project) if joins else (),
            group.zones,
            server.pinned_zone if server else None,
            frozenset(() if cloud.policy.cross_az_attach else zones),
            group.hosts,
        )

    @classmethod
    def of_server(cls, cloud: Cloud, server: Server) -> Self:
        """Return those of a server of any project that moves unchanged."""
        owner, member = server.deployment, server.member
        manifest = cloud.ledger.deployments.get(owner) if owner else None
        group = manifest and member and manifest.groups.get(member.group)
        group = group or (cloud.applied(server) if owner else None)
        joined = cloud.unsupported_groups.get(server.key)
        return cls(
            server.project or "",
            server.flavor,
            cloud.demand_of(server),
            server.image,
            None,
            [joined] if joined else [],
            group.zones if group else (),
            server.pinned_zone,
            frozenset([cloud.disk_zone(server)]),
        )

    def unmet_by(self, cloud: Cloud, host: Host) -> Iterator[str]:
        """Say which of them the host fails, as in "h2 lacks CUSTOM_X"."""
        return (f"{host.name} {why}" for why in self._unmet_by(cloud, host))

    def _unmet_by(self, cloud: Cloud, host: Host) -> Iterator[str]:
        demand, zone = self.demand, host.domain(ZONE)
        if host.state is not HostState.UP:
            yield f"is {host.state}"
        if self.zones and zone not in self.zones:
            yield "is in another zone"
        if self.pinned_zone not in (None, zone):
            yield "is outside the zone that the server is pinned to"
        if self.volume_zones - {None, zone}:
            yield "is outside the zone of the server's volume"
        falls_back = demand.falls_back and host.pins_from_vcpu
        ignored = demand.fallback_ignores if falls_back else frozenset()
        for trait in demand.required_traits - ignored:
            if trait not in host.traits and trait not in host.nested_traits:
                yield f"lacks {trait}"
        for trait in demand.forbidden_traits & host.traits - ignored:
            yield f"has {trait}"
        for name, amount in in_placement(demand.resources).items():
            inventory = host.inventories.get(name)
            if falls_back:
                inventory = cloud.fleet.inventory(host, name)
            if (
                inventory is None
                or not inventory.min_unit <= amount <= inventory.max_unit
                or amount % inventory.step_size
            ):
                yield f"cannot allocate {amount} {name} at once"
        guest = demand.guest
        if demand.malformed or (guest and not host.could_serve(guest)):
            yield "has no providers for its request groups"

        for group in self.server_groups:
            if lacking := cloud.policy.lacks_for(group.policy):
                yield f"is under a scheduler with no {lacking}"
        if self.choice and not self.choice.allows(host.name):
            yield "is not one that its template allows"
        if self.choice and self.choice.rebuilt:
            yield from unmet_in_rebuild(cloud, host, self.image_name)
        policy = cloud.policy.for_choice(self.choice)
        yield from self._by_aggregates(cloud, policy, host)
        if policy.runs(Filter.CAPABILITIES):
            for key, wish in capabilities.asked(self.flavor.extra_specs):
                if capabilities.meets(host, key, wish) is False:
                    yield f"lacks the capability {key}={wish}"
        yield from _by_image(cloud, policy, host, self.image, self.image_name)

    def _by_aggregates(
        self, cloud: Cloud, policy: PlacementPolicy, host: Host
    ) -> Iterator[str]:
        aggregates = cloud.fleet.aggregates_of(host.name)
        for names in self.demand.segments:
            if not any(each.name in names for each in aggregates):
                yield "is on no segment that one of its ports can use"
        if policy.runs(Filter.TENANTS):
            tenants = [tenant for a in aggregates for tenant in a.tenants]
            if tenants and self.project not in tenants:
                yield "is kept for other projects"
        if policy.limit_tenants_to_placement_aggregate and not any(
            a.is_given_to(self.project) for a in aggregates
        ):
            anywhere = cloud.fleet.aggregates
            if policy.placement_aggregate_required_for_tenants or any(
                a.is_given_to(self.project) for a in anywhere
            ):
                yield "is outside the project's aggregates"
        for each in aggregates if policy.isolated_aggregates else ():
            if not self.demand.admitting_traits >= set(each.required_traits):
                yield f"is isolated by {each.name}"
        if policy.runs(Filter.EXTRA_SPECS):
            lenient = policy.ignore_unknown_extra_specs
            for key, requirement in extra_specs.for_aggregates(
                self.flavor.extra_specs,
                cloud.fleet.aggregate_keys if lenient else None,
            ):
                if not any(a.offers(key, requirement) for a in aggregates):
                    yield f"is in no aggregate with {key}={requirement}"
        if policy.runs(Filter.TYPE_AFFINITY) and _bars(
            aggregates, "instance_type", self.flavor.name
        ):
            yield "is kept for other flavors"


def unmet_in_rebuild(
    cloud: Cloud, host: Host, image_name: str | None
) -> Iterator[str]:
    """Say what a server's own host lacks for a new image."""
    image = cloud.image(image_name)
    for trait in features.named_traits(image) if image else ():
        if trait not in host.traits and trait not in host.nested_traits:
            yield f"lacks {trait}"
    yield from _by_image(cloud, cloud.policy, host, image, image_name)


def _by_image(
    cloud: Cloud,
    policy: PlacementPolicy,
    host: Host,
    image: Image | None,
    name: str | None,
) -> Iterator[str]:
    aggregates = cloud.fleet.aggregates_of(host.name)
    for key in (key for each in aggregates for key in each.metadata):
        value = image and image.shown(key)
        if value and policy.isolates_by(key) and _bars(aggregates, key, value):
            yield f"is kept for images with another {key}"
    for key, value in capabilities.asked_by(policy, image).items():
        if capabilities.supports(host, key, value) is False:
            yield f"cannot run an image with {key}={value}"
    if policy.runs(Filter.ISOLATED_HOSTS):
        uuid = image and image.settings.get("id")
        of_image = (uuid or name) in policy.isolated_images
        of_host = (host.service or host.name) in policy.isolated_hosts
        restricted = policy.restrict_isolated_hosts_to_isolated_images
        if of_image != of_host and (of_image or restricted):
            yield "and the image are not both isolated"


def _bars(aggregates: Sequence[Aggregate], key: str, value: str) -> bool:
    listed = [each for a in aggregates for each in a.values(key)]
    return bool(listed) and value not in listed
