"""Campaigns: which hosts go in which wave, and what the verifier rejects."""

import dataclasses
from collections import Counter

import testtools
from hypothesis import given, settings
from hypothesis import strategies as st

from bayplan.formats import move_plan, move_request, snapshot
from bayplan.model.campaign import Campaign
from bayplan.model.errors import InvalidInput
from bayplan.model.fleet import Fleet
from bayplan.model.move_request import MoveRequest
from bayplan.model.moves import MoveOptions, Purpose
from bayplan.planner import moves
from bayplan.planner.moves import move_requests
from bayplan.planner.verify import campaigns as verify
from benchmarks import lived_in, maintenance
from tests.unit import builders as b
from tests.unit.planner.moves import awkward, numa
from tests.unit.planner.moves.story import cloud, nova_group, pair, ticking

SIZES = [(2, 4096), (4, 16384), (8, 16384), (16, 65536), (32, 65536)]


def request(cloud, *hosts, most=None, per=(), done=(), detours=0, **options):
    return MoveRequest(
        Purpose.MAINTAIN,
        MoveOptions(**options),
        hosts or tuple(cloud.fleet.position),
        campaign=Campaign(
            most, tuple(dict(per).items()), frozenset(done), detours=detours
        ),
    )


def maintain(cloud, *hosts, budget=None, **more):
    asked = request(cloud, *hosts, **more)
    return move_requests.plan(cloud, asked, budget or b.endless())


def waves(plan):
    return [" ".join(wave.hosts) for wave in plan.waves]


def story(plan):
    return [f"{step.action} {step.host or ''}".strip() for step in plan.steps]


def skipped(plan):
    return {each.host: each.code for each in plan.skipped}


class WavesTest(testtools.TestCase):
    def test_servers_go_to_the_host_that_is_done(self):
        plan = maintain(cloud(b.hosts(4, 4), ("web", "h1", "c3")))

        self.assertEqual(
            [
                *("disable h2", "maintain h2", "enable h2", "wait"),
                *("disable h1", "migrate h2", "maintain h1", "enable h1"),
                "wait",
            ],
            story(plan),
        )
        self.assertEqual(("planned", 2), (plan.outcome, plan.least_waves))

    def test_with_no_empty_host_only_the_first_wave_moves_twice(self):
        servers = [("a", "h1", "c1"), ("b", "h2", "c3"), ("c", "h3", "c4")]

        plan = maintain(cloud(b.hosts(4, 4, 4), *servers))

        times = Counter(move.server for move in plan.moves)
        self.assertEqual({"a": 2, "b": 1, "c": 1}, times)
        self.assertEqual((3, 3), (len(plan.waves), plan.least_waves))

    def test_a_cloud_with_no_room_for_a_first_move_is_refused_at_once(self):
        hosts = b.hosts(*[5] * 8)
        servers = [(f"{h}-{n}", h, "c2") for h in hosts for n in "ab"]
        quick = b.endless()
        quick.quick = True

        plan = maintain(cloud(hosts, *servers), budget=quick)

        self.assertEqual("refused", plan.outcome)
        self.assertEqual([True] * 8, [each.proved for each in plan.skipped])

    def test_a_host_that_can_never_be_emptied_takes_servers_for_good(self):
        servers = [("big", "h1", "c6"), ("a", "h2"), ("b", "h3"), ("c", "h4")]

        plan = maintain(cloud(b.hosts(12, 4, 4, 4), *servers))

        self.assertEqual(["h2 h3 h4"], waves(plan))
        self.assertEqual(["h1"] * 3, [move.host for move in plan.moves])
        self.assertEqual([True], [each.proved for each in plan.skipped])

    def test_hosts_outside_the_campaign_take_servers_for_good(self):
        servers = [("a", "h1"), ("b", "h2"), ("c", "h3")]

        plan = maintain(cloud(b.hosts(4, 4, 4), *servers), "h1", "h2")

        self.assertEqual(["h1 h2"], waves(plan))
        self.assertEqual(["h3", "h3"], [move.host for move in plan.moves])

    def test_the_largest_rack_is_in_every_wave(self):
        hosts = b.racks(3) | {f"r3-h{n}": b.host(rack="r3") for n in (2, 3)}

        plan = maintain(cloud(hosts), most=2, per={"rack": 1})

        self.assertEqual(["r1-h1 r3-h1", "r2-h1 r3-h2", "r3-h3"], waves(plan))
        self.assertEqual(3, plan.least_waves)

    def test_an_anti_affinity_leaves_one_host_to_spare(self):
        servers = [("a", "h1"), ("b", "h2"), ("c", "h3")]
        group = nova_group("anti-affinity", "a", "b", "c")

        plan = maintain(
            cloud(b.hosts(8, 8, 8, 8), *servers, server_groups=[group])
        )

        self.assertEqual((4, 4), (len(plan.waves), plan.least_waves))

    def test_a_hard_affinity_group_is_shelved_once(self):
        servers = [("a", "h1"), ("b", "h1"), ("c", "h2", "c3")]
        servers += [("d", "h3", "c3")]
        group = nova_group("affinity", "a", "b")
        lived = cloud(b.hosts(8, 8, 8), *servers, server_groups=[group])

        plan = maintain(lived, allow_downtime=True)

        self.assertEqual("planned", plan.outcome)
        self.assertEqual([("a", "b")], [d.servers for d in plan.downtime])

    def test_other_servers_make_room(self):
        servers = [("big", "h1", "c4"), ("x", "h2", "c2"), ("y", "h3", "c2")]

        plan = maintain(cloud(b.hosts(4, 4, 4), *servers), "h1")

        self.assertEqual(("planned", 2), (plan.outcome, len(plan.moves)))

    def test_a_spread_is_mended_once_its_rack_is_back(self):
        servers = [("app/w-0", "r1-h1"), ("app/w-1", "r2-h1")]
        apps = [pair("spread", level="rack")]
        lived = cloud(b.racks(2), *servers, apps=apps)

        plan = maintain(lived)

        self.assertEqual(["r1-h1", "r2-h1", ""], waves(plan))
        self.assertFalse(moves.verdict(moves.after(lived, plan.moves)).broken)
        midway = moves.after(lived, plan.moves[:-1])
        rest = maintain(midway, done=["r1-h1", "r2-h1"])
        self.assertEqual(([""], 1), (waves(rest), len(rest.moves)))

    def test_a_rule_that_earlier_waves_bent_is_mended(self):
        servers = [("app/w-0", "h1"), ("app/w-1", "h1")]
        lived = cloud(b.hosts(4, 4), *servers, apps=[pair("anti-affinity")])
        bend = frozenset(each.rule for each in moves.verdict(lived).broken)

        plan = maintain(lived, bend=bend, done=["h1", "h2"])

        self.assertEqual(([""], 1), (waves(plan), len(plan.moves)))

    def test_the_first_wave_is_no_larger_than_helps(self):
        doc = lived_in.snapshot(0.5, 1, 30, SIZES)

        plan = maintain(snapshot.read(doc))

        most_waves, most_moves = maintenance.greedy(doc)
        self.assertLessEqual(len(plan.waves), most_waves)
        self.assertLess(len(plan.moves), most_moves)

    def test_nothing_is_left_to_do_once_every_host_is_done(self):
        plan = maintain(cloud(b.hosts(4)), "h1", "gone", done=["h1", "gone"])

        self.assertEqual(("unchanged", ()), (plan.outcome, plan.steps))

    def test_an_unknown_level_or_host_is_named(self):
        lived = cloud(b.racks(2))

        for more, named in (({"per": {"rak": 1}}, "rak"), ({"most": 0}, "0")):
            error = self.assertRaises(InvalidInput, maintain, lived, **more)
            self.assertIn(named, str(error))
        self.assertRaises(InvalidInput, maintain, lived, "h9")

    def test_a_plan_is_stored_and_read_back(self):
        hosts = b.racks(3) | {"off": b.host(state="down")}
        lived = cloud(hosts, ("web", "r1-h1"))
        asked = request(lived, most=2, per={"rack": 1}, done=["r3-h1"])
        plan = move_requests.plan(lived, asked, b.endless())

        doc = move_plan.write(plan)
        doc["errand"] = move_request.dump_plan(plan, asked)
        read, again = move_request.load_plan(doc)

        self.assertEqual(asked, again)
        for name in ("steps", "waves", "least_waves", "skipped"):
            self.assertEqual(getattr(plan, name), getattr(read, name))


class SkippedTest(testtools.TestCase):
    def test_a_host_that_cannot_be_emptied_keeps_all_its_servers(self):
        broken = b.server("broken", "h1", state="error")
        servers = [broken, ("web", "h1"), ("db", "h2")]

        plan = maintain(cloud(b.hosts(4, 4, 4), *servers))

        self.assertEqual("partial", plan.outcome)
        self.assertEqual({"h1": "stranded"}, skipped(plan))
        self.assertEqual(["broken"], [each.id for each in plan.stranded])
        self.assertEqual(["db"], [move.server for move in plan.moves])

    def test_a_full_cloud_is_refused(self):
        servers = [("a", "h1", "c4"), ("b", "h2", "c4")]

        plan = maintain(cloud(b.hosts(4, 4), *servers))

        self.assertEqual("refused", plan.outcome)
        self.assertEqual("capacity", plan.refusal.code)
        self.assertEqual([True, True], [s.proved for s in plan.stranded])

    def test_the_only_host_is_maintained_only_if_it_is_empty(self):
        self.assertEqual(["h1"], waves(maintain(cloud(b.hosts(4)))))
        plan = maintain(cloud(b.hosts(4), ("web", "h1")))
        self.assertEqual("refused", plan.outcome)

    def test_a_down_host_is_not_evacuated(self):
        hosts = b.hosts(4) | {"h2": b.host(state="down")}

        plan = maintain(cloud(hosts, ("web", "h2")))

        self.assertEqual(({"h2": "down"}, ()), (skipped(plan), plan.moves))

    def test_a_disabled_host_stays_so_and_takes_nothing(self):
        hosts = b.hosts(4, 4) | {"h3": b.host(state="disabled")}

        plan = maintain(cloud(hosts, ("a", "h1"), ("b", "h3")))

        own = [each for each in story(plan) if each.endswith("h3")]
        self.assertEqual(("planned", ["maintain h3"]), (plan.outcome, own))

    def test_a_host_with_a_resize_to_confirm_is_still_needed(self):
        resized = b.server("web", "h1", state="resized", also_on=["h2"])

        plan = maintain(cloud(b.hosts(4, 4, 4), resized), "h2", "h3")

        self.assertEqual({"h2": "still-needed"}, skipped(plan))

    def test_the_nodes_of_one_service_go_together_or_not_at_all(self):
        plain = cloud(b.hosts(4, 4, 4))
        *nodes, other = plain.fleet.hosts
        nodes = [dataclasses.replace(n, service="ironic") for n in nodes]
        lived = dataclasses.replace(plain, fleet=Fleet([*nodes, other]))

        self.assertEqual(["h1 h2", "h3"], waves(maintain(lived, most=2)))
        self.assertEqual(
            {"h1": "shared-service"}, skipped(maintain(lived, "h1"))
        )
        self.assertEqual(["h3"], waves(maintain(lived, most=1)))

    def test_whenever_time_runs_out_the_waves_so_far_are_a_plan(self):
        lived = snapshot.read(lived_in.snapshot(0.6, 1, 6, SIZES))

        plans = [maintain(lived, budget=ticking(n)) for n in range(0, 400, 20)]

        outcomes = {plan.outcome for plan in plans}
        self.assertEqual({"undecided", "partial", "planned"}, outcomes)
        for plan in filter(lambda each: each.skipped, plans):
            self.assertEqual("time-limit", plan.undecided.code)


class VerifierTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.cloud = cloud(b.racks(1, 3), ("web", "r1-h1"))
        self.plan = maintain(self.cloud)

    def assert_fault(self, words, plan=None, **more):
        asked = request(self.cloud, **more)
        found = verify.faults(self.cloud, plan or self.plan, asked)
        self.assertIn(words, " ".join(found))

    def changed(self, told, **fields):
        steps, at = list(self.plan.steps), story(self.plan).index(told)
        steps[at] = dataclasses.replace(steps[at], **fields)
        return dataclasses.replace(self.plan, steps=tuple(steps))

    def test_no_link_can_be_left_out(self):
        for at, step in enumerate(self.plan.steps):
            for link in step.after:
                steps = list(self.plan.steps)
                after = tuple(each for each in step.after if each != link)
                steps[at] = dataclasses.replace(step, after=after)
                plan = dataclasses.replace(self.plan, steps=tuple(steps))
                self.assert_fault("wave ", plan)

    def test_a_host_is_not_maintained_with_a_server_on_it(self):
        self.cloud = cloud(b.racks(1, 3), ("web", "r1-h1"), ("new", "r1-h2"))

        self.assert_fault("other servers stay behind")

    def test_the_limits_hold(self):
        self.assert_fault("more than 1 hosts", most=1)
        self.assert_fault("of one rack", per={"rack": 1})

    def test_no_host_is_forgotten_or_done_again(self):
        self.assert_fault("not every host", done=["r1-h1"])
        self.assert_fault(
            "other hosts", self.changed("maintain r1-h1", host="r1-h2")
        )


class AnyCloudTest(testtools.TestCase):
    @settings(max_examples=25)
    @given(st.randoms(use_true_random=True), st.booleans())
    def test_each_host_is_empty_when_it_is_maintained(self, pick, downtime):
        lived, _ = b.read(*awkward.cloud(pick, size=6))
        most = pick.choice([None, 1, 2])

        plan = maintain(
            lived,
            most=most,
            allow_downtime=downtime,
            budget=b.endless(quick=True),
        )

        where = {key: each.host for key, each in lived.servers.items()}
        for step in plan.steps:
            if step.takes:
                where[step.key] = step.host
            elif step.action == "maintain":
                self.assertNotIn(step.host, where.values())

    @settings(max_examples=15)
    @given(st.randoms(use_true_random=True))
    def test_nova_would_give_the_cells_that_are_stated(self, pick):
        lived = numa.crowded(pick, hosts=5, servers=6)

        plan = maintain(lived, budget=b.endless(quick=True))

        stated = {s.id: s.takes.claim for s in plan.steps if s.takes}
        self.assertEqual(stated, numa.replayed(lived, plan, pick))

    def test_planning_again_after_each_wave_does_as_well_as_the_peer(self):
        doc = lived_in.snapshot(0.7, 1, 40, SIZES)
        empty = {"capacity": doc["hosts"]["h00000"]["capacity"]}
        for more in ({}, {"new": empty}):
            doc["hosts"] |= more
            lived, done, ran = snapshot.read(doc), [], []
            while len(done) < len(lived.fleet):
                spent = sum(wave.detours for wave in ran)
                plan = maintain(lived, done=done, detours=spent)
                ran.append(plan.waves[0])
                lived = moves.after(lived, plan.moves[: ran[-1].moves])
                done += ran[-1].hosts

            most_waves, most_moves = maintenance.greedy(doc)
            self.assertLessEqual(len(ran), most_waves)
            self.assertLessEqual(sum(w.moves for w in ran), most_moves * 1.05)
