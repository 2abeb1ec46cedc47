"""Moving and resizing a server."""

import re
from http import HTTPStatus

from bayplan.executor import resizes
from bayplan.executor.driver_api import (
    HostRejected,
    NeedsReplan,
    OtherCell,
    Result,
    StepFailed,
)
from bayplan.executor.resizes import MOVE, RESIZE
from bayplan.openstack.api import Json, Refused, segment
from bayplan.openstack.driver.clients import ProjectClients
from bayplan.openstack.driver.job import HOST, TASK, Job, is_down
from bayplan.openstack.driver.reading import provenance, refusal_causes
from bayplan.openstack.driver.servers import live_migration

UNCONFIRMED = "VERIFY_RESIZE"
# How often Nova may choose a host for a resize. Each time restarts the server.
_RESIZES = 2
_REJECTED = "Nova would not move it there"
_NOT_IN_CELL = re.compile(
    r"ComputeHostNotFound|Compute host \S+ could not be found"
)
_NOT_OURS = "somebody else has resized or migrated it meanwhile"


def last_resize(clients: ProjectClients, server: str) -> str | None:
    """Return its latest resize's mark, if Bayplan's user asked for it."""
    rows = iter(provenance.action_log(clients, server))
    moves = (row for row in rows if row["action"] in ("resize", "migrate"))
    last = next(moves, None)
    if not last or last["user_id"] != clients.nova.user():
        return None
    earlier = (r["request_id"] for r in rows if r["action"] == last["action"])
    return resizes.mark(last["action"], next(earlier, ""))


def rejection(message: str, error: Refused) -> HostRejected:
    """Nova looks for a host only in the server's cell."""
    if _NOT_IN_CELL.search(error.reason):
        return OtherCell(error.reason)
    return HostRejected(message, error.reason)


def migrate(job: Job) -> Result:
    if MOVE in job.task.context.notes:
        live_migration.follow(job)
    elif job.task.undoes:
        # A cold migration that failed at its confirmation.
        _end_resize(job, "revertResize")
    server, host = job.wait_idle(), job.task.service
    asked = resizes.sent(job.task.context.notes)
    if server["status"] == UNCONFIRMED and not _is_among(job, asked):
        raise NeedsReplan(_NOT_OURS)
    if server[HOST] != host:
        named = host if job.task.names_host else None
        try:
            if server["status"] == "SHUTOFF" or job.task.step.cold:
                job.act_once(MOVE, "migrate", "migrate", {"host": named})
            else:
                job.task.context.note(**{resizes.LIVE: True})
                body = {"host": named, "block_migration": "auto"}
                job.act_once(MOVE, "live-migration", "os-migrateLive", body)
        except Refused as error:
            if error.status != HTTPStatus.BAD_REQUEST:
                raise
            raise rejection(_REJECTED, error) from None
        live_migration.follow(job)
        server = job.wait_settled("move")
    if server[HOST] != host:
        live = resizes.LIVE in job.task.context.notes
        kind = "live-migration" if live else "migrate"
        raise HostRejected(_REJECTED, refusal_causes.of_action(job, kind))
    confirm(job)
    return Result(service=host)


def resize(job: Job) -> Result:
    """Resize, and keep the host that Nova chose only if the rules allow it."""
    context = job.task.context
    while not context.notes.get("steering"):
        attempt = context.notes.get("attempt", 1)
        if context.notes.get("reverting") != attempt:
            host = _resized(job, f"{RESIZE}{attempt}")[HOST]
            if context.accepts(host):
                return Result(service=host)
            unconfirmed = job.get()["status"] == UNCONFIRMED
            last = attempt >= _RESIZES or not unconfirmed
            if last and context.accepts(job.task.service or ""):
                context.note(steering=True)
                break
            context.note(reverting=attempt)
        _end_resize(job, "revertResize")
        if attempt >= _RESIZES:
            raise NeedsReplan("Nova chose no host that the rules allow")
        context.note(attempt=attempt + 1)
    if MOVE not in context.notes:
        confirm(job)
    try:
        return migrate(job)
    except NeedsReplan as error:
        raise StepFailed(
            "it was resized on a host that the rules do not allow, and Nova "
            "would not move it",
            error.detail,
        ) from None


def confirm(job: Job) -> Result:
    _end_resize(job, "confirmResize")
    return Result()


def revert(job: Job) -> Result:
    """Return to a flavor and host, even if the resize has been confirmed."""
    if job.task.context.notes.keys().isdisjoint([RESIZE, MOVE]):
        _end_resize(job, "revertResize")
        if job.wait_idle()["flavor"]["original_name"] == job.spec.flavor:
            # An earlier rollback may have left it on another host.
            return migrate(job)
    if MOVE not in job.task.context.notes:
        _resized(job, RESIZE)
        confirm(job)
    return migrate(job)


def _resized(job: Job, label: str) -> Json:
    flavor_id = job.task.flavor_id
    if flavor_id is None:
        raise StepFailed(f"no flavor {job.spec.flavor!r}")
    flavor = job.clients.nova.get(f"/flavors/{segment(flavor_id)}")["flavor"]

    def has_it(server: Json) -> bool:
        own = server["flavor"]
        sizes = (own[key] == flavor[key] for key in ("vcpus", "ram", "disk"))
        return own["original_name"] == flavor["name"] and all(sizes)

    if not has_it(job.wait_idle()):
        if not job.task.undoes:
            # The project may have lost its access since the plan was made.
            job.clients.flavor(flavor_id)
        job.act_once(label, "resize", "resize", {"flavorRef": flavor_id})
    if not has_it(server := job.wait_settled("resize")):
        raise StepFailed(
            f"Nova could not resize it to {flavor['name']}",
            refusal_causes.of_action(job, "resize"),
        )
    return server


def _is_among(job: Job, marks: tuple[str, ...]) -> bool:
    return last_resize(job.clients, job.server) in marks


def _end_resize(job: Job, action: str) -> None:
    """End only our own, since either action deletes one of its two disks."""

    def over(server: Json) -> bool:
        return server["status"] != UNCONFIRMED and not server.get(TASK)

    if job.wait_idle()["status"] == UNCONFIRMED:
        task = job.task
        ours = *task.resizes, *resizes.sent(task.context.notes)
        if not (task.deletes or _is_among(job, ours)):
            if task.step.final:
                # Ours has ended, and no step needs this one to.
                return
            raise StepFailed(_NOT_OURS)
        if action == "revertResize":
            _require_old_host(job)
        try:
            job.act(action)
        except Refused as error:
            # Only this 400 shows that a confirmation is already in progress.
            if error.status != HTTPStatus.BAD_REQUEST:
                raise
        job.follow("its resize to end", over)
        job.wait_settled("resize")
    if move := job.latest_migration():
        job.wait_for_release(move["uuid"])


def _require_old_host(job: Job) -> None:
    """Nova destroys the new copy before it asks the old host for its own."""
    move = job.latest_migration(status="finished") or {}
    if (host := move.get("source_compute")) and is_down(job.service(host)):
        raise StepFailed(
            "its resize cannot be reverted, since the host that it left is "
            "down",
            f"Down: {host}",
        )
