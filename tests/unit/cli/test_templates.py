"""`validate` and `plan` on templates, as a user runs them."""

from bayplan.formats.heat import environments
from tests.support.paths import ROOT
from tests.unit.cli.running import CLOUD, SHOP, CommandTest
from tests.unit.formats.heat.stacks import hot, of_type, server

TEMPLATE = ROOT / "doc/examples/heat/shop.yaml"
SITE = ROOT / "doc/examples/heat/site.yaml"


class Templates(CommandTest):
    def test_validate_lists_servers_and_rules(self):
        doc = self.json("validate", TEMPLATE, "-e", SITE, "-P", "web_count=1")
        databases = [f"db/{number}/server" for number in range(3)]
        self.assertEqual(
            [*databases, "web/*0/server"], [s["id"] for s in doc["servers"]]
        )
        self.assertEqual([databases], [r["servers"] for r in doc["rules"]])

    def test_a_lone_parameter_option_may_hold_several(self):
        for words, flavor in (
            (["-P", "db_flavor=big;web_count=1"], "big"),
            (["-P", "db_flavor=a;b"], "a;b"),
            (["-P", "db_flavor=a;b=c", "-P", "web_count=1"], "a;b=c"),
        ):
            doc = self.json("validate", TEMPLATE, "-e", SITE, *words)
            self.assertEqual(flavor, doc["servers"][0]["flavor"])

    def test_a_file_is_found_beside_the_template_that_names_it(self):
        (self.folder / "lib").mkdir()
        self.file("lib/boot.sh", "true")
        scripts = [{"get_file": name} for name in ("boot.sh", "gone.sh")]
        joined = {"list_join": ["", scripts]}
        node = hot(s=server(image="debian", user_data=joined))
        self.file("lib/node.yaml", node)
        self.file("top.yaml", hot(n=of_type("lib/node.yaml")))
        self.assertEqual(
            ["get_file: lib/gone.sh is missing, so it is not read"],
            self.json("validate", "top.yaml")["warnings"],
        )

    def test_a_fault_has_its_file_and_line(self):
        self.assertIn(
            "shop.yaml:3: parameters.web_count: its value",
            self.complaint("validate", TEMPLATE, "-P", "web_count=many"),
        )

    def test_plan_previews_an_update(self):
        doc = self.json(
            *("plan", TEMPLATE, "-e", SITE, "-P", "db_flavor=large"),
            *("--previous", TEMPLATE, "--previous-environment", SITE),
            *("--snapshot", CLOUD),
        )
        self.assertEqual(["resize"] * 3, [s["action"] for s in doc["steps"]])

    def test_templates_and_manifests_are_not_mixed_up(self):
        self.assertIn("is a Heat template", self.complaint("apply", TEMPLATE))
        self.assertIn(
            "goes with a Heat template",
            self.complaint("validate", SHOP, "-P", "a=b"),
        )

    def test_a_later_environment_overrides_unless_told_to_merge(self):
        first = {
            "parameters": {"a": {"x": 1}, "b": {"x": [1]}, "c": "1"},
            "parameter_merge_strategies": {"b": "deep_merge", "c": "merge"},
        }
        second = {"parameters": {"a": {"y": 2}, "b": {"x": [2]}, "c": ["2"]}}
        types = {"a": "json", "b": "json", "c": "comma_delimited_list"}
        merged = environments.merge([("1", first), ("2", second)], types)
        self.assertEqual(
            {"a": {"y": 2}, "b": {"x": [1, 2]}, "c": ["1", "2"]},
            merged["parameters"],
        )
