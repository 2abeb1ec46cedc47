"""Merges a read into the cluster model, without undoing newer changes."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping

from bayplan.model.flavor import Flavor
from bayplan.model.fleet import Aggregate
from bayplan.model.resources import Amounts
from bayplan.model.server import ServerGroup
from bayplan.tracker.backlog import Kind, Reading
from bayplan.tracker.cluster_model import ClusterModel
from bayplan.tracker.hosts import aggregate_key
from bayplan.tracker.servers import DELETED
from bayplan.tracker.source import Node, Observation, Service


class Merge:
    """Applies the results of one read. Used under the tracker's lock."""

    def __init__(self, model: ClusterModel, reading: Reading) -> None:
        self._model = model
        self._reading = reading

    def services(self, services: Iterable[Service]) -> None:
        if not self._is_latest(Kind.SERVICES):
            return
        hosts = self._model.hosts
        read = {service.host: service for service in services}
        for host in read.keys() | hosts.services.keys():
            if self._reading.outdated(Kind.SERVICES, host):
                continue
            service, known = read.get(host), hosts.services.get(host)
            if service and (service.reachable or not known):
                self._model.put_service(service)
            elif known and (service or hosts.names(host)):
                hosts.put_service(dataclasses.replace(known, reachable=False))
            else:
                hosts.drop_service(host)

    def aggregates(self, aggregates: Iterable[Aggregate]) -> None:
        if not self._is_latest(Kind.AGGREGATES):
            return
        hosts = self._model.hosts
        read = {aggregate_key(a): a for a in aggregates}
        for key in read.keys() | hosts.aggregates.keys():
            if self._reading.outdated(Kind.AGGREGATES, key):
                continue
            if hosts.set_aggregate(key, read.get(key)):
                self._model.backlog.ask(Kind.SERVICES)

    def flavors(self, flavors: Iterable[Flavor]) -> None:
        if not self._is_latest(Kind.FLAVORS):
            return
        builder = self._model.builder
        read = {flavor.name: flavor for flavor in flavors}
        for name in read.keys() | builder.flavors.keys():
            if self._reading.outdated(Kind.FLAVORS, name):
                continue
            if name in read:
                self._model.put_flavor(read[name])
            else:
                builder.drop_flavor(name)

    def server_groups(self, read: Mapping[str, ServerGroup | None]) -> None:
        """Merge groups by id; None for one that is certainly gone."""
        if not self._is_latest(Kind.SERVER_GROUPS):
            return
        known = self._model.builder.server_groups
        for key, group in read.items():
            outdated = self._reading.outdated(Kind.SERVER_GROUPS, key)
            if group is None:
                self._model.drop_group(key)
            elif key in known or not outdated:
                self._model.put_group(group, merge=outdated)

    def server(self, key: str, seen: Observation | None, verify: bool) -> bool:
        """Merge a server, or its absence. Say whether that was a change."""
        model, servers = self._model, self._model.servers
        before = model.builder.servers.get(key)
        model.readings.outdate(Kind.SERVERS, key, by=self._reading)
        if seen is None or seen.server.state == DELETED:
            servers.remove(key)
            return before is not None
        if not self._reading.outdated(Kind.SERVERS, key):
            servers.deleted.pop(key, None)
            servers.observe(seen, evacuating=False, verify=verify)
            return model.builder.servers[key] is not before
        if last := servers.last_seen.get(key):
            if seen.updated <= last.updated:
                zone, image = seen.server.pinned_zone, seen.server.image
                server = dataclasses.replace(
                    last.server, pinned_zone=zone, image=image
                )
                seen = last._replace(server=server, notified=False)
            servers.observe(seen)
        return False

    def nodes(self, nodes: Collection[Node]) -> Mapping[str, Node] | None:
        """Replace the nodes. Return the old ones, or None for a stale read."""
        if not self._is_latest(Kind.NODES):
            return None
        model = self._model
        before = model.hosts.nodes
        model.hosts.set_nodes(nodes)
        after = model.hosts.nodes
        if names := before.keys() ^ after.keys():
            self._rename([before.get(name) or after[name] for name in names])
            for name in before.keys() - after.keys():
                model.builder.set_allocations(name, {})
                model.servers.set_shares(name, {})
                model.hosts.set_hardware(name, None)
                model.hardware.replace(name, {})
            model.hardware.ask(*(after.keys() - before.keys()))
        return before

    def totals(self, before: Mapping[str, Node]) -> int:
        """Queue reads of hosts whose usage may be wrong. Count the drifted."""
        servers, backlog = self._model.servers, self._model.backlog
        secondary, drifted = servers.secondary_hosts(), 0
        for name, node in self._model.hosts.nodes.items():
            known = before.get(name)
            outdated = known and self._reading.outdated(Kind.USAGE, name)
            if node.used is None:
                if not known:
                    # Until it is read, a host is full rather than empty.
                    own = node.host.own_capacity
                    full = {n: own(n) for n in node.host.inventories}
                    servers.pad_usage(name, full)
            elif node.used != _in_tree(node, servers.usage(name)):
                if not outdated:
                    servers.pad_usage(name, node.used)
                    expected = not known or backlog.has(Kind.USAGE, name)
                    drifted += not expected
            elif (
                name not in secondary
                and (not known or known.generation == node.generation)
                and node.providers == servers.shares(name)
            ):
                continue
            backlog.ask(Kind.USAGE, name)
        nodes = self._model.hosts.nodes.values()
        servers.set_shared({p: u for n in nodes for p, u in n.shared.items()})
        return drifted

    def _rename(self, changed: Collection[Node]) -> None:
        """Resolve servers' host names again, after nodes have come or gone."""
        services = {node.service for node in changed}
        nodes = {node.host.node or node.host.name for node in changed}
        servers = self._model.servers
        for seen in list(servers.last_seen.values()):
            server = seen.server
            if server.host in services or seen.node in nodes or server.also_on:
                servers.observe(seen, verify=False)

    def _is_latest(self, kind: Kind) -> bool:
        self._model.readings.outdate(kind, by=self._reading)
        return not self._reading.outdated(kind)


def _in_tree(node: Node, usage: Amounts) -> Amounts:
    """Leave out what a host's servers have of its sharing providers."""
    if shared := node.host.only_shared:
        return {name: n for name, n in usage.items() if name not in shared}
    return usage
