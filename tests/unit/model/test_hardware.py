"""How Nova fits servers into cells. The lab compares this with Nova's code."""

import itertools

import hypothesis
import testtools
from hypothesis import strategies as st

from bayplan.formats.hardware import claim as claim_format
from bayplan.formats.snapshot import reader
from bayplan.model.flavor import Flavor
from bayplan.model.hardware import constraints, cpu_sets
from bayplan.model.hardware.state import HardwareState
from bayplan.model.image import Image

GPU = "10de:20b5"
DEDICATED = {"hw:cpu_policy": "dedicated"}


def cell(dedicated, **more):
    return {"ram_mb": 16384, "dedicated": dedicated} | more


def cloud(*cells, pci=(), fill="spread", policy="legacy"):
    host = {"numa": {"cells": cells, "fill": fill}, "pci": pci}
    aliases = {
        "gpu": {"device": GPU, "numa_policy": policy},
        "pf": {"device": "8086:1572", "type": "PF"},
        "vf": {"device": "8086:154c", "type": "VF"},
    }
    hosts = {"h1": host | {"capacity": {}}}
    return reader.read({"hosts": hosts, "pci_aliases": aliases})


def guest(vcpus, specs=DEDICATED, image=(), ram_mb=1024, on=None):
    flavor = Flavor("f", vcpus, ram_mb, extra_specs=dict(specs))
    aliases = (on or cloud()).policy.pci_aliases
    return constraints.guest_of(flavor, Image(dict(image)), aliases)


def boots(state, *guests):
    """Return what each server gets in turn, or None if it fails."""
    found = []
    for each in guests:
        claim = state.claim_for(each)
        found.append(claim and claim_format.summary(claim))
        state = state.after(each) or state
    return found


def cells_of(state, *guests):
    return [b and b["cells"][0]["cell"] for b in boots(state, *guests)]


def two_by_eight(**more):
    return cloud(cell("0-7"), cell("8-15"), **more).hardware_state("h1")


class CellTest(testtools.TestCase):
    def test_two_small_servers_leave_no_cell_for_a_large_one(self):
        sizes = map(guest, (4, 4, 8))

        self.assertEqual([0, 1, None], cells_of(two_by_eight(), *sizes))

    def test_a_host_that_packs_its_cells_takes_all_three(self):
        state, sizes = two_by_eight(fill="pack"), map(guest, (4, 4, 8))

        self.assertEqual([0, 0, 1], cells_of(state, *sizes))

    def test_a_server_with_no_device_keeps_away_from_the_gpu(self):
        state = two_by_eight(pci=[{"device": GPU, "cell": 0}])

        self.assertEqual([1, 1, 0], cells_of(state, *[guest(4)] * 3))

    def test_whole_cores_go_first_and_the_emulator_gets_the_next_cpu(self):
        state = cloud(cell("0-7", threads=2)).hardware_state("h1")
        isolated = DEDICATED | {"hw:emulator_threads_policy": "isolate"}

        found = boots(state, guest(1), guest(2, isolated))

        self.assertEqual(
            [{"cell": 0, "pinned": "2-3", "emulator": "1"}], found[1]["cells"]
        )

    def test_isolate_keeps_the_other_threads_idle_on_an_unsplit_host(self):
        unsplit = cell("0-3", shared="0-3", threads=2)
        isolating = guest(2, DEDICATED | {"hw:cpu_thread_policy": "isolate"})

        found = boots(cloud(unsplit).hardware_state("h1"), isolating, guest(1))

        self.assertEqual([{"cell": 0, "pinned": "0,2"}], found[0]["cells"])
        self.assertIsNone(found[1])

    def test_large_stays_at_the_size_of_a_cell_that_then_lacked_cpus(self):
        first = cell("0-1", pages={"1G": 4})
        second = cell("2-9", pages={"2M": 2048})
        large = guest(4, DEDICATED | {"hw:mem_page_size": "large"})

        spread = cloud(first, second).hardware_state("h1")
        packed = cloud(first, second, fill="pack").hardware_state("h1")

        self.assertEqual([1], cells_of(spread, large))
        self.assertEqual([None], cells_of(packed, large))

    def test_a_network_that_is_tied_to_a_cell_draws_the_server_there(self):
        tied = cloud(cell("0-7"), cell("8-11", physnets=["dpdk"]))
        on_it = guest(4)._replace(physnets=frozenset({"dpdk"}))

        found = cells_of(tied.hardware_state("h1"), on_it, on_it, guest(4))

        self.assertEqual([1, None, 0], found)


class ManyCellsTest(testtools.TestCase):
    """Nova would try millions of permutations for each of these."""

    def host(self, *cpus, **more):
        cells = (
            cell(f"{10 * at}-{10 * at + n - 1}") for at, n in enumerate(cpus)
        )
        return cloud(*cells, policy="required", **more)

    def wide(self, cells, on=None, **specs):
        specs = DEDICATED | {"hw:numa_nodes": str(cells)} | specs
        return guest(2 * cells, specs, ram_mb=1024 * cells, on=on)

    def refuses(self, host, wanted):
        return host.hardware_state("h1").order([wanted], [1]).impossible

    def test_one_cell_too_few_has_room(self):
        host = self.host(*[2] * 15, *[1] * 49)

        self.assertTrue(self.refuses(host, self.wide(16)))

    def test_the_host_has_one_cell_too_few(self):
        self.assertTrue(self.refuses(self.host(*[2] * 15), self.wide(16)))

    def test_the_only_device_is_in_a_full_cell(self):
        host = self.host(1, *[2] * 63, pci=[{"device": GPU, "cell": 0}])
        wanted = self.wide(8, host, **{"pci_passthrough:alias": "gpu:1"})

        self.assertTrue(self.refuses(host, wanted))

    def test_the_cells_with_room_come_last(self):
        host = self.host(*[1] * 56, *[2] * 8, fill="pack")

        claim = host.hardware_state("h1").claim_for(self.wide(8))

        self.assertEqual([*range(56, 64)], [c.cell for c in claim.cells])

    def test_a_search_that_would_not_end_decides_nothing(self):
        cells = [cell(f"{2 * at}-{2 * at + 1}") for at in range(32)]
        for each in cells[-4:]:
            each["physnets"] = [f"net{each['dedicated']}"]
        nets = frozenset(net for c in cells for net in c.get("physnets", ()))
        wanted = self.wide(8)._replace(physnets=nets)
        state = cloud(*cells).hardware_state("h1")

        self.assertEqual((None, False), state.order([wanted], [1]))


class DeviceTest(testtools.TestCase):
    def fits(self, policy, gpu_cell, socket=1):
        """The server fits only cell 0."""
        host = cloud(
            cell("0-7"),
            cell("8-9", socket=socket),
            pci=[{"device": GPU, "cell": gpu_cell}],
            policy=policy,
        )
        specs = DEDICATED | {constraints.ALIAS: "gpu:1"}
        state = host.hardware_state("h1")
        return state.after(guest(4, specs, on=host)) is not None

    def test_each_policy_reaches_further_than_required(self):
        policies = "required", "legacy", "socket", "preferred"

        def allowing(*where):
            return [each for each in policies if self.fits(each, *where)]

        self.assertEqual(list(policies), allowing(0))
        self.assertEqual(["legacy", "preferred"], allowing(None))
        self.assertEqual(["socket", "preferred"], allowing(1, 0))
        self.assertEqual(["preferred"], allowing(1))

    def test_a_physical_function_and_its_virtual_ones_exclude_each_other(self):
        pools = [
            {"device": "8086:1572", "type": "PF"},
            {"device": "8086:154c", "type": "VF", "count": 4, "parent": 0},
        ]
        state = cloud(pci=pools).hardware_state("h1")
        pf, vf = (guest(1, {constraints.ALIAS: a}) for a in ("pf:1", "vf:1"))

        self.assertEqual([{"pci": [0]}, None], boots(state, pf, vf))
        self.assertEqual([{"pci": [1]}, None], boots(state, vf, pf))


class OrderTest(testtools.TestCase):
    def test_the_large_server_goes_first(self):
        found = two_by_eight().order([guest(4), guest(8)], [2, 1])

        self.assertEqual((1, 0, 0), found.kinds)

    def test_there_is_no_order_if_it_must_wait_for_the_small_ones(self):
        found = two_by_eight().order([guest(4), guest(8)], [2, 1], [(), (0,)])

        self.assertTrue(found.impossible)

    def test_a_search_that_is_cut_short_proves_nothing(self):
        found = two_by_eight().order([guest(4), guest(8)], [2, 1], effort=2)

        self.assertEqual((None, False), found)

    def test_a_server_may_not_spoil_those_that_another_plan_holds(self):
        hardware = two_by_eight().hardware
        state = HardwareState.of(hardware, held=[[guest(8), guest(4)]])
        after_one = state.after(guest(2))

        # Were both to come before the held server, each cell would have one.
        self.assertIsNotNone(after_one)
        self.assertIsNone(after_one.after(guest(2)))

    def test_a_server_that_leaves_frees_what_it_had(self):
        state = two_by_eight()

        left = state.after(guest(5)).without(state.claim_for(guest(5)))

        self.assertEqual(state, left)

    @hypothesis.settings(max_examples=60)
    @hypothesis.given(
        sizes=st.lists(st.integers(2, 4), min_size=2, max_size=3),
        gpu_cells=st.lists(st.integers(0, 1), max_size=2),
        fill=st.sampled_from(["spread", "pack"]),
        servers=st.lists(
            st.tuples(
                st.integers(1, 6),
                st.sampled_from(["prefer", "prefer", "require"]),
                st.sampled_from([{}, {}, {constraints.ALIAS: "gpu:1"}]),
            ),
            max_size=5,
        ),
    )
    def test_an_order_is_found_whenever_any_works(
        self, sizes, gpu_cells, fill, servers
    ):
        cells = [
            cell(f"{10 * at}-{10 * at + 2 * cores - 1}", threads=2)
            for at, cores in enumerate(sizes)
        ]
        pci = [{"device": GPU, "cell": each} for each in gpu_cells]
        state = cloud(*cells, pci=pci, fill=fill).hardware_state("h1")
        guests = [
            guest(vcpus, DEDICATED | {"hw:cpu_thread_policy": threads} | more)
            for vcpus, threads, more in servers
        ]

        found = state.order(guests, [1] * len(guests))

        orders = set(itertools.permutations(guests))
        works = any(None not in boots(state, *each) for each in orders)
        self.assertEqual(not works, found.impossible)
        if works:
            chosen = [guests[kind] for kind in found.kinds]
            self.assertNotIn(None, boots(state, *chosen))


class MergeTest(testtools.TestCase):
    def conflict(self, specs, image=(), vcpus=4):
        error = self.assertRaises(
            constraints.Conflict, guest, vcpus, specs, image
        )
        return str(error)

    def test_an_ordinary_server_is_no_guest(self):
        self.assertIsNone(guest(4, {"hw:cpu_policy": "shared"}))

    def test_an_image_alone_can_pin_a_server(self):
        self.assertEqual(
            4, guest(4, {}, {"hw_cpu_policy": "dedicated"}).pinned
        )

    def test_an_image_narrows_large_pages_to_one_size(self):
        found = guest(
            4, {"hw:mem_page_size": "large"}, {"hw_mem_page_size": "2MB"}
        )

        self.assertEqual(2048, found.page)

    def test_a_mask_pins_part_of_each_cell(self):
        specs = {
            "hw:cpu_policy": "mixed",
            "hw:cpu_dedicated_mask": "^0",
            "hw:numa_nodes": "2",
        }

        self.assertEqual(((1, 1, 512), (0, 2, 512)), guest(4, specs).cells)

    def test_a_conflict_names_the_setting(self):
        pinning = {"hw_cpu_policy": "dedicated"}

        self.assertEqual(
            "f does not allow its image's hw_cpu_policy",
            self.conflict({"hw:cpu_policy": "shared"}, pinning),
        )
        self.assertIn("'tpu'", self.conflict({constraints.ALIAS: "tpu:1"}))
        self.assertIn("3 NUMA nodes", self.conflict({"hw:numa_nodes": "3"}))

    def test_huge_figures_are_refused_at_once(self):
        self.assertIn("NUMA nodes", self.conflict({"hw:numa_nodes": "9" * 15}))
        mixed = {"hw:cpu_policy": "mixed", "hw:cpu_dedicated_mask": "1-999999"}
        self.assertIn("numbered below", self.conflict(mixed))

    def test_an_alias_is_not_judged_where_none_are_known(self):
        flavor = Flavor("f", 1, 1, extra_specs={constraints.ALIAS: "gpu:1"})

        found = constraints.guest_of(flavor, Image(), aliases=None)

        self.assertFalse(two_by_eight().judges(found))

    @hypothesis.given(st.frozensets(st.integers(0, 40)))
    def test_a_set_of_cpus_is_read_as_it_was_written(self, cpus):
        self.assertEqual(cpus, cpu_sets.parse(cpu_sets.write(cpus)))
