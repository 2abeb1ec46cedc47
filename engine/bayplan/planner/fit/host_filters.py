"""Which hosts could take a server, leaving aside rules and free capacity."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from bayplan.model import (
    capabilities,
    extra_specs,
    features,
    port_demands,
    request_groups,
)
from bayplan.model.cloud import Cloud
from bayplan.model.flavor import Demand, Flavor
from bayplan.model.fleet import ZONE, Fleet, HostState
from bayplan.model.hardware.guest import Guest
from bayplan.model.image import Image
from bayplan.model.moves import MoveOptions
from bayplan.model.plan_options import PlanOptions
from bayplan.model.policy import Filter, PlacementPolicy
from bayplan.model.resources import PCPU, in_placement
from bayplan.model.server import Server, ServerGroup
from bayplan.planner.fit.columns import Columns, Mask
from bayplan.planner.formatting import amount_of, listed
from bayplan.planner.request import Wanted


@dataclass(frozen=True, eq=False)
class HostFilter:
    """A condition that each host meets or fails by itself."""

    # Of the hosts that fail, such as "outside its zones".
    label: str
    passes: Mask
    # None for a fact of the cloud, which no change to the request removes.
    cause: str | None = None


def passing(hosts: Mask, filters: Iterable[HostFilter]) -> Mask:
    """Return those of the hosts that pass every filter, as a new mask."""
    hosts = hosts.copy()
    for each in filters:
        hosts &= each.passes
    return hosts


def effective(filters: Iterable[HostFilter]) -> list[HostFilter]:
    """Drop the filters that every host passes."""
    return [each for each in filters if not each.passes.all()]


def turned_down(
    columns: Columns, options: PlanOptions | MoveOptions, name: str
) -> Iterator[HostFilter]:
    """Bar the hosts that a run has failed on, for a group or a server."""
    refused = (host for each, host in options.refused if each == name)
    if hosts := options.avoid.union(refused):
        yield HostFilter("turned down by Nova", ~columns.mask(hosts))


def for_project(
    columns: Columns, policy: PlacementPolicy, project: str
) -> Iterator[HostFilter]:
    for state in (HostState.DOWN, HostState.DISABLED):
        yield HostFilter(str(state), ~columns.in_state(state))
    if policy.runs(Filter.TENANTS):
        yield HostFilter("kept for other projects", columns.open_to(project))
    if policy.limit_tenants_to_placement_aggregate:
        own = [a for a in columns.fleet.aggregates if a.is_given_to(project)]
        if own or policy.placement_aggregate_required_for_tenants:
            label = "outside the project's aggregates"
            yield HostFilter(label, columns.hosts_of(own))


def for_group(
    columns: Columns, cloud: Cloud, wanted: Wanted
) -> Iterator[HostFilter]:
    """Yield what a group's zones, flavor and image require of a host."""
    group, flavor, demand = wanted.group, wanted.flavor, wanted.demand
    prefix = f"{group.name}."
    policy = cloud.policy.for_choice(group.hosts)
    if choice := group.hosts:
        passes = ~columns.mask(choice.never)
        if choice.only is not None:
            passes &= columns.mask(choice.only)
        key = "availability_zone" if choice.forced else "scheduler_hints"
        yield HostFilter(f"ruled out by its {key}", passes, prefix + key)
    yield from _for_zones(columns, group.zones, prefix)
    yield from _for_flavor(columns, policy, flavor, demand, prefix)
    yield from for_segments(columns, demand.segments, prefix)
    if not wanted.mixed:
        yield from _for_image(columns, policy, wanted.image, group.image)
    if wanted.server_group:
        yield from _for_server_group(columns, cloud, wanted.server_group)


def _for_zones(
    columns: Columns, zones: tuple[str, ...], prefix: str
) -> Iterator[HostFilter]:
    if zones:
        inside = in_zones(columns, zones)
        yield HostFilter("outside its zones", inside, f"{prefix}zones")


def _for_flavor(
    columns: Columns,
    policy: PlacementPolicy,
    flavor: Flavor,
    demand: Demand,
    prefix: str,
) -> Iterator[HostFilter]:
    cause, specs = f"{prefix}flavor", flavor.extra_specs
    own = flavor.demand().required_traits

    def or_ignored(trait: str, passes: Mask) -> Mask:
        ignored = trait in demand.fallback_ignores
        return passes | columns.pinning_from_vcpu() if ignored else passes

    if PCPU in demand.resources and not demand.falls_back:
        yield HostFilter("without PCPU", ~columns.pinning_from_vcpu(), PCPU)
    for trait in sorted(demand.required_traits):
        having = or_ignored(trait, columns.with_trait(trait, nested=True))
        if trait in own:
            yield HostFilter(f"without {trait}", having, cause)
        elif trait.startswith(port_demands.TRAITS):
            label = f"without its port's {trait}"
            yield HostFilter(label, having, f"{prefix}networks")
        else:
            yield HostFilter(f"without its image's {trait}", having)
    for trait in sorted(demand.forbidden_traits):
        lacking = ~columns.with_trait(trait, nested=False)
        yield HostFilter(f"with {trait}", or_ignored(trait, lacking), cause)
    if policy.runs(Filter.EXTRA_SPECS):
        lenient = policy.ignore_unknown_extra_specs
        known = columns.fleet.aggregate_keys if lenient else None
        for key, requirement in extra_specs.for_aggregates(specs, known):
            offering = columns.offering(key, requirement)
            label = f"in no aggregate with {key}={requirement}"
            yield HostFilter(label, offering, cause)
    if policy.runs(Filter.CAPABILITIES):
        for key, requirement in capabilities.asked(specs):
            label = f"without the capability {key}={requirement}"
            yield HostFilter(label, columns.capable(key, requirement), cause)
    if policy.runs(Filter.TYPE_AFFINITY):
        able = columns.admitting("instance_type", flavor.name)
        yield HostFilter("kept for other flavors", able, cause)
    if policy.isolated_aggregates:
        isolated = columns.isolated_from(demand.admitting_traits)
        yield HostFilter("in an isolated aggregate", ~isolated, cause)

    for name, amount in in_placement(demand.resources).items():
        if (units := columns.allocating(name, amount)) is not None:
            label = f"unable to give one server {amount} {name}"
            yield HostFilter(label, units, name)
    if demand.malformed:
        label = f"closed to a flavor with {demand.malformed}"
        yield HostFilter(label, columns.mask([]), cause)
    elif demand.guest and demand.guest.groups:
        label = f"with no {_providers_for(demand.guest, columns.fleet)}"
        yield HostFilter(label, columns.serving(demand.guest), cause)


def _providers_for(guest: Guest, fleet: Fleet) -> str:
    """Word request groups, as in "provider that could give 3 VGPU"."""
    asked = Counter(
        listed(
            amount_of(n, name)
            for name, n in group.resources
            if group.numbered or name in fleet.nested
        )
        + " with its traits" * bool(group.required or group.forbidden)
        for group in guest.groups
        if group.numbered or not fleet.nested.isdisjoint(dict(group.resources))
    )
    parts = [f"{n} times {a}" if n > 1 else a for a, n in asked.items()]
    if asked.total() < 2:
        return f"provider that could give {listed(parts) or 'it its traits'}"
    separate = "separate " * guest.isolate
    return f"{separate}providers that could give {listed(parts)}"


def for_segments(
    columns: Columns, segments: Iterable[frozenset[str]], prefix: str
) -> Iterator[HostFilter]:
    """Neutron binds no port off its segments, whatever Nova's prefilter."""
    aggregates = columns.fleet.aggregates
    each = [
        columns.hosts_of([a for a in aggregates if a.name in names])
        for names in segments
    ]
    if each:
        label = "outside the segments of its routed networks"
        inside = np.logical_and.reduce(each)
        yield HostFilter(label, inside, f"{prefix}networks")


def _for_image(
    columns: Columns,
    policy: PlacementPolicy,
    image: Image | None,
    name: str | None = None,
) -> Iterator[HostFilter]:
    for key, value in capabilities.asked_by(policy, image).items():
        label = f"unable to run an image with {key}={value}"
        yield HostFilter(label, columns.supporting(key, value))
    for key in sorted(image.settings if image else ()):
        if image and policy.isolates_by(key) and (shown := image.shown(key)):
            label = f"kept for images with another {key}"
            yield HostFilter(label, columns.admitting(key, shown))
    if policy.runs(Filter.ISOLATED_HOSTS):
        isolated = columns.of_services(policy.isolated_hosts)
        uuid = image.settings.get("id", name) if image else name
        if uuid in policy.isolated_images:
            yield HostFilter("not isolated, as its image is", isolated)
        elif policy.restrict_isolated_hosts_to_isolated_images:
            yield HostFilter("kept for isolated images", ~isolated)


def _for_server_group(
    columns: Columns, cloud: Cloud, group: ServerGroup
) -> Iterator[HostFilter]:
    if name := cloud.policy.lacks_for(group.policy):
        label = f"closed to {group.cause}, since Nova runs no {name}"
        yield HostFilter(label, columns.mask([]))


def for_server(
    columns: Columns, cloud: Cloud, server: Server, zones: tuple[str, ...]
) -> Iterator[HostFilter]:
    """Yield what an existing server requires of a host that it moves to."""
    policy, demand = cloud.policy, cloud.demand_of(server)
    yield from _for_zones(columns, zones, "")
    yield from _for_flavor(columns, policy, server.flavor, demand, "")
    yield from for_segments(columns, demand.segments, "")
    yield from for_sharing(columns, cloud, demand)
    yield from _for_image(columns, policy, server.image)
    if group := cloud.unsupported_groups.get(server.key):
        yield from _for_server_group(columns, cloud, group)
    if zone := server.pinned_zone:
        inside = in_zones(columns, [zone])
        yield HostFilter(f"outside its zone, {zone}", inside, "zones")
    if zone := cloud.disk_zone(server):
        inside = in_zones(columns, [zone])
        yield HostFilter(f"outside its disk's zone, {zone}", inside, "disk")


def for_sharing(
    columns: Columns, cloud: Cloud, demand: Demand, shelved: bool = False
) -> Iterator[HostFilter]:
    """Placement gives no sharing provider to a request that names a host.

    A move names its host unless Bayplan's filter can steer it. An unshelve
    always does, and its failure leaves the server off, so it takes no chance.
    """
    if not cloud.fleet.pools:
        return
    asked = request_groups.unnumbered(demand.resources, demand.guest)
    for name in sorted(cloud.fleet.pools.keys() & asked):
        label = f"taking its {name} from a sharing provider"
        if shelved:
            yield HostFilter(label, ~columns.sharing(name, only=False))
        elif not cloud.policy.runs(Filter.BAYPLAN):
            label += f", which no move can use without {Filter.BAYPLAN}"
            yield HostFilter(label, ~columns.sharing(name, only=True))


def for_rebuild(
    columns: Columns, cloud: Cloud, image_name: str | None
) -> Iterator[HostFilter]:
    """Yield what Nova requires of a server's host, for a new image.

    Of the traits it checks only those that the image names, and of the filters
    only those that read an image.
    """
    image = cloud.image(image_name)
    yield from _for_image(columns, cloud.policy, image, image_name)
    for trait in sorted(features.named_traits(image)) if image else ():
        having = columns.with_trait(trait, nested=True)
        yield HostFilter(f"without {trait}", having)


def why_not_rebuilt(
    cloud: Cloud, host: str | None, image_name: str | None
) -> str | None:
    filters = for_rebuild(Columns(cloud.fleet), cloud, image_name)
    at = cloud.fleet.position.get(host or "")
    for each in () if at is None else filters:
        if not each.passes[at]:
            return f"the new image does not suit a host that is {each.label}"
    return None


def in_zones(columns: Columns, zones: Collection[str]) -> Mask:
    level, numbers = columns.level(ZONE), columns.domain_numbers(ZONE)
    chosen = np.zeros(level.size, np.bool_)
    chosen[[numbers[zone] for zone in zones if zone in numbers]] = True
    return chosen[level.codes]
