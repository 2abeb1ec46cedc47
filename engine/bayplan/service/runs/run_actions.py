"""The calls on a run: roll back, cancel, pause, resume and acknowledge."""

import dataclasses
import functools
from collections.abc import Callable, Collection
from typing import NamedTuple

from bayplan.executor import rollback
from bayplan.executor.journal import Journal
from bayplan.formats import Doc
from bayplan.model import consent
from bayplan.model.deployment import Deployment
from bayplan.model.errors import Conflict, InvalidInput, NotFound
from bayplan.model.plan_options import PlanOptions
from bayplan.model.run import Run, RunStatus, StepStatus, Stopping
from bayplan.model.step import Action, Step
from bayplan.service.deployments.apply import ApplyManager, ApplyRequest
from bayplan.service.planning.calls import KeyedCall, earlier_answer
from bayplan.service.planning.manager import Request
from bayplan.service.runs import campaign_runs, maintain_step
from bayplan.service.state.region import Outdated, Region
from bayplan.service.state.snapshot import RegionState
from bayplan.service.state.transaction import Transaction
from bayplan.tracker.tracker import Tracker


class _Stored(NamedTuple):
    """A run and its journal, read from the database if the run has ended."""

    state: RegionState
    run: Run
    journal: Journal


class RunActions:
    def __init__(
        self, region: Region, apply_manager: ApplyManager, tracker: Tracker
    ) -> None:
        self._region, self._tracker = region, tracker
        self._apply_manager = apply_manager

    def rollback(
        self,
        call: KeyedCall,
        run_id: str,
        deadline: float,
        options: PlanOptions,
    ) -> Doc:
        """Undo a run's steps or, if it is too late, plan a way back."""
        with earlier_answer(self._region, call) as plan_id:
            if plan_id:
                return self._region.plan_with_run(plan_id)
            late = self._region.plan_and_commit(
                lambda _: self._read(run_id),
                functools.partial(self._undo, call, options),
            )
            if late is None:
                return self._region.plan_with_run(run_id)
            _, run, journal = late
            if not run.ended:
                raise Conflict(
                    f"plan {run_id} has begun to remove what it replaced: "
                    "roll it back once it has ended"
                )
            previous = self._earlier_manifest(run, journal)
            options = dataclasses.replace(
                options,
                # A scale is undone by a scale.
                scope=run.options.scope,
                drop_first=rollback.added(journal),
                released=rollback.released(journal),
            )
            expendable = None if options.force else rollback.written(journal)
            request = ApplyRequest(
                Request(previous, deadline, options),
                run.user,
                expendable=expendable,
            )
            return self._region.plan_with_run(
                self._apply_manager.begin(call, lambda: request)
            )

    def cancel(self, call: KeyedCall, run_id: str) -> Doc:
        def cancel(tx: Transaction, run: Run) -> None:
            again = run.stopping is Stopping.CANCELLED
            tx.runs.cancel(run, forced=again)

        return self._change_run(call, run_id, cancel)

    def pause(self, call: KeyedCall, run_id: str) -> Doc:
        def pause(tx: Transaction, run: Run) -> None:
            if run.status is RunStatus.PAUSED:
                return
            if run.status is not RunStatus.RUNNING:
                raise Conflict(f"plan {run_id} is {run.status}, not running")
            if len(tx.state.runs_of(run.deployment.key)) > 1:
                raise Conflict(f"another plan is queued behind plan {run_id}")
            tx.runs.stop(run, Stopping.PAUSED)

        return self._change_run(call, run_id, pause)

    def resume(
        self,
        call: KeyedCall,
        run_id: str,
        agreed: consent.Consent = None,
        without: Collection[str] = (),
    ) -> Doc:
        def resume(tx: Transaction, run: Run) -> None:
            if run.status is not RunStatus.PAUSED:
                raise Conflict(f"plan {run_id} is {run.status}, not paused")
            journal = tx.state.journal(run_id)
            failed = journal.failed_as_pending(run)
            if without:
                run = campaign_runs.without(run, journal, without)
            again = campaign_runs.retried(run, journal, failed)
            if without or len(again) < len(failed):
                run = dataclasses.replace(run, stopping=Stopping.REPLANNED)
            rest = *again, *journal.having(StepStatus.PENDING)
            now, before = agreed, run.options.consent
            if run.campaign and now is not None:
                # The waves that are not in the journal yet keep theirs.
                now = None if before is None else now | before
            consent.require(now, (entry.step for entry in rest))
            if now is not None:
                options = dataclasses.replace(run.options, consent=now)
                run = dataclasses.replace(run, options=options)
            tx.runs.put_steps(run, again)
            tx.runs.update(
                run, ["resumed"], status=RunStatus.RUNNING, failure=None
            )

        return self._change_run(call, run_id, resume)

    def acknowledge(
        self,
        call: KeyedCall,
        run_id: str,
        number: int,
        error: str | None = None,
    ) -> Doc:
        stored = self._journal(self._region.snapshot(), run_id)

        def acknowledge(tx: Transaction, run: Run) -> None:
            entry = tx.state.journals.get(run_id, stored).entries.get(number)
            action = Action.MAINTAIN if run.campaign else Action.DRAIN
            if entry is None or entry.step.action is not action:
                raise NotFound(f"plan {run_id} has no {action} step {number}")
            if error and not run.campaign:
                raise InvalidInput("only a maintain step can be told to fail")
            if entry.status is StepStatus.PENDING or (
                run.campaign and not maintain_step.awaits_answer(entry)
            ):
                raise Conflict(f"step {number} has given no notice yet")
            if run.campaign and entry.status is StepStatus.FAILED:
                raise Conflict(f"step {number} has failed: {entry.error}")
            if error and entry.status is StepStatus.DONE:
                raise Conflict(f"step {number} has succeeded already")
            if error:
                maintain_step.fail(tx, run, entry, error)
            elif entry.status is StepStatus.STARTED and not run.ended:
                done = dataclasses.replace(
                    entry, status=StepStatus.DONE, awaits=None, ended_at=tx.now
                )
                tx.runs.put_steps(run, [done], announce=True)

        return self._change_run(call, run_id, acknowledge)

    def _change_run(
        self,
        call: KeyedCall,
        run_id: str,
        act: Callable[[Transaction, Run], None],
    ) -> Doc:
        def commit(tx: Transaction, run: Run) -> None:
            if not run.ended and run_id not in tx.state.runs:
                raise Outdated
            act(tx, tx.state.runs.get(run_id, run))
            tx.change.idempotency_record = call.record(run_id)

        with earlier_answer(self._region, call) as repeated:
            if not repeated:
                self._region.plan_and_commit(
                    lambda _: self._run(run_id), commit, urgent=True
                )
        run = self._run(run_id)
        return self._region.snapshot().summary(run)

    def _journal(self, state: RegionState, run_id: str) -> Journal:
        if run_id in state.runs:
            return state.journal(run_id)
        return Journal(self._region.store.runs.changes(run_id))

    def _read(self, run_id: str) -> _Stored:
        state = self._region.snapshot()
        run = self._latest(run_id)
        return _Stored(state, run, self._journal(state, run_id))

    def _undo(
        self,
        call: KeyedCall,
        options: PlanOptions,
        tx: Transaction,
        stored: _Stored,
    ) -> _Stored | None:
        """Start to undo a run's steps. If it is too late, return the run."""
        then, run, journal = stored
        key = run.deployment.key
        if run.id in tx.state.runs:
            run, journal = tx.state.runs[run.id], tx.state.journal(run.id)
        elif run.id in then.runs or (
            # A later run may have begun and ended.
            tx.state.deployments.get(key) is not then.deployments.get(key)
        ):
            raise Outdated
        if run.status is RunStatus.COMPLETED or journal.is_irreversible():
            return _Stored(tx.state, run, journal)
        _spare_the_protected(run, journal, options)
        if run.ended:
            tx.runs.reopen(run, journal)
        self._begin_undo(tx, run, options)
        if run.status is not RunStatus.ROLLING_BACK:
            consent.require(options.consent, _undoing(run, journal))
        tx.change.idempotency_record = call.record(run.id)
        return None

    def _begin_undo(
        self, tx: Transaction, run: Run, options: PlanOptions
    ) -> None:
        if run.status is RunStatus.QUEUED:
            tx.runs.end(run, RunStatus.CANCELLED)
        elif run.status is RunStatus.ROLLED_BACK:
            raise Conflict(f"plan {run.id} has been rolled back already")
        elif run.status is not RunStatus.ROLLING_BACK:
            if run.ended and tx.state.runs_of(run.deployment.key):
                raise Conflict(
                    f"another plan for {run.deployment.name} is under way"
                )
            if run.deployment.key in tx.state.holds:
                raise Conflict(f"{run.deployment.name} has a hold: release it")
            tx.runs.update(
                run,
                status=RunStatus.RUNNING,
                not_undone=(),
                stopping=Stopping.ROLLED_BACK,
                forced=options.force,
                options=dataclasses.replace(
                    run.options,
                    force=run.options.force or options.force,
                    skip_drain=run.options.skip_drain or options.skip_drain,
                    withheld=options.withheld,
                ),
            )

    def _earlier_manifest(self, run: Run, journal: Journal) -> Deployment:
        """Return the earlier manifest, unless it lacks what was there."""
        recorded = self._region.snapshot().deployments.get(run.deployment.key)
        last = recorded.manifest if recorded else None
        completed = run.status is RunStatus.COMPLETED
        if completed and last not in (None, run.deployment):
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
        if (run := self._region.run(run_id)) is None:
            raise NotFound(f"plan {run_id} has been purged")
        return run

    def _latest(self, run_id: str) -> Run:
        run = self._run(run_id)
        if run.move_request or run.waiting:
            what = "only waits for room" if run.waiting else "moves servers"
            raise Conflict(
                f"plan {run_id} {what}: it can be cancelled, but not undone"
            )
        latest = self._region.store.runs.latest(run.deployment.key)
        if run.ended and latest and latest.id != run_id:
            raise Conflict(
                f"only the latest plan for {run.deployment.name} can be "
                f"rolled back, and that is {latest.id}"
            )
        return run


def _undoing(run: Run, journal: Journal) -> list[Step]:
    """Predict a rollback's steps, counting those under way as tried."""
    tried = (
        dataclasses.replace(entry, status=StepStatus.FAILED)
        for entry in journal.having(StepStatus.STARTED)
    )
    again = rollback.reconsidered(journal)
    ended = Journal([*journal.entries.values(), *tried, *again])
    return [entry.step for entry in rollback.steps(run, ended)]


def _with_disks_of(later: Deployment, earlier: Deployment) -> Deployment:
    """Disks never shrink, so they stay as large as they have grown."""
    groups = dict(earlier.groups)
    for name, group in earlier.groups.items():
        grown = later.groups.get(name, group).disk
        if group.disk and grown and grown.size_gb > group.disk.size_gb:
            disk = dataclasses.replace(group.disk, size_gb=grown.size_gb)
            groups[name] = dataclasses.replace(group, disk=disk)
    return dataclasses.replace(earlier, groups=groups)


def _spare_the_protected(
    run: Run, journal: Journal, options: PlanOptions
) -> None:
    """Refuse to delete protected servers: they may have been in use since."""
    if run.status is not RunStatus.CANCELLED or options.force:
        return
    for entry in journal.having(StepStatus.DONE):
        step = entry.step
        built = step.action is Action.CREATE and not entry.undoes
        if built and step.spec and step.spec.protected:
            raise Conflict(
                f"a rollback would delete {step.server}, which is protected: "
                "force it"
            )
