"""Cells and devices in text and on pages."""

import testtools

from bayplan.formats import host, move_plan, plan, snapshot
from bayplan.formats.html import clouds, plans
from bayplan.formats.text import listings
from bayplan.formats.text import plans as text
from tests.unit import builders as b
from tests.unit.formats.test_html import hosts_on
from tests.unit.planner import cells
from tests.unit.planner.moves import story

GPU = f"pci:{cells.GPU}"
APP = b.manifest(small=b.group(2, "p4"), wide=b.group(1, "g8"))


def busy():
    """h1 runs a server with pages in cell 0, and holds its GPU in cell 1."""
    held = b.manifest(name="held", a=b.group(1, "g2"))
    guest = {"cells": [{"shared": 0, "pinned": 2, "ram_mb": 1024}]}
    specs = [{"device": cells.GPU}]
    guest["pci"] = [
        {"name": "gpu", "count": 1, "specs": specs, "policy": "required"}
    ]
    slot = b.slot("a", "h1", resources={"PCPU": 2}, guest=guest)
    return snapshot.read(
        cells.snapshot(
            cells.host(8, 8, gpus=[1], pages=4),
            cells.host(8, 8, gpus=[0], pages=4),
            servers=[b.server("db", "h1", "paged")],
            holds=[b.hold(held, slot)],
        )
    )


def words(lines):
    return [" ".join(line.split()) for line in lines]


def fills(page, name):
    """Return capacity, before, after and held, by cell and resource."""
    return {
        (cell, resource): tuple(amounts)
        for cell, rows in hosts_on(page)[name]["numa"]
        for resource, *amounts in rows
    }


class Hosts(testtools.TestCase):
    def test_a_listing_has_each_cells_load(self):
        cloud = busy()

        lines = words(listings.hosts([host.write(cloud, cloud.fleet["h1"])]))

        self.assertIn(f"pages:1G BY CELL {GPU} BY CELL", lines[0])
        self.assertIn("1/8 0+2/8 3/4 0/4 - 0+1/1", lines[1])

    def test_one_host_also_has_its_servers_pins(self):
        cloud = busy()

        doc = host.write_in_full(cloud, cloud.fleet["h1"])

        lines = words(listings.host(doc))
        self.assertIn("0 pages:1G 4 3 0", lines)
        self.assertIn(f"1 {GPU} 1 0 1", lines)
        self.assertIn("cell 0 cpus 0 pages 1G", lines[-1])

    def test_a_page_has_what_is_used_and_held(self):
        found = fills(clouds.write(busy()), "h1")

        self.assertEqual((4, 3, 3, 0), found[0, "pages:1G"])
        self.assertEqual((8, 0, 0, 2), found[1, "PCPU"])


class Plans(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.cloud = cells.snapshot(cells.host(8, 8, gpus=[1]))
        self.doc = plan.write(b.plan(self.cloud, APP))

    def test_the_text_has_cells_devices_and_the_order(self):
        lines = words(text.plan(self.doc))

        self.assertIn(
            "create app/wide-0 g8 h1 cell 1 cpus 100-107; pci 0", lines
        )
        self.assertIn("h1: wide-0, small-0, small-1", lines)

    def test_a_page_has_what_arrives_in_each_cell(self):
        found = fills(plans.write(self.doc, snapshot.read(self.cloud)), "h1")

        self.assertEqual((8, 0, 8, 0), found[0, "PCPU"])
        self.assertEqual((1, 0, 1, 0), found[1, GPU])

    def test_a_move_frees_pages_on_one_host_and_takes_them_on_another(self):
        cloud = busy()

        page = plans.write(move_plan.write(story.drain(cloud, "h1")), cloud)

        self.assertEqual((4, 3, 0, 0), fills(page, "h1")[0, "pages:1G"])
        self.assertEqual((4, 0, 3, 0), fills(page, "h2")[1, "pages:1G"])
