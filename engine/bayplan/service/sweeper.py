"""Looks at the servers that claim to be members, and are not on record.

One that Bayplan can show to be the member is put on record. One whose boot
reached Nova after its step had ended is deleted: the request may have lain in
a slow proxy, or in a leader that was frozen as it sent it, while the step was
done again or given up. Any other is left alone.
"""

from oslo_log import log

from bayplan.executor.task import Interrupted, Performer
from bayplan.model.deployment import DeploymentKey
from bayplan.model.errors import Unavailable
from bayplan.model.run import RunStatus
from bayplan.service import identifier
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
        self._examined: dict[DeploymentKey, object] = {}

    def sweep(self) -> None:
        cloud = self._tracker.snapshot()
        keys = {*cloud.members, *cloud.claims}
        for key in self._examined.keys() - keys:
            del self._examined[key]
        for key in keys:
            servers = cloud.members.get(key), cloud.claims.get(key)
            if servers == self._examined.get(key):
                continue
            try:
                if self._examine(key):
                    self._examined[key] = servers
            except (Unavailable, Interrupted) as error:
                # One project's trouble must not shelter another's twin.
                LOG.warning("Cannot look for twins in %s: %s", key.name, error)

    def _examine(self, key: DeploymentKey) -> bool:
        """Say whether it got to the end, with no plan in the way."""
        books, tracker, performer = self._books, self._tracker, self._performer
        identifier.identify(books, tracker, performer, key)
        evidence = identifier.Evidence(books, performer, key)
        for server in tracker.snapshot().claims.get(key, ()):
            if self._is_changing(key):
                return False
            if evidence.late(server):
                if not self._is_spare(key, server):
                    return False
                LOG.warning("Deleting %s, a late twin in %s", server, key.name)
                performer.discard(key.project, server)
                tracker.reread([server])
        return True

    def _is_changing(self, key: DeploymentKey) -> bool:
        runs = self._books.runs_of(key)
        return any(run.status is not RunStatus.PAUSED for run in runs)

    def _is_spare(self, key: DeploymentKey, server: str) -> bool:
        """A plan may have adopted it while Nova was being asked."""
        claims = self._tracker.snapshot().claims.get(key, ())
        return server in claims and not self._is_changing(key)
