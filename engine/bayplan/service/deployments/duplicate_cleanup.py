"""Checks the servers that claim to be members but are not on record.

One that Bayplan can show to be the member is put on record. One whose boot
reached Nova after its step had ended is deleted: the request may have waited
in a slow proxy or a frozen leader while the step was retried or given up. Any
other is left alone.
"""

from oslo_log import log

from bayplan.executor.driver_api import Driver, Interrupted
from bayplan.model.deployment import DeploymentKey
from bayplan.model.errors import Unavailable
from bayplan.model.run import RunStatus
from bayplan.service.state import member_identity
from bayplan.service.state.region import Region
from bayplan.tracker.tracker import Tracker

LOG = log.getLogger(__name__)


class DuplicateCleanup:
    """Checks a deployment again only when its servers change."""

    def __init__(
        self, region: Region, tracker: Tracker, driver: Driver
    ) -> None:
        self._region, self._tracker = region, tracker
        self._driver = driver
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
                # A failure in one project must not stop the others' cleanup.
                LOG.warning(
                    "Cannot look for duplicates in %s: %s", key.name, error
                )

    def _examine(self, key: DeploymentKey) -> bool:
        """Return whether the check finished, with no run in the way."""
        region, tracker, driver = self._region, self._tracker, self._driver
        member_identity.identify(region, tracker, driver, key)
        evidence = member_identity.Evidence(region, driver, key)
        for server in tracker.snapshot().claims.get(key, ()):
            if self._is_changing(key):
                return False
            if evidence.late(server):
                if not self._is_spare(key, server):
                    return False
                LOG.warning(
                    "Deleting %s, a late duplicate in %s", server, key.name
                )
                driver.discard(key.project, server)
                tracker.reread([server])
        return True

    def _is_changing(self, key: DeploymentKey) -> bool:
        runs = self._region.snapshot().runs_of(key)
        return any(run.status is not RunStatus.PAUSED for run in runs)

    def _is_spare(self, key: DeploymentKey, server: str) -> bool:
        """Check again, since a plan may have adopted it meanwhile."""
        claims = self._tracker.snapshot().claims.get(key, ())
        return server in claims and not self._is_changing(key)
