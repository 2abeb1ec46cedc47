"""A campaign's awkward servers, and the rules that it may bend."""

import dataclasses
import itertools
import random

import hypothesis
import testtools
from hypothesis import strategies as st

from bayplan.formats import snapshot
from bayplan.model.moves import Move
from bayplan.planner.budget import Budget
from bayplan.planner.moves import move_requests
from bayplan.planner.rules.instances import RuleIndex
from bayplan.planner.verify import campaigns as verify
from tests.unit import builders as b
from tests.unit.planner.moves import awkward
from tests.unit.planner.moves.story import cloud, nova_group, pair
from tests.unit.planner.moves.test_campaigns import request, skipped, story
from tests.unit.planner.moves.test_guards import desk, with_tpm
from tests.unit.planner.moves.test_ways_out import mixed, ways


def asked(found, *choices, bend=()):
    return move_requests.with_ways_out(found, request(found), choices, bend)


def maintain(found, *choices, **more):
    wanted = asked(found, *choices, **more)
    return move_requests.plan(found, wanted, b.endless())


def apart():
    servers = ("app/w-0", "h1"), ("app/w-1", "h2")
    return cloud(b.hosts(4, 4), *servers, apps=[pair("anti-affinity")])


class WaysOutTest(testtools.TestCase):
    def test_by_default_their_host_is_skipped_and_each_is_listed(self):
        plan = maintain(mixed())

        self.assertEqual({"h1": "stranded"}, skipped(plan))
        self.assertEqual({"a", "b", "desk", "nap"}, set(ways(plan)))
        self.assertEqual(
            ("suspended", ["resume", "stop", "skip"], "skip"),
            ways(plan)["nap"],
        )

    def test_one_is_off_only_while_its_host_is_maintained(self):
        plan = maintain(cloud(with_tpm(4), desk()), "stop")

        self.assertEqual(
            ["disable h1", "stop h1", "maintain h1", "enable h1", "start h1"],
            story(plan)[:-1],
        )
        self.assertEqual("planned", plan.outcome)

    def test_unrelated_servers_are_stopped_in_one_wave_and_peers_not(self):
        servers = desk("a", "h1"), desk("b", "h2"), ("x", "h3")
        group = nova_group("soft-anti-affinity", "a", "b")

        def stop_waves(**more):
            plan = maintain(
                cloud(with_tpm(4, 4, 4, 4), *servers, **more), "stop"
            )
            return [w for w in plan.waves if {"h1", "h2"} & set(w.hosts)]

        self.assertEqual(1, len(stop_waves()))
        self.assertEqual(2, len(stop_waves(server_groups=[group])))

    def test_one_that_could_move_cold_is_stopped_to_leave_others_room(self):
        for names in ("ab", "ba"):
            servers = desk(names[0], "h1", "c2"), (names[1], "h1", "c2")
            found = cloud(with_tpm(4, 2), *servers)
            wanted = move_requests.with_ways_out(
                found, request(found, "h1"), ["cold", "stop"], ()
            )

            plan = move_requests.plan(found, wanted, b.endless())

            self.assertEqual("planned", plan.outcome)
            self.assertEqual((names[0],), plan.in_place)
            self.assertEqual([names[1]], [m.server for m in plan.moves])

    def test_earlier_waves_do_not_take_away_the_leave_to_stop(self):
        hosts = {
            name: b.host(vcpus, hypervisor="QEMU", hypervisor_version=version)
            for name, vcpus, version in (
                ("h1", 4, 2),
                ("h2", 1, 2),
                ("h3", 1, 1),
            )
        }
        servers = ("big", "h1", "c4"), b.server("off", "h2", state="stopped")
        group = nova_group("anti-affinity", "big", "off")

        plan = maintain(cloud(hosts, *servers, server_groups=[group]), "stop")

        self.assertEqual(("planned", ("big",)), (plan.outcome, plan.in_place))

    def test_no_group_is_shelved_while_nova_moves_a_member(self):
        hosts = b.hosts(4, 4, 8)
        hosts["h2"]["state"] = "disabled"
        servers = ("a", "h1"), b.server("b", "h2", also_on=["h3"])
        group = nova_group("affinity", "a", "b")
        found = cloud(hosts, *servers, server_groups=[group])

        for choices in ((), ("cold",)):
            plan = maintain(found, *choices)

            self.assertEqual("stranded", skipped(plan)["h1"])
            self.assertEqual((), plan.moves)

    def test_servers_that_a_rule_holds_are_stopped_in_turn(self):
        plan = maintain(apart(), "stop")

        self.assertEqual(("planned", 2), (plan.outcome, len(plan.waves)))
        self.assertEqual({"app/w-0", "app/w-1"}, set(plan.in_place))

    def test_or_else_the_rule_is_bent_and_then_mended(self):
        plan = maintain(apart(), bend=["app/kept"])

        self.assertEqual(["app/kept"], [str(v.rule) for v in plan.bent])
        self.assertEqual(["app/kept"], list(map(str, plan.repaired)))
        self.assertEqual({"h1", "h2"}, {each.host for each in plan.servers})

    def test_it_is_not_bent_only_to_save_a_wave(self):
        servers = ("app/w-0", "h1"), ("app/w-1", "h2")
        found = cloud(b.hosts(4, 4, 4), *servers, apps=[pair("anti-affinity")])

        plan = maintain(found, bend=["app/kept"])

        self.assertEqual(("planned", ()), (plan.outcome, plan.bent))

    def test_the_verifier_wants_each_started_after_its_host_is_back(self):
        found = cloud(with_tpm(4), desk())
        plan = maintain(found, "stop")
        *others, start, end = plan.steps
        early = dataclasses.replace(start, after=(2,))
        end = dataclasses.replace(end, after=(4, 5))
        plan = dataclasses.replace(plan, steps=(*others, early, end))

        self.assertEqual(
            ["wave 1: desk could start before its host is back"],
            verify.faults(found, plan, asked(found, "stop")),
        )

    @hypothesis.settings(max_examples=25, deadline=None, derandomize=True)
    @hypothesis.given(st.integers(0, 10**6))
    # Here an arrival whose cells are unknown has to overtake another move.
    @hypothesis.example(699851)
    def test_any_choices_list_every_server_that_they_affect(self, seed):
        pick = random.Random(seed)
        doc, _ = awkward.cloud(pick)
        pick.choice(doc["servers"])["state"] = "suspended"
        found = snapshot.read(doc)
        choices = pick.sample(["stop", "cold", "resume"], pick.randint(0, 3))
        choices.append(f"x0={pick.choice(['stop', 'cold', 'skip'])}")
        rules = RuleIndex(found).all()
        bend = [r.label for r in rules if r.hard and not r.nova][: seed % 3]
        budget = Budget(10**6, itertools.count().__next__, quick=True)

        plan = move_requests.plan(
            found, asked(found, *choices, bend=bend), budget
        )

        stopped = {
            step.key
            for step in plan.steps
            if isinstance(step, Move) and step.in_place
        }
        affected = stopped | {each.key for each in plan.stranded}
        self.assertLessEqual(affected, {each.key for each in plan.awkward})
