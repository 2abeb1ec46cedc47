"""What ports need of hosts, as last read from Neutron."""

import dataclasses
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TypeVar

from cachetools import LRUCache
from oslo_log import log

from bayplan.executor.driver_api import Driver
from bayplan.model import member_ports
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment
from bayplan.model.errors import Unavailable
from bayplan.model.ledger import MemberRecords
from bayplan.model.networking import Networking, PortNeeds, PortRequest
from bayplan.model.project_resources import ProjectResources
from bayplan.model.server import Device, Server
from bayplan.model.stack import Stack
from bayplan.model.step import Action, Step
from bayplan.tracker.tracker import Tracker

LOG = log.getLogger(__name__)

_PROJECTS = 1_000
# The most ports and policies of a project, and servers of the cloud.
_REMEMBERED = 50_000
_UNREAD = Networking()

_Value = TypeVar("_Value")


class Ports:
    """Neutron notifies nobody here, so each request reads its own again.

    What was read is kept, so that a commit and a run's steps judge a plan by
    the facts that it was made with.
    """

    def __init__(
        self,
        tracker: Tracker,
        driver: Driver | None,
        listed: Networking | None,
    ) -> None:
        """`listed` is from a snapshot, for an engine with no cloud."""
        self._tracker, self._driver, self._listed = tracker, driver, listed
        self._lock = threading.Lock()
        # Each value is replaced, and never altered.
        self._projects = LRUCache[str, Networking](_PROJECTS)
        self._servers: Mapping[str, tuple[PortNeeds, ...]] = {}
        self._limits_hosts: bool | None = None

    def of(self, project: str) -> Networking:
        if self._driver is None:
            return self._listed or _UNREAD
        with self._lock:
            return dataclasses.replace(
                self._projects.get(project, _UNREAD),
                servers=self._servers,
                limits_hosts=self._limits_hosts,
            )

    def read_deployment(
        self,
        deployment: Deployment,
        records: MemberRecords,
        found: ProjectResources,
    ) -> None:
        """`found` has the ports that its members have now."""
        if deployment.absent:
            return
        groups = deployment.groups.values()
        requests = {r for g in groups for r in member_ports.requests(g)}
        requests.update(
            PortRequest(port.id)
            for server in (found.servers or {}).values()
            for port in server.ports
            if port.obstacle
        )
        ids = set(_own_ports(deployment.name, records, found))
        self._read(deployment.project, requests, ids)

    def read_stack(self, project: str, stack: Stack) -> None:
        servers = *stack.servers, *stack.patterns
        self._read(project, {r for s in servers for r in s.port_requests})

    def read_servers(
        self, servers: Collection[Server], sharing: Collection[str] = ()
    ) -> Collection[tuple[str, Device]]:
        """Return their devices, including the shares of those `sharing`."""
        assert self._driver
        owners = {server.key: server.project for server in servers}
        try:
            devices, found = self._driver.devices(
                owners, sharing, self._physical
            )
        except Unavailable:
            self._failed()
            raise
        with self._lock:
            self._limits_hosts = found.limits_hosts
            self._servers = _updated(self._servers, owners, found.servers)
        return devices

    def require(self, project: str, steps: Iterable[Step]) -> None:
        """Read for a run that an earlier engine planned."""
        known, cloud = self.of(project), self._tracker.snapshot()
        if self._driver is None or known.limits_hosts is False:
            return
        requests, servers = set[PortRequest](), list[Server]()
        for step in steps:
            if step.action is Action.CREATE and step.spec:
                requests.update(member_ports.of_step(step.spec, step))
            elif step.takes and step.key not in known.servers:
                servers += filter(None, [cloud.servers.get(step.key or "")])
        if any(
            known.networks is None or (r.port and r.port not in known.ports)
            for r in requests
        ):
            self._read(project, requests)
        try:
            if servers:
                self.read_servers(servers)
        except Unavailable as error:
            LOG.warning("Cannot read the servers' ports: %s", error)

    def everything_in(self, cloud: Cloud) -> Cloud:
        """Add every server's ports, for a snapshot or an audit."""
        if self._driver is None:
            return cloud
        owners = {key: server.project for key, server in cloud.servers.items()}
        try:
            found = self._driver.whole_networking(
                cloud.default_project, owners, self._physical
            )
        except Unavailable as error:
            LOG.warning("Cannot read the servers' ports: %s", error)
            found = Networking(limits_hosts=self._limits_hosts is not False)
        return dataclasses.replace(cloud, networking=found)

    @property
    def _physical(self) -> bool:
        return self._tracker.snapshot().fleet.has_physical_networks

    def _read(
        self,
        project: str,
        requests: Collection[PortRequest],
        ids: Collection[str] = (),
    ) -> None:
        if not (requests and self._driver):
            return
        try:
            found = self._driver.networking(
                project, requests, ids, self._physical
            )
        except Unavailable as error:
            LOG.warning("Cannot read the networks of %s: %s", project, error)
            self._failed()
            return
        ports = {*ids, *(each.port for each in requests)}
        policies = {each.qos_policy for each in requests}
        with self._lock:
            self._limits_hosts = found.limits_hosts
            known = self._projects.get(project, _UNREAD)
            if found.networks is None:
                found = dataclasses.replace(known, ports=found.ports)
            self._projects[project] = dataclasses.replace(
                found,
                ports=_updated(known.ports, ports, found.ports),
                qos_policies=_updated(
                    known.qos_policies, policies, found.qos_policies
                ),
            )

    def _failed(self) -> None:
        """Have plans warn of unread ports, unless those never matter here."""
        with self._lock:
            self._limits_hosts = self._limits_hosts is not False


def _updated(
    known: Mapping[str, _Value],
    asked: Collection[str | None],
    found: Mapping[str, _Value],
) -> Mapping[str, _Value]:
    others = [each for each in known.items() if each[0] not in asked]
    return dict(others[-_REMEMBERED:]) | dict(found)


def _own_ports(
    name: str, records: MemberRecords, found: ProjectResources
) -> Iterator[str]:
    """Yield the ids of its reserved ports, and of detached members' ports."""
    for port in found.ports or ():
        if port.id and port.owner and port.owner.deployment == name:
            yield port.id
    for kept in records.detached.values():
        yield from kept.ports
