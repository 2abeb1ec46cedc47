"""Reading cells, devices and their users from Nova's rows."""

import tempfile
import unittest

from hypothesis import given, settings
from hypothesis import strategies as st

from bayplan.formats import fields
from bayplan.formats.hardware import host as host_format
from bayplan.model.cloud import UNREAD
from bayplan.model.errors import InvalidInput, Unavailable
from bayplan.model.fleet import Host
from bayplan.model.hardware.claim import Claim, Usage
from bayplan.model.hardware.guest import Guest, GuestCell, ThreadPolicy
from bayplan.openstack.cells.database import CellDatabases
from bayplan.tracker.hardware import inference
from bayplan.tracker.source import HardwareWanted, Unreadable
from tests.unit.openstack.cell_rows import (
    CellDatabase,
    host_topology,
    pool,
    server_topology,
)

NUMA = {
    "cells": [
        {
            "ram_mb": 16384,
            "shared": cpus,
            "dedicated": cpus,
            "threads": 2,
            "pages": {"2M": {"total": 2048, "reserved": 8}},
        }
        for cpus in ("0-7", "8-15")
    ]
}
HARDWARE = host_format.parse(
    fields.record({"numa": NUMA}, host_format.READERS)
)
GUESTS = st.builds(
    Guest,
    cells=st.sampled_from(
        [
            (GuestCell(*cell),) * count
            for cell in ((0, 2, 1024), (0, 1, 512), (2, 0, 2048))
            for count in (1, 2)
        ]
    ),
    threads=st.sampled_from(ThreadPolicy),
    emulator=st.booleans(),
    page=st.sampled_from([None, 4, 2048]),
)


def booted(*guests):
    claims = {}
    for at, guest in enumerate(guests):
        claims[f"s{at}"] = inference.arrival(HARDWARE, claims.values(), guest)
    return {key: claim for key, claim in claims.items() if claim.cells}


def pinned(count):
    return Guest((GuestCell(0, count, 1024),))


class CellCase(unittest.TestCase):
    def setUp(self):
        self.folder = self.enterContext(tempfile.TemporaryDirectory())
        self.db = CellDatabase(f"{self.folder}/cell1")
        self.connect(self.db.url)

    def connect(self, *urls):
        self.cells = CellDatabases(urls)
        self.addCleanup(self.cells.close)

    def read(self, name="h1", visitors=()):
        wanted = HardwareWanted(Host(name, {}, uuid=name), visitors)
        return self.cells.read([wanted]).get(name)


class CellsTest(CellCase):
    @settings(max_examples=25, deadline=None, derandomize=True)
    @given(st.lists(st.tuples(GUESTS, st.booleans()), max_size=6))
    def test_the_usage_is_the_hosts_whichever_servers_are_listed(self, boots):
        claims = booted(*(guest for guest, _ in boots))
        listed = {k: c for k, c in claims.items() if boots[int(k[1:])][1]}
        self.db.clear()
        self.db.host("h1", host_topology(HARDWARE, claims.values()))
        for key, claim in listed.items():
            self.db.server(key, "h1", server_topology(claim))

        hardware, found = self.read()

        self.assertEqual(HARDWARE, hardware)
        self.assertEqual(
            Usage.of(HARDWARE, claims.values()),
            Usage.of(HARDWARE, found.values()),
        )
        self.assertEqual(listed != claims, bool(found.pop(UNREAD, None)))
        self.assertEqual(listed, found)

    def test_ussuri_lists_pinned_cpus_twice_and_takes_the_first_cell(self):
        claims = booted(pinned(2))
        self.db.host("h1", host_topology(HARDWARE, claims.values(), "1.4"))
        self.db.server("s0", "h1", server_topology(claims["s0"], "1.4"))

        hardware, found = self.read()

        self.assertEqual(claims, found)
        second = inference.arrival(hardware, found.values(), pinned(2))
        self.assertEqual([0], [part.cell for part in second.cells])

    def test_a_move_has_both_ends_whichever_its_row_shows_just_now(self):
        old, new = booted(pinned(2), pinned(4)).values()
        ends = server_topology(old), server_topology(new)
        for host, other in ("h1", "h2"), ("h2", "h1"):
            for shown in ends:
                self.db.clear()
                self.db.host("h1", host_topology(HARDWARE, [old]))
                self.db.host("h2", host_topology(HARDWARE, [new]))
                self.db.server("s", host, shown, *ends)

                found = {
                    host: self.read(host).claims,
                    other: self.read(other, ["s"]).claims,
                }
                self.assertEqual({"h1": {"s": old}, "h2": {"s": new}}, found)

    def test_a_row_that_is_not_understood_spoils_only_its_own_host(self):
        self.db.host("h2", host_topology(HARDWARE, []))
        for topology, words in (
            (host_topology(HARDWARE, [], "1.6"), "NUMACell 1.6 is newer"),
            ({"cells": []}, "not in a known form"),
            ("{", "not in a known form"),
        ):
            self.db.host("h1", topology)
            self.assertIsInstance(self.read(), Unreadable)
            self.assertIn(words, self.read())
            self.assertEqual(HARDWARE, self.read("h2").hardware)

    def test_a_cell_that_is_down_hides_no_other_and_no_password_is_shown(self):
        self.db.host("h1")
        socket = f"unix_socket={self.folder}/none"
        self.connect(f"mysql+pymysql://u:s3cret@/nova?{socket}", self.db.url)

        self.assertEqual({}, self.read().claims)
        self.assertIsInstance(fault := self.read("h2"), Unavailable)
        self.assertNotIn("s3cret", str(fault))
        for url in "s3cret", "mysql://u:s3cret@h:port", "mysql://u:a@s3cret@h":
            with self.assertRaises(InvalidInput) as caught:
                self.connect(url)
            self.assertNotIn("s3cret", str(caught.exception))


class DevicesTest(CellCase):
    def free(self):
        hardware, claims = self.read()
        return Usage.of(hardware, claims.values()).free_devices(hardware)

    def test_a_pool_that_nova_no_longer_lists_keeps_its_place_and_tags(self):
        for address in "ab":
            self.db.device(address)
        self.db.host("h1", pools=[pool("b", 1, tier="Gold"), pool("a", 1)])
        before = self.read().hardware

        self.db.device("b", "s")
        self.db.host("h1", pools=[pool("a", 1)])

        self.assertIn(("tier", "gold"), before.pci[0].tags)
        self.assertEqual((before, {"s": Claim(pci=(0,))}), self.read())

    def test_a_device_that_the_hosts_row_counts_as_used_is_not_free(self):
        self.db.device("a")
        self.db.device("b", status="removed")
        self.db.host("h1", pools=[pool("a", 0)])
        self.assertEqual({UNREAD: Claim(pci=(0,))}, self.read().claims)
        self.assertEqual([0], self.free())

    def test_a_virtual_function_in_use_rules_its_parent_out(self):
        self.db.device("p", kind="type-PF", status="unclaimable")
        self.db.device("p.1", "s", "type-VF", parent="p")
        self.db.device("p.2", None, "type-VF", parent="p")
        listed = pool("p", 1, "type-VF", physical_network="fast")
        self.db.host("h1", pools=[listed])

        hardware, claims = self.read()

        self.assertEqual(
            ({"s": Claim(pci=(0,))}, [1, 0]), (claims, self.free())
        )
        self.assertEqual([1, None], [each.parent for each in hardware.pci])
        self.assertIn(("physical_network", "fast"), hardware.pci[1].tags)
        self.assertTrue(hardware.exact)

    def test_a_network_device_whose_tags_are_lost_makes_a_host_inexact(self):
        self.db.device("p.1", "s", "type-VF", parent="p")
        self.db.host("h1")
        self.assertFalse(self.read().hardware.exact)

    def test_a_pool_counts_though_nova_failed_to_save_its_devices(self):
        self.db.host("h1", pools=[pool("a", 1), pool("b", 1)])
        self.assertEqual([1, 1], self.free())

        self.db.device("a")
        self.assertEqual([1, 1], self.free())
        self.assertTrue(self.read().hardware.exact)

    def test_ussuris_pools_have_no_address(self):
        for at, (name, user) in enumerate([("eth0", "s"), ("eth1", None)]):
            self.db.device(f"{at}", user, "type-VF", parent_ifname=name)
        self.db.device("p", None, "type-PF")
        self.db.device("q", "t", "type-PF")
        pools = [
            pool(None, 0, "type-VF", parent_ifname="eth0"),
            pool(None, 1, "type-VF", parent_ifname="eth1"),
            pool(None, 1, "type-PF", physical_network="a"),
            pool(None, 0, "type-PF", physical_network="b"),
        ]
        self.db.host("h1", pools=pools)

        self.assertEqual([0, 1, 1, 0, 0], self.free())
        self.assertEqual({"s", "t"}, self.read().claims.keys())
        # Nothing says which of the two networks the used function is on.
        self.assertFalse(self.read().hardware.exact)
