"""The planner's cells, pins, pages and devices, beside Nova's own code."""

import testtools

from tests.differential.hardware import cases, comparison
from tests.support.lab import Lab


class FitTest(testtools.TestCase):
    def test_each_boot_gets_the_verdict_and_the_cells_that_nova_gives(self):
        python = self.useFixture(Lab()).bin / "python"

        judged = comparison.judged(cases.cases(seed=1, count=150), python)

        results = {b["nova"]["result"] for c in judged for b in c["boots"]}
        self.assertLessEqual(
            {"built", "invalid", "placement", "pci", "numa"}, results
        )
        self.assertEqual(
            [], [each for c in judged for each in comparison.differences(c)]
        )
