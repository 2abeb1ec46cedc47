"""Updates that do more, or less, than each server's own properties say."""

import json

from tests.unit.service import story
from tests.unit.service.heat.test_stacks import (
    StackCase,
    rule,
    scaling,
    server,
    template,
)
from tests.unit.service.story import ALPHA, cloud_doc

NODE = {"node.yaml": json.dumps(template(s=server())["template"])}


def numbered(count, member, **more):
    properties = {"count": count, "resource_def": member, **more}
    return {"type": "OS::Heat::ResourceGroup", "properties": properties}


def rolling(count, in_service=0, **properties):
    pace = {"rolling_update": {"min_in_service": in_service}}
    return numbered(count, server(**properties)) | {"update_policy": pace}


class UpdateCase(StackCase):
    def ways(self):
        return {change["id"]: change["way"] for change in self.plan["changes"]}

    def room_held(self):
        return sum(self.held().values())


class RollingTest(UpdateCase):
    def test_room_is_held_for_the_members_that_keep_a_group_in_service(self):
        self.start(cloud_doc(hosts=3, room=1))
        self.create(template(web=rolling(2, 2)))

        self.begin(template(web=rolling(2, 2, name="new")))

        self.assertEqual({"node2": 1}, self.held())
        self.assertIn("room for 1 more member", self.plan["warnings"][0])
        self.assertEqual("node2", self.build("web/2"))

    def test_they_do_not_take_the_name_of_one_that_was_removed(self):
        removed = {"removed": {"web": ["0"]}}
        self.start(cloud_doc(hosts=4, room=1))
        self.create(template(web=rolling(1, 1)) | removed)
        self.begin(template(web=rolling(1, 1, name="new")) | removed)

        self.build("web/2")

        self.assertEqual({}, self.held())

    def test_a_scaling_group_s_takes_that_room_under_any_name(self):
        def web(**properties):
            group = scaling(1, **properties)
            group["properties"]["rolling_updates"] = {"min_in_service": 1}
            return template(web=group)

        self.start()
        self.begin(web())
        self.build("web/x7")
        self.end()
        self.begin(web(name="new"))

        self.assertEqual(list(self.held()), [self.build("web/q2")])
        self.assertEqual({}, self.held())

    def test_without_that_room_the_update_is_refused(self):
        self.start(cloud_doc(hosts=2, room=1))
        self.create(template(web=rolling(2, 2)))

        self.begin(template(web=rolling(2, 2, name="new")))

        self.assertEqual("refused", self.plan["outcome"])

    def test_a_group_whose_definition_stays_needs_none(self):
        self.start(cloud_doc(hosts=2, room=1))
        self.create(template(web=rolling(2, 2)))

        self.begin(template(web=rolling(2, 2)))

        self.assertEqual("unchanged", self.plan["outcome"])

    def test_like_replacements_take_turns_in_the_room_for_one_batch(self):
        self.start(cloud_doc(hosts=4, room=1))
        self.create(template(web=rolling(3)))

        self.begin(template(web=rolling(3, user_data="2")))

        self.assertEqual(["replace"] * 3, list(self.ways().values()))
        self.assertEqual({"node3": 1}, self.held())
        free = "node3"
        for number in 2, 1, 0:
            old = self.ids["shop"][f"web/{number}"]
            self.assertEqual(free, self.build(f"web/{number}"))
            free = f"node{number}"
            self.delete(free, None, old)

    def test_with_room_for_all_it_is_all_held(self):
        self.start()
        self.create(template(web=rolling(3)))

        self.begin(template(web=rolling(3, user_data="2")))

        self.assertEqual(3, self.room_held())

    def test_turns_are_not_counted_on_if_the_room_left_may_not_do(self):
        flavors = {"large": story.FLAVOR, "other": story.FLAVOR}
        self.start(cloud_doc(hosts=4, room=1, flavors=flavors))
        self.create(template(web=rolling(3)))
        other = {"flavor": "other", "user_data": "2"}

        for resources in (
            {"web": numbered(3, server(user_data="2"))},
            {"web": rolling(3, **other)},
            {
                "web": rolling(3, user_data="2"),
                "apart": rule("anti-affinity", "web"),
            },
        ):
            plan = self.begin(template(**resources))
            self.assertEqual("refused", plan["outcome"], resources)


class ReplacedWholeTest(UpdateCase):
    def test_a_group_that_heat_replaces_needs_room_for_every_member(self):
        self.start(cloud_doc(hosts=3, room=1))
        self.create(template(web=numbered(2, server())))

        self.begin(template(web=numbered(2, server(), index_var="%n%")))

        self.assertEqual("refused", self.plan["outcome"])

    def test_a_scaling_group_in_its_place_has_new_members(self):
        self.start()
        self.create(template(web=numbered(1, server())))

        self.begin(template(web=scaling(1)))

        self.assertEqual({"web/0": "delete", "web/*0": "create"}, self.ways())

    def test_an_unhealthy_nested_stack_is_replaced_with_all_in_it(self):
        nodes = template(a={"type": "node.yaml"}, b={"type": "node.yaml"})
        self.start()
        self.create(nodes | {"files": NODE})

        self.begin(nodes | {"files": NODE}, failed=["a"], unhealthy=["b"])

        self.assertEqual({"b/s": "replace"}, self.ways())

    def test_so_are_the_members_of_an_unhealthy_server_group(self):
        bundle = template(
            ha={"type": "OS::Nova::ServerGroup"},
            a=server(scheduler_hints={"group": {"get_resource": "ha"}}),
            b=server(user_data={"get_resource": "a"}),
        )
        self.start()
        self.create(bundle)

        self.begin(bundle, unhealthy=["ha"])

        self.assertEqual({"a": "replace", "b": "replace"}, self.ways())


class LessThanItSeemsTest(UpdateCase):
    def test_a_server_deleted_behind_heat_s_back_needs_no_room(self):
        self.start(cloud_doc(hosts=1, room=1))
        host = self.create(template(a=server()))["a"]
        self.delete(host, None, self.ids["shop"]["a"])
        self.engine.stacks.settle()
        self.boot(host, project="beta")
        same = template(a=server())

        self.assertEqual("unchanged", self.begin(same)["outcome"])
        self.end()
        self.assertEqual("refused", self.begin(same, failed=["a"])["outcome"])

    def test_a_flavor_given_by_its_id_is_the_same_flavor(self):
        flavors = {"large": story.FLAVOR | {"id": "4"}}
        self.start(cloud_doc(flavors=flavors))
        self.create(template(a=server()))

        self.begin(template(a=server(flavor="4")))

        self.assertEqual("unchanged", self.plan["outcome"])

    def test_a_member_is_removed_by_its_id(self):
        self.start()
        self.create(template(web=numbered(2, server())))
        first = [{"resource_list": [self.ids["shop"]["web/0"]]}]

        self.begin(template(web=numbered(1, server(), removal_policies=first)))

        self.assertEqual({"web/0": "delete"}, self.ways())

    def test_removed_names_come_back_if_the_list_is_overwritten(self):
        web = numbered(1, server(), removal_policies_mode="update")
        self.start()

        self.begin(template(web=web) | {"removed": {"web": ["0"]}})

        self.assertEqual({"web/0": "create"}, self.ways())

    def test_scaling_in_takes_a_failed_member_before_the_oldest(self):
        self.start()
        self.begin(template(web=scaling(2)))
        self.build("web/old")
        self.build("web/ill")
        self.end()

        self.begin(template(web=scaling(1)), unhealthy=["web/ill"])

        self.assertEqual({"web/ill": "delete"}, self.ways())


class PreviewOfRecordedTest(UpdateCase):
    def preview(self, bundle, **more):
        self.plan = self.client.plan_stack(ALPHA, bundle, name="shop", **more)
        return self.plan

    def test_a_group_remembers_even_its_last_member_s_removal(self):
        removing = [{"resource_list": ["1"]}]
        self.start()
        self.create(
            template(w=numbered(1, server(), removal_policies=removing))
        )

        self.preview(template(w=numbered(2, server())))

        self.assertEqual({"w/2": "create"}, self.ways())

    def test_restricted_actions_bind_its_servers(self):
        forbidden = {"resources": {"a": {"restricted_actions": "replace"}}}
        guarded = {"environment": {"resource_registry": forbidden}}
        self.start()
        self.create(template(a=server()))

        renaming = self.preview(template(a=server(name="b")) | guarded)
        replacing = self.preview(template(a=server(user_data="b")) | guarded)

        self.assertEqual("planned", renaming["outcome"])
        self.assertEqual("not-allowed", replacing["refusal"]["code"])

    def test_the_previous_template_tells_of_its_parameters(self):
        def with_value(value):
            bundle = template(a=server())
            declared = {"type": "string", "immutable": True}
            bundle["template"]["parameters"] = {"p": declared}
            return bundle | {"parameters": {"p": value}}

        self.start()
        self.create(with_value("old"))

        found = self.preview(with_value("new"), previous=with_value("old"))

        self.assertIn("immutable", found["refusal"]["message"])


class LaterHostsTest(UpdateCase):
    def test_a_server_that_another_must_join_gets_no_alternates(self):
        beside = server(scheduler_hints={"same_host": {"get_resource": "a"}})
        self.start(cloud_doc() | {"policy": {"filters": ["SameHostFilter"]}})
        self.begin(template(a=server(), b=beside))

        self.assertEqual([self.planned["b"]], self.ask("a"))

    def test_a_flavor_that_the_stack_makes_is_held_and_then_used(self):
        size = {"vcpus": 4, "ram": 4096, "disk": 10}
        own = {"type": "OS::Nova::Flavor", "properties": size}
        member = server(flavor={"get_resource": "f"})
        self.start(cloud_doc(hosts=2, room=1))
        self.begin(template(f=own, a=member, b=member))
        self.assertEqual(2, self.room_held())

        hosts = {self.build(path) for path in "ba"}

        self.assertEqual(({"node0", "node1"}, {}), (hosts, self.held()))

    def test_servers_of_unknown_flavor_are_built_within_their_rule(self):
        member = server(flavor={"get_attr": ["r", "value"]})
        self.start()

        hosts = self.create(
            template(
                r={"type": "OS::Heat::RandomString"},
                a=member,
                b=member,
                apart=rule("anti-affinity", "a", "b", level="rack"),
            )
        )

        self.assertEqual(2, len(set(map(self.rack, hosts.values()))))
