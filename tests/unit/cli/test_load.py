"""Measured load, as the commands get it from an engine."""

import json

from bayplan.model.errors import Unavailable
from bayplan.model.load import LoadPolicy, MeasuredLoad
from bayplan.service.maintenance.load import LoadReader
from tests.unit.cli.test_run_actions import CommandCase


class SnapshotTest(CommandCase):
    def test_it_has_the_load_or_else_says_why_not(self):
        def fail(_):
            raise Unavailable("Prometheus is away")

        self.assertNotIn("load", json.loads(self.bayplan("snapshot")))
        self.patch(LoadReader, "configured", True)
        load = MeasuredLoad(policy=LoadPolicy(window=60))
        self.patch(LoadReader, "read", lambda _: load)
        saved = json.loads(self.bayplan("snapshot"))
        self.patch(LoadReader, "read", fail)

        said = self.bayplan("snapshot", f"{self.folder}/cloud.json")

        self.assertEqual(60, saved["load"]["window"])
        self.assertIn("has no load: Prometheus is away", said)
