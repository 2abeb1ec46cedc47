"""The cluster model, and how notifications change it."""

import dataclasses
import math

from cachetools import FIFOCache

from bayplan.model.builder import CloudBuilder
from bayplan.model.cloud import Cloud
from bayplan.model.flavor import Flavor
from bayplan.model.server import ServerGroup
from bayplan.tracker.backlog import Backlog, Kind, Readings
from bayplan.tracker.hardware.claims import HardwareClaims
from bayplan.tracker.hosts import Hosts
from bayplan.tracker.notifications import (
    AggregateEvent,
    Event,
    FlavorEvent,
    GroupEvent,
    ReadHint,
    ServerEvent,
    ServiceEvent,
)
from bayplan.tracker.server_allocations import Claim
from bayplan.tracker.servers import DELETED, Servers
from bayplan.tracker.source import Observation, Service
from bayplan.tracker.topology import Labeller

CACHE_SIZE = 10_000

# Sent on behalf of a host where the scheduler has claimed room.
_ARRIVING = {
    "create.start",
    "unshelve.start",
    "resize_prep.start",
    "resize_prep.end",
    "live_migration_pre.start",
    "live_migration_pre.end",
    "rebuild_scheduled",
    "rebuild.start",
}
# Around these, allocations change in ways that the payload does not show.
_NEEDS_REREAD = {
    "create.error",
    "unshelve.error",
    "resize.error",
    "resize_confirm.end",
    "resize_revert.end",
    "live_migration_post.end",
    "live_migration_abort.end",
    "live_migration_rollback.end",
    "live_migration_rollback_dest.end",
    "rebuild.error",
    "shelve_offload.end",
    "interface_attach.end",
    "interface_detach.end",
}


class ClusterModel:
    """The tracked state of a cloud. No I/O; used under the tracker's lock."""

    def __init__(self, labeller: Labeller, backlog: Backlog) -> None:
        self.backlog = backlog
        self.readings = Readings()
        self.builder = CloudBuilder()
        self.hosts = Hosts(labeller)
        parts = self.builder, self.hosts, backlog, self.readings
        self.hardware = HardwareClaims(*parts)
        self.servers = Servers(*parts, self.hardware)
        # When the last full sync began.
        self.listed_at = 0.0
        # When the latest notification of each thing but a server was sent.
        self._sent: FIFOCache[tuple[Kind, str], float] = FIFOCache(CACHE_SIZE)
        self._unknown_hosts: FIFOCache[str, None] = FIFOCache(CACHE_SIZE)

    def snapshot(self) -> Cloud:
        if (fleet := self.hosts.fleet()) is not self.builder.fleet:
            self.builder.set_fleet(fleet)
        return self.builder.build()

    def apply(self, event: Event, sent: float) -> bool:
        """Apply an event. Return False if it is older than what is known."""
        match event:
            case ServerEvent():
                return self._apply_server(event)
            case AggregateEvent():
                return self._apply_aggregate(event, sent)
            case FlavorEvent():
                return self._apply_flavor(event, sent)
            case GroupEvent():
                return self._apply_group(event)
            case ServiceEvent():
                return self._apply_service(event, sent)
            case ReadHint():
                self.backlog.ask(event.kind, event.key)
                if event.kind == Kind.SERVERS:
                    named = (self.hosts.name(*p) for p in event.places)
                    self._reread_hosts(event.key, *named)
                return True

    def put_flavor(self, flavor: Flavor) -> None:
        if self.builder.flavors.get(flavor.name) != flavor:
            self.builder.put_flavor(flavor)

    def put_group(self, group: ServerGroup, merge: bool) -> None:
        known = self.builder.server_groups.get(group.id)
        if known and merge:
            members = known.members | group.members
            group = dataclasses.replace(group, members=members)
        if known != group:
            self.builder.put_server_group(group)

    def drop_group(self, group_id: str) -> None:
        self._sent[Kind.SERVER_GROUPS, group_id] = math.inf
        self.builder.drop_server_group(group_id)

    def put_service(self, service: Service) -> None:
        known = self.hosts.services.get(service.host)
        self.hosts.put_service(service)
        if known and service.alive and not known.alive:
            # As it starts, a host gives up the room of evacuated servers.
            for host in self.hosts.names(service.host):
                self.backlog.ask(Kind.USAGE, host, reread=True)

    def _apply_server(self, event: ServerEvent) -> bool:
        action, seen = event.action, event.seen
        key = seen.server.key
        host = self.hosts.name(seen.server.host, seen.node)
        self.hardware.ask(host)
        if action == "delete.end" or seen.server.state == DELETED:
            self.readings.outdate(Kind.SERVERS, key)
            self.servers.remove(key, host, freed=action == "delete.end")
            return True

        sender = None
        if action in _ARRIVING or action in _NEEDS_REREAD:
            sender = self.hosts.name(event.sender)
            self.hardware.ask(sender)
        if action in _NEEDS_REREAD:
            self._reread_hosts(key, host, sender)
        if key in self.servers.deleted:
            return False
        # The source host of a live migration sends an outdated payload.
        if action.startswith("live_migration_post."):
            return True
        last = self.servers.last_seen.get(key)
        if last and _is_older(seen, last):
            # Clocks may differ, so let a read settle any disagreement.
            if _placement(seen) != _placement(last):
                self.backlog.ask(Kind.SERVERS, key)
            if sender and action in _ARRIVING:
                self.backlog.ask(Kind.USAGE, sender)
            return False
        if last is None and 0 < seen.sent < self.listed_at:
            # The last sync did not find it: it may be long gone.
            self.backlog.ask(Kind.SERVERS, key)
        if host and host not in self.hosts.nodes:
            self._discover_host(host)
        self.readings.outdate(Kind.SERVERS, key)
        self._follow(event, host, sender)
        if action == "rebuild.end":
            # Its new image's properties are in no notification.
            self.backlog.ask(Kind.SERVERS, key)
        return True

    def _follow(
        self, event: ServerEvent, host: str | None, sender: str | None
    ) -> None:
        action, seen = event.action, event.seen
        resizing = action.startswith("resize_prep")
        if (
            action in _ARRIVING
            and sender in self.hosts.nodes
            and (resizing or sender != host)
        ):
            flavor = event.new_flavor or seen.server.flavor
            demand = flavor.demand(seen.server.boot_from_volume)
            claim = Claim(sender, demand.resources)
            self.servers.observe(seen, claim, action.startswith("rebuild"))
        elif action == "rebuild.end" and self._is_elsewhere(event, host):
            # An evacuation ends with the dead host still in the payload.
            moved = dataclasses.replace(seen.server, host=event.sender)
            seen = seen._replace(server=moved, node=None)
            self.servers.observe(seen, evacuating=True)
        else:
            failed = action == "rebuild.error"
            self.servers.observe(seen, evacuating=False if failed else None)

    def _is_elsewhere(self, event: ServerEvent, host: str | None) -> bool:
        sender = self.hosts.name(event.sender)
        return sender != host and sender in self.hosts.nodes

    def _apply_aggregate(self, event: AggregateEvent, sent: float) -> bool:
        key = event.aggregate.uuid or ""
        # Two changes at once can each send a payload that lacks the other.
        self.backlog.ask(Kind.AGGREGATES)
        if not (event.whole or event.deleted):
            return True
        sent = math.inf if event.deleted else sent
        if not self._is_latest(Kind.AGGREGATES, key, sent):
            return False
        aggregate = None if event.deleted else event.aggregate
        left_zone = self.hosts.set_aggregate(key, aggregate)
        # A written snapshot may know the aggregate by its name alone.
        if self.hosts.set_aggregate(event.aggregate.name, None) or left_zone:
            self.backlog.ask(Kind.SERVICES)
        return True

    def _apply_flavor(self, event: FlavorEvent, sent: float) -> bool:
        name = event.flavor.name
        if sent < self.listed_at or not (event.whole or event.deleted):
            self.backlog.ask(Kind.FLAVORS)
        if not (event.whole or event.deleted):
            return True
        if not self._is_latest(Kind.FLAVORS, name, sent):
            self.backlog.ask(Kind.FLAVORS)
            return False
        if event.deleted:
            self.builder.drop_flavor(name)
        else:
            self.put_flavor(event.flavor)
        return True

    def _apply_group(self, event: GroupEvent) -> bool:
        # Members are only ever added, so the order does not matter.
        if (Kind.SERVER_GROUPS, event.group.id) in self._sent:
            return False
        self.readings.outdate(Kind.SERVER_GROUPS, event.group.id)
        if event.deleted:
            self.drop_group(event.group.id)
        else:
            self.put_group(event.group, merge=True)
        return True

    def _apply_service(self, event: ServiceEvent, sent: float) -> bool:
        service = event.service
        if not self._is_latest(Kind.SERVICES, service.host, sent):
            self.backlog.ask(Kind.SERVICES)
            return False
        known = self.hosts.services.get(service.host)
        if event.deleted:
            self.hosts.drop_service(service.host)
            self.backlog.ask(Kind.NODES)
            return True
        if known is None:
            self.backlog.ask(Kind.NODES, reread=True)
        elif known.forced_down and not service.forced_down:
            # Nova refuses to lift the flag from a host that was evacuated
            # until the host has restarted, which is when it frees the room.
            for host in self.hosts.names(service.host):
                self.servers.release_evacuated(host)
                self.backlog.ask(Kind.USAGE, host, reread=True)
            self.backlog.ask(Kind.SERVICES)
        else:
            service = dataclasses.replace(service, alive=known.alive)
        zone = known.zone if known else None
        self.put_service(dataclasses.replace(service, zone=zone))
        return True

    def _is_latest(self, kind: Kind, key: str, sent: float) -> bool:
        """Say whether an event is its subject's latest; if so, record it."""
        if sent < (self._sent.get((kind, key)) or 0):
            return False
        self._sent[kind, key] = sent
        self.readings.outdate(kind, key)
        return True

    def _reread_hosts(self, key: str, *others: str | None) -> None:
        server = self.builder.servers.get(key)
        for host in (*others, *(server.hosts if server else ())):
            if host:
                self.backlog.ask(Kind.USAGE, host, reread=True)

    def _discover_host(self, host: str) -> None:
        """Reread the nodes for an unknown host: Nova announces no new ones."""
        if self.listed_at and host not in self._unknown_hosts:
            self._unknown_hosts[host] = None
            self.backlog.ask(Kind.NODES)


def _is_older(seen: Observation, last: Observation) -> bool:
    if seen.updated != last.updated:
        return seen.updated < last.updated
    return 0 < seen.sent < last.sent


def _placement(seen: Observation) -> tuple[object, ...]:
    server = seen.server
    return server.host, server.flavor, server.state, server.member
