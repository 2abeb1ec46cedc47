"""An immutable snapshot of what is on record for a region."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self, TypeVar

from bayplan.executor import identity, ledger_updates, resizes
from bayplan.executor.journal import Journal
from bayplan.formats import Doc
from bayplan.formats import run as run_format
from bayplan.model.deployment import DeploymentKey
from bayplan.model.ledger import Ledger, MemberRecords
from bayplan.model.run import Run, RunStatus, StepStatus
from bayplan.service.state.stack_cache import StackCache
from bayplan.store.records import (
    Change,
    DeploymentRecord,
    HoldRecord,
    HoldState,
    Name,
)
from bayplan.tracker.servers import MemberIds

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")
_NO_STEPS = Journal()
_OPEN = StepStatus.STARTED, StepStatus.PENDING


@dataclass(frozen=True, eq=False)
class RegionState:
    """Each commit makes a new one, which shares whatever has not changed."""

    stacks: StackCache
    # That of the last event.
    sequence: int = 0
    # The planner's view of all the rest.
    ledger: Ledger = field(default_factory=Ledger)
    holds: Mapping[DeploymentKey, HoldRecord] = field(default_factory=dict)
    deployments: Mapping[DeploymentKey, DeploymentRecord] = field(
        default_factory=dict
    )
    # By Server.key, over all deployments.
    adopted: frozenset[str] = frozenset()
    # The runs that have not ended, the oldest first, and their journals.
    runs: Mapping[str, Run] = field(default_factory=dict)
    journals: Mapping[str, Journal] = field(default_factory=dict)
    findings: Mapping[str, Mapping[Name, Doc]] = field(default_factory=dict)

    def runs_of(self, key: DeploymentKey) -> list[Run]:
        """Return a deployment's runs, but not one that waits for room."""
        runs = self.runs.values()
        return [r for r in runs if r.deployment.key == key and not r.waiting]

    def first_run(self, key: DeploymentKey) -> Run | None:
        return next(iter(self.runs_of(key)), None)

    def waiting(self, key: DeploymentKey) -> Run | None:
        runs = (run for run in self.runs.values() if run.waiting)
        return next((run for run in runs if run.deployment.key == key), None)

    def journal(self, run_id: str) -> Journal:
        """Return a run's journal, which is empty once the run has ended."""
        return self.journals.get(run_id, _NO_STEPS)

    @functools.cached_property
    def unfinished_hosts(self) -> frozenset[str]:
        """Those that a campaign has yet to maintain."""
        for run in self.runs.values():
            if (request := run.move_request) and request.campaign:
                return frozenset(request.hosts or ()) - request.campaign.done
        return frozenset()

    def found(self, kind: str) -> Mapping[Name, Doc]:
        return self.findings.get(kind, {})

    def members(self, key: DeploymentKey) -> MemberIds:
        """Return a deployment's servers, with those that its run has made."""
        if self.stacks.get(key):
            return self.stacks.members(key)
        record, run = self.deployments.get(key), self.first_run(key)
        entries = self.journal(run.id).entries.values() if run else ()
        return identity.members(record.members if record else {}, entries)

    def own_resizes(self, key: DeploymentKey) -> resizes.Resizes:
        record, run = self.deployments.get(key), self.first_run(key)
        entries = self.journal(run.id).entries.values() if run else ()
        return resizes.unended(record.resizes if record else {}, entries)

    def summary(self, run: Run) -> Doc:
        journal, run = self.journals.get(run.id), self.runs.get(run.id, run)
        return run_format.summary(
            run,
            journal.progress() if journal else None,
            itertools.chain(*map(journal.having, _OPEN)) if journal else (),
            self.first_run(run.deployment.key),
        )

    def after(self, change: Change) -> tuple[Self, set[DeploymentKey]]:
        """Return the next state, and the deployments that are affected."""
        ledger, holds = self.ledger, dict[DeploymentKey, HoldRecord | None]()
        for record in (*change.changed_holds, *change.new_holds):
            key = record.hold.deployment.key
            if record.state is HoldState.ACTIVE:
                holds[key], ledger = record, ledger.with_hold(record.hold)
            else:
                holds[key], ledger = None, ledger.without_hold(key)
        stacks, ledger = self.stacks.after(change.stacks, ledger)
        runs = {k: None if r.ended else r for k, r in change.runs.items()}
        journals: dict[str, Journal | None] = {
            run_id: self.journal(run_id).with_entries(entries.values())
            for run_id, entries in change.entries.items()
        }
        journals |= {run_id: None for run_id in runs if not runs[run_id]}
        state = dataclasses.replace(
            self,
            stacks=stacks,
            sequence=change.sequence,
            holds=_updated(self.holds, holds),
            deployments=_updated(self.deployments, change.deployments),
            adopted=self._adopted_after(change),
            runs=_updated(self.runs, runs),
            journals=_updated(self.journals, journals),
            findings=self._findings_after(change),
        )
        keys = {*change.deployments, *self._affected_by_runs(change)}
        ledger = _with_manifests(ledger, change)
        for key in keys:
            ledger = state._with_run(ledger, key)
        state = dataclasses.replace(state, ledger=ledger)
        return state, keys.union(change.stacks)

    def _affected_by_runs(self, change: Change) -> list[DeploymentKey]:
        runs = list(change.runs.values())
        for run_id, entries in change.entries.items():
            if run_id not in change.runs and any(
                map(ledger_updates.matters, entries.values())
            ):
                runs.append(self.runs[run_id])
        return [run.deployment.key for run in runs]

    def _adopted_after(self, change: Change) -> frozenset[str]:
        adopted = self.adopted
        for key, record in change.deployments.items():
            if (before := self.deployments.get(key)) and before.adopted:
                adopted -= before.adopted
            if record and record.adopted:
                adopted |= record.adopted
        return adopted

    def _findings_after(
        self, change: Change
    ) -> Mapping[str, Mapping[Name, Doc]]:
        kinds: dict[str, dict[Name, Doc | None]] = {}
        for (kind, name), finding in change.findings.items():
            kinds.setdefault(kind, {})[name] = finding
        found = {k: _updated(self.found(k), new) for k, new in kinds.items()}
        return {**self.findings, **found}

    def _with_run(self, ledger: Ledger, key: DeploymentKey) -> Ledger:
        """Add a run's hold and member records, which its journal implies."""
        record = self.deployments.get(key)
        members = record.member_records if record else MemberRecords()
        if key not in self.holds:
            ledger = ledger.without_hold(key)
        if (run := self.first_run(key)) and run.status is not RunStatus.QUEUED:
            journal = self.journal(run.id)
            members = ledger_updates.member_records(
                members, journal.entries.values()
            )
            ledger = ledger.with_hold(ledger_updates.hold(run, journal))
        if members == ledger.member_records(key):
            return ledger
        return ledger.with_member_records(key, members)


def _with_manifests(ledger: Ledger, change: Change) -> Ledger:
    if kept := [r.deployment for r in change.deployments.values() if r]:
        ledger = ledger.with_deployments(*kept)
    for key, record in change.deployments.items():
        if record is None:
            ledger = ledger.without_deployment(key)
    return ledger


def _updated(
    items: Mapping[_Key, _Value], changes: Mapping[_Key, _Value | None]
) -> Mapping[_Key, _Value]:
    """Return a copy with the changes made. None removes a key."""
    if not changes:
        return items
    found = dict(items)
    for key, value in changes.items():
        if value is None:
            found.pop(key, None)
        else:
            found[key] = value
    return found
