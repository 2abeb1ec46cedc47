"""What the other tests here take for granted of Nova."""

from openstack import exceptions

from tests.hardware.base import HOSTS, PINNED, HardwareCase


class OrderTest(HardwareCase):
    def test_nova_spreads_over_cells_and_so_strands_cpus(self):
        whole_cell = self.flavor("pinned-8", 8, PINNED)
        small = [self.boot_by_hand(n, "pinned-4", HOSTS[0]) for n in "ab"]

        self.assertEqual({0, 1}, {self.cells_of(s)[0][0] for s in small})
        self.assertRaises(
            exceptions.ResourceFailure,
            self.boot_by_hand,
            "large",
            whole_cell,
            HOSTS[0],
        )
        self.nova.delete_server(large := self.nova.find_server("large"))
        self.nova.wait_for_delete(large, interval=0.2)
        self.assertEqual(["large"], self.failed_boots())
