"""Functions, conditions and parameters, seen through a server's flavor."""

import json

from tests.unit.formats.heat import stacks
from tests.unit.formats.heat.stacks import (
    attr,
    hot,
    of_type,
    param,
    read,
    ref,
    server,
)

LATER = attr("port", "name")
NEWEST = [
    ({"list_join": ["-", ["a", None], None, [{"b": 1}]]}, 'a--{"b": 1}'),
    ({"str_split": [",", "a,b", 1]}, "b"),
    (
        {"str_replace": {"template": "a ab", "params": {"a": 1, "ab": "a"}}},
        "1 a",
    ),
    ({"map_merge": [{"a": 1}, None, {"a": 2}]}, {"a": 2}),
    (
        {
            "map_replace": [
                {"a": "x"},
                {"keys": {"a": "b"}, "values": {"x": 1}},
            ]
        },
        {"b": 1},
    ),
    ({"list_concat_unique": [[1, 2], None, [2, 3]]}, [1, 2, 3]),
    ({"filter": [[2], [1, 2, 3]]}, [1, 3]),
    ({"contains": [2, [1, 2]]}, True),
    (
        {
            "repeat": {
                "for_each": {"X": ["a", "b"], "Y": ["1", "2"]},
                "template": {"X": "Y"},
                "permutations": False,
            }
        },
        [{"a": "1"}, {"b": "2"}],
    ),
    (
        {
            "repeat": {
                "for_each": {"X": ["a"], "Y": ["1", "2"]},
                "template": "XY",
            }
        },
        ["a1", "a2"],
    ),
    ({"digest": ["md5", ""]}, "d41d8cd98f00b204e9800998ecf8427e"),
    (
        {
            "make_url": {
                "scheme": "http",
                "host": "::1",
                "port": 80,
                "path": "a b",
            }
        },
        "http://[::1]:80/a%20b",
    ),
    ({"yaql": {"expression": "$.data.max()", "data": [1, 3]}}, 3),
    ([1, {"if": [False, 2]}, {"if": [{"not": False}, 3]}], [1, 3]),
]
OLDEST = [
    ({"Fn::Select": [1, {"Fn::Split": [",", "a,b"]}]}, "b"),
    ({"Fn::Select": ["k", '{"k": "v"}']}, "v"),
    ({"Fn::Base64": {"Fn::Replace": [{"$a": "b"}, "$a!"]}}, "b!"),
    (
        {
            "Fn::Select": [
                "k",
                {
                    "Fn::MemberListToMap": [
                        "N",
                        "V",
                        [".member.0.N=k", ".member.0.V=v"],
                    ]
                },
            ]
        },
        "v",
    ),
]


def flavor_of(snippet, version="wallaby", **more):
    port = of_type("OS::Neutron::Port")
    return (
        read(hot(version, s=server(snippet), port=port, **more))
        .servers[0]
        .flavor
    )


class Functions(stacks.StackTest):
    def test_each_function_gives_what_heat_gives(self):
        for call, expected in NEWEST:
            shown = {"str_replace": {"template": "_", "params": {"_": [call]}}}
            self.assertEqual([expected], json.loads(flavor_of(shown)), call)

    def test_the_first_version_has_cloudformations_functions(self):
        for call, expected in OLDEST:
            self.assertEqual(expected, flavor_of(call, "2013-05-23"), call)

    def test_a_later_version_refuses_them(self):
        self.assertEqual(
            "resources.s.properties.flavor: Fn::Base64 cannot be used in this "
            "template's version",
            self.refusal(hot(s=server({"Fn::Base64": "a"}))),
        )

    def test_a_value_resource_is_known_beforehand(self):
        value = of_type("OS::Heat::Value", value={"db": ["large"]})
        self.assertEqual(
            "large", flavor_of(attr("v", "value", "db", 0), v=value)
        )

    def test_what_is_made_from_an_attribute_is_not(self):
        for call in (
            {"list_join": [".", ["m1", LATER]]},
            {"str_split": [".", LATER, 0]},
            {"yaql": {"expression": "str($.data)", "data": LATER}},
        ):
            self.assertIsNone(flavor_of(call), call)

    def test_a_query_may_ignore_the_unknown_part_of_its_data(self):
        data = {"known": "large", "not": LATER}
        query = {"yaql": {"expression": "$.data.known", "data": data}}
        self.assertEqual("large", flavor_of(query))

    def test_values_that_depend_on_each_other_are_refused(self):
        a, b = (
            of_type("OS::Heat::Value", value=attr(n, "value")) for n in "ba"
        )
        template = hot(s=server(attr("a", "value")), a=a, b=b)
        self.assertIn("depends on itself", self.refusal(template))

    def test_a_fault_that_does_not_bear_on_placement_is_a_warning(self):
        stack = read(
            hot(s=server(name=ref("nope"), user_data={"get_file": "x"}))
        )
        self.assertIn("properties.name: no resource 'nope'", stack.warnings[0])
        self.assertIn("x is missing", stack.warnings[1])


class Conditions(stacks.StackTest):
    def test_a_resource_exists_only_if_its_condition_holds(self):
        conditions = {
            "prod": {"equals": [param("tier"), "prod"]},
            "either": {"or": ["prod", False]},
        }
        template = hot(
            parameters={"tier": {"type": "string", "default": "dev"}},
            sections={"conditions": conditions},
            main=server({"if": ["prod", "large", "small"]}),
            spare=server() | {"condition": "either"},
        )
        self.assertEqual({"main": "small"}, stacks.flavors(read(template)))
        self.assertEqual(
            {"main": "large", "spare": "small"},
            stacks.flavors(read(template, parameters={"tier": "prod"})),
        )

    def test_a_condition_on_an_attribute_is_named_as_unknown(self):
        inner = hot(
            parameters={"ip": {"type": "string"}},
            s=server() | {"condition": {"equals": [param("ip"), ""]}},
        )
        port = of_type("OS::Neutron::Port")
        outer = hot(port=port, n=of_type("n.yaml", ip=LATER))
        stack = read(outer, files={"n.yaml": json.dumps(inner)})
        self.assertEqual((), stack.servers)
        self.assertIn("n/s: whether its condition", stack.unknowns[0])

    def test_cloudformation_has_its_own_spelling(self):
        size = {"Fn::FindInMap": ["Sizes", {"Ref": "Tier"}, "db"]}
        template = {
            "AWSTemplateFormatVersion": "2010-09-09",
            "Parameters": {"Tier": {"Type": "String", "Default": "dev"}},
            "Mappings": {"Sizes": {"dev": {"db": "tiny"}}},
            "Conditions": {
                "Dev": {"Fn::Not": [{"Fn::Equals": [{"Ref": "Tier"}, "prod"]}]}
            },
            "Resources": {
                "Db": {
                    "Type": "AWS::EC2::Instance",
                    "Condition": "Dev",
                    "Properties": {
                        "InstanceType": {"Fn::If": ["Dev", size, "x"]}
                    },
                },
                "Lb": {"Type": "AWS::ElasticLoadBalancing::LoadBalancer"},
            },
        }
        self.assertEqual(
            {"Db": "tiny", "Lb/LB_instance": "m1.small"},
            stacks.flavors(read(template)),
        )


class Parameters(stacks.StackTest):
    def template(self, **declaration):
        return hot(parameters={"p": declaration}, s=server(param("p")))

    def test_an_argument_beats_the_environment_which_beats_defaults(self):
        template = self.template(type="string", default="a")
        defaults = {"parameter_defaults": {"p": "b"}}
        both = defaults | {"parameters": {"p": "c"}}
        found = [
            read(template),
            read(template, environment=defaults),
            read(template, environment=both),
            read(template, environment=both, parameters={"p": "d"}),
        ]
        self.assertEqual(list("abcd"), [s.servers[0].flavor for s in found])

    def test_a_missing_or_misspelt_one_is_named(self):
        template = self.template(type="string")
        self.assertEqual("parameters.p: needs a value", self.refusal(template))
        self.assertIn(
            "did you mean 'p'", self.refusal(template, parameters={"P": "a"})
        )

    def test_a_bad_value_is_never_quoted(self):
        allowed = [{"allowed_values": ["a"]}]
        for template in (
            self.template(type="number"),
            self.template(type="json"),
            self.template(type="string", constraints=allowed),
        ):
            message = self.refusal(template, parameters={"p": "hunter2"})
            self.assertIn("parameters.p: its value", message)
            self.assertNotIn("hunter2", message)

    def test_scalars_are_typed_as_heat_types_them(self):
        stack = read(
            "heat_template_version: 2015-04-30\n"
            "resources:\n"
            "  1: {type: OS::Nova::Server, properties: {flavor: 010}}\n"
            "  b:\n"
            "    type: OS::Nova::Server\n"
            "    properties: {flavor: x, flavor: no}"
        )
        self.assertEqual({"1": "8", "b": "False"}, stacks.flavors(stack))
