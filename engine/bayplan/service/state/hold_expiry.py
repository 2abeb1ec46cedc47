"""How a hold ends by itself: its slots are filled, or it expires."""

import dataclasses
import datetime
from collections.abc import Iterable, Sequence

from bayplan.model.ledger import Slot
from bayplan.model.server import Server
from bayplan.store.records import HoldRecord, HoldState


def is_due(record: HoldRecord, now: datetime.datetime) -> bool:
    return record.hold.expires_at is not None and record.hold.expires_at <= now


def advanced(
    record: HoldRecord, members: Iterable[Server], now: datetime.datetime
) -> HoldRecord:
    """Return a hold as these servers and the time leave it."""
    slots, arrived = _fill(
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
    if is_due(record, now):
        return dataclasses.replace(record, state=HoldState.EXPIRED)
    return record


def _fill(
    slots: Sequence[Slot], servers: Iterable[Server]
) -> tuple[tuple[Slot, ...], set[str]]:
    """Return the slots that stay free, and the servers that took the rest."""
    free: dict[str, dict[str, list[int]]] = {}
    for at, slot in enumerate(slots):
        free.setdefault(slot.group, {}).setdefault(slot.host, []).append(at)
    taken: dict[str, int] = {}

    def take(key: str, by_host: dict[str, list[int]], host: str) -> None:
        # Like guests are interchangeable, so each fills the one that is next.
        in_order = slots[by_host[host][0]].guest is not None
        taken[key] = by_host[host].pop(0 if in_order else -1)
        if not by_host[host]:
            del by_host[host]

    # Servers on a planned host go first, so that no other takes their slots.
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
