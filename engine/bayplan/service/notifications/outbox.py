"""Sends stored events to the broker: in order, and at least once."""

import time
from collections.abc import Sequence

import oslo_messaging

from bayplan.client import EXCHANGE
from bayplan.formats import Doc
from bayplan.messaging import transports
from bayplan.service.notifications import events
from bayplan.store.region import RegionStore

_BATCH = 100
_BATCH_BYTES = 2 * 2**20


class Outbox:
    """Not thread-safe: only one thread may flush it."""

    def __init__(
        self,
        store: RegionStore,
        transport: oslo_messaging.Transport,
        topics: Sequence[str],
    ) -> None:
        self._store = store
        self._transport = transport
        self._targets = [
            oslo_messaging.Target(exchange=EXCHANGE, topic=f"{topic}.info")
            for topic in topics
        ]
        self.sent = store.last_sent()
        self._trying_since: float | None = None

    @property
    def stuck_for(self) -> float:
        """Seconds of trying to send since the last event that went."""
        since = self._trying_since
        return 0 if since is None else time.monotonic() - since

    def flush(self) -> None:
        self._trying_since = self._trying_since or time.monotonic()
        more = True
        while more:
            batch, more = self._store.events(
                self.sent, None, _BATCH, _BATCH_BYTES
            )
            for event in batch:
                self._publish(event)
                self.sent = event["sequence"]
                self._trying_since = time.monotonic()
            if batch:
                self._store.mark_sent(self.sent)
        self._trying_since = None

    def _publish(self, event: Doc) -> None:
        context = {"request_id": event["payload"][events.DATA]["request_id"]}
        message = event | {"priority": "INFO"}
        for target in self._targets:
            transports.publish(self._transport, target, context, message)
