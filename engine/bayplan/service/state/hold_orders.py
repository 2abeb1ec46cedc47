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
                name: (cloud.fleet[name], cloud.hardware_claims.get(name))
                for name in {slot.host for slot in hold.slots if slot.guest}
                if name in cloud.fleet and _is_at_rest(cloud, name)
            }
            if hosts and (hold.slots, hosts) != checked.get(key):
                self._commit(record, hold_slots.rearranged(cloud, hold, hosts))
            self._checked[key] = hold.slots, hosts

    def _commit(self, before: HoldRecord, hold: Hold) -> None:
        if hold == before.hold:
            return
        with self._region.transaction() as tx:
            if tx.state.holds.get(hold.deployment.key) is before:
                after = dataclasses.replace(before, hold=hold)
                tx.change.changed_holds.append(after)
                if _to_follow(hold) != _to_follow(before.hold):
                    tx.events.hold_changed(after, after.request_id, "changed")


def _is_at_rest(cloud: Cloud, host: str) -> bool:
    """A server that is arriving may count both by its slot and its claim."""
    servers = (cloud.servers[key] for key in cloud.residents.get(host, ()))
    return all(s.host == host and s.state != "building" for s in servers)


def _to_follow(hold: Hold) -> object:
    return hold.unfit, [slot.group for slot in hold.slots]
