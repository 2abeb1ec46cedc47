"""Boots images that a tenant can edit, without reading them as an admin.

Nova follows an image's kernel_id, ramdisk_id and block_device_mapping with
its caller's token, to any project's data or to a URL. It does the same with
a root volume's image metadata. A tenant can change these at any moment, so no
check before the boot is enough, and only an admin may name a boot's host.

So the boot names a placeholder: a blank image that no tenant can edit, with a
checked copy of the properties. The real image is read only with a member's
rights, to make a volume of it first or to rebuild the server afterwards.
"""

import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from http import HTTPStatus

from oslo_utils import strutils

from bayplan.executor.driver_api import StepFailed
from bayplan.model.deployment import IMAGE_KEY, Group
from bayplan.openstack.api import Json, Missing, Refused
from bayplan.openstack.driver.clients import ProjectClients
from bayplan.openstack.driver.images import image_lookup, trusts
from bayplan.openstack.driver.job import Job
from bayplan.openstack.driver.reading import provenance
from bayplan.openstack.driver.resources import volumes

# No project has this id, and only an admin can choose an image's owner.
_OWNER = "bayplan"
_BLANK = bytes(4096)
_MAPPING = "block_device_mapping_v2"
_OPERATORS = {"admin", "service"}
# Properties that describe the guest. Signatures and keys are not copied.
_COPIED = re.compile(
    "hw_|trait:|vmware_|hypervisor_|os_(?!glance|hash_|hidden|encrypt)"
    "|img_(?!signature|block_device_mapping)"
    "|(architecture|vm_mode|auto_disk_config|root_device_name|mappings)$"
)
# Only these: Nova would also trust a disk's attachment_id or connection_info.
_DISK_FIELDS = (
    "boot_index",
    "delete_on_termination",
    "destination_type",
    "device_name",
    "device_type",
    "disk_bus",
    "guest_format",
    "image_id",
    "no_device",
    "snapshot_id",
    "source_type",
    "tag",
    "virtual_name",
    "volume_id",
    "volume_size",
    "volume_type",
)
_SOURCES = ("image", "snapshot", "volume")
# A blank raw disk can be rebuilt into these.
_REBUILDABLE = ("raw", "qcow2", "ami", None)


def is_editable(clients: ProjectClients, image: Json) -> bool:
    """Say whether the project that owns an image has anyone but operators."""
    if image["owner"] is None:
        return False
    roles: dict[str, set[str]] = defaultdict(set)
    path = "/role_assignments"
    query = {"scope.project.id": image["owner"], "include_names": True}
    # Only the first query lists a group with no users yet (federation).
    for more in {}, {"effective": True}:
        try:
            found = clients.keystone.get(path, None, **query | more)
        except Refused as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            return True
        for row in found["role_assignments"]:
            holder = row.get("user") or row["group"]
            roles[holder["id"]].add(row["role"]["name"].lower())
    return not all(_OPERATORS & held for held in roles.values())


def check_boot(clients: ProjectClients, image: Json, spec: Group) -> None:
    """Raise StepFailed if a group could not be booted safely."""
    if _needs_placeholder(clients, image, spec):
        trusts.require_role(clients)
        _check_placeholder(image, spec)


def root_properties(clients: ProjectClients, uuid: str) -> Json:
    """Return a root volume's image metadata, if the project may follow it."""
    row = clients.find_volume(uuid) or {}
    properties = dict(row.get("volume_image_metadata", {}))
    # Nova takes no disks from a volume.
    properties.pop("block_device_mapping", None)
    whose = f"its root volume {uuid}"
    image_lookup.check_references(clients, properties, whose)
    return properties


def safe_boot(job: Job, server: Json) -> Json:
    """Return a boot request in which Nova reads nothing editable."""
    context, asked = job.task.context, server.get(_MAPPING, [])
    if context.notes.get("rebuild_from"):
        # Since the last try, the name may have passed to another image.
        context.note(rebuild_from=None)
    root = next(filter(image_lookup.is_root, asked), None)
    if job.clients.lacks_role:
        return _members_boot(job, server, root)
    if root and root["source_type"] == "volume":
        source = root_properties(job.clients, root["uuid"])
        server = {k: v for k, v in server.items() if k != "imageRef"}
    else:
        uuid = root["uuid"] if root else server["imageRef"]
        source = image_lookup.show(job.clients, uuid)
        if not _needs_placeholder(job.clients, source, job.spec):
            return server
        # Check the same copy of the properties that the placeholder gets.
        whose = f"the image {uuid!r}"
        image_lookup.check_references(job.clients, source, whose)
        _check_placeholder(source, job.spec)
    job.remember(placeholder=True)
    disks = image_lookup.disks(source)
    others = [d for d in asked if d is not root]
    if "imageRef" in server:
        context.note(rebuild_from=source["id"])
        placeholder = _placeholder(job, source, disks, kernel=False)
        first = [root | {"uuid": placeholder}] if root else []
        mapping = {_MAPPING: first + others} if asked else {}
        return server | {"imageRef": placeholder} | mapping
    assert root
    if image_lookup.has_root_disk(source):
        size = {"volume_size": root["volume_size"]}
        disks = [d | size if image_lookup.is_root(d) else d for d in disks]
    else:
        disks.insert(0, root | {f"{root['source_type']}_id": root["uuid"]})
    # Nova drops this entry for the root disk in the placeholder's mapping.
    entry = {
        "uuid": _placeholder(job, source, disks, kernel=True),
        "source_type": "image",
        "destination_type": "volume",
        "boot_index": 0,
        "volume_size": 1,
    }
    return server | {_MAPPING: [entry, *others]}


def _members_boot(job: Job, server: Json, root: Json | None) -> Json:
    """A member's boot needs no placeholder, but to size a snapshot's root."""
    if not root or root["source_type"] != "image" or "imageRef" in server:
        return server
    source = image_lookup.show(job.clients, root["uuid"])
    if not image_lookup.has_root_disk(source):
        return server
    disks = []
    for disk in image_lookup.disks(source):
        entry = {key: disk.get(key) for key in _DISK_FIELDS}
        ids = {k: entry.pop(f"{k}_id", None) for k in _SOURCES}
        entry["uuid"] = ids.get(disk.get("source_type", ""))
        if image_lookup.is_root(disk):
            entry["volume_size"] = root["volume_size"]
        disks.append({k: v for k, v in entry.items() if v is not None})
    others = [each for each in server[_MAPPING] if each is not root]
    return server | {_MAPPING: disks + others}


def finish_boot(job: Job, built: Json) -> None:
    """Give a server that has been built its real image, and tidy up."""
    _mark_volumes(job, built)
    if not job.found.get("placeholder"):
        return
    if image := job.task.context.notes.get("rebuild_from"):
        rebuild(job, image)
        server = job.wait_settled("rebuild")
        if server["image"]["id"] != image:
            raise StepFailed("Nova could not rebuild it", job.fault(server))
    for row in _volumes(job, job.task.mark):
        if row["attachments"]:
            # It is the server's now, and no longer this step's to delete.
            _mark(job, row["id"])
    clean_up(job, job.task.mark)


def clean_up(job: Job, mark: str) -> None:
    """Delete the placeholder and unattached volumes of this marked create."""
    if not _notes(job, mark).get("placeholder"):
        return
    for row in _volumes(job, mark):
        with contextlib.suppress(Missing):
            status = _wait_for_copy(job, row["id"])["status"]
            if status in ("available", "error"):
                volumes.delete(job, row["id"])
    glance = job.clients.glance
    for row in glance.get("/images", name=_name(mark), owner=_OWNER)["images"]:
        with contextlib.suppress(Missing):
            glance.send("DELETE", f"/images/{row['id']}")


def rebuild(job: Job, image: str) -> None:
    """Ask for a rebuild once, wait for its end, and mark it as ours."""
    with contextlib.ExitStack() as stack:
        caller = job
        if is_editable(job.clients, image_lookup.show(job.clients, image)):
            caller = stack.enter_context(trusts.as_member(job))
        caller.act_once("rebuild", "rebuild", "rebuild", {"imageRef": image})
        server = job.wait_idle()
    if server["status"] != "ERROR" and server["image"]["id"] == image:
        body = {"metadata": {IMAGE_KEY: image}}
        job.clients.nova.send("POST", f"{job.path}/metadata", body)


def _mark_volumes(job: Job, server: Json) -> None:
    """Mark the image's volumes now, while they can be told from others."""
    attached = server["os-extended-volumes:volumes_attached"]
    # A root volume is known by its device.
    if len(attached) <= (0 if server["image"] else 1):
        return
    for each in attached:
        row = job.clients.find_volume(each["id"])
        if row and provenance.made_in_boot(job.clients, server, row):
            _mark(job, each["id"])


def _mark(job: Job, volume: str) -> None:
    labels = {"name": "", "description": provenance.made_for(job.server)}
    job.clients.cinder.send("PUT", f"/volumes/{volume}", {"volume": labels})


def _needs_placeholder(
    clients: ProjectClients, image: Json, spec: Group
) -> bool:
    """It is also the only way to size a root volume unlike its snapshot."""
    sized = spec.boot_from_volume and image_lookup.has_root_disk(image)
    return sized or is_editable(clients, image)


def _check_placeholder(image: Json, spec: Group) -> None:
    if spec.boot_from_volume:
        if image_lookup.disks(image) and not _is_v2(image):
            raise StepFailed(
                f"{spec.image} has a block_device_mapping without bdm_v2"
            )
    elif image_lookup.has_root_disk(image):
        raise StepFailed(
            f"{spec.image} is a snapshot of a volume-backed server; set "
            "boot_from_volume: true"
        )
    elif image.get("disk_format") not in _REBUILDABLE:
        raise StepFailed(
            f"{spec.image} is a tenant's {image['disk_format']} image, which "
            "can be booted safely only with boot_from_volume"
        )


def _is_v2(image: Json) -> bool:
    # As in Nova, any text but the empty one is true.
    return bool(image.get("bdm_v2"))


def _placeholder(
    job: Job, source: Json, disks: list[Json], kernel: bool
) -> str:
    body = {k: v for k, v in source.items() if v and _COPIED.match(k)}
    for key in "min_ram", "min_disk":
        value = source.get(key, 0)
        body[key] = int(value) if strutils.is_int_like(value) else 0
    if kernel and source.get("kernel_id") != "nokernel":
        keys = "kernel_id", "ramdisk_id"
        body |= {key: source[key] for key in keys if source.get(key)}
    if disks:
        body["block_device_mapping"] = json.dumps([*_sanitized(job, disks)])
        if kernel or _is_v2(source):
            body["bdm_v2"] = "True"
    body |= {
        "name": _name(job.task.mark),
        "owner": _OWNER,
        "visibility": "private",
        "disk_format": "raw",
        "container_format": "bare",
    }
    uuid = str(job.clients.glance.send("POST", "/images", body)["id"])
    job.clients.glance.upload(f"/images/{uuid}/file", _BLANK)
    return uuid


def _sanitized(job: Job, disks: list[Json]) -> Iterator[Json]:
    """Make image-backed volumes first: Cinder would read them as an admin."""
    for number, whole in enumerate(disks):
        disk = {key: whole[key] for key in _DISK_FIELDS if key in whole}
        if disk.get("image_id") and disk.get("destination_type") == "volume":
            yield disk | {
                "source_type": "volume",
                "volume_id": _volume(job, disk, str(number)),
                "image_id": None,
                "volume_type": None,
            }
        else:
            yield disk


def _volume(job: Job, disk: Json, number: str) -> str:
    job.remember(made_volumes=True)
    made = _volumes(job, job.task.mark)
    uuid = next((r["id"] for r in made if r["description"] == number), None)
    body = {
        "name": _name(job.task.mark),
        "description": number,
        "imageRef": disk["image_id"],
        "size": disk.get("volume_size"),
        "volume_type": disk.get("volume_type"),
        "availability_zone": _zone(job),
    }
    with trusts.as_member(job) as member:
        if uuid is None:
            cinder = member.clients.cinder
            new = cinder.send("POST", "/volumes", {"volume": body})
            uuid = new["volume"]["id"]
        status = _wait_for_copy(job, uuid)["status"]
    if status == "error":
        raise StepFailed("Cinder could not make a volume of its image")
    return str(uuid)


def _zone(job: Job) -> str | None:
    """Return the host's zone if Cinder has it. Nova may require a match."""
    services = job.clients.compute_services(host=job.task.service)
    listed = job.clients.cinder.get("/os-availability-zone")
    zones = {row["zoneName"] for row in listed["availabilityZoneInfo"]}
    return next((r["zone"] for r in services if r["zone"] in zones), None)


def _wait_for_copy(job: Job, uuid: str) -> Json:
    def copied() -> Json | None:
        row: Json = job.clients.cinder.get(f"/volumes/{uuid}")["volume"]
        return None if row["status"] in ("creating", "downloading") else row

    return job.wait_for("Cinder to copy its image", copied)


def _volumes(job: Job, mark: str) -> list[Json]:
    """Return the volumes that were made for an unfinished boot."""
    if not _notes(job, mark).get("made_volumes"):
        return []
    cinder = job.clients.cinder
    rows = cinder.get("/volumes/detail", name=_name(mark))["volumes"]
    return [row for row in rows if row["user_id"] == cinder.user()]


def _notes(job: Job, mark: str) -> Json:
    return job.found if mark == job.task.mark else job.to_restore


def _name(mark: str) -> str:
    return f"bayplan-{mark}"
