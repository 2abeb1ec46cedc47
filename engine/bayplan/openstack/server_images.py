"""What servers were built from.

From 2.98, Nova shows a server's own copy of its image's properties. That lacks
the image's traits, format and minimums, and a root volume has none.
"""

import logging
import threading
import time
from collections.abc import Mapping

from cachetools import LRUCache

from bayplan.model.errors import Unavailable
from bayplan.model.image import Image, image_of
from bayplan.openstack.api import Api, Json, segment

LOG = logging.getLogger(__name__)

VOLUMES = "os-extended-volumes:volumes_attached"
_MOST_IMAGES = 50_000
# Seconds for which Glance or Cinder is left alone after a failure.
_PAUSE = 60.0


class ServerImages:
    def __init__(self, glance: Api, cinder: Api) -> None:
        self._glance, self._cinder = glance, cinder
        self._lock = threading.Lock()
        # By the image's id. Never read again, since a server keeps what it
        # was built with. A root volume's is by its server's id.
        self._known: LRUCache[str, Image | None] = LRUCache(_MOST_IMAGES)
        self._not_before = dict.fromkeys((glance, cinder), 0.0)

    def of(self, server: Json) -> Image | None:
        """Return None if its image is gone, or its root volume is unread."""
        image = server["image"]
        with self._lock:
            if image and image["id"] not in self._known:
                path = f"/images/{segment(image['id'])}"
                if (row := self._find(self._glance, path)) is not None:
                    self._known[image["id"]] = _image(row) if row else None
            known = self._known.get((image or server)["id"])
        if not (image and "properties" in image):
            return known
        known = known or Image({"id": image["id"]})
        unshown = {
            key: value
            for key, value in known.properties.items()
            if key in ("id", "disk_format") or key.startswith("trait:")
        }
        return image_of(
            unshown | image["properties"], known.min_ram_mb, known.min_disk_gb
        )

    def read_root_volume(self, server: Json) -> None:
        """This takes a call for each volume, so no listing does it."""
        volumes = {}
        for each in () if server["image"] else server[VOLUMES]:
            path = f"/volumes/{segment(each['id'])}"
            body = self._find(self._cinder, path) or {}
            volumes[each["id"]] = body.get("volume", {})
        if root := volumes.get(root_id(server, volumes)):
            image = _image(root.get("volume_image_metadata", {}))
            with self._lock:
                self._known[server["id"]] = image

    def _find(self, api: Api, path: str) -> Json | None:
        """Return an empty record if it is gone, and None if that is unread."""
        if time.monotonic() < self._not_before[api]:
            return None
        try:
            return api.find(path) or {}
        except Unavailable as fault:
            LOG.warning("Reading a server's image at %s: %s", path, fault)
            self._not_before[api] = time.monotonic() + _PAUSE
            return None


def root_id(server: Json, volumes: Mapping[str, Json]) -> str:
    """Find the root volume. Cinder shows no device for a shelved server."""
    ids = [] if server["image"] else [each["id"] for each in server[VOLUMES]]
    where = (server["id"], server.get("OS-EXT-SRV-ATTR:root_device_name"))
    for uuid in ids:
        for each in volumes.get(uuid, {}).get("attachments", ()):
            if (each["server_id"], each.get("device")) == where:
                return str(uuid)
    return str(ids[0]) if ids else ""


def _image(properties: Json) -> Image:
    def least(key: str) -> int:
        # Nova and Cinder keep this as text, which in Cinder anyone may edit.
        text = str(properties.get(key))
        return int(text) if text.isdecimal() else 0

    # Once a server is built from a VHD, Nova forgets the image's min_disk.
    vhd = properties.get("disk_format") == "vhd"
    return image_of(
        properties, least("min_ram"), 0 if vhd else least("min_disk")
    )
