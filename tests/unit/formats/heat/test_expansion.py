"""Nested stacks, groups, server groups and rules."""

import json

from bayplan.formats.heat import stored, summary
from bayplan.model.rule import Rule, RuleType
from tests.unit.formats.heat import stacks
from tests.unit.formats.heat.stacks import (
    attr,
    flavors,
    group,
    hot,
    of_type,
    param,
    read,
    ref,
    rule,
    scaling,
    server,
)

TEXT = {"type": "string", "default": ""}


def files(**templates):
    return {f"{name}.yaml": json.dumps(doc) for name, doc in templates.items()}


class Nesting(stacks.StackTest):
    def test_a_provider_may_wrap_the_type_that_it_replaces(self):
        wrapper = hot(
            parameters={"flavor": TEXT}, inner=server(param("flavor"))
        )
        registry = {
            "OS::Nova::Server": "wrapper.yaml",
            "My::*": "OS::Nova::*",
            "resources": {"off": {"My::Server": "OS::Heat::None"}},
        }
        mine = of_type("My::Server", flavor="large")
        stack = read(
            hot(on=mine, off=mine),
            files=files(wrapper=wrapper),
            environment={"resource_registry": registry},
        )
        self.assertEqual({"on/inner": "large"}, flavors(stack))

    def test_a_url_is_named_without_its_secrets(self):
        stack = read(hot(n=of_type("https://me:pw@example.invalid/a.yaml")))
        self.assertEqual(
            (
                "n: its template is at https://example.invalid/a.yaml, which "
                "is not fetched",
            ),
            stack.unknowns,
        )

    def test_a_file_that_was_not_sent_is_missing(self):
        template = hot(n=of_type("file:///srv/a.yaml"))
        self.assertIn("is missing", self.refusal(template))

    def test_a_server_group_is_followed_up_and_down_the_tree(self):
        maker = hot(
            sections={"outputs": {"OS::stack_id": {"value": ref("g")}}},
            g=of_type(
                "OS::Nova::ServerGroup", rules={"max_server_per_host": 2}
            ),
        )
        hints = {"group": param("g")}
        node = hot(parameters={"g": TEXT}, s=server(scheduler_hints=hints))
        members = group(2, of_type("node.yaml", g=ref("maker")))
        stack = read(
            hot(maker=of_type("maker.yaml"), db=members),
            files=files(maker=maker, node=node),
        )
        self.assertEqual(
            ["maker/g"] * 2, [s.server_group for s in stack.servers]
        )
        self.assertEqual(2, stack.server_groups[0].max_per_host)

    def test_a_server_tells_its_zone_disk_and_rules(self):
        written = server(
            availability_zone="az1",
            block_device_mapping_v2=[{"volume_id": "v"}],
            metadata={"bayplan:rules": "a, b"},
        )
        (found,) = read(hot(s=written)).servers
        self.assertEqual(
            ("az1", True, ("a", "b")),
            (found.zone, found.boot_from_volume, found.rules),
        )


class Groups(stacks.StackTest):
    def test_members_are_numbered_around_those_removed(self):
        policies = [{"resource_list": [0]}]
        members = group(2, server("f%index%"), removal_policies=policies)
        stack = read(hot(g=members), ["g/0", "g/1"], removed={"g": ["2"]})
        self.assertEqual({"g/1": "f1", "g/3": "f3"}, flavors(stack))

    def test_an_update_removes_no_member_that_the_group_lacks(self):
        policies = [{"resource_list": [1]}]
        members = hot(g=group(2, server(), removal_policies=policies))
        self.assertEqual(["g/0", "g/2"], list(flavors(read(members))))
        self.assertEqual(["g/0", "g/1"], [*flavors(read(members, ["g/0"]))])

    def test_an_unknown_count_gives_no_servers_and_says_so(self):
        template = hot(s=server(), g=group(attr("s", "name"), server()))
        stack = read(template)
        self.assertEqual(["s"], list(flavors(stack)))
        self.assertIn("g: the number", stack.unknowns[0])

    def test_a_scaling_group_keeps_its_newest_members(self):
        template, existing = hot(g=scaling(1, server())), ["g/old", "g/new"]
        for sizes, expected in (
            ({}, existing),
            ({"g": 1}, ["g/new"]),
            ({"g": 3}, [*existing, "g/*0"]),
        ):
            stack = read(template, existing, sizes=sizes)
            self.assertEqual(expected, list(flavors(stack)))

    def test_an_empty_scaling_group_still_has_a_pattern(self):
        stack = read(hot(g=scaling(0, group(1, scaling(1, server())))))
        self.assertEqual((), stack.servers)
        self.assertEqual(["g/*/0/*"], [each.path for each in stack.patterns])

    def test_a_chain_makes_one_of_each_type(self):
        chain = of_type(
            "OS::Heat::ResourceChain",
            resources=["OS::Heat::None", "OS::Nova::Server"],
            resource_properties={"flavor": "small"},
        )
        self.assertEqual({"c/1": "small"}, flavors(read(hot(c=chain))))


class Rules(stacks.StackTest):
    def test_members_may_be_ids_refs_or_paths(self):
        members = ref("a"), attr("b", "refs"), attr("c", "refs"), "c/*"
        template = hot(
            a=server(),
            b=group(2, server()),
            c=scaling(1, server()),
            r=rule("diversity", *members, level="Rack", max=2),
        )
        expected = Rule(
            "r", RuleType.ANTI_AFFINITY, ("a", "b", "c", "c/*"), "rack", max=2
        )
        self.assertEqual((expected,), read(template).rules)

    def test_a_rule_in_a_scaled_member_is_given_once_and_binds_each(self):
        pair = hot(
            parameters={"peer": TEXT},
            a=server(),
            r=rule("affinity", "a", param("peer")),
        )
        members = scaling(2, of_type("pair.yaml", peer=ref("db")))
        stack = read(hot(db=server(), g=members), files=files(pair=pair))
        self.assertEqual(
            (Rule("g/*/r", RuleType.AFFINITY, ("g/*/a", "db")),), stack.rules
        )
        self.assertEqual(
            [["db", "g/*0/a"], ["db", "g/*1/a"]],
            [each["servers"] for each in summary.write(stack)["rules"]],
        )

    def test_a_member_that_names_no_server_is_refused(self):
        port = of_type("OS::Neutron::Port")
        for member in "dbs", "db/0", ref("dbs"), ref("port"):
            template = hot(db=server(), port=port, r=rule("affinity", member))
            self.assertIn("r.properties.members", self.refusal(template))


class Storing(stacks.StackTest):
    def test_a_stack_comes_back_whole_and_keeps_no_secret(self):
        member = server(
            admin_pass="hunter2", scheduler_hints={"group": ref("sg")}
        )
        stack = read(
            hot(
                sg=of_type("OS::Nova::ServerGroup"),
                g=scaling(1, member),
                r=rule("spread", "g"),
            )
        )
        text = json.dumps(stored.dump(stack))
        self.assertEqual(stack, stored.load(json.loads(text)))
        self.assertNotIn("hunter2", text)

    def test_so_do_its_own_resources_and_its_servers_hints(self):
        size = {"vcpus": 1, "ram": 1, "is_public": False, "tenants": ["p"]}
        hints = {"same_host": ref("a"), "query": "[]"}
        removing = [{"resource_list": [0]}]
        stack = read(
            hot(
                f=of_type("OS::Nova::Flavor", **size),
                q=of_type("OS::Nova::Quota", project="p", cores=-1),
                z=of_type("OS::Nova::HostAggregate", name="z", hosts=["h"]),
                a=server(ref("f"), availability_zone="az:h:n"),
                g=group(
                    1, server(scheduler_hints=hints), removal_policies=removing
                ),
            )
        )

        text = json.dumps(stored.dump(stack))

        self.assertEqual(stack, stored.load(json.loads(text)))
