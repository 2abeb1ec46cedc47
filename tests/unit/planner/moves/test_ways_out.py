"""Awkward servers in a drain's plan, their ways out, and bent rules."""

import dataclasses
import itertools
import random

import hypothesis
from hypothesis import strategies as st

from bayplan.formats import move_plan, move_request, snapshot
from bayplan.formats.text import moves as text
from bayplan.model import consent
from bayplan.model.errors import InvalidInput
from bayplan.model.move_request import MoveRequest
from bayplan.model.moves import MoveOptions, Purpose
from bayplan.planner.budget import Budget
from bayplan.planner.moves import move_requests
from bayplan.planner.rules.instances import RuleIndex
from bayplan.planner.verify import moves as verify
from tests.unit import builders as b
from tests.unit.planner.moves import awkward
from tests.unit.planner.moves.story import (
    MovesTest,
    cloud,
    nova_group,
    pair,
)
from tests.unit.planner.moves.test_guards import desk, with_tpm


def asked(found, *choices, bend=(), hosts=("h1",)):
    request = MoveRequest(Purpose.DRAIN, MoveOptions(), hosts)
    return move_requests.with_ways_out(found, request, choices, bend)


def drain(found, *choices, **more):
    request = asked(found, *choices, **more)
    return move_requests.plan(found, request, b.endless())


def ways(plan):
    return {
        each.id: (each.code, [out.way for out in each.ways], each.chosen)
        for each in plan.awkward
    }


def steps(plan):
    return [f"{step.action} {step.server}" for step in plan.steps]


def mixed(*more):
    return cloud(
        with_tpm(8, 8),
        desk(),
        b.server("nap", "h1", state="suspended"),
        b.server("a", "h1"),
        b.server("b", "h1"),
        b.server("plain", "h1"),
        *more,
        server_groups=[nova_group("affinity", "a", "b")],
    )


class WaysOutTest(MovesTest):
    def test_one_that_cannot_be_stopped_is_not_said_to_be(self):
        for state in ({"state": "rescued"}, {"also_on": ["h2"]}):
            found = cloud(b.hosts(4, 4), b.server("sick", "h1", **state))

            plan = drain(found, "sick=stop")

            self.assertEqual(drain(found).stranded, plan.stranded)
            self.assert_stranded(plan, "server-state", "sick")

    def test_each_is_listed_with_what_works_and_nothing_is_stopped(self):
        plan = drain(
            mixed(
                b.server("sick", "h1", state="rescued"),
                b.server("grown", "h1", state="resized", also_on=["h2"]),
                b.server("left", "h2", state="resized", also_on=["h1"]),
            )
        )

        cold = ["cold", "stop", "skip"]
        self.assertEqual(
            {
                "desk": ("no-live-migration", cold, "skip"),
                "nap": ("suspended", ["resume", "stop", "skip"], "skip"),
                "a": ("hard-affinity", cold, "skip"),
                "b": ("hard-affinity", cold, "skip"),
                "sick": ("rescued", ["skip"], "skip"),
                "grown": ("unconfirmed-resize", ["skip"], "skip"),
                "left": ("unconfirmed-resize", ["skip"], "skip"),
            },
            ways(plan),
        )
        self.assertEqual(["migrate plain"], steps(plan))
        said = " ".join(" ".join(text.plan(move_plan.write(plan))).split())
        self.assertIn("until its owner unrescues it", said)

    def test_a_move_is_not_offered_if_no_host_would_take_it(self):
        nap = b.server("nap", "h1", "c2", state="suspended")
        found = cloud(with_tpm(8, 1), desk(flavor="c2"), nap)

        for _, offered, _ in ways(drain(found)).values():
            self.assertEqual(["stop", "skip"], offered)

    def test_those_that_run_are_stopped_last_and_with_consent(self):
        plan = drain(mixed(), "stop")

        self.assertEqual("planned", plan.outcome)
        self.assertEqual(
            ["migrate plain", "stop a", "stop b", "stop desk"], steps(plan)
        )
        self.assertEqual({(1,)}, {step.after for step in plan.steps[1:]})
        self.assertEqual({"stop"}, {each.chosen for each in plan.awkward})
        self.assertEqual(
            ["downtime:a", "downtime:b", "downtime:desk"],
            [impact.id for impact in consent.impacts(plan.steps)],
        )

    def test_none_is_stopped_on_a_host_that_has_to_stay_on(self):
        plan = drain(mixed(b.server("sick", "h1", state="rescued")), "stop")

        self.assertEqual(["migrate plain"], steps(plan))
        self.assertIn("a is not stopped, since h1", plan.warnings[0])

    def test_moving_comes_before_stopping_and_a_name_before_both(self):
        plan = drain(mixed(), "stop", "resume", "cold", "a=stop")

        self.assertEqual(
            {"desk": "cold", "nap": "resume", "a": "stop", "b": "stop"},
            {each.id: each.chosen for each in plan.awkward},
        )

    def test_leave_for_one_group_stops_no_other_server(self):
        plan = drain(mixed(), "a=cold")

        self.assertEqual(["desk", "nap"], [s.id for s in plan.stranded])
        self.assertEqual([("a", "b")], [d.servers for d in plan.downtime])

    def test_a_server_that_only_lacks_room_has_to_be_named(self):
        full = cloud(b.hosts(4, 2), ("big", "h1", "c2"), ("x", "h2"))

        self.assertEqual([], steps(drain(full, "stop")))
        self.assertEqual(["stop big"], steps(drain(full, "big=stop")))

    def test_a_way_that_does_not_work_for_a_server_is_told(self):
        found = mixed(b.server("sick", "h1", state="rescued"))

        self.assertIn(
            "stop does not work for sick",
            drain(found, "sick=stop").warnings[0],
        )

    def test_bad_choices_are_named(self):
        for choices, said in (
            (["halt"], "WAY is one of resume, cold, stop, skip"),
            (["dsek=stop"], "no server 'dsek'.*desk"),
            (["a=stop", "b=cold"], "cannot be both"),
            (["skip", "stop"], "no other way"),
        ):
            error = self.assertRaises(InvalidInput, asked, mixed(), *choices)
            self.assertRegex(str(error), said)

    def test_the_verifier_wants_leave_and_a_stop_for_each(self):
        plan = drain(mixed(), "stop", "resume")

        unasked = dataclasses.replace(plan, options=MoveOptions())
        unstopped = dataclasses.replace(plan, steps=plan.steps[:-1])

        faults = " ".join(verify.faults(mixed(), unasked))
        self.assertIn("desk may not be stopped", faults)
        self.assertIn("nap: its state is suspended", faults)
        self.assertIn(
            "desk would be left active on its host",
            verify.faults(mixed(), unstopped),
        )


class BendingTest(MovesTest):
    def apart(self, *sizes):
        servers = ("app/w-0", "h1"), ("app/w-1", "h2")
        return cloud(b.hosts(*sizes), *servers, apps=[pair("anti-affinity")])

    def test_a_rule_is_bent_only_if_asked(self):
        kept = drain(self.apart(4, 4))
        bent = drain(self.apart(4, 4), bend=["app/kept"])

        self.assertIn(
            "--bend app/kept", [way.option for way in kept.awkward[0].ways]
        )
        self.assert_moves(bent, "app/w-0 h1>h2")
        self.assertEqual(["app/kept"], [str(v.rule) for v in bent.bent])

    def test_and_not_if_more_moves_would_keep_it(self):
        servers = ("app/w-0", "h1"), ("app/w-1", "h2"), ("x", "h3")
        found = cloud(b.hosts(4, 4, 1), *servers, apps=[pair("anti-affinity")])

        plan = drain(found, bend=["app/kept"])

        self.assert_moves(plan, "x h3>h2", "app/w-0 h1>h3")
        self.assertEqual((), plan.bent)

    def test_nova_s_own_groups_cannot_be(self):
        error = self.assertRaises(
            InvalidInput, asked, mixed(), bend=["server-group:g"]
        )

        self.assertIn("Nova itself enforces", str(error))

    def test_a_stored_plan_keeps_its_choices(self):
        found = self.apart(4, 4)
        request = asked(found, "resume", "app/w-1=skip", bend=["app/kept"])
        plan = move_requests.plan(found, request, b.endless())
        errand = move_request.dump_plan(plan, request)

        loaded, again = move_request.load_plan(
            move_plan.write(plan) | {"errand": errand}
        )

        self.assertEqual((request, plan.bent), (again, loaded.bent))


class PropertyTest(MovesTest):
    @hypothesis.settings(max_examples=40, deadline=None, derandomize=True)
    @hypothesis.given(st.integers(0, 10**6))
    def test_any_choices_give_a_safe_plan_that_lists_all_who_stay(self, seed):
        pick = random.Random(seed)
        doc, _ = awkward.cloud(pick)
        for server in pick.sample(doc["servers"], 2):
            server["state"] = pick.choice(["suspended", "rescued", "paused"])
        found = snapshot.read(doc)
        choices = pick.sample(["stop", "cold", "resume"], pick.randint(0, 3))
        choices.append(f"x0={pick.choice(['stop', 'cold', 'skip'])}")
        rules = RuleIndex(found).all()
        bend = [r.label for r in rules if r.hard and not r.nova][: seed % 3]
        request = asked(found, *choices, bend=bend, hosts=("h0", "h1"))
        budget = Budget(10**6, itertools.count().__next__, quick=True)

        plan = move_requests.plan(found, request, budget)

        # Shelving is withheld altogether if cells cannot be checked.
        hypothesis.assume(plan.steps or not plan.undecided)
        self.assertEqual([], verify.faults(found, plan))
        staying = {s.key for s in plan.stranded}.union(plan.in_place)
        self.assertLessEqual(staying, {each.key for each in plan.awkward})
        for each in plan.awkward:
            self.assertIn(each.chosen, [out.way for out in each.ways])
