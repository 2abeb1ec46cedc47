"""A few mixed cases. `python -m tests.unit.planner.mixed` checks many."""

import testtools

from tests.unit.planner.mixed import cases, checks


class MixedCasesTest(testtools.TestCase):
    def test_plans_are_safe_refusals_true_and_fixes_work(self):
        seen = set()
        for seed in range(150):
            try:
                seen.add(checks.check(cases.of(seed)))
            except Exception as error:
                raise AssertionError(f"seed {seed}") from error

        for kind in ("update", "drain", "repair", "make-room"):
            self.assertLessEqual({(kind, "planned"), (kind, "refused")}, seen)
