"""The packing benchmarks judge their contestants fairly."""

import testtools

from benchmarks import packing, placers, roadef, tight
from benchmarks.arrivals import (
    AFFINITY,
    ANTI_AFFINITY,
    FAULT_DOMAIN,
    Arrival,
    Stack,
    Trace,
)
from benchmarks.rows import WrongAnswer
from benchmarks.tight import Instance, Result

PACKERS = (tight.bayplan, tight.first_fit_decreasing, tight.plain_cp_sat)
SMALL = Arrival((2, 2048))


def trace(*stacks):
    """Four hosts, two in each rack, that take two small servers each."""
    return Trace("tiny", [(4, 4096)] * 4, [0, 0, 1, 1], list(stacks), 0)


def admitted(trace):
    return [
        placer.admitted_vcpus()
        for placer in (
            placers.Bayplan(trace, seconds=600),
            placers.OneByOne(trace, placers.nova_spreading),
            placers.OneByOne(trace, placers.best_fit),
        )
    ]


class Packers(testtools.TestCase):
    def results(self, instance):
        return [packer(instance, 600) for packer in PACKERS]

    def test_only_first_fit_misses_an_exact_fill(self):
        items = [(size,) for size in (5, 4, 4, 3, 2, 2)]
        self.assertEqual(
            [Result.PACKED, Result.GAVE_UP, Result.PACKED],
            self.results(Instance("exact", [(10,)] * 2, items)),
        )

    def test_all_keep_conflicts(self):
        crowd = Instance("crowd", [(9,)] * 2, [(1,)] * 3, [[0, 1, 2]])
        self.assertNotIn(Result.PACKED, self.results(crowd))

    def test_the_public_instances_are_read_whole(self):
        self.assertEqual(217, len(packing.known_optima()))
        for row in packing.known_optima():
            items = packing.instance(row).items
            self.assertEqual(int(row["items"]), len(items))
        first = roadef.instance("a1_1")
        self.assertEqual(
            (4, 100, 10),
            (len(first.hosts), len(first.items), len(first.conflicts)),
        )


class Placers(testtools.TestCase):
    def test_a_group_that_grows_keeps_its_rule(self):
        for rule, most in ((AFFINITY, 8), (ANTI_AFFINITY, 8), ("", 16)):
            stacks = [Stack(0, [SMALL], rule, rule)] * 9
            self.assertEqual([most] * 3, admitted(trace(*stacks)), rule)

    def test_a_third_fault_domain_finds_no_rack(self):
        stacks = [
            Stack(0, [SMALL._replace(side=side)], FAULT_DOMAIN, "db")
            for side in "abc"
        ]
        self.assertEqual([4] * 3, admitted(trace(*stacks)))

    def test_a_stack_is_admitted_whole_once_room_is_freed(self):
        brief = Stack(0, [SMALL._replace(leaves_at=10)] * 6)
        early, late = (Stack(at, [SMALL] * 3) for at in (9, 10))
        self.assertEqual([18] * 3, admitted(trace(brief, early, late)))

    def test_numa_cells_are_kept_apart(self):
        wide, large = SMALL._replace(cells=2), Arrival((3, 2048))
        stacks = [Stack(0, [each]) for each in (large, wide, SMALL, wide)]
        cells = [[(2, 2048)] * 2]
        apart = Trace("numa", [(4, 4096)], [0], stacks, 0, cells)
        self.assertEqual([4] * 3, admitted(apart))

    def test_a_placer_that_overfills_a_host_is_caught(self):
        class Careless(placers.Placer):
            def choose(self, stack):
                return [(server, 0) for server in stack.servers]

        careless = Careless(trace(Stack(0, [SMALL] * 3)))
        self.assertRaises(WrongAnswer, careless.admitted_vcpus)
