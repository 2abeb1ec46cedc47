"""Giving a server its reserved ports and its disk, and taking them away."""

import contextlib

from bayplan.executor.task import Result, StepFailed
from bayplan.model.estate import Port, Volume
from bayplan.openstack.acting import ports, surveying, volumes
from bayplan.openstack.acting.job import Job
from bayplan.openstack.api import Json, Missing

_CHANGING_ATTACHMENTS = "2.85"


def attach(job: Job) -> Result:
    belongings = job.task.step.belongings
    job.idle()
    for port in belongings.ports:
        row = ports.ready(job, port)
        if row["device_id"] != job.server:
            body = {"interfaceAttachment": {"port_id": row["id"]}}
            job.site.nova.send("POST", f"{job.path}/os-interface", body)
    if belongings.volume:
        _attach_volume(job, belongings.volume)
    dress(job)
    return Result()


def detach(job: Job) -> Result:
    belongings = job.task.step.belongings
    job.idle()
    if belongings.volume:
        _detach_volume(job, belongings.volume)
    for port in belongings.ports:
        _detach_port(job, port)
    return Result()


def dress(job: Job) -> None:
    """Pass a server's tags and name on to its ports and its volumes."""
    for row in ports.of_server(job):
        ports.dress(job, row)
    root = root_volume(job.look(), attached := disks(job))
    for uuid in attached:
        found = job.site.cinder.find(f"/volumes/{uuid}")
        if found and (uuid == root or surveying.volume_of(found["volume"])):
            volumes.dress(job, found["volume"])


def spare_volume(job: Job) -> None:
    """Whatever anyone has set, a persistent disk outlives its server."""
    volume = job.task.step.belongings.volume
    # A delete that is resumed may end at any moment.
    with contextlib.suppress(Missing):
        row = disks(job).get(volume.id or "") if volume else None
        if row and row["delete_on_termination"]:
            set_deleted_with_server(job, row["volumeId"], False)


def disks(job: Job) -> dict[str, Json]:
    """Return a server's attachments, by volume."""
    path = f"{job.path}/os-volume_attachments"
    rows = job.site.nova.get(path, _CHANGING_ATTACHMENTS)["volumeAttachments"]
    return {row["volumeId"]: row for row in rows}


def root_volume(server: Json, attached: dict[str, Json]) -> str | None:
    root = server.get("OS-EXT-SRV-ATTR:root_device_name")
    found = (uuid for uuid, row in attached.items() if row["device"] == root)
    return None if server["image"] else next(found, None)


def set_deleted_with_server(job: Job, volume: str, deleted: bool) -> None:
    attachment = {"volumeId": volume, "delete_on_termination": deleted}
    job.site.nova.send(
        "PUT",
        f"{job.path}/os-volume_attachments/{volume}",
        {"volumeAttachment": attachment},
        _CHANGING_ATTACHMENTS,
    )


def _attach_volume(job: Job, volume: Volume) -> None:
    uuid = volumes.look(job, volume)["id"]
    if uuid not in disks(job):
        volumes.free(job, volume)
        body = {"volumeAttachment": {"volumeId": uuid}}
        job.site.nova.send("POST", f"{job.path}/os-volume_attachments", body)

    def attached() -> bool:
        if uuid not in disks(job):
            raise StepFailed("Nova could not attach its volume")
        return bool(volumes.look(job, volume)["status"] == "in-use")

    job.until("its volume to be attached", attached)


def _detach_volume(job: Job, volume: Volume) -> None:
    row = volumes.look(job, volume)
    if row["id"] in disks(job) and row["status"] not in (
        "detaching",
        "available",
    ):
        path = f"{job.path}/os-volume_attachments/{row['id']}"
        with contextlib.suppress(Missing):
            job.site.nova.send("DELETE", path)
    job.until("its volume to be detached", lambda: row["id"] not in disks(job))


def _detach_port(job: Job, port: Port) -> None:
    uuid = ports.ensure(job, port)["id"]

    def detached() -> bool:
        return all(row["id"] != uuid for row in ports.of_server(job))

    if not detached():
        with contextlib.suppress(Missing):
            job.site.nova.send("DELETE", f"{job.path}/os-interface/{uuid}")
        job.until("its port to be detached", detached)
    ports.ensure(job, port)
