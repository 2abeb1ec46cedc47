"""What differs, the cheapest way to repair it, and who is dropped or moved."""

from collections import Counter

from bayplan.model.errors import InvalidInput
from tests.unit import builders as b
from tests.unit.planner.update.story import UpdateCase, app

ABSENT = {"name": "app", "state": "absent"}


class WaysTest(UpdateCase):
    def test_each_change_has_its_name_and_its_cheapest_way(self):
        hosts = {"h1": b.host(zone="a"), "h2": b.host(zone="b")}
        self.given(app(1), "h1", hosts=hosts)
        for change, expected in [
            ({"tags": ["x"]}, ("in-place", ("tags", [], ["x"]))),
            (
                {"metadata": {"k": "v"}},
                ("in-place", ("metadata", {}, {"k": "v"})),
            ),
            ({"networks": ["n"]}, ("in-place", ("networks", [], ["n"]))),
            (
                {"state": "stopped"},
                ("in-place", ("state", "started", "stopped")),
            ),
            (
                {"state": "detached"},
                ("detach", ("state", "started", "detached")),
            ),
            ({"zones": ["b"]}, ("migrate", ("zone", "a", ["b"]))),
            ({"flavor": "c3"}, ("resize", ("flavor", "c2", "c3"))),
            ({"image": "two"}, ("rebuild", ("image", "one", "two"))),
            ({"key_name": "k"}, ("replace", ("key", None, "k"))),
            (
                {"boot_from_volume": True},
                ("replace", ("disk", "local", "volume")),
            ),
        ]:
            self.assertEqual({"w-0": expected}, self.changes(app(1, **change)))

    def test_how_a_group_is_updated_and_checked_changes_no_server(self):
        self.given(app(), "h1", "h2")

        self.assertEqual(
            [], self.told(app(update={"canaries": 2}, health={"watch": 5}))
        )

    def test_several_changes_are_made_in_an_order_that_nova_accepts(self):
        self.given(app(1), "h1")

        self.assertEqual(
            ["update w-0", "resize w-0", "confirm w-0", "rebuild w-0"],
            self.told(app(1, flavor="c3", image="two", tags=["x"])),
        )
        marked = [
            step.action for step in self.found.steps if not step.reversible
        ]
        self.assertEqual(["confirm", "rebuild"], marked)

    def test_a_group_can_ask_for_replacement_instead(self):
        self.given(app(1), "h1")

        self.assertEqual(
            ["create w-0", "stop w-0", "[delete w-0]"],
            self.told(app(1, flavor="c3", update={"replace": True})),
        )

    def test_a_disk_cannot_shrink_so_the_server_is_replaced(self):
        flavors = {
            name: {"vcpus": 1, "ram_mb": 512, "disk_gb": size}
            for name, size in (("big", 40), ("small", 20))
        }
        hosts = {
            name: b.host(capacity={"DISK_GB": 99}) for name in ("h1", "h2")
        }
        self.given(app(1, flavor="big"), "h1", hosts=hosts, flavors=flavors)

        self.assertEqual(
            (
                "replace",
                ("flavor", "big", "small"),
                ("disk", "40 GB", "20 GB"),
            ),
            self.changes(app(1, flavor="small"))["w-0"],
        )

    def test_a_server_pinned_to_its_zone_cannot_migrate_out_of_it(self):
        hosts = {
            "h1": b.host(zone="a"),
            "h2": b.host(zone="b"),
            "h3": b.host(zone="a"),
        }
        self.given(
            app(1),
            b.server("app/w-0", "h1", "c2", pinned_zone="a"),
            hosts=hosts,
        )

        self.assertEqual(
            "replace", self.changes(app(1, zones=["b"]))["w-0"][0]
        )
        self.assertEqual("h3", self.plan(app(1, flavor="c3")).servers[0].host)

    def test_restart_and_recreate_take_a_group_or_a_server(self):
        self.given(app(), "h1", "h2")

        self.assertEqual(
            ["restart w-0", "restart w-1"], self.told(app(), restart={"w"})
        )
        self.assertEqual(["w-1"], list(self.changes(app(), recreate={"w-1"})))
        error = self.assertRaises(
            InvalidInput, self.plan, app(), restart={"w-7"}
        )
        self.assertIn("no group or server 'w-7'", str(error))

    def test_a_missing_image_stops_only_what_needs_it(self):
        self.given(app(1), "h1", images=["other"])

        self.assertEqual("planned", self.plan(app(1, flavor="c3")).outcome)
        self.assertRaises(InvalidInput, self.plan, app(1, user_data="2"))


class DriftTest(UpdateCase):
    def drifted(self, **how):
        server = b.server(
            "app/w-1", how.pop("host", "h2"), how.pop("flavor", "c2"), **how
        )
        self.given(app(), "h1", server)

    def test_a_deleted_server_is_made_again(self):
        self.given(app(), "h1")

        self.assertEqual(
            {"w-1": ("create", ("state", "missing", "started"))},
            self.changes(app()),
        )

    def test_one_in_error_gets_a_reboot(self):
        self.drifted(state="error")

        self.assertEqual(["restart w-1"], self.told(app()))

    def test_one_in_error_with_no_host_is_replaced_only_on_request(self):
        self.drifted(state="error", host=None)

        self.assertIn("--recreate w-1", self.plan(app()).undecided.message)
        self.assertEqual(
            ["create w-1", "[delete w-1]"], self.told(app(), recreate={"w-1"})
        )

    def test_a_resize_that_a_plan_left_unconfirmed_is_ended_first(self):
        ours = {"flavor": "c4", "image": "one"}
        self.drifted(
            state="resized", flavor="c4", also_on=["h3"], applied=ours
        )

        self.assertEqual(
            ["confirm w-1", "resize w-1", "[confirm w-1]"], self.told(app())
        )

    def test_of_two_with_one_name_the_one_that_suits_is_kept(self):
        older = {"flavor": "c2", "image": "old"}
        duplicate = b.server(
            "app/w-0", "h2", "c2", uuid="a-duplicate", applied=older
        )
        self.given(app(1), "h1", duplicate)

        self.assertEqual(["[delete w-0]"], self.told(app(1)))
        self.assertEqual("a-duplicate", self.step("delete w-0").key)

    def test_a_shelved_server_is_never_replaced_unasked(self):
        self.drifted(state="shelved_offloaded", host=None)

        self.assertIn("app/w-1 is shelved", self.plan(app()).undecided.message)
        self.assertEqual("planned", self.plan(app(), recreate={"w-1"}).outcome)
        self.assertEqual("planned", self.plan(ABSENT).outcome)

    def test_but_it_is_the_first_that_a_shrinking_group_drops(self):
        shelved = b.server("app/w-0", "h1", "c2", state="shelved")
        self.given(app(), shelved, "h2")

        self.assertEqual(["[delete w-0]"], self.told(app(1)))

    def test_one_that_never_found_a_host_gives_its_quota_to_its_heir(self):
        hostless = b.server("app/w-1", None, "c2", state="error")
        self.given(app(), "h1", hostless, quota={"VCPU": 4})

        self.assertEqual(
            ["delete w-1", "create w-1"], self.told(app(), recreate={"w-1"})
        )

    def test_an_unconfirmed_resize_ends_before_its_server_is_replaced(self):
        self.drifted(state="resized", also_on=["h3"])

        self.plan(app(), recreate={"w-1"})

        self.assert_before("check w-1", "confirm w-1", "drain w-1", "stop w-1")

    def test_servers_that_are_down_are_repaired_before_any_other_stops(self):
        self.drifted(state="stopped")

        self.plan(app(image="two", update={"max_in_flight": 2, "canaries": 0}))

        self.assert_before("check w-1", "rebuild w-0")


class AdoptionTest(UpdateCase):
    def adopting(self, name="pet", **more):
        return app(1, servers={4: {"adopt": name}}, **more)

    def test_it_takes_the_index_that_it_is_given_and_is_not_rebuilt(self):
        self.given(app(0), b.server("pet", "h2", "c2"))

        self.assertEqual(
            ["adopt w-4"], self.told(self.adopting(user_data="any"))
        )
        self.assertEqual(
            ["adopt w-4", "resize w-4", "[confirm w-4]"],
            self.told(self.adopting(flavor="c3")),
        )

    def test_it_is_never_recreated_and_displaces_nobody(self):
        self.given(app(1), "h1", b.server("pet", "h2", "c2"))
        both = app(2, servers={1: {"adopt": "pet"}})

        error = self.assertRaises(
            InvalidInput, self.plan, both, recreate={"w"}
        )
        self.assertIn("without replacing it", str(error))
        taken = app(1, servers={0: {"adopt": "pet"}})
        error = self.assertRaises(InvalidInput, self.plan, taken)
        self.assertIn("app/w-0 is another server already", str(error))

    def test_it_moves_for_a_rule_though_its_group_would_be_replaced(self):
        self.given(app(0), b.server("pet", "h1", "c2"), b.server("x", "h1"))
        manifest = self.adopting(update={"replace": True})
        manifest["rules"] = [b.rule("exclusive", "w")]

        self.assertEqual(["adopt w-4", "migrate w-4"], self.told(manifest))

    def test_what_cannot_be_adopted(self):
        self.given(
            app(0),
            b.server("pet", "h1", "c2", boot_from_volume=True),
            b.server("theirs", "h1", "c2", project="beta"),
            b.server("bank/db-0", "h1", "c2"),
            b.server("duplicate", "h1", uuid="1"),
            b.server("duplicate", "h1", uuid="2"),
        )
        for name, words in {
            "pet": "without replacing it (disk)",
            "theirs": "no server 'theirs'",
            "db-0": "is bank/db-0 already",
            "duplicate": "2 servers are called 'duplicate'",
        }.items():
            error = self.assertRaises(
                InvalidInput, self.plan, self.adopting(name)
            )
            self.assertIn(words, str(error))


class ProtectionTest(UpdateCase):
    def test_nothing_that_loses_a_disk_is_done_without_force(self):
        self.given(app(protected=True), "h1", "h2")
        for manifest in (
            app(protected=True, image="two"),
            app(protected=True, state="detached"),
            app(1, protected=True),
            b.manifest(other=b.group()),
            ABSENT,
        ):
            refusal = self.plan(manifest).refusal
            self.assertEqual(("w.protected",), refusal.conflict)
            self.assertEqual(["force"], [fix.code for fix in refusal.fixes])
            self.assertEqual(
                "planned", self.plan(manifest, force=True).outcome
            )

    def test_a_resize_loses_none(self):
        self.given(app(1, protected=True), "h1")

        self.assertEqual(
            "planned", self.plan(app(1, protected=True, flavor="c3")).outcome
        )


class ChoosingTest(UpdateCase):
    def zoned(self, per_zone):
        return {
            f"{z}{n}": b.host(zone=z) for z in "abc" for n in range(per_zone)
        }

    def test_scaling_in_keeps_the_zones_level_with_no_rule(self):
        self.given(app(4), "a0", "a1", "b0", "c0", hosts=self.zoned(2))

        self.assertEqual(["[delete w-1]"], self.told(app(3)))

    def test_it_drops_a_broken_server_first_and_never_a_named_one(self):
        self.given(
            app(3), b.server("app/w-0", "h1", "c2", state="error"), "h2", "h3"
        )

        self.assertEqual(["[delete w-0]"], self.told(app(2)))
        self.assertEqual(
            ["[delete w-0]", "[delete w-1]"],
            self.told(app(1, servers={2: {"state": "started"}})),
        )

    def test_a_server_that_is_dropped_need_not_move(self):
        self.given(app(3), "h1", "h1", "h2")

        self.assertEqual(
            ["[delete w-1]"], self.told(app(2, b.rule("anti-affinity", "w")))
        )

    def test_among_those_to_be_replaced_it_drops_one_whose_room_helps(self):
        self.given(app(3), "h1", "h2", "h2", hosts=b.hosts(2, 4))
        apart, surge = b.rule("anti-affinity", "w"), {"strategy": "surge"}

        plan = self.plan(app(2, apart, user_data="2", update=surge))

        self.assertEqual(["app/w-1", "app/w-2"], [s.id for s in plan.servers])

    def test_both_move_if_neither_host_can_take_the_other(self):
        self.given(app(), "h1", "h2", hosts=b.hosts(3, 3, 4))

        self.assertEqual(
            ["migrate w-0", "migrate w-1"],
            self.told(app(2, b.rule("affinity", "w"))),
        )

    def test_a_partner_follows_a_resized_server(self):
        def both(flavor):
            near = b.rule("affinity", "w", "x", name="near")
            return b.manifest(near, w=b.group(1, flavor), x=b.group())

        self.given(both("c2"), "h1", b.server("app/x-0", "h1"))

        self.assertEqual(
            ("migrate", ("rules", None, ["near"])),
            self.changes(both("c3"))["x-0"],
        )

    def test_many_servers_are_levelled_with_the_fewest_moves(self):
        hosts = self.zoned(20)
        self.given(
            app(60),
            *(f"a{n % 20}" for n in range(40)),
            *(f"b{n}" for n in range(20)),
            hosts=hosts,
        )

        told = self.told(app(60, b.rule("spread", "w", level="zone")))

        self.assertEqual(
            {"migrate": 20}, Counter(each.split()[0] for each in told)
        )

    def test_many_leave_a_full_rack_to_be_together(self):
        hosts = {f"h{n}": b.host(2, rack=f"r{n % 2}") for n in range(16)}
        hosts |= {f"x{n}": b.host(8, rack="empty") for n in range(4)}
        self.given(app(16), *(f"h{n}" for n in range(16)), hosts=hosts)

        plan = self.plan(app(16, b.rule("affinity", "w", level="rack")))

        self.assertEqual([16], b.shares(plan, "rack"))
