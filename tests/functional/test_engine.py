"""bayplan-engine over a snapshot, on real RabbitMQ and MariaDB."""

import collections
import json
import pathlib
import signal
import subprocess
import sys
import urllib.parse
import uuid

import fixtures
import kombu
import oslo_messaging
import sqlalchemy as sa
import testtools

from bayplan.client import Client
from bayplan.model import errors
from bayplan.service.notifications.events import DATA
from tests.functional.engine_process import (
    Bus,
    EngineProcess,
    Proxy,
    write_conf,
)
from tests.support import paths, services
from tests.unit.service import story
from tests.unit.service.story import (
    ADMIN,
    cloud_doc,
    eventually,
    hosts_of,
    manifest,
)


class EngineTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.rabbit = self.useFixture(services.RabbitMQ())
        self.mariadb = self.useFixture(services.MariaDB())
        self.useFixture(fixtures.FakeLogger())
        self.bus = self.useFixture(Bus(self.rabbit.transport_url, "nova"))
        self.client = self.bus.client()

    def prepare(self, doc=None, transport_url=None, **sections):
        path = pathlib.Path(self.useFixture(fixtures.TempDir()).path, "cloud")
        path.write_text(json.dumps(doc or cloud_doc()))
        sections.setdefault("database", {"connection": self.mariadb.url})
        default = {
            "transport_url": transport_url or self.rabbit.transport_url,
            "snapshot_file": path,
        }
        return self.useFixture(EngineProcess(DEFAULT=default, **sections))

    def start(self, doc=None, **sections):
        self.engine = self.prepare(doc, **sections)
        self.engine.start()

    def reserve(self, doc=None, key=None):
        key = key or uuid.uuid4().hex
        return self.client.reserve(
            ADMIN, doc or manifest(), key=key, project="alpha"
        )

    def listen(self):
        return self.bus.listen("bayplan", "bayplan_notifications")

    def sequence(self, received, until):
        """The numbers of the events in order of arrival, less repeats."""
        numbers = {}
        while until not in numbers.values():
            _, payload, metadata = received.get(timeout=60)
            numbers[metadata["message_id"]] = payload[DATA]["sequence"]
        return list(numbers.values())

    def sql(self, statement):
        engine = sa.create_engine(self.mariadb.url, poolclass=sa.NullPool)
        with engine.begin() as connection:
            result = connection.exec_driver_sql(statement)
            return result.scalar() if result.returns_rows else None

    def is_committing(self):
        return self.sql(
            "SELECT COUNT(*) FROM information_schema.processlist "
            "WHERE db = DATABASE() AND state = 'User sleep'"
        )


class CrowdTest(EngineTest):
    def grant_twenty_of_fifty(self, **wish):
        received = self.listen()
        answers = story.at_once(
            50, lambda n: self.reserve(manifest(f"d{n}", **wish))
        )
        outcomes = collections.Counter(a["outcome"] for a in answers)
        self.assertEqual({"planned": 20, "refused": 30}, outcomes)
        self.assertEqual(20, len(list(self.client.list_holds(ADMIN))))
        self.assertEqual(list(range(1, 71)), self.sequence(received, 70))
        return collections.Counter(h for a in answers for h in hosts_of(a))

    def test_room_for_twenty(self):
        self.start(cloud_doc(hosts=10, room=6))
        load = self.grant_twenty_of_fifty(count=3)
        self.assertEqual([6] * 10, list(load.values()))

    def test_twenty_hosts_that_each_wants_for_itself(self):
        self.start(cloud_doc(hosts=20, room=8))
        load = self.grant_twenty_of_fifty(rule="exclusive")
        self.assertEqual([1] * 20, list(load.values()))

    def test_twenty_hosts_and_one_nova_anti_affinity_group(self):
        group = {
            "name": "apart",
            "project": "alpha",
            "policy": "anti-affinity",
        }
        self.start(cloud_doc(hosts=20, room=8, server_groups=[group]))
        load = self.grant_twenty_of_fifty(server_group="apart")
        self.assertEqual([1] * 20, list(load.values()))


class FaultTest(EngineTest):
    def test_a_killed_engine_loses_no_hold_key_or_event(self):
        proxy = self.useFixture(Proxy(self.rabbit.transport_url))
        self.start(oslo_messaging_notifications={"transport_url": proxy.url})
        received = self.listen()
        proxy.cut()
        first = self.reserve(manifest(count=8), key="once")
        self.engine.kill()
        self.assertTrue(received.empty())
        proxy.restore()
        self.engine.start()
        self.assertEqual(first, self.reserve(manifest(count=8), key="once"))
        self.assertEqual("refused", self.reserve(manifest("more"))["outcome"])
        self.assertEqual([1, 2, 3], self.sequence(received, 3))
        self.assertEqual(0, self.engine.terminate())

    def test_events_wait_out_a_broker_outage(self):
        proxy = self.useFixture(Proxy(self.rabbit.transport_url))
        self.start(oslo_messaging_notifications={"transport_url": proxy.url})
        received = self.listen()
        self.reserve(manifest("before"))
        eventually(lambda: self.sql("SELECT sent FROM regions") == 2)
        proxy.cut()
        for name in "during", "still":
            self.reserve(manifest(name))
        self.engine.wait_for("the broker took no event")
        self.assertEqual(4, self.client.get_status(ADMIN)["unsent_events"])
        self.assertEqual(2, self.sql("SELECT sent FROM regions"))
        proxy.restore()
        self.assertEqual([1, 2, 3, 4, 5, 6], self.sequence(received, 6))
        eventually(lambda: self.sql("SELECT sent FROM regions") == 6)

    def test_engine_and_client_outlive_the_loss_of_the_broker(self):
        proxy = self.useFixture(Proxy(self.rabbit.transport_url))
        self.start(transport_url=proxy.url)
        remote = self.useFixture(Bus(proxy.url)).calls
        impatient = Client(remote, timeout=1)
        proxy.cut()
        for _ in range(2):
            self.assertRaises(errors.Unavailable, impatient.get_status, ADMIN)
        proxy.restore()

        def answered():
            try:
                return impatient.get_status(ADMIN)["ready"]
            except errors.Unavailable:
                return False

        eventually(answered)

    def test_a_failed_transaction_leaves_no_plan_hold_or_event(self):
        self.start()
        self.sql(
            "CREATE TRIGGER full BEFORE INSERT ON events FOR EACH ROW "
            "IF NEW.sequence = 2 THEN SIGNAL SQLSTATE '45000'; END IF"
        )
        wish = manifest(count=8)
        self.assertRaises(errors.Unavailable, self.reserve, wish, "once")
        for table in "plans", "holds", "receipts", "events":
            self.assertEqual(0, self.sql(f"SELECT COUNT(*) FROM {table}"))
        self.sql("DROP TRIGGER full")
        self.assertEqual("planned", self.reserve(wish, "once")["outcome"])
        self.assertEqual([1, 2], self.sequence(self.listen(), 2))

    def test_it_carries_on_when_the_database_is_back(self):
        proxy = self.useFixture(Proxy(self.mariadb.url))
        self.start(database={"connection": proxy.url})
        proxy.cut()
        self.assertRaises(errors.Unavailable, self.reserve, key="once")
        plan = self.client.plan(ADMIN, manifest())
        self.assertEqual("planned", plan["outcome"])
        proxy.restore()
        self.assertEqual("planned", self.reserve(key="once")["outcome"])

    def test_a_wrong_password_is_told_and_deposes_nobody(self):
        url = urllib.parse.urlsplit(self.rabbit.transport_url)
        wrong = self.rabbit.transport_url.replace(url.password, "hunter2", 1)
        done = self.fail_to_start(transport_url=wrong)
        self.assertEqual(1, done.returncode)
        self.assertRegex(done.stderr, "cannot use the broker at .*REFUSED")
        self.assertNotIn("hunter2", done.stdout + done.stderr)

    def test_queues_unlike_novas_are_told_and_depose_nobody(self):
        with kombu.Connection(self.rabbit.amqp_url) as connection:
            nova = kombu.Exchange("nova", "topic", durable=True)
            nova.declare(channel=connection.channel())
        done = self.fail_to_start()
        self.assertEqual(2, done.returncode)
        self.assertRegex(done.stderr, "'durable'.*amqp_durable_queues")
        self.start(oslo_messaging_rabbit={"amqp_durable_queues": True})

    def test_a_sighup_with_a_broken_file_stops_and_shows_nothing(self):
        self.start()
        with self.engine.config.open("a") as config:
            config.write("password hunter2\n")
        self.engine.process.send_signal(signal.SIGHUP)
        eventually(lambda: "Keeping the opt" in self.engine.log.read_text())
        self.assertEqual("planned", self.reserve()["outcome"])
        self.assertNotIn("hunter2", self.engine.log.read_text())

        wrong = {"limits": {"max_call_size": "16M"}}
        write_conf(self.engine.config, **self.engine.sections, **wrong)
        self.engine.process.send_signal(signal.SIGHUP)
        self.engine.wait_for("Keeping the opt", times=2)
        self.assertIn(f"from '{self.engine.config}' is", self.engine.said())
        self.assertEqual("planned", self.reserve(manifest("more"))["outcome"])

    def fail_to_start(self, **settings):
        done = self.prepare(**settings).run("bayplan-engine")
        self.assertNotIn("Traceback", done.stdout + done.stderr)
        self.assertEqual(0, self.sql("SELECT COUNT(*) FROM regions"))
        return done


class NovaTest(EngineTest):
    def notifier(self, topic="versioned_notifications"):
        return oslo_messaging.Notifier(
            self.bus.notifications,
            "nova-compute:node0",
            driver="messagingv2",
            topics=[topic],
        )

    def servers(self):
        return self.client.get_host(ADMIN, "node0")["servers"]

    def counts(self):
        return self.client.get_status(ADMIN)["tracker"]["notifications"]

    def test_another_consumer_still_gets_every_message(self):
        theirs = self.bus.listen("nova", "versioned_notifications")
        self.start(tracker={"prefetch": 5})
        sent = [story.instance("node0") for _ in range(40)]
        for payload in sent:
            self.notifier().info({}, "instance.create.end", payload)
        self.assertEqual(sent, [theirs.get(timeout=60)[1] for _ in sent])
        eventually(lambda: self.servers() == 40)
        queue = f"/queues/{self.rabbit.name}/bayplan-tracker.RegionOne"
        (consumer, *_) = eventually(
            lambda: self.rabbit.api("GET", queue).get("consumer_details")
        )
        self.assertEqual(5, consumer["prefetch_count"])

    def test_errors_and_legacy_notifications_are_heard(self):
        self.start()
        self.notifier().error(
            {}, "instance.create.error", story.instance(None)
        )
        self.notifier("notifications").info(
            {}, "compute.instance.create.end", {"instance_id": "x"}
        )
        eventually(lambda: self.counts()["applied"] == 2)

    def test_poison_is_counted_and_the_next_message_is_handled(self):
        self.start(tracker={"prefetch": 2})
        envelope = {"oslo.version": "2.0"}
        malformed = {"priority": "INFO", "event_type": "instance.update"}
        poison = [
            b"\xff\xfe",
            b"{",
            b"[1]",
            b"null",
            json.dumps(envelope | {"oslo.message": "{"}),
            json.dumps({"oslo.version": "9.0", "oslo.message": "{}"}),
            json.dumps({"priority": 7}),
            json.dumps({"method": "plan", "args": 7}),
            json.dumps(malformed | {"payload": "?"}),
        ]
        routes = (
            ("nova", "versioned_notifications.info"),
            ("bayplan", "bayplan.RegionOne"),
        )
        with kombu.Connection(self.rabbit.amqp_url) as connection:
            for exchange, routing_key in routes:
                for body in poison:
                    connection.Producer().publish(
                        body,
                        routing_key,
                        exchange=exchange,
                        content_type="application/json",
                        content_encoding="utf-8",
                    )
        self.notifier().info(
            {}, "instance.create.end", story.instance("node0")
        )
        eventually(lambda: self.servers() == 1)
        self.assertEqual(len(poison), self.counts()["malformed"])


class ExampleTest(EngineTest):
    def test_the_caller_and_the_listener_of_the_docs_work(self):
        self.start()
        folder, url = (
            paths.ROOT / "doc/source/reference/samples",
            self.rabbit.transport_url,
        )
        called = subprocess.check_output(
            [sys.executable, folder / "caller.py", url, "alpha"],
            text=True,
            timeout=120,
        )
        self.assertRegex(called, r"(shop/db-\d goes to node\d\n){2}released\n")
        listener = subprocess.Popen(
            [sys.executable, folder / "listener.py", url],
            stdout=subprocess.PIPE,
            text=True,
        )
        self.useFixture(fixtures.Timeout(120, gentle=True))
        with listener:
            try:
                line = listener.stdout.readline()
            finally:
                listener.kill()
        self.assertEqual("RegionOne 1 bayplan.plan.decided shop\n", line)
