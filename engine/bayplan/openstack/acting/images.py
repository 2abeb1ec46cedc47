"""The images that a project may boot."""

import json

from oslo_utils import uuidutils

from bayplan.executor.task import StepFailed
from bayplan.model.privilege import Privilege
from bayplan.openstack.acting.site import Site, forbidden, the_one
from bayplan.openstack.api import Json, segment

# Cinder shows it to whoever may see other projects' snapshots.
_SNAPSHOT_OWNER = "os-extended-snapshot-attributes:project_id"


def find(site: Site, word: str | None, withheld: frozenset[Privilege]) -> Json:
    if word is None:
        raise StepFailed("an image is needed to build a server")
    if found := _by_id(site, word):
        rows = [found]
    else:
        # Quoted, or Glance would read "a:b" as an operator.
        name = 'in:"{}"'.format(word.replace('"', '\\"'))
        listed = site.glance.get("/images", name=name, visibility="all")
        rows = listed["images"]
    usable = [row for row in rows if _may_boot(site, row, word)]
    image = the_one("image", word, usable)
    if (
        Privilege.USE_TENANT_IMAGES in withheld
        and image["visibility"] != "public"
    ):
        raise forbidden(
            f"{word} is not a public image", Privilege.USE_TENANT_IMAGES
        )
    for kind, key in _references(image):
        if not _may_use(site, kind, key):
            raise StepFailed(
                f"the image {word!r} refers to the {kind} {key!r}, which the "
                "project does not have"
            )
    return image


def _by_id(site: Site, word: str) -> Json | None:
    if not uuidutils.is_uuid_like(word):
        return None
    return site.glance.find(f"/images/{segment(word)}")


def _may_boot(site: Site, image: Json, word: str) -> bool:
    if image["status"] != "active":
        return False
    if image["owner"] == site.project or image["visibility"] == "public":
        return True
    # Anyone can publish a look-alike, so a name must be vouched for.
    by_id = word == str(image["id"])
    if image["visibility"] != "shared":
        return by_id and str(image["visibility"]) == "community"
    path = f"/images/{image['id']}/members/{segment(site.project)}"
    member = site.glance.find(path)
    return bool(member and (by_id or member["status"] == "accepted"))


def _references(image: Json) -> list[tuple[str, str]]:
    """Nova follows these properties with its caller's rights, an admin's."""
    found = [("image", image.get(key)) for key in ("kernel_id", "ramdisk_id")]
    if image.get("kernel_id") == "nokernel":
        found = []
    try:
        for disk in json.loads(image.get("block_device_mapping") or "[]"):
            found += [
                ("image", disk.get("image_id")),
                ("snapshot", disk.get("snapshot_id")),
                ("volume", disk.get("volume_id")),
                ("volume type", disk.get("volume_type")),
            ]
    except (AttributeError, RecursionError, TypeError, ValueError):
        raise StepFailed(
            f"the block_device_mapping of image {image['id']} is not a list "
            "of disks"
        ) from None
    return sorted({(kind, str(key)) for kind, key in found if key})


def _may_use(site: Site, kind: str, key: str) -> bool:
    if kind == "volume type":
        return site.has_volume_type(key)
    if kind == "image":
        image = _by_id(site, key)
        return image is not None and _may_boot(site, image, key)
    found = uuidutils.is_uuid_like(key) and site.cinder.find(
        f"/{kind}s/{segment(key)}"
    )
    if not found:
        return False
    if kind == "volume":
        return site.owns(found["volume"])
    return bool(found["snapshot"].get(_SNAPSHOT_OWNER) == site.project)
