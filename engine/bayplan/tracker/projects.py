"""A cache of project ids, names and quotas, which no notification reports."""

import logging
import math
import threading
from collections import Counter
from collections.abc import Callable, Collection, Mapping

from cachetools import FIFOCache

from bayplan.model.errors import Unavailable
from bayplan.model.policy import PlacementPolicy
from bayplan.model.resources import Amounts
from bayplan.tracker.source import Source

LOG = logging.getLogger(__name__)

PROJECTS = 10_000
PROJECT_SECONDS = 300.0
QUOTA_SECONDS = 30.0
# Between reads of all names, if one is missing or Keystone is failing.
NAMES_SECONDS = 30.0


class Projects:
    """Reads ids and quotas on demand, and caches them for a while."""

    def __init__(self, source: Source, clock: Callable[[], float]) -> None:
        self._source, self._clock = source, clock
        self.policy = PlacementPolicy()
        self._lock = threading.Lock()
        # With the time at which each was read.
        self._projects = FIFOCache[str, tuple[str, float]](PROJECTS)
        self._quotas = FIFOCache[str, tuple[Amounts, float]](PROJECTS)
        self._names: Mapping[str, str] = {}
        self._names_asked_at = -math.inf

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

    def names(self, ids: Collection[str]) -> Mapping[str, str]:
        """Return names by id, leaving out any that two domains share.

        They are only for show, so a failure leaves the last known ones.
        """
        with self._lock:
            complete = all(each in self._names for each in ids)
            age = self._clock() - self._names_asked_at
            if age < (PROJECT_SECONDS if complete else NAMES_SECONDS):
                return self._names
            self._names_asked_at = self._clock()
        try:
            found = self._source.project_names()
        except Unavailable as fault:
            LOG.warning("Cannot read the names of projects: %s", fault)
        else:
            uses = Counter(found.values())
            self._names = {k: v for k, v in found.items() if uses[v] == 1}
        return self._names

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
