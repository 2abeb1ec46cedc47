"""A tight pinned deployment is updated, and Nova chooses the planned pins."""

from tests.hardware.test_tight_stacks import StackCase


class UpdateTest(StackCase):
    def test_servers_on_a_full_host_are_replaced_in_their_own_cells(self):
        manifest = self.manifest([(2, 5, True), (2, 3, False)])
        manifest["rules"] = [{"type": "affinity", "members": ["gpu5", "cpu3"]}]
        self.assert_built_as_planned(manifest)
        before = self.facts("id", "compute_host")
        manifest["groups"]["gpu5"]["user_data"] = "new"

        self.assert_built_as_planned(manifest)

        after = self.facts("id", "compute_host")
        self.assertEqual(2, len(set(before) & set(after)))
        self.assertEqual(1, len({host for _, host in (*before, *after)}))
