"""Puts the steps that use one host's cells and devices in a single order."""

import dataclasses
from collections.abc import Callable, Collection, Sequence

from bayplan.model.cloud import Cloud
from bayplan.model.hardware.claim import Claim
from bayplan.model.ledger import Slot
from bayplan.planner.update.order import host_hardware
from bayplan.planner.update.order.host_hardware import EFFORT, HostHardware


class HostChains:
    """Keeps each original for as long as the next arrival fits beside it.

    That may lead Nova to cells which a later arrival needs. Such hosts are
    noted as `failed`. On the `strict` ones, originals go when the search had
    them go.
    """

    def __init__(self, cloud: Cloud, strict: Collection[str]) -> None:
        self._cloud, self._strict = cloud, strict
        self.failed: set[str] = set()
        self._hosts: dict[str, HostHardware] = {}
        self._last: dict[str, tuple[int, ...]] = {}
        # By the id of a spare slot.
        self._removals: dict[int, Callable[[], object]] = {}

    def offer(self, slot: Slot | None, removal: Callable[[], object]) -> None:
        if slot and slot.claim and (host := self._host(slot)):
            spare = (*host.spare, slot)
            self._hosts[slot.host] = host._replace(spare=spare)
            self._removals[id(slot)] = removal

    def make_room(
        self, slot: Slot, live: Claim | None, kept: Sequence[Slot]
    ) -> None:
        """Remove the spare servers that are in an arrival's way."""
        if not (slot.guest and (host := self._host(slot))):
            return
        stay = list(host.spare)
        if slot.host in self._strict:
            claims = [each.claim for each in kept]
            stay = [each for each in stay if _pop(claims, each.claim)]
        elif not host.claim_for(slot.guest, live):
            stay = []
            for each in reversed(host.spare):
                if host.keeping([*stay, each]).claim_for(slot.guest, live):
                    stay.append(each)
        gone = [s for s in host.spare if not any(s is each for each in stay)]
        for each in _for_rollback(host, gone):
            self._removals[id(each)]()

    def last(self, slot: Slot) -> tuple[int, ...]:
        """Return the step that an arrival or a departure has to follow."""
        chained = slot.guest or slot.claim
        return self._last.get(slot.host, ()) if chained else ()

    def arrive(self, slot: Slot, live: Claim | None, step: int) -> Slot:
        """Return the slot with its claim."""
        if not (slot.guest and (host := self._host(slot))):
            return slot
        self._last[slot.host] = (step,)
        if claim := host.claim_for(slot.guest, live):
            self._hosts[slot.host] = host.after(slot.guest)
        else:
            self.failed.add(slot.host)
        return dataclasses.replace(slot, claim=claim)

    def leave(self, slot: Slot, step: int) -> None:
        if slot.claim and (host := self._host(slot)):
            self._last[slot.host] = (step,)
            self._hosts[slot.host] = HostHardware(
                host.state.without(slot.claim),
                tuple(each for each in host.spare if each is not slot),
            )

    def _host(self, slot: Slot) -> HostHardware | None:
        name, cloud = slot.host, self._cloud
        if name not in cloud.fleet or not cloud.fleet[name].has_claims:
            return None
        return self._hosts.get(name) or HostHardware(
            cloud.hardware_state(name)
        )


def _pop(claims: list[Claim | None], claim: Claim | None) -> bool:
    if found := claim in claims:
        claims.remove(claim)
    return found


def _for_rollback(host: HostHardware, gone: list[Slot]) -> list[Slot]:
    """Order removals so that Nova would take the servers back in reverse."""
    guests = [slot.guest for slot in gone if slot.guest]
    if len(guests) != len(gone) or len(gone) < 2:
        return gone
    state = host_hardware.without(host.state, gone)
    back = state.order(guests, [1] * len(gone), effort=EFFORT).kinds
    return [gone[at] for at in reversed(back)] if back else gone
