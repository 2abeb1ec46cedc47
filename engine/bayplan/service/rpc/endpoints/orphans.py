"""The RPC methods on orphans: persistent disks that no server wants."""

import hashlib
from dataclasses import dataclass

from bayplan.executor.driver_api import Driver, Interrupted
from bayplan.formats import Doc
from bayplan.model.deployment import DeploymentKey, Member
from bayplan.model.errors import Conflict, InvalidInput, NotFound, Unavailable
from bayplan.model.project_resources import Volume
from bayplan.model.run import StepStatus
from bayplan.service.planning.calls import KeyedCall, earlier_answer
from bayplan.service.rpc import paging
from bayplan.service.rpc.endpoints.base import BaseEndpoint
from bayplan.service.rpc.methods import call
from bayplan.service.rpc.policy import Caller
from bayplan.service.state.snapshot import RegionState


@dataclass
class OrphanEndpoint(BaseEndpoint):
    """Cinder has the only record of them, so they outlive a deployment."""

    driver: Driver | None

    @call
    def list_orphans(
        self,
        caller: Caller,
        *,
        project: str | None = None,
        deployment: str | None = None,
        marker: str = "",
        limit: int = paging.DEFAULT_LIMIT,
    ) -> Doc:
        owner = self.project(caller, project)
        marked = {
            _marker(volume): volume
            for volume in self._orphans(owner)
            if deployment in (None, volume.owner.deployment)
        }
        later = sorted(at for at in marked if at > marker)
        rows = ((at, _listed(owner, marked[at])) for at in later)
        return paging.page(rows, limit)

    @call
    def purge_orphan(
        self,
        caller: Caller,
        *,
        volume_id: str,
        key: str,
        project: str | None = None,
    ) -> Doc:
        owner = self.project(caller, project)
        body = ["purge_orphan", volume_id]
        keyed = KeyedCall(owner, key, body, caller.request_id)
        with earlier_answer(self.region, keyed) as server:
            member = Member.parse(server or self._purge(keyed, volume_id))
        assert member, "the record has the id of the volume's server"
        return _identity(owner, volume_id, member)

    def _purge(self, keyed: KeyedCall, volume_id: str) -> str:
        """Return the id of the server whose volume it was.

        The intent is committed first. So if the volume went and its event was
        not stored, a repeat of the call can still announce it.
        """
        intent = _intent(keyed)
        with earlier_answer(self.region, intent) as begun:
            orphans = {v.id: v for v in self._orphans(keyed.project)}
            if volume := orphans.get(volume_id):
                member = volume.owner
                with self.region.transaction() as tx:
                    self._refuse_if_planned(tx.state, keyed.project, volume_id)
                    if not begun:
                        tx.change.idempotency_record = intent.record(
                            str(member)
                        )
                self._delete(keyed.project, volume_id)
            elif (was := Member.parse(begun or "")) and not any(
                each.id == volume_id
                for each in self._cloud().volumes(keyed.project)
            ):
                member = was
            else:
                raise NotFound(f"no orphan {volume_id!r}")
        with self.region.transaction() as tx:
            key = DeploymentKey(keyed.project, member.deployment)
            tx.events.orphan_purged(
                key, keyed.request_id, volume_id, str(member)
            )
            tx.change.idempotency_record = keyed.record(str(member))
        return str(member)

    def _delete(self, project: str, volume_id: str) -> None:
        try:
            self._cloud().purge(project, volume_id)
        except Interrupted:
            raise Unavailable("this engine may no longer lead") from None

    def _refuse_if_planned(
        self, state: RegionState, project: str, volume_id: str
    ) -> None:
        """Refuse a disk that any run's step names: a rollback may need it."""
        for run in state.runs.values():
            if run.deployment.project != project:
                continue
            for entry in state.journal(run.id).entries.values():
                volume = entry.step.member_resources.volume
                planned = entry.status is not StepStatus.DROPPED
                if planned and volume and volume.id == volume_id:
                    raise Conflict(
                        f"plan {run.id} for {run.deployment.name} is "
                        f"{run.status}, and may need volume {volume_id}"
                    )

    def _orphans(self, project: str) -> list[Volume]:
        return [v for v in self._cloud().volumes(project) if v.orphan]

    def _cloud(self) -> Driver:
        if self.driver is None:
            raise InvalidInput(
                "this engine runs over a snapshot, so it knows no volumes"
            )
        return self.driver


def _intent(keyed: KeyedCall) -> KeyedCall:
    """Return a purge's internal key. No caller's key starts with a space."""
    digest = hashlib.sha256(keyed.key.encode()).hexdigest()
    return keyed._replace(key=f" purging {digest}")


def _marker(volume: Volume) -> str:
    deployment, group, number = volume.owner
    return f"{deployment}/{group}/{number:09}/{volume.id}"


def _identity(project: str, volume_id: str | None, owner: Member) -> Doc:
    return {
        "id": volume_id,
        "project": project,
        "deployment": owner.deployment,
        "server": str(owner),
    }


def _listed(project: str, volume: Volume) -> Doc:
    return _identity(project, volume.id, volume.owner) | {
        "size_gb": volume.size_gb,
        "type": volume.type,
        "zone": volume.zone,
    }
