"""The short form: every fault once, and the broker's with quorum queues."""

import testtools

from tests.faults import checker, faults, report
from tests.faults.trial import RESULTS, Trial


class ShortTest(testtools.TestCase):
    def survive(self, trial):
        records = trial.run(RESULTS / trial.queues)
        summary, counts = report.text(records), report.counts(records)
        self.assertEqual([], checker.check(records), summary)
        # An idle cloud would break no promise either.
        self.assertGreater(counts["runs"]["completed"], 0, summary)
        struck = counts["faults"] + counts["faults left out"]
        self.assertEqual(set(trial.kinds), set(struck))

    def test_every_kind_of_fault(self):
        self.survive(Trial())

    def test_quorum_queues_lose_no_event(self):
        kinds = [
            f.name for f in faults.FAULTS.values() if f.target == "broker"
        ]
        # Builds are what take time, and holds make events too.
        stories = ("reserve_and_apply", *["reserve_and_release"] * 3)
        self.survive(
            Trial(
                count=len(kinds), queues="quorum", kinds=kinds, stories=stories
            )
        )
