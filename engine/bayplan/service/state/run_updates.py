"""Adds changes of runs and their steps to a transaction."""

import dataclasses
import datetime
from collections.abc import Iterable, Sequence
from typing import Any

from bayplan.executor.journal import Journal
from bayplan.model.run import (
    JournalEntry,
    Run,
    RunStatus,
    StepStatus,
    Stopping,
)
from bayplan.model.step import Action
from bayplan.service.notifications.events import Notifier
from bayplan.service.state import deployment_updates, drain_records
from bayplan.service.state.snapshot import RegionState
from bayplan.store.records import Change

_STEP_EVENTS = {
    StepStatus.STARTED: "started",
    StepStatus.DONE: "completed",
    StepStatus.FAILED: "failed",
}
IDLE = (RunStatus.PAUSED, RunStatus.QUEUED, RunStatus.WAITING)


@dataclasses.dataclass
class RunUpdates:
    state: RegionState
    change: Change
    events: Notifier
    now: datetime.datetime

    def put_steps(
        self, run: Run, entries: Iterable[JournalEntry], announce: bool = False
    ) -> None:
        written = self.change.entries.get(run.id, {})
        revisions = (each.revision for each in written.values())
        last = max([self.state.journal(run.id).revision, *revisions])
        for revision, entry in enumerate(entries, last + 1):
            entry = dataclasses.replace(entry, revision=revision)
            self.change.entries.setdefault(run.id, {})[entry.step.id] = entry
            drain_records.note_step(self.change, entry)
            what = _STEP_EVENTS.get(entry.status)
            if announce and what and entry.step.action is not Action.WAIT:
                self.events.step_changed(run, entry, what)

    def reopen(self, run: Run, journal: Journal) -> None:
        """Bring back the journal of a run that had ended."""
        self.change.entries[run.id] = dict(journal.entries)

    def update(
        self, run: Run, events: Sequence[str] = (), **fields: Any
    ) -> None:
        written = self.change.entries.get(run.id, {}).values()
        progress = self.state.journal(run.id).progress(*written)
        self.change.runs[run.id] = run = dataclasses.replace(
            run, updated_at=self.now, progress=progress, **fields
        )
        for what in events:
            self.events.run_changed(run, what)

    def stop(self, run: Run, then: Stopping, **fields: Any) -> None:
        """Start no more steps. A graver reason to stop is not overridden."""
        order = list(Stopping)
        if run.stopping and order.index(run.stopping) > order.index(then):
            then = run.stopping
        self.update(run, stopping=then, **fields)

    def cancel(self, run: Run, **fields: Any) -> None:
        if run.campaign and run.status is RunStatus.PAUSED:
            # It has hosts to give back.
            status = RunStatus.RUNNING
            self.stop(run, Stopping.CANCELLED, status=status, **fields)
        elif run.status in IDLE:
            self.end(run, RunStatus.CANCELLED, **fields)
        elif not run.ended:
            self.stop(run, Stopping.CANCELLED, **fields)

    def end(self, run: Run, status: RunStatus, **fields: Any) -> None:
        """End a run, and put what it has done on its deployment's record."""
        self.put_steps(run, self.state.journal(run.id).pending_as_dropped())
        queued = run.status is RunStatus.QUEUED
        if not (queued or run.move_request or run.waiting):
            completed = status is RunStatus.COMPLETED
            record = deployment_updates.after_run(self.state, run, completed)
            self.change.deployments[run.deployment.key] = record
        event = status.value.replace("-", "_")
        self.update(run, [event], status=status, stopping=None, **fields)
