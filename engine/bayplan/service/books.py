"""The engine's memory of the store, which only a commit changes."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping

from bayplan.executor import effects, identity
from bayplan.executor.journal import Journal
from bayplan.formats import Doc
from bayplan.formats import run as run_format
from bayplan.model.deployment import DeploymentKey, Member
from bayplan.model.errors import NotFound, Unavailable
from bayplan.model.ledger import Ledger, Roster
from bayplan.model.run import Run, RunStatus, StepStatus
from bayplan.service.stack_book import StackBook
from bayplan.store.records import (
    Change,
    DeploymentRecord,
    HoldRecord,
    HoldState,
    Name,
)
from bayplan.store.region import RegionStore
from bayplan.tracker.servers import Roll


class Books:
    """Read `ledger()` freely. All else is for use inside `locked()`."""

    def __init__(
        self, store: RegionStore, stacks: StackBook | None = None
    ) -> None:
        self.store = store
        self.stacks = stacks or StackBook()
        self.sequence = 0
        self.holds: dict[DeploymentKey, HoldRecord] = {}
        self.deployments: dict[DeploymentKey, DeploymentRecord] = {}
        # By Server.key, over all deployments.
        self.adopted: frozenset[str] = frozenset()
        self._rolls: dict[DeploymentKey, Roll] = {}
        self._enrol: Callable[[DeploymentKey, Roll], None] = lambda *_: None
        # Those that have not ended, the oldest first.
        self.runs: dict[str, Run] = {}
        self._journals: dict[str, Journal] = {}
        self._findings: dict[str, dict[Name, Doc]] = {}
        # Set by each commit, for whoever has work that waits on one.
        self.changed = threading.Event()
        self._ledger = Ledger()
        self._lock = threading.RLock()
        self._load()

    def ledger(self) -> Ledger:
        self.catch_up()
        return self._ledger

    def enrol_with(self, enrol: Callable[[DeploymentKey, Roll], None]) -> None:
        """Tell of each deployment's servers, now and with every commit."""
        with self._lock:
            self._enrol = enrol
            for key, roll in self._rolls.items():
                enrol(key, roll)

    def run(self, run_id: str) -> Run | None:
        self.catch_up()
        return self.runs.get(run_id) or self.store.runs.get(run_id)

    def runs_of(self, key: DeploymentKey) -> list[Run]:
        """A request that waits for room is not among them."""
        runs = list(self.runs.values())
        return [r for r in runs if r.deployment.key == key and not r.waiting]

    def waiting(self, key: DeploymentKey) -> Run | None:
        runs = (run for run in list(self.runs.values()) if run.waiting)
        return next((run for run in runs if run.deployment.key == key), None)

    def found(self, kind: str) -> Mapping[Name, Doc]:
        return self._findings.get(kind, {})

    def plan_with_run(self, plan_id: str) -> Doc:
        if (doc := self.store.plan(plan_id)) is None:
            raise NotFound(f"plan {plan_id} has been purged")
        run = self.run(plan_id)
        return doc | {"run": run and self.summary(run)}

    def first_run(self, key: DeploymentKey) -> Run | None:
        return next(iter(self.runs_of(key)), None)

    def journal(self, run_id: str, load: bool = False) -> Journal:
        """That of a run which has ended is empty, unless it is loaded."""
        if journal := self._journals.get(run_id):
            return journal
        return Journal(self.store.runs.changes(run_id) if load else ())

    def summary(self, run: Run) -> Doc:
        with self._lock:
            journal = self._journals.get(run.id)
            run = self.runs.get(run.id, run)
            return run_format.summary(
                run,
                journal.progress() if journal else None,
                journal.having(StepStatus.STARTED) if journal else (),
                self.first_run(run.deployment.key),
            )

    def catch_up(self) -> None:
        """Find out what became of a commit that seemed to fail."""
        if self.store.deposed.is_set():
            raise Unavailable(f"this engine has given up {self.store.region}")
        if self._in_doubt:
            with self._lock:
                if self._in_doubt:
                    self._load()

    @contextlib.contextmanager
    def locked(self) -> Iterator[Change]:
        """Become the one committer, with an empty change to fill in."""
        with self._lock:
            self.catch_up()
            yield Change(self.sequence)

    def commit(self, change: Change) -> None:
        for key, record in change.stacks.items():
            before = self.stacks.get(key)
            if record and before and record.templates is before.templates:
                change.same_templates.add(key)
        try:
            self.store.commit(change)
            self._apply(change)
        except BaseException:
            # The database may have committed, and only its answer been lost.
            self._in_doubt = True
            raise
        finally:
            self.changed.set()

    def _load(self) -> None:
        contents = self.store.load()
        self.holds = {r.hold.deployment.key: r for r in contents.holds}
        self.deployments = {r.deployment.key: r for r in contents.deployments}
        ledger = Ledger().with_deployments(
            *(record.deployment for record in contents.deployments)
        )
        for record in contents.holds:
            ledger = ledger.with_hold(record.hold)
        for key, recorded in self.deployments.items():
            if recorded.roster:
                ledger = ledger.with_roster(key, recorded.roster)
        stored = {record.key: record for record in contents.stacks}
        for key in {*stored, *(record.key for record in self.stacks)}:
            ledger = self.stacks.put(ledger, key, stored.get(key))
        self.runs = {run.id: run for run, _ in contents.runs}
        self._journals = {run.id: Journal(es) for run, es in contents.runs}
        for key in {run.deployment.key for run in self.runs.values()}:
            ledger = self._with_run(ledger, key)
        for key in {*self._rolls, *self.deployments, *ledger.holds}:
            self._tell_members(key)
        self.adopted = frozenset().union(
            *(record.adopted for record in contents.deployments)
        )
        self._findings = {}
        self._note(contents.findings)
        self._ledger, self.sequence = ledger, contents.sequence
        self._in_doubt = False

    def _apply(self, change: Change) -> None:
        ledger = self._ledger
        for record in (*change.changed_holds, *change.new_holds):
            key = record.hold.deployment.key
            if record.state is HoldState.ACTIVE:
                self.holds[key] = record
                ledger = ledger.with_hold(record.hold)
            else:
                del self.holds[key]
                ledger = ledger.without_hold(key)
        for key, recorded in change.deployments.items():
            if (before := self.deployments.get(key)) and before.adopted:
                self.adopted -= before.adopted
            if recorded and recorded.adopted:
                self.adopted |= recorded.adopted
            if recorded:
                self.deployments[key] = recorded
                ledger = ledger.with_deployments(recorded.deployment)
            else:
                del self.deployments[key]
                ledger = ledger.without_deployment(key)
        for key, stack in change.stacks.items():
            ledger = self.stacks.put(ledger, key, stack)
        for key in {*self._apply_to_runs(change), *change.deployments}:
            ledger = self._with_run(ledger, key)
            self._tell_members(key)
        self._note(change.findings)
        self._ledger, self.sequence = ledger, change.sequence

    def members(self, key: DeploymentKey) -> Mapping[str, Member | None]:
        return self._rolls.get(key, {})

    def _tell_members(self, key: DeploymentKey) -> None:
        recorded = self.deployments.get(key)
        roll = recorded.members if recorded else {}
        if run := self.first_run(key):
            entries = self._journals[run.id].entries.values()
            roll = identity.members(roll, entries)
        if roll != self.members(key):
            self._enrol(key, roll)
        if roll:
            self._rolls[key] = roll
        else:
            self._rolls.pop(key, None)

    def _note(self, findings: Mapping[tuple[str, Name], Doc | None]) -> None:
        for (kind, name), finding in findings.items():
            if finding is None:
                self._findings.get(kind, {}).pop(name, None)
            else:
                self._findings.setdefault(kind, {})[name] = finding

    def _apply_to_runs(self, change: Change) -> Iterator[DeploymentKey]:
        """Yield the deployments whose hold or roster may have changed."""
        for run_id, run in change.runs.items():
            if run_id not in self.runs:
                # A run that is taken up again has a journal already.
                fresh = run.sequence in change.plans or bool(run.errand)
                self._journals[run_id] = self.journal(run_id, load=not fresh)
            self.runs[run_id] = run
            yield run.deployment.key
        for run_id, entries in change.entries.items():
            for entry in entries.values():
                self._journals[run_id].put(entry)
            if any(map(effects.matters, entries.values())):
                yield self.runs[run_id].deployment.key
        for run_id, run in change.runs.items():
            if run.ended:
                del self.runs[run_id], self._journals[run_id]

    def _with_run(self, ledger: Ledger, key: DeploymentKey) -> Ledger:
        """A run's hold and roster are not stored: its journal gives both."""
        recorded = self.deployments.get(key)
        roster = recorded.roster if recorded else Roster()
        if key not in self.holds:
            ledger = ledger.without_hold(key)
        if (run := self.first_run(key)) and run.status is not RunStatus.QUEUED:
            journal = self._journals[run.id]
            roster = effects.roster(roster, journal.entries.values())
            ledger = ledger.with_hold(effects.hold(run, journal))
        if roster == ledger.roster(key):
            return ledger
        return ledger.with_roster(key, roster)
