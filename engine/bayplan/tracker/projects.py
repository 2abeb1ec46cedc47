"""A cache of project ids and quotas, which no notification reports."""

import logging
import threading
from collections.abc import Callable

from cachetools import FIFOCache

from bayplan.model.errors import Unavailable
from bayplan.model.policy import PlacementPolicy
from bayplan.model.resources import Amounts
from bayplan.tracker.source import Source

LOG = logging.getLogger(__name__)

PROJECTS = 10_000
PROJECT_SECONDS = 300.0
QUOTA_SECONDS = 30.0


class Projects:
    """Reads ids and quotas on demand, and caches them for a while."""

    def __init__(self, source: Source, clock: Callable[[], float]) -> None:
        self._source, self._clock = source, clock
        self.policy = PlacementPolicy()
        self._lock = threading.Lock()
        # With the time at which each was read.
        self._projects = FIFOCache[str, tuple[str, float]](PROJECTS)
        self._quotas = FIFOCache[str, tuple[Amounts, float]](PROJECTS)

    def project(self, name_or_id: str) -> str:
        """Return a project's id; NotFound if there is no such project."""
        with self._lock:
            cached = self._projects.get(name_or_id)
        if cached and self._clock() - cached[1] < PROJECT_SECONDS:
            return cached[0]
        try:
            found = self._source.project(name_or_id)
        except Unavailable:
            if cached:
                return cached[0]
            raise
        with self._lock:
            self._projects[name_or_id] = found, self._clock()
        return found

    def quota(self, project_id: str, fresh: bool = False) -> Amounts | None:
        """Return a project's limits, or None if they cannot be read."""
        began = self._clock()
        with self._lock:
            cached = self._quotas.get(project_id)
        if cached and not fresh and began - cached[1] < QUOTA_SECONDS:
            return cached[0]
        try:
            limits = self._source.quota(project_id, self.policy)
        except Unavailable as fault:
            LOG.warning("Cannot read the quota of %r: %s", project_id, fault)
            return None
        with self._lock:
            self._quotas[project_id] = limits, began
        return limits
