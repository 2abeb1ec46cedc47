"""Removes a server whose boot reached Nova after its step had ended.

The request may have lain in a slow proxy, or in a leader that was frozen as
it sent it. Meanwhile the step was done again, or given up.
"""

import functools
from collections import Counter
from collections.abc import Iterable

from oslo_log import log

from bayplan.executor.task import Interrupted, Performer
from bayplan.model import stack
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import DeploymentKey
from bayplan.model.errors import Unavailable
from bayplan.model.run import Entry, Run, RunStatus
from bayplan.model.step import Action
from bayplan.service.books import Books
from bayplan.tracker.tracker import Tracker

LOG = log.getLogger(__name__)


class Sweeper:
    """It looks at a deployment again only when its servers change."""

    def __init__(
        self, books: Books, tracker: Tracker, performer: Performer
    ) -> None:
        self._books, self._tracker = books, tracker
        self._performer = performer
        self._examined: dict[DeploymentKey, frozenset[str]] = {}
        # One deployment's servers were mostly made by one run.
        self._journal = functools.lru_cache(4)(books.store.runs.changes)

    def sweep(self) -> None:
        cloud = self._tracker.snapshot()
        for key in self._examined.keys() - cloud.members.keys():
            del self._examined[key]
        for key, servers in cloud.members.items():
            if servers == self._examined.get(key) or self._is_changing(key):
                continue
            self._journal.cache_clear()
            try:
                if self._examine(cloud, key):
                    self._examined[key] = servers
            except (Unavailable, Interrupted) as error:
                # One project's trouble must not shelter another's twin.
                LOG.warning("Cannot look for twins in %s: %s", key.name, error)

    def _is_changing(self, key: DeploymentKey) -> bool:
        runs = self._books.runs_of(key)
        return any(run.status is not RunStatus.PAUSED for run in runs)

    def _examine(self, cloud: Cloud, key: DeploymentKey) -> bool:
        """Say whether it got to the end before another plan began."""
        runs = self._books.store.runs
        if key.name.startswith(stack.PREFIX) or not (last := runs.latest(key)):
            return True
        servers = list(cloud.servers_of(key))
        copies = Counter(server.member for server in servers)
        gone = key not in self._books.ledger().deployments
        # Otherwise every member has its server, and a twin shares a name.
        unfinished = last.status is not RunStatus.COMPLETED
        known = self._examined.get(key, frozenset())
        for server in servers:
            spare = gone or copies[server.member] > 1
            if server.key in known or not (spare or unfinished):
                continue
            maker = self._disowning(key, server.key)
            # One that is alone may have been counted on by a later plan.
            if maker and (spare or maker.id == last.id):
                if not self._discard(last, server.key):
                    return False
                copies[server.member] -= 1
        return True

    def _disowning(self, key: DeploymentKey, server: str) -> Run | None:
        """Return the run that marked the server, if it never knew of it."""
        for mark in self._performer.marks(key.project, server):
            run_id, _, step_id = mark.partition(".")
            run = self._books.run(run_id)
            ours = run is not None and run.deployment.key == key
            if ours and _made_another(self._journal(run_id), step_id, server):
                return run
        return None

    def _discard(self, last: Run, server: str) -> bool:
        key = last.deployment.key
        latest = self._books.store.runs.latest(key)
        if self._is_changing(key) or not latest or latest.id != last.id:
            return False
        LOG.warning("Deleting %s, a late twin in %s", server, key.name)
        self._performer.discard(key.project, server)
        self._tracker.reread([server])
        return True


def _made_another(entries: Iterable[Entry], step_id: str, server: str) -> bool:
    return any(
        str(entry.step.id) == step_id
        and entry.step.action is Action.CREATE
        and server not in (entry.server, entry.notes.get("server"))
        for entry in entries
    )
