"""Keeps a detached server's ports and volumes, and later purges them."""

import contextlib
import dataclasses
from collections import Counter

from bayplan.executor.driver_api import Result, StepFailed
from bayplan.model.attachments import primary_ports
from bayplan.model.ledger import Kept
from bayplan.model.project_resources import ServerDetails
from bayplan.openstack.api import Api, Json, Missing
from bayplan.openstack.driver.job import Job
from bayplan.openstack.driver.reading.resource_listing import KEPT
from bayplan.openstack.driver.resources import ports, volume_attachments


def notes(
    job: Job, server: Json | None, found: ServerDetails, booted: bool
) -> Json:
    """Say what a delete is to keep, and which ports to mark and to remove.

    Unless Bayplan `booted` the server, none of its ports is Bayplan's.
    """
    step, keep = job.task.step, {}
    primary = primary_ports(found, step.was)
    made = ports.ours(job) if primary else set()
    ours = [port.id for port in primary if booted and port.id in made]
    if step.kept:
        keep = dataclasses.asdict(step.kept)
        del keep["spec"]
    elif step.keeps and server:
        disk = step.member_resources.volume
        others = [v for v in found.volumes if not disk or v.id != disk.id]
        root = next((each for each in others if each.root), None)
        # A purge goes by the mark, so a port with a copy of it is left out.
        rows = ports.of_server(job)
        copies = {r["id"] for r in rows if r["description"] == KEPT} - made
        keep = {
            "ports": [port.id for port in primary if port.id not in copies],
            "root_volume": root and root.id,
            "volumes": [each.id for each in others if not each.root],
            "zone": server["OS-EXT-AZ:availability_zone"] if others else None,
            "deletes_root": root and root.delete_on_termination,
        }
    return {
        "keep": keep,
        "mark": [] if step.kept else ours,
        "ports": [
            port.id
            for port in primary
            if port.id in made and port.id not in keep.get("ports", ())
        ],
    }


def noted(job: Job) -> Kept:
    keep, was = job.found["keep"], job.task.step.was
    assert was
    return Kept(
        was,
        tuple(keep.get("ports", ())),
        keep.get("root_volume"),
        tuple(keep.get("volumes", ())),
        keep.get("zone"),
        keep.get("deletes_root"),
    )


def set_aside(job: Job) -> None:
    """Protect the kept ports and volumes from the server's deletion."""
    kept = noted(job)
    # A delete that is resumed may end at any moment.
    with contextlib.suppress(Missing):
        attached = volume_attachments.of_server(job)
        job.remember(harmed=True)
        for uuid in filter(None, [kept.root_volume, *kept.volumes]):
            if uuid in attached:
                job.clients.set_deleted_with_server(job.server, uuid, False)
        for uuid in kept.ports:
            ours = uuid in job.found.get("mark", kept.ports)
            ports.unbind(job.clients, uuid, KEPT if ours else None)


def put_back(job: Job) -> None:
    if job.task.step.keeps and not job.task.step.kept:
        restore_root(job, noted(job))


def restore_root(job: Job, kept: Kept) -> None:
    """Set delete_on_termination as it was before the volume was kept."""
    if kept.root_volume and _deletes_root(job, kept):
        job.clients.set_deleted_with_server(job.server, kept.root_volume, True)


def purge(job: Job) -> Result:
    """Remove what would have gone with the server, had it been deleted."""
    kept = job.task.step.kept
    assert kept
    # Records of older releases also list the ports attached by hand.
    ours = Counter(
        row["id"]
        for word in kept.spec.dynamic_networks
        for row in job.clients.networks_called(word)
    )
    extra = len(kept.ports) > max(1, len(kept.spec.dynamic_networks))
    for at, uuid in enumerate(kept.ports):
        if (found := job.clients.neutron.find(f"/ports/{uuid}")) is None:
            continue
        ours[network := found["port"]["network_id"]] -= 1
        named = ours[network] >= 0 if kept.spec.networks else at == 0
        if (named or not extra) and not found["port"]["name"]:
            remove_port(job, uuid)
    if kept.root_volume and _deletes_root(job, kept):
        row = job.clients.find_volume(kept.root_volume)
        if row and job.clients.owns(row):
            _remove(job, job.clients.cinder, "volume", row, row["attachments"])
    return Result()


def remove_port(job: Job, uuid: str) -> None:
    """Delete a port if it is marked as kept, and so is Bayplan's."""
    found = job.clients.neutron.find(f"/ports/{uuid}")
    if found and (row := found["port"])["description"] == KEPT:
        used = row["device_id"] not in ("", job.server)
        _remove(job, job.clients.neutron, "port", row, used)


def _deletes_root(job: Job, kept: Kept) -> bool:
    """Read the flag. If not on record, it is true for a volume of ours."""
    if kept.deletes_root is not None:
        return kept.deletes_root
    row = job.clients.find_volume(kept.root_volume or "")
    return bool(row and job.clients.is_maker(row["user_id"]))


def _remove(job: Job, api: Api, what: str, row: Json, used: object) -> None:
    path = f"/{what}s/{row['id']}"
    if used:
        raise StepFailed(f"the {what} {row['id']} is in use elsewhere")
    if row.get("status") != "deleting":
        with contextlib.suppress(Missing):
            api.send("DELETE", path)
    job.wait_for(f"its {what} to be deleted", lambda: api.find(path) is None)
