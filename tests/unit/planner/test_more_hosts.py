"""The advice on which hosts to add, in refusals and for `capacity`."""

import hypothesis
import testtools

from bayplan.model.errors import InvalidInput
from bayplan.planner.capacity import counting
from tests.unit import builders as b
from tests.unit.planner import cells
from tests.unit.planner.fixing import changed
from tests.unit.planner.test_refusals_properties import refused

RACKS = b.rule("anti-affinity", "db", level="rack")


def hosts_fix(snapshot, manifest):
    fixes = b.plan(snapshot, manifest).refusal.fixes
    return next((fix for fix in fixes if fix.code == "add-hosts"), None)


class Refusals(testtools.TestCase):
    def assert_advice(self, message, *case):
        fix = hosts_fix(*case)
        self.assertEqual((message, True), (fix.message, fix.operator_only))
        self.assertEqual(
            "planned", b.plan(*changed(case, fix.changes)).outcome
        )

    def test_room_that_is_left_is_used_first(self):
        cloud = b.snapshot(b.hosts(8, 8), servers=[b.server("x", "h1", "c4")])
        wish = b.manifest(db=b.group(40, "c4"))
        self.assert_advice("Add 19 hosts like h1.", cloud, wish)

    def test_new_racks_are_in_the_group_s_zone(self):
        hosts = {f"h{n}": b.host(rack=f"r{n}", zone=f"az{n}") for n in (1, 2)}
        self.assert_advice(
            "Add 1 host like h2 in each of 2 new racks in zone az2.",
            b.snapshot(hosts),
            b.manifest(RACKS, db=b.group(3, zones=["az2"])),
        )

    def test_a_new_zone_has_new_racks(self):
        hosts = {f"h{n}": b.host(rack=f"r{n}", zone=f"az{n}") for n in (1, 2)}
        zones = b.rule("anti-affinity", "db", level="zone")

        fix = hosts_fix(b.snapshot(hosts), b.manifest(zones, db=b.group(3)))

        self.assertEqual("Add 1 host like h1 in a new zone.", fix.message)
        self.assertEqual(
            {"rack": "new-rack-1", "zone": "new-zone-1"},
            fix.changes[0]["topology"],
        )

    def test_servers_that_stay_together_get_the_rack_with_most_room(self):
        hosts = b.racks(3) | {"r2-h2": b.host(rack="r2")}
        together = b.rule("affinity", "db", level="rack")
        self.assert_advice(
            "Add 1 host like r2-h1 in rack r2.",
            b.snapshot(hosts),
            b.manifest(together, db=b.group(3, "c8")),
        )

    def test_a_large_host_is_suggested_only_if_it_saves_hosts(self):
        cloud = b.snapshot(b.hosts(32, 8, 8))
        for count, advice in ((7, "1 host like h2"), (10, "1 host like h1")):
            wish = b.manifest(db=b.group(count, "c8"))
            self.assert_advice(f"Add {advice}.", cloud, wish)

    def test_a_host_with_devices_is_copied_with_them(self):
        plain = cells.host(8, 8)
        cloud = cells.snapshot(plain, plain, cells.host(8, 8, gpus=(0, 1)))
        wish = b.manifest(db=b.group(5, "g2"))
        self.assert_advice("Add 2 hosts like h3.", cloud, wish)

    def test_a_host_is_copied_with_its_aggregates(self):
        specs = {"aggregate_instance_extra_specs:ssd": "true"}
        cloud = b.snapshot(
            b.hosts(8, 8, 8),
            flavors={"fast": {"vcpus": 8, "ram_mb": 1, "extra_specs": specs}},
            aggregates=[
                {"name": "ssd", "hosts": ["h3"], "metadata": {"ssd": "true"}}
            ],
        )
        wish = b.manifest(db=b.group(2, "fast"))
        self.assert_advice("Add 1 host like h3.", cloud, wish)

    def test_there_is_none_where_hosts_cannot_help(self):
        cloud, two = b.snapshot(b.racks(2, vcpus=4)), b.group(2, "c2")
        together = b.rule("affinity", "db", level="rack")
        for case in (
            (cloud | {"quota": {"VCPU": 1}}, b.manifest(db=two)),
            (cloud, b.manifest(RACKS, together, db=two)),
            (cloud, b.manifest(db=b.group(1, "c8"))),
        ):
            self.assertIsNone(hosts_fix(*case))

    @hypothesis.settings(max_examples=40)
    @hypothesis.given(refused())
    def test_the_advice_is_enough_and_has_no_host_to_spare(self, case):
        changes = fix.changes if (fix := hosts_fix(*case)) else ()
        for at, change in enumerate(changes):
            fewer = [*changes]
            fewer[at] = {**change, "hosts": change["hosts"] - 1}
            self.assertTrue(b.plan(*changed(case, changes)).fits)
            self.assertFalse(b.plan(*changed(case, fewer), quick=True).fits)


class Wanted(testtools.TestCase):
    def servers(self, want, **more):
        snapshot = b.snapshot(b.hosts(8, 8), **more)
        cloud, _ = b.read(snapshot, b.manifest(a=b.group()))
        wish = want, b.endless()
        return counting.of_flavor(cloud, "default", "c4", want=wish)

    def test_servers_of_a_flavor(self):
        self.assertEqual("Add 18 hosts like h1.", self.servers(40).fix.message)
        self.assertIsNone(self.servers(4).fix)

    def test_no_host_lifts_a_quota(self):
        found = self.servers(40, quota={"VCPU": 40})

        self.assertIsNone(found.fix)
        self.assertIn("the quota allows 10", found.advice)

    def test_each_copy_keeps_its_own_rules(self):
        case = b.snapshot(b.racks(2)), b.manifest(RACKS, db=b.group(2, "c4"))

        found = counting.of_deployment(*b.read(*case), b.endless(), want=6)

        self.assertEqual(4, sum(each["hosts"] for each in found.fix.changes))
        larger = b.read(*changed(case, found.fix.changes))
        self.assertEqual(
            6, counting.of_deployment(*larger, b.endless()).at_least
        )

    def test_more_than_one_request_holds_is_not_searched(self):
        read = b.read(b.snapshot(b.hosts(8)), b.manifest(db=b.group(100)))

        error = self.assertRaises(
            InvalidInput, counting.of_deployment, *read, b.endless(), 101
        )

        self.assertIn("from 1 to 100 here", str(error))
