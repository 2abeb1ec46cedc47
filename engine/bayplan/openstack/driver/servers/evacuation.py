"""Moves servers by evacuating or shelving them."""

import contextlib
from collections.abc import Iterator
from http import HTTPStatus

from bayplan.executor.driver_api import HostRejected, Result, StepFailed
from bayplan.model.moves import Move
from bayplan.openstack.api import Refused
from bayplan.openstack.driver.job import HOST, Job
from bayplan.openstack.driver.reading import refusal_causes
from bayplan.openstack.driver.servers import migration, updates
from bayplan.openstack.driver.servers.host_status import set_status

# The first microversion with which an unshelve can name its host.
_UNSHELVING = "2.91"
_OFFLOADED = "SHELVED_OFFLOADED"
_REJECTED = "Nova would not evacuate it there"
_REJECTIONS = HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND
# The note that has a host's disabled_reason while a step has it enabled.
_WAS_DISABLED = "was_disabled"
_STATUSES = {"stopped": "SHUTOFF", "paused": "PAUSED"}


def evacuate(job: Job) -> Result:
    """Evacuate a server. Below 2.95, Nova restores its run state too."""
    host = job.task.service
    if (server := job.get())[HOST] != host:
        # Nova requires only a missed heartbeat, so two copies could run.
        if not (server[HOST] and job.service(server[HOST])["forced_down"]):
            raise StepFailed("its host is not forced down")
        try:
            body = {"host": host} if job.task.names_host else {}
            job.act_once("evacuate", "evacuate", "evacuate", body)
        except Refused as error:
            # A host in another cell gets a 500, before anything has begun.
            broke = error.status == HTTPStatus.INTERNAL_SERVER_ERROR
            if error.status not in _REJECTIONS and (
                not broke or job.has_acted("evacuate", "evacuate")
            ):
                raise
            raise migration.rejection(_REJECTED, error) from None
    job.follow("its evacuation to end", lambda _: not _being_evacuated(job))
    if (server := job.wait_idle())[HOST] != host:
        why = job.fault(server) or refusal_causes.of_action(job, "evacuate")
        raise HostRejected(_REJECTED, why)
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
    """A step with no host brings back a server whose move has failed."""
    move = job.task.step
    assert isinstance(move, Move) and move.source
    if host := job.task.service:
        _unshelve_on(job, "unshelve", host)
    else:
        with _enabled(job, move.source):
            _rescue(job, move.source)
    server = job.wait_settled("unshelving")
    updates.bring_to(job, _STATUSES.get(move.state, "ACTIVE"))
    return Result(service=server[HOST])


def _rescue(job: Job, source: str) -> None:
    # Only the host that a group has left is sure to have room for all of it.
    if job.clients.nova.supports(_UNSHELVING):
        with contextlib.suppress(HostRejected):
            _unshelve_on(job, "return", source)
    if _is_shelved(job):
        job.act_once("unshelve", "unshelve", "unshelve", None)
    if _is_shelved(job):
        raise StepFailed(
            "Nova would not unshelve it anywhere, so it is still shelved",
            refusal_causes.of_action(job, "unshelve"),
        )


def _unshelve_on(job: Job, label: str, host: str) -> None:
    refusal = "Nova would not unshelve it there"
    if _is_shelved(job):
        try:
            body = {"host": host}
            job.act_once(label, "unshelve", "unshelve", body, _UNSHELVING)
        except Refused as error:
            if error.status not in _REJECTIONS:
                raise
            raise migration.rejection(refusal, error) from None
    if _is_shelved(job):
        raise HostRejected(refusal, refusal_causes.of_action(job, "unshelve"))


def _is_shelved(job: Job) -> bool:
    return bool(job.wait_idle()["status"].startswith("SHELVED"))


@contextlib.contextmanager
def _enabled(job: Job, host: str) -> Iterator[None]:
    """Enable a drained host for a moment, as Nova unshelves on no other."""
    context, rows = job.task.context, job.clients.compute_services(host=host)
    for row in rows:
        if row.get("status") == "disabled":
            context.note(**{_WAS_DISABLED: row.get("disabled_reason") or ""})
            set_status(job, row, "enabled")
    try:
        yield
    finally:
        for row in rows if _WAS_DISABLED in context.notes else ():
            set_status(job, row, "disabled", context.notes[_WAS_DISABLED])


def _being_evacuated(job: Job) -> bool:
    """Nova shows the server as idle before it has recorded its new host."""
    latest = job.latest_migration(migration_type="evacuation")
    return bool(latest and latest["status"] in ("accepted", "pre-migrating"))
