"""Attaching volumes to a server, and detaching them."""

import contextlib

from bayplan.executor.driver_api import StepFailed
from bayplan.openstack.api import Json, Missing
from bayplan.openstack.driver.job import Job
from bayplan.openstack.driver.reading import details


def of_server(job: Job) -> dict[str, Json]:
    return details.disks(job.clients, job.server)


def attach(job: Job, uuid: str) -> None:
    """The volume must be the project's, and free or attached already."""
    if uuid not in of_server(job):
        body = {"volumeAttachment": {"volumeId": uuid}}
        path = f"{job.path}/os-volume_attachments"
        job.clients.nova.send("POST", path, body)

    def attached() -> bool:
        if uuid not in of_server(job):
            raise StepFailed(f"Nova could not attach its volume {uuid}")
        return _status(job, uuid) == "in-use"

    job.wait_for("its volume to be attached", attached)


def detach(job: Job, uuid: str) -> None:
    row = of_server(job).get(uuid)
    if row and _status(job, uuid) not in ("detaching", "available"):
        if row["delete_on_termination"]:
            # Nova deletes such a volume on a detach from a shelved server.
            job.clients.set_deleted_with_server(job.server, uuid, False)
        path = f"{job.path}/os-volume_attachments/{uuid}"
        with contextlib.suppress(Missing):
            job.clients.nova.send("DELETE", path)
    job.wait_for(
        "its volume to be detached", lambda: uuid not in of_server(job)
    )


def _status(job: Job, uuid: str) -> str:
    if (row := job.clients.find_volume(uuid)) is None:
        raise StepFailed(f"its volume {uuid} has been deleted")
    return str(row["status"])
