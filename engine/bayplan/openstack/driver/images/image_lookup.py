"""The images that a project may boot."""

import contextlib
import dataclasses
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from urllib.parse import parse_qs, urlsplit

from oslo_utils import units, uuidutils

from bayplan.executor.driver_api import StepFailed
from bayplan.model.deployment import Group
from bayplan.model.errors import Unavailable
from bayplan.model.image import Image, image_of
from bayplan.model.privilege import Privilege
from bayplan.model.stack import SNAPSHOT, VOLUME
from bayplan.openstack.api import PAGE_SIZE, Json, segment
from bayplan.openstack.driver.clients import ProjectClients, forbidden, the_one

# Cinder shows it to whoever may see other projects' snapshots.
_SNAPSHOT_OWNER = "os-extended-snapshot-attributes:project_id"
# A disk in any other format may be far larger than its file.
_UNCOMPRESSED = ("raw", "iso", "ami", None)


def find(
    clients: ProjectClients, ref: str | None, withheld: frozenset[Privilege]
) -> Json:
    if ref is None:
        raise StepFailed("an image is needed to build a server")
    image = _find(clients, ref)
    privilege = Privilege.USE_TENANT_IMAGES
    if privilege in withheld and image["visibility"] != "public":
        raise forbidden(f"{ref} is not a public image", privilege)
    check_references(clients, image, f"the image {ref!r}")
    return image


def described(image: Json) -> Image:
    """Return what the planner needs of an image."""
    found = image_of(image, image["min_ram"], least_gb(image))
    return dataclasses.replace(found, volume_backed=has_root_disk(image))


def describe(clients: ProjectClients, refs: Iterable[str]) -> dict[str, Image]:
    """Leave out what cannot be booted: the checks before a run say why."""
    found = {}
    for ref in refs:
        if not ref.startswith((VOLUME, SNAPSHOT)):
            with contextlib.suppress(StepFailed), clients.glance.parsing():
                found[ref] = described(_find(clients, ref))
        elif volume := _own_volume(clients, ref):
            found[ref] = image_of(volume.get("volume_image_metadata", {}))
    return found


def _own_volume(clients: ProjectClients, ref: str) -> Json | None:
    """Nova boots a snapshot by the properties of its volume."""
    kind, _, uuid = ref.partition(":")
    if not uuidutils.is_uuid_like(uuid):
        return None
    with clients.cinder.parsing():
        if not (body := clients.cinder.find(f"/{kind}s/{segment(uuid)}")):
            return None
        if ref.startswith(SNAPSHOT):
            return _own_volume(clients, VOLUME + body[kind]["volume_id"])
        return body[kind] if clients.owns(body[kind]) else None


def describe_all(clients: ProjectClients) -> dict[str, Image]:
    """Return the public images and the project's own, by id and by name."""
    rows = {
        row["id"]: row
        for query in ({"visibility": "public"}, {"owner": clients.project})
        for row in _listed(clients, **query)
        if row["status"] == "active"
    }
    names = Counter(row["name"] for row in rows.values())
    found = {}
    for uuid, row in rows.items():
        with contextlib.suppress(StepFailed):
            found[uuid] = described(row)
            if row["name"] and names[row["name"]] == 1:
                found[row["name"]] = found[uuid]
    return found


def _find(clients: ProjectClients, ref: str) -> Json:
    found = _by_id(clients, ref)
    rows = [found] if found else _by_name(clients, ref)
    usable = [row for row in rows if _may_boot(clients, row, ref)]
    return the_one("image", ref, usable)


def show(clients: ProjectClients, uuid: str) -> Json:
    """Return an image that `find` has given, as it is now."""
    return clients.glance.get(f"/images/{segment(uuid)}")


def check_references(
    clients: ProjectClients, properties: Json, whose: str
) -> None:
    """Check what the properties refer to, which Nova reads as an admin."""
    for kind, key in _references(properties):
        if not _may_use(clients, kind, key):
            raise StepFailed(
                f"{whose} refers to the {kind} {key!r}, which the project "
                "does not have"
            )


def disks(image: Json) -> list[Json]:
    """Return the block devices that an image adds to each of its servers."""
    try:
        found = json.loads(image.get("block_device_mapping") or "[]")
    except (RecursionError, TypeError, ValueError):
        found = None
    if not (isinstance(found, list) and all(type(d) is dict for d in found)):
        raise StepFailed(
            f"the block_device_mapping of image {image['id']} is not a list "
            "of disks"
        )
    return found


def is_root(disk: Json) -> bool:
    return str(disk.get("boot_index")) == "0"


def has_root_disk(image: Json) -> bool:
    """Say whether it maps a root disk, as a volume-backed snapshot does."""
    return any(map(is_root, disks(image)))


def least_gb(image: Json) -> int:
    """Return the size of the smallest disk that is known to hold an image."""
    size = max(image.get("size") or 0, image.get("virtual_size") or 0)
    roots = [str(d.get("volume_size")) for d in disks(image) if is_root(d)]
    snapshot = [int(gb) for gb in roots if gb.isdecimal()]
    return int(max(image["min_disk"], -(-size // units.Gi), *snapshot))


def root_gb(image: Json, spec: Group, flavor_gb: int) -> int:
    """Return the size of the root volume that is to be made of an image."""
    least = least_gb(image)
    if spec.volume_gb and spec.volume_gb < least:
        raise StepFailed(
            f"{spec.image} needs a disk of {least} GB, and volume_gb is "
            f"{spec.volume_gb}"
        )
    if not (
        spec.volume_gb
        or flavor_gb
        or image["min_disk"]
        or image.get("virtual_size")
        or image.get("disk_format") in _UNCOMPRESSED
        or has_root_disk(image)
    ):
        raise StepFailed(
            f"{spec.flavor} has no root disk, and {spec.image} has no "
            "min_disk or virtual_size; give volume_gb"
        )
    return spec.volume_gb or max(flavor_gb, least, 1)


def _by_name(clients: ProjectClients, ref: str) -> Iterator[Json]:
    """Page through the images of this name. An admin sees every project's."""
    # Quoted, or Glance would read "a:b" as an operator.
    name = 'in:"{}"'.format(ref.replace('"', '\\"'))
    return _listed(clients, name=name, visibility="all")


def _listed(clients: ProjectClients, **filters: str) -> Iterator[Json]:
    query: Json = {**filters, "limit": PAGE_SIZE}
    while True:
        page = clients.glance.get("/images", **query)
        yield from page["images"]
        if not page.get("next"):
            return
        with clients.glance.parsing():
            (marker,) = parse_qs(urlsplit(page["next"]).query)["marker"]
        if marker == query.get("marker"):
            raise Unavailable("Glance repeats a page of /images")
        query["marker"] = marker


def _by_id(clients: ProjectClients, ref: str) -> Json | None:
    if not uuidutils.is_uuid_like(ref):
        return None
    return clients.glance.find(f"/images/{segment(ref)}")


def _may_boot(clients: ProjectClients, image: Json, ref: str) -> bool:
    if image["status"] != "active":
        return False
    if image["owner"] == clients.project or image["visibility"] == "public":
        return True
    # Anyone can publish an image of the same name, so that needs an accepted
    # membership.
    by_id = ref == str(image["id"])
    if image["visibility"] != "shared":
        return by_id and str(image["visibility"]) == "community"
    path = f"/images/{image['id']}/members/{segment(clients.project)}"
    member = clients.glance.find(path)
    return bool(member and (by_id or member["status"] == "accepted"))


def _references(image: Json) -> list[tuple[str, str]]:
    found = [("image", image.get(key)) for key in ("kernel_id", "ramdisk_id")]
    if image.get("kernel_id") == "nokernel":
        found = []
    for disk in disks(image):
        found += [
            ("image", disk.get("image_id")),
            ("snapshot", disk.get("snapshot_id")),
            ("volume", disk.get("volume_id")),
            ("volume type", disk.get("volume_type")),
        ]
    return sorted({(kind, str(key)) for kind, key in found if key})


def _may_use(clients: ProjectClients, kind: str, key: str) -> bool:
    if kind == "volume type":
        try:
            return bool(clients.volume_type(key))
        except StepFailed:
            return False
    if kind == "image":
        image = _by_id(clients, key)
        return image is not None and _may_boot(clients, image, key)
    path = f"/{kind}s/{segment(key)}"
    found = uuidutils.is_uuid_like(key) and clients.cinder.find(path)
    if not found:
        return False
    if kind == "volume":
        return clients.owns(found["volume"])
    return bool(found["snapshot"].get(_SNAPSHOT_OWNER) == clients.project)
