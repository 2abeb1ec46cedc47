"""Keeps holds and deployments in step with the servers and the clock."""

import dataclasses
import datetime
from collections.abc import Callable, Iterable, Iterator, Sequence

from oslo_context.context import generate_request_id

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment, DeploymentKey
from bayplan.model.ledger import Slot
from bayplan.model.server import Server
from bayplan.service.books import Books
from bayplan.service.events import Announcer
from bayplan.store.records import (
    Change,
    DeploymentRecord,
    HoldRecord,
    HoldState,
)
from bayplan.tracker.tracker import Tracker

Clock = Callable[[], datetime.datetime]


def fill(
    slots: Sequence[Slot], servers: Iterable[Server]
) -> tuple[tuple[Slot, ...], set[str]]:
    """Return the slots that stay free, and the servers that took the rest."""
    free: dict[str, dict[str, list[int]]] = {}
    for at, slot in enumerate(slots):
        free.setdefault(slot.group, {}).setdefault(slot.host, []).append(at)
    taken: dict[str, int] = {}

    def take(key: str, by_host: dict[str, list[int]], host: str) -> None:
        taken[key] = by_host[host].pop()
        if not by_host[host]:
            del by_host[host]

    # Those on a planned host go first, lest a stray take their slots.
    strays = []
    for server in servers:
        if server.member and server.hosts:
            by_host = free.get(server.member.group, {})
            if planned := [host for host in server.hosts if host in by_host]:
                take(server.key, by_host, planned[0])
            else:
                strays.append((server.key, by_host))
    for key, by_host in strays:
        if by_host:
            take(key, by_host, next(reversed(by_host)))
    gone = set(taken.values())
    return tuple(s for at, s in enumerate(slots) if at not in gone), set(taken)


class Keeper:
    def __init__(
        self, books: Books, tracker: Tracker, announcer: Announcer, now: Clock
    ) -> None:
        self._books = books
        self._tracker = tracker
        self._announcer = announcer
        self._now = now
        books.enrol_with(tracker.enrol)
        tracker.require_enrolment()
        self._unsettled = {*books.holds, *books.deployments}
        # Nova leaves the servers of a down cell out of its lists. Placement
        # still vouches for those on a host; for the others nothing does.
        self._unseen = {
            key
            for record in books.deployments.values()
            for key, on_a_host in record.servers.items()
            if not on_a_host
        }

    def settle(self, *also: DeploymentKey) -> None:
        """Fill slots, end holds and forget deployments, in one commit.

        It needs the tracker's picture: without it, a hold whose servers were
        built while the engine was down would seem to have expired.
        """
        with self._books.locked() as change:
            now = self._now()
            self._unsettled.update(
                also,
                self._tracker.take_changed_deployments(),
                (k for k, r in self._books.holds.items() if _due(r, now)),
            )
            # A record is written once for a run, when that ends.
            running = {k for k in self._unsettled if self._books.first_run(k)}
            if self._unsettled == running:
                return
            cloud = self._tracker.snapshot()
            self._unseen = {k for k in self._unseen if k not in cloud.servers}
            for key in sorted(self._unsettled - running):
                self._settle(change, cloud, key, now)
            if change.changed_holds or change.deployments:
                self._books.commit(change)
            self._unsettled = running

    def settle_all(self) -> None:
        self.settle(*self._books.ledger().deployments)

    def _settle(
        self,
        change: Change,
        cloud: Cloud,
        key: DeploymentKey,
        now: datetime.datetime,
    ) -> None:
        recorded = self._books.deployments.get(key)
        manifest = recorded.deployment if recorded else None
        held, before = False, self._books.holds.get(key)
        servers = list(cloud.servers_of(key))
        if before or (recorded and not recorded.managed):
            counted = before.counted if before else frozenset()
            servers += _newcomers(cloud, key, counted)
        if before:
            after = _advanced(before, servers, now)
            held = after.state is HoldState.ACTIVE
            if after is not before:
                change.changed_holds.append(after)
            if len(after.hold.slots) < len(before.hold.slots):
                manifest = after.hold.deployment
            if not held:
                self._announcer.hold_changed(change, after, after.request_id)
        if manifest:
            record = self._record(cloud, servers, manifest, recorded)
            applied = record.managed and (record.manifest or record.roster)
            kept = record if record.servers or held or applied else None
            if kept != recorded:
                change.deployments[key] = kept

    def _record(
        self,
        cloud: Cloud,
        present: Sequence[Server],
        manifest: Deployment,
        before: DeploymentRecord | None,
    ) -> DeploymentRecord:
        known = before.servers if before else {}
        # A deleted server's allocation can outlast it by a moment.
        missing = {
            key
            for key in known
            if key not in cloud.servers
            and not self._tracker.saw_deletion_of(key)
        }
        lingering = missing & self._unseen
        if missing:
            for consumers in cloud.allocations.values():
                lingering.update(consumers.keys() & missing)
        servers = {key: known[key] for key in lingering}
        servers |= {server.key: bool(server.hosts) for server in present}
        members = {server.key: server.member for server in present}
        if before is None:
            return DeploymentRecord(manifest, servers, members=members)
        texts = {**before.deployment.user_data, **manifest.user_data}
        manifest = dataclasses.replace(manifest, user_data=texts)
        left = known.keys() - servers.keys() if before.managed else ()
        gone = [key for key in left if key not in cloud.servers]
        since = self._now().timestamp()
        vanished = {
            key: {"since": since, "request_id": generate_request_id()}
            for key in gone
        }
        vanished = {**before.vanished, **vanished}
        # One that is merely not listed may come back, and is still ours.
        members |= {
            key: member
            for key, member in before.members.items()
            if key in vanished or not self._tracker.saw_deletion_of(key)
        }
        return dataclasses.replace(
            before,
            deployment=manifest,
            servers=servers,
            vanished=vanished,
            members=members,
            adopted=before.adopted.intersection(members),
        )


def _newcomers(
    cloud: Cloud, key: DeploymentKey, counted: frozenset[str]
) -> Iterator[Server]:
    """Who boots servers into a hold can name them only by their metadata."""
    taken = {server.member for server in cloud.servers_of(key)}
    for member, claimants in cloud.claimants_of(key).items():
        new = [s for s in claimants if s.hosts and s.key not in counted]
        if len(new) == 1 and member not in taken:
            yield dataclasses.replace(new[0], member=member)


def _due(record: HoldRecord, now: datetime.datetime) -> bool:
    return record.hold.expires_at is not None and record.hold.expires_at <= now


def _advanced(
    record: HoldRecord, members: Iterable[Server], now: datetime.datetime
) -> HoldRecord:
    slots, arrived = fill(
        record.hold.slots, (s for s in members if s.key not in record.counted)
    )
    if arrived:
        record = dataclasses.replace(
            record,
            hold=dataclasses.replace(record.hold, slots=slots),
            counted=record.counted | arrived,
        )
    if not slots:
        return dataclasses.replace(record, state=HoldState.FILLED)
    if _due(record, now):
        return dataclasses.replace(record, state=HoldState.EXPIRED)
    return record
