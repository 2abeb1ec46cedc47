"""The domains given to servers that the tracker has yet to see land."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cachetools import TTLCache
from oslo_concurrency import lockutils

from bayplan.model.cloud import Cloud
from bayplan.service.scheduler.request_spec import CLAIM
from bayplan.tracker.server_allocations import BUILDING

# Seconds after which rules that no server has asked about are forgotten.
_UNUSED = 86_400
# Seconds. Only a sync shows the target of a live migration that is queued.
_MOVE_CLAIM = 600


class Choice(NamedTuple):
    # One host of its domain, then one for each later server of its request.
    hosts: Sequence[str]
    until: float
    # The server's host and state when it asked.
    source: str | None
    state: str

    @classmethod
    def of(cls, cloud: Cloud, key: str, hosts: Sequence[str]) -> "Choice":
        server, now = cloud.servers.get(key), time.monotonic()
        if server is None or server.state == BUILDING:
            return cls(hosts, now + CLAIM, None, BUILDING)
        return cls(hosts, now + _MOVE_CLAIM, server.host, server.state)

    def is_pending(self, cloud: Cloud, key: str) -> bool:
        if server := cloud.servers.get(key):
            # However long a build takes, Nova may yet try an alternate.
            if server.state == BUILDING:
                return True
            failed = server.state == "error" != self.state
            if failed or server.host not in (None, self.source):
                return False
        return time.monotonic() < self.until


class PendingChoices:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._choices: TTLCache[str, dict[str, Choice]] = TTLCache(
            sys.maxsize, _UNUSED
        )

    def recent(self) -> dict[str, Choice]:
        """Return the choices under all rules that have not yet lapsed."""
        with self._lock:
            every = [choices.copy() for choices in self._choices.values()]
        now = time.monotonic()
        return {k: c for own in every for k, c in own.items() if c.until > now}

    @contextlib.contextmanager
    def locked(self, rules: str) -> Iterator[dict[str, Choice]]:
        """Lend the choices under some rules, by server, to one caller.

        Read the cloud inside the block. An earlier one may lack a server whose
        choice has since been dropped.
        """
        with lockutils.internal_lock(f"choices {id(self)} {rules}"):
            with self._lock:
                choices = self._choices[rules] = self._choices.get(rules, {})
            yield choices
