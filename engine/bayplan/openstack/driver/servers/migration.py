"""Moving and resizing a server."""

from http import HTTPStatus

from bayplan.executor.task import HostRejected, Result, StepFailed
from bayplan.openstack.api import Json, Refused, segment
from bayplan.openstack.driver.job import HOST, TASK, Job, is_down
from bayplan.openstack.driver.servers import live_migration

UNCONFIRMED = "VERIFY_RESIZE"
# How often Nova may choose a host for a resize. Each time restarts the server.
_RESIZES = 2
_REJECTED = "Nova would not move it there"


def migrate(job: Job) -> Result:
    if "move" in job.task.context.notes:
        live_migration.follow(job)
    elif job.task.undoes:
        # A cold migration that failed at its confirmation.
        _end_resize(job, "revertResize")
    server, host = job.wait_idle(), job.task.service
    asked = "move" in job.task.context.notes
    if server["status"] == UNCONFIRMED and not asked:
        # To confirm it would delete a disk that its owner may want back.
        raise HostRejected("somebody else has resized it meanwhile")
    if server[HOST] != host:
        try:
            if server["status"] == "SHUTOFF":
                job.act_once("move", "migrate", "migrate", {"host": host})
            else:
                body = {"host": host, "block_migration": "auto"}
                job.act_once("move", "live-migration", "os-migrateLive", body)
        except Refused as error:
            if error.status != HTTPStatus.BAD_REQUEST:
                raise
            raise HostRejected(_REJECTED, error.reason) from None
        live_migration.follow(job)
        server = job.wait_settled("move")
    if server[HOST] != host:
        raise HostRejected(_REJECTED, f"It is on {server[HOST]}")
    confirm(job)
    return Result(service=host)


def resize(job: Job) -> Result:
    """Resize, and keep the host that Nova chose only if the rules allow it."""
    context = job.task.context
    while not context.notes.get("steering"):
        attempt = context.notes.get("attempt", 1)
        if context.notes.get("reverting") != attempt:
            host = _resized(job, f"resize{attempt}")[HOST]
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
            raise HostRejected("Nova chose no host that the rules allow")
        context.note(attempt=attempt + 1)
    if "move" not in context.notes:
        confirm(job)
    try:
        return migrate(job)
    except HostRejected as error:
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
    if job.task.context.notes.keys().isdisjoint(["resize", "move"]):
        _end_resize(job, "revertResize")
        if job.wait_idle()["flavor"]["original_name"] == job.spec.flavor:
            # An earlier rollback may have left it on another host.
            return migrate(job)
    if "move" not in job.task.context.notes:
        _resized(job, "resize")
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
        raise StepFailed(f"Nova could not resize it to {flavor['name']}")
    return server


def _end_resize(job: Job, action: str) -> None:
    def over(server: Json) -> bool:
        return server["status"] != UNCONFIRMED and not server.get(TASK)

    if job.wait_idle()["status"] == UNCONFIRMED:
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
