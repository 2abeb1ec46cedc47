"""Two engines, their own broker and database, and the lab behind gateways."""

import threading

import fixtures
import oslo_messaging
from oslo_config import cfg

from bayplan.client import Client
from tests.faults import waiting
from tests.faults.engines import Engine
from tests.faults.proxies import Gateway
from tests.faults.relay import Relay
from tests.faults.stores import Stores
from tests.faults.witness import Witness

OPERATOR = {"roles": ["admin"]}
QUEUES = ("classic", "quorum")
# In seconds. Short, so that a fault can outlast it.
RETRY_TIME = 5
_APIS = {
    "nova": "compute",
    "placement": "placement",
    "neutron": "network",
    "cinder": "block-storage",
}
_EVENTS = oslo_messaging.Target("bayplan", "bayplan_notifications")


class Rig(fixtures.Fixture):
    """`step_started` is set when a step that changes the cloud starts."""

    def __init__(self, lab, folder, history, queues, patience, bug=None):
        self.lab, self.history, self.patience = lab, history, patience
        self._folder, self._bug = folder, bug
        self._quorum = queues == "quorum"
        self.step_started = threading.Event()
        self.last_heard = 0

    def _setUp(self):
        self.stores = self.useFixture(Stores(self._folder, self.lab))
        self.witness = self.useFixture(
            Witness(self.lab.database_url, self.history)
        )
        self.addCleanup(self._sweep)
        self.apis = {
            name: self.useFixture(Gateway(self.lab.admin.endpoint_for(kind)))
            for name, kind in _APIS.items()
        }
        self.relay = self.useFixture(
            Relay(self.lab.amqp_url, self.stores.amqp_url, self._quorum)
        )
        self._connect()
        self.engines = [
            self.useFixture(
                Engine(
                    self._folder / name,
                    self.stores,
                    self._sections(),
                    self.history,
                    self._bug,
                )
            )
            for name in ("engine-a", "engine-b")
        ]
        self.engines[0].make_tables()
        for engine in self.engines:
            engine.start()
        self.await_service()

    @property
    def leader(self):
        return max(self.engines, key=lambda engine: engine.epoch)

    def client(self, timeout):
        return Client(self._calls, timeout=timeout)

    def await_service(self):
        client = self.client(timeout=2)
        waiting.until(
            "an engine to serve",
            lambda: client.get_status(OPERATOR)["ready"],
            self.patience,
        )

    def await_standby(self):
        waiting.until(
            "both engines to start",
            lambda: all(engine.is_up for engine in self.engines),
            self.patience,
        )

    def info(self, context, publisher, event_type, payload, metadata):
        data = payload["bayplan_object.data"]
        sequence = data["sequence"]
        self.history.add(
            "heard", sequence=sequence, message_id=metadata["message_id"]
        )
        self.last_heard = max(self.last_heard, sequence)
        if event_type == "bayplan.step.started" and (
            data["step"]["action"] not in ("drain", "check")
        ):
            self.step_started.set()

    def _rabbit_options(self):
        names = "rabbit_quorum_queue", "rabbit_transient_quorum_queue"
        return dict.fromkeys(names, self._quorum)

    def _sections(self):
        sections = {
            name: {"endpoint_override": gateway.url}
            for name, gateway in self.apis.items()
        }
        sections["nova"] |= self.lab.credentials()
        return sections | {
            "oslo_messaging_rabbit": self._rabbit_options(),
            # What a classic queue loses is made good by a sync alone.
            "tracker": {"sync_interval": 30},
            "executor": {
                "retry_time": RETRY_TIME,
                # No server has such an address, so a probe fails unsent.
                "probe_networks": "127.0.0.0/8",
            },
        }

    def _connect(self):
        conf, url = cfg.ConfigOpts(), self.stores.transport_url
        url += "?" + "&".join(
            f"{name}={value}" for name, value in self._rabbit_options().items()
        )
        self._calls = oslo_messaging.get_rpc_transport(conf, url)
        self.addCleanup(self._calls.cleanup)
        events = oslo_messaging.get_notification_transport(conf, url)
        self.addCleanup(events.cleanup)
        listener = oslo_messaging.get_notification_listener(
            events, [_EVENTS], [self]
        )
        listener.start(override_pool_size=1)
        self.addCleanup(listener.wait)
        self.addCleanup(listener.stop)

    def _sweep(self):
        """Leave the lab as it was found, whatever has leaked."""
        admin = self.lab.admin
        for kind, delete in (
            ("servers", admin.compute.delete_server),
            ("ports", admin.network.delete_port),
            ("volumes", admin.block_storage.delete_volume),
        ):

            def left(kind=kind):
                return self.witness.look()[kind].keys() - set(
                    self.witness.first[kind]
                )

            for uuid in left():
                delete(uuid)
            waiting.until(f"{kind} to go", lambda: not left(), self.patience)
