"""The hosts that Nova has refused in a run, which the run never asks again."""

from collections.abc import Mapping
from typing import Any

from bayplan.executor.driver_api import FOUND, INSTEAD_OF, NO_ROOM, TO_RESTORE
from bayplan.executor.journal import Journal
from bayplan.model.deployment import Member
from bayplan.model.moves import Move
from bayplan.model.run import JournalEntry, StepStatus

# How many hosts in a row Nova may reject before the run gives up.
MOST_FAILURES_IN_A_ROW = 5
# The note that lists the hosts which Nova has refused for a step.
REFUSED = "refused"


def of(entry: JournalEntry) -> list[str]:
    return list(entry.notes.get(REFUSED, ()))


def noted(entry: JournalEntry) -> dict[str, Any]:
    """Return a step's notes, with its present host among those refused."""
    hosts = dict.fromkeys([*of(entry), entry.step.host])
    return {**entry.notes, REFUSED: list(hosts)}


def for_another_try(notes: Mapping[str, Any]) -> dict[str, Any]:
    """Forget what a step has asked of Nova, so that it asks again."""
    kept = FOUND, TO_RESTORE, INSTEAD_OF, NO_ROOM, REFUSED
    return {key: notes[key] for key in kept if key in notes}


def by_server(journal: Journal) -> frozenset[tuple[str, str]]:
    """Return the hosts refused to moves, each after its Server.key."""
    return frozenset(
        (entry.step.key, host)
        for entry in journal.having(StepStatus.FAILED)
        if isinstance(entry.step, Move) and entry.step.key
        for host in of(entry)
    )


def by_group(journal: Journal) -> frozenset[tuple[str, str]]:
    """Return the hosts refused to a deployment's own steps, after the group.

    A group's servers are alike, so no other is tried in the place of one.
    """
    return frozenset(
        (member.group, host)
        for entry in journal.having(StepStatus.FAILED)
        if not isinstance(entry.step, Move)
        if (member := Member.parse(entry.step.server or ""))
        for host in of(entry)
    )
