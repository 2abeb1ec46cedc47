"""A tracker that reads a fake cloud over HTTP."""

import logging

import fixtures
import testtools

from bayplan.openstack import connection, reader
from bayplan.tracker.topology import TopologyRules
from bayplan.tracker.tracker import Tracker
from tests.support import fake_cloud


class SourceTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.log = self.useFixture(fixtures.FakeLogger(level=logging.DEBUG))
        self.cloud = self.useFixture(fake_cloud.FakeCloud())
        self.connect(nova=self.cloud.credentials())

    def connect(self, **sections):
        conf = fake_cloud.configuration(self, **sections)
        self.link = link = connection.connect(conf)
        self.addCleanup(link.session.session.close)
        self.source = reader.OpenStackSource(link)
        self.tracker = Tracker(self.source, TopologyRules())

    def sync(self):
        self.cloud.requests.clear()
        self.tracker.sync()
        return self.tracker.snapshot()
