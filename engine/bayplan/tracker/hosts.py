"""Compute nodes, services and aggregates, and the fleet that they make."""

import dataclasses
import logging
from collections.abc import Collection, Iterable, Mapping

from bayplan.model.fleet import Aggregate, Fleet, Host
from bayplan.model.hardware.host import Hardware
from bayplan.tracker.source import Node, Service
from bayplan.tracker.topology import ZONE_KEY, Conflict, Labeller
from bayplan.tracker.topology_file import Labels

LOG = logging.getLogger(__name__)


def aggregate_key(aggregate: Aggregate) -> str:
    return aggregate.uuid or aggregate.name


class Hosts:
    """The tracked hosts. Change the attributes only through the methods."""

    def __init__(self, labeller: Labeller) -> None:
        # By Host.name, by service host, and by aggregate_key.
        self.nodes: dict[str, Node] = {}
        self.services: dict[str, Service] = {}
        self.aggregates: dict[str, Aggregate] = {}
        self.conflicts: list[Conflict] = []
        self._labeller = labeller
        self._of_service: dict[str, list[str]] = {}
        self._of_node: dict[str, str] = {}
        # What was read apart from the nodes.
        self._hardware: dict[str, Hardware] = {}
        # Kept between fleets, since most changes concern few hosts.
        self._labelled: dict[str, tuple[Host, list[Conflict]]] = {}
        # The aggregates alone, with their hosts by Host.name.
        self._memberships: Fleet | None = None
        self._fleet = Fleet()
        self._changed = False
        self._state_changes: dict[str, Service] = {}

    def name(self, service: str | None, node: str | None = None) -> str | None:
        """Return the Host.name for a service host and node, if it is known."""
        if service is None:
            return None
        names = self._of_service.get(service, ())
        if len(names) == 1:
            return names[0]
        if node in self._of_node:
            return self._of_node[node]
        return node if names else service

    def names(self, service: str) -> Collection[str]:
        return self._of_service.get(service, ())

    def service_of(self, host: str | None) -> Service | None:
        node = self.nodes.get(host or "")
        return self.services.get(node.service) if node else None

    def hardware(self, name: str) -> Hardware | None:
        node = self.nodes.get(name)
        return self._hardware.get(name, node.host.hardware) if node else None

    def set_hardware(self, name: str, hardware: Hardware | None) -> None:
        if hardware != self._hardware.get(name):
            self._hardware.pop(name, None)
            if hardware:
                self._hardware[name] = hardware
            self._changed = True
            self._labelled.pop(name, None)

    def set_nodes(self, nodes: Iterable[Node]) -> None:
        before = self.nodes
        self.nodes = {node.host.name: node for node in nodes}
        altered = [
            name
            for name in before.keys() | self.nodes.keys()
            if not _alike(before.get(name), self.nodes.get(name))
        ]
        if not altered:
            return
        for name in altered:
            self._labelled.pop(name, None)
        self._changed, self._memberships = True, None
        self._of_service, self._of_node = {}, {}
        for name, node in self.nodes.items():
            self._of_service.setdefault(node.service, []).append(name)
            self._of_node[node.host.node or name] = name

    def put_service(self, service: Service) -> None:
        known = self.services.get(service.host)
        self.services[service.host] = service
        if not known or known.zone != service.zone:
            self._relabel([service.host])
        elif (known.state, known.silent) != (service.state, service.silent):
            for name in self.names(service.host):
                self._state_changes[name] = service

    def drop_service(self, host: str) -> None:
        if self.services.pop(host, None):
            self._relabel([host])

    def set_aggregate(self, key: str, aggregate: Aggregate | None) -> bool:
        """Replace or drop an aggregate. Say whether a host left its zone."""
        before = self.aggregates.pop(key, None)
        if aggregate:
            self.aggregates[key] = aggregate
        if before != aggregate:
            self._memberships = None
            self._relabel(_affected(before, aggregate))
        left_zone = _zoned(before) - _zoned(aggregate)
        for host in left_zone & self.services.keys():
            # Only Nova knows the name of its default zone.
            service = self.services[host]
            self.put_service(dataclasses.replace(service, zone=None))
        return bool(left_zone)

    def set_listed_labels(self, listed: Mapping[str, Labels]) -> None:
        if listed != self._labeller.listed:
            self._labeller.listed = listed
            self._changed, self._labelled = True, {}

    def fleet(self) -> Fleet:
        """Return the fleet: the same one, unless it really has changed."""
        states, self._state_changes = self._state_changes, {}
        for name in states:
            self._labelled.pop(name, None)
        if self._changed:
            self._changed = False
            fleet, last = self._build(), self._fleet
            same_hosts = fleet.hosts == last.hosts
            if not (same_hosts and fleet.aggregates == last.aggregates):
                self._fleet = fleet
        elif any(
            (self._fleet[n].state, self._fleet[n].silent)
            != (s.state, s.silent)
            for n, s in states.items()
        ):
            # The commonest change. It keeps the fleet's cached indexes.
            self._fleet = self._fleet.with_states(
                {name: each.state for name, each in states.items()},
                {name for name, each in states.items() if each.silent},
            )
        return self._fleet

    def _relabel(self, services: Iterable[str]) -> None:
        self._changed = True
        for service in services:
            for name in self.names(service):
                self._labelled.pop(name, None)

    def _build(self) -> Fleet:
        if (memberships := self._memberships) is None:
            aggregates = map(self._by_name, self.aggregates.values())
            memberships = self._memberships = Fleet((), aggregates)
        for name in self.nodes.keys() - self._labelled.keys():
            node = self.nodes[name]
            known = self.services.get(node.service)
            service = known or Service(node.service, reachable=False)
            labels, clashes = self._labeller.label(
                node.host, memberships.aggregates_of(name), service.zone
            )
            host = dataclasses.replace(
                node.host,
                topology=labels,
                state=service.state,
                silent=service.silent,
                hardware=self.hardware(name),
            )
            self._labelled[name] = host, clashes
        hosts = [host for host, _ in self._labelled.values()]
        conflicts = [c for _, found in self._labelled.values() for c in found]
        for conflict in set(conflicts).difference(self.conflicts):
            LOG.warning("Conflicting labels: %s", conflict)
        self.conflicts = sorted(conflicts, key=str)
        return Fleet(hosts, memberships.aggregates)

    def _by_name(self, aggregate: Aggregate) -> Aggregate:
        names = frozenset[str]().union(*map(self.names, aggregate.hosts))
        if names == aggregate.hosts:
            return aggregate
        return dataclasses.replace(aggregate, hosts=names)


def _alike(one: Node | None, other: Node | None) -> bool:
    if one is None or other is None:
        return False
    return one.service == other.service and one.host == other.host


def _affected(old: Aggregate | None, new: Aggregate | None) -> frozenset[str]:
    """Return the hosts whose labels a change to an aggregate may change."""
    if old and new and (old.name, old.metadata) == (new.name, new.metadata):
        return old.hosts ^ new.hosts
    return frozenset().union(*(a.hosts for a in (old, new) if a))


def _zoned(aggregate: Aggregate | None) -> frozenset[str]:
    if aggregate and aggregate.metadata.get(ZONE_KEY):
        return aggregate.hosts
    return frozenset()
