"""Why one server does not fit one host's cells and devices."""

import testtools

from bayplan.formats import snapshot
from bayplan.planner.fit import misfit
from tests.unit import builders as b
from tests.unit.planner import cells


def why(flavor, host, *running, held=None):
    servers = [b.server(f"s{n}", "h1", f) for n, f in enumerate(running)]
    cloud = snapshot.read(cells.snapshot(host, servers=servers))

    def guest(name):
        return cloud.demand(cloud.flavors[name], False, None).guest

    state = cloud.hardware_state("h1")
    if held:
        state = state.of(state.hardware, held=[[guest(held)]])
    return misfit.of(state, guest(flavor))


class Misfits(testtools.TestCase):
    def test_what_fits_has_no_reason(self):
        self.assertIsNone(why("g8", cells.host(8, 8, gpus=[1])))

    def test_free_cpus_that_are_split_between_cells(self):
        self.assertEqual(
            (
                "numa",
                "with too few pinned CPUs free in a cell",
                "has 6 pinned CPUs free, 3 in each cell",
            ),
            why("p5", cells.host(8, 8), "p5", "p5"),
        )
        self.assertEqual(
            "has 7 pinned CPUs free, 3 in cell 0 and 4 in cell 1",
            why("p5", cells.host(8, 8), "p5", "p4").detail,
        )

    def test_pages(self):
        self.assertEqual(
            "has 2048 MB of memory in 1G pages free, 1024 in each cell",
            why("paged", cells.host(8, 8, pages=4), "paged", "paged").detail,
        )

    def test_too_few_cells(self):
        self.assertEqual("has 1 NUMA cell", why("wide", cells.host(8)).detail)

    def test_no_device_is_free(self):
        self.assertEqual(
            ("pci", "with no `gpu` free", "has no `gpu` free"),
            why("gpu", cells.host(8, gpus=[0]), "gpu"),
        )

    def test_the_device_is_in_the_cell_that_is_too_small(self):
        found = why("g6", cells.host(8, 4, gpus=[1]))

        self.assertEqual("pci", found.cause)
        self.assertIn("cells near its devices", found.label)
        self.assertIn("4 in cell 1", found.detail)
        self.assertIn("1 `gpu` free, in cell 1", found.detail)

    def test_the_only_cell_with_room_is_held(self):
        self.assertIn("held", why("p6", cells.host(8, 4), held="p6").label)
