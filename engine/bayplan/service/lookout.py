"""Judges a step when its turn comes: the cloud has changed since its plan."""

import dataclasses
from collections.abc import Iterator

from bayplan.executor.errands import under_way
from bayplan.executor.task import HostRejected, StepFailed
from bayplan.model.cloud import Cloud
from bayplan.model.fleet import HostState
from bayplan.model.moves import Move
from bayplan.model.run import Entry, Run, StepStatus
from bayplan.model.step import Action, Step
from bayplan.planner import errands, rollback_hosts, verify
from bayplan.service.adviser import Adviser
from bayplan.service.books import Books

_ARRIVALS = (Action.CREATE, Action.MIGRATE)


class Lookout:
    def __init__(self, books: Books, adviser: Adviser, run: Run) -> None:
        self._books, self._adviser, self._run = books, adviser, run

    def clear(self, entry: Entry) -> None:
        """Raise HostRejected if a step should not begin."""
        step = entry.step
        if isinstance(step, Move):
            for why in self._against(step):
                raise HostRejected("the move no longer suits", why)
        elif (
            step.action in _ARRIVALS
            and step.host
            and not entry.undoes
            and (objection := self.objection(step, step.host))
        ):
            raise HostRejected("its host no longer suits", objection)

    def require_original(self, key: str) -> None:
        """Raise StepFailed if a replacement has nothing to give way to."""
        cloud = self._cloud()
        if (server := cloud.servers.get(key)) is None:
            why = "has been deleted"
        elif server.state == "error":
            why = "is in ERROR"
        elif server.host in cloud.fleet and (
            cloud.fleet[server.host or ""].state is HostState.DOWN
        ):
            why = "is on a host that is down"
        else:
            return
        raise StepFailed(f"its original {key} {why}; force it to go on")

    def way_back(self, entry: Entry) -> str | None:
        """Return where a rollback is to put a server: on no drained host."""
        run, cloud = self._run, self._cloud()
        step = dataclasses.replace(entry.step, key=entry.server)
        if not rollback_hosts.is_barred(cloud, step):
            return step.host
        journal = self._books.journal(run.id)
        others = [
            each.step
            for status in (StepStatus.STARTED, StepStatus.PENDING)
            for each in journal.having(status)
            if each.step.action in rollback_hosts.ARRIVALS
            and each.step.server != step.server
        ]
        manifest = run.previous or run.deployment
        if host := rollback_hosts.choose(cloud, manifest, step, others):
            return host
        raise StepFailed(
            "its old host is out of service, and no other can take it",
            f"Out of service: {step.host}",
        )

    def objection(self, step: Step, host: str) -> str | None:
        """Say why a deployment's own server may not be on a host."""
        run = self._run
        with self._books.locked():
            started = self._books.journal(run.id).having(StepStatus.STARTED)
        others = [
            each.step
            for each in started
            if each.step.action in _ARRIVALS
            and each.step.id != step.id
            and not isinstance(each.step, Move)
        ]
        found = verify.objections(
            self._cloud(), run.deployment, step, host, others
        )
        return next(found, None)

    def _against(self, move: Move) -> Iterator[str]:
        if move.shelved and move.action is Action.MIGRATE:
            # It is off until this is done, so nothing may stand in the way.
            return
        with self._books.locked():
            others = under_way(map(self._books.journal, self._books.runs))
        others.remove(move)
        cloud, errand = self._cloud(), self._run.errand
        if errand and move.source in errands.reopened(cloud, errand):
            yield f"{move.source} has been enabled again"
        ledger = cloud.ledger.without_hold(self._run.deployment.key)
        cloud = dataclasses.replace(cloud, ledger=ledger)
        yield from errands.objections(cloud, move, others)

    def _cloud(self) -> Cloud:
        return self._adviser.view(self._run.deployment.project, None).cloud
