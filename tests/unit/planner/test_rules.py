"""What each rule means, and what Nova's server groups add."""

import testtools

from bayplan.model.errors import InvalidInput
from tests.unit import builders as b


def plan(hosts, *rules, cloud=(), **counts):
    groups = {name: b.group(count) for name, count in counts.items()}
    return b.plan(
        b.snapshot(hosts, **dict(cloud)), b.manifest(*rules, **groups)
    )


def short(plan):
    return {shortfall.rule: shortfall.servers for shortfall in plan.shortfalls}


class HardRulesTest(testtools.TestCase):
    def test_affinity_finds_the_rack_with_room_for_all(self):
        hosts = b.racks(2, 2, vcpus=2) | {"r1-h2": b.host(1, rack="r1")}
        rule = b.rule("affinity", "a", "b", level="rack")

        found = plan(hosts, rule, a=2, b=2)

        self.assertEqual({"r2"}, {s.topology["rack"] for s in found.servers})
        self.assertEqual("refused", plan(hosts, rule, a=2, b=3).outcome)

    def test_anti_affinity_allows_its_max_in_each_domain(self):
        rule = b.rule("anti-affinity", "a", level="rack", max=2)

        self.assertEqual(
            [2, 2], b.shares(plan(b.racks(2, 3), rule, a=4), "rack")
        )
        self.assertEqual("refused", plan(b.racks(2, 3), rule, a=5).outcome)

    def test_a_quorum_outlives_any_one_domain(self):
        rule = b.rule("quorum", "a", level="rack")

        self.assertEqual([2, 2, 1], b.shares(plan(b.racks(3), rule, a=5)))
        self.assertEqual("refused", plan(b.racks(3), rule, a=4).outcome)

    def test_a_quorum_spreads_further_where_it_can(self):
        found = plan(b.racks(5), b.rule("quorum", "a", level="rack"), a=5)

        self.assertEqual([1] * 5, b.shares(found))

    def test_spread_is_held_down_by_the_smallest_domain(self):
        hosts = b.hosts(8, 8, 1)

        self.assertEqual(
            [2, 2, 1], b.shares(plan(hosts, b.rule("spread", "a"), a=5))
        )
        self.assertEqual(
            "refused", plan(hosts, b.rule("spread", "a"), a=6).outcome
        )
        looser = b.rule("spread", "a", max_skew=2)
        self.assertEqual([3, 3, 1], b.shares(plan(hosts, looser, a=7)))

    def test_spread_ignores_a_domain_with_no_host_up(self):
        hosts = b.hosts(8, 8) | {"h3": b.host(state="disabled")}

        self.assertEqual(
            [3, 3], b.shares(plan(hosts, b.rule("spread", "a"), a=6))
        )

    def test_exclusive_shuns_non_members_and_its_other_groups(self):
        cloud = {"servers": [b.server("legacy", "r1-h1")]}
        rule = b.rule("exclusive", "a", level="rack")

        found = plan(b.racks(2, 2), rule, cloud=cloud, a=2, b=1)

        racks = [server.topology["rack"] for server in found.servers]
        self.assertEqual(["r2", "r2", "r1"], racks)

    def test_exclusive_binds_later_deployments(self):
        theirs = b.manifest(b.rule("exclusive", "x"), name="bank", x=b.group())
        built = {
            "deployments": [theirs],
            "servers": [b.server("bank/x-0", "h1")],
        }
        held = {"holds": [b.hold(theirs, b.slot("x", "h1"))]}

        for cloud in (built, held):
            found = plan(b.hosts(8, 2), cloud=cloud, a=2)
            self.assertEqual({"a": ["h2", "h2"]}, b.layout(found))
            found = plan(b.hosts(8, 2), cloud=cloud, a=3)
            self.assertEqual("refused", found.outcome)

    def test_apart_parts_groups_and_not_their_servers(self):
        found = plan(b.hosts(3, 2), b.rule("apart", "a", "b"), a=2, b=3)

        self.assertEqual({"a": ["h2"] * 2, "b": ["h1"] * 3}, b.layout(found))

    def test_a_host_without_the_label_takes_no_member(self):
        hosts = b.racks(1, vcpus=1) | b.hosts(8)

        for kind in (
            "affinity",
            "anti-affinity",
            "quorum",
            "spread",
            "exclusive",
        ):
            rule = b.rule(kind, "a", level="rack")
            found = plan(hosts, rule, a=1, b=1)
            self.assertEqual(
                {"a": ["r1-h1"], "b": ["h1"]}, b.layout(found), kind
            )

    def test_any_label_is_a_level(self):
        hosts = {
            f"h{n}": b.host() | {"topology": {"feed": feed}}
            for n, feed in enumerate("AAB")
        }

        found = plan(hosts, b.rule("anti-affinity", "a", level="feed"), a=2)

        self.assertEqual([1, 1], b.shares(found, "feed"))

    def test_new_servers_allow_for_both_ends_of_a_move(self):
        cloud = {"servers": [b.server("app/a-0", "h1", also_on=["h2"])]}

        for rule in (
            b.rule("anti-affinity", "a", "b"),
            b.rule("quorum", "a", "b"),
            b.rule("apart", "a", "b"),
            b.rule("exclusive", "a"),
        ):
            found = plan(b.hosts(2, 2, 8), rule, cloud=cloud, a=1, b=1)
            self.assertEqual({"b": ["h3"]}, b.layout(found), rule)
            found = plan(b.hosts(2, 2), rule, cloud=cloud, a=1, b=1)
            self.assertEqual("refused", found.outcome, rule)


class SoftRulesTest(testtools.TestCase):
    def soft(self, kind, *members, **more):
        return b.rule(kind, *members, name="wish", soft=True, **more)

    def test_one_that_can_be_kept_is_kept(self):
        found = plan(b.hosts(8, 8, 8), self.soft("anti-affinity", "a"), a=3)

        self.assertEqual([1, 1, 1], b.shares(found))
        self.assertEqual((), found.shortfalls)

    def test_anti_affinity_shares_evenly(self):
        found = plan(b.hosts(8, 8, 8), self.soft("anti-affinity", "a"), a=7)

        self.assertEqual([3, 2, 2], b.shares(found))
        self.assertEqual({"wish": 4}, short(found))

    def test_affinity_keeps_most_together(self):
        found = plan(b.hosts(2, 4, 3), self.soft("affinity", "a"), a=5)

        self.assertEqual([4, 1], b.shares(found))
        self.assertEqual({"wish": 1}, short(found))

    def test_spread_comes_as_close_as_room_allows(self):
        found = plan(b.hosts(8, 8, 1), self.soft("spread", "a"), a=7)

        self.assertEqual([3, 3, 1], b.shares(found))
        self.assertEqual({"wish": 1}, short(found))

    def test_the_rest_give_way_on_a_single_host(self):
        for rule, count in (
            (self.soft("quorum", "b"), 2),
            (self.soft("exclusive", "b"), 1),
            (self.soft("apart", "a", "b"), 1),
        ):
            self.assertEqual(
                {"wish": count}, short(plan(b.hosts(8), rule, a=1, b=3))
            )

    def test_every_exclusive_member_beside_a_non_member_falls_short(self):
        cloud = {"servers": [b.server("legacy", "h1")]}
        rule = self.soft("exclusive", "a")

        found = plan(b.hosts(8, 1), rule, cloud=cloud, a=4, b=1)

        self.assertEqual(
            {"a": ["h1"] * 3 + ["h2"], "b": ["h1"]}, b.layout(found)
        )
        self.assertEqual({"wish": 3}, short(found))

    def test_a_host_without_the_label_is_a_shortfall(self):
        rule = self.soft("anti-affinity", "a", level="rack")

        found = plan(b.racks(1, vcpus=1) | b.hosts(8), rule, a=3)

        self.assertEqual({"wish": 2}, short(found))

    def test_a_moving_member_counts_only_where_it_is(self):
        cloud = {"servers": [b.server("app/a-0", "h1", also_on=["h2"])]}
        rule = self.soft("anti-affinity", "a")

        found = plan(b.hosts(2, 8), rule, cloud=cloud, a=2)

        self.assertEqual({"a": ["h2"]}, b.layout(found))

    def test_the_far_end_of_a_member_s_move_is_no_non_member(self):
        cloud = {"servers": [b.server("app/a-0", "h1", also_on=["r1-h1"])]}
        rule = self.soft("exclusive", "a", level="rack")

        found = plan(b.hosts(1) | b.racks(1), rule, cloud=cloud, a=3)

        self.assertEqual({"wish": 1}, short(found))

    def test_a_hard_rule_wins(self):
        rules = b.rule("affinity", "a"), self.soft("anti-affinity", "a")

        self.assertEqual([3], b.shares(plan(b.hosts(8, 8, 8), *rules, a=3)))


class ServerGroupsTest(testtools.TestCase):
    def plan(self, policy, count, members=(), hosts=None, holds=(), **more):
        servers = [b.server(f"old{n}", host) for n, host in enumerate(members)]
        group = {"id": "sg-1", "name": "ha", "policy": policy, **more}
        group["members"] = [server["name"] for server in servers]
        snapshot = b.snapshot(
            hosts or b.hosts(4, 4, 4),
            servers=servers,
            server_groups=[group],
            holds=list(holds),
        )
        return b.plan(
            snapshot, b.manifest(a=b.group(count, server_group="ha"))
        )

    def test_anti_affinity_counts_members_from_outside(self):
        found = self.plan("anti-affinity", 2, ["h2"])

        self.assertEqual({"a": ["h1", "h3"]}, b.layout(found))

    def test_a_refusal_names_the_group(self):
        found = self.plan("anti-affinity", 3, ["h2"])

        self.assertEqual(("server-group:ha",), found.refusal.conflict)

    def test_max_per_host(self):
        found = self.plan("anti-affinity", 5, ["h2"], max_per_host=2)

        self.assertEqual(
            {"a": ["h1", "h1", "h2", "h3", "h3"]}, b.layout(found)
        )

    def test_held_slots_count_as_members(self):
        other = b.manifest(name="other", x=b.group())
        hold = b.hold(other, b.slot("x", "h1", server_group="sg-1"))

        found = self.plan("anti-affinity", 2, holds=[hold])

        self.assertEqual({"a": ["h2", "h3"]}, b.layout(found))

    def test_affinity_follows_the_first_member(self):
        self.assertEqual(
            {"a": ["h3"] * 3}, b.layout(self.plan("affinity", 3, ["h3"]))
        )
        self.assertEqual("refused", self.plan("affinity", 4, ["h3"]).outcome)

    def test_affinity_with_no_members_yet_needs_one_host(self):
        self.assertEqual([4], b.shares(self.plan("affinity", 4)))
        self.assertEqual("refused", self.plan("affinity", 5).outcome)

    def test_a_parted_affinity_group_admits_any_of_its_hosts(self):
        found = self.plan("affinity", 6, ["h1", "h3"])

        self.assertEqual({"a": ["h1"] * 3 + ["h3"] * 3}, b.layout(found))

    def test_soft_policies_report_a_shortfall(self):
        for policy, count in {
            "soft-affinity": 1,
            "soft-anti-affinity": 2,
        }.items():
            self.assertEqual(
                {"server-group:ha": count}, short(self.plan(policy, 5))
            )

    def test_another_project_s_group_is_unknown(self):
        error = self.assertRaises(
            InvalidInput, self.plan, "affinity", 1, project="alpha"
        )

        self.assertEqual(
            "groups.a.server_group: no server group 'ha'", str(error)
        )

    def test_two_groups_of_one_name_are_told_apart_by_id(self):
        groups = [{"id": i, "name": "ha", "policy": "affinity"} for i in "xy"]
        snapshot = b.snapshot(b.hosts(4), server_groups=groups)
        by_name, by_id = (
            b.manifest(a=b.group(server_group=n)) for n in ("ha", "y")
        )

        error = self.assertRaises(InvalidInput, b.plan, snapshot, by_name)

        self.assertIn("2 server groups are called 'ha'", str(error))
        self.assertEqual("planned", b.plan(snapshot, by_id).outcome)
