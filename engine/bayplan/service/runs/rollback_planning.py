"""Begins a rollback, once it is known where cells and devices allow one."""

import dataclasses

from bayplan.executor import rollback
from bayplan.executor.driver_api import INSTEAD_OF, NO_ROOM, Interrupted
from bayplan.executor.journal import Journal
from bayplan.model.cloud import Cloud
from bayplan.model.run import JournalEntry, Run, RunStatus, StepStatus
from bayplan.planner import rollback_replay
from bayplan.service.runs import hardware_checks
from bayplan.service.runs.step_runner import RunContext
from bayplan.service.state.transaction import Transaction


def hosts_left(journal: Journal) -> set[str]:
    """Return the hosts on which a run has freed cells or devices."""
    freed = (each.step.frees for each in journal.having(StepStatus.DONE))
    return {slot.host for slot in freed if slot and slot.guest}


def begin(tx: Transaction, run: Run, entries: list[JournalEntry]) -> None:
    journal = tx.state.journal(run.id)
    tx.runs.put_steps(run, [*journal.pending_as_dropped(), *entries])
    tx.runs.update(
        run,
        ["failed", "rolling_back"] if run.failure else ["rolling_back"],
        status=RunStatus.ROLLING_BACK,
        stopping=None,
        forced=False,
        remaining=(),
        first_step=max(journal.entries, default=0) + 1,
    )


def plan_and_begin(context: RunContext, run: Run) -> None:
    """A replacement stays if its original could not be made again."""
    journal = context.region.snapshot().journal(run.id)

    def sleep(seconds: float, awaits: str) -> None:
        if context.pause(seconds):
            raise Interrupted

    cloud = hardware_checks.settled(
        context.tracker,
        lambda: context.planner.cloud(run.deployment.project),
        hosts_left(journal),
        lambda cloud: sum(
            NO_ROOM in each.notes for each in _entries(cloud, run, journal)
        ),
        sleep,
    )
    entries = _entries(cloud, run, journal)
    with context.region.transaction() as tx:
        if tx.state.runs.get(run.id) == run:
            begin(tx, run, entries)


def _entries(cloud: Cloud, run: Run, journal: Journal) -> list[JournalEntry]:
    """Return the deletes that might be undone, and the rollback's steps."""
    deletes = {each.step.id: each for each in rollback.reconsidered(journal)}
    manifest = run.previous or run.deployment
    while True:
        entries = rollback.steps(run, journal.with_entries(deletes.values()))
        steps = rollback_replay.placed(
            cloud, manifest, [each.step for each in entries]
        )
        if len(steps) == len(entries):
            break
        delete = journal.entries[entries[len(steps)].undoes or 0]
        notes = {**delete.notes, NO_ROOM: True}
        deletes[delete.step.id] = dataclasses.replace(delete, notes=notes)
    found = list(deletes.values())
    for entry, step in zip(entries, steps, strict=True):
        notes = dict(entry.notes)
        if step.takes and step.host != entry.step.host:
            notes |= {INSTEAD_OF: entry.step.host, NO_ROOM: True}
        found.append(dataclasses.replace(entry, step=step, notes=notes))
    return found
