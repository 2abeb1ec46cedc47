"""The properties of servers' images, which Nova shows only from 2.98."""

import logging
import threading
import time

from cachetools import LRUCache

from bayplan.model.errors import Unavailable
from bayplan.model.image import Image, image_of
from bayplan.openstack.api import Api, Json, segment

LOG = logging.getLogger(__name__)

_MOST_IMAGES = 50_000
# Seconds for which Glance is left alone after a failure.
_PAUSE = 60.0


class ServerImages:
    def __init__(self, glance: Api) -> None:
        self._glance, self._lock = glance, threading.Lock()
        # Never read again, since a server keeps what it was built with.
        self._known: LRUCache[str, Image | None] = LRUCache(_MOST_IMAGES)
        self._not_before = 0.0

    def of(self, server: Json) -> Image | None:
        """Return None if it boots from a volume, or its image is gone."""
        if not (image := server["image"]):
            return None
        if "properties" in image:
            return image_of(image["properties"] | {"id": image["id"]})
        with self._lock:
            if image["id"] not in self._known:
                self._read(image["id"])
            return self._known.get(image["id"])

    def _read(self, uuid: str) -> None:
        if time.monotonic() < self._not_before:
            return
        try:
            row = self._glance.find(f"/images/{segment(uuid)}")
        except Unavailable as fault:
            LOG.warning("Reading the image %s: %s", uuid, fault)
            self._not_before = time.monotonic() + _PAUSE
        else:
            self._known[uuid] = image_of(row) if row else None
