"""The slots to hold for a plan whose servers the caller will create."""

import dataclasses
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import NamedTuple

from bayplan.model.cloud import Cloud
from bayplan.model.hardware.claim import Claim
from bayplan.model.hardware.state import HardwareState
from bayplan.model.ledger import Hold, Slot
from bayplan.model.plan import Plan, Way
from bayplan.model.server import Server

# How many arrivals the search for one host's order may try.
_EFFORT = 5_000
# How many ways in which servers may leave a host are followed at a time.
_MOST_CASES = 64


class Departure(NamedTuple):
    """A claim that may be given up at any moment after so many arrivals."""

    claim: Claim
    after: int = 0


def slots(plan: Plan) -> tuple[Slot, ...]:
    """Return a slot for each server that the plan creates."""
    taken = (step.takes for step in plan.steps if step.takes)
    # Those with a guest stay in their order of arrival.
    return tuple(sorted(taken, key=lambda s: "" if s.guest else s.group))


def only_adds(plan: Plan) -> bool:
    return all(change.way is Way.CREATE for change in plan.changes)


def is_ordered(cloud: Cloud, slot: Slot) -> bool:
    """Say whether it matters when a slot's server arrives on its host."""
    return (
        slot.guest is not None
        and slot.host in cloud.fleet
        and cloud.fleet[slot.host].has_claims
    )


def claim_is_unread(cloud: Cloud, server: Server, slot: Slot) -> bool:
    """Say whether a server has come to a slot's host, to unknown cells."""
    return (
        server.state == "building"
        and server.host == slot.host
        and is_ordered(cloud, slot)
        and not cloud.hardware_claim(slot.host, server.key)
    )


def replayed(
    state: HardwareState,
    arrivals: Iterable[Slot],
    departures: Sequence[Departure] = (),
) -> list[Slot] | None:
    """Return one host's slots with their claims, if they fit in this order.

    The claims are those that Nova gives if nothing has left yet.
    """
    found = []
    cases: list[tuple[frozenset[int], HardwareState]] = [(frozenset(), state)]
    for at, slot in enumerate(arrivals):
        assert slot.guest
        for number, (claim, after) in enumerate(departures):
            if after <= at:
                cases = _distinct(
                    cases
                    + [
                        (gone | {number}, each.without(claim))
                        for gone, each in cases
                        if number not in gone
                    ]
                )
        taken = cases[0][1].claim_for(slot.guest)
        found.append(dataclasses.replace(slot, claim=taken))
        for case, (gone, each) in enumerate(cases):
            if (then := each.after(slot.guest)) is None:
                return None
            cases[case] = gone, then
    return found


def _distinct(
    cases: Iterable[tuple[frozenset[int], HardwareState]],
) -> list[tuple[frozenset[int], HardwareState]]:
    found: dict[Hashable, tuple[frozenset[int], HardwareState]] = {}
    for gone, state in cases:
        found.setdefault((gone, state.summary()), (gone, state))
    return list(found.values())[:_MOST_CASES]


def searched(
    state: HardwareState,
    arrivals: Sequence[Slot],
    needs: Sequence[Collection[int]] = (),
) -> list[int] | None:
    """Return the positions of one host's slots, in an order that fits.

    Each comes after those whose positions its `needs` lists.
    """
    needs = needs or [()] * len(arrivals)
    kinds: dict[Hashable, list[int]] = {}
    for at, slot in enumerate(arrivals):
        later = frozenset(n for n, each in enumerate(needs) if at in each)
        key = slot.guest, frozenset(needs[at]), later
        kinds.setdefault(key, []).append(at)
    like = list(kinds.values())
    guests = [guest for each in like if (guest := arrivals[each[0]].guest)]
    awaited = [
        [kind for kind, other in enumerate(like) if other[0] in needs[each[0]]]
        for each in like
    ]
    found = state.order(guests, list(map(len, like)), awaited, _EFFORT).kinds
    return None if found is None else [like[kind].pop(0) for kind in found]


def rearranged(cloud: Cloud, hold: Hold, hosts: Collection[str]) -> Hold:
    """Give a hold the order and the claims that these hosts now allow."""
    ledger = cloud.ledger.without_hold(hold.deployment.key)
    cloud = dataclasses.replace(cloud, ledger=ledger)
    positions: dict[str, list[int]] = {}
    for at, slot in enumerate(hold.slots):
        if slot.host in hosts and is_ordered(cloud, slot):
            positions.setdefault(slot.host, []).append(at)
    found = list(hold.slots)
    for host, own in positions.items():
        state, before = cloud.hardware_state(host), [found[at] for at in own]
        after = replayed(state, before)
        if not after and (order := searched(state, before)):
            after = replayed(state, (before[at] for at in order))
        if not after:
            after = [dataclasses.replace(s, claim=None) for s in before]
        for at, slot in zip(own, after, strict=True):
            found[at] = slot
    unfit = {s.group for s in found if is_ordered(cloud, s) and not s.claim}
    return dataclasses.replace(
        hold, slots=tuple(found), unfit=tuple(sorted(unfit))
    )
