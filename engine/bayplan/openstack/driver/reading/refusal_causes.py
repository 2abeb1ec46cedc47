"""Finds out why Nova has not done what it accepted to do."""

import contextlib
import datetime

from bayplan.model.errors import Unavailable
from bayplan.openstack.api import Json, segment
from bayplan.openstack.driver.job import Job, TimedOut
from bayplan.openstack.driver.reading import provenance

NO_VALID_HOST = "No valid host"
# The first microversion with which a failed event has its message.
_DETAILS = "2.84"
# Nova makes the server idle first, and records the failed event just after.
_EVENT_TIMEOUT = 3.0
# Nova's default scheduler_instance_sync_interval, and time for that to run.
_SCHEDULER_SYNC = 135.0
# The last microversion with which a hypervisor shows its count of servers.
_RUNNING_VMS = "2.87"


def of_action(job: Job, kind: str) -> str | None:
    """Describe the failure of the server's latest action of a kind.

    A server that is not in ERROR shows no fault, so only its log has this.
    """
    with contextlib.suppress(Unavailable):
        log = provenance.action_log(job.clients, job.server)
        for row in (each for each in log if each["action"] == kind):
            return _of_request(job, str(row["request_id"]))
    return None


def _of_request(job: Job, request: str) -> str:
    nova = job.clients.nova
    path = f"{job.path}/os-instance-actions/{segment(request)}"
    version = _DETAILS if nova.supports(_DETAILS) else None

    def failed() -> Json | None:
        events = nova.get(path, version)["instanceAction"].get("events", ())
        # The newest is listed first. When a host's own check fails, the
        # conductor goes on to report only that it has found no valid host.
        errors = (e for e in reversed(events) if e["result"] == "Error")
        return min(errors, key=_is_summary, default=None)

    try:
        event = job.wait_for("Nova's reason", failed, _EVENT_TIMEOUT)
    except TimedOut:
        return f"Nova recorded no reason; its logs have {request}"
    why = str(event.get("details") or f"{event['event']} failed").rstrip(". ")
    if NO_VALID_HOST in why:
        return f"{why}; nova-scheduler's log names the filter, under {request}"
    where = f" on {event['host']}" if event.get("host") else ""
    return f"{why}; see Nova's log{where}, under {request}"


def _is_summary(event: Json) -> bool:
    return not event["event"].startswith("compute_")


def lag(job: Job) -> str | None:
    """Say what the scheduler still counts on the host, though it has left."""
    host = job.task.service
    if member := _departed_member(job):
        return (
            f"Nova's scheduler still counts {member} of its anti-affinity "
            f"group on {host}, which that has just left"
        )
    if _is_overcounted(job):
        return f"Nova's scheduler still counts servers that have left {host}"
    return None


def _is_overcounted(job: Job) -> bool:
    """A host lowers its count after a move only at its next periodic audit."""
    task = job.task
    if not task.counts_servers:
        return False
    with contextlib.suppress(Unavailable):
        found = job.clients.nova.get(
            "/os-hypervisors/detail",
            _RUNNING_VMS,
            hypervisor_hostname_pattern=task.node,
            with_servers="true",
        )
        return any(
            (row["running_vms"] or 0) > len(row.get("servers", ()))
            for row in found["hypervisors"]
            if row["hypervisor_hostname"] == task.node
        )
    return False


def _departed_member(job: Job) -> str | None:
    """Return a member of its anti-affinity group that has just left the host.

    After a live migration, Nova's scheduler counts a server on its old host
    until that host next sends the list of all its servers.
    """
    task, nova = job.task, job.clients.nova
    if not (uuid := task.step.takes and task.step.takes.server_group):
        return None
    with contextlib.suppress(Unavailable):
        group = nova.get(f"/os-server-groups/{segment(uuid)}")["server_group"]
        if group["policy"] != "anti-affinity":
            return None
        since = datetime.datetime.fromtimestamp(
            task.context.now() - _SCHEDULER_SYNC, datetime.UTC
        )
        query = {
            "source_compute": task.service,
            "migration_type": "live-migration",
            "status": "completed",
            "changes-since": f"{since:%Y-%m-%dT%H:%M:%SZ}",
        }
        others = set(group["members"]) - {job.server}
        for row in nova.get("/os-migrations", None, **query)["migrations"]:
            if row["instance_uuid"] in others:
                return str(row["instance_uuid"])
    return None
