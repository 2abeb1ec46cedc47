"""Stacks in trouble: dead hosts, moves that overlap, and forged hints."""

import json

from bayplan.formats import snapshot
from bayplan.formats.heat import reader
from bayplan.planner.budget import Budget
from bayplan.planner.stacks import preview
from tests.unit.service.heat.test_stacks import (
    RACKS,
    StackCase,
    rule,
    scaling,
    server,
    template,
)
from tests.unit.service.story import ADMIN, cloud_doc

ALONE = rule("exclusive", "a", "b", level="rack")


def joining(name="edge"):
    return server(metadata={"bayplan:rules": name})


class EdgeCase(StackCase):
    def named_rules(self, **rules):
        path = f"{self.folder}/rules.json"
        with open(path, "w") as file:
            json.dump({"rules": rules}, file)
        return {"rules_file": path}

    def restart(self, hosts, doc=None, **settings):
        """Start again, on a cloud that has the shop's servers."""
        usual = {"flavor": "large", "project": "alpha"}
        servers = [
            usual | {"name": path, "uuid": self.ids["shop"][path], "host": on}
            for path, on in hosts.items()
        ]
        self.start((doc or cloud_doc()) | {"servers": servers}, **settings)

    def move(self, path, **more):
        return self.ask(path, key=self.ids["shop"][path], **more)


class MovingTest(EdgeCase):
    def test_servers_are_evacuated_from_a_dead_host(self):
        self.start()
        hosts = self.create(RACKS)
        doc = cloud_doc()
        doc["hosts"]["node0"]["state"] = "down"
        self.restart(hosts, doc)

        self.assertEqual(["node1"], self.move("a", without=["node0"]))

    def test_they_may_use_the_room_that_is_kept_on_standby(self):
        self.start(cloud_doc(hosts=2))
        hosts = self.create(template(a=server(), b=server()))
        self.restart(hosts, cloud_doc(hosts=2, policy={"standby": 0.6}))

        self.assertEqual(["node1"], self.move("a", without=["node0"]))

    def test_two_leave_together_within_their_exclusive_rack(self):
        self.start(cloud_doc(hosts=2))
        self.create(template(a=server(), b=server(), alone=ALONE))

        answers = [self.move(path, without=["node0"]) for path in "ab"]

        self.assertEqual([["node1"]] * 2, answers)

    def test_a_rule_that_the_operator_has_withdrawn_stops_no_move(self):
        self.start(heat=self.named_rules(edge={"type": "affinity"}))
        hosts = self.create(template(a=joining()))
        self.restart(hosts)

        self.assertEqual(["node1"], self.move("a", without=["node0"]))

    def test_one_that_has_no_hints_is_known_all_the_same(self):
        self.start(heat=self.named_rules(edge={"type": "anti-affinity"}))
        self.create(template(a=joining()))
        taken = self.create(template(a=joining()), "other")["a"]

        allowed = self.ask(key=self.ids["shop"]["a"], without=["node0"])

        self.assertNotIn(taken, allowed)
        self.assertNotEqual([], allowed)

    def test_an_original_that_moves_leaves_its_replacement_s_room(self):
        self.start(cloud_doc(hosts=2, room=1))
        self.create(template(a=server()))
        self.begin(template(a=server(user_data="2")))

        self.assertEqual([], self.move("a", without=["node0"]))
        self.assertEqual("node1", self.build("a"))


class HintsTest(EdgeCase):
    def test_a_path_that_heat_could_not_have_given_makes_a_non_member(self):
        self.start()
        self.begin(RACKS)

        self.assertEqual(["node1", "node3"], self.ask("/0"))

    def test_a_planned_host_that_makes_way_is_held_elsewhere(self):
        self.start()
        self.begin(RACKS)

        self.build("a", without=["node0", "node1"])

        self.assertEqual({"node0": 1}, self.held())


class RulesTest(EdgeCase):
    def test_a_member_is_swapped_for_another_in_an_exclusive_rack(self):
        self.start(cloud_doc(hosts=2))
        self.create(template(a=server(), b=server(), alone=ALONE))
        alone = rule("exclusive", "a", "c", level="rack")

        self.begin(template(a=server(), c=server(), alone=alone))

        self.assertEqual("planned", self.plan["outcome"])

    def test_with_no_rule_a_stack_is_spread_as_on_stock_nova(self):
        self.start()

        self.begin(template(a=server(), b=server()))

        self.assertNotEqual(self.build("a"), self.build("b"))

    def test_a_snapshot_has_the_operator_s_rules_for_plans_offline(self):
        edge = {
            "type": "anti-affinity",
            "level": "rack",
            "projects": ["alpha"],
        }
        self.start(heat=self.named_rules(edge=edge))
        cloud = snapshot.read(self.client.get_snapshot(ADMIN))
        three = reader.read(template(a=joining(), b=joining(), c=joining()))

        plan = preview.plan(
            cloud, "alpha", "s", three, None, Budget(60, lambda: 0)
        )

        self.assertIn("edge", plan.refusal.conflict)

    def test_a_new_rule_inside_a_scaling_group_s_members_is_checked(self):
        def pairs(**more):
            group = scaling(1)
            group["properties"]["resource"] = {"type": "pair.yaml"}
            pair = template(a=server(), b=server(), **more)["template"]
            files = {"pair.yaml": json.dumps(pair)}
            return template(web=group) | {"files": files}

        self.start(heat={"fill": "pack"})
        self.begin(pairs())
        self.assertEqual(self.build("web/x7/a"), self.build("web/x7/b"))
        self.end()

        self.begin(pairs(apart=rule("anti-affinity", "a", "b")))

        self.assertEqual("refused", self.plan["outcome"])

    def test_so_is_a_named_rule_that_existing_servers_join(self):
        named = self.named_rules(edge={"type": "anti-affinity"})
        self.start(heat=named | {"fill": "pack"})
        self.create(template(a=server(), b=server()))

        self.begin(template(a=joining(), b=joining()))

        self.assertEqual("refused", self.plan["outcome"])

    def test_a_named_exclusive_rule_is_shared_with_a_stack_only_held(self):
        exclusive = {"type": "exclusive", "level": "rack"}
        self.start(cloud_doc(hosts=2), heat=self.named_rules(edge=exclusive))
        self.begin(template(a=joining()), "one")

        self.begin(template(a=joining()), "two")

        self.assertEqual(
            ("planned", []), (self.plan["outcome"], self.plan["shortfalls"])
        )
        self.assertEqual(2, sum(self.held().values()))
