"""A copy of a region's events, taken from the broker.

An oslo.messaging listener would either take other consumers' messages or
leave a pool's queue behind to grow. This queue is exclusive, so the broker
deletes it with the connection, however the command ends.
"""

import collections
import contextlib
import json
import uuid
from collections.abc import Iterator
from typing import Any

import amqp
import kombu.exceptions
from oslo_config import cfg
from oslo_messaging import opts as messaging_opts

from bayplan.client import EXCHANGE, Event
from bayplan.conf import sources
from bayplan.formats import Doc
from bayplan.messaging import transports
from bayplan.model.errors import InvalidInput, Unavailable
from bayplan.service.notifications.events import DATA

_HEARTBEAT_SECONDS = 60
_SECTION = "oslo_messaging_notifications"


@contextlib.contextmanager
def events(conf: cfg.ConfigOpts) -> Iterator[Iterator[Doc]]:
    """Bind a queue now, and yield the events that reach it from then on."""
    if not conf.events.topics:
        raise InvalidInput("[events] topics is empty, so no event is sent")
    with sources.reading():
        conf.register_opts(
            dict(messaging_opts.list_opts())[_SECTION], _SECTION
        )
        # kombu has no types.
        connection: Any = transports.open_connection(
            conf, conf[_SECTION].transport_url, _HEARTBEAT_SECONDS
        )
    bodies: collections.deque[bytes] = collections.deque()
    try:
        channel = connection.channel()
        queue = f"bayplan-watch.{uuid.uuid4()}"
        channel.queue_declare(queue, exclusive=True)
        # Do not declare the exchange: the engine chooses its settings.
        channel.queue_bind(queue, EXCHANGE, f"{conf.events.topics[0]}.info")
        channel.basic_consume(
            queue, no_ack=True, callback=lambda got: bodies.append(got.body)
        )
        yield _arrivals(connection, bodies, conf.region)
    except (kombu.exceptions.KombuError, amqp.AMQPError, OSError) as error:
        raise Unavailable(f"cannot watch the broker: {error}") from None
    finally:
        transports.within(0.5, connection.release)


def _arrivals(
    connection: Any, bodies: collections.deque[bytes], region: str
) -> Iterator[Doc]:
    while True:
        try:
            connection.heartbeat_check()
            with contextlib.suppress(TimeoutError):
                connection.drain_events(timeout=1)
        except OSError as error:
            raise Unavailable(f"lost the broker: {error}") from None
        while bodies:
            if event := _unwrapped(bodies.popleft(), region):
                yield event


def _unwrapped(body: bytes, region: str) -> Doc | None:
    """Return what is in oslo's envelope, if it is an event of the region."""
    try:
        message = json.loads(json.loads(body)["oslo.message"])
        if message["payload"][DATA]["region"] != region:
            return None
        return {key: message[key] for key in Event.__annotations__}
    except (ValueError, LookupError, TypeError):
        return None
