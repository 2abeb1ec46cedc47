"""A boot that reaches Nova after its step has been done by another leader."""

import copy
import dataclasses

import fixtures
import testtools

from bayplan.service.deployments.duplicate_cleanup import DuplicateCleanup
from tests.unit.executor.rig import Crash, Rig
from tests.unit.service.story import cloud_doc, manifest

ABSENT = {"name": "shop", "state": "absent"}


class DuplicateTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.useFixture(fixtures.FakeLogger())
        self.rig = Rig(cloud_doc())
        self.rig.nova.intercept = self.freeze_at_the_first_boot
        self.deploy()

    def freeze_at_the_first_boot(self, method, path, body, do):
        if path != "/servers":
            return do()
        self.rig.nova.intercept = lambda method, path, body, do: do()
        raise Crash

    def deploy(self):
        self.rig.apply(manifest(image="one"))
        (self.original,) = self.rig.nova.machines.values()
        self.as_booted = copy.deepcopy(self.original)

    def arrive(self, **differences):
        duplicate = dataclasses.replace(
            self.as_booted, id="duplicate", **differences
        )
        self.rig.nova.machines[duplicate.id] = duplicate
        self.rig.tracker.sync()

    def survivors(self):
        rig = self.rig
        DuplicateCleanup(rig.region, rig.tracker, rig.driver).sweep()
        rig.tracker.sync()
        return {m.id for m in rig.nova.machines.values() if not m.task}

    def test_it_is_deleted_and_the_server_on_record_stays(self):
        self.arrive()
        self.assertEqual({self.original.id}, self.survivors())

    def test_so_it_is_after_later_plans(self):
        self.rig.apply(manifest(image="one", tags=["new"]))
        self.arrive()
        self.assertEqual({self.original.id}, self.survivors())

    def test_and_after_its_deployment_has_gone(self):
        self.rig.apply(ABSENT)
        self.arrive()
        self.assertEqual(set(), self.survivors())

    def test_servers_at_rest_cost_nova_no_question(self):
        self.patch(self.rig.driver, "marks", self.fail)
        self.assertEqual({self.original.id}, self.survivors())

    def test_a_copy_that_somebody_else_made_stays(self):
        self.arrive(user="a backup tool")
        self.assertIn("duplicate", self.survivors())

    def test_so_does_one_by_the_same_user_if_every_boot_was_answered(self):
        self.rig = Rig(cloud_doc())
        self.deploy()
        self.arrive()
        self.assertIn("duplicate", self.survivors())

    def test_one_that_no_step_marked_stays(self):
        self.arrive(tags=["bayplan:unknown.1"])
        self.assertIn("duplicate", self.survivors())

    def test_no_later_plan_counts_on_it(self):
        del self.rig.nova.machines[self.original.id]
        self.arrive()
        self.rig.apply(manifest(count=2, image="one"))
        survivors = self.survivors()
        self.assertEqual(2, len(survivors))
        self.assertNotIn("duplicate", survivors)

    def test_it_waits_for_a_plan_under_way(self):
        self.rig.begin(manifest(count=2, image="one"))
        self.arrive()
        self.assertIn("duplicate", self.survivors())
        self.rig.finish()
        self.assertNotIn("duplicate", self.survivors())
