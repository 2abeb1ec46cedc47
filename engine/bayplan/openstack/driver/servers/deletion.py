"""Deleting a server, and nothing with it that Bayplan did not make."""

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Iterator

from bayplan.executor.driver_api import Cancelled, Result, StepFailed
from bayplan.model.attachments import (
    Attachments,
    Kind,
    by_hand,
    of_kind,
    primary_ports,
)
from bayplan.model.deployment import Group
from bayplan.model.errors import Unavailable
from bayplan.model.project_resources import ServerDetails
from bayplan.openstack.api import Json, Missing, Refused, segment
from bayplan.openstack.driver.clients import ProjectClients
from bayplan.openstack.driver.images import tenant_images
from bayplan.openstack.driver.job import TASK, Job, TimedOut
from bayplan.openstack.driver.reading import details, provenance
from bayplan.openstack.driver.resources import (
    attachments,
    ports,
    reservations,
    volumes,
)
from bayplan.openstack.driver.resources.attachments import ON_PORTS
from bayplan.openstack.driver.servers import (
    balancer_config,
    detachment,
    fencing,
    key_pairs,
    updates,
)

_TAG = "bayplan:"
# Seconds to wait for a deletion already in progress, before forcing it.
_FORCE_AFTER = 30.0


def tag(mark: str) -> str:
    return _TAG + mark


def marks(clients: ProjectClients, server: str) -> list[str]:
    found = clients.nova.find(f"/servers/{segment(server)}")
    return _marks(clients, found["server"]) if found else []


def discard(clients: ProjectClients, server: str) -> None:
    path = f"/servers/{segment(server)}"
    with contextlib.suppress(Missing):
        row = clients.nova.get(path)["server"]
        found = details.of_server(clients, row)
        try:
            if _holds_anything(found, None):
                fencing.require(clients, row)
        except StepFailed as error:
            raise Unavailable(str(error)) from None
        _protect_resources(clients, row, found, by_hand(found, None), None)
        clients.nova.send("DELETE", path)


def marked(job: Job, mark: str) -> list[str]:
    """Return the servers that a step has made."""
    found = job.clients.nova.get("/servers/detail", tags=tag(mark))["servers"]
    return sorted(r["id"] for r in found if mark in _marks(job.clients, r))


def delete_marked(job: Job, mark: str, but: str | None = None) -> None:
    for server in marked(job, mark):
        if server != but:
            _destroy(dataclasses.replace(job, server=server), None, False)


def delete(job: Job) -> Result:
    task, kept = job.task, None
    if task.undoes and task.step.keeps and not job.server:
        # A create that failed late has what was kept, and must give it back.
        left = marked(job, task.undoes)
        job = dataclasses.replace(job, server=left[0] if left else "")
    if job.server:
        try:
            _delete(job)
        except Cancelled:
            # Only a step that is done puts what it has kept on record.
            if not (task.step.keeps and job.found.get("accepted")):
                raise
        kept = detachment.noted(job) if task.step.keeps else None
    if task.undoes:
        if not task.server:
            delete_marked(job, task.undoes)
        key_pairs.delete_copy(job, task.undoes)
        tenant_images.clean_up(job, task.undoes)
    return Result(kept=kept)


def _delete(job: Job) -> None:
    task, step = job.task, job.task.step
    found = _note_resources(job)
    with _restore_on_failure(job):
        on_ports = of_kind(attachments.outstanding(job), *ON_PORTS)
        attachments.give_to_peer(job, on_ports)
        _stop_first(job, found)
        if step.keeps:
            detachment.set_aside(job)
        for port in found.ports:
            # Nova deletes a port that it made, even once it is reserved.
            if port.reserved:
                job.remember(harmed=True)
                ports.unbind(job.clients, port.id)
        _destroy(
            job,
            step.was,
            not task.force,
            lambda: job.remember(harmed=True, accepted=True),
        )
    for reserved in step.member_resources.ports:
        reservations.ensure(job, reserved)
    for uuid in job.found["ports"]:
        detachment.remove_port(job, uuid)
    attachments.give_to_peer(job, attachments.outstanding(job))
    if step.balanced:
        # A server that was down is still listed, and its address is now free.
        balancer_config.refresh(job)


def _note_resources(job: Job) -> ServerDetails:
    """Note what is to be kept and removed, while it can still be found."""
    step, server = job.task.step, job.find()
    found = attachments.read_server(job)
    if server and _must_fence(job, found, step.was):
        fencing.require(job.clients, server)
    disk = step.member_resources.volume
    items = by_hand(found, step.was, disk.id if disk else None)
    if "keep" in job.found or step.kept:
        # Its root volume's flag may be Bayplan's doing by now.
        items = tuple(e for e in items if e.kind is not Kind.ROOT_VOLUME)
    attachments.record_taken(job, items)
    if "keep" not in job.found:
        own = primary_ports(found, step.was)
        ours = bool(server and _marks(job.clients, server))
        job.remember(
            image=server and server["image"] and server["image"]["id"],
            root=next((e.id for e in of_kind(items, Kind.ROOT_VOLUME)), None),
            networks=[port.network for port in own],
            bound={r["id"]: ports.binding_of(r) for r in ports.of_server(job)},
            **detachment.notes(job, server, found, ours),
        )
    return found


@contextlib.contextmanager
def _restore_on_failure(job: Job) -> Iterator[None]:
    """If the deletion fails, give the server back what was taken from it."""
    try:
        yield
    except (StepFailed, Refused):
        with contextlib.suppress(StepFailed, Unavailable):
            if (server := job.find()) and server.get(TASK) != "deleting":
                for uuid, binding in job.found.get("bound", {}).items():
                    ports.put_back(job, uuid, binding)
                detachment.put_back(job)
                was = job.task.step.was
                attachments.give(job, was, attachments.taken(job))
        raise


def _stop_first(job: Job, found: ServerDetails) -> None:
    """Stop a server whose volumes outlive it: a delete cuts the power."""
    keeps = job.task.step.keeps
    outliving = any(
        not (each.delete_on_termination and (each.root or each.from_image))
        for each in found.volumes
    )
    server = job.find() if keeps or outliving else None
    if (
        server
        and server["status"] == "ACTIVE"
        and server.get(TASK) != "deleting"
        and (keeps or server.get(TASK) in (None, "powering-off"))
        and not fencing.down_service(job.clients, server)
    ):
        job.remember(harmed=True)
        try:
            updates.shut_off(job)
        except (StepFailed, Missing) as error:
            # A server that fails to stop is deleted anyway.
            if keeps or isinstance(error, Cancelled):
                raise


def _marks(clients: ProjectClients, server: Json) -> list[str]:
    """Return its marks if Bayplan booted it. A backup may copy the tags."""
    tags = server["tags"] if clients.is_maker(server["user_id"]) else ()
    return [t.removeprefix(_TAG) for t in tags if t.startswith(_TAG)]


def _holds_anything(found: ServerDetails, was: Group | None) -> bool:
    """Say whether it has something that another server could get next."""
    return (
        any(port.reserved for port in found.ports)
        or any(volume.persistent for volume in found.volumes)
        or any(each.exclusive for each in by_hand(found, was))
    )


def _must_fence(job: Job, found: ServerDetails, was: Group | None) -> bool:
    step = job.task.step
    return bool(
        step.member_resources
        or step.keeps
        or step.kept
        or _holds_anything(found, was)
        or any(each.exclusive for each in attachments.outstanding(job))
    )


def _protect_resources(
    clients: ProjectClients,
    server: Json,
    found: ServerDetails,
    items: Attachments,
    recorded: Collection[str] | None,
) -> None:
    """Keep Nova from deleting volumes and ports that others have made."""
    for volume in found.volumes:
        from_boot = volume.root or volume.from_image
        if volume.delete_on_termination and not from_boot:
            clients.set_deleted_with_server(server["id"], volume.id, False)
    theirs = {each.id for each in items}
    ours = provenance.our_ports(
        clients, server if found.ports else None, recorded
    )
    for port in found.ports:
        if port.id in theirs or not (port.preexisting or port.id in ours):
            ports.unbind(clients, port.id)


def _destroy(
    job: Job,
    was: Group | None,
    wait_for_build: bool,
    accepted: Callable[[], None] = lambda: None,
) -> None:
    def built() -> bool:
        server = job.find()
        return server is None or server["status"] != "BUILD"

    if wait_for_build:
        job.wait_for("its build to end", built)
    with contextlib.suppress(Missing):
        found, server = attachments.read_server(job), job.find()
        fence = _must_fence(job, found, was)
        if server:
            if fence:
                fencing.require(job.clients, server)
            if server["locked"] and job.task.force:
                job.act("unlock")
            # Once its own port is set aside, another may look like it.
            items = (*attachments.taken(job), *by_hand(found, was))
            _protect_resources(
                job.clients, server, found, items, ports.on_record(job)
            )
            server = job.find()
        if server and server.get(TASK) != "deleting":
            job.clients.nova.send("DELETE", job.path)
        accepted()
        stale = server is not None and server.get(TASK) == "deleting"
        _await_deletion(job, fence, stale)
        if server:
            volumes.await_deletion(job, server)
    job.wait_for_release(job.server)


def _await_deletion(job: Job, fence: bool, stale: bool) -> None:
    """Wait for the end. `stale` means that Nova was already deleting it."""

    def gone() -> Json | None:
        server = job.find()
        if server is None or server["status"] == "DELETED":
            return {"status": "DELETED"}
        if server.get(TASK) and fencing.down_service(job.clients, server):
            # Its host is down. On a second request, Nova deletes it locally.
            if fence:
                fencing.require(job.clients, server)
            job.clients.nova.send("DELETE", job.path)
        stuck = server["status"] in ("ERROR", "SOFT_DELETED")
        return server if stuck and not server.get(TASK) else None

    if stale and job.task.force:
        try:
            job.wait_for("it to be deleted", gone, _FORCE_AFTER)
        except TimedOut:
            # The host may never have had the request, and Nova ignores
            # another until the task state is cleared.
            job.act("os-resetState", {"state": "error"})
            job.clients.nova.send("DELETE", job.path)
    end = job.wait_for("it to be deleted", gone)
    status = end["status"]
    # A server that Nova keeps for reclaiming still has its room.
    if status == "SOFT_DELETED" or (status == "ERROR" and job.task.force):
        job.act("forceDelete")
        job.wait_for("it to be deleted", lambda: job.find() is None)
    elif status == "ERROR":
        raise StepFailed("Nova could not delete it", job.fault(end))
