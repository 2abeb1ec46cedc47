"""Servers, and the usage of every consumer on every host."""

import dataclasses
import itertools
from collections.abc import Collection, Mapping
from typing import Any

from cachetools import FIFOCache

from bayplan.model import sharing
from bayplan.model.builder import CloudBuilder
from bayplan.model.cloud import UNREAD
from bayplan.model.deployment import DeploymentKey, Member
from bayplan.model.fleet import HostState
from bayplan.model.hardware.claim import Claim as HardwareClaim
from bayplan.model.hardware.tree import Share, totals
from bayplan.model.resources import Amounts, added
from bayplan.model.server import Server
from bayplan.tracker.backlog import Backlog, Kind, Reading, Readings
from bayplan.tracker.hardware.claims import HardwareClaims
from bayplan.tracker.hosts import Hosts
from bayplan.tracker.server_allocations import (
    BUILDING,
    RESIZED,
    Claim,
    ServerAllocations,
)
from bayplan.tracker.source import Observation, Usage

DELETED = "deleted"
TOMBSTONES = 50_000

# A deployment's members, by Server.key. None trusts the server's metadata.
MemberIds = Mapping[str, Member | None]


class Servers:
    """Infers usage from changes to servers, until a read corrects it.

    Only a change leads to an inference, so notifications that repeat what
    was already known never undo a correction.
    """

    def __init__(
        self,
        builder: CloudBuilder,
        hosts: Hosts,
        backlog: Backlog,
        readings: Readings,
        hardware: HardwareClaims,
    ) -> None:
        self._hardware = hardware
        self._builder = builder
        self._hosts = hosts
        self._backlog = backlog
        self._readings = readings
        self.last_seen: dict[str, Observation] = {}
        self.deleted: FIFOCache[str, None] = FIFOCache(TOMBSTONES)
        self.changed_deployments: set[DeploymentKey] = set()
        # Whether only enrolled servers are members, whatever others claim.
        self.recorded_only = False
        self._member_ids: dict[DeploymentKey, MemberIds] = {}
        self._enrolled: dict[str, DeploymentKey] = {}
        self._claimants: dict[str, tuple[DeploymentKey, Member]] = {}
        # The allocations of the servers that are moving.
        self._moves: dict[str, ServerAllocations] = {}
        # The servers that take room on a second host.
        self._on_two_hosts: set[str] = set()
        # By host and consumer: what it was read to have of child providers.
        self._shares: dict[str, Mapping[str, tuple[Share, ...]]] = {}
        # The usage of each sharing provider, as last read.
        self._shared: dict[str, Amounts] = {}

    def observe(
        self,
        seen: Observation,
        inbound: Claim | None = None,
        evacuating: bool | None = None,
        verify: bool = True,
    ) -> None:
        """Apply an observation. `verify` queues a read of inferred usage."""
        key = seen.server.key
        before = self._builder.servers.get(key)
        now = self._as_enrolled(self._as_tracked(seen, before))
        if now == before:
            now = before
        reported = seen.server
        alike = (now.host, now.member) == (reported.host, reported.member)
        if alike and not now.also_on:
            # Keep one copy of a server in memory, not two.
            seen = Observation(now, *seen[1:])
        if seen != self.last_seen.get(key):
            self.last_seen[key] = seen
        if now is before and not inbound and key not in self._moves:
            return

        was = self._moves.get(key) or ServerAllocations.at_rest(before)
        start = was._replace(
            inbound=inbound or was.inbound,
            evacuating=was.evacuating if evacuating is None else evacuating,
        )
        will = start.follow(before, now, seen.task)
        if now.state == RESIZED and not will.left and seen.server.also_on:
            source = self._hosts.name(seen.server.also_on[0])
            will = will._replace(left=Claim(source, {}) if source else None)
        if will.moving:
            self._moves[key] = will
        else:
            self._moves.pop(key, None)

        old, new = was.by_host(), will.by_host()
        kept = set(now.also_on).difference(old)
        if before and before.host and self._host_retains(before, now, start):
            old.pop(before.host, None)
            new.pop(before.host, None)
            kept.add(before.host)
            self._backlog.ask(Kind.USAGE, before.host)
        also_on = tuple(sorted(kept.union(new) - {now.host}))
        if also_on != now.also_on:
            now = dataclasses.replace(now, also_on=also_on)
        self._put(before, now)
        if old != new:
            self._infer(key, old, new, verify)

    def is_known(self, seen: Observation) -> bool:
        """Say whether an idle server is observed just as it was last time."""
        key = seen.server.key
        last = self.last_seen.get(key)
        return (
            last is not None
            and key not in self._moves
            and (last.server, last.node) == (seen.server, seen.node)
        )

    def set_members(
        self, deployment: DeploymentKey, member_ids: MemberIds
    ) -> None:
        """Set a deployment's members, including servers not yet seen."""
        former = self._member_ids.pop(deployment, {})
        if member_ids:
            self._member_ids[deployment] = dict(member_ids)
        for key in {key for key, _ in former.items() ^ member_ids.items()}:
            if key in member_ids:
                self._enrolled[key] = deployment
            elif self._enrolled.get(key) == deployment:
                del self._enrolled[key]
            self._update_member(key)

    def require_member_records(self) -> None:
        self.recorded_only = True
        for key, seen in self.last_seen.items():
            if seen.server.member:
                self._update_member(key)

    def _update_member(self, key: str) -> None:
        if server := self._builder.servers.get(key):
            claimed = self.last_seen[key].server.member
            reported = dataclasses.replace(server, member=claimed)
            self._put(server, self._as_enrolled(reported))

    def _as_enrolled(self, reported: Server) -> Server:
        """Give a server its member id on record, or note it as a claimant."""
        key, member = reported.key, reported.member
        if deployment := self._enrolled.get(key):
            own = member if reported.deployment == deployment else None
            member = self._member_ids[deployment][key] or own
        elif self.recorded_only:
            member = None
        self._note_claim(key, None if member else reported)
        if member == reported.member:
            return reported
        return dataclasses.replace(reported, member=member)

    def _note_claim(self, key: str, reported: Server | None) -> None:
        claim = None
        if reported and reported.member and reported.deployment:
            claim = reported.deployment, reported.member
        if claim == self._claimants.get(key):
            return
        if former := self._claimants.pop(key, None):
            self._builder.set_claim(former[0], key, None)
            self.changed_deployments.add(former[0])
        if claim:
            self._claimants[key] = claim
            self._builder.set_claim(claim[0], key, claim[1])
            self.changed_deployments.add(claim[0])

    def remove(
        self, key: str, also_from: str | None = None, freed: bool = True
    ) -> None:
        """Remove a server. `freed` says if Nova has freed its room already."""
        # A move holds room under an id that no notification gives.
        at_rest = key in self.deleted or self._is_at_rest(key)
        self.deleted[key] = None
        self.last_seen.pop(key, None)
        self._moves.pop(key, None)
        self._on_two_hosts.discard(key)
        self._note_claim(key, None)
        hosts = {also_from} if also_from else set()
        if server := self._builder.servers.get(key):
            hosts.update(server.hosts)
            self._builder.drop_server(key)
            self._hardware.follow(server, None)
            if server.deployment:
                self.changed_deployments.add(server.deployment)
        for host in hosts:
            self._allocate(host, key, {})
            if at_rest:
                self._backlog.await_leaving(host, key)
            if freed or not at_rest:
                self._backlog.ask(Kind.USAGE, host, reread=not at_rest)

    def _is_at_rest(self, key: str) -> bool:
        server = self._builder.servers.get(key)
        return (
            server is not None
            and server.state not in (BUILDING, RESIZED)
            and key not in self._moves
            and key not in self._on_two_hosts
        )

    def release_evacuated(self, host: str) -> None:
        """Free what a restarted host held for servers that have left it."""
        for key in self._builder.residents.get(host, ()):
            server = self._builder.servers[key]
            if server.host != host and key not in self._moves:
                self._allocate(host, key, {})
                self._set_secondary(server, host, present=False)

    def secondary_hosts(self) -> set[str]:
        """Return the hosts where a server takes room without being there."""
        servers = self._builder.servers
        return {h for key in self._on_two_hosts for h in servers[key].also_on}

    def usage(self, host: str) -> Amounts:
        return self._builder.totals.get(host, {})

    def pad_usage(self, host: str, total: Amounts) -> None:
        """Pad a host's usage up to a total, until its consumers are read."""
        self._builder.allocate(host, UNREAD, {})
        short = added(total, self.usage(host), -1)
        missing = {name: n for name, n in short.items() if n > 0}
        self._builder.allocate(host, UNREAD, missing)

    def set_shared(self, read: Mapping[str, Amounts]) -> None:
        """Given sharing providers' usage, allocate what no host includes."""
        if not (read or self._shared):
            return
        totals, fleet = self._shared | dict(read), self._hosts.fleet()
        rest: dict[str, dict[str, int]] = {name: {} for name in totals}
        for name, providers, known in sharing.on_hosts(fleet, self.usage):
            used = sum(totals.get(p, {}).get(name, 0) for p in providers)
            if used > known:
                rest.setdefault(providers[0], {})[name] = used - known
        for provider, amounts in rest.items():
            self._builder.allocate(provider, UNREAD, amounts)
        self._shared = {p: totals.get(p, {}) for p in fleet.sharing_providers}

    def set_usage(self, host: str, usage: Usage, reading: Reading) -> None:
        """Apply Placement's allocations, except those changed meanwhile."""
        read, shares = usage.consumers, dict(usage.providers)
        if not reading.outdated(Kind.USAGE, host):
            self._backlog.note_consumers(host, read)
        self._readings.outdate(Kind.USAGE, host, by=reading)
        before = self._builder.allocations.get(host, {})
        consumers = dict(read)
        residents = self._builder.residents.get(host, ())
        for key in {*before, *read, *residents}:
            if reading.outdated(Kind.USAGE, host, key):
                consumers.pop(key, None)
                if key in before:
                    consumers[key] = before[key]
                shares[key] = self._shares.get(host, {}).get(key, ())
            elif server := self._builder.servers.get(key):
                if server.host != host:
                    self._check_secondary(server, host, key in read, before)
                elif key in before and key not in read:
                    self._check_departure(key)
        self._builder.set_allocations(host, consumers)
        self.set_shares(host, shares)
        if usage.shared:
            self.set_shared(usage.shared)

    def shares(self, host: str) -> tuple[Share, ...]:
        """Return what has been read of the usage of a host's providers."""
        return totals(itertools.chain(*self._shares.get(host, {}).values()))

    def set_shares(
        self, host: str, shares: Mapping[str, tuple[Share, ...]]
    ) -> None:
        shares = {key: each for key, each in shares.items() if each}
        if self._shares.pop(host, None) or shares:
            claims = {k: HardwareClaim(providers=s) for k, s in shares.items()}
            self._builder.set_hardware_claims(host, claims, "placement")
        if shares:
            self._shares[host] = shares

    def _check_secondary(
        self, server: Server, host: str, present: bool, before: Collection[str]
    ) -> None:
        move = self._moves.get(server.key)
        if move and move.left and move.left.host == host:
            # Placement has this room under the migration's id.
            return
        if present or server.key in before:
            self._set_secondary(server, host, present)
        if move and move.inbound and move.inbound.host == host and not present:
            rest = ServerAllocations(move.own, None, move.left)
            self._moves[server.key] = rest

    def _check_departure(self, key: str) -> None:
        # Unless it is known to be moving, a notification has gone missing.
        if key not in self._moves:
            self._backlog.ask(Kind.SERVERS, key)

    def _set_secondary(self, server: Server, host: str, present: bool) -> None:
        hosts = set(server.also_on) - {host} | ({host} if present else set())
        also_on = tuple(sorted(hosts))
        self._put(server, dataclasses.replace(server, also_on=also_on))

    def _as_tracked(self, seen: Observation, before: Server | None) -> Server:
        """Resolve the host's name, and keep what the observation lacks."""
        server = seen.server
        host = self._hosts.name(server.host, seen.node)
        also_on = before.also_on if before else ()
        if server.also_on:
            named = filter(None, map(self._hosts.name, server.also_on))
            also_on = tuple(sorted({*also_on, *named}))
        facts: dict[str, Any] = {"host": host, "also_on": also_on}
        if before:
            facts["applied"] = server.applied or before.applied
            facts["image"] = server.image or before.image
            if seen.notified:
                facts["pinned_zone"] = before.pinned_zone
                facts["devices"] = before.devices
        if all(getattr(server, name) == facts[name] for name in facts):
            return server
        return dataclasses.replace(server, **facts)

    def _host_retains(
        self, before: Server, now: Server, move: ServerAllocations
    ) -> bool:
        """Say whether the old host keeps the allocation until it restarts."""
        if now.host in (None, before.host):
            return False
        service = self._hosts.service_of(before.host)
        down = service is not None and service.state == HostState.DOWN
        return move.evacuating or down

    def _infer(
        self,
        key: str,
        old: Mapping[str, Amounts],
        new: Mapping[str, Amounts],
        verify: bool,
    ) -> None:
        for host in old.keys() | new.keys():
            if old.get(host) != new.get(host):
                amounts = new.get(host, {})
                if host not in old:
                    # A read may have seen the real allocation already.
                    read = self._builder.allocations.get(host, {})
                    amounts = read.get(key, amounts)
                self._allocate(host, key, amounts, outdate=verify)
            if verify:
                freeing = host in old and old[host] != new.get(host)
                self._backlog.ask(Kind.USAGE, host, reread=freeing)

    def _allocate(
        self, host: str, key: str, amounts: Amounts, outdate: bool = True
    ) -> None:
        self._builder.allocate(host, key, amounts)
        if not amounts and key in self._shares.get(host, ()):
            self.set_shares(host, {**self._shares[host], key: ()})
        if outdate:
            self._readings.outdate(Kind.USAGE, host)
            self._readings.outdate(Kind.USAGE, host, key)

    def _put(self, before: Server | None, now: Server) -> None:
        if now != before:
            self._builder.put_server(now)
            self._hardware.follow(before, now)
            if now.also_on:
                self._on_two_hosts.add(now.key)
            else:
                self._on_two_hosts.discard(now.key)
            for server in (before, now):
                if server and server.deployment:
                    self.changed_deployments.add(server.deployment)
            # A claimant fills a held slot only once it has a host.
            if claim := self._claimants.get(now.key):
                self.changed_deployments.add(claim[0])
