"""The order in which a stack's servers arrive on each host.

Heat's plug-in makes a server wait for those before it. So the orders of all
hosts, with the template's dependencies and batches, must form no cycle.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from bayplan.model.cloud import Cloud
from bayplan.model.ledger import Slot
from bayplan.planner import hold_slots
from bayplan.planner.stacks.precedence import Precedence


class NoOrder(NamedTuple):
    host: str
    # Two sets of unlike servers, of which the second must wait for the first.
    # Empty if the cause is a server that may leave the host meanwhile.
    sides: Sequence[Sequence[str]] = ()


def by_host(
    cloud: Cloud, slots: Mapping[str, Slot]
) -> dict[str, dict[str, Slot]]:
    """Return the slots whose order matters, by host and path."""
    found: dict[str, dict[str, Slot]] = {}
    for path, slot in slots.items():
        if hold_slots.is_ordered(cloud, slot):
            found.setdefault(slot.host, {})[path] = slot
    return found


def of_all_hosts(
    cloud: Cloud,
    slots: Mapping[str, Slot],
    requires: Mapping[str, Sequence[str]],
    leaving: Mapping[str, str],
) -> dict[str, Slot] | NoOrder:
    """Return the slots in order, with the claims that this order gives.

    `leaving` has the paths, by UUID, of servers that Heat deletes or moves.
    """
    if not (hosts := by_host(cloud, slots)):
        return dict(slots)
    precedence, ordered = Precedence(slots, requires), dict[str, Slot]()
    for host, own in hosts.items():
        if not (found := of_host(cloud, own, precedence, leaving)):
            return NoOrder(host, _in_conflict(own, slots, precedence))
        precedence.add_order(found)
        ordered |= found
    return {p: s for p, s in slots.items() if p not in ordered} | ordered


def of_host(
    cloud: Cloud,
    slots: Mapping[str, Slot],
    precedence: Precedence,
    leaving: Mapping[str, str],
) -> dict[str, Slot] | None:
    """Order one host's slots, with as little waiting as will do."""
    paths, guests = list(slots), [slot.guest for slot in slots.values()]
    earlier = {p: precedence.up_to(p) if paths[1:] else set() for p in paths}
    # Like servers start together, so they are best side by side.
    together = sorted(paths, key=lambda path: guests.index(slots[path].guest))
    for order in together, paths:
        ready = sorted(order, key=lambda path: len(earlier[path]))
        if found := replayed(cloud, {p: slots[p] for p in ready}, leaving):
            return found
    needs = [
        [
            at
            for at, other in enumerate(paths)
            if other in earlier[path] and path not in earlier[other]
        ]
        for path in paths
    ]
    state = cloud.hardware_state(slots[paths[0]].host)
    positions = hold_slots.searched(state, list(slots.values()), needs) or ()
    searched = {paths[at]: slots[paths[at]] for at in positions}
    return replayed(cloud, searched, leaving) if searched else None


def replayed(
    cloud: Cloud, slots: Mapping[str, Slot], leaving: Mapping[str, str]
) -> dict[str, Slot] | None:
    """Return one host's slots with their claims, if they fit in this order."""
    paths = list(slots)
    host = slots[paths[0]].host
    # Heat deletes an original only once it has built the replacement.
    departures = [
        hold_slots.Departure(
            claim,
            paths.index(leaving[uuid]) + 1 if leaving[uuid] in paths else 0,
        )
        for uuid, claim in cloud.hardware_claims.get(host, {}).items()
        if uuid in leaving
    ]
    state = cloud.hardware_state(host)
    found = hold_slots.replayed(state, slots.values(), departures)
    return dict(zip(paths, found, strict=True)) if found else None


def _in_conflict(
    own: Mapping[str, Slot], slots: Mapping[str, Slot], precedence: Precedence
) -> Sequence[Sequence[str]]:
    def like(path: str, among: Iterable[str]) -> set[str]:
        guest = slots[path].guest
        return {p for p in among if p in slots and slots[p].guest == guest}

    for path in own:
        for other in sorted(precedence.up_to(path) & own.keys()):
            if own[other].guest != own[path].guest:
                awaited = {
                    each: like(other, precedence.up_to(each))
                    for each in like(path, slots)
                }
                waiting = [each for each in awaited if awaited[each]]
                return sorted(set().union(*awaited.values())), sorted(waiting)
    return ()
