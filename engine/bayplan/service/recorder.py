"""Changes to runs, each put into a commit with its events."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

from bayplan.executor import effects, identity
from bayplan.model.deployment import Deployment, DeploymentKey
from bayplan.model.ledger import Roster
from bayplan.model.run import Entry, Run, RunStatus, StepStatus, Stopping
from bayplan.model.step import Action
from bayplan.service.books import Books
from bayplan.service.events import Announcer
from bayplan.service.keeper import Clock
from bayplan.store.records import Change, DeploymentRecord

_STEP_EVENTS = {
    StepStatus.STARTED: "started",
    StepStatus.DONE: "completed",
    StepStatus.FAILED: "failed",
}


class Recorder:
    """For use inside `Books.locked`."""

    def __init__(self, books: Books, announcer: Announcer, now: Clock) -> None:
        self.books, self.announcer, self.now = books, announcer, now

    def steps(
        self,
        change: Change,
        run: Run,
        entries: Iterable[Entry],
        announce: bool = False,
    ) -> None:
        written = change.entries.setdefault(run.id, {})
        journal = self.books.journal(run.id)
        revision = max(
            [journal.revision, *(each.revision for each in written.values())]
        )
        for number, entry in enumerate(entries, revision + 1):
            written[entry.step.id] = dataclasses.replace(
                entry, revision=number
            )
            what = _STEP_EVENTS.get(entry.status)
            if announce and what and entry.step.action is not Action.WAIT:
                self.announcer.step_changed(change, run, entry, what)

    def run(
        self,
        change: Change,
        run: Run,
        events: Sequence[str] = (),
        **fields: Any,
    ) -> Run:
        written = change.entries.get(run.id, {}).values()
        run = dataclasses.replace(
            run,
            updated_at=self.now(),
            progress=self.books.journal(run.id).progress(*written),
            **fields,
        )
        change.runs[run.id] = run
        for what in events:
            self.announcer.run_changed(change, run, what)
        return run

    def stop(
        self, change: Change, run: Run, then: Stopping, **fields: Any
    ) -> Run:
        """Start no more steps. A graver reason to stop is not overridden."""
        order = list(Stopping)
        if run.stopping and order.index(run.stopping) > order.index(then):
            then = run.stopping
        return self.run(change, run, stopping=then, **fields)

    def end(
        self, change: Change, run: Run, status: RunStatus, **fields: Any
    ) -> Run:
        """End a run, and put what it has done on its deployment's record."""
        self.steps(change, run, self.books.journal(run.id).dropping())
        if not (run.status is RunStatus.QUEUED or run.errand or run.waiting):
            self._record(change, run, status is RunStatus.COMPLETED)
        event = status.value.replace("-", "_")
        return self.run(
            change, run, [event], status=status, stopping=None, **fields
        )

    def _record(self, change: Change, run: Run, completed: bool) -> None:
        key, entries = (
            run.deployment.key,
            self.books.journal(run.id).entries.values(),
        )
        before = self.books.deployments.get(key) or DeploymentRecord(
            no_manifest(key), {}
        )
        roster = effects.roster(before.roster, entries)
        if completed and not run.intent.partial:
            # Every server is now as the manifest says.
            manifest, roster = run.deployment, roster.at_rest()
        else:
            texts = {**before.deployment.user_data, **run.deployment.user_data}
            scaled = completed and run.intent.scope
            manifest = dataclasses.replace(
                run.deployment if scaled else before.deployment,
                user_data=texts,
            )
        vanished, scope = before.vanished, run.intent.scope
        if completed:
            # A scale makes again only what its own group had lost.
            vanished = {
                k: v
                for k, v in vanished.items()
                if scope and (m := before.members.get(k)) and m.group != scope
            }
            made_again = before.vanished.keys() - vanished.keys()
            applied = {
                k: v for k, v in roster.applied.items() if k not in made_again
            }
            roster = dataclasses.replace(roster, applied=applied)
        self.manifest(change, manifest, roster)
        # What is missing now may be what this plan meant to be.
        if run.status is not RunStatus.ROLLING_BACK and not completed:
            deletes = (e for e in entries if e.step.action is Action.DELETE)
            if any(entry.started_at for entry in deletes):
                vanished = {}
        if record := change.deployments.get(key):
            servers = effects.servers(before.servers, entries)
            members = identity.members(before.members, entries)
            if completed:
                # One that was lost without a word has been made again.
                filled = {members.get(each) for each in servers}
                members = {
                    k: m
                    for k, m in members.items()
                    if k in servers or k in vanished or m not in filled
                }
            adopted = before.adopted | identity.adopted(entries)
            change.deployments[key] = dataclasses.replace(
                record,
                servers=servers,
                vanished=vanished,
                members=members,
                adopted=adopted.intersection(members),
            )

    def manifest(
        self,
        change: Change,
        manifest: Deployment,
        roster: Roster,
        partial: bool = False,
    ) -> None:
        """Record a manifest, with only the user data that is still in use.

        A `partial` request leaves vanished servers to be made again.
        """
        key = manifest.key
        recorded = self.books.deployments.get(key)
        if manifest.absent and not roster:
            if recorded:
                change.deployments[key] = None
            return
        specs = (
            *manifest.groups.values(),
            *roster.applied.values(),
            *(kept.spec for kept in roster.detached.values()),
        )
        used = {spec.user_data_sha256 for spec in specs}
        texts = {k: v for k, v in manifest.user_data.items() if k in used}
        change.deployments[key] = dataclasses.replace(
            recorded or DeploymentRecord(manifest, {}),
            deployment=dataclasses.replace(manifest, user_data=texts),
            roster=roster,
            managed=True,
            vanished=recorded.vanished if recorded and partial else {},
        )


def no_manifest(key: DeploymentKey) -> Deployment:
    """Stands for the manifest of a deployment that has only servers."""
    return Deployment(key.name, key.project, absent=True)
