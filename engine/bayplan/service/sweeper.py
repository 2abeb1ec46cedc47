"""Removes a server whose boot reached Nova after its step had ended.

The request may have lain in a slow proxy, or in a leader that was frozen as
it sent it. Meanwhile the step was done again, or given up.
"""

from collections.abc import Iterator

from oslo_log import log

from bayplan.executor.task import Interrupted, Performer
from bayplan.model import stack
from bayplan.model.deployment import DeploymentKey
from bayplan.model.errors import Unavailable
from bayplan.model.run import RunStatus
from bayplan.model.step import Action
from bayplan.service.books import Books
from bayplan.tracker.tracker import Tracker

LOG = log.getLogger(__name__)


class Sweeper:
    def __init__(
        self, books: Books, tracker: Tracker, performer: Performer
    ) -> None:
        self._books, self._tracker = books, tracker
        self._performer = performer
        # Servers that are on no record, and have been found to be no twins.
        self._cleared: set[str] = set()

    def sweep(self) -> None:
        strangers = dict(self._strangers())
        self._cleared &= strangers.keys()
        for server, key in strangers.items():
            if server in self._cleared:
                continue
            try:
                self._examine(key, server)
            except (Unavailable, Interrupted) as error:
                # One project's trouble must not shelter another's twin.
                LOG.warning("Cannot tell if %s is a twin: %s", server, error)

    def _strangers(self) -> Iterator[tuple[str, DeploymentKey]]:
        ledger, cloud = self._books.ledger(), self._tracker.snapshot()
        busy = {
            run.deployment.key
            for run in list(self._books.runs.values())
            if run.status not in (RunStatus.PAUSED, RunStatus.WAITING)
        }
        for key, servers in cloud.members.items():
            if key not in busy and not key.name.startswith(stack.PREFIX):
                for server in servers - ledger.roster(key).applied.keys():
                    yield server, key

    def _examine(self, key: DeploymentKey, server: str) -> None:
        latest = self._books.store.runs.latest(key)
        marks = self._performer.marks(key.project, server) if latest else []
        makers = {
            m.partition(".")[0] for m in marks if self._disowns(key, m, server)
        }
        with self._books.locked():
            if (server, key) not in self._strangers():
                return
            twin = bool(makers) and self._is_spare(key, server, makers)
        if twin:
            LOG.warning("Deleting %s, a late twin in %s", server, key.name)
            self._performer.discard(key.project, server)
            self._tracker.reread([server])
        else:
            self._cleared.add(server)

    def _is_spare(
        self, key: DeploymentKey, server: str, makers: set[str]
    ) -> bool:
        """A later plan may have found it alone, and counted on it."""
        ledger, cloud = self._books.ledger(), self._tracker.snapshot()
        latest = self._books.store.runs.latest(key)
        if key not in ledger.deployments or (latest and latest.id in makers):
            return True
        members = {s.key: s.member for s in cloud.servers_of(key)}
        recorded = ledger.roster(key).applied.keys() & members.keys()
        return members.get(server) in {members[each] for each in recorded}

    def _disowns(self, key: DeploymentKey, mark: str, server: str) -> bool:
        """Say whether the step of this mark never knew of the server."""
        run_id, _, step_id = mark.partition(".")
        run = self._books.run(run_id)
        if run is None or run.deployment.key != key:
            return False
        entries = self._books.store.runs.changes(run_id)
        return any(
            str(entry.step.id) == step_id
            and entry.step.action is Action.CREATE
            and server not in (entry.server, entry.notes.get("server"))
            for entry in entries
        )
