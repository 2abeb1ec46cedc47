"""The bayplan.conf that the lab writes is all that an engine needs."""

import configparser
import subprocess
import uuid

import kombu
import testtools

from tests import support
from tests.functional.engine_process import EngineProcess
from tests.support import lab


class NewcomerTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.lab = self.useFixture(lab.Lab())
        self.conf = configparser.RawConfigParser(default_section=None)
        if not self.conf.read(self.lab.bayplan_conf):
            raise support.unavailable("the lab has no bayplan.conf yet")
        # In the lab's own region it would depose an engine run by hand.
        region = self.conf["DEFAULT"]["region"] = uuid.uuid4().hex
        self.addCleanup(self.delete_queue, f"bayplan.{region}")
        self.addCleanup(self.delete_queue, f"bayplan-tracker.{region}")

    def delete_queue(self, name):
        with kombu.Connection(self.lab.amqp_url) as connection:
            connection.default_channel.queue_delete(name)

    def test_the_engine_lists_the_labs_hosts(self):
        sections = {name: self.conf[name] for name in self.conf.sections()}
        engine = self.useFixture(EngineProcess(**sections))
        engine.forked = False
        engine.start()

        listing = subprocess.check_output(
            engine.command("bayplan", "host", "list"), text=True
        )

        computes = list(self.lab.admin.compute.services(binary="nova-compute"))
        self.assertTrue(computes)
        for compute in computes:
            self.assertIn(compute.host, listing)
