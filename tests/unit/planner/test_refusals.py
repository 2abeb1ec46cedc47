import itertools

import testtools

from bayplan.formats import plan as plan_format
from bayplan.model.cloud import UNREAD
from bayplan.planner import planning
from bayplan.planner.budget import Budget
from tests.unit import builders as b

DB_RACKS = b.rule("anti-affinity", "db", level="rack", name="db-racks")
FOUR_RACKS = b.manifest(DB_RACKS, db=b.group(4, "c4"))
# Three racks have room, and r4 lacks less than r5.
BUSY = b.snapshot(
    b.racks(5),
    servers=[b.server("x", "r4-h1", "c5"), b.server("y", "r5-h1", "c8")],
)
ONE = b.manifest(db=b.group(1, "c4"))


class RefusalTest(testtools.TestCase):
    def refusal(self, snapshot, manifest, says=None):
        refusal = b.plan(snapshot, manifest).refusal
        if says:
            self.assertEqual(says, refusal.message)
        return refusal

    def fixes(self, snapshot, manifest):
        fixes = self.refusal(snapshot, manifest).fixes
        return {fix.code: fix.message for fix in fixes}

    def tenants(self, snapshot, manifest):
        doc = plan_format.write(b.plan(snapshot, manifest))
        return plan_format.for_tenant(doc)["refusal"]


class Sentences(RefusalTest):
    def test_too_few_racks_have_room(self):
        refusal = self.refusal(
            BUSY,
            FOUR_RACKS,
            "db-racks needs 4 racks with room for `c4`; 3 have it.",
        )
        self.assertEqual(
            ("rule", ("db-racks", "VCPU"), True),
            (refusal.code, refusal.conflict, refusal.minimal),
        )
        self.assertEqual(
            (("with less than 4 VCPU free", 2),), refusal.funnels[0].removed
        )

    def test_a_full_rack_holds_a_spread_down(self):
        rule = b.rule("spread", "db", level="rack", name="even")
        self.refusal(
            BUSY,
            b.manifest(rule, db=b.group(5, "c4")),
            "even lets one rack have only 1 more than another, which leaves "
            "room for at most 3 of 5 new `c4` servers. 2 racks can have none.",
        )

    def test_room_to_free_on_many_hosts_is_added_up(self):
        hosts = b.hosts(*[4] * 6)
        servers = [b.server(f"on-{host}", host) for host in hosts]
        fixes = self.fixes(
            b.snapshot(hosts, servers=servers), b.manifest(db=b.group(6, "c4"))
        )
        self.assertIn(
            "2 other hosts: 6 VCPU and 6144 MEMORY_MB in all.",
            fixes["free-room"],
        )

    def test_the_figure_counts_a_class_that_the_proof_can_do_without(self):
        hosts = b.racks(4, vcpus=16)
        hosts["r3-h1"]["capacity"]["MEMORY_MB"] = 1
        hosts["r4-h1"]["capacity"]["VCPU"] = 1
        refusal = self.refusal(
            b.snapshot(hosts),
            FOUR_RACKS,
            "db-racks needs 4 racks with room for `c4`; 2 have it.",
        )
        self.assertEqual(2, refusal.funnels[0].left)

    def test_too_few_racks_at_all(self):
        self.refusal(
            b.snapshot(b.racks(1, 4)),
            FOUR_RACKS,
            "db-racks needs 4 racks; 1 is open to it.",
        )

    def test_a_packing_that_no_count_refutes(self):
        wish = b.manifest(a=b.group(3, "c4"), b=b.group(2, "c3"))
        self.refusal(
            b.snapshot(b.hosts(9, 9)),
            wish,
            "The request needs 18 VCPU; the hosts open to it have 18 VCPU "
            "free, but in pieces that its 5 new servers cannot be packed "
            "into.",
        )

    def test_no_rack_takes_a_whole_group(self):
        rule = b.rule("affinity", "db", level="rack", name="near")
        self.refusal(
            b.snapshot(b.racks(2)),
            b.manifest(rule, db=b.group(3, "c4")),
            "near needs one rack that can take its 3 new servers together; "
            "none can take more than 2.",
        )

    def test_what_the_cloud_has_none_of(self):
        cloud = b.snapshot({"h1": b.host(zone="az1", rack="r1")})
        down = {name: b.host(state="down") for name in "ab"}
        fpga = b.FLAVORS["c1"] | {"extra_specs": {"resources:FPGA": "1"}}
        for snapshot, manifest, says in (
            (b.snapshot({}), ONE, "The cloud has no hosts."),
            (b.snapshot(down), ONE, "Every host is down."),
            (
                b.snapshot(down | {"c": b.host(state="disabled")}),
                ONE,
                "No host is open to this request: 2 are down and 1 is "
                "disabled.",
            ),
            (
                cloud,
                b.manifest(db=b.group(zones=["az11"])),
                "db must be in zone 'az11', and no host is; did you mean "
                "'az1'?",
            ),
            (
                cloud,
                b.manifest(DB_RACKS | {"level": "rak"}, db=b.group()),
                "db-racks needs hosts with a 'rak' label, and no host has "
                "one; did you mean 'rack'?",
            ),
            (
                b.snapshot(b.hosts(8), flavors={"fpga": fpga}),
                b.manifest(db=b.group(1, "fpga")),
                "`fpga` needs FPGA, and no host has any.",
            ),
        ):
            self.refusal(snapshot, manifest, says)

    def test_over_quota(self):
        cloud = b.snapshot(b.hosts(8), quota={"instances": 0})
        refusal = self.refusal(
            cloud,
            ONE,
            "The request needs 1 instance; the project's quota of 0 has none "
            "left.",
        )
        self.assertEqual(
            ["Raise the project's instances quota to 1."],
            [fix.message for fix in refusal.fixes],
        )


class Fixes(RefusalTest):
    def test_a_rule_that_lacks_one_rack(self):
        self.assertEqual(
            {
                "relax-rule": "Allow 2 per rack in db-racks.",
                "free-room": "Free 1 VCPU and 1024 MEMORY_MB on r4-h1, in "
                "rack r4.",
                "soften-rule": "Make db-racks soft.",
                "lower-count": "Lower db.count to 3.",
                "add-hosts": "Add 1 host like r4-h1 in rack r4.",
            },
            self.fixes(BUSY, FOUR_RACKS),
        )

    def test_servers_that_stay_together_go_where_they_lack_least(self):
        flavors = {f"v{n}": {"vcpus": n, "ram_mb": 1} for n in (4, 5, 8)}
        taken = {"r1-h1": "v8", "r1-h2": "v8", "r2-h1": "v5", "r2-h2": "v5"}
        servers = [b.server(h, h, flavor) for h, flavor in taken.items()]
        cloud = b.snapshot(b.racks(2, 2), flavors=flavors, servers=servers)
        rule = b.rule("affinity", "db", level="rack")
        fixes = self.fixes(cloud, b.manifest(rule, db=b.group(2, "v4")))
        self.assertEqual(
            "Free 1 VCPU on r2-h1; 1 VCPU on r2-h2.", fixes["free-room"]
        )

    def test_an_overfull_host_must_first_get_back_to_its_capacity(self):
        servers = [b.server(name, "h1", "c5") for name in "xy"]
        fixes = self.fixes(b.snapshot(b.hosts(8), servers=servers), ONE)
        self.assertEqual(
            "Free 6 VCPU and 6144 MEMORY_MB on h1.", fixes["free-room"]
        )

    def test_its_own_servers_are_not_room_to_free(self):
        own = b.server("app/db-0", "h1", "c4")
        cloud = b.snapshot(b.hosts(7), servers=[own])
        self.assertEqual(
            {"add-hosts": "Add 1 host like h1."},
            self.fixes(cloud, b.manifest(db=b.group(2, "c4"))),
        )

    def test_only_the_hosts_and_zones_that_are_needed(self):
        hosts = {
            "h1": b.host(1, zone="az1"),
            "h2": b.host(1, zone="az1", state="disabled"),
            "h3": b.host(4, zone="az1", state="disabled"),
            "h4": b.host(1, zone="az2"),
            "h5": b.host(4, zone="az3"),
        }
        wish = b.manifest(db=b.group(1, "c4", zones=["az1"]))
        self.assertEqual(
            {
                "allow-zones": "Allow db in az3 as well.",
                "enable-hosts": "Enable h3.",
                "add-hosts": "Add 1 host like h3 in zone az1.",
            },
            self.fixes(b.snapshot(hosts), wish),
        )

    def test_an_exclusive_rule_gets_the_rack_with_the_fewest_servers(self):
        taken = ["r1-h1", "r1-h2", "r2-h2", "r3-h1", "r3-h1"]
        servers = [b.server(f"x{n}", host) for n, host in enumerate(taken)]
        rule = b.rule("exclusive", "db", level="rack", name="alone")
        fix = self.refusal(
            b.snapshot(b.racks(3, 2), servers=servers),
            b.manifest(rule, db=b.group()),
        ).fixes[0]
        self.assertEqual(
            ("Empty rack r2.", ({"host": "r2-h2", "empty": True},)),
            (fix.message, fix.changes),
        )

    def test_two_conflicts_need_two_changes(self):
        web_racks = DB_RACKS | {"name": "web-racks", "members": ["web"]}
        wish = b.manifest(
            DB_RACKS, web_racks, db=b.group(3), web=b.group(5, "c2")
        )
        self.assertEqual(
            {
                "several": "Do all of these. Allow 2 per rack in db-racks. "
                "Allow 3 per rack in web-racks.",
                "lower-count": "Lower db.count to 2 and web.count to 2.",
                "add-hosts": "Add 1 host like r1-h1 in each of 3 new racks.",
            },
            self.fixes(b.snapshot(b.racks(2, 2)), wish),
        )

    def test_one_group_among_many_gets_the_same_fixes(self):
        many = {f"g{n}": b.group(1, "tiny") for n in range(40)}
        wish = b.manifest(DB_RACKS, db=b.group(4, "c4"), **many)
        cloud = b.snapshot(
            b.racks(3, vcpus=32), flavors={"tiny": {"vcpus": 1, "ram_mb": 1}}
        )
        self.assertEqual(
            self.fixes(cloud, FOUR_RACKS), self.fixes(cloud, wish)
        )


class Holds(RefusalTest):
    def cloud(self, **owner):
        holds = [
            b.hold(
                b.manifest(name=name, x=b.group(1, flavor)),
                b.slot("x", "h1", flavor),
                **owner,
            )
            for name, flavor in (("blog", "c1"), ("wiki", "c6"))
        ]
        return b.snapshot(b.hosts(8), holds=holds)

    def test_the_hold_in_the_way_is_named(self):
        refusal = self.refusal(self.cloud(project="beta"), ONE)
        self.assertIn(
            "The hold for wiki of project beta stands in the way.",
            refusal.message,
        )
        self.assertEqual(
            ["Release hold hold-wiki.", "Add 1 host like h1."],
            [f.message for f in refusal.fixes],
        )

    def test_a_tenant_is_told_only_of_its_own(self):
        seen = self.tenants(self.cloud(project="beta"), ONE)
        self.assertIn("held for other requests", seen["message"])
        self.assertNotIn("wiki", str(seen))
        seen = self.tenants(self.cloud(), ONE)
        self.assertIn("The hold for wiki stands", seen["message"])
        self.assertEqual([{"hold": "hold-wiki"}], seen["fixes"][0]["changes"])

    def test_a_hold_that_takes_the_quota(self):
        cloud = self.cloud() | {"hosts": b.hosts(32), "quota": {"VCPU": 8}}
        self.assertEqual(
            ["release-holds", "raise-quota"], list(self.fixes(cloud, ONE))
        )


class Orphans(RefusalTest):
    def cloud(self, consumer, **more):
        taken = {"h1": {consumer: {"VCPU": 6}}}
        return b.snapshot(b.hosts(8, 1), allocations=taken, **more)

    def test_an_allocation_of_no_server_is_named(self):
        refusal = self.refusal(self.cloud("9f3c"), ONE)
        self.assertIn(
            "no server stands in the way: 9f3c on h1", refusal.message
        )
        self.assertEqual(
            "Remove the orphaned allocation of 9f3c on h1.",
            refusal.fixes[0].message,
        )
        self.assertNotIn("9f3c", str(self.tenants(self.cloud("9f3c"), ONE)))

    def test_a_move_and_unread_usage_are_not_orphans(self):
        moving = [b.server("x", "h2", also_on=["h1"])]
        for cloud in (self.cloud(UNREAD), self.cloud("9f3c", servers=moving)):
            self.assertEqual(
                ["free-room", "add-hosts"], list(self.fixes(cloud, ONE))
            )


class Haste(RefusalTest):
    def test_a_quick_refusal_claims_no_more_than_it_knows(self):
        refusal = b.plan(BUSY, FOUR_RACKS, quick=True).refusal
        self.assertEqual((False, ()), (refusal.minimal, refusal.fixes))
        self.assertIn("db-racks needs 4 racks", refusal.message)

    def test_more_time_only_adds_to_a_refusal(self):
        cloud, deployment = b.read(BUSY, FOUR_RACKS)
        whole = [fix.code for fix in self.refusal(BUSY, FOUR_RACKS).fixes]
        counts = []
        for ticks in range(0, 1000, 7):
            budget = Budget(ticks, itertools.count().__next__)
            refusal = planning.plan(cloud, deployment, budget).refusal
            if refusal or counts:
                codes = [fix.code for fix in refusal.fixes]
                self.assertEqual(whole[: len(codes)], codes)
                counts.append(len(codes))
                if codes == whole:
                    break
        self.assertEqual(sorted(counts), counts)
        self.assertEqual((0, len(whole)), (counts[0], counts[-1]))
