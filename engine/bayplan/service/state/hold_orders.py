"""Keeps the order and the claims of holds' slots true as cells change."""

import dataclasses

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import DeploymentKey
from bayplan.model.ledger import Hold
from bayplan.planner import hold_slots
from bayplan.service.state.region import Region
from bayplan.store.records import HoldRecord
from bayplan.tracker.tracker import Tracker


class HoldOrders:
    def __init__(self, region: Region, tracker: Tracker) -> None:
        self._region, self._tracker = region, tracker
        # By hold: all that its order was last worked out from.
        self._checked: dict[DeploymentKey, object] = {}

    def keep(self) -> None:
        state = self._region.snapshot()
        if not state.ledger.held_guests:
            self._checked.clear()
            return
        tracked = self._tracker.snapshot()
        cloud = dataclasses.replace(tracked, ledger=state.ledger)
        checked, self._checked = self._checked, {}
        for key, record in state.holds.items():
            hold = record.hold
            hosts = {
                s.host for s in hold.slots if hold_slots.is_ordered(cloud, s)
            }
            if not hosts or _is_being_filled(cloud, record):
                continue
            basis = (
                hold.slots,
                {
                    name: (cloud.fleet[name], cloud.hardware_claims.get(name))
                    for name in hosts
                },
            )
            if basis != checked.get(key):
                self._commit(record, hold_slots.rearranged(cloud, hold))
            self._checked[key] = basis

    def _commit(self, before: HoldRecord, hold: Hold) -> None:
        if hold == before.hold:
            return
        with self._region.transaction() as tx:
            if tx.state.holds.get(hold.deployment.key) is before:
                after = dataclasses.replace(before, hold=hold)
                tx.change.changed_holds.append(after)
                if _to_follow(hold) != _to_follow(before.hold):
                    tx.events.hold_changed(after, after.request_id, "changed")


def _is_being_filled(cloud: Cloud, record: HoldRecord) -> bool:
    """Meanwhile a server may count twice, or not at all."""
    key = record.hold.deployment.key
    own = *cloud.members.get(key, ()), *cloud.claims.get(key, ())
    return any(
        server.state == "building"
        and (
            server.key not in record.counted
            or any(
                hold_slots.claim_is_unread(cloud, server, slot)
                for slot in record.hold.slots
            )
        )
        for server in filter(None, map(cloud.servers.get, own))
    )


def _to_follow(hold: Hold) -> object:
    return hold.unfit, [slot.group for slot in hold.slots]
