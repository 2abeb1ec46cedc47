"""Makes a deployment's vanished servers again, and changes nothing else."""

import dataclasses
import time
from collections import Counter
from collections.abc import Sequence

from bayplan.formats import Doc
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment, DeploymentKey
from bayplan.model.errors import Conflict
from bayplan.model.plan_options import PlanOptions
from bayplan.model.privilege import Privilege
from bayplan.service.deployments import scaling
from bayplan.service.deployments.apply import ApplyManager, ApplyRequest
from bayplan.service.deployments.delegations import Delegations
from bayplan.service.planning import decisions
from bayplan.service.planning.calls import KeyedCall
from bayplan.service.planning.manager import PlanningManager, Request
from bayplan.service.state.region import Region
from bayplan.service.state.snapshot import RegionState
from bayplan.store.records import DeploymentRecord, Name

# The name of its automation, as a stored plan has it.
RECREATE = "recreate"
# A member gets the addresses that it had. Its network's name may now mean
# another project's network, where it is not allowed to choose addresses.
_OPTIONS = PlanOptions(
    missing_only=True, withheld=frozenset([Privilege.CHOOSE_ADDRESSES])
)


class RecreateManager:
    def __init__(
        self,
        region: Region,
        planner: PlanningManager,
        apply_manager: ApplyManager,
        delegations: Delegations,
        time_limit: float,
    ) -> None:
        self._region, self._planner = region, planner
        self._apply_manager, self._delegations = apply_manager, delegations
        self._time_limit = time_limit

    def findings(self, state: RegionState, cloud: Cloud) -> dict[Name, Doc]:
        return {
            tuple(key): dict(
                max(record.vanished.values(), key=lambda v: v["since"])
            )
            for key, record in state.deployments.items()
            if record.vanished and _missing(cloud, record)
        }

    def plan(self, call: KeyedCall, names: Sequence[Name], act: bool) -> Doc:
        (key,) = (DeploymentKey(*name) for name in names)
        call = call._replace(project=key.project)
        if act:
            return self.recreate(call, key)
        request = self._apply_request(key, self._deadline()).request
        plan = self._planner.answer(request).plan
        with self._region.transaction() as tx:
            return decisions.record(tx, call, plan, changed=False)

    def recreate(self, call: KeyedCall, key: DeploymentKey) -> Doc:
        deadline = self._deadline()

        def compose() -> ApplyRequest:
            asked = self._apply_request(key, deadline)
            self._delegations.require(key)
            return asked

        return self._apply_manager.apply_composed(call, compose)

    def _apply_request(
        self, key: DeploymentKey, deadline: float
    ) -> ApplyRequest:
        state = self._region.snapshot()
        record = state.deployments.get(key)
        cloud = self._planner.cloud(key.project, state)
        if not (record and record.vanished and _missing(cloud, record)):
            raise Conflict(
                f"no server of {key.name} is known to have vanished"
            )
        if _missing(cloud, record) > len(record.vanished):
            raise Conflict(
                f"{key.name} also lacks servers that were removed on "
                "purpose: apply its manifest"
            )
        if state.waiting(key):
            raise Conflict(f"a request for {key.name} is waiting for room")
        request = Request(_as_applied(record), deadline, _OPTIONS)
        return ApplyRequest(request, scaling.last_user(self._region, key))

    def _deadline(self) -> float:
        return time.monotonic() + self._time_limit


def _missing(cloud: Cloud, record: DeploymentRecord) -> int:
    """A server that Nova does not list may only be in a cell that is down."""
    manifest = record.manifest
    if manifest is None or any(
        key not in cloud.servers for key in record.servers
    ):
        return 0
    members = {server.member for server in cloud.servers_of(manifest.key)}
    there = Counter(member.group for member in members if member)
    return sum(
        max(0, group.attached - there[name])
        for name, group in manifest.groups.items()
    )


def _as_applied(record: DeploymentRecord) -> Deployment:
    """An unfinished plan may have given a server another specification."""
    manifest, applied = record.deployment, record.member_records.applied
    specs = {applied.get(key) for key in record.vanished}
    spec = specs.pop() if len(specs) == 1 else None
    if not spec or spec.name not in manifest.groups:
        return manifest
    group = manifest.groups[spec.name]
    own = ("count", "state", "servers", "scaling", "depends_on")
    group = dataclasses.replace(
        spec, **{name: getattr(group, name) for name in own}
    )
    return dataclasses.replace(
        manifest, groups={**manifest.groups, spec.name: group}
    )
