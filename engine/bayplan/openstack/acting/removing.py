"""Deleting a server, whole or but for its disks and addresses."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator

from bayplan.executor.task import Result, StepFailed
from bayplan.model.errors import Unavailable
from bayplan.model.ledger import Kept
from bayplan.openstack.acting import (
    balancing,
    changing,
    fitting,
    keys,
    ports,
    tenant_images,
    volumes,
)
from bayplan.openstack.acting.details import in_order
from bayplan.openstack.acting.job import TASK, Job
from bayplan.openstack.acting.site import Site
from bayplan.openstack.acting.surveying import KEPT, RESERVED
from bayplan.openstack.api import Json, Missing, Refused, segment

_TAG = "bayplan:"


def tag(mark: str) -> str:
    return _TAG + mark


def marks(site: Site, server: str) -> list[str]:
    """Only those of a server that Bayplan booted: a backup may copy tags."""
    found = site.nova.find(f"/servers/{segment(server)}")
    if found is None or found["server"]["user_id"] != site.nova.user():
        return []
    tags = found["server"]["tags"]
    return [t.removeprefix(_TAG) for t in tags if t.startswith(_TAG)]


def discard(site: Site, server: str) -> None:
    with contextlib.suppress(Missing):
        site.nova.send("DELETE", f"/servers/{segment(server)}")


def marked(job: Job, mark: str) -> list[str]:
    """Return the servers that a step has made."""
    found = job.site.nova.get("/servers", tags=tag(mark))["servers"]
    return sorted(server["id"] for server in found)


def delete_marked(job: Job, mark: str, but: str | None = None) -> None:
    for server in marked(job, mark):
        if server != but:
            _destroy(dataclasses.replace(job, server=server), patient=False)


def delete(job: Job) -> Result:
    task, kept = job.task, None
    if task.undoes and task.step.keeps and not job.server:
        # A create that failed late has what was kept, and must give it back.
        left = marked(job, task.undoes)
        job = dataclasses.replace(job, server=left[0] if left else "")
    if job.server:
        if not job.found:
            _take_stock(job)
        with _or_reconnected(job):
            if task.step.keeps:
                kept = _keep(job)
            fitting.spare_volume(job)
            _let_it_flush(job)
            _destroy(job, not task.force, lambda: job.remember(harmed=True))
        for reserved in task.step.belongings.ports:
            ports.ensure(job, reserved)
        for port in job.found["ports"]:
            _remove(job, "port", port)
        if task.step.balanced:
            # One that was down has not left, and its address is free now.
            balancing.refresh(job)
    if task.undoes:
        delete_marked(job, task.undoes)
        keys.forget(job, task.undoes)
        tenant_images.forget(job, task.undoes)
    return Result(kept=kept)


def purge(job: Job) -> Result:
    """Other volumes are left: Bayplan did not make them."""
    kept = job.task.step.kept
    assert kept
    for port in kept.ports:
        _remove(job, "port", port)
    if kept.root_volume:
        _remove(job, "volume", kept.root_volume)
    return Result()


@contextlib.contextmanager
def _or_reconnected(job: Job) -> Iterator[None]:
    """A server that will not go gets back the ports that were set aside."""
    try:
        yield
    except (StepFailed, Refused):
        bound = job.found.get("bound", {})
        with contextlib.suppress(Unavailable):
            server = job.find() if bound else None
            if server and server.get(TASK) != "deleting":
                for uuid, binding in bound.items():
                    ports.put_back(job, uuid, binding)
        raise


def _take_stock(job: Job) -> None:
    """Note what is to be kept and removed, while it can still be found."""
    step, server = job.task.step, job.find()
    rows = ports.of_server(job)
    notes: Json = {"keep": {}}
    if server:
        rows = in_order(server, rows)
        notes["image"] = server["image"] and server["image"]["id"]
        notes["networks"] = [port["network_id"] for port in rows]
    if step.kept:
        notes["keep"] = dataclasses.asdict(step.kept)
        del notes["keep"]["spec"]
    elif step.keeps and server:
        notes["keep"] = _to_keep(job, server, rows)
    keep = notes["keep"].get("ports", ())
    notes["bound"] = {
        port["id"]: ports.binding_of(port)
        for port in rows
        if port["id"] in keep
    }
    notes["ports"] = [
        port["id"]
        for port in rows
        if port["description"] == KEPT and port["id"] not in keep
    ]
    job.remember(**notes)


def _to_keep(job: Job, server: Json, rows: list[Json]) -> Json:
    """Reserved ports and the persistent disk are on record already."""
    disks, own = fitting.disks(job), job.task.step.belongings.volume
    disks.pop(own.id or "" if own else "", None)
    root = fitting.root_volume(server, disks)
    return {
        "ports": [r["id"] for r in rows if r["description"] != RESERVED],
        "root_volume": root,
        "volumes": [uuid for uuid in disks if uuid != root],
        "zone": server["OS-EXT-AZ:availability_zone"] if disks else None,
    }


def _keep(job: Job) -> Kept:
    noted, was = job.found["keep"], job.task.step.was
    assert was
    kept = Kept(
        was,
        tuple(noted.get("ports", ())),
        noted.get("root_volume"),
        tuple(noted.get("volumes", ())),
        noted.get("zone"),
    )
    server = job.find()
    if server is None or server.get(TASK) == "deleting":
        return kept
    if job.idle()["status"] == "ACTIVE":
        changing.shut_off(job)
    job.remember(harmed=True)
    for volume in filter(None, [kept.root_volume, *kept.volumes]):
        fitting.set_deleted_with_server(job, volume, False)
    for port in kept.ports:
        ports.set_aside(job, port)
    return kept


def _let_it_flush(job: Job) -> None:
    """To delete a running server is to cut the power to its disk."""
    server = job.find() if job.task.step.belongings.volume else None
    if (
        server
        and server["status"] == "ACTIVE"
        and server.get(TASK) in (None, "powering-off")
        and server.get("host_status") not in ("DOWN", "UNKNOWN")
    ):
        job.remember(harmed=True)
        # One that will not stop must go all the same.
        with contextlib.suppress(StepFailed, Missing):
            changing.shut_off(job)


def _destroy(
    job: Job, patient: bool, accepted: Callable[[], None] = lambda: None
) -> None:
    def built() -> bool:
        server = job.find()
        return server is None or server["status"] != "BUILD"

    def gone() -> Json | None:
        server = job.find()
        if server is None or server["status"] == "DELETED":
            return {"status": "DELETED"}
        stuck = server["status"] in ("ERROR", "SOFT_DELETED")
        return server if stuck and not server.get(TASK) else None

    if patient:
        job.until("its build to end", built)
    with contextlib.suppress(Missing):
        server = job.find()
        if server and server["locked"] and job.task.force:
            job.act("unlock")
        if server and server.get(TASK) != "deleting":
            job.site.nova.send("DELETE", job.path)
        accepted()
        end = job.until("it to be deleted", gone)
        # A server that Nova keeps for reclaiming still has its room.
        if end["status"] == "SOFT_DELETED" or (
            end["status"] == "ERROR" and job.task.force
        ):
            job.act("forceDelete")
            job.until("it to be deleted", lambda: job.find() is None)
        elif end["status"] == "ERROR":
            raise StepFailed("Nova could not delete it", job.fault(end))
        if server:
            volumes.await_deletion(job, server)
    job.await_freeing(job.server)


def _remove(job: Job, what: str, uuid: str) -> None:
    api = job.site.neutron if what == "port" else job.site.cinder
    path = f"/{what}s/{uuid}"
    if (found := api.find(path)) is None:
        return
    thing = found[what]
    if what == "volume" and not job.site.owns(thing):
        return
    if thing.get("device_id") not in (None, "", job.server) or (
        thing.get("attachments")
    ):
        raise StepFailed(f"the {what} {uuid} is in use elsewhere")
    if thing.get("status") != "deleting":
        with contextlib.suppress(Missing):
            api.send("DELETE", path)
    job.until(f"its {what} to be deleted", lambda: api.find(path) is None)
