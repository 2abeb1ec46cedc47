"""Stacks that take every GPU or CPU are built by `apply` at the first try."""

import itertools
import os

from bayplan.model.hardware import cpu_sets
from tests.hardware.base import GPU, HOSTS, PINNED, TOPOLOGY_FILE, HardwareCase
from tests.lab.applying import ABSENT

ROUNDS = int(os.environ.get("BAYPLAN_LAB_ROUNDS", "1"))
# For each group: its count, its pinned CPUs, and whether it has a GPU.
ONE_OF_EACH_IN_EVERY_CELL = (8, 5, True), (8, 3, False)
WHOLE_AND_HALF_CELLS = (4, 8, True), (8, 4, False)
EVERY_GPU = ((8, 4, True),)


class StackCase(HardwareCase):
    def manifest(self, groups):
        found = {}
        for count, cpus, gpu in groups:
            name = f"{'gpu' if gpu else 'cpu'}{cpus}"
            if not self.nova.find_flavor(name):
                self.flavor(name, cpus, PINNED | GPU if gpu else PINNED)
            found[name] = {"count": count, "flavor": name, "image": "image-a"}
        return {"name": "shop", "groups": found}

    def builds(self, *stacks):
        """Build them in turn, for BAYPLAN_LAB_ROUNDS rounds in all."""
        for groups in itertools.islice(itertools.cycle(stacks), ROUNDS):
            if self.servers():
                self.apply(ABSENT)
            self.assert_built_as_planned(self.manifest(groups))

    def assert_built_as_planned(self, manifest):
        plan = self.apply(manifest)

        self.assertFalse(plan.get("unchecked"))
        servers = self.servers()
        self.assertEqual(
            {
                each["id"].removeprefix("shop/").replace("/", "-"): (
                    each["host"],
                    [
                        (cell["cell"], sorted(cpu_sets.parse(cell["pinned"])))
                        for cell in each["cells"]
                    ],
                )
                for each in plan["servers"]
            },
            {
                name: (server.compute_host, self.cells_of(server))
                for name, server in servers.items()
            },
        )
        self.assertEqual([], self.failed_boots())


class FileCase(StackCase):
    def sections(self):
        sections = super().sections()
        del sections["tracker"]["cell_database"]
        return sections | {"topology": {"file": TOPOLOGY_FILE}}


class CellDatabaseTest(StackCase):
    def test_a_stack_that_takes_everything(self):
        self.builds(ONE_OF_EACH_IN_EVERY_CELL, WHOLE_AND_HALF_CELLS, EVERY_GPU)


class FileTest(FileCase):
    def test_a_stack_that_takes_everything(self):
        self.builds(WHOLE_AND_HALF_CELLS, EVERY_GPU, ONE_OF_EACH_IN_EVERY_CELL)

    def test_a_stack_fits_around_servers_that_were_booted_by_hand(self):
        specs = PINNED | {"hw:emulator_threads_policy": "isolate"}
        self.boot_by_hand("probe", self.flavor("probe", 2, specs), HOSTS[0])
        self.boot_by_hand("render", "gpu", HOSTS[1])

        self.builds([(7, 5, True)])
