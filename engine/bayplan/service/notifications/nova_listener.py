"""Hands Nova's notifications to the tracker."""

import logging
import threading
from collections.abc import Callable
from typing import Any

import oslo_messaging
from oslo_config import cfg
from oslo_messaging.notify import dispatcher, listener

from bayplan.messaging import transports
from bayplan.service import logs
from bayplan.tracker.payload import DATA
from bayplan.tracker.tracker import Tracker

_UNDECODABLE = "Failed to process message"


class NovaListener:
    def __init__(
        self,
        conf: cfg.ConfigOpts,
        transport: oslo_messaging.Transport,
        tracker: Tracker,
    ) -> None:
        self.handled = 0
        # Is given the UUID of a server on which Nova has ended an action.
        self.on_action: Callable[[str], None] = lambda _: None
        self._tracker = tracker
        self.server = _server(conf, transport, _Dispatcher(self, tracker))

    def start(self) -> None:
        logs.DRIVER.addFilter(self._count_undecodable)
        # One thread keeps the queue's order.
        self.server.start(override_pool_size=1)

    def close(self) -> None:
        logs.DRIVER.removeFilter(self._count_undecodable)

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

    def _count_undecodable(self, record: logging.LogRecord) -> bool:
        """The driver drops what it cannot decode, and tells only its log."""
        if not (record.exc_info and str(record.msg).startswith(_UNDECODABLE)):
            return True
        # The RPC server's messages are decoded on another thread.
        reader = getattr(self.server.listener, "_listen_thread", None)
        if reader is not threading.current_thread():
            return True
        cause = type(record.exc_info[1]).__name__
        self._tracker.reject(None, f"it cannot be decoded ({cause})")
        return False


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
    idle = dispatcher.NotificationDispatcher([NovaListener], serializer=None)
    transports.declare_queues(_server(conf, transport, idle))


def _server(
    conf: cfg.ConfigOpts, transport: oslo_messaging.Transport, handler: Any
) -> oslo_messaging.MessageHandlingServer:
    targets = [
        oslo_messaging.Target(exchange=conf.tracker.exchange, topic=topic)
        for topic in conf.tracker.topics
    ]
    # A pool is a queue of our own, so other consumers lose nothing.
    pool = conf.tracker.pool or None
    return _Server(transport, targets, handler, allow_requeue=False, pool=pool)


class _Server(listener.NotificationServer):  # type: ignore[misc]
    """Handles a message on the thread that read it.

    Passing it to another costs more than the tracker's own work.
    """

    def _on_incoming(self, incoming: Any) -> None:
        self._process_incoming(incoming)


class _Dispatcher(dispatcher.NotificationDispatcher):  # type: ignore[misc]
    """Also reports the messages that no endpoint would be given."""

    def __init__(self, endpoint: NovaListener, tracker: Tracker) -> None:
        super().__init__([endpoint], serializer=None)
        self._tracker = tracker

    def dispatch(self, incoming: Any) -> Any:
        priority = incoming.message.get("priority")
        if str(priority).lower() in self.supported_priorities:
            return super().dispatch(incoming)
        self._tracker.reject(
            incoming.message.get("event_type"), "priority is not info or error"
        )
        return dispatcher.NotificationResult.HANDLED
