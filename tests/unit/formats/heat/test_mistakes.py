"""Mistakes for which Heat would refuse a stack."""

import json

from bayplan.formats.heat import summary
from bayplan.formats.heat.language import parsing
from bayplan.formats.heat.resources import catalog
from bayplan.model.errors import InvalidInput
from tests.unit.formats.heat import stacks
from tests.unit.formats.heat.stacks import (
    attr,
    group,
    hot,
    of_type,
    param,
    read,
    ref,
    scaling,
)


def server(**properties):
    return stacks.server(**{"image": "debian"} | properties)


class ErrorsTest(stacks.StackTest):
    """These decide which servers there are, or where they go."""

    def test_each_is_named_with_its_place(self):
        apart = {"policies": ["affinity"], "rules": {"max_server_per_host": 2}}
        for written, words in (
            (of_type("OS::Nova::server"), "did you mean 'OS::Nova::Server'"),
            (of_type("OS::Heat::ResourceGrup"), "'OS::Heat::ResourceGroup'"),
            (of_type("node.yml"), "must end in .yaml or .template"),
            (server(scheduler_hint={}), "did you mean 'scheduler_hints'"),
            (server(availability_zone="a:b:c:d"), "zone:host:node"),
            (server(flavor_update_policy="resize"), "RESIZE, REPLACE"),
            (group(1, server(flavour="x")), "did you mean 'flavor'"),
            (group(1, server(), cuont=2), "did you mean 'count'"),
            (
                group(1, server()) | {"update_policy": {"rolling": {}}},
                "update_policy.rolling: unknown property",
            ),
            (of_type("OS::Nova::ServerGroup", policy="x"), "'policies'"),
            (of_type("OS::Nova::ServerGroup", **apart), "anti-affinity only"),
            (of_type("OS::Nova::Flavor", vcpus=1), "ram: is required"),
            (server() | {"deletion_policy": "Keep"}, "Delete, Retain"),
            (server() | {"depends_on": "a"}, "depends on itself"),
        ):
            problem = self.refusal(hot(a=written), validate=True)

            self.assertIn(words, problem)
            self.assertTrue(problem.startswith("resources.a"), problem)

    def test_a_nested_template_takes_only_its_own_parameters(self):
        files = {"n.yaml": hot(parameters={"size": {"type": "string"}})}
        template = hot(n=of_type("n.yaml", szie="x"))

        self.assertIn(
            "did you mean 'size'",
            self.refusal(template, files=files, validate=True),
        )

    def test_a_pattern_is_checked_without_quoting_the_value(self):
        lower = [{"allowed_pattern": "[a-z]+"}]
        template = hot(
            parameters={"p": {"type": "string", "constraints": lower}}
        )
        read(template, parameters={"p": "secret"}, validate=True)

        problem = self.refusal(
            template, parameters={"p": "secret1"}, validate=True
        )

        self.assertIn("allowed_pattern", problem)
        self.assertNotIn("secret", problem)

    def test_what_heat_has_accepted_is_not_judged_again(self):
        template = hot(a=server(added_in_a_later_heat=1))

        self.assertEqual((), read(template).warnings)


class WarningsTest(stacks.StackTest):
    def warnings(self, template, **bundle):
        doc = summary.write(read(template, validate=True, **bundle))
        return "\n".join(doc["warnings"])

    def test_a_mistake_with_no_bearing_on_placement_is_a_warning(self):
        floating = {"network": "n", "floating_ip": "f"}
        port = {"port": "p"}
        for written, words in (
            (of_type("OS::Neutron::Port", netwrk="n"), "'network'"),
            (of_type("OS::Cinder::Volume", size=0), "outside its range"),
            (of_type("OS::Cinder::Volume", size="big"), "a whole number"),
            (server(image=None), "needs an image or a volume"),
            (server(user_data_format="raw"), "is not one of"),
            (server(networks=[{"tag": "t"}]), "each needs a network"),
            (server(networks=[port | {"fixed_ip": "x"}]), "with a port"),
            (server(networks=[port], security_groups=["g"]), "with a port"),
            (server(networks=[floating]), "needs a port or a subnet"),
            (
                server(user_data_format="SOFTWARE_CONFIG")
                | {"metadata": {"deployments": []}},
                "the key deployments",
            ),
            (server(name="n" * 256), "at most 255 characters"),
            (server(metadata={"k": "v" * 256}), "at most 255 characters"),
            (server(tags=["a/b"]), "no comma or slash"),
            (server(user_data="x" * 49_150), "at most 49,149 bytes"),
            (
                server(image=None, block_device_mapping_v2=[{"image": "i"}]),
                "needs a volume_size",
            ),
            (group(1, server(), index_var="%i"), "3 characters or more"),
            (server(personality={"/a": "b"}), "use user_data"),
            (server(name=attr("b", "nam")), "did you mean 'name'"),
            (server() | {"depends_on": "bb"}, "no resource 'bb'"),
            (scaling(1, server(), desired_capacity=0), "the group's limits"),
        ):
            warnings = self.warnings(hot(a=written, b=server()))

            self.assertIn(words, warnings)
            self.assertIn("the stack will fail", warnings)

    def test_so_is_one_outside_the_resources(self):
        small = {"type": "number", "default": 9}
        small["constraints"] = [{"range": {"max": 3}}]
        for sections, words in (
            ({"parameters": {"n": small}}, "n.default: its value breaks"),
            ({"parameter_groups": [{"parameters": ["m"]}]}, "parameter 'm'"),
            ({"parameter_groups": [{"parameters": ["n"] * 2}]}, "twice"),
            ({"parameter_groups": [{"label": "l"}]}, "is required"),
            ({"outputs": {"o": {"value": 1, "label": "l"}}}, "unknown key"),
            ({"outputs": {"o": {"description": "d"}}}, "needs a value"),
            ({"outputs": {"o": {"value": attr("z", "name")}}}, "resource 'z'"),
        ):
            template = hot("wallaby", {"n": {"type": "number"}}, sections)

            warnings = self.warnings(template, parameters={"n": 1})

            self.assertIn(words, warnings)
            self.assertIn("the stack will fail", warnings)

    def test_what_heat_takes_gets_none(self):
        template = hot(
            parameters={"size": {"type": "string", "default": "10"}},
            volume=of_type("OS::Cinder::Volume", size=param("size")),
            port=of_type("OS::Quantum::Port", network_id="former-name"),
            nothing=of_type("OS::Heat::None", anything=1),
            later=of_type("OS::Cinder::Volume", size=attr("volume", "size")),
            a=server(
                image=None,
                block_device_mapping_v2=[{"volume_id": ref("volume")}],
                networks=[{"port": ref("port")}, {"uuid": "n"}],
            )
            | {"deletion_policy": "retain"},
        )

        self.assertEqual("", self.warnings(template))

    def test_a_type_that_only_the_cloud_may_define_is_named(self):
        template = hot(a=of_type("Site::Node", flavor="small"))
        mapped = {"resource_registry": {"Site::Node": "OS::Nova::Server"}}

        self.assertIn("'Site::Node', is neither", self.warnings(template))
        self.assertNotIn(
            "neither", self.warnings(template, environment=mapped)
        )


class InvisibleTest(stacks.StackTest):
    def test_one_that_changes_the_meaning_is_named_with_its_line(self):
        for line, words in (
            ("  image:\xa0debian", "a no-break space; use a plain one"),
            ("\xa0\xa0image: debian", "a no-break space; use a plain one"),
            ("  image: debian\xa0", "a no-break space; use a plain one"),
            ("  ima\u200bge: debian", "a zero width space; remove it"),
        ):
            text = f"parameters:\n{line}\n"

            error = self.assertRaises(
                InvalidInput, parsing.parse, text, "env.yaml", strict=True
            )

            self.assertEqual(f"env.yaml:2: {words}", str(error))

    def test_one_within_text_is_kept(self):
        for written in "10\xa0GB", '"10\xa0GB"', "|-\n  10\xa0GB":
            doc = parsing.parse(f"a: {written}", "env.yaml", strict=True)

            self.assertEqual({"a": "10\xa0GB"}, doc)


class CatalogTest(stacks.StackTest):
    def test_it_has_none_of_heat_s_prose(self):
        texts = json.dumps(catalog.types()).split('"')[1::2]

        self.assertEqual([], [t for t in texts if len(t.split()) > 2])
