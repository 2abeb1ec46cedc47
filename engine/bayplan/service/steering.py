"""The calls that steer a run: roll back, cancel, resume, acknowledge."""

import dataclasses
from collections.abc import Callable
from typing import Any

from bayplan.executor import undoing
from bayplan.executor.journal import Journal
from bayplan.formats import Doc
from bayplan.model import consent
from bayplan.model.deployment import Deployment
from bayplan.model.errors import Conflict, NotFound
from bayplan.model.intent import Intent
from bayplan.model.run import Run, RunStatus, StepStatus, Stopping
from bayplan.model.step import Action, Step
from bayplan.service.adviser import Request
from bayplan.service.applier import Applier, Order
from bayplan.service.committer import Committer, Ticket
from bayplan.service.recorder import Recorder
from bayplan.store.records import Change
from bayplan.tracker.tracker import Tracker

_AT_A_STANDSTILL = (RunStatus.PAUSED, RunStatus.QUEUED, RunStatus.WAITING)


class Steering:
    def __init__(
        self,
        committer: Committer,
        recorder: Recorder,
        applier: Applier,
        tracker: Tracker,
    ) -> None:
        self._committer, self._recorder = committer, recorder
        self._books, self._applier = recorder.books, applier
        self._tracker = tracker

    def rollback(
        self, ticket: Ticket, run_id: str, deadline: float, intent: Intent
    ) -> Doc:
        """Undo a run's steps or, if it is too late, plan a way back."""
        with self._committer.earlier_answer(ticket) as plan_id:
            if plan_id:
                return self._books.plan_with_run(plan_id)
            with self._books.locked() as change:
                run = self._latest(run_id)
                journal = self._books.journal(run_id, load=True)
                late = (
                    run.status is RunStatus.COMPLETED or journal.past_return()
                )
                if not late:
                    _spare_the_protected(run, journal, intent)
                    self._turn_back(change, run, intent)
                    if run.status is not RunStatus.ROLLING_BACK:
                        consent.require(intent.consent, _undoing(run, journal))
                    change.receipt = ticket.receipt(run_id)
                    self._books.commit(change)
                    return self._books.plan_with_run(run_id)
            if not run.ended:
                raise Conflict(
                    f"plan {run_id} has begun to remove what it replaced: "
                    "roll it back once it has ended"
                )
            previous = self._way_back(run, journal)
            intent = dataclasses.replace(
                intent,
                # The way back from a scale is a scale.
                scope=run.intent.scope,
                drop_first=undoing.added(journal),
            )
            order = Order(
                Request(previous, deadline, intent),
                run.user,
                expendable=None if intent.force else undoing.written(journal),
            )
            return self._books.plan_with_run(
                self._applier.begin(ticket, lambda: order)
            )

    def cancel(self, ticket: Ticket, run_id: str) -> Doc:
        def cancel(change: Change, run: Run) -> None:
            again = run.stopping is Stopping.CANCELLED
            cancel_run(self._recorder, change, run, forced=again)

        return self._steer(ticket, run_id, cancel)

    def resume(
        self, ticket: Ticket, run_id: str, agreed: consent.Consent = None
    ) -> Doc:
        def resume(change: Change, run: Run) -> None:
            if run.status is not RunStatus.PAUSED:
                raise Conflict(f"plan {run_id} is {run.status}, not paused")
            journal = self._books.journal(run_id)
            again = journal.retrying(run)
            rest = *again, *journal.having(StepStatus.PENDING)
            consent.require(agreed, (entry.step for entry in rest))
            if agreed is not None:
                intent = dataclasses.replace(run.intent, consent=agreed)
                run = dataclasses.replace(run, intent=intent)
            self._recorder.steps(change, run, again)
            self._recorder.run(
                change,
                run,
                ["resumed"],
                status=RunStatus.RUNNING,
                failure=None,
            )

        return self._steer(ticket, run_id, resume)

    def acknowledge(self, ticket: Ticket, run_id: str, number: int) -> Doc:
        def acknowledge(change: Change, run: Run) -> None:
            entry = self._books.journal(run_id, load=True).entries.get(number)
            if entry is None or entry.step.action is not Action.DRAIN:
                raise NotFound(f"plan {run_id} has no drain step {number}")
            if entry.status is StepStatus.PENDING:
                raise Conflict(f"step {number} has given no notice yet")
            if entry.status is StepStatus.STARTED:
                done = dataclasses.replace(
                    entry,
                    status=StepStatus.DONE,
                    awaits=None,
                    ended_at=self._recorder.now(),
                )
                self._recorder.steps(change, run, [done], announce=True)

        return self._steer(ticket, run_id, acknowledge)

    def _steer(
        self, ticket: Ticket, run_id: str, act: Callable[[Change, Run], None]
    ) -> Doc:
        with self._committer.earlier_answer(ticket) as repeated:
            if not repeated:
                with self._books.locked() as change:
                    act(change, self._run(run_id))
                    change.receipt = ticket.receipt(run_id)
                    self._books.commit(change)
        return self._books.summary(self._run(run_id))

    def _turn_back(self, change: Change, run: Run, intent: Intent) -> None:
        if run.status is RunStatus.QUEUED:
            self._recorder.end(change, run, RunStatus.CANCELLED)
        elif run.status is RunStatus.ROLLED_BACK:
            raise Conflict(f"plan {run.id} has been rolled back already")
        elif run.status is not RunStatus.ROLLING_BACK:
            if run.ended and self._books.runs_of(run.deployment.key):
                raise Conflict(
                    f"another plan for {run.deployment.name} is under way"
                )
            if run.deployment.key in self._books.holds:
                raise Conflict(f"{run.deployment.name} has a hold: release it")
            self._recorder.run(
                change,
                run,
                status=RunStatus.RUNNING,
                not_undone=(),
                stopping=Stopping.ROLLED_BACK,
                forced=intent.force,
                intent=dataclasses.replace(
                    run.intent,
                    force=run.intent.force or intent.force,
                    skip_drain=run.intent.skip_drain or intent.skip_drain,
                    withheld=intent.withheld,
                ),
            )

    def _way_back(self, run: Run, journal: Journal) -> Deployment:
        """Return the earlier manifest, unless it lacks what was there."""
        recorded = self._books.deployments.get(run.deployment.key)
        last = recorded.manifest if recorded else None
        if run.status is RunStatus.COMPLETED and last not in (
            None,
            run.deployment,
        ):
            raise Conflict(
                f"a manifest that needed no step was applied after plan "
                f"{run.id}: apply the one that you want"
            )
        entries = journal.entries.values()
        made = {e.server for e in entries if e.step.action is Action.CREATE}
        there = self._tracker.snapshot().members.get(run.deployment.key, ())
        known = {*there, *(entry.step.key for entry in entries)} - {None}
        if any(entry.step.action is Action.ADOPT for entry in entries) or (
            run.previous is None and known - made
        ):
            raise Conflict(
                f"plan {run.id} took over servers that no earlier manifest "
                "has, and a rollback would delete them: apply a manifest "
                "instead"
            )
        if run.previous is None:
            return dataclasses.replace(run.deployment, absent=True)
        return _with_disks_of(run.deployment, run.previous)

    def _run(self, run_id: str) -> Run:
        if (run := self._books.run(run_id)) is None:
            raise NotFound(f"plan {run_id} has been purged")
        return run

    def _latest(self, run_id: str) -> Run:
        run = self._run(run_id)
        if run.errand or run.waiting:
            what = "moves servers" if run.errand else "only waits for room"
            raise Conflict(
                f"plan {run_id} {what}: it can be cancelled, but not undone"
            )
        latest = self._books.store.runs.latest(run.deployment.key)
        if run.ended and latest and latest.id != run_id:
            raise Conflict(
                f"only the latest plan for {run.deployment.name} can be "
                f"rolled back, and that is {latest.id}"
            )
        return run


def cancel_run(
    recorder: Recorder, change: Change, run: Run, **fields: Any
) -> None:
    if run.status in _AT_A_STANDSTILL:
        recorder.end(change, run, RunStatus.CANCELLED, **fields)
    elif not run.ended:
        recorder.stop(change, run, Stopping.CANCELLED, **fields)


def _undoing(run: Run, journal: Journal) -> list[Step]:
    """Foresee a rollback's steps. Those under way will have been tried."""
    tried = (
        dataclasses.replace(entry, status=StepStatus.FAILED)
        for entry in journal.having(StepStatus.STARTED)
    )
    ended = Journal([*journal.entries.values(), *tried])
    return [entry.step for entry in undoing.steps(run, ended)]


def _with_disks_of(later: Deployment, earlier: Deployment) -> Deployment:
    """Disks never shrink, so they stay as large as they have grown."""
    groups = dict(earlier.groups)
    for name, group in earlier.groups.items():
        grown = later.groups.get(name, group).disk
        if group.disk and grown and grown.size_gb > group.disk.size_gb:
            disk = dataclasses.replace(group.disk, size_gb=grown.size_gb)
            groups[name] = dataclasses.replace(group, disk=disk)
    return dataclasses.replace(earlier, groups=groups)


def _spare_the_protected(run: Run, journal: Journal, intent: Intent) -> None:
    """What a cancelled plan built may have been in use ever since."""
    if run.status is not RunStatus.CANCELLED or intent.force:
        return
    for entry in journal.having(StepStatus.DONE):
        step = entry.step
        built = step.action is Action.CREATE and not entry.undoes
        if built and step.spec and step.spec.protected:
            raise Conflict(
                f"a rollback would delete {step.server}, which is protected: "
                "force it"
            )
