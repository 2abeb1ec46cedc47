"""Freeing hosts, and making room for a flavor."""

import itertools
import random

from hypothesis import given, settings
from hypothesis import strategies as st

from bayplan.formats import move_request, snapshot
from bayplan.model.move_request import MoveRequest
from bayplan.model.moves import Purpose, RebalanceGoal, RoomFor
from bayplan.planner import moves
from bayplan.planner.capacity import counting
from bayplan.planner.moves import results
from bayplan.planner.moves.rebalancing import every_plan
from benchmarks import lived_in
from tests.unit import builders as b
from tests.unit.planner.moves import awkward, numa
from tests.unit.planner.moves.story import (
    MovesTest,
    cloud,
    nova_group,
    ticking,
)

SHAPES = {
    f"c{n}m{gb}": {"vcpus": n, "ram_mb": 1024 * gb}
    for n, gb in itertools.product(range(1, 5), repeat=2)
}
SIZES = [(n, n * gb * 1024) for n in (2, 4, 8, 32) for gb in (2, 2, 4)]
FEWER = settings(max_examples=settings().max_examples // 2)


def free(cloud, most, budget=None):
    goal = RebalanceGoal.FREE_HOSTS
    return moves.rebalance(cloud, goal, most, budget or b.endless())


def room(cloud, flavor, most, budget=None):
    goal, wanted = RebalanceGoal.ROOM, RoomFor(flavor, "default")
    budget = budget or b.endless()
    return moves.rebalance(cloud, goal, most, budget, room_for=wanted)


def even(cloud):
    return moves.rebalance(cloud, RebalanceGoal.EVEN_LOAD, 50, b.endless())


def in_use(fill, hosts=20):
    return snapshot.read(lived_in.snapshot(fill, 1, hosts, SIZES))


class Small:
    """Three hosts and a few servers, whose every plan can be listed."""

    def __init__(self, pick):
        self.sizes = {
            name: (pick.randint(4, 7), pick.randint(4, 7)) for name in "xyz"
        }
        self.flavors, self.start = {}, {}
        for name in "abcdef":
            host = pick.choice("xyz")
            self.flavors[name] = pick.choice(sorted(SHAPES))
            if self.places(self.start, host, self.flavors[name]):
                self.start[name] = host
        self.apart = list({h: s for s, h in self.start.items()}.values())[:2]
        self.cloud = cloud(
            {
                name: b.host(cpus, capacity={"MEMORY_MB": 1024 * gb})
                for name, (cpus, gb) in self.sizes.items()
            },
            *((s, host, self.flavors[s]) for s, host in self.start.items()),
            flavors=SHAPES,
            server_groups=[nova_group("anti-affinity", *self.apart)],
        )

    def places(self, layout, host, flavor):
        here = [self.flavors[s] for s in layout if layout[s] == host]
        return min(
            (size - sum(int(each[at]) for each in here)) // int(flavor[at])
            for size, at in zip(self.sizes[host], (1, 3), strict=True)
        )

    def layouts(self, layout, most, hosts="xyz"):
        """Yield each, with its moves, that moving servers once reaches."""
        yield layout, sum(layout[s] != self.start[s] for s in layout)
        for name, host in itertools.product(layout if most else (), hosts):
            rivals = self.apart if name in self.apart else [name]
            if (
                layout[name] == self.start[name]
                and all(layout[each] != host for each in rivals)
                and self.places(layout, host, self.flavors[name])
            ):
                yield from self.layouts(layout | {name: host}, most - 1, hosts)


class SearchTest(MovesTest):
    def as_in_a_large_cloud(self):
        self.patch(every_plan, "_MOST_LAYOUTS", 0)


class FreeHostsTest(SearchTest):
    def test_a_server_makes_way_for_one_whose_host_is_freed(self):
        self.as_in_a_large_cloud()
        found = cloud(
            b.hosts(4, 8, 8),
            ("a", "h1", "c4"),
            ("b", "h2", "c4"),
            ("c", "h2", "c2"),
            ("d", "h3", "c6"),
        )

        plan = free(found, 10)

        self.assert_moves(plan, "c h2>h3", "a h1>h2")
        self.assertEqual((("h1",), (1,)), (plan.vacated, plan.steps[1].after))
        self.assert_moves(free(found, 1), outcome="unchanged")

    def test_so_does_one_that_a_rule_keeps_apart_from_it(self):
        self.as_in_a_large_cloud()
        found = cloud(
            b.hosts(4, 8, 4),
            ("a", "h1", "c4"),
            ("b", "h2"),
            {"name": "c", "host": "h2", "flavor": "c1", "state": "error"},
            {"name": "d", "host": "h3", "flavor": "c2", "state": "error"},
            server_groups=[nova_group("anti-affinity", "a", "b")],
        )

        self.assert_moves(free(found, 10), "b h2>h3", "a h1>h2")

    def test_and_one_that_is_in_the_way_in_a_cell(self):
        self.as_in_a_large_cloud()
        hosts = {"h0": numa.host(4), "h1": numa.host(4, 5), "h2": numa.host(8)}
        found = numa.cloud(
            hosts,
            ("a", "h0", "p4"),
            ("b", "h1", "p2"),
            ("c", "h1", "p3"),
            ("d", "h2", "p6"),
        )

        self.assert_moves(free(found, 10), "b h1>h2", "a h0>h1")

    def test_a_crowded_cloud_ends_nearly_full_and_then_stays(self):
        found = in_use(0.75)

        plan = free(found, 1000)

        self.assertEqual(4, len(plan.vacated))
        self.assertEqual(len(plan.moves), len({m.key for m in plan.moves}))
        self.assertEqual(plan.steps, free(in_use(0.75), 1000).steps)
        self.assertEqual(
            (), free(results.after(found, plan.moves), 1000).steps
        )

    def test_whenever_time_runs_out_the_plan_is_whole(self):
        found = in_use(0.8, hosts=12)

        for looks in (1, 5, 20, 60, 150):
            plan = free(found, 1000, ticking(looks))

            left = results.after(found, plan.moves).residents
            self.assertFalse(any(map(left.get, plan.vacated)))
            self.assertEqual(bool(plan.steps), bool(plan.vacated))

    @given(st.randoms(use_true_random=True), st.integers(1, 4))
    def test_no_plan_for_a_small_cloud_does_better(self, pick, most):
        small = Small(pick)
        used = set(small.start.values())

        plan = free(small.cloud, most)

        best = max(
            (len(used - set(layout.values())), -count)
            for layout, count in small.layouts(small.start, most, used)
        )
        self.assertEqual(best, (len(plan.vacated), -len(plan.moves)))


class RoomTest(SearchTest):
    def test_scattered_room_is_brought_together(self):
        self.as_in_a_large_cloud()
        found = cloud(
            b.hosts(4, 4, 4, 4), *((f"s{n}", f"h{n}") for n in "1234")
        )

        counts = [room(found, "c4", most).room for most in (1, 2, 9)]

        self.assertEqual([("c4", 0, 1), ("c4", 0, 2), ("c4", 0, 3)], counts)

    def test_a_place_is_given_up_for_more_elsewhere(self):
        self.as_in_a_large_cloud()
        hosts = {
            "h1": b.host(4, capacity={"MEMORY_MB": 8192}),
            "h2": b.host(8, capacity={"MEMORY_MB": 4096}),
        }
        found = cloud(hosts, ("a", "h1", "c4m1"), flavors=SHAPES)

        plan = room(found, "c1", 5)

        self.assert_moves(plan, "a h1>h2")
        self.assertEqual(("c1", 4, 7), plan.room)

    def test_a_cell_is_cleared_on_a_host_whose_sums_suffice(self):
        self.as_in_a_large_cloud()
        found = numa.cloud(
            {"h0": numa.host(4, 4), "h1": numa.host(2)},
            ("a", "h0", "p2"),
            ("b", "h0", "p3"),
        )

        plan = room(found, "p4", 5)

        self.assert_moves(plan, "a h0>h1")
        self.assertEqual(("p4", 0, 1), plan.room)

    def test_quota_is_not_counted(self):
        found = cloud(
            b.hosts(4, 4), ("a", "h1"), ("b", "h2"), quota={"VCPU": 2}
        )

        self.assertEqual(("c4", 0, 1), room(found, "c4", 5).room)

    def test_the_request_is_stored_with_its_flavor(self):
        request = MoveRequest(
            Purpose.REBALANCE,
            goal=RebalanceGoal.ROOM,
            room_for=RoomFor("c4", "alpha"),
        )

        self.assertEqual(
            request, move_request.load(move_request.dump(request))
        )

    @given(st.randoms(use_true_random=True), st.integers(1, 4))
    def test_no_plan_for_a_small_cloud_does_better(self, pick, most):
        small, flavor = Small(pick), pick.choice(sorted(SHAPES))

        plan = room(small.cloud, flavor, most)

        best = max(
            (sum(small.places(layout, h, flavor) for h in "xyz"), -count)
            for layout, count in small.layouts(small.start, most)
        )
        self.assertEqual(best, (plan.room.after, -len(plan.moves)))


class AwkwardCloudTest(SearchTest):
    """A plan that fails the verifier raises UnsafePlan."""

    def clouds(self, seed):
        pick = random.Random(seed)
        plain, _ = b.read(*awkward.cloud(pick))
        yield plain, pick.choice(["c1", "c2", "c4"])
        yield numa.crowded(pick, hosts=5, servers=8), numa.flavor(pick)
        yield numa.awkward_cloud(pick)[0], pick.choice(["c1", "c2", "c3"])

    @FEWER
    @given(st.integers())
    def test_moves_are_made_only_for_room_that_capacity_counts(self, seed):
        self.as_in_a_large_cloud()
        for found, flavor in self.clouds(seed):
            plan = room(found, flavor, 6)

            _, before, after = plan.room
            later = results.after(found, plan.moves)
            count = counting.of_flavor(later, "default", flavor)
            self.assertEqual(bool(plan.steps), after > before)
            if "quota" not in count.limits:
                self.assertEqual(count.at_least, after)

    @FEWER
    @given(st.integers())
    def test_moves_are_made_only_for_hosts_that_end_empty(self, seed):
        self.as_in_a_large_cloud()
        for found, _ in self.clouds(seed):
            plan = free(found, 6)

            left = results.after(found, plan.moves).residents
            self.assertEqual(bool(plan.steps), bool(plan.vacated))
            self.assertFalse(any(map(left.get, plan.vacated)))
            self.assertLessEqual(len(plan.moves), 6)


class EvenLoadTest(MovesTest):
    def test_a_server_from_an_overfull_host_goes_straight_to_its_place(self):
        fixed = ("h1", "c4"), ("h1", "c3"), ("h2", "c4"), ("h3", "c1")
        asleep = (
            b.server(f"s{n}", *each, state="suspended")
            for n, each in enumerate(fixed)
        )
        found = cloud(b.hosts(6, 8, 5), ("web", "h1", "c2"), *asleep)

        first = even(found)

        self.assertNotEqual((), first.moves)
        self.assertEqual((), even(moves.after(found, first.moves)).moves)
