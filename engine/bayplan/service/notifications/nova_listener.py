"""Hands Nova's notifications to the tracker."""

from collections.abc import Callable
from typing import Any

import oslo_messaging
from oslo_config import cfg

from bayplan.messaging.servers import NotificationServer, Reject
from bayplan.tracker.payload import DATA
from bayplan.tracker.tracker import Tracker


class NovaListener:
    def __init__(
        self,
        conf: cfg.ConfigOpts,
        transport: oslo_messaging.Transport,
        tracker: Tracker,
    ) -> None:
        self.handled = 0
        # Called with the UUID of a server on which Nova has ended an action.
        self.on_action: Callable[[str], None] = lambda _: None
        self._tracker = tracker
        self.server = _server(conf, transport, self, tracker.reject)

    def info(
        self,
        context: Any,
        publisher_id: Any,
        event_type: Any,
        payload: Any,
        metadata: Any,
    ) -> None:
        cause = (
            context.get("request_id") if isinstance(context, dict) else None
        )
        self._tracker.notify(
            event_type, publisher_id, payload, metadata, cause
        )
        if server := _acted_on(event_type, payload):
            self.on_action(server)
        self.handled += 1

    error = info


def _acted_on(event_type: object, payload: object) -> str | None:
    if not (str(event_type).endswith(".end") and isinstance(payload, dict)):
        return None
    data = payload.get(DATA)
    key = data.get("uuid") if isinstance(data, dict) else None
    # A legacy notification has another name for it.
    key = key or payload.get("instance_id")
    return key if isinstance(key, str) else None


def declare_queues(
    conf: cfg.ConfigOpts, transport: oslo_messaging.Transport
) -> None:
    """Raise if a listener could not start. It takes no message."""
    _server(conf, transport, NovaListener, lambda *_: None).declare_queues()


def _server(
    conf: cfg.ConfigOpts,
    transport: oslo_messaging.Transport,
    endpoint: object,
    reject: Reject,
) -> NotificationServer:
    targets = [
        oslo_messaging.Target(exchange=conf.tracker.exchange, topic=topic)
        for topic in conf.tracker.topics
    ]
    # A pool is a queue of our own, so other consumers lose nothing.
    pool = conf.tracker.pool or None
    return NotificationServer(transport, targets, endpoint, pool, reject)
