"""Stacks that take every pinned CPU and GPU, built and updated by Heat."""

import itertools
import os
import uuid

from tests.hardware.base import GPU, PINNED, HardwareCase
from tests.support import heat_lab, lab
from tests.support.heat_lab import group, server, template

# How many stacks are built. Stock Heat gets half of them right by chance.
ROUNDS = int(os.environ.get("BAYPLAN_LAB_ROUNDS", 1))
FILTERS = "PciPassthroughFilter", "NUMATopologyFilter"
# How many servers of each flavor. Each stack takes every GPU or every CPU.
TIGHT = {"gpu-5": 8, "pinned-3": 8}, {"gpu-8": 4, "pinned-4": 8}, {"gpu": 8}
# Fewer than wait for their turn, so that a wait in a thread would deadlock.
HEAT_THREADS = 8


class TightStackTest(HardwareCase):
    region = f"test-{uuid.uuid4().hex[:8]}"

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cloud = cls.enterClassContext(lab.Lab())
        cls.enterClassContext(
            heat_lab.PlugIns(cloud, cls.region, FILTERS, HEAT_THREADS)
        )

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

    def assert_no_boot_failed(self, count):
        """Heat would hide one with a new server, and Nova with a new host."""
        self.assertEqual([("ACTIVE",)] * count, self.facts("status"))
        self.assertEqual([], self.failed_boots())
        for each in self.servers().values():
            path = f"/servers/{each.id}/os-instance-actions"
            boot = self.nova.get(path).json()["instanceActions"][-1]
            shown = self.nova.get(f"{path}/{boot['request_id']}").json()
            events = [e["event"] for e in shown["instanceAction"]["events"]]
            self.assertEqual(1, sum("build_and_run" in e for e in events))

    def test_tight_stacks_are_built_at_the_first_try(self):
        self.flavor("gpu-5", 5, PINNED | GPU)
        self.flavor("gpu-8", 8, PINNED | GPU)
        for counts in itertools.islice(itertools.cycle(TIGHT), ROUNDS):
            groups = {f: group(n, server(f)) for f, n in counts.items()}

            stack = self.build(**groups)

            self.assert_no_boot_failed(sum(counts.values()))
            self.heat.delete(stack)

    def test_an_update_resizes_one_and_fills_the_cells_around_the_rest(self):
        large = server(self.flavor("gpu-8", 8, PINNED | GPU))
        kept = group(3, server("pinned-4"))
        stack = self.build(kept=kept, grows=server("pinned-2"))

        wanted = template(
            kept=kept,
            grows=server("pinned-4"),
            small=group(3, server("pinned-4")),
            large=group(4, large),
        )
        self.assertTrue(self.heat.update(stack, wanted).ok)

        self.assert_completes(stack, "UPDATE")
        self.assert_no_boot_failed(11)
