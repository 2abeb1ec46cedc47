"""The images that requests name, whose properties decide placement."""

import threading
from collections.abc import Iterable, Mapping

from cachetools import LRUCache
from oslo_log import log

from bayplan.executor.driver_api import Driver
from bayplan.model.errors import Unavailable
from bayplan.model.image import Image

LOG = log.getLogger(__name__)

UNREAD_WARNING = (
    "not every image could be read from Glance, so what they ask of a host is "
    "not judged; Nova may turn a host down"
)
_PROJECTS = 1_000
_EACH = 1_000
# Each costs a call to Glance, and a template may name any number.
_AT_ONCE = 50


class Images:
    """Glance notifies nobody here, so each request reads its own again."""

    def __init__(self, driver: Driver | None) -> None:
        self._driver, self._lock = driver, threading.Lock()
        # By project. Each value is replaced, and never altered.
        self._known = LRUCache[str, Mapping[str, Image]](_PROJECTS)

    def of(self, project: str) -> Mapping[str, Image]:
        with self._lock:
            return self._known.get(project, {})

    def read(self, project: str, named: Iterable[str | None]) -> bool:
        """Say whether each of these has been read, now or before."""
        refs = set(filter(None, named))
        if not (refs and self._driver):
            return True
        try:
            found = self._driver.images(project, sorted(refs)[:_AT_ONCE])
        except Unavailable as error:
            LOG.warning("Cannot read the images of %s: %s", project, error)
            return refs.issubset(self.of(project))
        with self._lock:
            known = self._known.get(project, {}).items()
            others = [each for each in known if each[0] not in refs]
            self._known[project] = dict(others[-_EACH:]) | dict(found)
        return len(refs) <= _AT_ONCE

    def require(self, project: str, ref: str | None) -> None:
        """Read one for a run that an earlier engine planned."""
        if ref not in self.of(project):
            self.read(project, [ref])
