"""Booting what a tenant can edit, without an admin's token following it.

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

from bayplan.executor.task import StepFailed
from bayplan.model.deployment import IMAGE_KEY, Group
from bayplan.openstack.api import Json, Missing, Refused, segment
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
# What describes the guest. Signatures and keys are of the image's own data.
_COPIED = re.compile(
    "hw_|trait:|vmware_|hypervisor_|os_(?!glance|hash_|hidden|encrypt)"
    "|img_(?!signature|block_device_mapping)"
    "|(architecture|vm_mode|auto_disk_config|root_device_name|mappings)$"
)
# Nova would also take a disk's attachment_id or connection_info on trust.
_OF_A_DISK = (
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
# A blank raw disk can be rebuilt into these.
_REBUILDABLE = ("raw", "qcow2", "ami", None)


def is_editable(clients: ProjectClients, image: Json) -> bool:
    """Say whether the project that owns an image has anyone but operators."""
    if image["owner"] is None:
        return False
    roles: dict[str, set[str]] = defaultdict(set)
    query = {"scope.project.id": image["owner"], "include_names": True}
    # Only the first lists a group with no users yet, as a federated one is.
    for more in {}, {"effective": True}:
        try:
            found = clients.keystone.get(
                "/role_assignments", None, **query | more
            )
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
    found = clients.cinder.find(f"/volumes/{segment(uuid)}") or {"volume": {}}
    properties = dict(found["volume"].get("volume_image_metadata", {}))
    # Nova takes no disks from a volume.
    properties.pop("block_device_mapping", None)
    image_lookup.check_references(
        clients, properties, f"its root volume {uuid}"
    )
    return properties


def safe_boot(job: Job, server: Json) -> Json:
    """Return a boot request in which Nova reads nothing editable."""
    context, asked = job.task.context, server.get(_MAPPING, [])
    if context.notes.get("rebuild_from"):
        # Since the last try, the name may have passed to another image.
        context.note(rebuild_from=None)
    root = next(filter(image_lookup.is_root, asked), None)
    if root and root["source_type"] == "volume":
        source = root_properties(job.clients, root["uuid"])
        server = {k: v for k, v in server.items() if k != "imageRef"}
    else:
        uuid = root["uuid"] if root else server["imageRef"]
        source = image_lookup.show(job.clients, uuid)
        if not _needs_placeholder(job.clients, source, job.spec):
            return server
        # This very copy is what the placeholder gets.
        image_lookup.check_references(
            job.clients, source, f"the image {uuid!r}"
        )
        _check_placeholder(source, job.spec)
    job.remember(placeholder=True)
    disks, others = (
        image_lookup.disks(source),
        [d for d in asked if d is not root],
    )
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
    first = [
        {
            "uuid": _placeholder(job, source, disks, kernel=True),
            "source_type": "image",
            "destination_type": "volume",
            "boot_index": 0,
            "volume_size": 1,
        }
    ]
    return server | {_MAPPING: first + others}


def finish_boot(job: Job, built: Json) -> None:
    """Give a server that has been built its real image, and tidy up."""
    _mark_volumes(job, built)
    if not job.found.get("placeholder"):
        return
    if image := job.task.context.notes.get("rebuild_from"):
        rebuild(job, image)
        server = job.settled("rebuild")
        if server["image"]["id"] != image:
            raise StepFailed("Nova could not rebuild it", job.fault(server))
    for row in _volumes(job, job.task.mark):
        if row["attachments"]:
            # It is the server's now, and no longer this step's to delete.
            _mark(job, row["id"])
    forget(job, job.task.mark)


def forget(job: Job, mark: str) -> None:
    """Delete what the create with this mark made, and no server has."""
    if not _facts(job, mark).get("placeholder"):
        return
    for row in _volumes(job, mark):
        with contextlib.suppress(Missing):
            if _rested(job, row["id"])["status"] in ("available", "error"):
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
        server = job.idle()
    if server["status"] != "ERROR" and server["image"]["id"] == image:
        body = {"metadata": {IMAGE_KEY: image}}
        job.clients.nova.send("POST", f"{job.path}/metadata", body)


def _mark_volumes(job: Job, server: Json) -> None:
    """Only now can those that the image asked for be told from others."""
    attached = server["os-extended-volumes:volumes_attached"]
    # A root volume is known by its device.
    if len(attached) <= (0 if server["image"] else 1):
        return
    for each in attached:
        found = job.clients.cinder.find(f"/volumes/{segment(each['id'])}")
        if found and provenance.made_in_boot(
            job.clients, server, found["volume"]
        ):
            _mark(job, each["id"])


def _mark(job: Job, volume: str) -> None:
    labels = {"name": "", "description": provenance.made_for(job.server)}
    job.clients.cinder.send("PUT", f"/volumes/{volume}", {"volume": labels})


def _needs_placeholder(
    clients: ProjectClients, image: Json, spec: Group
) -> bool:
    """Only through one can a root volume differ in size from its snapshot."""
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
        body |= {
            k: v for k in ("kernel_id", "ramdisk_id") if (v := source.get(k))
        }
    if disks:
        body["block_device_mapping"] = json.dumps(list(_copied(job, disks)))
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


def _copied(job: Job, disks: list[Json]) -> Iterator[Json]:
    """Cinder would read an image with the admin's token, as Nova does."""
    for number, whole in enumerate(disks):
        disk = {key: whole[key] for key in _OF_A_DISK if key in whole}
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
            uuid = cinder.send("POST", "/volumes", {"volume": body})["volume"][
                "id"
            ]
        status = _rested(job, uuid)["status"]
    if status == "error":
        raise StepFailed("Cinder could not make a volume of its image")
    return str(uuid)


def _zone(job: Job) -> str | None:
    """Return the host's zone if Cinder has it: Nova may require the two."""
    query = {"host": job.task.service, "binary": "nova-compute"}
    services = job.clients.nova.get("/os-services", None, **query)["services"]
    listed = job.clients.cinder.get("/os-availability-zone")
    zones = {row["zoneName"] for row in listed["availabilityZoneInfo"]}
    return next(
        (row["zone"] for row in services if row["zone"] in zones), None
    )


def _rested(job: Job, uuid: str) -> Json:
    def resting() -> Json | None:
        row: Json = job.clients.cinder.get(f"/volumes/{uuid}")["volume"]
        return None if row["status"] in ("creating", "downloading") else row

    return job.until("Cinder to copy its image", resting)


def _volumes(job: Job, mark: str) -> list[Json]:
    """Return those made for a boot that has not ended."""
    if not _facts(job, mark).get("made_volumes"):
        return []
    cinder = job.clients.cinder
    rows = cinder.get("/volumes/detail", name=_name(mark))["volumes"]
    return [row for row in rows if row["user_id"] == cinder.user()]


def _facts(job: Job, mark: str) -> Json:
    return job.found if mark == job.task.mark else job.to_restore


def _name(mark: str) -> str:
    return f"bayplan-{mark}"
