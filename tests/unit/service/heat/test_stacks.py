"""Heat's and Nova's calls, made as the plug-ins make them."""

import itertools
import json
import uuid

from bayplan.model import errors
from tests.unit.service import story
from tests.unit.service.story import ADMIN, ALPHA, cloud_doc, instance

SERVICE = {"roles": ["service"]}
SIZE = {"name": "large", "vcpus": 4, "ram_mb": 4096, "disk_gb": 10}


def server(**properties):
    usual = {
        "flavor": "large",
        "image": "debian",
        "networks": [{"network": "n"}],
    }
    return {"type": "OS::Nova::Server", "properties": usual | properties}


def rule(kind, *members, **more):
    members = [{"get_resource": name} for name in members]
    properties = {"type": kind, "members": members, **more}
    return {"type": "OS::Bayplan::Rule", "properties": properties}


def scaling(count, **properties):
    settings = {"min_size": 0, "max_size": 9, "desired_capacity": count}
    settings["resource"] = server(**properties)
    return {"type": "OS::Heat::AutoScalingGroup", "properties": settings}


def template(**resources):
    return {
        "template": {
            "heat_template_version": "2021-04-16",
            "resources": resources,
        }
    }


class StackCase(story.EngineTest):
    def setUp(self):
        super().setUp()
        self.ids, self.traversals = {}, itertools.count()

    def start(self, doc=None, **settings):
        self.cloud = doc or cloud_doc()
        super().start(self.cloud, **settings)

    def begin(self, bundle, name="shop", project="alpha", **more):
        self.traversal = f"t{next(self.traversals)}"
        self.plan = self.client.reserve_stack(
            SERVICE,
            bundle,
            stack_id=f"id-{name}",
            name=name,
            key=self.traversal,
            project=project,
            resources=self.ids.setdefault(name, {}),
            **more,
        )
        self.planned = {s["id"]: s["host"] for s in self.plan["servers"]}
        return self.plan

    def end(self, name="shop", **more):
        more = {"key": self.traversal, "complete": True} | more
        self.client.end_stack(
            SERVICE, f"id-{name}", resources=self.ids[name], **more
        )

    def ask(
        self,
        path=None,
        name="shop",
        project="alpha",
        key=None,
        without=(),
        **more,
    ):
        """Return the hosts that Nova may use for a server."""
        hosts = [host for host in self.cloud["hosts"] if host not in without]
        hints = None
        if path:
            *above, own = path.split("/")
            hints = {
                "heat_root_stack_id": [f"id-{name}"],
                "heat_path_in_stack": [
                    name,
                    *(f"{part},nested" for part in above),
                ],
                "heat_resource_name": [own],
            }
        answer = self.client.filter_hosts(
            SERVICE,
            server=key or str(uuid.uuid4()),
            project=project,
            hosts=hosts,
            hints=hints,
            **{"size": SIZE} | more,
        )
        return [hosts[at] for at in answer["allowed"]]

    def build(self, path, name="shop", project="alpha", **more):
        key = str(uuid.uuid4())
        host, *_ = self.ask(path, name, project, key, **more)
        self.ids[name][path] = self.boot(host, project=project, key=key)
        self.engine.stacks.settle()
        return host

    def create(self, bundle, name="shop", project="alpha"):
        self.assertIsNone(self.begin(bundle, name, project)["refusal"])
        hosts = {
            path: self.build(path, name, project) for path in self.planned
        }
        self.end(name)
        return hosts

    def held(self):
        hosts = self.client.list_hosts(ADMIN)
        return {
            h["name"]: h["held"]["VCPU"] // 4
            for h in hosts
            if h["held"]["VCPU"]
        }

    def rack(self, host):
        return self.cloud["hosts"][host]["topology"]["rack"]


RACKS = template(
    a=server(), b=server(), apart=rule("anti-affinity", "a", "b", level="rack")
)


class CreatingTest(StackCase):
    def test_each_server_gets_its_planned_host_and_the_hold_fills(self):
        self.start()
        self.begin(RACKS)
        self.assertEqual({"node0": 1, "node2": 1}, self.held())

        built = {path: self.build(path) for path in ("b", "a")}

        self.assertEqual((self.planned, {}), (built, self.held()))
        self.assertEqual(
            ["plan.decided", "hold.created", "hold.filled"], self.history()
        )
        shown = self.client.get_deployment(ALPHA, "heat:shop")
        self.assertEqual(
            (2, "healthy"), (len(shown["servers"]), shown["health"])
        )

    def test_a_refusal_holds_and_records_nothing(self):
        self.start(cloud_doc(hosts=2))

        refusal = self.begin(RACKS)["refusal"]

        self.assertIn("apart needs 2 racks", refusal["tenant_message"])
        self.assertEqual(
            ({}, []), (self.held(), list(self.client.list_deployments(ADMIN)))
        )

    def test_a_host_that_nova_does_not_offer_is_replaced_within_the_rules(
        self,
    ):
        self.start()
        self.begin(RACKS)

        host = self.build("a", without=[self.planned["a"]])

        self.assertEqual(self.rack(self.planned["a"]), self.rack(host))
        self.assertEqual({self.planned["b"]: 1}, self.held())

    def test_if_that_is_another_s_place_the_other_finds_a_new_one(self):
        self.start()
        self.begin(RACKS)
        own = [
            h
            for h in self.cloud["hosts"]
            if self.rack(h) == self.rack(self.planned["a"])
        ]

        hosts = self.build("a", without=own), self.build("b")

        self.assertEqual(2, len(set(map(self.rack, hosts))))

    def test_a_failure_a_cancel_or_the_timeout_gives_the_room_back(self):
        self.start()
        self.begin(RACKS)
        self.end(complete=False)
        self.assertEqual({}, self.held())
        self.begin(RACKS)
        self.end(complete=False, key="heat-s-own-new-traversal")
        self.assertEqual({}, self.held())

        self.begin(RACKS, ttl=60)
        self.wait(60)
        self.engine.stacks.settle()

        self.assertEqual(
            ({}, "hold.expired"), (self.held(), self.history()[-1])
        )

    def test_the_end_of_a_superseded_operation_releases_nothing(self):
        self.start()
        self.begin(template(a=server()))
        older = self.traversal
        self.begin(RACKS)

        self.end(key=older)

        self.assertEqual(2, sum(self.held().values()))

    def test_holds_and_members_outlast_the_engine(self):
        self.start()
        self.begin(RACKS)
        host = self.build("a")
        built = {"name": "a", "uuid": self.ids["shop"]["a"], "host": host}

        self.start(
            cloud_doc(
                servers=[built | {"flavor": "large", "project": "alpha"}]
            )
        )

        self.assertEqual(self.planned["b"], self.build("b"))
        self.assertEqual(
            2, len(self.client.get_deployment(ALPHA, "heat:shop")["servers"])
        )

    def test_a_deleted_stack_is_forgotten(self):
        self.start()
        self.create(RACKS)

        self.end(deleted=True)

        self.assertEqual([], list(self.client.list_deployments(ADMIN)))

    def test_so_is_one_that_was_deleted_while_the_engine_was_away(self):
        self.start()
        self.create(RACKS)

        self.start()

        story.eventually(lambda: not list(self.client.list_deployments(ADMIN)))
        self.assertEqual({}, self.engine.store.load().stacks)

    def test_no_manifest_can_take_a_stack_s_servers(self):
        self.start()

        self.assertRaises(
            errors.InvalidInput, self.reserve, story.manifest("heat:shop")
        )

    def test_secrets_are_neither_stored_nor_sent_nor_logged(self):
        self.start()
        bundle = template(a=server(user_data={"get_param": "secret"}))
        bundle["template"]["parameters"] = {
            "secret": {"type": "string", "hidden": True}
        }

        self.begin(bundle | {"parameters": {"secret": "hunter2"}})

        seen = (
            self.plan,
            self.engine.store.load(),
            list(self.client.list_events(ADMIN)),
        )
        self.assertNotIn("hunter2", repr(seen) + self.log.output)

    def test_only_services_may_make_these_calls(self):
        self.start()
        asked = {"server": "s", "project": "alpha", "size": SIZE, "hosts": []}

        self.assertRaises(
            errors.Forbidden, self.client.filter_hosts, ALPHA, **asked
        )
        self.assertRaises(
            errors.Forbidden, self.client.end_stack, ALPHA, "id", key="k"
        )
        self.assertNotIn(
            "node", json.dumps(self.client.plan_stack(ALPHA, RACKS))
        )


class UpdatingTest(StackCase):
    def ways(self):
        return {change["id"]: change["way"] for change in self.plan["changes"]}

    def test_a_replacement_needs_room_beside_its_original(self):
        self.start(cloud_doc(hosts=2, room=1))
        self.create(template(a=server(), b=server()))

        refusal = self.begin(template(a=server(user_data="2")))["refusal"]

        self.assertEqual(("capacity", {}), (refusal["code"], self.held()))

    def test_it_may_share_its_original_s_rack(self):
        self.start()
        before = self.create(RACKS)
        again = json.loads(
            json.dumps(RACKS).replace(
                '"debian"', '"debian", "key_name": "new"'
            )
        )

        self.begin(again)

        self.assertEqual({"a": "replace", "b": "replace"}, self.ways())
        for path, host in before.items():
            self.assertEqual(self.rack(host), self.rack(self.build(path)))

    def test_a_resize_is_steered_to_its_planned_host(self):
        big = {"vcpus": 8, "ram_mb": 4096, "disk_gb": 10}
        self.start(cloud_doc(flavors={"large": story.FLAVOR, "big": big}))
        old = self.create(template(a=server()))["a"]

        self.begin(template(a=server(flavor="big")))
        allowed = self.ask(
            "a",
            key=self.ids["shop"]["a"],
            without=[old],
            size=big | {"name": "big"},
        )

        self.assertEqual(
            ({"a": "resize"}, [self.planned["a"]]), (self.ways(), allowed)
        )
        self.assertEqual({allowed[0]: 2}, self.held())

    def test_a_new_rule_that_existing_servers_break_is_refused(self):
        self.start()
        self.create(template(a=server(), b=server()))

        refusal = self.begin(RACKS)["refusal"]

        self.assertIn("already break apart", refusal["tenant_message"])

    def test_a_rollback_is_put_on_record_even_so(self):
        self.start()
        self.create(template(a=server(), b=server()))

        self.begin(RACKS, insist=True)

        rules = self.client.get_deployment(ALPHA, "heat:shop")["manifest"][
            "rules"
        ]
        self.assertEqual(["apart"], [each["name"] for each in rules])

    def test_a_rule_that_was_broken_by_hand_stops_no_other_change(self):
        self.start()
        hosts = self.create(RACKS)
        moved = instance(hosts["a"], key=self.ids["shop"]["b"])
        self.embedded.notify("instance.live_migration_post_dest.end", moved)
        more = template(c=server(), **RACKS["template"]["resources"])

        self.assertEqual("planned", self.begin(more)["outcome"])
        self.assertEqual(
            ["apart"], [each["rule"] for each in self.plan["shortfalls"]]
        )

    def test_a_failed_resource_is_replaced_only_if_its_server_is_not_well(
        self,
    ):
        self.start()
        bundle = template(a=server(), b=server(), c=server())
        hosts = self.create(bundle)
        self.boot(hosts["b"], key=self.ids["shop"]["b"], state="error")

        self.begin(bundle, failed=["a", "b"], unhealthy=["c"])

        self.assertEqual({"b": "replace", "c": "replace"}, self.ways())

    def test_an_evacuation_holds_its_host_though_the_server_is_in_error(self):
        self.start()
        old = self.create(template(a=server()))["a"]
        key = self.boot(old, key=self.ids["shop"]["a"], state="error")

        (new,) = self.ask("a", key=key, without=[old])
        self.engine.stacks.settle()

        self.assertEqual({new: 1}, self.held())

    def test_a_later_move_keeps_the_rules(self):
        self.start()
        hosts = self.create(RACKS)
        key = self.ids["shop"]["a"]

        (host,) = self.ask("a", key=key, without=[hosts["a"]])

        self.assertEqual(self.rack(hosts["a"]), self.rack(host))
        self.assertEqual(
            [], self.ask("a", key=key, without=[hosts["a"], host])
        )

    def test_a_preview_is_of_the_stack_as_it_stands(self):
        self.start()
        self.create(template(a=server(), b=server()))

        self.plan = self.client.plan_stack(
            ALPHA, template(a=server(image="new"), c=server()), name="shop"
        )

        self.assertEqual(
            {"a": "rebuild", "b": "delete", "c": "create"}, self.ways()
        )
        self.assertEqual({}, self.held())


class ScalingTest(StackCase):
    def test_members_take_the_planned_hosts_and_more_keep_the_rules(
        self,
    ):
        self.start(cloud_doc(hosts=3))
        self.begin(
            template(web=scaling(2), apart=rule("anti-affinity", "web"))
        )

        first = {self.build("web/x7"), self.build("web/q2")}
        self.assertEqual(
            (set(self.planned.values()), {}), (first, self.held())
        )
        self.end()

        self.assertNotIn(self.build("web/m5"), first)
        self.assertEqual([], self.ask("web/z9"))

    def test_a_member_that_is_scaled_in_leaves_its_place(self):
        self.start(cloud_doc(hosts=1))
        self.begin(
            template(web=scaling(1), apart=rule("anti-affinity", "web"))
        )
        host = self.build("web/x7")

        self.delete(host, None, self.ids["shop"].pop("web/x7"))

        self.assertEqual(host, self.build("web/q2"))


class NonMembersTest(StackCase):
    def test_others_are_kept_off_held_hosts_while_there_are_any_others(self):
        self.start()
        self.begin(RACKS)

        self.assertEqual(["node1", "node3"], self.ask(project="beta"))

    def test_racers_share_out_only_the_spare_room(self):
        self.start(cloud_doc(hosts=1, room=4))
        self.begin(template(a=server(), b=server()))

        answers = story.at_once(20, lambda _: self.ask(project="beta"))

        self.assertEqual(2, answers.count(["node0"]))
        self.assertEqual(["node0"] * 2, [self.build("a"), self.build("b")])

    def test_another_project_s_hints_get_nothing(self):
        self.start(cloud_doc(hosts=1, room=1))
        self.begin(template(a=server()))

        self.assertEqual([], self.ask("a", project="beta"))
        self.assertEqual("node0", self.build("a"))

    def test_an_exclusive_domain_stays_closed_after_the_stack_is_built(self):
        self.start()
        self.create(
            template(a=server(), alone=rule("exclusive", "a", level="rack"))
        )

        self.assertEqual(["node2", "node3"], self.ask())
        self.assertEqual(
            "cabinet1", self.rack(story.hosts_of(self.reserve())[0])
        )

    def test_an_admin_who_names_a_held_host_fills_the_project_s_own_hold(self):
        self.start(cloud_doc(hosts=1, room=1))
        self.reserve()

        self.assertEqual(["node0"], self.ask(named=True))
        self.assertEqual([], self.ask(named=True, project="beta"))
        self.assertEqual([], self.ask())

    def test_a_manifest_s_server_moves_only_within_its_rules(self):
        self.start()
        hosts = story.hosts_of(
            self.reserve(
                story.manifest(count=2, rule="anti-affinity", level="rack")
            )
        )
        keys = [
            self.boot(host, f"shop/db-{n}") for n, host in enumerate(hosts)
        ]

        self.assertEqual(["node1"], self.ask(key=keys[0], without=hosts[:1]))


class OperatorsRulesTest(StackCase):
    def start_with(self, **rules):
        path = f"{self.folder}/rules.json"
        with open(path, "w") as file:
            json.dump({"rules": rules}, file)
        self.start(heat={"rules_file": path})

    def joining(self, name="edge"):
        return template(a=server(metadata={"bayplan:rules": name}))

    def test_a_named_rule_spans_stacks_built_or_only_held(self):
        self.start_with(edge={"type": "anti-affinity", "level": "rack"})
        first = self.create(self.joining(), "one")["a"]
        self.begin(self.joining(), "two", "beta")

        self.assertNotEqual(self.rack(first), self.rack(self.planned["a"]))
        refusal = self.begin(self.joining(), "three")["refusal"]
        self.assertEqual(["edge"], refusal["conflict"])

    def test_stacks_share_the_hosts_of_a_named_exclusive_rule(self):
        self.start_with(edge={"type": "exclusive"})

        hosts = [
            self.create(self.joining(), name)["a"] for name in ("one", "two")
        ]

        self.assertEqual(["node0"] * 2, hosts)
        self.assertNotIn("node0", self.ask())

    def test_it_is_only_for_the_projects_that_it_names(self):
        self.start_with(edge={"type": "affinity", "projects": ["alpha"]})

        error = self.assertRaises(
            errors.InvalidInput, self.begin, self.joining(), project="beta"
        )

        self.assertEqual("a: no rule 'edge'", str(error))

    def test_a_wrong_file_stops_the_engine_from_starting(self):
        error = self.assertRaises(
            errors.InvalidInput, self.start_with, edge={"type": "apart"}
        )

        self.assertIn("rules.edge.type: apart needs sides", str(error))

    def test_anti_affinity_groups_can_also_be_spread_over_racks(self):
        group = {
            "type": "OS::Nova::ServerGroup",
            "properties": {"policies": ["anti-affinity"]},
        }
        member = server(scheduler_hints={"group": {"get_resource": "ha"}})
        bundle = template(ha=group, a=member, b=member)
        self.start()
        self.assertEqual(
            {"a": "node0", "b": "node1"},
            {
                s["id"]: s["host"]
                for s in self.client.plan_stack(ADMIN, bundle)["servers"]
            },
        )

        self.start(heat={"spread_server_groups": "rack"})
        self.begin(bundle)

        self.assertEqual(2, len(set(map(self.rack, self.planned.values()))))
