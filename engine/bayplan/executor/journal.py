"""A run's steps, and which of them may start."""

import copy
import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from bayplan.executor.driver_api import COHORT, FOUND
from bayplan.model.run import (
    JournalEntry,
    Run,
    RunStatus,
    StepStatus,
    Stopping,
)
from bayplan.model.step import ON_MEMBER_RESOURCES, Action, Step

_HARMLESS = (Action.WAIT, Action.DRAIN, Action.CHECK, Action.LEAVE)
_NO_SERVER = (Action.CREATE, Action.PURGE, Action.WAIT, *ON_MEMBER_RESOURCES)
_OPEN = (StepStatus.PENDING, StepStatus.STARTED)


class Journal:
    """A run's steps at one moment. It is never changed once made."""

    def __init__(self, entries: Iterable[JournalEntry] = ()) -> None:
        self.entries: dict[int, JournalEntry] = {}
        self.revision = 0
        self._with: dict[StepStatus, set[int]] = {s: set() for s in StepStatus}
        self._made: dict[str | None, JournalEntry] = {}
        for entry in sorted(entries, key=lambda each: each.step.id):
            self._put(entry)

    def with_entries(self, entries: Iterable[JournalEntry]) -> "Journal":
        """Return a journal in which these are added, or replace others."""
        if not self.entries:
            return Journal(entries)
        new = copy.copy(self)
        new.entries, new._made = dict(self.entries), dict(self._made)
        new._with = {status: set(ids) for status, ids in self._with.items()}
        for entry in entries:
            new._put(entry)
        return new

    def _put(self, entry: JournalEntry) -> None:
        step = entry.step
        if before := self.entries.get(step.id):
            self._with[before.status].remove(step.id)
        self.entries[step.id] = entry
        self._with[entry.status].add(step.id)
        self.revision = max(self.revision, entry.revision)
        if step.action is Action.CREATE and entry.status is StepStatus.DONE:
            self._made[step.server] = entry

    def having(self, status: StepStatus) -> list[JournalEntry]:
        return [self.entries[number] for number in sorted(self._with[status])]

    def progress(self, *changed: JournalEntry) -> dict[str, int]:
        """Count the steps by status, as they would be after some changes."""
        counts = Counter({s.value: len(ids) for s, ids in self._with.items()})
        for entry in {each.step.id: each for each in changed}.values():
            if before := self.entries.get(entry.step.id):
                counts[before.status.value] -= 1
            counts[entry.status.value] += 1
        return {**counts, "total": counts.total()}

    def server_of(self, step: Step, undoes: int | None) -> str | None:
        """Return the UUID of the server that a step is to act on."""
        if step.action in _NO_SERVER:
            return None
        if undoes and step.action is Action.DELETE:
            # A create that failed is known by its mark alone.
            return step.key
        made = self._made.get(step.server)
        return step.key or (made.server if made else None)

    def ready(self, run: Run) -> Iterator[JournalEntry]:
        """Yield the steps that may start now."""
        if run.move_request and run.stopping:
            yield from self._unshelving()
            yield from self._returning(run)
            return
        if run.stopping not in (None, Stopping.REPLANNED):
            return
        # Many steps have the same dependencies, so cache the answer.
        met: dict[tuple[int, ...], bool] = {}
        for entry in self.having(StepStatus.PENDING):
            step = entry.step
            # A new plan would not know that a server has yet to be checked.
            if run.stopping and step.action is not Action.CHECK:
                continue
            if step.after not in met:
                met[step.after] = all(self._passed(run, n) for n in step.after)
            if met[step.after]:
                yield entry

    def failures(self, run: Run) -> list[JournalEntry]:
        failed = self.having(StepStatus.FAILED)
        return [entry for entry in failed if entry.step.id >= run.first_step]

    def failed_as_pending(self, run: Run) -> list[JournalEntry]:
        """Return the failed steps as pending, with only their saved state."""
        return [
            JournalEntry(entry.step, notes={FOUND: entry.notes[FOUND]})
            if FOUND in entry.notes
            else JournalEntry(entry.step)
            for entry in self.failures(run)
        ]

    def is_irreversible(self) -> bool:
        """Say whether a final step has begun to remove the originals."""
        return any(
            entry.step.final
            and entry.started_at is not None
            and entry.step.action not in _HARMLESS
            for entry in self.entries.values()
        )

    def failures_in_a_row(self) -> int:
        """Count the failures since a server last reached its host."""
        arrivals = (e for e in self.having(StepStatus.DONE) if e.step.takes)
        last = max((entry.revision for entry in arrivals), default=0)
        return sum(e.revision > last for e in self.having(StepStatus.FAILED))

    def pending_as_dropped(self) -> list[JournalEntry]:
        return [
            dataclasses.replace(entry, status=StepStatus.DROPPED, awaits=None)
            for entry in self.having(StepStatus.PENDING)
        ]

    def continued(self, steps: Sequence[Step]) -> list[JournalEntry]:
        """Number a new plan's steps to come after all that has been done."""
        if not self.entries:
            return list(map(JournalEntry, steps))
        barrier = max(self.entries) + 1
        tried = self._with[StepStatus.DONE] | self._with[StepStatus.FAILED]
        inner = {n for at in tried for n in self.entries[at].step.after}
        after = tuple(sorted(tried - inner))
        wait = Step(barrier, Action.WAIT, None, None, after, "planned again")
        later = (JournalEntry(step.following(barrier)) for step in steps)
        return [JournalEntry(wait, StepStatus.DONE), *later]

    def _unshelving(self) -> Iterator[JournalEntry]:
        """Yield the steps of groups being shelved, which no stop halts."""
        cohorts: dict[str, list[JournalEntry]] = {}
        for entry in self.entries.values():
            dropped = entry.status is StepStatus.DROPPED
            if COHORT in entry.notes and not dropped:
                cohorts.setdefault(entry.notes[COHORT], []).append(entry)
        for entries in cohorts.values():
            statuses = {entry.status for entry in entries}
            going = len(statuses) > 1 and StepStatus.FAILED not in statuses
            unfinished = {e.step.id for e in entries if e.status in _OPEN}
            for entry in entries:
                # A step with no host unshelves after its group failed.
                wanted = going or entry.step.host is None
                due = wanted and entry.status is StepStatus.PENDING
                if due and unfinished.isdisjoint(entry.step.after):
                    yield entry

    def _returning(self, run: Run) -> Iterator[JournalEntry]:
        """Yield a campaign's steps that put things back in service."""
        if not run.campaign or run.forced:
            return
        for entry in self.having(StepStatus.PENDING):
            step = entry.step
            returns = step.action in (Action.ENABLE, Action.START)
            if returns and all(self._passed(run, n) for n in step.after):
                yield entry

    def _passed(self, run: Run, number: int) -> bool:
        entry = self.entries[number]
        if entry.status is not StepStatus.FAILED:
            return entry.status is StepStatus.DONE
        if run.status is RunStatus.ROLLING_BACK:
            # The original may have been unhealthy before the plan, too.
            return entry.step.action is Action.CHECK
        return entry.step.final and run.options.force
