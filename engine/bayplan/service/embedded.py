"""The real engine in this process, on SQLite and an in-memory bus."""

import contextlib
import queue
import tempfile
import time
import uuid
from collections.abc import Mapping
from typing import Any, Self

import oslo_messaging
from kombu.connection import Connection
from oslo_policy import opts as policy_opts

from bayplan.client import EXCHANGE, Client, Event
from bayplan.conf import opts
from bayplan.executor.driver_api import Driver
from bayplan.messaging import transports
from bayplan.model.cloud import Cloud
from bayplan.model.errors import Unavailable
from bayplan.service.engine import Engine, utc_now
from bayplan.service.notifications import events
from bayplan.service.state.transaction import Clock
from bayplan.store.database import Database, register_options
from bayplan.tracker.source import Source
from bayplan.tracker.static import StaticSource
from bayplan.tracker.topology import TopologyRules
from bayplan.tracker.tracker import Tracker

_PATIENCE = 60.0


def snapshot_tracker(cloud: Cloud) -> Tracker:
    return Tracker(StaticSource(cloud), TopologyRules({}, None, None))


class Embedded:
    """A context manager, which reads no file and leaves none behind.

    `settings` are options by section, as bayplan.conf would give them. `live`
    is a cloud to read and change, in place of the snapshot.
    """

    def __init__(
        self,
        cloud: Cloud,
        settings: Mapping[str, Mapping[str, object]] | None = None,
        now: Clock = utc_now,
        live: tuple[Source, Driver] | None = None,
    ) -> None:
        self.context = transports.operator_context()
        self._cloud = cloud
        self._settings = settings or {}
        self._now = now
        self._live = live
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as undo:
            self._configure(undo.enter_context(tempfile.TemporaryDirectory()))
            conf = self.conf
            with contextlib.closing(Database(conf)) as database:
                database.sync()
            undo.callback(self._drop_queues)
            self._listen(undo)
            self._nova = transports.nova_transport(conf)
            undo.callback(self._nova.cleanup)
            self.transport = transports.rpc_transport(conf)
            undo.callback(self.transport.cleanup)
            self.client = Client(self.transport, conf.region, _PATIENCE)
            source, driver = self._live or (StaticSource(self._cloud), None)
            tracker = Tracker(source, TopologyRules({}, None, None))
            self.engine = Engine(conf, tracker, self._cloud, self._now, driver)
            self.engine.start()
            undo.callback(self.engine.stop)
            if not self.engine.synced.wait(_PATIENCE):
                raise Unavailable("the embedded engine did not become ready")
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._undo.close()

    def notify(
        self,
        event_type: str,
        payload: object,
        publisher_id: str = "nova-compute:demo",
        priority: str = "info",
    ) -> None:
        """Publish as Nova would, and wait until the tracker has heard."""
        before = self.engine.listener.handled
        notifier = oslo_messaging.Notifier(
            self._nova,
            publisher_id,
            driver="messagingv2",
            topics=self.conf.tracker.topics[:1],
        )
        getattr(notifier, priority)({}, event_type, payload)
        deadline = time.monotonic() + _PATIENCE
        while self.engine.listener.handled == before:
            if time.monotonic() > deadline:
                raise Unavailable("the notification did not arrive")
            time.sleep(0.002)

    def next_event(self, timeout: float = 5.0) -> Event | None:
        """Return what an ordinary listener on the bus receives next."""
        try:
            return self._events.get(timeout=timeout)
        except queue.Empty:
            return None

    def _configure(self, folder: str) -> None:
        conf = self.conf = opts.new_conf()
        register_options(conf)
        for section, policy_options in policy_opts.list_opts():
            conf.register_opts(policy_options, section)
        conf(
            [], default_config_files=[], default_config_dirs=[], use_env=False
        )
        # A process has only one in-memory bus, so names keep engines apart.
        name = f"embedded-{uuid.uuid4().hex[:8]}"
        oslo_messaging.TransportURL(conf)
        conf.set_override("transport_url", "kombu+memory:////")
        conf.set_override("control_exchange", conf.tracker.exchange)
        defaults: dict[str, Mapping[str, object]] = {
            "DEFAULT": {"region": name},
            "database": {
                "connection": f"sqlite:///{folder}/bayplan.sqlite",
                "sqlite_synchronous": False,
            },
            "tracker": {"topics": [f"{name}-nova"], "pool": ""},
            "oslo_policy": {
                "policy_file": f"{folder}/none",
                "policy_dirs": [],
            },
            "events": {"topics": [f"{name}-events"]},
        }
        for section, values in (*defaults.items(), *self._settings.items()):
            group = None if section == "DEFAULT" else section
            for option, value in values.items():
                conf.set_override(option, value, group)

    def _listen(self, undo: contextlib.ExitStack) -> None:
        transport = transports.event_transport(self.conf)
        undo.callback(transport.cleanup)
        targets = [
            oslo_messaging.Target(exchange=EXCHANGE, topic=topic)
            for topic in self.conf.events.topics[:1]
        ]
        listener = oslo_messaging.get_notification_listener(
            transport, targets, [_Collector(self._events)]
        )
        listener.start(override_pool_size=1)
        undo.callback(listener.wait)
        undo.callback(listener.stop)

    def _drop_queues(self) -> None:
        with Connection("memory://") as connection:
            for topic in self.conf.events.topics:
                connection.default_channel.queue_delete(f"{topic}.info")


class _Collector:
    def __init__(self, received: queue.SimpleQueue[Event]) -> None:
        self._received = received

    def info(
        self,
        context: Any,
        publisher_id: str,
        event_type: str,
        payload: dict[str, Any],
        metadata: dict[str, str],
    ) -> None:
        self._received.put(
            Event(
                sequence=payload[events.DATA]["sequence"],
                message_id=metadata["message_id"],
                event_type=event_type,
                publisher_id=publisher_id,
                timestamp=metadata["timestamp"],
                payload=payload,
            )
        )
