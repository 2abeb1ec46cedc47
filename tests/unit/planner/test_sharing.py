"""A sharing provider is one pool for all of its hosts."""

import itertools
import random
from collections import Counter

import testtools
from hypothesis import given
from hypothesis import strategies as st

from bayplan.formats import snapshot as snapshot_format
from bayplan.planner import verify
from bayplan.planner.capacity import counting
from tests.unit import builders as b
from tests.unit.planner.moves.story import drain

FLAVORS = {
    f"d{n}": {"vcpus": 1, "ram_mb": 1024, "disk_gb": n} for n in range(1, 10)
}
STEERED = {"filters": ["ServerGroupAffinityFilter", "BayplanFilter"]}


def snapshot(pools, *hosts, **sections):
    """Each host is the names of its pools, and perhaps its own disk."""
    return b.snapshot(
        {
            f"h{n}": b.host(
                shares=[each for each in host if each in pools],
                capacity=[("DISK_GB", gb) for gb in host if gb not in pools],
            )
            for n, host in enumerate(hosts, 1)
        },
        flavors=FLAVORS,
        sharing_providers={
            name: {"capacity": {"DISK_GB": size}}
            for name, size in pools.items()
        },
        **sections,
    )


def ceph(size, hosts=3, **sections):
    return snapshot({"ceph": size}, *[["ceph"]] * hosts, **sections)


def wanting(**counts):
    return b.manifest(**{n: b.group(c, n) for n, c in counts.items()})


def peaks(doc, steps):
    """The most that steps could add to each pool, in any order."""
    pool = {name: host["shares"][0] for name, host in doc["hosts"].items()}
    before, most = {}, Counter()
    for step in steps:
        before[step.id] = set(step.after).union(*map(before.get, step.after))
    for size in range(1, len(steps) + 1):
        for begun in itertools.combinations(steps, size):
            ended = set().union(*(before[step.id] for step in begun))
            if not ended <= {step.id for step in begun}:
                continue
            load = Counter()
            for step in begun:
                frees = step.frees if step.id in ended else None
                for slot, sign in (step.takes, 1), (frees, -1):
                    if slot:
                        gb = slot.resources["DISK_GB"]
                        load[pool[slot.host]] += sign * gb
            most |= load
    return most


class FirstPlacementTest(testtools.TestCase):
    def test_the_pool_is_counted_once_with_its_usage(self):
        doc = ceph(
            20,
            servers=[b.server("x", "h1", "d5")],
            allocations={"ceph": {"volume": {"DISK_GB": 3}}},
        )

        self.assertEqual((), b.plan(doc, wanting(d4=3)).warnings)
        self.assertIn(
            "needs 13 DISK_GB; the hosts that could take its servers have at "
            "most 12 free",
            b.plan(doc, wanting(d4=2, d5=1)).refusal.message,
        )

    def test_a_hold_on_one_host_counts_on_the_others(self):
        slot = b.slot("a", "h1") | {"resources": {"DISK_GB": 7}}
        held = b.hold(b.manifest(name="other", a=b.group()), slot)

        plan = b.plan(ceph(10, holds=[held]), wanting(d4=1))

        self.assertEqual("refused", plan.outcome)

    def test_capacity_counts_each_pool(self):
        doc = snapshot({"a": 9, "b": 5}, ["a"], ["a"], ["b"], [4])
        cloud, app = b.read(doc, wanting(d2=1, d3=1))

        found = counting.of_flavor(cloud, "p", "d2")
        copies = counting.of_deployment(cloud, app, b.endless())

        self.assertEqual(4 + 2 + 2, found.at_most)
        self.assertEqual((3, 3), (copies.at_least, copies.at_most))

    def test_a_server_is_not_split_between_a_host_s_disk_and_the_pool(self):
        doc = snapshot({"ceph": 20}, *[["ceph", 5]] * 3)

        plan = b.plan(doc, wanting(d6=3))

        self.assertIn("which of several providers", plan.warnings[0])
        self.assertEqual("refused", b.plan(doc, wanting(d6=4)).outcome)

    def test_the_verifier_adds_up_the_hosts(self):
        cloud, app = b.read(ceph(10), wanting(d6=2))

        plan = b.plan_to(cloud, app, {"d6": ["h1", "h2"]})

        self.assertEqual(
            ["ceph would be short of DISK_GB"],
            list(verify.faults(cloud, app, plan)),
        )

    def test_a_snapshot_is_read_as_it_was_written(self):
        others = {"ceph": {"volume": {"DISK_GB": 3}}}
        doc = snapshot({"ceph": 9}, ["ceph"], ["ceph", 5], allocations=others)
        cloud = snapshot_format.read(doc)

        again = snapshot_format.read(snapshot_format.write(cloud))

        self.assertEqual(cloud.fleet.hosts, again.fleet.hosts)
        self.assertEqual(others, dict(again.allocations))

    @given(st.integers(0, 2**32))
    def test_the_verdict_is_that_of_trying_every_layout(self, seed):
        pick = random.Random(seed)
        pools = {name: pick.randint(4, 16) for name in "ab"}
        hosts = [pick.choice([["a"], ["a"], ["b"], [6]]) for _ in range(3)]
        sizes = [pick.randint(2, 6) for _ in range(pick.randint(2, 5))]

        def fits(layout):
            load = Counter()
            for size, at in zip(sizes, layout, strict=True):
                load[hosts[at][0] if hosts[at][0] in pools else at] += size
            return all(n <= pools.get(key, 6) for key, n in load.items())

        layouts = itertools.product(range(3), repeat=len(sizes))
        counts = Counter(f"d{size}" for size in sizes)
        plan = b.plan(snapshot(pools, *hosts), wanting(**counts))

        possible = any(map(fits, layouts))
        self.assertEqual("planned" if possible else "refused", plan.outcome)


class ChangesTest(testtools.TestCase):
    def test_a_new_server_waits_for_a_deletion_on_another_host(self):
        doc = ceph(
            10,
            servers=[b.server("app/d6-0", "h1", "d6")],
            deployments=[wanting(d6=1)],
        )
        doc["hosts"]["h1"]["state"] = "disabled"

        steps = {s.action: s for s in b.plan(doc, wanting(d7=1)).steps}

        self.assertIn(steps["delete"].id, steps["create"].after)

    def test_a_move_takes_room_at_both_ends(self):
        servers = [b.server(name, "h1", "d4") for name in "xy"]

        def drained(size):
            doc = ceph(size, servers=servers, policy=STEERED)
            cloud = snapshot_format.read(doc)
            return [step.after for step in drain(cloud, "h1").steps]

        self.assertEqual([], drained(11))
        self.assertEqual([(), (1,)], drained(12))

    def test_without_the_filter_a_move_needs_a_host_with_its_own_disk(self):
        hosts = ["ceph"], ["ceph"], [4]
        servers = [b.server(name, "h1", "d4") for name in "xy"]
        doc = snapshot({"ceph": 100}, *hosts, servers=servers)

        plan = drain(snapshot_format.read(doc), "h1")

        self.assertEqual("partial", plan.outcome)
        self.assertEqual(["h3"], [step.host for step in plan.steps])

    def test_no_server_is_shelved_that_nova_could_not_unshelve(self):
        doc = ceph(
            100,
            servers=[b.server(name, "h1", "d4") for name in "xy"],
            server_groups=[
                {"name": "pair", "policy": "affinity", "members": ["x", "y"]}
            ],
            policy=STEERED,
        )

        plan = drain(snapshot_format.read(doc), "h1", allow_downtime=True)

        self.assertEqual((), plan.steps)

    @given(st.integers(0, 2**32))
    def test_no_order_of_an_update_or_a_drain_overfills_a_pool(self, seed):
        pick = random.Random(seed)
        hosts = [["a"], ["a"], [pick.choice("ab")]]
        size, where = pick.randint(2, 4), pick.choices(range(3), k=3)
        free = {name: pick.randint(0, 7) for name in "ab"}
        pools = Counter(free)
        pools.update(hosts[at][0] for at in where for _ in range(size))
        doc = snapshot(
            pools,
            *hosts,
            servers=[
                b.server(f"app/a-{n}", f"h{at + 1}", f"d{size}")
                for n, at in enumerate(where)
            ],
            deployments=[b.manifest(a=b.group(3, f"d{size}"))],
            policy=STEERED,
        )
        wanted = b.manifest(
            a=b.group(pick.randint(1, 3), f"d{size + pick.randint(0, 1)}"),
            z=b.group(pick.randint(0, 2), "d3"),
        )

        update = b.plan(doc, wanted)
        moves = drain(snapshot_format.read(doc), "h1")

        self.assertNotEqual("undecided", update.outcome)
        for steps in update.steps, moves.steps:
            for name, most in peaks(doc, steps).items():
                self.assertLessEqual(most, free[name])
