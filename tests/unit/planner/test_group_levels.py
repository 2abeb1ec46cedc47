"""Server groups whose names end in a level, and the operator's spread."""

import dataclasses

import testtools

from bayplan.formats import move_plan, snapshot
from bayplan.formats.text import moves as text
from bayplan.model.errors import InvalidInput
from bayplan.model.moves import MoveOptions, RuleKey
from bayplan.planner import moves, verify
from bayplan.planner.moves import bending
from bayplan.planner.stacks.operation import Operation
from bayplan.planner.verify import preconditions
from tests.unit import builders as b
from tests.unit.formats.heat import stacks
from tests.unit.planner.moves import story, test_campaigns
from tests.unit.planner.stacks import previews
from tests.unit.planner.update.story import UpdateCase, app

SPREAD = {"spread_server_groups": "rack"}


def nova(name="m@rack", policy="anti-affinity", *members, **more):
    group = {"id": "g", "name": name, "policy": policy, **more}
    return [group | {"members": list(members)}]


def joining(count, flavor="c1"):
    return b.manifest(w=b.group(count, flavor, server_group="g"))


def plan(count, groups, hosts=None, flavor="c1", **sections):
    hosts = hosts or b.racks(3, 2)
    cloud = b.snapshot(hosts, server_groups=groups, **sections)
    return b.plan(cloud, joining(count, flavor))


class PlacingTest(testtools.TestCase):
    def test_each_member_gets_a_rack(self):
        self.assertEqual([1, 1, 1], b.shares(plan(3, nova()), "rack"))

    def test_a_manifest_may_name_the_group(self):
        cloud = b.snapshot(b.racks(3, 2), server_groups=nova())
        manifest = b.manifest(w=b.group(3, server_group="m@rack"))

        self.assertEqual([1, 1, 1], b.shares(b.plan(cloud, manifest), "rack"))

    def test_one_too_many_is_refused_and_a_tenant_hears_of_no_rack(self):
        refusal = plan(4, nova()).refusal

        self.assertEqual("rule", refusal.code)
        self.assertIn("server-group:m@rack needs 4 racks", refusal.message)
        self.assertIn("server-group:m@rack", refusal.tenant_message)
        self.assertNotIn("r1", refusal.tenant_message)

    def test_the_limit_for_a_host_is_that_for_a_rack(self):
        groups = nova(max_per_host=2)

        self.assertEqual([2, 2, 2], b.shares(plan(6, groups), "rack"))
        self.assertEqual("refused", plan(7, groups).outcome)

    def test_a_host_with_no_rack_takes_no_member(self):
        hosts = b.racks(1) | {"bare": b.host()}

        self.assertEqual("refused", plan(2, nova(), hosts).outcome)

    def test_a_soft_rule_gives_way_and_says_so(self):
        found = plan(4, nova(policy="soft-anti-affinity"))

        self.assertEqual([2, 1, 1], b.shares(found, "rack"))
        self.assertEqual([1] * 4, b.shares(found))
        self.assertEqual(
            [("server-group:m@rack", 1)],
            [(each.rule, each.servers) for each in found.shortfalls],
        )

    def test_only_soft_affinity_may_outgrow_a_host_and_it_keeps_its_rack(self):
        hosts = {f"h{n}": b.host(4, rack=f"r{n % 3}") for n in range(6)}

        soft = plan(2, nova(policy="soft-affinity"), hosts, "c4")
        hard = plan(2, nova(policy="affinity"), hosts, "c4")

        self.assertEqual([2], b.shares(soft, "rack"))
        self.assertEqual("refused", hard.outcome)

    def test_the_operator_spreads_both_kinds_of_anti_affinity_softly(self):
        for policy in "anti-affinity", "soft-anti-affinity":
            groups = nova("k8s", policy)
            for count, shares in (3, [1, 1, 1]), (6, [2, 2, 2]):
                found = plan(count, groups, policy=SPREAD)
                self.assertEqual(shares, b.shares(found, "rack"))

    def test_other_names_make_no_rule_and_no_warning(self):
        usual = b.layout(plan(4, nova("m")))
        for suffix in "example.org", "prod", "host", "", "zone1", "jack":
            found = plan(4, nova(f"m@{suffix}"))
            self.assertEqual((usual, ()), (b.layout(found), found.warnings))

    def test_a_likely_mistake_is_warned_of(self):
        for suffix in "racks", "Rack", "rakc", "rack ":
            (warning,) = plan(4, nova(f"m@{suffix}")).warnings
            self.assertIn("did you mean '@rack'?", warning)
        (warning,) = plan(2, nova(), b.hosts(4, 4)).warnings
        self.assertIn("no host has a rack label", warning)

    def test_the_verifier_rejects_a_shared_rack(self):
        doc = b.snapshot(b.racks(2, 2), server_groups=nova())
        cloud, deployment = b.read(doc, joining(2))
        for other, sound in ("r2-h1", True), ("r1-h2", False):
            made = b.plan_to(cloud, deployment, {"w": ["r1-h1", other]})
            self.assertEqual(sound, not verify.faults(cloud, deployment, made))


class UpdateTest(UpdateCase):
    def setUp(self):
        super().setUp()
        self.given(
            app(server_group="g"),
            "r1-h1",
            "r2-h1",
            hosts=b.racks(2, 2, vcpus=4),
            server_groups=nova(
                "m@rack", "anti-affinity", "app/w-0", "app/w-1"
            ),
        )

    def test_with_no_free_rack_an_original_goes_before_its_replacement(self):
        update = {"max_unavailable": 1}

        self.told(app(server_group="g", user_data="2", update=update))

        self.assert_before("delete w-0", "create w-0")
        self.assertEqual([1, 1], b.shares(self.found, "rack"))

    def test_a_resize_needs_no_free_rack(self):
        self.told(app(flavor="c4", server_group="g"))

        self.assertEqual([1, 1], b.shares(self.found, "rack"))

    def test_nova_may_resize_it_to_any_rack_but_another_member_s(self):
        self.snapshot["hosts"] |= {"r3-h1": b.host(rack="r3")}
        manifest = app(flavor="c3", server_group="g")
        self.told(manifest)
        cloud, deployment = b.read(self.snapshot, manifest)
        step = self.step("resize w-0")

        def faults(host):
            found = preconditions.step_faults(cloud, deployment, step, host)
            return list(found)

        self.assertEqual([], faults("r1-h2") + faults("r3-h1"))
        self.assertEqual(
            ["server-group:m@rack would be broken on r2-h2"], faults("r2-h2")
        )


class MovesTest(story.MovesTest):
    def cloud(self, *hosts, racks=3, name="m@rack", **sections):
        servers = list(zip("ab", hosts, strict=True))
        groups = nova(name, "anti-affinity", "a", "b")
        return story.cloud(
            b.racks(racks, 2), *servers, server_groups=groups, **sections
        )

    def test_a_drain_keeps_the_rule_and_the_operator_s_spread(self):
        for more in {}, {"name": "m", "policy": SPREAD}:
            cloud = self.cloud("r1-h1", "r2-h1", **more)
            found = story.drain(cloud, "r1-h1", "r1-h2")
            self.assert_moves(found, "a r1-h1>r3-h1")

    def test_with_no_other_rack_a_member_stays_unless_the_rule_is_bent(self):
        cloud, rack = self.cloud("r1-h1", "r2-h1", racks=2), ("r1-h1", "r1-h2")
        names = ["server-group:m@rack"]

        stays = story.drain(cloud, *rack)
        bend = bending.with_rules(cloud, MoveOptions(), names).bend

        self.assertEqual(
            [("a", True)], [(s.id, s.proved) for s in stays.stranded]
        )
        self.assertEqual({RuleKey("default", "", "server-group:g@rack")}, bend)
        self.assert_moves(
            story.drain(cloud, *rack, bend=bend), "a r1-h1>r2-h2"
        )

    def test_a_campaign_keeps_it_after_every_move(self):
        cloud = self.cloud("r1-h1", "r2-h1", racks=2)
        places = {"a": "r1-h1", "b": "r2-h1"}

        found = test_campaigns.maintain(cloud)

        self.assertEqual("planned", found.outcome)
        self.assertEqual({"a", "b"}, {move.server for move in found.moves})
        for move in found.moves:
            places[move.server] = move.host
            self.assertNotEqual(places["a"][:2], places["b"][:2])

    def test_nova_s_own_rule_is_never_bent(self):
        cloud, names = self.cloud("r1-h1", "r2-h1"), ["server-group:g"]

        self.assertRaises(
            InvalidInput, bending.with_rules, cloud, MoveOptions(), names
        )

    def test_a_shared_rack_is_audited_and_repaired(self):
        cloud = self.cloud("r1-h1", "r1-h2")

        (violation,) = moves.audit(cloud, b.endless()).violations
        (move,) = story.repair(cloud).moves

        self.assertEqual(
            "server-group:m@rack is broken: over 1 of its members share "
            "rack r1.",
            violation.message,
        )
        self.assertNotIn("r1", move.host)

    def test_an_audit_warns_of_rules_with_no_effect(self):
        policy = {"spread_server_groups": "pod"}
        cloud = self.cloud("r1-h1", "r1-h2", name="m@racks", policy=policy)
        cloud = snapshot.read(snapshot.write(cloud))

        found = move_plan.write_audit(moves.audit(cloud, b.endless()))

        shown = " ".join(" ".join(text.audit(found)).split())
        self.assertEqual([], found["violations"])
        self.assertIn("did you mean '@rack'?", shown)
        self.assertIn("no host has a label for 'pod'", shown)


def stack(count, name, path="g"):
    member = previews.server(scheduler_hints={"group": stacks.ref(path)})
    return stacks.hot(
        db=stacks.group(count, member),
        **{path: stacks.of_type("OS::Nova::ServerGroup", name=name)},
    )


class StackTest(previews.PreviewTest):
    """The cloud has three hosts in two zones."""

    def test_a_new_group_s_members_get_a_zone_each(self):
        found = previews.plan(previews.cloud(), stack(2, "m@zone"))
        full = previews.plan(previews.cloud(), stack(3, "m@zone"))

        self.assertEqual([1, 1], b.shares(found, "zone"))
        self.assert_refused(full, "server-group:g needs 3 zones")

    def test_so_do_those_that_an_update_adds(self):
        old, new = stack(2, "m@zone"), stack(3, "m@zone")

        self.assert_refused(previews.plan(previews.cloud(), new, old), "zone")

    def test_a_resource_s_own_name_makes_no_rule(self):
        old, new = stack(2, "m", "g@zone"), stack(3, "m", "g@zone")

        self.assert_fits(previews.plan(previews.cloud(), new, old))

    def test_the_operator_s_spread_reaches_a_stack(self):
        cloud = previews.cloud(policy={"spread_server_groups": "zone"})

        found = previews.plan(cloud, stack(2, "m"))

        self.assertEqual([1, 1], b.shares(found, "zone"))

    def test_a_mistake_is_warned_of_once(self):
        for old in None, stack(2, "m@zones"):
            found = previews.plan(previews.cloud(), stack(3, "m@zones"), old)
            self.assertEqual(1, sum("'@zone'" in w for w in found.warnings))

    def test_a_group_on_an_older_record_is_still_the_same_group(self):
        wanted = stacks.read(stack(1, "m@zone"))
        old = (dataclasses.replace(wanted.server_groups[0], suffix=""),)
        built = dataclasses.replace(wanted, server_groups=old)

        kept = Operation(wanted, built).kept_groups({"g": "uuid"})

        self.assertEqual({"g": "uuid"}, kept)
