"""Drives every run: starts its steps, and handles its end."""

import dataclasses
import datetime
import functools
import threading
from collections.abc import Callable

from oslo_log import log

from bayplan.executor import move_journal, refused_hosts, rollback
from bayplan.executor.driver_api import INSTEAD_OF, NO_ROOM, Interrupted
from bayplan.executor.journal import Journal
from bayplan.model.errors import Unavailable
from bayplan.model.moves import Move
from bayplan.model.run import (
    JournalEntry,
    Run,
    RunStatus,
    StepStatus,
    Stopping,
)
from bayplan.model.step import Action
from bayplan.service.maintenance.moves import MoveManager
from bayplan.service.runs import (
    campaign_runs,
    maintain_step,
    move_runs,
    replanning,
    rollback_planning,
)
from bayplan.service.runs.step_runner import RunContext, StepRunner
from bayplan.service.state import stack_moves
from bayplan.service.state.run_updates import IDLE
from bayplan.service.state.snapshot import RegionState
from bayplan.service.state.transaction import Transaction

LOG = log.getLogger(__name__)

# Seconds before work is tried again, when the database or the tracker failed.
_RETRY = 2.0
# Stands for a step's id, in work that is on a whole run.
_PLANNING = 0

Job = Callable[[], None]


def on_a_thread(job: Job) -> None:
    # A daemon, since a step may be stuck on a dead API.
    threading.Thread(target=job, name="step", daemon=True).start()


class Conductor:
    """Keeps all its state in the journal, so a new engine can resume."""

    def __init__(
        self,
        context: RunContext,
        move_manager: MoveManager,
        most_steps: int,
        time_limit: float,
        launch: Callable[[Job], None] = on_a_thread,
    ) -> None:
        self._context, self._region = context, context.region
        self._most_steps, self._time_limit = most_steps, time_limit
        self._moves, self._launch = move_manager, launch
        self._working: set[tuple[str, int]] = set()

    @property
    def idle(self) -> bool:
        return not self._working

    def advance(self) -> bool:
        """Do what can be done without waiting. Say whether there was any."""
        moved = self._make_way_for_removals()
        for run_id in self._region.snapshot().runs:
            try:
                moved |= self._advance(run_id)
            except Unavailable:
                raise
            except Exception:
                # The runs after it must not wait for ever.
                LOG.exception("Plan %s cannot be taken forward", run_id)
        return moved

    def _make_way_for_removals(self) -> bool:
        """Cancel the runs that a forced `state: absent` is queued behind."""
        with self._region.transaction() as tx:
            for removal in filter(_is_forced_removal, tx.state.runs.values()):
                why = f"Plan {removal.id} removes the deployment by force."
                runs = tx.state.runs_of(removal.deployment.key)
                for run in runs[: runs.index(removal)]:
                    cancelled = run.stopping is Stopping.CANCELLED
                    if not (cancelled or run.id in tx.change.runs):
                        tx.runs.cancel(run, remaining=(why,))
        return bool(tx.change.runs)

    def _advance(self, run_id: str) -> bool:
        # Read first: a step that ends after this must not be launched again.
        working = set(self._working)
        with self._region.transaction() as tx:
            run = tx.state.runs.get(run_id)
            if run is None or run.status is RunStatus.PAUSED or run.waiting:
                return False
            journal = tx.state.journal(run_id)
            started = journal.having(StepStatus.STARTED)
            self._await_drains(tx, run, started)
            for entry in filter(maintain_step.awaits_answer, started):
                maintain_step.expire(tx, run, entry)
            run = tx.change.runs.get(run_id, run)
            if run.status is not RunStatus.QUEUED:
                self._start(tx, run)
            if not started and not tx.change.entries.get(run_id):
                self._conclude(tx, run)
        moved = not tx.change.empty
        journal = self._region.snapshot().journal(run_id)
        for entry in journal.having(StepStatus.STARTED):
            step, busy = entry.step, (run_id, entry.step.id) in working
            busy |= maintain_step.awaits_answer(entry)
            if step.action is not Action.DRAIN and not busy:
                job = StepRunner(self._context, run, entry).perform
                moved |= self._work(run_id, step.id, job)
        return moved

    def _start(self, tx: Transaction, run: Run) -> None:
        journal, now = tx.state.journal(run.id), tx.now
        threads, begun = self._threads_for(tx.state, run), []
        for entry in journal.ready(run):
            action = entry.step.action
            if awaits := stack_moves.awaited(tx.state, journal, entry, now):
                if entry.awaits != awaits:
                    waiting = dataclasses.replace(entry, awaits=awaits)
                    tx.runs.put_steps(run, [waiting])
                continue
            if action not in (Action.WAIT, Action.DRAIN):
                if threads <= 0:
                    continue
                threads -= 1
            instant = action is Action.WAIT
            begun.append(
                dataclasses.replace(
                    entry,
                    status=StepStatus.DONE if instant else StepStatus.STARTED,
                    server=journal.server_of(entry.step, entry.undoes),
                    awaits=_notice(entry),
                    started_at=now,
                    ended_at=now if instant else None,
                )
            )
        tx.runs.put_steps(run, begun, announce=True)
        for entry in begun:
            if entry.step.action is Action.DRAIN:
                stored = tx.change.entries[run.id][entry.step.id]
                tx.events.notice(run, stored, _deadline(entry))

    def _threads_for(self, state: RegionState, run: Run) -> int:
        """Share the threads fairly between runs and between projects."""
        runs = state.runs
        working = [run_id for run_id, _ in list(self._working)]
        rivals = sum(each.status not in IDLE for each in runs.values())
        share = max(1, self._most_steps // rivals) - working.count(run.id)
        free = self._most_steps - len(working)
        # One project's health checks could hold every thread for hours.
        served = {runs[n].deployment.project for n in working if n in runs}
        return min(share, max(free, run.deployment.project not in served))

    def _await_drains(
        self, tx: Transaction, run: Run, started: list[JournalEntry]
    ) -> None:
        now, ended = tx.now, []
        for entry in started:
            if entry.step.action is not Action.DRAIN:
                continue
            entry = dataclasses.replace(entry, awaits=None)
            if run.stopping:
                ended.append(
                    dataclasses.replace(entry, status=StepStatus.PENDING)
                )
            elif now >= _deadline(entry):
                done = dataclasses.replace(
                    entry, status=StepStatus.DONE, ended_at=now
                )
                ended.append(done)
        tx.runs.put_steps(run, ended, announce=True)

    def _conclude(self, tx: Transaction, run: Run) -> None:
        """End or replan a run that has no step under way."""
        journal, limit = tx.state.journal(run.id), self._time_limit
        if next(journal.ready(run), None):
            return
        if campaign_runs.is_waiting(run, tx.now):
            return
        failed = ["failed"] if run.failure else []
        pausing = run.stopping is Stopping.PAUSED
        if run.move_request and (not pausing or move_journal.rescues(journal)):
            job = functools.partial(
                move_runs.go_on, self._moves, self._region, run, limit
            )
            self._work(run.id, _PLANNING, job)
        elif run.stopping is Stopping.CANCELLED:
            back = run.status is RunStatus.ROLLING_BACK
            left = _not_undone(run, journal) if back else ()
            tx.runs.end(run, RunStatus.CANCELLED, not_undone=left)
        elif pausing:
            if run.campaign and campaign_runs.start_before_pause(tx, run):
                return
            if len(tx.state.runs_of(run.deployment.key)) > 1:
                # The deployment's deletion is queued, and would never start.
                tx.runs.end(run, RunStatus.FAILED)
                return
            status, events = RunStatus.PAUSED, [*failed, "paused"]
            tx.runs.update(run, events, status=status, stopping=None)
        elif run.stopping is Stopping.ROLLED_BACK:
            if rollback_planning.hosts_left(journal):
                job = functools.partial(
                    rollback_planning.plan_and_begin, self._context, run
                )
                self._work(run.id, _PLANNING, job)
            else:
                rollback_planning.begin(tx, run, rollback.steps(run, journal))
        elif (
            run.stopping is Stopping.REPLANNED
            or run.status is RunStatus.QUEUED
        ):
            if tx.state.first_run(run.deployment.key) is run:
                job = functools.partial(
                    replanning.replan, self._context, run, limit
                )
                self._work(run.id, _PLANNING, job)
        elif run.status is RunStatus.ROLLING_BACK:
            failures = journal.failures(run)
            back = all(e.step.action is Action.CHECK for e in failures)
            status = RunStatus.ROLLED_BACK if back else RunStatus.FAILED
            left = _not_undone(run, journal)
            tx.runs.end(run, status, not_undone=left)
        elif journal.failures(run):
            tx.runs.end(run, RunStatus.FAILED)
        else:
            tx.runs.end(run, RunStatus.COMPLETED)

    def _work(self, run_id: str, number: int, job: Job) -> bool:
        if (key := (run_id, number)) in self._working:
            return False
        self._working.add(key)

        def guarded() -> None:
            try:
                job()
            except (Interrupted, Exception) as error:
                expected = isinstance(error, Interrupted | Unavailable)
                LOG.warning(
                    "Work on plan %s was cut short, and will be taken up "
                    "again: %r",
                    run_id,
                    error,
                    exc_info=not expected,
                )
                self._context.pause(_RETRY)
            finally:
                self._working.discard(key)
                self._region.changed.set()

        self._launch(guarded)
        return True


def _is_forced_removal(run: Run) -> bool:
    queued = run.status is RunStatus.QUEUED
    return queued and run.deployment.absent and run.options.force


def _not_undone(run: Run, journal: Journal) -> tuple[str, ...]:
    elsewhere = (
        f"{'another server' if isinstance(e.step, Move) else e.step.server}: "
        "it is on another host, since "
        + (
            "Nova turned its own down"
            if e.notes[INSTEAD_OF] in refused_hosts.of(e)
            else "its own cannot take it"
            if NO_ROOM in e.notes
            else "its own is out of service"
        )
        for e in journal.having(StepStatus.DONE)
        if INSTEAD_OF in e.notes
    )
    return (*rollback.remains(run, journal), *dict.fromkeys(elsewhere))


def _notice(entry: JournalEntry) -> str | None:
    """Say what a drain step awaits."""
    if entry.step.action is not Action.DRAIN:
        return None
    assert entry.step.spec
    seconds = entry.step.spec.update.drain_timeout
    if not seconds:
        return None
    return f"its notice to be acknowledged, for up to {seconds:g} s"


def _deadline(entry: JournalEntry) -> datetime.datetime:
    assert entry.started_at and entry.step.spec
    seconds = entry.step.spec.update.drain_timeout
    return entry.started_at + datetime.timedelta(seconds=seconds)
