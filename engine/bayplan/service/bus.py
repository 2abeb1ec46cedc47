"""Transports, and a check that says why a broker cannot be used."""

import ssl
import threading
from collections.abc import Callable
from typing import Any

import kombu
import oslo_messaging
from oslo_config import cfg
from oslo_utils import netutils

from bayplan.model.errors import InvalidInput, Unavailable

_CONNECT_SECONDS = 5


def rpc_transport(
    conf: cfg.ConfigOpts, url: str | None = None
) -> oslo_messaging.Transport:
    return _transport(oslo_messaging.get_rpc_transport, conf, url, "DEFAULT")


def event_transport(conf: cfg.ConfigOpts) -> oslo_messaging.Transport:
    section = "oslo_messaging_notifications"
    conf.register_opts(dict(oslo_messaging.opts.list_opts())[section], section)
    url = conf[section].transport_url
    make = oslo_messaging.get_notification_transport
    return _transport(make, conf, url, section)


def nova_transport(conf: cfg.ConfigOpts) -> oslo_messaging.Transport:
    return _transport(
        oslo_messaging.get_notification_transport,
        conf,
        conf.tracker.transport_url,
        "tracker",
        # With no limit, Nova's whole backlog would move into our memory.
        rabbit_qos_prefetch_count=str(conf.tracker.prefetch),
    )


def within(seconds: float, action: Callable[[], object]) -> None:
    """Run what would block for ever if the broker were gone."""
    thread = threading.Thread(target=action, daemon=True)
    thread.start()
    thread.join(seconds)


def _transport(
    make: Callable[..., oslo_messaging.Transport],
    conf: cfg.ConfigOpts,
    url: str | None,
    section: str,
    **settings: str,
) -> oslo_messaging.Transport:
    try:
        parsed = oslo_messaging.TransportURL.parse(conf, url)
        parsed.query.update(settings)
        transport = make(conf, parsed)
    except cfg.Error:
        raise
    except (oslo_messaging.MessagingException, ValueError):
        # Their messages can quote the URL, and so the password.
        raise InvalidInput(
            f"[{section if url else 'DEFAULT'}] transport_url is not a "
            "transport URL, such as rabbit://USER:PASSWORD@HOST:5672/"
        ) from None
    if parsed.transport == "rabbit":
        _check(parsed, transport.conf.oslo_messaging_rabbit)
    return transport


def _check(url: oslo_messaging.TransportURL, rabbit: Any) -> None:
    """Raise unless a broker lets us in. oslo.messaging would only retry."""
    failures = []
    for host in url.hosts or [oslo_messaging.TransportHost()]:
        name, port = host.hostname or "localhost", host.port or 5672
        anonymous = "" if url.hosts else "guest"
        connection = kombu.Connection(
            transport="amqp",
            hostname=netutils.escape_ipv6(name),
            port=port,
            userid=host.username or anonymous,
            password=host.password or anonymous,
            virtual_host=url.virtual_host or "/",
            ssl=_tls(rabbit, name),
            login_method=rabbit.rabbit_login_method,
            connect_timeout=_CONNECT_SECONDS,
        )
        try:
            with connection:
                connection.ensure_connection(
                    max_retries=0, reraise_as_library_errors=False
                )
            return
        except Exception as error:
            failures.append(f"{name}:{port} ({error})")
    raise Unavailable(f"cannot use the broker at {', '.join(failures)}")


def _tls(rabbit: Any, host: str) -> bool | dict[str, object]:
    if not rabbit.ssl:
        return False
    settings: dict[str, object] = {
        "keyfile": rabbit.ssl_key_file or None,
        "certfile": rabbit.ssl_cert_file or None,
    }
    if rabbit.ssl_ca_file:
        settings["ca_certs"] = rabbit.ssl_ca_file
        settings["cert_reqs"] = ssl.CERT_REQUIRED
        settings["server_hostname"] = host
    return {k: v for k, v in settings.items() if v is not None} or True
