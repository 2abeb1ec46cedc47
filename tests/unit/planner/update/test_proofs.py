"""An update is refused only if no choice of servers to drop or move works."""

import dataclasses

from bayplan.planner import verify
from tests.unit import builders as b
from tests.unit.planner.update.story import UpdateCase, app

APART = b.rule("anti-affinity", "w", name="apart")


def pair(*rules, **db):
    return b.manifest(*rules, db=b.group(1, "c8", **db), web=b.group())


class ChoiceTest(UpdateCase):
    def share_a_host(self, *sizes):
        servers = b.server("app/db-0", "h1", "c8"), b.server("app/web-0", "h1")
        self.given(pair(), *servers, hosts=b.hosts(*sizes))

    def test_the_server_that_fits_elsewhere_is_the_one_that_moves(self):
        self.share_a_host(16, 4)

        for kind in ("apart", "anti-affinity", "quorum"):
            for members in (("web", "db"), ("db", "web")):
                manifest = pair(b.rule(kind, *members))
                self.assertEqual(["migrate web-0"], self.told(manifest))

    def test_one_that_may_not_be_replaced_stays_and_the_other_moves(self):
        self.share_a_host(16, 16)
        db = {"protected": True, "update": {"replace": True}}

        for members in (("web", "db"), ("db", "web")):
            manifest = pair(b.rule("apart", *members), **db)
            self.assertEqual(["migrate web-0"], self.told(manifest))

    def test_among_many_some_may_stay_where_no_new_one_could_go(self):
        # Sixteen servers on sixteen hosts, of which one is disabled.
        hosts = b.hosts(*[2] * 16)
        hosts["h1"]["state"] = "disabled"
        hosts["h15"] = b.host(4)
        self.given(app(16), *list(hosts)[:15], "h15", hosts=hosts)

        self.assertEqual(["migrate w-15"], self.told(app(16, APART)))

    def test_too_few_hosts_are_proved_for_a_large_group_that_shrinks(self):
        hosts = b.hosts(*[8] * 10)
        self.given(app(30), *list(hosts) * 3, hosts=hosts)

        refusal = self.plan(app(20, APART)).refusal

        self.assertEqual(("apart",), refusal.conflict)

    def test_a_refusal_says_that_its_example_is_one_of_several(self):
        old = b.manifest(x=b.group(1, "c2"), y=b.group(1, "c2"))
        servers = [b.server(f"app/{g}-0", "h1", "c2") for g in "xy"]
        self.given(old, *servers, hosts=b.hosts(4, 4))
        for group in old["groups"].values():
            group["update"] = {"replace": True}
            group["protected"] = True

        manifest = old | {"rules": [b.rule("apart", "x", "y", name="r")]}
        refusal = self.plan(manifest).refusal

        self.assertIn("to keep r, and no choice of them", refusal.message)
        self.assertEqual(
            ["change-update", "soften-rule", "force"],
            [fix.code for fix in refusal.fixes],
        )


class OrderTest(UpdateCase):
    def outgrow_an_affinity_group_s_host(self):
        group = {"name": "sg", "policy": "affinity", "members": ["app/w-0"]}
        self.given(
            app(1, server_group="sg"),
            "h1",
            hosts=b.hosts(2, 4),
            server_groups=[group],
        )
        return app(1, flavor="c4", server_group="sg", user_data="2")

    def test_an_affinity_group_with_no_member_left_may_take_any_host(self):
        manifest = self.outgrow_an_affinity_group_s_host()

        self.assertEqual(["delete w-0", "create w-0"], self.told(manifest))
        self.assertEqual("h2", self.step("create w-0").host)

    def test_the_verifier_makes_it_wait_for_the_last_member(self):
        manifest = self.outgrow_an_affinity_group_s_host()
        plan, create = self.plan(manifest), self.step("create w-0")
        steps = [
            dataclasses.replace(step, after=()) if step is create else step
            for step in plan.steps
        ]
        hasty = dataclasses.replace(plan, steps=tuple(steps))

        self.assertIn(
            "server-group:sg still has members on another host",
            verify.faults(*b.read(self.snapshot, manifest), hasty),
        )

    def test_a_replacement_in_its_original_s_rack_makes_no_rule_worse(self):
        hosts = {"h1": b.host(6, rack="r1"), "h2": b.host(2, rack="r2")}
        old = b.manifest(web=b.group(1, "c2"), db=b.group())
        servers = b.server("app/web-0", "h1", "c2"), b.server("app/db-0", "h1")
        self.given(old, *servers, hosts=hosts)

        steps = self.told(
            b.manifest(
                b.rule("apart", "db", "web", level="rack"),
                web=b.group(1, "c2", depends_on=["db"]),
                db=b.group(1, "c3", user_data="2"),
            )
        )

        self.assertIn("migrate web-0", steps)
        self.assert_before("create db-0", "migrate web-0")


class FixesTest(UpdateCase):
    def fixes(self, manifest):
        fixes = self.plan(manifest).refusal.fixes
        return [fix.message for fix in fixes if fix.code != "add-hosts"]

    def test_canaries_that_stand_in_the_way_are_named_first(self):
        # Both must be gone before the group can start on another host.
        members = ["app/w-0", "app/w-1"]
        group = {"name": "sg", "policy": "affinity", "members": members}
        old = app(server_group="sg")
        self.given(old, "h1", "h1", hosts=b.hosts(4, 8), server_groups=[group])
        update = {"max_in_flight": 2, "max_unavailable": 2}

        fixes = self.fixes(
            app(flavor="c4", server_group="sg", user_data="2", update=update)
        )

        self.assertEqual("Set w.update.canaries to 0.", fixes[0])

    def test_a_count_is_never_lowered_to_0(self):
        self.given(b.manifest(x=b.group(0)), hosts=b.hosts(4))

        manifest = b.manifest(w=b.group(2, "c8"), x=b.group())

        self.assertEqual([], self.fixes(manifest))

    def test_nor_below_the_group_s_min(self):
        self.given(app(0), hosts=b.hosts(4))

        self.assertEqual(["Lower w.count to 2."], self.fixes(app(4, min=2)))
        self.assertEqual([], self.fixes(app(4, min=3)))

    def test_a_count_includes_the_members_that_are_detached(self):
        self.given(app(0), hosts=b.hosts(4))

        manifest = app(5, servers={0: {"state": "detached"}})

        self.assertEqual(["Lower w.count to 3."], self.fixes(manifest))

    def test_a_count_that_deletes_servers_says_so_and_comes_last(self):
        self.given(app(3), "h1", "h1", "h2", hosts=b.hosts(8, 8))

        self.assertEqual(
            [
                "Allow 2 per host in apart.",
                "Make apart soft.",
                "Lower w.count to 2. That deletes 1 existing server.",
            ],
            self.fixes(app(3, APART)),
        )

    def test_no_host_is_to_be_emptied_of_the_deployment_s_own_servers(self):
        zones = {"h0": "z0", "h1": "z0", "h2": "z1"}
        self.given(
            b.manifest(a=b.group(3, "c3"), b=b.group()),
            b.server("app/a-0", "h1", "c3"),
            b.server("app/a-1", "h2", "c3"),
            b.server("app/a-2", "h0", "c3"),
            b.server("app/b-0", "h0"),
            b.server("other", "h1"),
            hosts={name: b.host(4, zone=z) for name, z in zones.items()},
        )
        manifest = b.manifest(
            b.rule("exclusive", "a", "b", name="hosts"),
            b.rule("exclusive", "b", name="zone", level="zone"),
            a=b.group(2, "c3"),
            b=b.group(),
        )

        fixes = self.fixes(manifest)

        self.assertIn("Make zone soft.", fixes)
        self.assertNotIn("Empty h1.", fixes)
