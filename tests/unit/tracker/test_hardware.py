"""Hosts' cells and devices, from a cell's database or the topology file."""

import dataclasses
import json
import tempfile
from pathlib import Path

from bayplan.formats.snapshot import reader
from bayplan.model.cloud import UNREAD
from bayplan.model.errors import InvalidInput, Unavailable
from bayplan.model.flavor import Flavor
from bayplan.model.hardware.claim import CellClaim, Claim
from bayplan.model.resources import Inventory
from bayplan.tracker import topology_file
from bayplan.tracker.source import HardwareRead
from bayplan.tracker.static import StaticSource
from bayplan.tracker.topology import TopologyRules
from bayplan.tracker.tracker import Tracker
from tests.unit.tracker.fakes import INVENTORIES, TrackerTest

SPECS = {"hw:cpu_policy": "dedicated"}
PINNED = Flavor("pinned", 2, 1024, 1, extra_specs=SPECS)
GPU = dataclasses.replace(
    PINNED, name="gpu", extra_specs=SPECS | {"pci_passthrough:alias": "gpu:1"}
)
LAYOUT = {
    "numa": {
        "cells": [
            {"ram_mb": 8192, "dedicated": cpus, "threads": 2}
            for cpus in ("0-3", "4-7")
        ]
    },
    "pci": [{"device": "10de:20b5", "cell": cell} for cell in (0, 1)],
}
SNAPSHOT = {
    "pci_aliases": {"gpu": {"device": "10de:20b5"}},
    "flavors": {"pinned": {"vcpus": 2, "ram_mb": 1024, "extra_specs": SPECS}},
    "hosts": {"h1": {"capacity": {"PCPU": 8, "MEMORY_MB": 16384}, **LAYOUT}},
    "servers": [
        {
            "name": "a",
            "host": "h1",
            "flavor": "pinned",
            "cells": [{"cell": 1, "pinned": "6-7"}],
        }
    ],
}
CLOUD = reader.read(SNAPSHOT)
HARDWARE = CLOUD.fleet["h1"].hardware


def claim(cell, *cpus, pci=()):
    return Claim((CellClaim(cell, 1024, 0, frozenset(cpus)),), pci)


class FakeCells:
    def __init__(self):
        self.claims, self.asked, self.down = {}, [], False
        self.meanwhile = lambda: None

    def read(self, hosts):
        names = sorted(each.host.name for each in hosts)
        self.asked += names
        found = {
            name: Unavailable("it is down")
            if self.down
            else HardwareRead(HARDWARE, dict(self.claims.get(name, {})))
            for name in names
        }
        self.meanwhile()
        return found


class HardwareCase(TrackerTest):
    def setUp(self):
        super().setUp()
        self.file = Path(self.enterContext(tempfile.TemporaryDirectory()), "f")

    def start(self, *entries, cells=None, **options):
        self.file.write_text(json.dumps({"hardware": entries}))
        rules = TopologyRules(file=str(self.file))
        self.tracker = Tracker(self.cloud, rules, lambda: self.now, cells)
        self.tracker.set_policy(dataclasses.replace(CLOUD.policy, **options))
        self.tracker.sync()

    def claims(self, host="h1"):
        return self.model.hardware_claims.get(host, {})

    def hardware(self, host="h1"):
        return self.model.fleet[host].hardware

    def unknown(self):
        return self.tracker.status()["unknown_hardware"]


class DatabaseTest(HardwareCase):
    def setUp(self):
        super().setUp()
        self.cells = FakeCells()
        self.start(cells=self.cells)
        self.cells.asked.clear()

    def test_a_claim_is_inferred_at_once_then_read_in_the_same_fleet(self):
        fleet = self.model.fleet
        self.cloud.boot("a", "h1", GPU)
        self.cells.claims["h1"] = {"a": claim(1, 6, 7, pci=(1,))}

        self.tell("create.end", "a", "h1", flavor=GPU)
        self.assertEqual({"a": claim(0, 0, 1, pci=(0,))}, self.claims())
        self.tracker.refresh()

        self.assertEqual(self.cells.claims["h1"], self.claims())
        self.assertEqual(["h1"], self.cells.asked)
        self.assertIs(fleet, self.model.fleet)

    def test_a_read_does_not_undo_an_arrival_that_came_meanwhile(self):
        self.cells.meanwhile = lambda: self.tell(
            "create.end", "a", "h1", flavor=PINNED
        )
        self.tracker.reread((), ["h1"])
        self.assertEqual({"a": claim(0, 0, 1)}, self.claims())

    def test_a_new_server_has_a_device_before_nova_has_recorded_it(self):
        self.cloud.boot("a", "h1", GPU, state="building")
        self.cells.claims["h1"] = {"a": claim(1, 4, 5)}
        self.tracker.sync()
        self.assertEqual({"a": claim(1, 4, 5, pci=(1,))}, self.claims())

    def test_pins_of_no_server_are_read_again_before_a_refusal(self):
        self.cells.claims["h1"] = {UNREAD: claim(0, 0, 1)}
        self.tracker.sync()
        self.assertEqual([UNREAD], list(self.claims()))

        self.cells.claims.clear()
        self.tracker.refresh(thorough=True)
        self.assertEqual({}, self.claims())

    def test_a_database_that_is_down_stops_nothing_and_is_tried_again(self):
        self.cells.down = True
        with self.assertLogs(level="WARNING") as logs:
            self.tracker.sync()
            self.settle()
        self.assertEqual(1, len(logs.output))
        self.assertIsNone(self.hardware())
        self.assertEqual(["h1 and 2 more: it is down"], self.unknown())
        self.assertFalse(self.tracker.has_failed_reads())

        self.cells.down = False
        self.settle()
        self.assertEqual((HARDWARE, []), (self.hardware(), self.unknown()))

    def test_the_file_gives_the_fill_of_hosts_that_differ(self):
        spreads = {"hosts": ["h2"], "numa": {"fill": "spread"}}
        self.start(spreads, cells=self.cells, pack_numa_cells=True)
        self.assertEqual(HARDWARE._replace(pack=True), self.hardware())
        self.assertEqual(HARDWARE, self.hardware("h2"))


class FileTest(HardwareCase):
    def setUp(self):
        super().setUp()
        self.cloud.add_host("h1", None, INVENTORIES | {"PCPU": Inventory(8)})

    def boot(self, key, flavor, shown):
        self.cloud.boot(key, "h1", flavor)
        self.cloud.cells[key] = shown.cells

    def test_the_api_gives_the_pins_and_the_device_follows_from_them(self):
        self.boot("a", GPU, claim(1, 6, 7))
        self.start({"hosts": ["h1"]} | LAYOUT)
        self.tracker.sync()

        self.assertEqual({"a": claim(1, 6, 7, pci=(1,))}, self.claims())
        self.assertEqual(
            (HARDWARE, None), (self.hardware(), self.hardware("h2"))
        )
        self.assertEqual(1, self.cloud.calls["server_cells"])

    def test_a_boot_and_a_deletion_leave_the_fleet_as_it_is(self):
        self.start({"hosts": ["h1"]} | LAYOUT)
        fleet = self.model.fleet
        self.cloud.placement["h1"]["a"] = GPU.demand().resources
        self.tell(
            "create.start", "a", None, "h1", flavor=GPU, state="building"
        )
        self.tracker.refresh()
        self.assertEqual({"a": claim(0, 0, 1, pci=(0,))}, self.claims())
        self.assertIs(fleet, self.model.fleet)

        self.cloud.placement["h1"].clear()
        self.tell("delete.end", "a", "h1")
        self.assertEqual({}, self.claims())

    def test_a_guess_at_an_emulators_thread_or_a_device_is_inexact(self):
        for specs in (
            SPECS | {"hw:emulator_threads_policy": "isolate"},
            GPU.extra_specs | {"hw:pci_numa_affinity_policy": "preferred"},
        ):
            flavor = dataclasses.replace(PINNED, extra_specs=specs)
            self.boot("a", flavor, claim(1, 6, 7))
            self.start({"hosts": ["h1"]} | LAYOUT)

            found = self.claims()["a"]
            self.assertEqual(3, len(found.cells[0].cpus) + len(found.pci))
            self.assertFalse(self.hardware().exact)

    def test_an_sriov_port_has_a_virtual_function(self):
        tags = {"physical_network": "fast"}
        functions = {"device": "8086:154c", "type": "VF", "tags": tags}
        self.cloud.boot("a", "h1")
        self.cloud.ports["h1"] = {"a": [frozenset(tags.items())]}
        self.start({"hosts": ["h1"]} | LAYOUT | {"pci": [functions]})
        self.assertEqual({"a": Claim(pci=(0,))}, self.claims())

    def test_a_file_that_the_cloud_contradicts_is_not_believed(self):
        self.boot("a", PINNED, claim(0, 6, 7))
        with self.assertLogs(level="WARNING"):
            self.start({"hosts": ["h?"]} | LAYOUT, {"hosts": ["h3"]})

        self.assertEqual(
            [None, None], [self.hardware(h) for h in ("h1", "h2")]
        )
        self.assertEqual(
            [
                "h1: the topology file lacks the CPUs that a server has in "
                "cell 0",
                "h2: the topology file dedicates 8 CPUs, and Placement has 0 "
                "PCPU",
            ],
            self.unknown(),
        )
        self.assertEqual((), self.hardware("h3").cells)

    def test_an_api_that_hangs_holds_up_few_other_reads(self):
        self.boot("a", PINNED, claim(1, 6, 7))
        self.cloud.server_cells, working = self.hang, self.cloud.server_cells
        with self.assertLogs(level="WARNING"):
            self.start({"hosts": ["h1"]} | LAYOUT)
        began = self.now

        for _ in range(5):
            self.tracker.reread((), ["h1", "h2"])

        self.assertEqual(
            (began, ["h1: timed out"]), (self.now, self.unknown())
        )
        self.cloud.server_cells = working
        self.now += 300
        self.tracker.refresh()
        self.assertEqual((HARDWARE, []), (self.hardware(), self.unknown()))

    def hang(self, _):
        self.now += 30
        raise Unavailable("timed out")

    def test_a_host_that_leaves_the_file_is_unknown_again(self):
        self.start({"hosts": ["h1"]} | LAYOUT)
        self.file.write_text("hosts: {}")
        self.tracker.sync()
        self.assertIsNone(self.hardware())

    def test_a_mistake_in_the_file_is_named(self):
        for text, words in {
            "hardware: [{pci: []}]": r"hardware\[0\].hosts: is required",
            "hardware: [{hosts: [a]}, {hosts: [a]}]": "an earlier entry has",
            "hardware: [{hosts: [a], numa: {cells: [{}]}}]": "ram_mb",
            "hardwear: []": "did you mean",
        }.items():
            self.file.write_text(text)
            with self.assertRaisesRegex(InvalidInput, words):
                topology_file.read(str(self.file))


class SnapshotTest(HardwareCase):
    def test_its_claims_are_kept_and_notifications_change_them(self):
        self.cloud = StaticSource(CLOUD)
        self.start()
        self.tell("create.end", "b", "h1", flavor=PINNED)
        self.assertEqual(
            {"a": claim(1, 6, 7), "b": claim(0, 0, 1)}, self.claims()
        )

        self.tell("delete.end", "a", "h1")
        self.assertEqual(["b"], list(self.claims()))
