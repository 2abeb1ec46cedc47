"""Heat's answers, as the sync of stacks reads them."""

from bayplan.model.errors import Unavailable
from bayplan.openstack.stacks import HeatStacks
from tests.unit.openstack.base import SourceTest


def stack(key, parent=None, status="CREATE_COMPLETE", updated=None):
    return {
        "id": key,
        "stack_name": f"name-{key}",
        "project": "alpha",
        "parent": parent,
        "stack_status": status,
        "creation_time": "2026-01-01T00:00:00Z",
        "updated_time": updated,
    }


def resource(owner, name, key, day=1, nested=False):
    links = {"stack": owner} | ({"nested": key} if nested else {})
    return {
        "resource_name": name,
        "resource_type": "member.yaml" if nested else "OS::Nova::Server",
        "physical_resource_id": key,
        "creation_time": f"2026-01-0{day}T00:00:00Z",
        "links": [
            {"rel": relation, "href": f"/stacks/any/{target}"}
            for relation, target in links.items()
        ],
    }


class HeatStacksTest(SourceTest):
    def heat(self):
        self.cloud.more_services["orchestration"] = "heat/v1/service"
        self.connect(nova=self.cloud.credentials())
        return HeatStacks(self.link)

    def listed(self, first, second=()):
        """List the stacks of a Heat that gives these two pages."""
        pages = {f"marker={first[-1]['id']}": second, "marker=": ()}
        self.cloud.faults = {
            pattern: (200, {"stacks": list(rows)})
            for pattern, rows in (pages | {r"/stacks\?": first}).items()
        }
        return self.heat().stacks()

    def test_a_cloud_need_not_have_heat(self):
        self.assertFalse(HeatStacks(self.link).exists())
        self.assertTrue(self.heat().exists())

    def test_a_root_changes_with_a_nested_stack_on_any_page(self):
        roots = [stack("a", status="UPDATE_IN_PROGRESS"), stack("b")]
        group = stack("group", "b")

        before = self.listed(roots, [group, stack("member", "group")])
        later = stack("member", "group", updated="2026-01-02T00:00:00Z")
        after = self.listed(roots, [group, later])

        self.assertEqual(
            [("a", "UPDATE", "IN_PROGRESS"), ("b", "CREATE", "COMPLETE")],
            [(each.id, each.action, each.status) for each in before],
        )
        self.assertEqual(before[0], after[0])
        self.assertNotEqual(before[1], after[1])

    def test_a_list_of_one_project_is_not_taken_for_the_whole_cloud(self):
        del (own := stack("a"))["project"]

        fault = self.assertRaises(Unavailable, self.listed, [own])

        self.assertIn("needs the admin role", str(fault))

    def test_resources_have_paths_and_a_groups_oldest_comes_first(self):
        (root,) = self.listed([stack("root")])
        rows = [
            resource("group", "abc", "newer", day=3),
            resource("root", "web", "group", nested=True),
            resource("group", "xyz", "older", day=2),
        ]
        self.cloud.faults = {"/resources": (200, {"resources": rows})}

        found = self.heat().resources(root)

        self.assertEqual(
            [("web", "group"), ("web/xyz", "older"), ("web/abc", "newer")],
            [(each.path, each.id) for each in found],
        )
