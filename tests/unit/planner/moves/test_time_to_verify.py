"""The time limit covers the verifier of moves."""

import dataclasses
from unittest import mock

from bayplan.formats import manifest
from bayplan.model.awkward import Way
from bayplan.model.moves import MoveOptions, RebalanceGoal
from bayplan.planner import moves
from bayplan.planner.budget import Budget
from bayplan.planner.moves import search
from bayplan.planner.verify import moves as verify
from bayplan.planner.verify import order
from tests.unit import builders as b
from tests.unit.planner.moves.story import MovesTest, cloud

SERVERS = ("a", "h1", "c2"), ("b", "h2", "c2")
LARGE = manifest.read(b.manifest(w=b.group(1, "c4")), "default")


def drain(budget):
    return moves.drain(cloud(b.hosts(4, 4), *SERVERS), ["h1"], budget)


def repair(budget):
    hosts = b.hosts(4, 4) | {"h1": b.host(4, state="down")}
    return moves.repair(cloud(hosts, *SERVERS), budget)


def rebalance(budget):
    found = cloud(b.hosts(4, 4), *SERVERS)
    return moves.rebalance(found, RebalanceGoal.FREE_HOSTS, 5, budget)


def make_room(budget):
    return moves.make_room(cloud(b.hosts(4, 4), *SERVERS), LARGE, budget)


class TimeToVerifyTest(MovesTest):
    def with_verifier_starting_at(self, seconds, plan):
        now, faults = [0.0], verify.faults

        def late(*arguments):
            now[0] = seconds
            return faults(*arguments)

        self.patch(order, "_WORK_PER_CHECK", 1)
        with mock.patch.object(verify, "faults", late):
            return plan(Budget(10, lambda: now[0]))

    def test_moves_that_cannot_be_verified_in_time_are_not_given(self):
        for each in (drain, repair, rebalance, make_room):
            plan = self.with_verifier_starting_at(12, each)

            self.assertEqual(("undecided", ()), (plan.outcome, plan.steps))
            self.assertEqual("time-limit", plan.undecided.code)
            self.assertIn("too short to verify", plan.undecided.message)

    def test_a_rebalance_that_is_not_given_frees_no_host(self):
        plan = self.with_verifier_starting_at(12, rebalance)

        self.assertEqual((), plan.vacated)

    def test_moves_are_not_lost_for_a_moment_past_the_limit(self):
        for each in (drain, repair, rebalance, make_room):
            plan = self.with_verifier_starting_at(10.5, each)

            self.assertEqual(("planned", 1), (plan.outcome, len(plan.moves)))

    def test_a_search_that_ends_late_does_not_cost_its_plan(self):
        now, solve = [0.0], search.solve

        def late(*arguments):
            found, now[0] = solve(*arguments), 30
            return found

        self.patch(order, "_WORK_PER_CHECK", 1)
        self.patch(search, "solve", late)

        self.assert_moves(drain(Budget(10, lambda: now[0])), "a h1>h2")

    def test_past_the_limit_only_some_that_stay_are_explained(self):
        servers = [(f"s{n}", "h1") for n in range(105)]
        found = cloud(b.hosts(200, 200), *servers)
        options = MoveOptions(ways=frozenset([Way.STOP]))

        plan = moves.drain(found, ["h1"], Budget(0, lambda: 0.0), options)

        codes = [each.code for each in plan.stranded]
        self.assertEqual((105, 5), (len(codes), codes.count("time-limit")))
        self.assertEqual(("undecided", ()), (plan.outcome, plan.steps))

    def test_a_new_server_must_wait_for_every_move(self):
        found, plan = cloud(b.hosts(4, 4), *SERVERS), make_room(b.endless())
        steps = tuple(dataclasses.replace(s, after=()) for s in plan.steps)

        faults = verify.faults(found, dataclasses.replace(plan, steps=steps))

        self.assertIn("step 2 does not wait for every move", faults)
