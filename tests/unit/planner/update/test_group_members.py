"""Nova's quota on the members of a server group."""

from bayplan.formats import snapshot
from bayplan.planner.stacks import preview
from tests.unit import builders as b
from tests.unit.formats.heat import stacks
from tests.unit.planner.update.story import UpdateCase, app

TWO = {"server_group_members": 2}


def nova(*members):
    return [{"name": "ha", "policy": "soft-affinity", "members": [*members]}]


def joined(count, **more):
    return app(count, server_group="ha", **more)


class ManifestTest(UpdateCase):
    def full(self, second="h2"):
        groups = nova("app/w-0", "app/w-1")
        self.given(joined(2), "h1", second, server_groups=groups, quota=TWO)

    def test_a_group_may_be_filled_but_not_overfilled(self):
        self.given(joined(0), server_groups=nova(), quota=TWO)

        self.assertEqual("planned", self.plan(joined(2)).outcome)
        refusal = self.plan(joined(3)).refusal

        self.assertEqual(
            "The request needs 3 more members of server group `ha`; the "
            "project's quota of 2 has 2 left.",
            refusal.message,
        )
        self.assertIn(
            "Raise the project's server_group_members quota to 3.",
            [fix.message for fix in refusal.fixes],
        )

    def test_other_members_and_held_slots_count(self):
        other = b.manifest(name="other", x=b.group(1, server_group="ha"))
        self.given(
            joined(0),
            {"name": "stranger", "host": "h1", "flavor": "c1"},
            server_groups=nova("stranger"),
            holds=[b.hold(other, b.slot("x", "h2", server_group="ha"))],
            quota={"server_group_members": 3},
        )

        self.assertEqual("planned", self.plan(joined(1)).outcome)
        self.assertIn("1 held", self.plan(joined(2)).refusal.message)

    def test_two_groups_of_a_manifest_share_a_server_group(self):
        self.given(joined(0), server_groups=nova(), quota=TWO)
        both = joined(2)
        both["groups"]["x"] = b.group(1, server_group="ha")

        self.assertEqual("quota", self.plan(both).refusal.code)

    def test_a_full_group_is_replaced_one_deletion_ahead(self):
        self.full()

        self.told(joined(2, user_data="2"))

        self.assert_before("delete w-0", "create w-0")
        self.assert_before("delete w-1", "create w-1")

    def test_a_member_with_no_host_frees_its_place_too(self):
        self.full(b.server("app/w-1", None, "c2", state="error"))

        told = self.told(joined(2), recreate=frozenset(["app/w-1"]))

        self.assertEqual(["delete w-1", "create w-1"], told)

    def test_a_full_group_cannot_surge(self):
        self.full()
        surge = joined(2, user_data="2", update={"strategy": "surge"})

        self.assertIn("quota", self.plan(surge).refusal.conflict)

    def test_a_group_that_is_too_large_may_still_be_resized(self):
        self.full()
        self.snapshot["quota"] = {"server_group_members": 1}

        self.assertIn("resize w-0", self.told(joined(2, flavor="c3")))


class StackTest(UpdateCase):
    def planned(self, count, group):
        doc = b.snapshot(b.hosts(8, 8), quota=TWO, server_groups=nova())
        doc["server_groups"][0]["id"] = "ha-id"
        member = stacks.server("c1", scheduler_hints={"group": group})
        template = stacks.hot(
            own=stacks.of_type(
                "OS::Nova::ServerGroup", policies=["soft-affinity"]
            ),
            web=stacks.group(count, member),
        )
        return preview.plan(
            snapshot.read(doc),
            "default",
            "shop",
            stacks.read(template),
            None,
            b.endless(),
        )

    def test_it_binds_a_stack_s_own_group_and_one_that_exists(self):
        for group in stacks.ref("own"), "ha-id":
            self.assertEqual("planned", self.planned(2, group).outcome)
            self.assertIn(
                "needs 3 more members of server group",
                self.planned(3, group).refusal.message,
            )
