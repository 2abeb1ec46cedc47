"""The RPC methods that read deployments, hosts, events and status."""

import bisect
import dataclasses
import json
from dataclasses import dataclass

from oslo_log import log

from bayplan.executor.driver_api import Driver
from bayplan.formats import Doc, snapshot
from bayplan.formats import deployment as deployment_format
from bayplan.formats import host as host_format
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import DEFAULT_PROJECT, DeploymentKey
from bayplan.model.errors import (
    NotFound,
    Unavailable,
    suggestion,
)
from bayplan.model.plan import Drift
from bayplan.planner import planning
from bayplan.planner.update.diff import drift_detection
from bayplan.service.deployments import outputs
from bayplan.service.maintenance.load import LoadReader
from bayplan.service.notifications import events
from bayplan.service.notifications.outbox import Outbox
from bayplan.service.rpc import paging
from bayplan.service.rpc.endpoints.base import (
    BaseEndpoint,
)
from bayplan.service.rpc.methods import call
from bayplan.service.rpc.paging import DEFAULT_LIMIT
from bayplan.service.rpc.policy import Caller

LOG = log.getLogger(__name__)


@dataclass
class RegionEndpoint(BaseEndpoint):
    outbox: Outbox
    driver: Driver | None
    downloads: paging.Downloads
    load: LoadReader

    @call
    def get_deployment(
        self,
        caller: Caller,
        *,
        name: str,
        project: str | None = None,
        outputs: bool = True,
    ) -> Doc:
        key = DeploymentKey(self.project(caller, project), name)
        cloud, read = self._cloud(), False
        try:
            if outputs:
                cloud, read = self.planner.cloud_with_resources(key), True
        except Unavailable as error:
            LOG.warning("Cannot read the servers of %s: %s", name, error)
        known = deployment_format.keys(cloud)
        # One whose first plan was rolled back has nothing but its failure.
        last = None if key in known else self.region.store.runs.latest(key)
        if key not in known and not (last and last.failure):
            own = (k.name for k in known if k.project == key.project)
            raise NotFound(f"no deployment {name!r}{suggestion(name, own)}")
        doc = self._deployment(caller, cloud, key)
        if outputs and not read and doc["health"] == "healthy":
            doc["health"] = "unknown"
        return doc | {"outputs": self._outputs(cloud, key) if read else None}

    @call
    def list_deployments(
        self,
        caller: Caller,
        *,
        project: str | None = None,
        marker: str | None = None,
        limit: int = DEFAULT_LIMIT,
    ) -> Doc:
        cloud = self._cloud()
        return paging.of_deployments(
            deployment_format.keys(cloud),
            caller.listing_for(project),
            marker,
            limit,
            lambda key: self._deployment(caller, cloud, key),
        )

    @call
    def get_host(self, caller: Caller, *, name: str) -> Doc:
        cloud = self._cloud()
        if name not in cloud.fleet:
            hint = suggestion(name, cloud.fleet.position)
            raise NotFound(f"no host {name!r}{hint}")
        doc = host_format.write_in_full(cloud, cloud.fleet[name])
        return doc | self._staleness()

    @call
    def list_hosts(
        self, caller: Caller, *, marker: str = "", limit: int = DEFAULT_LIMIT
    ) -> Doc:
        cloud = self._cloud()
        hosts = cloud.fleet.hosts
        start = bisect.bisect_right(hosts, marker, key=lambda host: host.name)
        staleness = self._staleness()
        rows = (
            (h.name, host_format.write(cloud, h) | staleness)
            for h in hosts[start:]
        )
        return paging.page(rows, limit)

    @call
    def list_events(
        self,
        caller: Caller,
        *,
        project: str | None = None,
        after: int = 0,
        marker: str | None = None,
        limit: int = DEFAULT_LIMIT,
    ) -> Doc:
        items, more = self.region.store.events(
            after if marker is None else paging.number(marker),
            caller.listing_for(project),
            limit,
            paging.MAX_BYTES,
        )
        if not caller.sees_hosts:
            items = [events.for_tenant(event) for event in items]
        last = str(items[-1]["sequence"]) if more else None
        # Read after the page, so that it covers whatever the page lacks.
        purged = self.region.store.last_purged()
        return {"items": items, "next": last, "purged": purged}

    @call
    def get_snapshot(
        self,
        caller: Caller,
        *,
        project: str | None = None,
        load: bool = False,
        marker: str | None = None,
    ) -> Doc:
        if marker is not None:
            return self.downloads.next(marker)
        if owner := caller.acting_for(project) or self.default_project:
            cloud = self._with_resources(self.planner.view_for(owner).cloud)
        else:
            cloud = self._cloud()
        cloud = self.planner.ports.everything_in(cloud)
        notes = {}
        try:
            if load and self.load.configured:
                cloud = dataclasses.replace(cloud, load=self.load.read())
        except Unavailable as error:
            notes[snapshot.LOAD_ERROR] = str(error)
        text = json.dumps(snapshot.write(cloud) | notes, separators=(",", ":"))
        return self.downloads.first(text) | self._staleness()

    @call
    def get_status(self, caller: Caller) -> Doc:
        store, state = self.region.store, self.region.last_known
        sequence = state.sequence
        status = {
            "region": store.region,
            "ready": self._ready(),
            "stale": self.tracker.stale,
            "last_sequence": sequence,
        }
        if not caller.sees_hosts:
            return status
        return status | {
            "epoch": store.epoch,
            "holds": len(state.holds),
            "unsent_events": max(sequence - self.outbox.sent, 0),
            "tracker": self.tracker.status(),
        }

    def _ready(self) -> bool:
        try:
            self.region.snapshot()
        except Unavailable:
            return False
        return self.tracker.synced and not self.tracker.stale

    def _cloud(self) -> Cloud:
        return self.planner.cloud(DEFAULT_PROJECT)

    def _deployment(
        self, caller: Caller, cloud: Cloud, key: DeploymentKey
    ) -> Doc:
        region, state = self.region, self.region.snapshot()
        last = state.first_run(key) or region.store.runs.latest(key)
        failed = last
        if last and not last.failure:
            failed = region.store.runs.latest(key, failed=True)
        summaries = (state.summary(r) if r else None for r in (last, failed))
        run, failure = summaries
        drift: list[Drift] = []
        manifest = cloud.ledger.deployments.get(key)
        # While a plan is carried out, servers differ on purpose.
        if manifest and not state.first_run(key):
            drift += drift_detection.of_deployment(cloud, manifest)
        claimants = list(planning.claimants(cloud, key))
        doc = deployment_format.write(
            cloud, key, run, failure, drift, claimants
        )
        if stack := state.stacks.get(key):
            doc["status"] = stack.status(region.now()).value
        shown = doc if caller.sees_hosts else deployment_format.for_tenant(doc)
        return shown | self._staleness()

    def _staleness(self) -> Doc:
        """Return the warning for answers from a stale cluster model."""
        return {"stale": True} if self.tracker.stale else {}

    def _with_resources(self, cloud: Cloud) -> Cloud:
        driver, project = self.driver, cloud.default_project
        try:
            found = driver and driver.whole_project_resources(project)
        except Unavailable as error:
            LOG.warning(
                "The snapshot lacks the networks of %s: %s", project, error
            )
            return cloud
        return dataclasses.replace(
            cloud, project_resources=found or cloud.project_resources
        )

    def _outputs(self, cloud: Cloud, key: DeploymentKey) -> Doc | None:
        if self.driver is None:
            return None
        try:
            return outputs.of(self.driver, cloud, key)
        except Unavailable as error:
            LOG.warning("Cannot read the outputs of %s: %s", key.name, error)
            return None
