"""Hands Nova's notifications to the tracker."""

from typing import Any

import oslo_messaging
from oslo_config import cfg

from bayplan.tracker.tracker import Tracker


class NovaListener:
    def __init__(
        self,
        conf: cfg.ConfigOpts,
        transport: oslo_messaging.Transport,
        tracker: Tracker,
    ) -> None:
        self.handled = 0
        self._tracker = tracker
        targets = [
            oslo_messaging.Target(exchange=conf.tracker.exchange, topic=topic)
            for topic in conf.tracker.topics
        ]
        # A pool is a queue of our own, so other consumers lose nothing.
        self.server = oslo_messaging.get_notification_listener(
            transport, targets, [self], pool=conf.tracker.pool or None
        )

    def start(self) -> None:
        # One thread keeps the queue's order.
        self.server.start(override_pool_size=1)

    def info(
        self,
        context: Any,
        publisher_id: Any,
        event_type: Any,
        payload: Any,
        metadata: Any,
    ) -> None:
        self._tracker.notify(event_type, publisher_id, payload, metadata)
        self.handled += 1

    error = info
