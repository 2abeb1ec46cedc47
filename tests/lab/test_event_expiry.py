"""Events that nobody reads do not fill the broker."""

import kombu

from tests.functional.engine_process import write_conf
from tests.lab.base import LabEngineTest
from tests.unit.service.story import eventually, manifest


class EventExpiryTest(LabEngineTest):
    def restart(self, **events):
        self.engine.terminate()
        sections = self.engine.sections | {"events": events}
        write_conf(self.engine.config, **sections)
        self.engine.start()

    def announce(self, name):
        self.call(
            "reserve", manifest=manifest(name), project="alpha", key=name
        )
        eventually(lambda: not self.call("get_status")["unsent_events"])

    def test_they_are_kept_for_a_day_and_then_only_in_the_database(self):
        topic = f"{self.region}-unread"
        connection = kombu.Connection(self.lab.amqp_url)
        self.addCleanup(connection.release)
        queue = kombu.Queue(f"{topic}.info")(connection.default_channel)
        self.addCleanup(queue.delete)

        self.restart(topics=topic)
        self.announce("first")
        kept = queue.get(no_ack=True).properties.get("expiration")
        self.assertEqual(str(24 * 3600 * 1000), kept)

        queue.purge()
        self.restart(topics=topic, ttl=1)
        self.announce("second")
        eventually(lambda: not queue.queue_declare(passive=True).message_count)
        self.assertEqual(4, len(self.call("list_events")["items"]))
