"""The fixtures keep tests that share a server out of each other's way."""

import kombu
import sqlalchemy
import testtools

from tests.support import services


class IsolationTest(testtools.TestCase):
    def test_a_message_stays_in_its_own_virtual_host(self):
        ours = self.useFixture(services.RabbitMQ())
        theirs = self.useFixture(services.RabbitMQ())

        with (
            kombu.Connection(ours.amqp_url) as here,
            kombu.Connection(theirs.amqp_url) as there,
        ):
            here.SimpleQueue("mail").put("hello")

            self.assertEqual(0, there.SimpleQueue("mail").qsize())
            message = here.SimpleQueue("mail", no_ack=True).get(timeout=30)
            self.assertEqual("hello", message.payload)

    def test_a_database_ends_with_its_fixture(self):
        engine = sqlalchemy.create_engine(
            self.useFixture(services.MariaDB()).url,
            poolclass=sqlalchemy.NullPool,
        )

        def databases():
            return sqlalchemy.inspect(engine).get_schema_names()

        with services.MariaDB() as other:
            self.assertIn(other.name, databases())
        self.assertNotIn(other.name, databases())
