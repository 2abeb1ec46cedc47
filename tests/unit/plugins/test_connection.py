"""The plug-ins' way to an engine that comes and goes."""

import threading
from unittest import mock

import fixtures
import testtools
from oslo_config import cfg

from bayplan.model.errors import Unavailable
from bayplan.plugins import connection
from tests.unit.service.story import eventually


class LinkTest(testtools.TestCase):
    def test_a_silent_engine_is_tried_until_it_answers_whatever_fails(self):
        self.useFixture(fixtures.FakeLogger())
        self.patch(connection, "_RETRY", 0.01)
        back = threading.Event()

        def get_status(context):
            if not back.is_set():
                back.set()
                raise RuntimeError("can't start new thread")
            return {"ready": True}

        way = connection.EngineConnection(cfg.ConfigOpts())
        self.patch(way, "_connected", lambda: mock.Mock(get_status=get_status))

        def answers():
            try:
                return way.call(lambda engine, context: True)
            except Unavailable:
                return False

        silence = mock.Mock(side_effect=Unavailable("silent"))
        self.assertRaises(Unavailable, way.call, silence)

        eventually(answers, 5)
