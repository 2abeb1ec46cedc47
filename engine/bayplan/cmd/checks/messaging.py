"""Checks that two services' messaging options are compatible."""

import oslo_messaging
from oslo_config import cfg, types

from bayplan.cmd.checks.results import Findings, failure, warning
from bayplan.model.errors import InvalidInput


class Peer:
    """One service's broker settings."""

    def __init__(
        self, name: str, conf: cfg.ConfigOpts, url: str | None = None
    ) -> None:
        self.name = name
        self._rabbit = conf.oslo_messaging_rabbit
        try:
            self.url = oslo_messaging.TransportURL.parse(conf, url)
        except (oslo_messaging.InvalidTransportURL, ValueError):
            # The parser's own message can quote the password.
            raise InvalidInput(f"{name}'s transport_url is no URL") from None
        self.virtual_host = self.url.virtual_host or "/"
        self.brokers = {
            f"{host.hostname}:{host.port or 5672}" for host in self.url.hosts
        }

    def sets(self, option: str) -> bool:
        """Read a flag. The URL's query overrides [oslo_messaging_rabbit]."""
        value = self.url.query.get(option, self._rabbit[option])
        try:
            return bool(types.Boolean()(value))
        except ValueError:
            raise InvalidInput(
                f"{option} in {self.name}'s transport_url is no boolean"
            ) from None

    @property
    def durable(self) -> bool:
        return self.sets("amqp_durable_queues") or self.sets(
            "rabbit_quorum_queue"
        )


def same_broker(theirs: Peer, ours: Peer, remedy: str) -> Findings:
    for end in (theirs, ours):
        if not end.brokers:
            yield failure(f"{end.name}'s transport_url names no broker")
            return
    if theirs.virtual_host != ours.virtual_host:
        yield failure(
            f"{theirs.name} uses the virtual host {theirs.virtual_host!r} "
            f"and Bayplan {ours.virtual_host!r}: set {remedy}"
        )
    elif theirs.brokers.isdisjoint(ours.brokers):
        yield warning(
            f"{theirs.name} uses the broker at {min(theirs.brokers)} and "
            f"Bayplan {min(ours.brokers)}: unless they are one, set {remedy}"
        )


def same_exchange(theirs: Peer, ours: Peer) -> Findings:
    """The broker refuses an exchange that is declared in two ways."""
    if theirs.durable != ours.durable:
        durable, other = (theirs, ours) if theirs.durable else (ours, theirs)
        yield failure(
            f"{durable.name}'s queues are durable and {other.name}'s are "
            "not: give both the same amqp_durable_queues and "
            "rabbit_quorum_queue in [oslo_messaging_rabbit]"
        )
    yield from same_setting(theirs, ours, "amqp_auto_delete")


def same_setting(theirs: Peer, ours: Peer, option: str) -> Findings:
    if theirs.sets(option) != ours.sets(option):
        yield failure(
            f"{theirs.name} and Bayplan differ in [oslo_messaging_rabbit] "
            f"{option}: give both the same"
        )


def plugin_link(
    name: str, service: cfg.ConfigOpts, engine: cfg.ConfigOpts
) -> Findings:
    """Check that a plug-in's calls would reach this engine."""
    if service.bayplan.region != engine.region:
        yield failure(
            f"{name}'s [bayplan] region is {service.bayplan.region!r}, and "
            f"this engine serves {engine.region!r}"
        )
    theirs = Peer(name, service, service.bayplan.transport_url)
    ours = Peer("Bayplan", engine)
    yield from same_broker(theirs, ours, f"{name}'s [bayplan] transport_url")
    yield from same_exchange(theirs, ours)
