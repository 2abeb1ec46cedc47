"""TLS to RabbitMQ, with the broker's certificate and name both checked.

By itself, oslo.messaging checks no name unless ssl_ca_file is set, and after
a failover expects the name of the broker that it tried first.
"""

import os
import ssl
from typing import Any

import oslo_messaging
from oslo_messaging._drivers import impl_rabbit

from bayplan.model.errors import InvalidInput

_FILES = {
    "ca_certs": "ssl_ca_file",
    "certfile": "ssl_cert_file",
    "keyfile": "ssl_key_file",
}
_VERSIONS = {"1.2": ssl.TLSVersion.TLSv1_2, "1.3": ssl.TLSVersion.TLSv1_3}


def enforce(transport: oslo_messaging.Transport) -> None:
    """Call it before the transport's first connection."""
    if transport.conf.oslo_messaging_rabbit.ssl:
        transport._driver._connection_pool.connection_cls = _Connection


def settings(conf: Any, host: str | None) -> dict[str, object]:
    """Return py-amqp's, from a transport's options. None are for no TLS."""
    rabbit = conf.oslo_messaging_rabbit
    if not rabbit.ssl:
        return {}
    found: dict[str, object] = {"cert_reqs": ssl.CERT_NONE}
    if conf.security.verify_broker:
        found = {"cert_reqs": ssl.CERT_REQUIRED, "server_hostname": host}
    for key, option in _FILES.items():
        if path := rabbit[option]:
            if not os.access(path, os.R_OK):
                raise InvalidInput(
                    f"[oslo_messaging_rabbit] {option}: cannot read {path}"
                )
            found[key] = path
    for option in ("tls_minimum_version", "tls_maximum_version"):
        if version := getattr(rabbit, option, None):
            found[option] = _VERSIONS[version]
    return found


class _Connection(impl_rabbit.Connection):  # type: ignore[misc]
    def __init__(self, conf: Any, *args: Any, **kwargs: Any) -> None:
        self._tls = settings(conf, None)
        super().__init__(conf, *args, **kwargs)

    def _fetch_ssl_params(self) -> dict[str, object]:
        return self._tls

    def ensure_connection(self) -> None:
        # Only at first: kombu then turns "localhost" into an address.
        if self.connection.maybe_switch_next != self._try_next_broker:
            self.connection.maybe_switch_next = self._try_next_broker
            self._expect_name()
        super().ensure_connection()

    def _try_next_broker(self) -> None:
        if self.connection.cycle:
            self.connection.switch(next(self.connection.cycle))
            self._expect_name()

    def _expect_name(self) -> None:
        if "server_hostname" in self._tls:
            self._tls["server_hostname"] = self.connection.hostname
