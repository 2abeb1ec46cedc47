"""Stacks that take every pinned CPU and GPU, built and updated by Heat."""

import os
import uuid
from unittest import skipUnless

from tests.hardware.base import GPU, PINNED, HardwareCase
from tests.support import heat_lab, lab
from tests.support.heat_lab import group, server, template

# How often the builds are repeated that stock Heat gets right by chance.
ROUNDS = int(os.environ.get("BAYPLAN_LAB_ROUNDS", 1))
FILTERS = "PciPassthroughFilter", "NUMATopologyFilter"


class TightStackTest(HardwareCase):
    region = f"test-{uuid.uuid4().hex[:8]}"

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cloud = cls.enterClassContext(lab.Lab())
        cls.enterClassContext(heat_lab.PlugIns(cloud, cls.region, FILTERS))

    def setUp(self):
        super().setUp()
        self.heat = heat_lab.Heat(self.lab.alpha)

    def build(self, **resources):
        name = f"s{uuid.uuid4().hex[:6]}"
        stack = self.heat.create(name, template(**resources))
        self.addCleanup(self.heat.delete, stack)
        self.assert_completes(stack, "CREATE")
        return stack

    def assert_completes(self, stack, action):
        shown = self.heat.wait(stack, action)
        self.assertEqual(
            f"{action}_COMPLETE",
            shown["stack_status"],
            shown["stack_status_reason"],
        )

    def boots(self):
        """Heat would hide a failed boot by making another server."""
        ((count,),) = self.lab.rows("SELECT COUNT(*) FROM instance_extra")
        return count

    def assert_is_built_at_first_try(self, count, **resources):
        for _ in range(ROUNDS):
            before = self.boots()

            stack = self.build(**resources)

            self.assertEqual([("ACTIVE",)] * count, self.facts("status"))
            self.assertEqual(count, self.boots() - before)
            for each in self.servers().values():
                self.assertEqual({"Success"}, self.results_of(each))
            self.heat.delete(stack)

    def results_of(self, server):
        """Nova would hide a failed claim by trying another host."""
        path = f"/servers/{server.id}/os-instance-actions"
        (boot,) = self.nova.get(path).json()["instanceActions"]
        shown = self.nova.get(f"{path}/{boot['request_id']}").json()
        events = shown["instanceAction"]["events"]
        builds = [e for e in events if "build_and_run" in e["event"]]
        self.assertEqual(1, len(builds))
        return {each["result"] or "Success" for each in events}

    def test_each_cell_gets_one_server_with_a_gpu_and_one_without(self):
        large = server(self.flavor("gpu-5", 5, PINNED | GPU))

        self.assert_is_built_at_first_try(
            16, small=group(8, server("pinned-3")), large=group(8, large)
        )

    @skipUnless(ROUNDS > 1, "set BAYPLAN_LAB_ROUNDS")
    def test_small_servers_leave_a_whole_cell_on_each_host(self):
        large = server(self.flavor("gpu-8", 8, PINNED | GPU))

        self.assert_is_built_at_first_try(
            12, small=group(8, server("pinned-4")), large=group(4, large)
        )

    @skipUnless(ROUNDS > 1, "set BAYPLAN_LAB_ROUNDS")
    def test_every_gpu_is_taken(self):
        self.assert_is_built_at_first_try(8, gpus=group(8, server("gpu")))

    def test_an_update_resizes_one_and_fills_the_cells_around_the_rest(self):
        large = server(self.flavor("gpu-8", 8, PINNED | GPU))
        kept = group(3, server("pinned-4"))
        stack = self.build(kept=kept, grows=server("pinned-2"))
        before = self.boots()

        wanted = template(
            kept=kept,
            grows=server("pinned-4"),
            small=group(3, server("pinned-4")),
            large=group(4, large),
        )
        self.assertTrue(self.heat.update(stack, wanted).ok)

        self.assert_completes(stack, "UPDATE")
        self.assertEqual([("ACTIVE",)] * 11, self.facts("status"))
        self.assertEqual(7, self.boots() - before)
