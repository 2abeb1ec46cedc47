"""Transports, and a check that says why a broker cannot be used."""

import contextlib
import functools
import logging
import threading
from collections.abc import Callable, Mapping
from typing import Any

import oslo_messaging
from kombu.connection import Connection
from kombu.exceptions import KombuError
from oslo_config import cfg
from oslo_context.context import RequestContext
from oslo_messaging import opts as messaging_options
from oslo_messaging._drivers.common import ConfigOptsProxy
from oslo_messaging._metrics.client import oslo_messaging_metrics
from oslo_messaging._tracing.client import oslo_messaging_tracing
from oslo_utils import netutils

from bayplan.messaging import in_memory, tls
from bayplan.model.errors import InvalidInput, Unavailable

DRIVER_LOG = logging.getLogger("oslo.messaging._drivers.impl_rabbit")
_CONNECT_SECONDS = 5


def rpc_transport(
    conf: cfg.ConfigOpts, url: str | None = None, **settings: str
) -> oslo_messaging.Transport:
    """`settings` override [oslo_messaging_rabbit], here and below."""
    make = oslo_messaging.get_rpc_transport
    return _transport(make, conf, url, "DEFAULT", **settings)


def event_transport(
    conf: cfg.ConfigOpts, **settings: str
) -> oslo_messaging.Transport:
    section = "oslo_messaging_notifications"
    conf.register_opts(_options()[section], section)
    url = conf[section].transport_url
    make = oslo_messaging.get_notification_transport
    return _transport(make, conf, url, section, **settings)


def nova_transport(
    conf: cfg.ConfigOpts, **settings: str
) -> oslo_messaging.Transport:
    return _transport(
        oslo_messaging.get_notification_transport,
        conf,
        conf.tracker.transport_url,
        "tracker",
        # With no limit, Nova's whole backlog would move into our memory.
        rabbit_qos_prefetch_count=str(conf.tracker.prefetch),
        **settings,
    )


def publish(
    transport: oslo_messaging.Transport,
    target: oslo_messaging.Target,
    context: Mapping[str, object],
    message: Mapping[str, object],
) -> None:
    """Return once the broker has confirmed a notification, or raise.

    A Notifier would swallow a failure, and make up a message id for each
    attempt. This is the call that it makes underneath.
    """
    try:
        transport._send_notification(target, context, message, 2.0, retry=1)
    except (oslo_messaging.MessagingException, KombuError) as error:
        raise Unavailable(f"the broker took no event: {error}") from None


def operator_context(user: str | None = None) -> RequestContext:
    """Whoever has the broker's password is trusted, as in all OpenStack."""
    return RequestContext(
        user_id=user, roles=["admin"], is_admin=True, overwrite=False
    )


def rpc_threads(conf: cfg.ConfigOpts) -> int:
    """Return how many calls an RPC server answers at once."""
    name = "executor_thread_pool_size"
    conf.register_opts([o for o in _options()[None] if o.dest == name])
    return int(conf[name])


def within(seconds: float, action: Callable[[], object]) -> bool:
    """Run what may wait for a dead broker, and say whether it finished."""
    thread = threading.Thread(target=action, daemon=True)
    thread.start()
    thread.join(seconds)
    return not thread.is_alive()


def open_connection(
    conf: cfg.ConfigOpts, url: str | None = None, heartbeat: int = 0
) -> Connection:
    """Connect to RabbitMQ below oslo.messaging, with its settings."""
    parsed = _parsed(conf, url, "DEFAULT")
    section = "oslo_messaging_rabbit"
    conf.register_opts(_options()[section], section)
    # As the driver reads them: the URL's query overrides the section.
    return _connect(parsed, ConfigOptsProxy(conf, parsed, section), heartbeat)


@functools.cache
def _options() -> dict[str | None, list[cfg.Opt]]:
    """oslo.messaging's, by section. It copies them all for each call."""
    return dict(messaging_options.list_opts())


def _transport(
    make: Callable[..., oslo_messaging.Transport],
    conf: cfg.ConfigOpts,
    url: str | None,
    section: str,
    **settings: str,
) -> oslo_messaging.Transport:
    # oslo.messaging 18.3 registers these only on the global configuration.
    conf.register_opts(oslo_messaging_metrics, "oslo_messaging_metrics")
    conf.register_opts(oslo_messaging_tracing, "oslo_messaging_tracing")
    parsed = _parsed(conf, url, section)
    parsed.query.update(settings)
    transport = make(conf, parsed)
    if parsed.transport == "kombu+memory":
        in_memory.install()
    else:
        tls.enforce(transport)
        _connect(parsed, transport.conf).release()
    return transport


def _parsed(
    conf: cfg.ConfigOpts, url: str | None, section: str
) -> oslo_messaging.TransportURL:
    # The parser's own messages can quote the URL, and so the password.
    with contextlib.suppress(oslo_messaging.InvalidTransportURL, ValueError):
        parsed = oslo_messaging.TransportURL.parse(conf, url)
        if parsed.transport == "kombu+memory" or (
            parsed.transport in ("rabbit", "kombu") and parsed.hosts
        ):
            return parsed
    raise InvalidInput(
        f"[{section if url else 'DEFAULT'}] transport_url must name a "
        "broker, as in rabbit://USER:PASSWORD@HOST:5672/"
    )


def _connect(
    url: oslo_messaging.TransportURL, conf: Any, heartbeat: int = 0
) -> Connection:
    """Raise unless a broker lets us in. oslo.messaging would only retry."""
    failures = []
    for host in url.hosts:
        address = netutils.escape_ipv6(host.hostname)
        connection = Connection(
            transport="amqp",
            hostname=address,
            port=host.port or 5672,
            userid=host.username or "",
            password=host.password or "",
            virtual_host=url.virtual_host or "/",
            ssl=tls.settings(conf, host.hostname) or False,
            login_method=conf.oslo_messaging_rabbit.rabbit_login_method,
            connect_timeout=_CONNECT_SECONDS,
            heartbeat=heartbeat,
        )
        try:
            connection.ensure_connection(
                max_retries=0, reraise_as_library_errors=False
            )
            return connection
        except Exception as error:
            connection.collect()
            failures.append(f"{address}:{connection.port} ({error})")
    raise Unavailable(f"cannot use the broker at {', '.join(failures)}")
