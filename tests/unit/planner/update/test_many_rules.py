"""Updates of many groups, and the time that verifying them may take."""

from unittest import mock

from bayplan.planner import planning, verify
from bayplan.planner.budget import Budget
from tests.unit import builders as b
from tests.unit.planner.update.story import UpdateCase, app


class GatheringTest(UpdateCase):
    def test_groups_gather_in_the_racks_that_have_room_for_them(self):
        # Each of 20 pairs has one server in the first rack, which is full.
        groups = {f"g{n}": b.group(2) for n in range(20)}
        hosts = b.racks(21, vcpus=2) | {"r1-h1": b.host(20, rack="r1")}
        servers = [
            b.server(f"app/g{n}-{number}", f"r{rack}-h1")
            for n in range(20)
            for number, rack in enumerate((1, n + 2))
        ]
        self.given(b.manifest(**groups), *servers, hosts=hosts)
        rules = (b.rule("affinity", name, level="rack") for name in groups)

        steps = self.told(b.manifest(*rules, **groups))

        self.assertCountEqual([f"migrate g{n}-0" for n in range(20)], steps)


class VerifyingInTimeTest(UpdateCase):
    def plan_with_verifier_starting_at(self, seconds):
        self.given(app(0), hosts=b.hosts(*[8] * 200))
        cloud, wanted = b.read(self.snapshot, app(1200, flavor="c1"))
        now, faults = [0.0], verify.faults

        def late(*arguments):
            now[0] = seconds
            return faults(*arguments)

        with mock.patch.object(verify, "faults", late):
            return planning.plan(cloud, wanted, Budget(10, lambda: now[0]))

    def test_a_plan_that_cannot_be_verified_in_time_is_not_given(self):
        plan = self.plan_with_verifier_starting_at(12)

        self.assertEqual(("undecided", ()), (plan.outcome, plan.steps))
        self.assertEqual("time-limit", plan.undecided.code)
        self.assertIn("too short to verify", plan.undecided.message)

    def test_a_plan_is_not_lost_for_a_moment_past_the_limit(self):
        plan = self.plan_with_verifier_starting_at(10.5)

        self.assertEqual("planned", plan.outcome)
