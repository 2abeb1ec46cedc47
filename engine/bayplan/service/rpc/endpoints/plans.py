"""The RPC methods that plan, hold room and tell what there is."""

import bisect
import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from oslo_log import log

from bayplan.executor.task import Driver
from bayplan.formats import Doc, snapshot
from bayplan.formats import deployment as deployment_format
from bayplan.formats import hold as hold_format
from bayplan.formats import host as host_format
from bayplan.formats import manifest as manifest_format
from bayplan.formats import plan as plan_format
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import DEFAULT_PROJECT, DeploymentKey
from bayplan.model.errors import (
    Conflict,
    InvalidInput,
    NotFound,
    Unavailable,
    suggestion,
)
from bayplan.model.plan import Drift
from bayplan.model.plan_options import PlanOptions
from bayplan.planner import planning
from bayplan.planner.capacity import counting
from bayplan.planner.update.diff import drift_detection
from bayplan.service.deployments import outputs
from bayplan.service.deployments.holds import HoldManager
from bayplan.service.notifications import events
from bayplan.service.notifications.outbox import Outbox
from bayplan.service.planning import manager
from bayplan.service.planning.calls import WaitOptions
from bayplan.service.rpc import arguments, paging
from bayplan.service.rpc.endpoints.base import (
    BaseEndpoint,
    new_keyed_call,
    shown_plan,
)
from bayplan.service.rpc.methods import call
from bayplan.service.rpc.paging import DEFAULT_LIMIT
from bayplan.service.rpc.policy import Caller
from bayplan.store.records import HoldRecord, HoldState

LOG = log.getLogger(__name__)


@dataclass
class PlanEndpoint(BaseEndpoint):
    holds: HoldManager
    outbox: Outbox
    driver: Driver | None
    downloads: paging.Downloads = field(default_factory=paging.Downloads)

    @call
    def plan(
        self,
        caller: Caller,
        *,
        manifest: Doc,
        project: str | None = None,
        time_limit: float | None = None,
        force: bool = False,
        restart: Sequence[str] = (),
        recreate: Sequence[str] = (),
        skip_drain: bool = False,
        remove_storage: bool = False,
        make_room: bool = False,
        per_host: int | None = None,
        move_protected: bool = False,
    ) -> Doc:
        options = PlanOptions(
            force,
            frozenset(restart),
            frozenset(recreate),
            skip_drain,
            remove_storage=remove_storage,
            make_room=self.room_options(
                caller, make_room, per_host, move_protected
            ),
            withheld=caller.withheld,
        )
        given = self.as_written(caller, manifest, project)
        request = self.request(given, time_limit, options)
        answer = self.planner.checked(request, caller.user)
        return shown_plan(caller, manager.written(answer.plan))

    @call
    def capacity(
        self,
        caller: Caller,
        *,
        manifest: Doc | None = None,
        flavor: str | None = None,
        zones: Sequence[str] = (),
        boot_from_volume: bool = False,
        project: str | None = None,
        time_limit: float | None = None,
    ) -> Doc:
        self.tracker.require_fresh()
        if manifest is not None and not (flavor or zones or boot_from_volume):
            written = self.as_written(caller, manifest, project)
            request = self.request(written, time_limit)
            view = self.planner.view_for(request.deployment.project)
            budget = self.planner.budget(request.deadline, written.project)
            found = counting.of_deployment(
                view.cloud, request.deployment, budget
            )
        elif flavor and manifest is None:
            owner = self.project(caller, project)
            view = self.planner.view_for(owner)
            found = counting.of_flavor(
                view.cloud, owner, flavor, zones, boot_from_volume
            )
        else:
            raise InvalidInput(
                "give either a manifest, or a flavor with any zones and "
                "boot_from_volume"
            )
        doc = plan_format.write_capacity(found)
        return doc if caller.sees_hosts else doc | {"funnels": []}

    @call
    def reserve(
        self,
        caller: Caller,
        *,
        manifest: Doc,
        key: str,
        project: str | None = None,
        ttl: float | None = None,
        time_limit: float | None = None,
        wait_for_room: float | None = None,
    ) -> Doc:
        holds = self.conf.holds
        lifetime = arguments.at_most("ttl", ttl, holds.ttl, holds.max_ttl)
        deployment = self.as_written(caller, manifest, project)
        options = PlanOptions(withheld=caller.withheld)
        request = self.request(deployment, time_limit, options)
        seconds = [given and float(given) for given in (ttl, time_limit)]
        body = ["reserve", manifest_format.write(deployment), *seconds]
        keyed = new_keyed_call(caller, deployment.project, key, body)
        if wait_for_room:
            wait = WaitOptions(
                self.wait_limit(wait_for_room),
                request.deployment,
                options,
                ttl=lifetime,
            )
            body.append(float(wait_for_room))
            keyed = keyed._replace(wait=wait)
        plan = self.holds.reserve(keyed, request, lifetime)
        if wait_for_room:
            plan = self.region.plan_with_run(plan["id"])
        return shown_plan(caller, plan)

    @call
    def release(self, caller: Caller, *, hold_id: str, key: str) -> Doc:
        hold = self._hold(caller, hold_id).hold
        if self.region.snapshot().stacks.by_id(hold_id):
            raise Conflict("a stack's hold ends with its operation in Heat")
        body = ["release", hold_id]
        keyed = new_keyed_call(caller, hold.deployment.project, key, body)
        ended = self.holds.release(keyed, hold)
        return _shown_hold(caller, events.hold_doc(ended))

    @call
    def get_plan(self, caller: Caller, *, plan_id: str) -> Doc:
        plan = self.region.store.plan(plan_id)
        if not plan or not caller.sees(plan["project"]):
            raise NotFound(f"no plan {plan_id!r}")
        return shown_plan(caller, plan)

    @call
    def list_plans(
        self,
        caller: Caller,
        *,
        project: str | None = None,
        deployment: str | None = None,
        marker: str | None = None,
        limit: int = DEFAULT_LIMIT,
    ) -> Doc:
        before = None if marker is None else paging.number(marker)
        rows = self.region.store.plan_summaries(
            caller.listing_for(project), deployment, before, limit + 1
        )
        return paging.page(((str(at), row) for at, row in rows), limit)

    @call
    def get_hold(self, caller: Caller, *, hold_id: str) -> Doc:
        record = self._hold(caller, hold_id)
        return _shown_hold(caller, events.hold_doc(record))

    @call
    def list_holds(
        self,
        caller: Caller,
        *,
        project: str | None = None,
        deployment: str | None = None,
        marker: str | None = None,
        limit: int = DEFAULT_LIMIT,
    ) -> Doc:
        holds = self.region.snapshot().ledger.holds

        def show(key: DeploymentKey) -> Doc:
            state = {"state": HoldState.ACTIVE.value}
            return _shown_hold(caller, hold_format.write(holds[key]) | state)

        keys = [
            key
            for key, hold in holds.items()
            if deployment in (None, key.name) and not hold.running
        ]
        return paging.of_deployments(
            keys, caller.listing_for(project), marker, limit, show
        )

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
        return doc | self._caveat()

    @call
    def list_hosts(
        self, caller: Caller, *, marker: str = "", limit: int = DEFAULT_LIMIT
    ) -> Doc:
        cloud = self._cloud()
        hosts = cloud.fleet.hosts
        start = bisect.bisect_right(hosts, marker, key=lambda host: host.name)
        caveat = self._caveat()
        rows = (
            (h.name, host_format.write(cloud, h) | caveat)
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
        marker: str | None = None,
    ) -> Doc:
        if marker is not None:
            return self.downloads.next(marker)
        if owner := caller.acting_for(project) or self.default_project:
            cloud = self._with_resources(self.planner.view_for(owner).cloud)
        else:
            cloud = self._cloud()
        text = json.dumps(snapshot.write(cloud), separators=(",", ":"))
        return self.downloads.first(text) | self._caveat()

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
        shown = doc if caller.sees_hosts else deployment_format.for_tenant(doc)
        return shown | self._caveat()

    def _caveat(self) -> Doc:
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

    def _hold(self, caller: Caller, hold_id: str) -> HoldRecord:
        record = self.region.store.hold(hold_id)
        stacks = self.region.snapshot().stacks
        if (stack := stacks.by_id(hold_id)) and stack.planned_hosts:
            hold = stacks.hold_of(stack)
            record = HoldRecord(hold, stack.request_id, frozenset())
        if not record or not caller.sees(record.hold.deployment.project):
            raise NotFound(f"no hold {hold_id!r}")
        return record


def _shown_hold(caller: Caller, doc: Doc) -> Doc:
    return doc if caller.sees_hosts else hold_format.for_tenant(doc)
