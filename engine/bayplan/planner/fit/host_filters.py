"""Which hosts could take a server, leaving aside rules and free capacity."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from bayplan.model import extra_specs
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Group
from bayplan.model.flavor import Flavor
from bayplan.model.fleet import ZONE, HostState
from bayplan.model.policy import Filter, PlacementPolicy
from bayplan.model.server import Server
from bayplan.planner.fit.columns import Columns, Mask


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


def for_project(
    columns: Columns, policy: PlacementPolicy, project: str
) -> Iterator[HostFilter]:
    for state in (HostState.DOWN, HostState.DISABLED):
        yield HostFilter(str(state), ~columns.in_state(state))
    if policy.runs(Filter.TENANTS):
        yield HostFilter("kept for other projects", columns.open_to(project))


def for_group(
    columns: Columns, policy: PlacementPolicy, group: Group, flavor: Flavor
) -> Iterator[HostFilter]:
    """Yield what a group's zones and flavor require of a host."""
    demand = flavor.demand(group.boot_from_volume)
    prefix = group.name and f"{group.name}."
    if group.zones:
        inside = in_zones(columns, group.zones)
        yield HostFilter("outside its zones", inside, f"{prefix}zones")

    cause = f"{prefix}flavor"
    for trait in sorted(demand.required_traits):
        having = columns.with_trait(trait, nested=True)
        yield HostFilter(f"without {trait}", having, cause)
    for trait in sorted(demand.forbidden_traits):
        having = columns.with_trait(trait, nested=False)
        yield HostFilter(f"with {trait}", ~having, cause)
    if policy.runs(Filter.EXTRA_SPECS):
        for key, requirement in extra_specs.for_aggregates(
            flavor.extra_specs, columns.fleet.aggregate_keys
        ):
            offering = columns.offering(key, requirement)
            label = f"in no aggregate with {key}={requirement}"
            yield HostFilter(label, offering, cause)
    if policy.isolated_aggregates:
        isolated = columns.isolated_from(demand.admitting_traits)
        yield HostFilter("in an isolated aggregate", ~isolated, cause)

    for name, amount in demand.resources.items():
        if (able := columns.allocating(name, amount)) is not None:
            label = f"unable to give one server {amount} {name}"
            yield HostFilter(label, able, name)


def for_server(
    columns: Columns, cloud: Cloud, server: Server, zones: tuple[str, ...]
) -> Iterator[HostFilter]:
    """Yield what an existing server requires of a host that it moves to."""
    from_volume = server.boot_from_volume
    group = Group("", "", zones=zones, boot_from_volume=from_volume)
    yield from for_group(columns, cloud.policy, group, server.flavor)
    if zone := server.pinned_zone:
        inside = in_zones(columns, [zone])
        yield HostFilter(f"outside its zone, {zone}", inside, "zones")
    if zone := cloud.disk_zone(server):
        inside = in_zones(columns, [zone])
        yield HostFilter(f"outside its disk's zone, {zone}", inside, "disk")


def in_zones(columns: Columns, zones: Collection[str]) -> Mask:
    level, numbers = columns.level(ZONE), columns.domain_numbers(ZONE)
    chosen = np.zeros(level.size, np.bool_)
    chosen[[numbers[zone] for zone in zones if zone in numbers]] = True
    return chosen[level.codes]
