"""Policy, quota, holds, existing servers, the order of steps, and time."""

import dataclasses
import itertools

import testtools

from bayplan.formats import hold as hold_format
from bayplan.model.errors import UnsafePlan
from bayplan.model.ledger import Hold
from bayplan.planner import hold_slots, planning
from bayplan.planner.budget import Budget
from bayplan.planner.placement import search
from tests.unit import builders as b


def web(count=1, flavor="c1", *rules, name="app", **more):
    return b.manifest(*rules, name=name, w=b.group(count, flavor, **more))


class RoomCase(testtools.TestCase):
    def assert_room_for(self, count, snapshot, flavor="c1"):
        self.assertEqual(
            "planned", b.plan(snapshot, web(count, flavor)).outcome
        )
        beyond = b.plan(snapshot, web(count + 1, flavor))
        self.assertEqual("refused", beyond.outcome)
        return beyond.refusal


class PolicyTest(RoomCase):
    def layout(self, count, **policy):
        servers = [b.server("old", "h2", "c4")]
        snapshot = b.snapshot(b.hosts(8, 8, 8), servers=servers, policy=policy)
        return b.layout(b.plan(snapshot, web(count, "c2")))["w"]

    def test_pack_is_the_default_and_fills_the_fullest_host_first(self):
        self.assertEqual(["h2", "h2"], self.layout(2))

    def test_spread_fills_the_emptiest(self):
        self.assertEqual(
            ["h1", "h1", "h3", "h3"], self.layout(4, fill="spread")
        )

    def test_standby_is_kept_free_on_each_host_and_rounded_up(self):
        self.assert_room_for(
            6 + 3, b.snapshot(b.hosts(8, 5), policy={"standby": 0.25})
        )

    def test_standby_is_not_rounded_up_by_floating_point(self):
        self.assert_room_for(
            93, b.snapshot(b.hosts(100), policy={"standby": 0.07})
        )

    def test_standby_leaves_a_host_its_only_gpu(self):
        gpu = b.FLAVORS["c1"] | {"extra_specs": {"resources:VGPU": "1"}}
        snapshot = b.snapshot(
            {"h1": b.host(capacity={"VGPU": 1})},
            flavors={"gpu": gpu},
            policy={"standby": 0.25},
        )

        self.assert_room_for(1, snapshot, "gpu")


class QuotaTest(RoomCase):
    def test_each_limit_binds(self):
        for quota in ({"VCPU": 7}, {"MEMORY_MB": 6144}, {"instances": 3}):
            snapshot = b.snapshot(b.hosts(64), quota=quota)

            self.assertEqual(
                "quota", self.assert_room_for(3, snapshot, "c2").code
            )

    def test_the_project_s_servers_and_holds_count_and_no_others(self):
        slots = [b.slot("w", "h1")]
        snapshot = b.snapshot(
            b.hosts(64),
            quota={"instances": 5},
            servers=[
                b.server("ours", "h1", project="default"),
                b.server("shelved", None, project="default"),
                b.server("theirs", "h1", project="alpha"),
            ],
            holds=[
                b.hold(web(name="mail"), *slots),
                b.hold(web(name="shop"), *slots, project="alpha"),
            ],
        )

        self.assert_room_for(2, snapshot)

    def test_pinned_cpus_count_as_cores(self):
        pinned = b.FLAVORS["c2"] | {
            "extra_specs": {"hw:cpu_policy": "dedicated"}
        }
        snapshot = b.snapshot(
            {"h1": b.host(64, capacity={"PCPU": 64})},
            flavors={"pinned": pinned},
            quota={"VCPU": 4},
        )

        self.assert_room_for(2, snapshot, "pinned")

    def test_a_project_over_its_quota_keeps_what_it_has(self):
        servers = [b.server("app/w-0", "h1")]
        snapshot = b.snapshot(b.hosts(8), servers=servers, quota={"VCPU": 0})

        self.assertEqual("unchanged", b.plan(snapshot, web()).outcome)


class HoldsTest(RoomCase):
    def test_held_room_is_taken(self):
        hold = b.hold(web(name="mail"), b.slot("w", "h1", "c5"))

        self.assert_room_for(3, b.snapshot(b.hosts(8), holds=[hold]))

    def test_a_deployment_s_own_hold_is_free_to_it(self):
        hold = b.hold(web(), b.slot("w", "h1", "c5"))
        snapshot = b.snapshot(b.hosts(8), holds=[hold], quota={"VCPU": 8})

        self.assert_room_for(8, snapshot)
        (warning,) = b.plan(snapshot, web()).warnings
        self.assertIn("app already has a hold", warning)

    def test_a_namesake_in_another_project_is_another_deployment(self):
        snapshot = b.snapshot(
            b.hosts(8),
            holds=[b.hold(web(), b.slot("w", "h1", "c5"), project="alpha")],
            servers=[b.server("app/w-0", "h1", project="alpha")],
        )

        self.assert_room_for(2, snapshot)

    def test_each_plan_that_is_held_leaves_less_for_the_next(self):
        cloud, outcomes = b.read(b.snapshot(b.hosts(4, 4)), web())[0], []
        for name in "abcd":
            _, deployment = b.read(b.snapshot(b.hosts(1)), web(3, name=name))
            plan = planning.plan(cloud, deployment, b.endless())
            slots = hold_slots.slots(plan)
            ledger = cloud.ledger.with_hold(Hold(name, deployment, slots))
            cloud = dataclasses.replace(cloud, ledger=ledger)
            outcomes.append((plan.outcome, len(slots)))

        self.assertEqual([("planned", 3)] * 2 + [("refused", 0)] * 2, outcomes)

    def test_slots_are_for_new_servers_and_name_their_server_group(self):
        snapshot = b.snapshot(
            b.hosts(8, 8),
            servers=[b.server("app/w-0", "h1", "c2")],
            server_groups=[
                {
                    "id": "sg-1",
                    "name": "ha",
                    "policy": "anti-affinity",
                    "members": ["app/w-0"],
                }
            ],
        )
        manifest = web(2, "c2", server_group="ha")

        (slot,) = hold_slots.slots(b.plan(snapshot, manifest))

        self.assertEqual(
            b.slot("w", "h2", "c2", server_group="sg-1"),
            hold_format.write_slot(slot),
        )


class ExistingServersTest(testtools.TestCase):
    def plan(self, manifest, *more, applied=None, hosts=None):
        snapshot = b.snapshot(
            hosts or b.racks(4),
            servers=[
                b.server("app/w-0", "r1-h1"),
                b.server("app/w-2", "r2-h1"),
                *more,
            ],
            deployments=[applied or web(2)],
        )
        return b.plan(snapshot, manifest)

    def test_the_same_manifest_changes_nothing_gaps_and_all(self):
        plan = self.plan(web(2))

        self.assertEqual(("unchanged", ()), (plan.outcome, plan.steps))
        self.assertEqual(["app/w-0", "app/w-2"], [s.id for s in plan.servers])

    def test_growing_fills_the_gaps_and_counts_those_that_exist(self):
        plan = self.plan(
            web(4, "c1", b.rule("anti-affinity", "w", level="rack"))
        )

        self.assertEqual(
            ["app/w-1", "app/w-3"], [s.server for s in plan.steps]
        )
        self.assertEqual({"w": ["r3-h1", "r4-h1"]}, b.layout(plan))
        self.assertEqual(4, len(plan.servers))

    def test_a_soft_rule_that_is_not_kept_is_reported_and_moves_nobody(self):
        plan = self.plan(web(2, "c1", b.rule("affinity", "w", soft=True)))

        self.assertEqual("unchanged", plan.outcome)
        self.assertEqual([1], [s.servers for s in plan.shortfalls])

    def test_new_servers_even_out_a_spread_so_that_nobody_moves(self):
        crowd = b.server("app/w-1", "r1-h1")

        plan = self.plan(web(5, "c1", b.rule("spread", "w")), crowd)

        self.assertEqual([2, 1, 1, 1], b.shares(plan))
        self.assertEqual({"create"}, {step.action for step in plan.steps})

    def test_an_absent_deployment_with_no_servers_is_unchanged(self):
        plan = b.plan(b.snapshot(b.hosts(8)), web(3) | {"state": "absent"})

        self.assertEqual(("unchanged", ()), (plan.outcome, plan.servers))


class OrderTest(testtools.TestCase):
    def waits(self, **groups):
        plan = b.plan(b.snapshot(b.hosts(999)), b.manifest(**groups))
        names = {step.id: step.server or "wait" for step in plan.steps}
        return {names[s.id]: [names[i] for i in s.after] for s in plan.steps}

    def test_a_group_waits_for_those_that_it_depends_on(self):
        self.assertEqual(
            {
                "app/web-0": ["app/db-0", "app/db-1"],
                "app/db-0": [],
                "app/db-1": [],
                "app/log-0": [],
            },
            self.waits(
                web=b.group(depends_on=["db"]), db=b.group(2), log=b.group()
            ),
        )

    def test_through_a_group_with_nothing_to_create(self):
        waits = self.waits(
            web=b.group(depends_on=["api"]),
            api=b.group(0, depends_on=["db"]),
            db=b.group(),
        )

        self.assertEqual(["app/db-0"], waits["app/web-0"])

    def test_one_step_stands_between_two_large_groups(self):
        waits = self.waits(db=b.group(30), web=b.group(30, depends_on=["db"]))

        self.assertEqual([f"app/db-{n}" for n in range(30)], waits["wait"])
        self.assertEqual(
            [["wait"]] * 30, [waits[f"app/web-{n}"] for n in range(30)]
        )


class TimeLimitTest(testtools.TestCase):
    def answers(self, snapshot, manifest):
        """Give it longer and longer, by a clock that ticks when it is read."""
        cloud, deployment = b.read(snapshot, manifest)
        for seconds in range(200):
            clock = itertools.count().__next__
            plan = planning.plan(cloud, deployment, Budget(seconds, clock))
            yield plan
            if plan.outcome != "undecided":
                return

    def assert_undecided_until(self, outcome, count):
        manifest = web(count, "c1", b.rule("anti-affinity", "w"))

        *early, last = self.answers(b.snapshot(b.hosts(8, 8)), manifest)

        self.assertEqual(outcome, last.outcome)
        self.assertEqual(
            {("time-limit", (), None)},
            {
                (plan.undecided.code, plan.steps, plan.refusal)
                for plan in early
            },
        )

    def test_running_out_of_time_is_never_a_refusal(self):
        self.assert_undecided_until("planned", 2)

    def test_a_refusal_waits_for_its_proof(self):
        self.assert_undecided_until("refused", 3)


class SafetyNetTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.patch(search, "solve", lambda *_, **__: search.Verdict([[0, 0]]))

    def test_a_bad_layout_never_leaves_and_its_error_names_no_host(self):
        hosts = {"h1": b.host(state="disabled"), "h2": b.host()}

        error = self.assertRaises(
            UnsafePlan, b.plan, b.snapshot(hosts), web(2)
        )

        self.assertNotIn("h1", str(error))
        self.assertIn("h1 is disabled", str(error.__cause__))

    def test_a_layout_that_does_not_fit_at_once_is_ordered_instead(self):
        plan = b.plan(b.snapshot(b.hosts(1, 1)), web(2))

        self.assertEqual(["h1", "h2"], [each.host for each in plan.servers])
