"""Reads what no notification reports: networks, volumes and attachments."""

import dataclasses
import functools
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from bayplan.executor.driver_api import Driver
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import IMAGE_KEY, Deployment, DeploymentKey
from bayplan.model.errors import Unavailable
from bayplan.model.project_resources import ProjectResources, ServerDetails
from bayplan.planner.formatting import listed
from bayplan.service.state import member_identity
from bayplan.service.state.region import Region
from bayplan.tracker.tracker import Tracker

_REMEMBERED = 50_000


class ResourceReading(NamedTuple):
    project_resources: ProjectResources = ProjectResources()
    # As in a Cloud.
    rebuilt: frozenset[str] = frozenset()
    resized_by_hand: frozenset[str] = frozenset()
    # Whether Bayplan's user has no role in the project, and read nothing.
    blind: bool = False


class ResourceReader:
    """Each method raises Unavailable if an API does not answer."""

    def __init__(
        self, region: Region, tracker: Tracker, driver: Driver
    ) -> None:
        self._region, self._tracker = region, tracker
        self._driver = driver
        # Cached, or a renamed image would cost one request per server in every
        # plan.
        self._was_rebuilt = functools.lru_cache(_REMEMBERED)(
            lambda project, key, _: driver.was_rebuilt(project, key)
        )

    def identify(self, key: DeploymentKey) -> None:
        member_identity.identify(
            self._region, self._tracker, self._driver, key
        )

    def account_for(self, key: DeploymentKey) -> None:
        """Raise for a server in a down cell, which must not be made twice."""
        record = self._region.snapshot().deployments.get(key)
        if not (record and self._unlisted(record.servers)):
            return
        self._tracker.reread(self._unlisted(record.servers))
        if unlisted := self._unlisted(record.servers):
            raise Unavailable(
                f"Nova cannot say what has become of {listed(unlisted)} of "
                f"{key.name}; a cell may be down"
            )

    def read(
        self, deployment: Deployment, erasing: bool = False
    ) -> ResourceReading:
        """`erasing` is for a request that deletes persistent disks."""
        with member_identity.if_allowed():
            if resources := self._project_resources(deployment, erasing):
                details = self._details(deployment)
                roots = self._root_volumes(deployment.key)
                found = dataclasses.replace(
                    resources, servers=details, root_volumes=roots
                )
                rebuilt = self._rebuilt(deployment.project, details)
                resized = self._resized_by_hand(deployment.key, details)
                return ResourceReading(
                    found, frozenset(rebuilt), frozenset(resized)
                )
        return ResourceReading(blind=True)

    def _unlisted(self, keys: Collection[str]) -> list[str]:
        there = self._tracker.snapshot().servers
        gone = self._tracker.saw_deletion_of
        return sorted(k for k in keys if k not in there and not gone(k))

    def _project_resources(
        self, deployment: Deployment, erasing: bool
    ) -> ProjectResources | None:
        ledger = self._region.snapshot().ledger
        recorded = ledger.deployments.get(deployment.key)
        groups = [
            *deployment.groups.values(),
            *(recorded.groups.values() if recorded else ()),
        ]
        had = ledger.member_records(deployment.key).member_resources.values()
        addresses = (
            any(g.reserving for g in groups)
            or any(b.ports for b in had)
            # A failed step's port is on no record, if its rollback failed too.
            or deployment.absent
        )
        storage = (
            any(g.disk for g in groups)
            or any(b.volume for b in had)
            or (erasing and deployment.absent)
        )
        wanted = () if deployment.absent else deployment.groups.values()
        volumes = (b.volume for b in had if b.volume and not b.volume.copy)
        disks = {volume.id: volume.owner for volume in volumes if volume.id}
        found = self._driver.project_resources(
            deployment.project, wanted, addresses, storage, disks
        )
        if found and found.ports:
            member_identity.identify_ports(
                self._region,
                self._tracker.snapshot(),
                deployment.key,
                found.ports,
            )
        return found

    def _details(self, deployment: Deployment) -> Mapping[str, ServerDetails]:
        cloud = self._tracker.snapshot()
        keys = cloud.members.get(deployment.key, frozenset()).union(
            _named_for_adoption(cloud, deployment)
        )
        found = self._driver.details(deployment.project, keys)
        if unlisted := keys - found.keys():
            # The notification of their deletion may have been lost.
            self._tracker.reread(unlisted)
        return found

    def _root_volumes(self, key: DeploymentKey) -> Mapping[str, ServerDetails]:
        ledger = self._region.snapshot().ledger
        detached = ledger.member_records(key).detached.values()
        ids = [kept.root_volume for kept in detached if kept.root_volume]
        return self._driver.root_volumes(key.project, ids) if ids else {}

    def _resized_by_hand(
        self, deployment: DeploymentKey, keys: Collection[str]
    ) -> Iterator[str]:
        servers = self._tracker.snapshot().servers
        own = self._region.snapshot().own_resizes(deployment)
        for key in keys:
            if key in servers and servers[key].state == "resized":
                last = self._driver.last_resize(deployment.project, key)
                if last not in own.get(key, ()):
                    yield key

    def _rebuilt(
        self, project: str, details: Mapping[str, ServerDetails]
    ) -> Iterator[str]:
        """Find rebuilt servers. An image's name proves little."""
        cloud = dataclasses.replace(
            self._tracker.snapshot(), ledger=self._region.snapshot().ledger
        )
        for key, found in details.items():
            server = cloud.servers.get(key)
            applied = server and cloud.applied(server)
            if not (applied and found.image):
                continue
            if ours := found.metadata.get(IMAGE_KEY):
                if ours != found.image:
                    yield key
            elif applied.image not in (
                found.image,
                found.image_name,
            ) and self._was_rebuilt(project, key, found.image):
                yield key


def _named_for_adoption(cloud: Cloud, deployment: Deployment) -> Iterator[str]:
    words = {
        w for g in deployment.groups.values() for w in g.adoptions.values()
    }
    for server in cloud.servers.values() if words else ():
        free = server.project == deployment.project and not server.member
        if free and not words.isdisjoint([server.key, server.name]):
            yield server.key
