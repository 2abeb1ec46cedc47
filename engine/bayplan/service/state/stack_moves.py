"""Keeps Bayplan's moves and Heat's operations off a stack at the same time.

Both begin in a transaction, so whichever is second sees the first and waits.
"""

import datetime
from collections.abc import Iterator

from bayplan.executor.driver_api import COHORT
from bayplan.executor.journal import Journal
from bayplan.model.moves import Move
from bayplan.model.run import JournalEntry, StepStatus
from bayplan.model.step import Action
from bayplan.service.state.snapshot import RegionState


def under_way(state: RegionState, stack_id: str) -> dict[str, Move]:
    """Return the last step of each of a stack's moves that has begun."""
    record = state.stacks.by_id(stack_id)
    return {
        entry.step.key: entry.step
        for journal in state.journals.values()
        for entry in (*journal.having(StepStatus.STARTED), *_rest(journal))
        if record
        and isinstance(entry.step, Move)
        and entry.step.key
        and entry.step.key in record.servers
    }


def awaited(
    state: RegionState,
    journal: Journal,
    entry: JournalEntry,
    now: datetime.datetime,
) -> str | None:
    """Say what a step that is ready must still wait for."""
    step = entry.step
    # Heat can do nothing with a server on a dead host, so that never waits.
    if not isinstance(step, Move) or step.action is Action.EVACUATE:
        return None
    for record in state.stacks.running():
        if step.key in record.servers and record.is_running(now):
            # Heat is waiting for the shelved servers, which may wait for this.
            shelving = next(_rest(journal), None)
            return None if shelving else f"Heat to update {record.key.name}"
    return None


def _rest(journal: Journal) -> Iterator[JournalEntry]:
    """Yield the pending steps of groups that have begun to be shelved."""
    pending = journal.having(StepStatus.PENDING)
    if pending := [entry for entry in pending if COHORT in entry.notes]:
        begun = {
            entry.notes.get(COHORT)
            for entry in journal.entries.values()
            if entry.started_at
        }
        yield from (each for each in pending if each.notes[COHORT] in begun)
