"""Disables a host, and moves servers by evacuating or shelving them."""

from http import HTTPStatus

from bayplan.executor.driver_api import HostRejected, Result, StepFailed
from bayplan.model.moves import Move
from bayplan.openstack.api import Refused
from bayplan.openstack.driver.job import HOST, Job
from bayplan.openstack.driver.servers import updates

# The first microversion with which an unshelve can name its host.
_UNSHELVING = "2.91"
_OFFLOADED = "SHELVED_OFFLOADED"
_REJECTED = "Nova would not evacuate it there"
_STATUSES = {"stopped": "SHUTOFF", "paused": "PAUSED"}


def disable(job: Job) -> Result:
    """Disable a compute service. If already disabled, its reason is kept."""
    service = job.service(job.task.service)
    if service["status"] != "disabled":
        plan = job.task.mark.partition(".")[0]
        reason = f"Bayplan: drained by plan {plan}"
        body = {"status": "disabled", "disabled_reason": reason}
        job.clients.nova.send("PUT", f"/os-services/{service['id']}", body)
    return Result()


def evacuate(job: Job) -> Result:
    """Evacuate a server. Below 2.95, Nova restores its run state too."""
    host = job.task.service
    if (server := job.get())[HOST] != host:
        # Nova requires only a missed heartbeat, so two copies could run.
        if not (server[HOST] and job.service(server[HOST])["forced_down"]):
            raise StepFailed("its host is not forced down")
        try:
            job.act_once("evacuate", "evacuate", "evacuate", {"host": host})
        except Refused as error:
            rejections = HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND
            if error.status not in rejections:
                raise
            raise HostRejected(_REJECTED, error.reason) from None
    job.follow("its evacuation to end", lambda _: not _being_evacuated(job))
    if (server := job.wait_idle())[HOST] != host:
        raise HostRejected(_REJECTED, job.fault(server))
    job.wait_settled("evacuation")
    return Result(service=host)


def shelve(job: Job) -> Result:
    if not (status := job.wait_idle()["status"]).startswith("SHELVED"):
        job.remember(status=status)
        job.act_once("shelve", "shelve", "shelve", None)
    # Nova offloads at once, later or never, as it is configured.
    if job.wait_settled("shelving")["status"] == "SHELVED":
        job.act("shelveOffload")
    if (status := job.wait_settled("shelving")["status"]) != _OFFLOADED:
        raise StepFailed(f"after the shelving it is {status}")
    # The status changes first, and an unshelve could overtake the rest.
    job.follow("it to leave its host", lambda server: not server[HOST])
    job.wait_for_release(job.server)
    return Result()


def unshelve(job: Job) -> Result:
    host = job.task.service
    if job.wait_idle()["status"].startswith("SHELVED"):
        body = {"host": host} if host else None
        job.act_once("unshelve", "unshelve", "unshelve", body, _UNSHELVING)
    server = job.wait_settled("unshelving")
    if server["status"].startswith("SHELVED"):
        where = "there" if host else "anywhere, so it is still shelved"
        raise StepFailed(f"Nova would not unshelve it {where}")
    move = job.task.step
    assert isinstance(move, Move)
    updates.bring_to(job, _STATUSES.get(move.state, "ACTIVE"))
    return Result(service=server[HOST])


def _being_evacuated(job: Job) -> bool:
    """Nova shows the server as idle before it has recorded its new host."""
    latest = job.latest_migration(migration_type="evacuation")
    return bool(latest and latest["status"] in ("accepted", "pre-migrating"))
