import copy
import itertools
from collections import Counter

import hypothesis
import testtools
from hypothesis import strategies as st

from bayplan.model.errors import InvalidInput
from bayplan.planner.budget import Budget
from bayplan.planner.capacity import counting
from tests.unit import builders as b
from tests.unit.planner import strategies
from tests.unit.planner.oracle import Oracle

NOTHING = b.manifest(a=b.group())


def servers(snapshot, flavor, **more):
    cloud, _ = b.read(snapshot, NOTHING)
    return counting.of_flavor(cloud, cloud.default_project, flavor, **more)


def copies(snapshot, manifest, budget=None):
    cloud, deployment = b.read(snapshot, manifest)
    return counting.of_deployment(cloud, deployment, budget or b.endless())


def span(capacity):
    return capacity.at_least, capacity.at_most


def fit(snapshot, manifest, wanted, after=()):
    """Whether so many copies can be built, one deployment after another."""
    if not wanted:
        return True
    own = manifest | {"name": f"copy{wanted}"}
    for layout in Oracle(snapshot, own).layouts():
        # Copies are alike, so one order of their layouts is enough.
        if (key := tuple(map(tuple, layout.values()))) < after:
            continue
        if wanted == 1:
            return True
        built = copy.deepcopy(snapshot)
        built.setdefault("deployments", []).append(own)
        for name, hosts in layout.items():
            group = own["groups"][name]
            for number, host in enumerate(hosts):
                member = f"{own['name']}/{name}-{number}"
                built["servers"] += [b.server(member, host, group["flavor"])]
                if "server_group" in group:
                    built["server_groups"][0]["members"].append(member)
        if fit(built, manifest, wanted - 1, key):
            return True
    return False


class Flavors(testtools.TestCase):
    def test_each_host_is_counted_by_itself(self):
        found = servers(b.snapshot(b.hosts(7, 7, 3)), "c4")
        self.assertEqual((2, 2), span(found))
        self.assertEqual(
            "2 more `c4` servers fit. The limit is VCPU.", found.message
        )

    def test_the_quota_may_come_first(self):
        found = servers(b.snapshot(b.hosts(16), quota={"VCPU": 7}), "c4")
        self.assertEqual(
            "1 more `c4` server fits. The limit is quota. The hosts have "
            "room for 4.",
            found.message,
        )

    def test_a_zone_and_a_root_disk_on_a_volume(self):
        hosts = {
            name: b.host(8, zone=name, capacity={"DISK_GB": 10})
            for name in ("az1", "az2")
        }
        disk = {"vcpus": 2, "ram_mb": 1, "disk_gb": 10}
        cloud = b.snapshot(hosts, flavors={"disk": disk})
        self.assertEqual(("DISK_GB",), servers(cloud, "disk").limits)
        found = servers(cloud, "disk", zones=["az1"], boot_from_volume=True)
        self.assertEqual((4, ("VCPU",)), (found.at_most, found.limits))

    def test_an_empty_cloud_and_an_unknown_flavor(self):
        cloud = b.snapshot({})
        self.assertEqual(
            "No more `c1` servers fit.", servers(cloud, "c1").message
        )
        error = self.assertRaises(InvalidInput, servers, cloud, "c44")
        self.assertEqual(
            "flavor: no flavor 'c44'; did you mean 'c4'?", str(error)
        )

    @hypothesis.given(strategies.cases(), st.sampled_from(["c3", "c5", "cpu"]))
    def test_that_many_can_be_built_and_no_more(self, case, flavor):
        count = servers(case.snapshot, flavor).at_most
        hypothesis.assume(count < 10)
        for more, outcome in ((0, "planned"), (1, "refused")):
            wish = b.manifest(name="new", a=b.group(count + more, flavor))
            if count + more:
                oracle = Oracle(case.snapshot, wish)
                self.assertEqual(outcome, oracle.outcome())


class Copies(testtools.TestCase):
    def test_each_copy_keeps_its_own_rule(self):
        hosts = b.racks(2, vcpus=40) | {"x": b.host(8, rack="r3")}
        rule = b.rule("anti-affinity", "db", level="rack", name="db-racks")
        found = copies(
            b.snapshot(hosts), b.manifest(rule, db=b.group(3, "c4"))
        )
        self.assertEqual(
            "2 more copies of app fit. The limits are db-racks and VCPU.",
            found.message,
        )

    def test_an_exclusive_rule_binds_between_copies(self):
        rule = b.rule("exclusive", "db", level="rack", name="alone")
        found = copies(
            b.snapshot(b.racks(3, 2)), b.manifest(rule, db=b.group())
        )
        self.assertEqual(((3, 3), ("alone",)), (span(found), found.limits))

    def test_copies_that_each_keep_three_hosts_to_themselves(self):
        rules = b.rule("exclusive", "db"), b.rule("anti-affinity", "db")
        wish = b.manifest(*rules, db=b.group(3))
        found = copies(b.snapshot(b.racks(100, 7)), wish)
        self.assertEqual((233, 233), span(found))

    def test_copies_share_a_nova_server_group_and_the_quota(self):
        group = {"name": "sg", "policy": "anti-affinity"}
        cloud = b.snapshot(b.racks(5), server_groups=[group])
        wish = b.manifest(db=b.group(2, server_group="sg"))
        self.assertEqual((2, 2), span(copies(cloud, wish)))
        found = copies(cloud | {"quota": {"instances": 3}}, wish)
        self.assertEqual(((1, 1), ("quota",)), (span(found), found.limits))

    def test_the_deployment_itself_and_its_hold_are_not_room(self):
        wish = b.manifest(db=b.group(1, "c2"))
        cloud = b.snapshot(
            b.hosts(8),
            servers=[b.server("app/db-0", "h1", "c2")],
            holds=[b.hold(wish, b.slot("db", "h1", "c2"))],
        )
        self.assertEqual((2, 2), span(copies(cloud, wish)))

    def test_thousands_are_counted_on_many_hosts(self):
        rule = b.rule("anti-affinity", "db", level="rack")
        wish = b.manifest(rule, db=b.group(3, "c4"), web=b.group(2, "c2"))
        found = copies(b.snapshot(b.racks(60, 20, vcpus=32)), wish)
        self.assertEqual(2400, found.at_most)
        self.assertGreater(found.at_least, 2350)

    def test_out_of_time_gives_a_range_that_holds(self):
        cloud = b.snapshot(b.hosts(7, 7, 7, 7))
        wish = b.manifest(a=b.group(1, "c4"), b=b.group(1, "c2"))
        spans = Counter()
        for ticks in range(0, 200, 3):
            clock = itertools.count().__next__
            found = copies(cloud, wish, Budget(ticks, clock))
            self.assertTrue(found.at_least <= 4 <= found.at_most)
            exact = found.at_least == found.at_most
            self.assertEqual(exact, "not found" not in found.message)
            spans[exact] += 1
        self.assertEqual(2, len(spans))

    def test_a_manifest_with_no_servers_has_no_answer(self):
        empty = b.manifest(a=b.group(0))
        self.assertRaises(InvalidInput, copies, b.snapshot(b.hosts(1)), empty)

    @hypothesis.given(strategies.cases())
    def test_that_many_can_be_built_and_no_more(self, case):
        snapshot, manifest = case
        size = sum(group["count"] for group in manifest["groups"].values())
        room = sum(h["capacity"]["VCPU"] for h in snapshot["hosts"].values())
        hypothesis.assume(0 < size <= 5 and room <= 32)
        low, high = span(copies(snapshot, manifest))
        self.assertEqual(low, high)
        hypothesis.assume((high + 1) * size <= 10)
        self.assertTrue(fit(snapshot, manifest, low))
        self.assertFalse(fit(snapshot, manifest, high + 1))
