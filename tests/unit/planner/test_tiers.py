"""The tiers of the search, each by itself."""

import itertools
import random

import numpy as np
import testtools
from hypothesis import assume, given
from hypothesis import strategies as st

from bayplan.model.plan import Outcome
from bayplan.planner import planning, verify
from bayplan.planner.budget import Budget, OutOfTime
from bayplan.planner.placement import (
    bounds,
    exact,
    greedy,
    host_reduction,
    pattern_packing,
    patterns,
    pricing,
)
from bayplan.planner.placement.compiler import compile_request
from bayplan.planner.placement.local import LocalSearch
from bayplan.planner.placement.rule_penalties import RulePenalties
from bayplan.planner.refusal import conflict
from bayplan.planner.request import resolve
from bayplan.planner.rules.constraint_costs import tally_for
from tests.unit import builders as b
from tests.unit.planner import planted, strategies
from tests.unit.planner.oracle import Oracle

seeds = st.integers(0, 10_000)


def compiled(snapshot, manifest):
    return compile_request(resolve(*b.read(snapshot, manifest)), b.endless())


def faults(snapshot, manifest, layout):
    """Ask the verifier about a layout in the search's numbering."""
    cloud, deployment = b.read(snapshot, manifest)
    named = {
        name: [cloud.fleet.hosts[host].name for host in hosts]
        for name, hosts in zip(sorted(deployment.groups), layout, strict=True)
    }
    plan = b.plan_to(cloud, deployment, named)
    return verify.faults(cloud, deployment, plan)


def small(seed, **more):
    return planted.request(seed, racks=4, hosts_each=2, groups=6, **more)


def exact_triples(seed, hosts):
    """Hosts of 100 VCPUs and 100 GiB, each cut into three servers."""
    rng, flavors = random.Random(seed), {}
    for host in range(hosts):
        cuts = [[rng.randint(26, 37) for _ in range(2)] for _ in range(2)]
        sizes = zip(*([*cut, 100 - sum(cut)] for cut in cuts), strict=True)
        for n, (vcpus, gib) in enumerate(sizes):
            flavors[f"f{n}x{host}"] = {"vcpus": vcpus, "ram_mb": gib * 1024}
    groups = {name: b.group(1, name) for name in flavors}
    cloud = b.snapshot(b.hosts(*[100] * hosts), flavors=flavors)
    return cloud, b.manifest(**groups)


class TightRequests(testtools.TestCase):
    def test_a_planted_layout_is_found_where_greedy_is_stuck(self):
        stuck = 0
        for seed in range(12):
            request = planted.request(seed, spare=0.15)
            stuck += b.plan(*request, quick=True).outcome is Outcome.UNDECIDED
            self.assertEqual(Outcome.PLANNED, b.plan(*request).outcome, seed)
        self.assertGreater(stuck, 6)

    def test_a_few_tight_groups_in_a_large_easy_request_are_refused(self):
        # The fours take one edge host, and the threes overfill the other.
        hosts = b.racks(200, 5, vcpus=64) | {
            "a": b.host(11, zone="edge"),
            "b": b.host(11, zone="edge"),
        }
        manifest = b.manifest(
            b.rule("affinity", "fours", name="pair"),
            b.rule("apart", "fours", "threes", name="separate"),
            fours=b.group(2, "c4", zones=["edge"]),
            threes=b.group(4, "c3", zones=["edge"]),
            web=b.group(500, "c2"),
        )

        plan = b.plan(b.snapshot(hosts), manifest)

        self.assertEqual(Outcome.REFUSED, plan.outcome)

    def test_the_plan_does_not_depend_on_the_time_limit(self):
        cloud, deployment = b.read(*planted.request(1, spare=0.1))
        ticks = itertools.count()
        slow = Budget(1e6, lambda: next(ticks))

        self.assertEqual(
            planning.plan(cloud, deployment, b.endless()),
            planning.plan(cloud, deployment, slow),
        )

    def test_time_may_run_out_at_any_point_without_a_wrong_answer(self):
        cloud, deployment = b.read(*exact_triples(0, 8))
        outcomes = set()
        for checks in (1, 10, 100, 300, 1000, 3000, 10**7):
            ticks = itertools.count()
            budget = Budget(checks, lambda ticks=ticks: next(ticks))
            outcomes.add(planning.plan(cloud, deployment, budget).outcome)
        self.assertEqual({Outcome.UNDECIDED, Outcome.PLANNED}, outcomes)


class Tallies(testtools.TestCase):
    @given(seeds)
    def test_prices_are_the_changes_in_cost(self, seed):
        problem, rng = compiled(*small(seed)), random.Random(seed)
        layout = [
            rng.choices(range(problem.hosts), k=need.count)
            for need in problem.needs
        ]
        for constraint in problem.constraints:
            tally = tally_for(constraint, layout)
            if len(getattr(constraint, "floors", [0])) > 1:
                continue
            group, before = rng.choice(constraint.groups), tally.cost()
            anywhere = constraint.level.codes[rng.randrange(problem.hosts)]
            occupied = constraint.level.codes[layout[group][0]]
            joining, leaving = tally.joining(group), tally.leaving(group)
            self.assertEqual(
                joining[anywhere], tally.joining_at(group, anywhere)
            )
            tally.put(group, anywhere)
            self.assertEqual(joining[anywhere], tally.cost() - before)
            tally.put(group, anywhere, -1)
            tally.put(group, occupied, -1)
            self.assertEqual(leaving[occupied], before - tally.cost())


class Local(testtools.TestCase):
    @given(seeds)
    def test_from_nothing_it_finds_a_layout_that_keeps_caps(self, seed):
        request = small(seed, spare=0.3, kinds=("anti-affinity", "spread"))
        problem = compiled(*request)
        nothing = [[] for _ in problem.needs]

        layout = LocalSearch(problem, nothing, b.endless()).run(10**9)

        self.assertEqual([], faults(*request, layout))

    def test_it_gives_up_after_its_share_of_work(self):
        cloud = b.snapshot(b.hosts(5, 5))
        problem = compiled(cloud, b.manifest(db=b.group(3, "c3")))
        start = greedy.place(problem, b.endless())

        self.assertIsNone(LocalSearch(problem, start, b.endless()).run(10**5))


class Exact(testtools.TestCase):
    @given(seeds)
    def test_it_finds_a_planted_layout_among_the_essential_hosts(self, seed):
        request = small(seed)
        problem = compiled(*request)
        hosts, _ = host_reduction.essential(problem, b.endless())

        verdict = exact.Model(problem.on(hosts), b.endless()).solve(10)

        layout = host_reduction.widened(verdict.layout, hosts)
        self.assertEqual([], faults(*request, layout))

    def test_a_thousand_like_hosts_fold_to_one_for_each_server(self):
        hosts = b.hosts(*[8] * 1000) | {"odd": b.host(3)}
        problem = compiled(b.snapshot(hosts), b.manifest(db=b.group(4, "c3")))

        kept, choices = host_reduction.essential(problem, b.endless())

        self.assertEqual((5, 5), (len(kept), choices))

    def test_hosts_that_a_spread_counts_are_not_folded_into_others(self):
        hosts = b.hosts(8, 8) | {f"z{n}": b.host(zone="z1") for n in (1, 2)}
        manifest = b.manifest(
            b.rule("spread", "a", max_skew=0, name="even"),
            a=b.group(2, zones=["z1"]),
        )
        problem = compiled(b.snapshot(hosts), manifest)
        # Without the zones, no screen tells the hosts apart.
        problem = conflict.core(problem, ["even"])

        kept, _ = host_reduction.essential(problem, b.endless())

        verdict = exact.Model(problem.on(kept), b.endless()).solve(10)
        self.assertFalse(verdict.impossible)


class Patterns(testtools.TestCase):
    @given(
        st.lists(st.tuples(st.integers(1, 3), st.integers(2, 8)), max_size=4),
        st.integers(0, 12),
    )
    def test_all_fillings_within_the_slack_are_listed(self, groups, slack):
        assume(groups)
        specs = {
            f"g{n}": b.group(count, f"c{size}")
            for n, (count, size) in enumerate(groups)
        }
        problem = compiled(b.snapshot(b.hosts(12)), b.manifest(**specs))
        servers = [
            g for g, (count, _) in enumerate(groups) for _ in range(count)
        ]
        expected = {
            chosen
            for length in range(1, 7)
            for chosen in itertools.combinations(servers, length)
            if 12 - slack <= sum(groups[g][1] for g in chosen) <= 12
        }

        listed = [
            tuple(sorted(pattern))
            for found in patterns.fillings(
                problem, 0, np.array([slack, slack * 1024]), 999, b.endless()
            )
            for pattern in found.T.tolist()
        ]

        self.assertEqual(sorted(expected), sorted(listed))

    def test_pattern_packing_fills_every_host_to_the_brim(self):
        request = exact_triples(seed=1, hosts=15)
        problem = compiled(*request)
        kinds = host_reduction.classes(
            problem, np.arange(problem.hosts), b.endless()
        )

        layout = pattern_packing.pack(problem, kinds, b.endless())

        self.assertEqual([], faults(*request, layout))

    def test_pattern_packing_uses_hosts_of_several_kinds(self):
        cloud = b.snapshot(b.hosts(*[10] * 6, *[13] * 4))
        manifest = b.manifest(
            a=b.group(4, "c7"), b=b.group(10, "c6"), c=b.group(6, "c4")
        )
        problem = compiled(cloud, manifest)
        kinds = host_reduction.classes(
            problem, np.arange(problem.hosts), b.endless()
        )

        layout = pattern_packing.pack(problem, kinds, b.endless())

        self.assertEqual([], faults(cloud, manifest, layout))


class Packing(testtools.TestCase):
    def test_a_server_goes_to_the_host_that_is_shaped_like_it(self):
        hosts = {
            "cores": b.host(16, capacity={"MEMORY_MB": 16384}),
            "memory": b.host(16, capacity={"MEMORY_MB": 65536}),
        }
        cloud = b.snapshot(hosts, flavors={"db": {"vcpus": 2, "ram_mb": 8192}})

        plan = b.plan(cloud, b.manifest(db=b.group(1, "db")))

        self.assertEqual({"db": ["memory"]}, b.layout(plan))

    def test_an_empty_host_is_opened_last_whatever_its_shape(self):
        hosts = {
            "empty": b.host(16),
            "used": b.host(16, capacity={"MEMORY_MB": 65536}),
        }
        cloud = b.snapshot(hosts, servers=[b.server("other", "used")])

        plan = b.plan(cloud, b.manifest(web=b.group(1, "c2")))

        self.assertEqual({"web": ["used"]}, b.layout(plan))


class Pigeonholes(testtools.TestCase):
    """No count of room refutes these, and CP-SAT alone would take hours."""

    def assert_disproved(self, hosts, manifest):
        problem = compiled(b.snapshot(hosts), manifest)
        self.assertIsNone(bounds.shortage(problem, b.endless()))
        self.assertTrue(pricing.disproves(problem, 100, b.endless()))

    def test_large_servers_leave_pieces_too_small_for_the_rest(self):
        manifest = b.manifest(a=b.group(60, "c6"), b=b.group(81, "c5"))
        self.assert_disproved(b.hosts(*[10] * 100), manifest)

    def test_groups_that_must_be_apart_each_spill_into_a_second_rack(self):
        groups = {f"g{n}": b.group(4, "c8") for n in range(7)}
        rule = b.rule("apart", *groups, level="rack")
        self.assert_disproved(b.racks(13, 3), b.manifest(rule, **groups))

    def test_exclusive_groups_each_waste_part_of_a_host(self):
        groups = {f"g{n}": b.group(3, "c3") for n in range(11)}
        rules = [b.rule("exclusive", name) for name in groups]
        self.assert_disproved(b.hosts(*[8] * 20), b.manifest(*rules, **groups))

    def test_each_rack_has_room_for_one_whole_group_and_a_half(self):
        groups = {f"g{n}": b.group(5, "c4") for n in range(13)}
        rules = [b.rule("affinity", name, level="rack") for name in groups]
        self.assert_disproved(b.racks(12, 4), b.manifest(*rules, **groups))

    def test_rules_that_contradict_each_other_are_the_whole_conflict(self):
        manifest = b.manifest(
            b.rule("affinity", "a", "b", level="rack", name="near"),
            b.rule("apart", "a", "b", level="rack", name="far"),
            a=b.group(20),
            b=b.group(20),
        )

        refusal = b.plan(b.snapshot(b.racks(100, 20)), manifest).refusal

        self.assertEqual(("near", "far"), refusal.conflict)
        self.assertTrue(refusal.minimal)

    @given(seeds)
    def test_a_planted_layout_is_never_disproved(self, seed):
        problem = compiled(*small(seed, spare=0))
        self.assertFalse(pricing.disproves(problem, 24, b.endless()))

    @given(strategies.cases())
    def test_what_the_oracle_can_place_is_never_disproved(self, case):
        assume(Oracle(*case).outcome() == "planned")
        self.assertFalse(pricing.disproves(compiled(*case), 50, b.endless()))


class WholeSides(testtools.TestCase):
    """Layouts that no single move or swap leads towards."""

    def search(self, hosts, manifest, start):
        request = b.snapshot(hosts), manifest
        local = LocalSearch(compiled(*request), start, b.endless())
        self.assertEqual([], faults(*request, local.run(10**8)))

    def test_a_group_that_must_stay_together_changes_rack_as_one(self):
        hosts = b.racks(1, 4, vcpus=4) | {
            f"r2-h{n}": b.host(4, rack="r2") for n in range(1, 6)
        }
        manifest = b.manifest(
            b.rule("affinity", "a", level="rack"), a=b.group(5, "c4")
        )
        self.search(hosts, manifest, [[0, 1, 2, 3]])

    def test_the_larger_side_leaves_a_rack_that_the_smaller_needs(self):
        hosts = b.racks(2, 8, vcpus=4) | {"r1-big": b.host(8, rack="r1")}
        manifest = b.manifest(
            b.rule("apart", "many", "one", level="rack"),
            many=b.group(8, "c4"),
            one=b.group(1, "c8"),
        )
        self.search(hosts, manifest, [[1, 2, 3, 4, 5, 6, 9, 10], []])

    def test_a_group_stays_put_if_no_rack_at_hand_admits_all_of_it(self):
        # The one rack that would do was left off the shortlist.
        hosts = {
            "x": b.host(zone="z1", rack="r1"),
            "y": b.host(zone="z2", rack="r2"),
        }
        manifest = b.manifest(
            b.rule("affinity", "a", "b", level="rack"),
            a=b.group(zones=["z1"]),
            b=b.group(zones=["z2"]),
        )
        problem = compiled(b.snapshot(hosts), manifest)

        local = LocalSearch(problem, [[], []], b.endless())

        self.assertIsNone(local.run(10**6))


class TimeLimit(testtools.TestCase):
    """Work that grows with the groups of one rule looks at the clock."""

    def problem(self, kind, **more):
        groups = {f"g{n}": b.group(zones=["z1"]) for n in range(50)}
        hosts = b.hosts(8) | {"in": b.host(64, zone="z1")}
        rule = b.rule(kind, *groups, **more)
        return compiled(b.snapshot(hosts), b.manifest(rule, **groups))

    def assert_stops(self, work, *args):
        ticks = itertools.count()
        self.assertRaises(OutOfTime, work, *args, Budget(25, ticks.__next__))

    def test_finding_where_groups_fit_together(self):
        problem = self.problem("affinity")
        self.assert_stops(
            bounds.lacking, problem, *problem.hard, problem.usage
        )

    def test_bounding_a_soft_rule(self):
        problem = self.problem("anti-affinity", soft=True)
        self.assert_stops(bounds.least_soft_cost, problem)

    def test_telling_hosts_apart(self):
        self.assert_stops(
            host_reduction.classes, self.problem("apart"), np.arange(2)
        )

    def test_pricing_each_side_of_a_rule(self):
        penalties = RulePenalties(self.problem("apart"), np.arange(50))
        self.assert_stops(penalties.refresh)


class Counting(testtools.TestCase):
    def test_more_groups_must_be_apart_than_there_are_racks(self):
        groups = {f"g{n}": b.group() for n in range(101)}
        rule = b.rule("apart", *groups, level="rack", name="separate")

        plan = b.plan(b.snapshot(b.racks(100)), b.manifest(rule, **groups))

        self.assertEqual(
            "separate needs 101 racks, one for each group with servers to "
            "place; "
            "at most 100 can take any.",
            plan.refusal.message,
        )
