"""Judges a history. It imports nothing of Bayplan's."""

from typing import NamedTuple

from tests.faults.checker import events, leaks, requests, room, rules
from tests.faults.checker.facts import Facts

INVARIANTS = {
    "overbooked": room.overbooked,
    "broken-rule": rules.broken,
    "lost": requests.lost,
    "twice": requests.twice,
    "leaked-hold": leaks.holds,
    "leaked-server": leaks.servers,
    "leaked-port": leaks.ports,
    "leaked-volume": leaks.volumes,
    "gap": events.gaps,
}


class Violation(NamedTuple):
    invariant: str
    # When it was first seen.
    at: float
    text: str


def check(records):
    facts, first = Facts(records), {}
    for invariant, find in INVARIANTS.items():
        for at, text in find(facts):
            first.setdefault((invariant, text), Violation(invariant, at, text))
    return sorted(first.values(), key=lambda violation: violation.at)
