"""The in-memory bus of the embedded engine."""

import threading
import uuid

import fixtures
import kombu
import testtools

from bayplan.messaging import in_memory
from tests.unit.service import story


class MemoryBusTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.looks, self.looked = [], threading.Event()
        get = in_memory.Channel._get

        def counted(channel, queue, timeout=None):
            self.looks.append(queue)
            self.looked.set()
            return get(channel, queue, timeout)

        self.useFixture(
            fixtures.MockPatchObject(in_memory.Channel, "_get", counted)
        )

    def consumer(self, received):
        in_memory.install()
        connection = kombu.Connection("memory://")
        self.addCleanup(connection.release)
        # As oslo.messaging does.
        connection.transport.polling_interval = 0.0
        self.queue = kombu.Queue(uuid.uuid4().hex)
        connection.Consumer(
            self.queue, on_message=received.append, no_ack=True
        ).consume()
        return connection

    def test_an_idle_consumer_looks_once_and_sleeps(self):
        connection = self.consumer([])
        self.assertRaises(TimeoutError, connection.drain_events, timeout=0.05)
        self.assertEqual(1, self.looks.count(self.queue.name))

    def test_a_message_wakes_it(self):
        received = []
        connection = self.consumer(received)
        waiter = threading.Thread(target=connection.drain_events, daemon=True)
        waiter.start()
        self.looked.wait()
        with kombu.Connection("memory://") as other:
            other.Producer().publish("hello", self.queue.name)
        story.eventually(lambda: received)
        self.assertEqual(["hello"], [got.payload for got in received])


class EmbeddedTest(story.EngineTest):
    def test_the_embedded_engine_runs_on_it(self):
        self.start()
        with kombu.Connection("memory://") as connection:
            self.assertIsInstance(connection.transport, in_memory.Transport)
