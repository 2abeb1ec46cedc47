"""Cells and devices in snapshots and holds."""

import json

import hypothesis
import testtools
from hypothesis import strategies as st

from bayplan.formats import hold
from bayplan.formats.snapshot import reader, writer
from bayplan.model.errors import InvalidInput
from bayplan.model.ledger import Slot
from tests.differential.hardware import cases

GPU = "10de:20b5"


def snapshot(*servers, cell=(), **more):
    cells = [
        {"ram_mb": 8192, "dedicated": "0-7", "threads": 2} | dict(cell),
        {"ram_mb": 8192, "dedicated": "8-15", "pages": {"1G": 4}},
    ]
    host = {
        "capacity": {"PCPU": 16, "MEMORY_MB": 16384},
        "numa": {"cells": cells},
        "pci": [{"device": GPU, "cell": 1}],
    }
    pinned = {"vcpus": 6, "ram_mb": 1024}
    specs = {"hw:cpu_policy": "dedicated"}
    return {
        "hosts": {"h1": host, "h2": {"capacity": {}}},
        "pci_aliases": {"gpu": {"device": GPU}},
        "images": [
            "plain",
            {"name": "dpdk", "properties": {"hw_cpu_policy": "dedicated"}},
        ],
        "flavors": {
            "plain": pinned,
            "pinned": pinned | {"extra_specs": specs},
            "gpu": pinned
            | {"extra_specs": specs | {"pci_passthrough:alias": "gpu:1"}},
        },
        "servers": [
            {"name": f"s{n}", "host": "h1", "flavor": "pinned"} | each
            for n, each in enumerate(servers)
        ],
    } | more


def again(cloud):
    return reader.read(json.loads(json.dumps(writer.write(cloud))))


def cell_of(cloud, key):
    return cloud.hardware_claim("h1", key).cells[0]


class SnapshotTest(testtools.TestCase):
    def error(self, doc):
        return str(self.assertRaises(InvalidInput, reader.read, doc))

    def test_a_server_s_flavor_and_image_give_the_rest_of_its_claim(self):
        cells = [{"cell": 1, "pinned": "8-13"}]
        server = {"flavor": "plain", "image": "dpdk", "cells": cells}

        cloud = reader.read(snapshot(server))

        self.assertEqual(1024, cell_of(cloud, "s0").ram_mb)
        self.assertEqual(cells, writer.write(cloud)["servers"][0]["cells"])
        self.assertNotIn("hardware_claims", writer.write(cloud))

    def test_a_server_that_names_no_cell_came_after_those_that_do(self):
        first = {"cells": [{"cell": 0, "pinned": "0-5"}]}

        cloud = reader.read(snapshot({}, first))

        self.assertEqual(1, cell_of(cloud, "s0").cell)

    def test_its_device_follows_from_its_cell(self):
        server = {"flavor": "gpu", "cells": [{"cell": 1, "pinned": "8-13"}]}

        cloud = reader.read(snapshot(server))

        self.assertEqual((0,), cloud.hardware_claim("h1", "s0").pci)

    def test_a_cpu_that_two_servers_share_is_free_only_once_both_leave(self):
        same = {"cells": [{"cell": 0, "pinned": "0-5"}]}
        cloud = reader.read(snapshot(same, same))
        state = cloud.hardware_state("h1")

        left = state.without(cloud.hardware_claim("h1", "s0"))

        self.assertEqual(tuple(range(6)), left.usage.cells[0].pinned)

    def test_a_host_lacks_what_it_does_not_list_if_another_lists_any(self):
        doc = snapshot()
        self.assertEqual((), reader.read(doc).fleet["h2"].hardware.cells)

        doc["hosts"]["h2"]["numa"] = "unknown"
        self.assertIsNone(again(reader.read(doc)).fleet["h2"].hardware)

    def test_usage_that_no_server_explains_is_kept(self):
        claim = {"cells": [{"cell": 0, "pinned": "0", "ram_mb": 512}]}
        doc = snapshot(hardware_claims={"h1": {"a-migration": claim}})

        written = writer.write(reader.read(doc))

        self.assertEqual(doc["hardware_claims"], written["hardware_claims"])

    def test_a_mistake_in_a_server_is_named_with_its_place(self):
        for server, expected in (
            ({"cells": [{"cell": 2}]}, "cells: its host has no cell 2"),
            (
                {"cells": [{"cell": 0, "pinned": "3-8"}]},
                "cells[0]: cell 0 does not dedicate 8",
            ),
            (
                {"cells": [{"cell": 0, "pinned": "0"}]},
                "cells[0].pinned: must be 6 of the cell's CPUs",
            ),
            ({"pci": [1]}, "pci: its host's pci has no entry 1"),
            ({"image": "dpkd"}, "image: no image 'dpkd'"),
        ):
            self.assertIn(
                f"servers[0].{expected}", self.error(snapshot(server))
            )

    def test_a_host_of_unknown_hardware_has_no_claims(self):
        for key, value in ("cells", [{"cell": 0}]), ("pci", [0]):
            on_server = snapshot({"host": "h2", key: value})
            apart = snapshot(hardware_claims={"h2": {"move": {key: value}}})
            for doc in on_server, apart:
                doc["hosts"]["h2"]["numa"] = "unknown"
                self.assertIn(
                    f"{key}: is for a host whose numa is known, and h2's",
                    self.error(doc),
                )

    def test_a_mistake_in_a_pool_is_named(self):
        for pool, expected in (
            ({"cell": 1, "count": 2}, "device: is required"),
            ({"device": "*:*", "type": "VF"}, "device: is required"),
            ({"device": GPU, "parent": 0}, "parent: must be another pool"),
        ):
            doc = snapshot()
            doc["hosts"]["h1"]["pci"] = [pool]
            self.assertIn(f"hosts.h1.pci[0].{expected}", self.error(doc))

    def test_more_servers_than_the_cells_can_have_are_a_mistake(self):
        self.assertIn(
            "servers[2]: it does not fit", self.error(snapshot({}, {}, {}))
        )

    def test_a_mistake_in_a_cell_is_named(self):
        for cell, expected in (
            ({"dedicated": "0-9"}, "two cells have the CPUs 8-9"),
            ({"dedicated": "7-0"}, "runs backwards"),
            ({"dedicated": "0-99999999"}, "numbered below"),
            ({"shared": "0"}, "both shared and dedicated"),
            ({"pages": {"1G": 9}}, "more than the cell's ram_mb"),
            ({"pages": {"huge": 1}}, "not a page size"),
            (
                {"siblings": ["0,1"], "threads": None},
                "each of the cell's CPUs",
            ),
            ({"id": 1}, "two cells have the id 1"),
        ):
            self.assertIn(expected, self.error(snapshot(cell=cell)))

    @hypothesis.settings(max_examples=30)
    @hypothesis.given(st.integers())
    def test_any_host_and_held_server_is_read_as_it_was_written(self, seed):
        (case,) = cases.cases(seed, 1)
        flavors = {str(n): b["flavor"] for n, b in enumerate(case["boots"])}
        cloud = reader.read(
            {
                "hosts": {"h1": case["host"]},
                "pci_aliases": case["pci_aliases"],
                "flavors": flavors,
            }
        )

        self.assertEqual(cloud.fleet.hosts, again(cloud).fleet.hosts)
        self.assertEqual(cloud.policy, again(cloud).policy)
        for flavor in cloud.flavors.values():
            guest = cloud.demand(flavor, False, None).guest
            claim = guest and cloud.hardware_state("h1").claim_for(guest)
            slot = Slot("g", "h1", flavor.name, {}, {}, None, guest, claim)
            stored = json.loads(json.dumps(hold.write_slot(slot)))
            self.assertEqual(slot, hold.parse_slot(stored))
