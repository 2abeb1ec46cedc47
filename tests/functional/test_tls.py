"""TLS to a real RabbitMQ, which a proxy on loopback terminates."""

import subprocess
import urllib.parse

import fixtures
import oslo_messaging
import testtools
import yaml
from kombu.exceptions import OperationalError

from bayplan.conf import opts
from bayplan.messaging import transports
from bayplan.model.errors import InvalidInput, Unavailable
from tests.functional.engine_process import EngineProcess
from tests.support import services, tls
from tests.unit.service import story

WRONG_CA = "unable to get local issuer certificate"
WRONG_NAME = "certificate is not valid for '127.0.0.1'"


class BrokerTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.log = self.useFixture(fixtures.FakeLogger())
        self.rabbit = self.useFixture(services.RabbitMQ())
        self.folder = self.useFixture(fixtures.TempDir())
        self.ca = self.useFixture(tls.Authority())
        self.door = self.broker("127.0.0.1")

    def broker(self, host):
        url, context = self.rabbit.amqp_url, self.ca.context(host)
        return self.useFixture(tls.Terminator(url, context, host))

    def url(self, *doors):
        real = urllib.parse.urlsplit(self.rabbit.transport_url)
        account = real.netloc.rpartition("@")[0]
        hosts = ",".join(f"{account}@{door.address}" for door in doors)
        return real._replace(netloc=hosts).geturl()

    def transport(self, *lines, doors=()):
        with open(path := self.folder.join("bayplan.conf"), "w") as file:
            settings = "ssl = true", "kombu_reconnect_delay = 0", *lines
            print("[oslo_messaging_rabbit]", *settings, sep="\n", file=file)
        url = self.url(*doors or [self.door])
        transport = transports.rpc_transport(opts.load([path]), url)
        self.addCleanup(transports.within, 1, transport.cleanup)
        return transport

    def refusal(self, *lines):
        return str(self.assertRaises(Unavailable, self.transport, *lines))

    def cast(self, transport, retry=0):
        target = oslo_messaging.Target(topic="nobody")
        client = oslo_messaging.get_rpc_client(transport, target, retry=retry)
        client.cast({}, "listen")

    def trust_systemwide(self):
        variable = fixtures.EnvironmentVariable("SSL_CERT_FILE", self.ca.path)
        self.useFixture(variable)

    def test_the_engine_and_the_command_talk_through_it(self):
        with open(cloud := self.folder.join("cloud.yaml"), "w") as file:
            yaml.safe_dump(story.cloud_doc(), file)
        engine = EngineProcess(
            DEFAULT={
                "transport_url": self.url(self.door),
                "snapshot_file": cloud,
            },
            database={"connection": f"sqlite:///{self.folder.join('db')}"},
            oslo_messaging_rabbit={"ssl": True, "ssl_ca_file": self.ca.path},
        )
        self.useFixture(engine).start()
        program, *config = engine.command("bayplan")

        def hosts():
            command = [program, "host", "list", *config]
            return subprocess.run(command, capture_output=True, text=True)

        self.assertIn("node0", hosts().stdout)
        self.door.context = self.ca.context("192.0.2.1")
        self.assertIn(WRONG_NAME, hosts().stderr)

    def test_the_system_is_trusted_unless_a_ca_is_named(self):
        self.assertIn(WRONG_CA, self.refusal())
        self.trust_systemwide()
        self.cast(self.transport())
        other = self.useFixture(tls.Authority())
        self.assertIn(WRONG_CA, self.refusal(f"ssl_ca_file = {other.path}"))

    def test_every_connection_checks_the_name_not_only_the_first(self):
        self.trust_systemwide()
        transport = self.transport()
        self.door.context = self.ca.context("192.0.2.1")
        self.assertIn(WRONG_NAME, self.refusal())
        error = self.assertRaises(OperationalError, self.cast, transport)
        self.assertIn(WRONG_NAME, str(error))

    def test_each_broker_of_a_cluster_may_have_its_own_name(self):
        doors = [self.door, self.broker("127.0.0.2")]
        transport = self.transport(
            f"ssl_ca_file = {self.ca.path}", doors=doors
        )
        self.cast(transport)
        # oslo.messaging has shuffled them, and is using the first.
        used = transport._driver._url.hosts[0].hostname
        next(door for door in doors if used in door.address).close()
        story.eventually(
            lambda: self.cast(transport, 3) or "Reconnected" in self.log.output
        )
        self.assertNotIn("certificate", self.log.output)

    def test_the_check_can_be_turned_off(self):
        self.door.context = self.ca.context("192.0.2.1")
        self.cast(self.transport("[security]", "verify_broker = false"))

    def test_a_file_that_is_absent_is_named(self):
        error = self.assertRaises(
            InvalidInput, self.transport, "ssl_ca_file = absent.pem"
        )
        self.assertIn("ssl_ca_file: cannot read absent.pem", str(error))
