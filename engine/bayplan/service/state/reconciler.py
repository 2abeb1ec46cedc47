"""Keeps holds and deployments in step with the servers and the clock."""

import dataclasses
import threading
from collections.abc import Iterator, Sequence

from oslo_context.context import generate_request_id

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment, DeploymentKey
from bayplan.model.server import Server
from bayplan.service.state import hold_expiry
from bayplan.service.state.hold_orders import HoldOrders
from bayplan.service.state.region import Region
from bayplan.service.state.transaction import Transaction
from bayplan.store.records import DeploymentRecord, HoldState
from bayplan.tracker.tracker import Tracker


class Reconciler:
    def __init__(self, region: Region, tracker: Tracker) -> None:
        self._region, self._tracker = region, tracker
        self._lock = threading.Lock()
        self._orders = HoldOrders(region, tracker)
        state = region.snapshot()
        self._unsettled = {*state.holds, *state.deployments}
        # Nova leaves the servers of a down cell out of its lists. Placement
        # still has those on a host; nothing shows that the others exist.
        self._unseen = {
            key
            for record in state.deployments.values()
            for key, on_a_host in record.servers.items()
            if not on_a_host
        }

    def settle(self, *also: DeploymentKey) -> None:
        """Fill slots, end holds and forget deployments, in one commit.

        Call it only after the first sync. Before that, a hold whose servers
        were built while the engine was down would seem to have expired.
        """
        with self._lock:
            self._settle_changed(also)
            self._orders.keep()

    def _settle_changed(self, also: Sequence[DeploymentKey]) -> None:
        with self._region.transaction() as tx:
            holds = tx.state.holds.items()
            self._unsettled.update(
                also,
                self._tracker.take_changed_deployments(),
                (k for k, r in holds if hold_expiry.is_due(r, tx.now)),
            )
            # A record is written once for a run, when that ends.
            running = set(filter(tx.state.first_run, self._unsettled))
            if self._unsettled == running:
                return
            cloud = self._tracker.snapshot()
            self._unseen = {
                key for key in self._unseen if key not in cloud.servers
            }
            for key in sorted(self._unsettled - running):
                self._settle(tx, cloud, key)
        self._unsettled = running

    def settle_all(self) -> None:
        self.settle(*self._region.snapshot().ledger.deployments)

    def _settle(
        self, tx: Transaction, cloud: Cloud, key: DeploymentKey
    ) -> None:
        recorded = tx.state.deployments.get(key)
        manifest = recorded.deployment if recorded else None
        held, before = False, tx.state.holds.get(key)
        servers = list(cloud.servers_of(key))
        admitted: list[Server] = []
        if before:
            new = list(_newcomers(cloud, key, before.counted))
            after = hold_expiry.advanced(before, servers + new, tx.now)
            admitted = [s for s in new if s.key in after.counted]
            held = after.state is HoldState.ACTIVE
            if after is not before:
                tx.change.changed_holds.append(after)
            if len(after.hold.slots) < len(before.hold.slots):
                manifest = after.hold.deployment
            if not held:
                tx.events.hold_changed(after, after.request_id)
        if manifest:
            record = self._record(
                cloud, servers + admitted, manifest, recorded
            )
            # Only their metadata speaks for them, and anyone can copy that.
            adopted = record.adopted.union(s.key for s in admitted)
            record = dataclasses.replace(record, adopted=adopted)
            applied = record.managed and (
                record.manifest or record.member_records
            )
            kept = record if record.servers or held or applied else None
            if kept != recorded:
                tx.change.deployments[key] = kept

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
        since = self._region.now().timestamp()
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
    """Yield the servers that may fill a slot, known by their metadata."""
    taken = {server.member for server in cloud.servers_of(key)}
    for member, claimants in cloud.claimants_of(key).items():
        new = [s for s in claimants if s.hosts and s.key not in counted]
        if len(new) == 1 and member not in taken:
            yield dataclasses.replace(new[0], member=member)
