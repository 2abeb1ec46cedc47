"""The short form of tests/differential."""

import fixtures
import testtools

from tests.differential import trial
from tests.support import lab


class DifferentialTest(testtools.TestCase):
    def agree(self, configuration):
        self.useFixture(fixtures.FakeLogger())
        cloud = self.useFixture(lab.Lab())

        compared = list(trial.compare(cloud, configuration, count=12, seed=1))

        self.assertEqual([], [str(c) for c in compared if not c.agrees])
        self.assertEqual({True, False}, {c.nova is None for c in compared})

    def test_bayplan_and_stock_nova_agree(self):
        self.agree("stock")

    def test_they_agree_when_nova_heeds_aggregates(self):
        self.agree("aggregates")
