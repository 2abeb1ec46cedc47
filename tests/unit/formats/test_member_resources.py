"""The keys for addresses, disks, scaling, tags and balancers."""

import json

import testtools

from bayplan.formats import manifest, snapshot
from bayplan.formats import plan as plan_format
from bayplan.formats.text import plans as text
from bayplan.model.deployment import Disk, Member
from bayplan.model.errors import InvalidInput
from bayplan.planner import simulation
from tests.unit import builders as b

FRONT = {
    "flavor": "c2",
    "listeners": [{"port": 80, "protocol": "tcp", "members": "db"}],
}


def shop(top=None, **db):
    return {"name": "shop", "groups": {"db": {"flavor": "c2", **db}}} | (
        top or {}
    )


def on(addresses):
    return {"name": "net", "addresses": addresses}


def read(doc):
    return manifest.read(doc, "default")


class ReadingTest(testtools.TestCase):
    def test_addresses_however_they_are_written(self):
        for listed, spans in (
            ("Reserved", []),
            ("192.0.2.7", ["192.0.2.7"]),
            ([" 192.0.2.7 - 192.0.2.9 "], ["192.0.2.7-192.0.2.9"]),
            (
                ["192.0.2.8/31", "2001:DB8:0::1"],
                ["192.0.2.8-192.0.2.9", "2001:db8::1"],
            ),
        ):
            (wish,) = read(shop(networks=on(listed))).groups["db"].reserving
            self.assertEqual(spans, list(map(str, wish.static)))

    def test_a_number_is_a_disk_s_size(self):
        self.assertEqual(Disk(10), read(shop(disk="10")).groups["db"].disk)

    def test_a_balancer_is_a_group_that_keeps_its_address(self):
        doc = shop(
            {"balancers": {"lb": FRONT | {"networks": "net"}}, "tags": "ours"}
        )

        groups = read(doc).groups

        self.assertEqual([("ours",)] * 2, [g.tags for g in groups.values()])
        self.assertEqual(
            (("db",), []), (groups["lb"].needs, groups["lb"].dynamic_networks)
        )

    def test_what_is_written_is_read_back_the_same(self):
        front = FRONT | {"networks": ["a", on("dynamic")], "min": 1}
        found = read(
            shop(
                {"balancers": {"lb": front}},
                networks=["a", on(["192.0.2.7", "2001:db8::/126"])],
                security_groups="db",
                disk={"size_gb": 3, "type": "ssd"},
                servers={0: {"volume": "v"}},
                max=0x10,
                cooldown=5,
            )
        )

        self.assertEqual(
            found, read(json.loads(json.dumps(manifest.write(found))))
        )

    def test_mistakes_are_named(self):
        for doc, said in (
            (
                shop(networks=on("192.0.2.300")),
                "networks[0].addresses[0]: '192.0.2.300' is not an IP",
            ),
            (shop(networks=on("192.0.2.9-192.0.2.7")), "does not run up"),
            (shop(networks=on("192.0.2.9-2001:db8::1")), "does not run up"),
            (
                shop(networks=on(["192.0.2.0/29", "192.0.2.7"])),
                "192.0.2.7 is listed twice",
            ),
            (shop(networks=on("192.0.2.7-9")), "give both ends in full"),
            (
                shop(networks=on([f"2001:db8::{n}" for n in range(257)])),
                "257 entries, where the limit is 256; a range",
            ),
            (shop(networks=on([])), "list an address"),
            (shop(networks=on([3221225991])), "use quotes"),
            (shop(networks=on("reserve")), "did you mean 'reserved'"),
            (shop(networks=["net", on("reserved")]), "can be named once"),
            (shop(disk={"type": "ssd"}), "disk.size_gb: is required"),
            (
                shop(servers={0: {"volume": "v"}}),
                "needs the group to have a disk",
            ),
            (shop(min=3, max=2), "max: is below min"),
            (shop(count=5, max=2), "count: is above max"),
            (shop(cooldown=5), "needs min or max"),
            (shop({"balancers": {"db": FRONT}}), "a group has this name too"),
            (
                shop({"balancers": {"lb": FRONT | {"disk": 1}}}),
                "lb.disk: unknown key",
            ),
            (
                shop({"balancers": {"lb": FRONT}}, depends_on="lb"),
                "depends on its members",
            ),
            (
                shop({"tags": list(map(str, range(49)))}, tags="a"),
                "more than the limit",
            ),
        ):
            self.assertIn(
                said, str(self.assertRaises(InvalidInput, read, doc))
            )

    def test_a_host_name_is_a_dns_label_that_keeps_its_index(self):
        names = [
            Member("a", g, 12).hostname for g in ("My_db.x", "d" * 99, "я")
        ]
        self.assertEqual(["my-db-x-12", "d" * 60 + "-12", "12"], names)


class OfflineTest(testtools.TestCase):
    cloud = b.snapshot(
        b.hosts(8, 8),
        networks=[
            {
                "name": "net",
                "subnets": ["192.0.2.0/29"],
                "taken": ["192.0.2.3"],
            }
        ],
    )

    def shown(self, cloud, doc):
        return "\n".join(text.plan(plan_format.write(b.plan(cloud, doc))))

    def test_a_snapshot_s_networks_are_checked_and_written_back(self):
        cloud = snapshot.read(self.cloud)

        self.assertEqual(
            cloud.project_resources,
            snapshot.read(snapshot.write(cloud)).project_resources,
        )
        self.assertIn(
            "192.0.2.3 is in use",
            self.shown(self.cloud, shop(networks=on("192.0.2.3"))),
        )
        self.assertRaises(
            InvalidInput, b.plan, self.cloud, shop(networks="other")
        )

    def test_one_what_if_follows_another(self):
        doc = shop(count=2, disk=4, networks=on("192.0.2.2-192.0.2.5"))
        plan = b.plan(self.cloud, doc)
        built = snapshot.write(
            simulation.of(snapshot.read(self.cloud), read(doc), plan)
        )

        self.assertEqual("unchanged", b.plan(built, doc).outcome)
        shown = self.shown(
            built, shop(count=1, disk=4, networks=on("192.0.2.2"))
        )
        self.assertRegex(shown, r"192\.0\.2\.4 +shop/db-1 +net +obsolete")
        self.assertRegex(shown, "shop/db-1 +4 +obsolete, kept")

    def test_a_server_is_taken_to_have_what_its_manifest_gave_it(self):
        doc = shop(disk=4, networks=on("192.0.2.2"))
        servers = [b.server("shop/db-0", "h1", "c2")]
        cloud = b.snapshot(b.hosts(8, 8), servers=servers, deployments=[doc])

        self.assertEqual("unchanged", b.plan(cloud, doc).outcome)

    def test_the_plan_says_whether_a_group_could_reach_its_max(self):
        (fits,), (short,) = (
            b.plan(self.cloud, shop(max=n)).growth for n in (8, 9)
        )

        self.assertEqual((True, False), (fits.reachable, short.reachable))
        self.assertIn(
            "Scaling: db could not reach its max of 9",
            self.shown(self.cloud, shop(max=9)),
        )
