"""The journal of a plan that moves servers, which is never rolled back."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from bayplan.executor import refused_hosts
from bayplan.executor.driver_api import COHORT, FOUND
from bayplan.executor.journal import Journal
from bayplan.model.fleet import Fleet
from bayplan.model.move_request import MoveRequest
from bayplan.model.moves import Move, MovePlan, Purpose
from bayplan.model.run import JournalEntry, StepStatus
from bayplan.model.step import Action, Step

# How many hosts may reject one server before it is left where it is.
MOST_TRIES = 3
# The note on a failed step whose server may be tried on another host.
REJECTED = "rejected"
# The note on a failed step whose host is not in its server's cell.
OTHER_CELL = "other_cell"
# The note on a step that failed only because Nova's scheduler was behind.
LAGGED = "lagged"


def first_steps(
    plan: MovePlan, request: MoveRequest, fleet: Fleet
) -> list[Step]:
    """Return the steps. A drain first disables its hosts, so none refills.

    An automation's hosts are disabled already, unless an operator undid that.
    """
    if plan.purpose is not Purpose.DRAIN or request.automation:
        return list(plan.steps)
    shared = fleet.sharing_a_service(plan.vacated)
    hosts = (host for host in plan.vacated if host not in shared)
    disabling = [
        Step(number, Action.DISABLE, None, host, (), "it is being emptied")
        for number, host in enumerate(hosts, 1)
    ]
    barrier = len(disabling) + 1
    after = tuple(range(1, barrier))
    return [
        *disabling,
        Step(barrier, Action.WAIT, None, None, after, "the hosts are closed"),
        *(step.following(barrier) for step in plan.steps),
    ]


def with_cohorts(
    entries: Iterable[JournalEntry], plan: MovePlan
) -> list[JournalEntry]:
    """Note on each shelved server's steps the group that moves with it."""
    shelved = (each for each in plan.downtime if each.rule)
    cohorts = {key: str(each.rule) for each in shelved for key in each.servers}
    return [
        dataclasses.replace(entry, notes={COHORT: cohorts[entry.step.key]})
        if entry.step.key in cohorts
        else entry
        for entry in entries
    ]


def before_shelving(
    journal: Journal, entry: JournalEntry
) -> Mapping[str, Any]:
    """For an unshelve, return the server's state before it was shelved."""
    if entry.step.action is not Action.MIGRATE:
        return {}
    found = [
        each.notes[FOUND]
        for each in journal.entries.values()
        if (each.step.action, each.step.key) == (Action.STOP, entry.step.key)
        and FOUND in each.notes
    ]
    return found[-1] if found else {}


def is_shelving(journal: Journal, entry: JournalEntry) -> bool:
    """Say whether a step is of a group that has begun to be shelved."""
    return COHORT in entry.notes and any(
        FOUND in each.notes and each.notes.get(COHORT) == entry.notes[COHORT]
        for each in journal.entries.values()
    )


def rescues(journal: Journal) -> list[JournalEntry]:
    """Return steps that unshelve servers left shelved, where they can be."""
    shelved: dict[str | None, JournalEntry] = {}
    for entry in journal.entries.values():
        step = entry.step
        if COHORT not in entry.notes or not entry.started_at:
            continue
        if step.action is Action.STOP:
            shelved |= {step.key: entry} if FOUND in entry.notes else {}
        elif entry.status is StepStatus.DONE or step.host is None:
            shelved.pop(step.key, None)
    first = max(journal.entries, default=0) + 1
    return [
        JournalEntry(
            dataclasses.replace(
                entry.step,
                id=number,
                action=Action.MIGRATE,
                host=None,
                # One at a time, or Nova could put them on different hosts.
                after=(number - 1,) if number > first else (),
                reason="it must not stay shelved",
            ),
            notes={COHORT: entry.notes[COHORT]},
        )
        for number, entry in enumerate(shelved.values(), first)
    ]


def given_up(journal: Journal) -> dict[str, JournalEntry]:
    """Return the last failure of each server that is not to be tried again."""
    failed, moved = _failed_moves(journal), _last_moves(journal)
    # These two say nothing against the server, and cost it nothing unless it
    # was shelved. A campaign may move it again, with new tries.
    tries = Counter(
        entry.step.key
        for entry in failed
        if entry.step.id > moved.get(entry.step.key, 0)
        if entry.notes.keys().isdisjoint([OTHER_CELL, LAGGED])
        or COHORT in entry.notes
    )
    return {
        entry.step.key or "": entry
        for entry in failed
        if not entry.notes.get(REJECTED) or tries[entry.step.key] >= MOST_TRIES
    }


def apart(journal: Journal) -> frozenset[frozenset[str]]:
    """Return the pairs of hosts that have turned out to share no cell."""
    return frozenset(
        frozenset(filter(None, [entry.step.source, entry.step.host]))
        for entry in _failed_moves(journal)
        if OTHER_CELL in entry.notes
    )


def failures(journal: Journal, fell_short: bool) -> list[JournalEntry]:
    """Return those of `given_up` that no later step has moved.

    If the run `fell_short`, so do the moves that no other host could replace.
    """
    last = _last_moves(journal)
    refused = filter(refused_hosts.of, _failed_moves(journal))
    counted = {e.step.key or "": e for e in refused if fell_short}
    failed = (counted | given_up(journal)).items()
    return [entry for key, entry in failed if last.get(key, 0) < entry.step.id]


def enabled(journal: Journal) -> frozenset[str]:
    done = (entry.step for entry in journal.having(StepStatus.DONE))
    return frozenset(s.host or "" for s in done if s.action is Action.ENABLE)


def under_way(journals: Iterable[Journal]) -> list[Move]:
    started = (e for each in journals for e in each.having(StepStatus.STARTED))
    return [entry.step for entry in started if isinstance(entry.step, Move)]


def moves_made(journal: Journal) -> int:
    return sum(bool(e.step.takes) for e in journal.having(StepStatus.DONE))


def unfinished(journal: Journal) -> Sequence[JournalEntry]:
    """Return the moves that a run has yet to make."""
    waiting = (StepStatus.PENDING, StepStatus.STARTED)
    entries = (entry for status in waiting for entry in journal.having(status))
    return [entry for entry in entries if isinstance(entry.step, Move)]


def _last_moves(journal: Journal) -> dict[str | None, int]:
    """Return the id of the step that last moved each server."""
    return {
        e.step.key: e.step.id
        for e in journal.having(StepStatus.DONE)
        if e.step.host != e.step.source
    }


def _failed_moves(journal: Journal) -> list[JournalEntry]:
    failed = journal.having(StepStatus.FAILED)
    return [entry for entry in failed if isinstance(entry.step, Move)]
