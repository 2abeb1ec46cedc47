"""The Nova request ids that last changed each server, host or aggregate."""

import re
from collections.abc import Iterable

from cachetools import FIFOCache

from bayplan.tracker import notifications

# Stands for every aggregate: a host that has left one is no longer listed.
AGGREGATES = "(aggregates)"
# Seconds for which a request counts as the cause of a finding.
MAX_AGE = 30.0

_MOST = 10_000
_REQUEST_ID = re.compile(r"req-[-0-9a-f]{36}")


class Causes:
    def __init__(self) -> None:
        self._latest: FIFOCache[str, tuple[float, object]] = FIFOCache(_MOST)

    def note(
        self, event: notifications.Event, request_id: object, now: float
    ) -> None:
        if isinstance(event, notifications.ServerEvent):
            subject = event.seen.server.key
        elif isinstance(event, notifications.ServiceEvent):
            subject = event.service.host
        elif isinstance(event, notifications.AggregateEvent):
            subject = AGGREGATES
        else:
            return
        self._latest[subject] = now, request_id

    def of(self, subjects: Iterable[str], now: float) -> str | None:
        """Return the latest request id for servers, hosts or AGGREGATES."""
        found = [
            (at, request_id)
            for at, request_id in filter(None, map(self._latest.get, subjects))
            if now - at < MAX_AGE
            and isinstance(request_id, str)
            and _REQUEST_ID.fullmatch(request_id)
        ]
        return max(found)[1] if found else None
