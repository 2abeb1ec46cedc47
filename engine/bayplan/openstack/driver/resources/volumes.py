"""Creates, grows, orphans and deletes persistent disks in Cinder."""

import contextlib
import dataclasses
import hashlib
import re
from http import HTTPStatus

from bayplan.executor.driver_api import Result, StepFailed
from bayplan.model.deployment import MEMBER_KEY, Member
from bayplan.model.errors import Conflict, NotFound
from bayplan.model.project_resources import NOTHING, MemberResources, Volume
from bayplan.openstack.api import Json, Missing, Refused
from bayplan.openstack.driver.clients import ProjectClients
from bayplan.openstack.driver.job import Job
from bayplan.openstack.driver.reading import resource_listing
from bayplan.openstack.driver.reading.resource_listing import (
    ORPHAN_KEY,
    VOLUME_KEY,
)

# Cinder has no tags, so each is a key of a volume's metadata.
TAG = "tag:"
# What Cinder allows in a key. No tag has a "/".
_PLAIN_TAG = re.compile(r"[-\w:. ]+", re.ASCII)
# The first microversion with which Cinder extends an attached volume.
_ONLINE_EXTEND = "3.42"
_STABLE = ("available", "in-use")


def provide(job: Job) -> Result:
    volume = _step_volume(job)
    if volume.id:
        row = get(job, volume)
        if ORPHAN_KEY not in row["metadata"] and not _is_ours(job, row):
            raise StepFailed("its volume is no longer an orphan")
        job.remember(owner=row["metadata"].get(MEMBER_KEY))
        _mark(job, row, str(volume.owner), orphan=False)
    else:
        row = _find(job, volume) or _create(job, volume)
        volume = dataclasses.replace(volume, id=row["id"])
        if _wait_stable(job, volume)["status"] == "error":
            # It never held anything.
            delete(job, row["id"])
            raise StepFailed("Cinder could not make its volume")
        _mark(job, get(job, volume), str(volume.owner), orphan=False)
    apply_tags(job, row := get(job, volume))
    return _result(job, row)


def grow(job: Job) -> Result:
    volume = _step_volume(job)
    row = _wait_stable(job, volume)
    if row["size"] < volume.size_gb and row["status"] in _STABLE:
        body = {"os-extend": {"new_size": volume.size_gb}}
        path = f"/volumes/{row['id']}/action"
        job.clients.cinder.send("POST", path, body, _ONLINE_EXTEND)
        row = _wait_stable(job, volume)
    if row["size"] < volume.size_gb:
        raise StepFailed(
            f"Cinder could not grow its volume, which is {row['status']}"
        )
    return _result(job, row)


def keep(job: Job) -> Result:
    volume = _step_volume(job)
    if (row := _find(job, volume)) and _is_ours(job, row):
        owner = job.to_restore.get("owner") or str(volume.owner)
        _mark(job, row, owner, orphan=True)
    return Result()


def erase(job: Job) -> Result:
    volume = _step_volume(job)
    if (row := _find(job, volume)) and _is_ours(job, row):
        if not row["status"].startswith(("deleting", "error")):
            free(job, volume)
        delete(job, row["id"])
    return Result()


def purge(clients: ProjectClients, uuid: str) -> None:
    """Delete an orphan, which must be the project's own."""
    known = {each.id: each for each in resource_listing.volumes(clients)}
    if uuid not in known or not known[uuid].orphan:
        raise NotFound(f"the project has no orphan {uuid!r}")
    if server := known[uuid].server:
        raise Conflict(f"{uuid} is attached to the server {server}")
    try:
        with contextlib.suppress(Missing):
            clients.cinder.send("DELETE", f"/volumes/{uuid}")
    except Refused as error:
        # As for a volume that has snapshots.
        if error.status != HTTPStatus.BAD_REQUEST:
            raise
        raise Conflict(
            f"Cinder will not delete {uuid}: {error.reason.rstrip('.')}"
        ) from None


def get(job: Job, volume: Volume) -> Json:
    if (row := _find(job, volume)) is None:
        raise StepFailed("its volume has been deleted or given away")
    return row


def free(job: Job, volume: Volume) -> Json:
    """Wait until no server has a volume."""

    def available() -> Json | None:
        row = get(job, volume)
        if row["status"].startswith("error"):
            raise StepFailed(f"its volume is in {row['status']}")
        return row if row["status"] == "available" else None

    return job.wait_for("its volume to be free", available)


def apply_tags(job: Job, row: Json) -> None:
    """Give a volume its server's tags."""
    stale = dict.fromkeys(k for k in row["metadata"] if k.startswith(TAG))
    _set_metadata(job, row, stale | dict(map(_tag_item, job.spec.tags)))


def delete(job: Job, uuid: str) -> None:
    cinder, path = job.clients.cinder, f"/volumes/{uuid}"

    def gone() -> bool:
        found = cinder.find(path)
        if found and found["volume"]["status"] == "error_deleting":
            raise StepFailed("Cinder could not delete its volume")
        return found is None

    found = cinder.find(path)
    if found and found["volume"]["status"] != "deleting":
        with contextlib.suppress(Missing):
            cinder.send("DELETE", path)
    job.wait_for("its volume to be deleted", gone)


def await_deletion(job: Job, server: Json) -> None:
    """Wait for the volumes that go with a server, as it was last seen.

    Cinder frees their quota only then, and the next step may need it.
    """

    def gone(uuid: str) -> bool:
        row = job.clients.find_volume(uuid)
        return not row or row["status"] != "deleting"

    attached = server.get("os-extended-volumes:volumes_attached", ())
    deleted = [row["id"] for row in attached if row["delete_on_termination"]]
    job.wait_for("its volumes to be deleted", lambda: all(map(gone, deleted)))


def _tag_item(tag: str) -> tuple[str, str]:
    """Return a tag's metadata item. One such as env=prod goes in the value."""
    if _PLAIN_TAG.fullmatch(tag):
        return TAG + tag, ""
    digest = hashlib.sha256(tag.encode()).hexdigest()
    return f"{TAG}/{digest[:16]}", tag


def _step_volume(job: Job) -> Volume:
    assert job.task.step.member_resources.volume
    return job.task.step.member_resources.volume


def _owner(job: Job, row: Json) -> Member | None:
    """Return the step's member, if the volume is on record as its disk."""
    owner = _step_volume(job).owner
    had = job.task.records.member_resources.get(owner, NOTHING).volume
    return owner if had and had.id == row["id"] and not had.copy else None


def _is_ours(job: Job, row: Json) -> bool:
    """Say whether a volume is still this member's, and is no copy."""
    found = resource_listing.volume_of(job.clients, row, _owner(job, row))
    owner = _step_volume(job).owner
    return bool(found and found.owner == owner and not found.copy)


def _find(job: Job, volume: Volume) -> Json | None:
    """Find a volume by id or, if this plan creates it, by its owner."""
    if volume.id:
        found = job.clients.find_volume(volume.id)
        return found if found and job.clients.owns(found) else None
    listed = job.clients.cinder.get("/volumes/detail", name=str(volume.owner))
    rows: list[Json] = listed["volumes"]
    for row in rows:
        known = resource_listing.volume_of(job.clients, row)
        if not known or known.orphan or known.copy:
            continue
        if known.owner == volume.owner and row["status"] != "deleting":
            return row
    return None


def _create(job: Job, volume: Volume) -> Json:
    body = {
        "name": str(volume.owner),
        "size": volume.size_gb,
        # The project may have lost access to it since the plan was made.
        "volume_type": volume.type and job.clients.volume_type(volume.type),
        "availability_zone": volume.zone,
        "metadata": {MEMBER_KEY: str(volume.owner)},
    }
    cinder = job.clients.in_project().cinder
    created = cinder.send("POST", "/volumes", {"volume": body})
    return dict(created["volume"])


def _wait_stable(job: Job, volume: Volume) -> Json:
    def stable() -> Json | None:
        row = get(job, volume)
        ended = row["status"] in _STABLE or row["status"].startswith("error")
        return row if ended else None

    return job.wait_for("Cinder to finish with its volume", stable)


def _mark(job: Job, row: Json, owner: str, orphan: bool) -> None:
    """Mark a volume with its owner and its UUID, which exposes a copy."""
    marks = {MEMBER_KEY: owner, VOLUME_KEY: row["id"]}
    _set_metadata(job, row, marks | {ORPHAN_KEY: "true" if orphan else None})


def _set_metadata(job: Job, row: Json, changes: dict[str, str | None]) -> None:
    """Merge changes into a volume's metadata. None removes a key."""
    merged = row["metadata"] | changes
    metadata = {k: v for k, v in merged.items() if v is not None}
    if metadata != row["metadata"]:
        body: Json = {"metadata": metadata}
        if MEMBER_KEY in changes:
            body["name"] = changes[MEMBER_KEY]
        path = f"/volumes/{row['id']}"
        job.clients.cinder.send("PUT", path, {"volume": body})


def _result(job: Job, row: Json) -> Result:
    volume = resource_listing.volume_of(job.clients, row, _owner(job, row))
    volume = volume and dataclasses.replace(volume, server=None)
    return Result(member_resources=MemberResources(volume=volume))
