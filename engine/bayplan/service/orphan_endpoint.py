"""The RPC methods on orphans: persistent disks that no server wants."""

import hashlib
from dataclasses import dataclass

from bayplan.executor.task import Interrupted, Performer
from bayplan.formats import Doc
from bayplan.model.deployment import DeploymentKey, Member
from bayplan.model.errors import Conflict, InvalidInput, NotFound, Unavailable
from bayplan.model.estate import Volume
from bayplan.model.run import StepStatus
from bayplan.service import paging
from bayplan.service.committer import Committer, Ticket
from bayplan.service.desk import Desk
from bayplan.service.events import Announcer
from bayplan.service.policy import Caller
from bayplan.service.rpc import call


@dataclass
class OrphanEndpoint(Desk):
    """Cinder has the only record of them, so they outlive a deployment."""

    committer: Committer
    announcer: Announcer
    performer: Performer | None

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
        ticket = Ticket(owner, key, body, caller.request_id)
        with self.committer.earlier_answer(ticket) as server:
            member = Member.parse(server or self._purge(ticket, volume_id))
        assert member, "the receipt has the id of the volume's server"
        return _identity(owner, volume_id, member)

    def _purge(self, ticket: Ticket, volume_id: str) -> str:
        """Return the id of the server whose volume it was.

        The intent is committed first. So if the volume went and its event was
        not stored, a repeat of the call can still announce it.
        """
        intent = _intent(ticket)
        with self.committer.earlier_answer(intent) as begun:
            orphans = {v.id: v for v in self._orphans(ticket.project)}
            if volume := orphans.get(volume_id):
                member = volume.owner
                with self.books.locked() as change:
                    self._refuse_if_planned(ticket.project, volume_id)
                    if not begun:
                        change.receipt = intent.receipt(str(member))
                        self.books.commit(change)
                self._delete(ticket.project, volume_id)
            elif (was := Member.parse(begun or "")) and not any(
                each.id == volume_id
                for each in self._cloud().volumes(ticket.project)
            ):
                member = was
            else:
                raise NotFound(f"no orphan {volume_id!r}")
        with self.books.locked() as change:
            key = DeploymentKey(ticket.project, member.deployment)
            self.announcer.orphan_purged(
                change, key, ticket.request_id, volume_id, str(member)
            )
            change.receipt = ticket.receipt(str(member))
            self.books.commit(change)
        return str(member)

    def _delete(self, project: str, volume_id: str) -> None:
        try:
            self._cloud().purge(project, volume_id)
        except Interrupted:
            raise Unavailable("this engine may no longer lead") from None

    def _refuse_if_planned(self, project: str, volume_id: str) -> None:
        """Even a step that has kept it counts: a rollback takes it back."""
        for run in self.books.runs.values():
            if run.deployment.project != project:
                continue
            for entry in self.books.journal(run.id).entries.values():
                volume = entry.step.belongings.volume
                planned = entry.status is not StepStatus.DROPPED
                if planned and volume and volume.id == volume_id:
                    raise Conflict(
                        f"plan {run.id} for {run.deployment.name} is "
                        f"{run.status}, and may need volume {volume_id}"
                    )

    def _orphans(self, project: str) -> list[Volume]:
        return [v for v in self._cloud().volumes(project) if v.orphan]

    def _cloud(self) -> Performer:
        if self.performer is None:
            raise InvalidInput(
                "this engine runs over a snapshot, so it knows no volumes"
            )
        return self.performer


def _intent(ticket: Ticket) -> Ticket:
    """No caller's key starts with a space."""
    digest = hashlib.sha256(ticket.key.encode()).hexdigest()
    return ticket._replace(key=f" purging {digest}")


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
