"""Plans against an exhaustive search, and against the outside judge."""

import testtools
from hypothesis import given
from hypothesis import strategies as st

from bayplan.formats import snapshot
from bayplan.model.moves import MoveOptions, RebalanceGoal
from bayplan.planner import moves
from bayplan.planner.verify import moves as verify
from tests.cases import answers, replay
from tests.unit import builders as b
from tests.unit.planner.moves import awkward, exhaustive


class FewestMovesTest(testtools.TestCase):
    def judged(self, case):
        plan = answers.to(case)
        if plan["steps"]:
            replay.judge(answers.world(case), plan)
        self.assertIsNone(plan["undecided"])
        return plan

    @given(exhaustive.cases("drain"))
    def test_a_drain_leaves_the_fewest_behind_in_the_fewest_moves(self, case):
        plan = self.judged(case)

        found = len(plan["stranded"]), plan["moves"]
        self.assertEqual(exhaustive.best(case), found)

    @given(exhaustive.cases("repair"))
    def test_a_repair_is_whole_if_any_is_and_has_the_fewest_moves(self, case):
        plan, best = self.judged(case), exhaustive.best(case)

        whole = best[1] if best and best[0] == 0 else None
        self.assertEqual(whole, None if plan["refusal"] else plan["moves"])

    @given(exhaustive.cases("plan"))
    def test_room_is_made_if_it_can_be_in_the_fewest_moves(self, case):
        plan = self.judged(case)

        found = None if plan["refusal"] else (0, plan["moves"])
        self.assertEqual(exhaustive.best(case), found)

    @given(exhaustive.cases("repair"))
    def test_the_broken_rules_are_those_that_the_judge_finds(self, case):
        world = answers.world(case)

        found = moves.verdict(snapshot.read(case["cloud"])).broken

        self.assertEqual(
            [
                r["name"]
                for r in world.rules
                if world.broken(r, world.initial())
            ],
            [each.rule.name for each in found if each.rule.deployment],
        )
        self.assertEqual(
            any(
                world.server_group_broken(group, world.initial())
                for group in world.server_groups
            ),
            any(not each.rule.deployment for each in found),
        )


class AwkwardCloudTest(testtools.TestCase):
    @given(st.randoms(use_true_random=True), st.booleans())
    def test_every_kind_of_plan_passes_the_verifier(self, pick, downtime):
        cloud, request = b.read(*awkward.cloud(pick))
        options, budget = MoveOptions(1, downtime), b.endless()

        plans = [
            moves.drain(cloud, ["h0"], budget, options),
            moves.repair(cloud, budget, options),
            moves.make_room(cloud, request, budget, options),
            *(
                moves.rebalance(cloud, goal, 3, budget, options)
                for goal in (RebalanceGoal.FREE_HOSTS, RebalanceGoal.EVEN_LOAD)
            ),
        ]

        self.assertEqual([[]] * 5, [verify.faults(cloud, p) for p in plans])
