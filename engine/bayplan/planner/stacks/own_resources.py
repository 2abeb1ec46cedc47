"""The cloud as it is once a stack has made its flavors, aggregates and quotas.

Heat is taken to make them before the servers, as `depends_on` ensures.
"""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from oslo_utils import uuidutils

from bayplan.model.cloud import Cloud
from bayplan.model.fleet import ZONE, Aggregate, Fleet
from bayplan.model.policy import QuotaDriver
from bayplan.model.stack import Stack, StackAggregate, StackQuota
from bayplan.planner.stacks.restrictions import Obstacle

_ZONE_KEY = "availability_zone"
_FLAVOR_PROPERTIES = frozenset(["flavor", "InstanceType"])


def with_flavors(cloud: Cloud, stack: Stack) -> Cloud:
    if not stack.flavors:
        return cloud
    own = {each.flavor.name: each.flavor for each in stack.flavors}
    return dataclasses.replace(cloud, flavors={**cloud.flavors, **own})


def taken_flavors(cloud: Cloud, stack: Stack) -> Iterator[Obstacle]:
    """Find the flavors of a new stack that the cloud has already."""
    for each in stack.flavors:
        ids = (flavor.id for flavor in cloud.flavors.values())
        if each.named and each.flavor.name in cloud.flavors:
            yield Obstacle(each.path, "Nova has a flavor of that name already")
        elif each.flavor.id and each.flavor.id in ids:
            yield Obstacle(each.path, "Nova has a flavor of that id already")


def named_too_soon(
    cloud: Cloud, built: Stack, stack: Stack
) -> Iterator[Obstacle]:
    """Heat looks up a flavor's name before it makes any of a stack."""
    there = {*cloud.flavors, *(each.flavor.name for each in built.flavors)}
    new = {e.flavor.name: e.path for e in stack.flavors if e.named}
    for server in stack.servers:
        # A nested stack is looked at again only when its turn comes.
        by_name = "/" not in server.path and _FLAVOR_PROPERTIES.isdisjoint(
            server.references
        )
        if by_name and server.flavor in new.keys() - there:
            yield Obstacle(
                server.path,
                "Heat looks for its flavor before it makes any resource",
                advice=f"Use get_resource of {new[server.flavor or '']}.",
            )


class Made(NamedTuple):
    """The aggregates and quotas that one operation makes or changes."""

    aggregates: tuple[StackAggregate, ...] = ()
    quotas: tuple[StackQuota, ...] = ()
    # The present names of those aggregates, by path.
    names: Mapping[str, str] = {}

    @classmethod
    def by(cls, built: Stack, wanted: Stack) -> "Made":
        return cls(
            tuple(a for a in wanted.aggregates if a not in built.aggregates),
            tuple(q for q in wanted.quotas if q not in built.quotas),
            {each.path: each.name for each in built.aggregates},
        )

    def applied_to(self, cloud: Cloud, project: str) -> Cloud:
        if self.aggregates:
            cloud = dataclasses.replace(cloud, fleet=self._fleet(cloud.fleet))
        if self.quotas and cloud.policy.quota_driver is QuotaDriver.DB:
            limits = self._limits(cloud.quotas.get(project, {}), project)
            quotas = {**cloud.quotas, project: limits}
            cloud = dataclasses.replace(cloud, quotas=quotas)
        return cloud

    def obstacles(self, cloud: Cloud) -> Iterator[Obstacle]:
        """Find what Nova would refuse, given the cloud with these applied."""
        for each in self.aggregates:
            hosts = _hosts(cloud.fleet, each)
            known = {cloud.fleet[name].service or name for name in hosts}
            if not known >= set(each.hosts):
                yield Obstacle(each.path, "one of its hosts does not exist")
            zones = {
                other.metadata.get(_ZONE_KEY)
                for name in hosts
                for other in cloud.fleet.aggregates_of(name)
            }
            if _ZONE_KEY in each.metadata and len(zones - {None}) > 1:
                yield Obstacle(
                    each.path, "one of its hosts is in another zone"
                )

    def _fleet(self, fleet: Fleet) -> Fleet:
        aggregates = {each.name: each for each in fleet.aggregates}
        zones: dict[str, dict[str, str]] = {}
        for each in self.aggregates:
            old = aggregates.pop(self.names.get(each.path, each.name), None)
            # An update only adds to the metadata.
            metadata = {**(old.metadata if old else {}), **each.metadata}
            hosts = _hosts(fleet, each)
            aggregates[each.name] = Aggregate(each.name, hosts, metadata)
            if old and _ZONE_KEY in old.metadata:
                zones |= {n: {} for n in old.hosts - hosts - zones.keys()}
            if zone := metadata.get(_ZONE_KEY):
                zones |= {name: {ZONE: zone} for name in hosts}
        moved = (
            dataclasses.replace(
                host,
                topology={k: v for k, v in host.topology.items() if k != ZONE}
                | zones[host.name],
            )
            if host.name in zones
            else host
            for host in fleet.hosts
        )
        return Fleet(moved, aggregates.values())

    def _limits(self, now: Mapping[str, int], project: str) -> dict[str, int]:
        limits = dict(now)
        for quota in self.quotas:
            own = quota.project in (None, project)
            # Only Keystone can match a name with an id.
            perhaps = uuidutils.is_uuid_like(project) and not (
                uuidutils.is_uuid_like(quota.project)
            )
            for name, limit in quota.limits.items():
                raises = limit < 0 or limit > limits.get(name, math.inf)
                if own or (perhaps and raises):
                    limits[name] = limit
        return {name: limit for name, limit in limits.items() if limit >= 0}


def _hosts(fleet: Fleet, aggregate: StackAggregate) -> frozenset[str]:
    named = set(aggregate.hosts)
    return frozenset(
        host.name
        for host in fleet.hosts
        if (host.service or host.name) in named
    )
