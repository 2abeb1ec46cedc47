"""Secrets that are in no file: in the environment, or at a URL."""

import http.server
import threading

import fixtures
import testtools

from tests.functional.engine_process import EngineProcess, write_conf
from tests.support import fake_cloud, services, tls


class SourceTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        rabbit = self.useFixture(services.RabbitMQ())
        self.database = self.useFixture(services.MariaDB())
        self.cloud = self.useFixture(fake_cloud.FakeCloud())
        self.cloud.furnish()
        self.nova = self.cloud.credentials()
        self.secrets = {
            "DEFAULT": {"transport_url": rabbit.transport_url},
            "database": {"connection": self.database.url},
            "nova": {"password": self.nova.pop("password")},
        }

    def assert_all_commands_work(self, **sections):
        engine = self.useFixture(EngineProcess(nova=self.nova, **sections))
        # Only in this database has bayplan-manage made the table.
        self.database._execute(f"SELECT * FROM {self.database.name}.regions")
        engine.start()
        self.assertIn("node", engine.run("bayplan", "host", "list").stdout)
        self.cloud.tokens.clear()
        status = engine.run("bayplan-status", "upgrade", "check").stdout
        self.assertRegex(status, r"Database schema\W+Result: Success")
        self.assertNotEqual(set(), self.cloud.tokens)

    def test_from_the_environment(self):
        for section, options in self.secrets.items():
            for name, value in options.items():
                variable = f"OS_{section}__{name}".upper()
                self.useFixture(fixtures.EnvironmentVariable(variable, value))
        self.assert_all_commands_work()

    def test_from_a_remote_file(self):
        folder = self.useFixture(fixtures.TempDir())
        write_conf(folder.join("secrets.conf"), **self.secrets)

        class Handler(http.server.SimpleHTTPRequestHandler):
            def __init__(self, *args):
                super().__init__(*args, directory=folder.path)

            def log_message(self, *_):
                pass

        server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        ca = self.useFixture(tls.Authority())
        url = f"http://127.0.0.1:{server.server_port}"
        door = self.useFixture(tls.Terminator(url, ca.context("127.0.0.1")))
        self.assert_all_commands_work(
            DEFAULT={"config_source": "vault"},
            vault={
                "driver": "remote_file",
                "uri": f"https://{door.address}/secrets.conf",
                "ca_path": ca.path,
            },
        )
