"""What is known of the cloud, and how notifications change it."""

import dataclasses
import math

from bayplan.model.builder import CloudBuilder
from bayplan.model.cloud import Cloud
from bayplan.model.flavor import Flavor
from bayplan.model.server import ServerGroup
from bayplan.tracker.backlog import Backlog, Kind, Readings
from bayplan.tracker.footprint import Claim
from bayplan.tracker.hosts import Hosts
from bayplan.tracker.notifications import (
    AggregateNews,
    FlavorNews,
    GroupNews,
    News,
    Prompt,
    ServerNews,
    ServiceNews,
)
from bayplan.tracker.recent import Recent
from bayplan.tracker.servers import DELETED, Servers
from bayplan.tracker.source import Service, Sighting
from bayplan.tracker.topology import Labeller

REMEMBERED = 10_000

# Sent on behalf of a host where the scheduler has claimed room.
_ARRIVING = frozenset(
    [
        "create.start",
        "unshelve.start",
        "resize_prep.start",
        "resize_prep.end",
        "live_migration_pre.start",
        "live_migration_pre.end",
        "rebuild_scheduled",
        "rebuild.start",
    ]
)
# Around these, allocations change in ways that the payload does not show.
_UNSETTLING = frozenset(
    [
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
    ]
)


class Picture:
    """Does no I/O, and is used under the tracker's lock."""

    def __init__(self, labeller: Labeller, backlog: Backlog) -> None:
        self.backlog = backlog
        self.readings = Readings()
        self.builder = CloudBuilder()
        self.hosts = Hosts(labeller)
        self.servers = Servers(
            self.builder, self.hosts, backlog, self.readings
        )
        # When the last full sync began.
        self.listed_at = 0.0
        # When the latest news of each thing, other than a server, was sent.
        self._sent: Recent[tuple[Kind, str], float] = Recent(REMEMBERED)
        self._strangers: Recent[str, None] = Recent(REMEMBERED)

    def snapshot(self) -> Cloud:
        if (fleet := self.hosts.fleet()) is not self.builder.fleet:
            self.builder.set_fleet(fleet)
        return self.builder.build()

    def hear(self, news: News, sent: float) -> bool:
        """Apply news. Return False if it was older than what is known."""
        match news:
            case ServerNews():
                return self._hear_of_server(news)
            case AggregateNews():
                return self._hear_of_aggregate(news, sent)
            case FlavorNews():
                return self._hear_of_flavor(news, sent)
            case GroupNews():
                return self._hear_of_group(news)
            case ServiceNews():
                return self._hear_of_service(news, sent)
            case Prompt():
                self.backlog.ask(news.kind, news.key)
                if news.kind == Kind.SERVERS:
                    named = (self.hosts.name(*p) for p in news.places)
                    self._reread_hosts(news.key, *named)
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
        self._sent.put((Kind.SERVER_GROUPS, group_id), math.inf)
        self.builder.drop_server_group(group_id)

    def put_service(self, service: Service) -> None:
        known = self.hosts.services.get(service.host)
        self.hosts.put_service(service)
        if known and service.alive and not known.alive:
            # As it starts, a host gives up the room of evacuated servers.
            for host in self.hosts.names(service.host):
                self.backlog.ask(Kind.USAGE, host, echo=True)

    def _hear_of_server(self, news: ServerNews) -> bool:
        action, seen = news.action, news.seen
        key = seen.server.key
        host = self.hosts.name(seen.server.host, seen.node)
        if action == "delete.end" or seen.server.state == DELETED:
            self.readings.outdate(Kind.SERVERS, key)
            self.servers.remove(key, host, freed=action == "delete.end")
            return True

        sender = None
        if action in _ARRIVING or action in _UNSETTLING:
            sender = self.hosts.name(news.sender)
        if action in _UNSETTLING:
            self._reread_hosts(key, host, sender)
        if key in self.servers.deleted:
            return False
        # The source of a live migration speaks from an outdated copy.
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
            self._look_for(host)
        self.readings.outdate(Kind.SERVERS, key)
        self._follow(news, host, sender)
        return True

    def _follow(
        self, news: ServerNews, host: str | None, sender: str | None
    ) -> None:
        action, seen = news.action, news.seen
        resizing = action.startswith("resize_prep")
        if (
            action in _ARRIVING
            and sender in self.hosts.nodes
            and (resizing or sender != host)
        ):
            flavor = news.new_flavor or seen.server.flavor
            demand = flavor.demand(seen.server.boot_from_volume)
            claim = Claim(sender, demand.resources)
            self.servers.observe(seen, claim, action.startswith("rebuild"))
        elif action == "rebuild.end" and self._is_elsewhere(news, host):
            # An evacuation ends with the dead host still in the payload.
            moved = dataclasses.replace(seen.server, host=news.sender)
            seen = seen._replace(server=moved, node=None)
            self.servers.observe(seen, evacuating=True)
        else:
            failed = action == "rebuild.error"
            self.servers.observe(seen, evacuating=False if failed else None)

    def _is_elsewhere(self, news: ServerNews, host: str | None) -> bool:
        sender = self.hosts.name(news.sender)
        return sender != host and sender in self.hosts.nodes

    def _hear_of_aggregate(self, news: AggregateNews, sent: float) -> bool:
        key = news.aggregate.uuid or ""
        # Two changes at once can each send a payload that lacks the other.
        self.backlog.ask(Kind.AGGREGATES)
        if not (news.whole or news.deleted):
            return True
        sent = math.inf if news.deleted else sent
        if not self._is_latest(Kind.AGGREGATES, key, sent):
            return False
        aggregate = None if news.deleted else news.aggregate
        left_zone = self.hosts.set_aggregate(key, aggregate)
        # A written snapshot may know the aggregate by its name alone.
        if self.hosts.set_aggregate(news.aggregate.name, None) or left_zone:
            self.backlog.ask(Kind.SERVICES)
        return True

    def _hear_of_flavor(self, news: FlavorNews, sent: float) -> bool:
        name = news.flavor.name
        if sent < self.listed_at or not (news.whole or news.deleted):
            self.backlog.ask(Kind.FLAVORS)
        if not (news.whole or news.deleted):
            return True
        if not self._is_latest(Kind.FLAVORS, name, sent):
            self.backlog.ask(Kind.FLAVORS)
            return False
        if news.deleted:
            self.builder.drop_flavor(name)
        else:
            self.put_flavor(news.flavor)
        return True

    def _hear_of_group(self, news: GroupNews) -> bool:
        # Members are only ever added, so the order does not matter.
        if (Kind.SERVER_GROUPS, news.group.id) in self._sent:
            return False
        self.readings.outdate(Kind.SERVER_GROUPS, news.group.id)
        if news.deleted:
            self.drop_group(news.group.id)
        else:
            self.put_group(news.group, merge=True)
        return True

    def _hear_of_service(self, news: ServiceNews, sent: float) -> bool:
        service = news.service
        if not self._is_latest(Kind.SERVICES, service.host, sent):
            self.backlog.ask(Kind.SERVICES)
            return False
        known = self.hosts.services.get(service.host)
        if news.deleted:
            self.hosts.drop_service(service.host)
            self.backlog.ask(Kind.NODES)
            return True
        if known is None:
            self.backlog.ask(Kind.NODES, echo=True)
        elif known.forced_down and not service.forced_down:
            # Nova refuses to lift the flag from a host that was evacuated
            # until the host has restarted, which is when it frees the room.
            for host in self.hosts.names(service.host):
                self.servers.release_evacuated(host)
                self.backlog.ask(Kind.USAGE, host, echo=True)
            self.backlog.ask(Kind.SERVICES)
        else:
            service = dataclasses.replace(service, alive=known.alive)
        zone = known.zone if known else None
        self.put_service(dataclasses.replace(service, zone=zone))
        return True

    def _is_latest(self, kind: Kind, key: str, sent: float) -> bool:
        """Say whether news is the latest of its subject, and note it if so."""
        if sent < (self._sent.get((kind, key)) or 0):
            return False
        self._sent.put((kind, key), sent)
        self.readings.outdate(kind, key)
        return True

    def _reread_hosts(self, key: str, *others: str | None) -> None:
        server = self.builder.servers.get(key)
        for host in (*others, *(server.hosts if server else ())):
            if host:
                self.backlog.ask(Kind.USAGE, host, echo=True)

    def _look_for(self, host: str) -> None:
        """Nova does not announce new nodes, but may put a server on one."""
        if self.listed_at and host not in self._strangers:
            self._strangers.put(host, None)
            self.backlog.ask(Kind.NODES)


def _is_older(seen: Sighting, last: Sighting) -> bool:
    if seen.updated != last.updated:
        return seen.updated < last.updated
    return 0 < seen.sent < last.sent


def _placement(seen: Sighting) -> tuple[object, ...]:
    server = seen.server
    return server.host, server.flavor, server.state, server.member
