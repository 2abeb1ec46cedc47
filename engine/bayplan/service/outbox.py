"""Sends stored events to the broker: in order, and at least once."""

from collections.abc import Sequence

import oslo_messaging

from bayplan.client import EXCHANGE
from bayplan.formats import Doc
from bayplan.service import events, paging
from bayplan.store.region import RegionStore

_BATCH = 100


class Outbox:
    """For one thread."""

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

    def flush(self) -> None:
        more = True
        while more:
            batch, more = self._store.events(
                self.sent, None, _BATCH, paging.MAX_BYTES
            )
            for event in batch:
                self._publish(event)
                self.sent = event["sequence"]
            if batch:
                self._store.mark_sent(self.sent)

    def _publish(self, event: Doc) -> None:
        """Return once the broker has confirmed the event, or raise."""
        context = {"request_id": event["payload"][events.DATA]["request_id"]}
        for target in self._targets:
            # A Notifier would swallow a failure, and make up a new message id
            # for each attempt. This is the call that it makes underneath.
            self._transport._send_notification(
                target, context, event | {"priority": "INFO"}, 2.0, retry=1
            )
