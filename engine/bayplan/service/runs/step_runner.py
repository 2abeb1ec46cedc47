"""Performs one step, on a thread of its own, and commits how it ended."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from oslo_context.context import RequestContext
from oslo_log import log

from bayplan.executor import (
    move_journal,
    refused_hosts,
    rollback,
)
from bayplan.executor.driver_api import (
    COHORT,
    DYNAMIC_PORTS,
    INSTEAD_OF,
    MADE,
    NO_ROOM,
    TO_RESTORE,
    Abandoned,
    BalancerMembers,
    Cancelled,
    Driver,
    HostRejected,
    Interrupted,
    NeedsReplan,
    Result,
    SchedulerLags,
    StepFailed,
    Task,
)
from bayplan.executor.journal import Journal
from bayplan.formats import project_resources
from bayplan.model.delegation import Delegation
from bayplan.model.deployment import DeploymentKey
from bayplan.model.errors import Conflict, Unavailable
from bayplan.model.run import JournalEntry, Run, StepStatus, Stopping
from bayplan.model.step import ON_MEMBER_RESOURCES, Action, Step
from bayplan.planner.rollback_hosts import ARRIVALS
from bayplan.service.deployments import balancer_monitor
from bayplan.service.planning.manager import PlanningManager
from bayplan.service.runs import (
    hardware_checks,
    maintain_step,
    step_failures,
    tasks,
)
from bayplan.service.runs.preconditions import Preconditions
from bayplan.service.state.region import Outdated, Region
from bayplan.service.state.transaction import Transaction
from bayplan.tracker.tracker import Tracker

LOG = log.getLogger(__name__)

# These steps change nothing that the tracker has.
_UNSEEN = (Action.CHECK, Action.JOIN, Action.LEAVE, *ON_MEMBER_RESOURCES)
# The notes that a rollback's step may have before it has asked anything.
_BEFORE_UNDOING = {TO_RESTORE, INSTEAD_OF, NO_ROOM}
# Seconds before a waiting step reports what it waits for, and between its
# checks for a cancel.
_BRIEF = 2.0
_GLANCE = 1.0
# After a cancel: for a step to end by itself, and then to clean up.
_GRACE = 3.0
_CLEANING = 10.0
# Seconds between requests for a host that Nova's scheduler is behind on, and
# how many are made if Nova's clock says that it still is.
_LAG_PAUSE = 15.0
_LAG_TRIES = 12


@dataclass(frozen=True)
class RunContext:
    region: Region
    planner: PlanningManager
    tracker: Tracker
    driver: Driver
    # Waits for some seconds, and says whether the engine is stopping.
    pause: Callable[[float], bool]
    delegation: Callable[[DeploymentKey], Delegation | None] = lambda _: None


class StepRunner:
    """The step's Supervisor. If a commit fails, the step is redone."""

    def __init__(
        self, context: RunContext, run: Run, entry: JournalEntry
    ) -> None:
        self._context, self._region = context, context.region
        self._run, self._entry = run, entry
        self._preconditions = Preconditions(self._region, context.planner, run)
        self._waited = 0.0
        # When the run was cancelled, and when the step was first told so.
        self._cancelled_at: float | None = None
        self._stopped_at: float | None = None

    def perform(self) -> None:
        # For the log's lines, and for Nova's.
        RequestContext(request_id=self._run.request_id)
        entry, step = self._entry, self._entry.step
        result, error = Result(), None
        try:
            if step.action is Action.MAINTAIN:
                self._announce_empty_host()
                return
            if entry.notes.keys() <= {COHORT}:
                self._preconditions.check(entry)
            if entry.undoes and entry.notes.keys() <= _BEFORE_UNDOING:
                self._require_original()
                self._avoid_drained_host()
            if self.notes.keys() <= _BEFORE_UNDOING:
                self._require_cells()
            if COHORT in entry.notes:
                self._read_power_state()
            result = self._perform()
        except Abandoned:
            self._commit(status=StepStatus.PENDING, started_at=None)
            return
        except StepFailed as failure:
            error = failure
        except Unavailable:
            raise
        except Exception:
            LOG.exception("Step %d of plan %s broke", step.id, self._run.id)
            error = StepFailed("a fault in the engine; its log has the cause")
        server = result.server or entry.server or self.notes.get("server")
        host = self._host_of(result.service) or self._entry.step.host
        # A cancel does not wait for Nova to answer. The reads stay pending.
        ignored = [Unavailable] if self._is_cancelled() else []
        with contextlib.suppress(*ignored):
            self._observe(server, host)
        if error:
            self._fail(error)
        else:
            self._succeed(result, host)

    @property
    def notes(self) -> Mapping[str, Any]:
        return self._entry.notes

    def note(self, **values: Any) -> None:
        self._commit_or_stop(notes={**self._entry.notes, **values})

    def now(self) -> float:
        return self._context.region.now().timestamp()

    def sleep(self, seconds: float, awaits: str = "the cloud") -> None:
        self._waited += seconds
        if seconds and self._waited > _BRIEF and awaits != self._entry.awaits:
            self._commit_or_stop(awaits=awaits)
        while True:
            if self._context.pause(min(seconds, _GLANCE)):
                raise Interrupted
            self._check_cancel(awaits)
            if (seconds := seconds - _GLANCE) <= 0:
                return

    def is_stopping(self) -> bool:
        run = self._region.last_known.runs.get(self._run.id)
        return not run or run.stopping not in (None, Stopping.REPLANNED)

    def accepts(self, host: str) -> bool:
        if (name := self._host_of(host)) is None:
            return False
        servers = filter(None, [self._entry.server])
        self._context.tracker.reread(servers, [name])
        if host_fault := self._preconditions.host_fault(
            self._entry.step, name
        ):
            LOG.info(
                "%s may not stay: %s", self._entry.step.server, host_fault
            )
        return host_fault is None

    def user_data(self, digest: str) -> str:
        if digest not in self._run.deployment.user_data:
            raise StepFailed("its user data is not on record")
        return self._run.deployment.user_data[digest]

    def balancing(self) -> BalancerMembers:
        context, key = self._context, self._run.deployment.key
        return balancer_monitor.balancing(
            self._region, context.planner, context.tracker, key
        )

    def _perform(self) -> Result:
        """A rollback is never planned again, so its steps try other hosts."""
        tries = 0
        while True:
            entry, step = self._entry, self._entry.step
            try:
                return self._context.driver.perform(self._task())
            except SchedulerLags as lag:
                # A new plan has a host to avoid only if no other would do.
                if not (entry.undoes or step.host in self._run.options.avoid):
                    raise
                if (tries := tries + 1) >= _LAG_TRIES:
                    raise HostRejected(str(lag), lag.detail) from None
                self.sleep(_LAG_PAUSE, "Nova's scheduler to catch up")
                notes = refused_hosts.for_another_try(self.notes)
                self._commit_or_stop(notes=notes)
            except HostRejected as refusal:
                if self._awaited_audit():
                    continue
                if not (entry.undoes and step.action in ARRIVALS):
                    raise
                self._commit_or_stop(notes=refused_hosts.noted(self._entry))
                refused = refused_hosts.of(self._entry)
                if len(refused) >= refused_hosts.MOST_FAILURES_IN_A_ROW:
                    raise
                self._change_host(str(refusal), refusal.detail)

    def _announce_empty_host(self) -> None:
        """The conductor awaits the answer, so that it needs no thread."""
        tracker, read = self._context.tracker, self._context.planner.cloud
        maintain_step.require_empty(self._entry, tracker, read, self.sleep)
        with self._region.transaction() as tx:
            maintain_step.give_notice(tx, self._entry, self._run.id)

    def _awaited_audit(self) -> bool:
        """Wait, if a host may have been refused for what has just left it."""
        journal, step = self._journal(), self._entry.step
        wait = hardware_checks.until_audited(journal, step, self.now())
        if wait:
            self.sleep(wait, hardware_checks.AWAITS)
            self._commit_or_stop(
                notes=refused_hosts.for_another_try(self.notes)
            )
        return bool(wait)

    def _is_cancelled(self) -> bool:
        """A cancel waits for a shelved group to be running again."""
        state = self._region.last_known
        run = state.runs.get(self._run.id, self._run)
        if run.forced or run.stopping is not Stopping.CANCELLED:
            return run.forced
        return not move_journal.is_shelving(state.journal(run.id), self._entry)

    def _check_cancel(self, awaits: str) -> None:
        if self._cancelled_at is None:
            if not self._is_cancelled():
                return
            # The step may have spent a long time in one request since then.
            run = self._region.last_known.runs[self._run.id]
            self._cancelled_at = run.updated_at.timestamp()
        if self._stopped_at is None:
            if self.now() < self._cancelled_at + _GRACE:
                return
            self._stopped_at = self.now()
        elif self.now() < self._stopped_at + _CLEANING:
            return
        raise Cancelled(f"it was cancelled while waiting for {awaits}")

    def _observe(self, server: str | None, host: str | None) -> None:
        """Refresh the tracker, so that the next plan sees the result."""
        step, tracker = self._entry.step, self._context.tracker
        if step.action in (Action.DISABLE, Action.ENABLE):
            tracker.check_services()
        if step.action not in _UNSEEN:
            tracker.reread(
                filter(None, [server]), filter(None, [host, step.source])
            )

    def _require_original(self) -> None:
        original = rollback.original_of(self._journal(), self._entry)
        if original and not self._run.options.force:
            self._context.tracker.reread([original])
            self._preconditions.require_original(original)

    def _avoid_drained_host(self) -> None:
        if self._preconditions.needs_another_host(self._entry):
            self._change_host(
                "its old host is out of service",
                f"Out of service: {self._entry.step.host}",
            )

    def _require_cells(self) -> None:
        entry, tracker = self._entry, self._context.tracker
        fault = self._preconditions.hardware_fault(entry, tracker, self.sleep)
        if fault and entry.undoes:
            why = "its old host lacks the NUMA cells or devices"
            self._change_host(why, fault, **{NO_ROOM: True})
        elif fault:
            raise NeedsReplan("its host no longer suits", fault)

    def _change_host(self, why: str, detail: str | None, **more: bool) -> None:
        checks, entry = self._preconditions, self._entry

        def plan(_: object) -> tuple[str, list[Step]]:
            others = checks.other_arrivals(self._region.snapshot(), entry.step)
            if host := checks.another_host(entry, others):
                return host, others
            raise StepFailed(f"{why}, and no other can take it", detail)

        def commit(tx: Transaction, found: tuple[str, list[Step]]) -> None:
            host, others = found
            # Another step may have chosen the same room meanwhile.
            now = checks.other_arrivals(tx.state, entry.step)
            seen = {(step.id, step.host) for step in others}
            if any((step.id, step.host) not in seen for step in now):
                raise Outdated
            notes = {INSTEAD_OF: entry.step.host, **more}
            notes |= refused_hosts.for_another_try(entry.notes)
            self._record(tx, step=entry.step.on(host), notes=notes)

        try:
            self._region.plan_and_commit(plan, commit)
        except Conflict as error:
            # Each lost race is another step's progress, so begin again.
            raise Unavailable(str(error)) from None

    def _journal(self) -> Journal:
        return self._region.snapshot().journal(self._run.id)

    def _read_power_state(self) -> None:
        """Read the power state, which may have changed since the plan."""
        found = move_journal.before_shelving(self._journal(), self._entry)
        if found and TO_RESTORE not in self.notes:
            self.note(**{TO_RESTORE: found})

    def _task(self) -> Task:
        state, planner = self._region.snapshot(), self._context.planner
        lent = self._context.delegation(self._run.deployment.key)
        return tasks.of(state, planner, self._run, self._entry, self, lent)

    def _host_of(self, service: str | None) -> str | None:
        fleet = self._context.planner.cloud().fleet
        planned = self._entry.step.host
        likely = (fleet[n] for n in (planned, service) if n and n in fleet)
        for hosts in (likely, fleet.hosts) if service else ():
            for host in hosts:
                if (host.service or host.name) == service:
                    return host.name
        return None

    def _succeed(self, result: Result, host: str | None) -> None:
        step = self._entry.step
        notes = dict(self.notes)
        if result.ports is not None:
            notes[DYNAMIC_PORTS] = {result.server: sorted(result.ports)}
        if result.member_resources:
            notes[MADE] = project_resources.write_member_resources(
                result.member_resources
            )
        with self._region.transaction() as tx:
            if host != step.host:
                tx.runs.put_steps(self._run, self._following(tx, host))
            self._record(
                tx,
                step=step.on(host),
                status=StepStatus.DONE,
                server=result.server or self._entry.server,
                kept=result.kept,
                notes=notes,
                ended_at=tx.now,
            )

    def _following(
        self, tx: Transaction, host: str | None
    ) -> list[JournalEntry]:
        """Tell a server's later steps where Nova has really put it."""
        step = self._entry.step
        pending = tx.state.journal(self._run.id).having(StepStatus.PENDING)
        return [
            dataclasses.replace(entry, step=entry.step.on(host))
            for entry in pending
            if (entry.step.key, entry.step.host) == (step.key, step.host)
        ]

    def _fail(self, error: StepFailed) -> None:
        step = self._entry.step
        LOG.warning(
            "Step %d (%s %s) of plan %s failed: %s. %s",
            step.id,
            step.action,
            step.server,
            self._run.id,
            error,
            error.detail or "",
        )
        with self._region.transaction() as tx:
            run = tx.state.runs[self._run.id]
            gone = step.key not in self._context.tracker.snapshot().servers
            fields = step_failures.to_record(run, self._entry, error, gone)
            self._record(
                tx, status=StepStatus.FAILED, ended_at=tx.now, **fields
            )
            step_failures.update_run(tx, run, self._entry, error, gone)

    def _commit_or_stop(self, **fields: Any) -> None:
        try:
            self._commit(**fields)
        except Unavailable as error:
            # The driver must not mistake this for an error of Nova's, and go
            # on.
            raise Interrupted from error

    def _commit(self, **fields: Any) -> None:
        with self._region.transaction() as tx:
            self._record(tx, **fields)

    def _record(self, tx: Transaction, **fields: Any) -> None:
        if announce := "status" in fields:
            fields["awaits"] = None
        self._entry = dataclasses.replace(self._entry, **fields)
        tx.runs.put_steps(self._run, [self._entry], announce)
