"""Builds cloud snapshots from incremental changes."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import TypeVar

import numpy as np
import numpy.typing as npt

from bayplan.model import demands
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import DeploymentKey, Member
from bayplan.model.flavor import Flavor
from bayplan.model.fleet import Fleet
from bayplan.model.hardware.claim import Claim
from bayplan.model.layered_dict import Snapshots
from bayplan.model.policy import PlacementPolicy
from bayplan.model.resources import (
    INSTANCES,
    VCPU,
    VCPUS,
    Amounts,
    added,
    in_placement,
)
from bayplan.model.server import Server, ServerGroup

_Key = TypeVar("_Key")


class CloudBuilder:
    """Keeps a cloud's totals and indexes up to date as it changes.

    A change costs the same in a cloud of any size, and snapshots share what
    has not changed, since values are replaced and never altered. Read the
    attributes freely, but change them only through the methods. Not
    thread-safe.
    """

    def __init__(self, fleet: Fleet | None = None) -> None:
        self.fleet = fleet or Fleet()
        self.microversion: tuple[int, int] | None = None
        self.policy = PlacementPolicy()
        self.flavors: dict[str, Flavor] = {}
        self.servers: dict[str, Server] = {}
        self.server_groups: dict[str, ServerGroup] = {}
        self.allocations: dict[str, Mapping[str, Amounts]] = {}
        self.residents: dict[str, frozenset[str]] = {}
        # The sum of each host's allocations, in the fleet or not.
        self.totals: dict[str, Amounts] = {}
        self._members: dict[DeploymentKey, frozenset[str]] = {}
        self._charged: dict[str, Amounts] = {}
        self._claims: dict[DeploymentKey, Mapping[str, Member]] = {}
        self._used: dict[str, npt.NDArray[np.int64]] = {}
        self._built: Cloud | None = None
        self._past_servers = Snapshots(self.servers)
        self._past_allocations = Snapshots(self.allocations)
        self._past_residents = Snapshots(self.residents)
        self.hardware_claims: dict[str, Mapping[str, Claim]] = {}
        self._past_hardware_claims = Snapshots(self.hardware_claims)
        # The same, by host and then by the source that reported them.
        self._reported: dict[str, dict[str, Mapping[str, Claim]]] = {}
        # Where INSTANCES or VCPUS count: the allocations with those added, and
        # the hosts to count again.
        self._counted: dict[str, Mapping[str, Amounts]] = {}
        self._past_counted = Snapshots(self._counted)
        self._uncounted: set[str] = set()

    def build(self) -> Cloud:
        """Return a snapshot: the same one, if nothing has changed."""
        if self._built is None:
            allocations = self._past_allocations.take()
            if self.policy.counts_servers or self.fleet.pins_both_ways:
                allocations = self._with_counts()
            self._built = Cloud(
                fleet=self.fleet,
                flavors=self.flavors.copy(),
                servers=self._past_servers.take(),
                server_groups=self.server_groups.copy(),
                allocations=allocations,
                used={name: c.copy() for name, c in self._used.items()},
                residents=self._past_residents.take(),
                members=self._members.copy(),
                charged=self._charged.copy(),
                claims=self._claims.copy(),
                policy=self.policy,
                microversion=self.microversion,
                hardware_claims=self._past_hardware_claims.take(),
            )
        return self._built

    def set_fleet(self, fleet: Fleet) -> None:
        """Replace the hosts. Usage of a host that is not there is kept."""
        same_order = fleet.position == self.fleet.position
        if fleet.pins_both_ways and fleet.origin is not self.fleet.origin:
            self._uncounted.update(self.allocations)
        self.fleet, self._built = fleet, None
        if not same_order:
            self._used = {}
            for host, total in self.totals.items():
                self._add_to_columns(host, total)
            for host, consumers in self._counted.items():
                self._add_to_columns(host, _counts_in(consumers))

    def set_policy(self, policy: PlacementPolicy) -> None:
        self.policy, self._built, self._charged = policy, None, {}
        for server in self.servers.values():
            self._charge(server, 1)
        self._uncounted.update(self.allocations)

    def set_microversion(self, newest: tuple[int, int] | None) -> None:
        if newest != self.microversion:
            self.microversion, self._built = newest, None

    def put_flavor(self, flavor: Flavor) -> None:
        self.flavors[flavor.name] = flavor
        self._built = None

    def drop_flavor(self, name: str) -> None:
        self.flavors.pop(name, None)
        self._built = None

    def put_server_group(self, group: ServerGroup) -> None:
        self.server_groups[group.id] = group
        self._built = None

    def drop_server_group(self, group_id: str) -> None:
        self.server_groups.pop(group_id, None)
        self._built = None

    def put_server(self, server: Server) -> None:
        """Add or replace a server. Set its usage separately, by `allocate`."""
        self._reindex(self.servers.get(server.key), server)
        self.servers[server.key] = server
        self._past_servers.changed(server.key)

    def drop_server(self, key: str) -> None:
        self._reindex(self.servers.pop(key, None), None)
        self._past_servers.changed(key)

    def set_claim(
        self, deployment: DeploymentKey, key: str, member: Member | None
    ) -> None:
        """Record which member a claimant claims to be; None clears that."""
        claims = dict(self._claims.pop(deployment, {}))
        claims.pop(key, None)
        if member:
            claims[key] = member
        if claims:
            self._claims[deployment] = claims
        self._built = None

    def allocate(self, host: str, consumer: str, amounts: Amounts) -> None:
        """Set a consumer's allocation on a host. Empty amounts remove it."""
        consumers = dict(self.allocations.get(host, {}))
        before = consumers.pop(consumer, {})
        if before == amounts:
            return
        if amounts:
            consumers[consumer] = amounts
        self._count(host, [amounts], [before])
        self._store(host, consumers)

    def set_allocations(
        self, host: str, consumers: Mapping[str, Amounts]
    ) -> None:
        """Replace all that is allocated on a host."""
        before = self.allocations.get(host, {})
        if before != consumers:
            self._count(host, consumers.values(), before.values())
            self._store(host, dict(consumers))

    def set_hardware_claims(
        self, host: str, claims: Mapping[str, Claim], source: str = "nova"
    ) -> None:
        """Replace what one source says that a host's consumers have."""
        if self._reported.get(host, {}).get(source, {}) == claims:
            return
        sources = self._reported.setdefault(host, {})
        sources[source] = dict(claims)
        merged: dict[str, Claim] = {}
        for each in sources.values():
            for key, claim in each.items():
                merged[key] = merged.get(key, Claim()).merged(claim)
        if merged:
            self.hardware_claims[host] = merged
        else:
            del self.hardware_claims[host], self._reported[host]
        self._past_hardware_claims.changed(host)
        self._built = None

    def _store(self, host: str, consumers: Mapping[str, Amounts]) -> None:
        if consumers:
            self.allocations[host] = consumers
        else:
            del self.allocations[host], self.totals[host]
        self._past_allocations.changed(host)
        self._uncounted.add(host)
        self._built = None

    def _with_counts(self) -> Mapping[str, Mapping[str, Amounts]]:
        """Nova counts neither a migration nor an orphan among INSTANCES."""
        fleet = self.fleet
        while self._uncounted:
            host = self._uncounted.pop()
            now = dict(self.allocations.get(host, {}))
            servers = self.residents.get(host, frozenset())
            for key in (
                servers & now.keys() if self.policy.counts_servers else ()
            ):
                now[key] = {**now[key], INSTANCES: 1}
            if (
                fleet.pins_both_ways
                and host in fleet
                and fleet[host].pins_from_vcpu
            ):
                for key, amounts in now.items():
                    now[key] = added(amounts, {VCPUS: amounts.get(VCPU, 0)})
            before = _counts_in(self._counted.pop(host, {}))
            self._add_to_columns(host, added(_counts_in(now), before, -1))
            if now:
                self._counted[host] = now
            self._past_counted.changed(host)
        return self._past_counted.take()

    def _count(
        self, host: str, more: Iterable[Amounts], less: Iterable[Amounts]
    ) -> None:
        change: dict[str, int] = {}
        for sign, allocations in ((1, more), (-1, less)):
            for amounts in allocations:
                for name, amount in amounts.items():
                    change[name] = change.get(name, 0) + sign * amount
        self.totals[host] = added(self.totals.get(host, {}), change)
        self._add_to_columns(host, change)

    def _add_to_columns(self, host: str, change: Amounts) -> None:
        if (at := self.fleet.position.get(host)) is None:
            return
        for name, amount in change.items():
            if name not in self._used:
                self._used[name] = np.zeros(len(self.fleet), np.int64)
            self._used[name][at] += amount

    def _reindex(self, old: Server | None, new: Server | None) -> None:
        self._built = None
        if old and new and self._indexed(old) == self._indexed(new):
            return
        for server, sign in ((old, -1), (new, 1)):
            if server is None:
                continue
            for host in server.hosts:
                _update_index(self.residents, host, server.key, sign)
                self._past_residents.changed(host)
                self._uncounted.add(host)
            if deployment := server.deployment:
                _update_index(self._members, deployment, server.key, sign)
            self._charge(server, sign)

    def _charge(self, server: Server, sign: int) -> None:
        if project := server.project:
            charge = demands.charge_of(self.policy, server)
            if charged := added(self._charged.pop(project, {}), charge, sign):
                self._charged[project] = charged

    def _indexed(self, server: Server) -> tuple[object, ...]:
        charge = demands.charge_of(self.policy, server)
        return server.hosts, server.project, server.member, charge


def _counts_in(consumers: Mapping[str, Amounts]) -> Amounts:
    return {
        name: total
        for name in (INSTANCES, VCPUS)
        if (total := sum(each.get(name, 0) for each in consumers.values()))
    }


def _update_index(
    index: dict[_Key, frozenset[str]], under: _Key, key: str, sign: int
) -> None:
    keys = index.pop(under, frozenset())
    if keys := keys | {key} if sign > 0 else keys - {key}:
        index[under] = keys


def with_policy(cloud: Cloud, policy: PlacementPolicy) -> Cloud:
    """Return the same cloud under other options, counted again."""
    builder = CloudBuilder(cloud.fleet)
    builder.set_policy(policy)
    for server in cloud.servers.values():
        builder.put_server(server)
    for host, consumers in cloud.allocations.items():
        placed = {key: in_placement(each) for key, each in consumers.items()}
        builder.set_allocations(host, placed)
    counted = builder.build()
    return dataclasses.replace(
        cloud,
        policy=policy,
        allocations=counted.allocations,
        used=counted.used,
        charged=counted.charged,
    )
