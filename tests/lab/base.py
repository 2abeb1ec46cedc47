"""A real bayplan-engine of each test's own, beside the lab's Nova."""

import socket
import uuid

import fixtures
import kombu
import oslo_messaging
import sqlalchemy as sa
import testtools

from tests.functional.engine_process import Bus, EngineProcess
from tests.support import forking, lab

OPERATOR = {"roles": ["admin"]}


def delete_queues(lab, region):
    with kombu.Connection(lab.amqp_url) as connection:
        for name in (
            f"bayplan-tracker.{region}",
            f"bayplan.{region}",
            f"bayplan.{region}.{socket.gethostname()}",
            f"{region}-events.info",
        ):
            connection.default_channel.queue_delete(name)


class LabEngineTest(testtools.TestCase):
    # By default, each test has its own.
    region = None
    automation = ()
    cloud = lab.Lab

    def setUp(self):
        super().setUp()
        self.useFixture(fixtures.FakeLogger())
        self.lab = self.useFixture(self.cloud())
        self.nova = self.lab.admin.compute
        self.region = self.region or f"test-{uuid.uuid4().hex[:8]}"
        self.addCleanup(delete_queues, self.lab, self.region)
        self.folder = folder = self.useFixture(fixtures.TempDir()).path
        self.engine = self.useFixture(EngineProcess(**self.sections()))
        self.files = f"{folder}/shop.json", f"{folder}/cloud.yaml"
        self.bus = self.useFixture(Bus(self.lab.transport_url))
        self.events = self.bus.listen("bayplan", f"{self.region}-events")
        self.engine.start()

    def sections(self):
        """Of the engine's configuration."""
        return {
            "DEFAULT": {
                "transport_url": self.lab.transport_url,
                "region": self.region,
            },
            "database": {"connection": self.database()},
            "nova": self.lab.credentials(),
            "tracker": {"sync_interval": 86_400},
            "executor": {"probe_networks": "127.0.0.0/8"},
            "aggregates": {"mirror": True},
            "automation": dict(self.automation),
            "events": {"topics": f"{self.region}-events"},
        }

    def call(self, method, context=OPERATOR, **arguments):
        """With oslo.messaging alone."""
        target = oslo_messaging.Target(
            exchange="bayplan", topic=f"bayplan.{self.region}", version="1.0"
        )
        rpc = oslo_messaging.get_rpc_client(self.bus.calls, target, timeout=60)
        return rpc.call(context, method, **arguments)

    def heard(self, wanted, action=None):
        while True:
            event_type, payload, _ = self.events.get(timeout=60)
            data = payload["bayplan_object.data"]
            if event_type == wanted and (
                not action or data["step"]["action"] == action
            ):
                return data

    def bayplan(self, *words):
        return forking.run("bayplan", *words)

    def database(self):
        url, name = (
            sa.make_url(self.lab.database_url),
            self.region.replace("-", "_"),
        )
        server = sa.create_engine(url, poolclass=sa.NullPool)

        def execute(statement):
            with server.begin() as connection:
                connection.exec_driver_sql(statement)

        execute(f"CREATE DATABASE {name}")
        self.addCleanup(execute, f"DROP DATABASE {name}")
        return url.set(database=name).render_as_string(hide_password=False)
