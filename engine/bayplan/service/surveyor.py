"""Reads what no notification tells: networks, volumes, what servers have."""

import dataclasses
import functools
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from bayplan.executor.task import Performer
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import IMAGE_KEY, Deployment, DeploymentKey
from bayplan.model.errors import Unavailable
from bayplan.model.estate import Estate, ServerDetails
from bayplan.planner.words import listed
from bayplan.service import identifier
from bayplan.service.books import Books
from bayplan.tracker.tracker import Tracker

_REMEMBERED = 50_000


class Survey(NamedTuple):
    estate: Estate = Estate()
    # As in a Cloud.
    rebuilt: frozenset[str] = frozenset()
    # Whether Bayplan's user has no role in the project, and read nothing.
    blind: bool = False


class Surveyor:
    """Each method raises Unavailable if an API does not answer."""

    def __init__(
        self, books: Books, tracker: Tracker, performer: Performer
    ) -> None:
        self._books, self._tracker = books, tracker
        self._performer = performer
        # An image that is renamed would cost a request a server, every plan.
        self._was_rebuilt = functools.lru_cache(_REMEMBERED)(
            lambda project, key, _: performer.was_rebuilt(project, key)
        )

    def identify(self, key: DeploymentKey) -> None:
        identifier.identify(self._books, self._tracker, self._performer, key)

    def account_for(self, key: DeploymentKey) -> None:
        """A server in a cell that is down must not be made a second time."""
        record = self._books.deployments.get(key)
        if not (record and self._unlisted(record.servers)):
            return
        self._tracker.reread(self._unlisted(record.servers))
        if unlisted := self._unlisted(record.servers):
            raise Unavailable(
                f"Nova cannot say what has become of {listed(unlisted)} of "
                f"{key.name}; a cell may be down"
            )

    def survey(self, deployment: Deployment, erasing: bool = False) -> Survey:
        """`erasing` is for a request that deletes persistent disks."""
        with identifier.if_allowed():
            if estate := self._estate(deployment, erasing):
                details = self._details(deployment)
                roots = self._root_volumes(deployment.key)
                return Survey(
                    dataclasses.replace(
                        estate, servers=details, root_volumes=roots
                    ),
                    frozenset(self._rebuilt(deployment.project, details)),
                )
        return Survey(blind=True)

    def _unlisted(self, keys: Collection[str]) -> list[str]:
        there, gone = (
            self._tracker.snapshot().servers,
            self._tracker.saw_deletion_of,
        )
        return sorted(k for k in keys if k not in there and not gone(k))

    def _estate(self, deployment: Deployment, erasing: bool) -> Estate | None:
        ledger = self._books.ledger()
        recorded = ledger.deployments.get(deployment.key)
        groups = [
            *deployment.groups.values(),
            *(recorded.groups.values() if recorded else ()),
        ]
        had = ledger.roster(deployment.key).belongings.values()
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
        return self._performer.estate(
            deployment.project, wanted, addresses, storage
        )

    def _details(self, deployment: Deployment) -> Mapping[str, ServerDetails]:
        cloud = self._tracker.snapshot()
        keys = cloud.members.get(deployment.key, frozenset()).union(
            _named_for_adoption(cloud, deployment)
        )
        found = self._performer.details(deployment.project, keys)
        if unlisted := keys - found.keys():
            # Word of their deletion may have been lost.
            self._tracker.reread(unlisted)
        return found

    def _root_volumes(self, key: DeploymentKey) -> Mapping[str, ServerDetails]:
        detached = self._books.ledger().roster(key).detached.values()
        ids = [kept.root_volume for kept in detached if kept.root_volume]
        return self._performer.root_volumes(key.project, ids) if ids else {}

    def _rebuilt(
        self, project: str, details: Mapping[str, ServerDetails]
    ) -> Iterator[str]:
        """An image's name proves little: images are renamed and deleted."""
        cloud = dataclasses.replace(
            self._tracker.snapshot(), ledger=self._books.ledger()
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
