"""The free capacity that every search claims from."""

import numpy as np
import testtools

from bayplan.model.hardware.state import HardwareState
from bayplan.planner.fit.host_usage import NOWHERE, HostUsage
from bayplan.planner.fit.pools import CumulativePool, HostPools


class HostUsageTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.free = {"VCPU": np.array([4, 2]), "DISK_GB": np.array([-1, 9])}
        unknown = [HardwareState.of(None)] * 2
        self.usage = HostUsage(2, self.free.__getitem__, unknown.__getitem__)

    def test_a_claim_takes_room_until_it_is_released(self):
        self.usage.claim({"VCPU": 3}, 0)
        self.assertEqual([False, True], self.usage.fits({"VCPU": 2}).tolist())

        self.usage.claim({"VCPU": 3}, 0, -1)
        self.assertTrue(self.usage.fits_on({"VCPU": 4}, 0))

    def test_a_claim_changes_nothing_that_it_was_made_from(self):
        self.usage.fork().claim({"VCPU": 1}, 0)
        self.usage.claim({"VCPU": 1}, 1)

        self.assertEqual([4, 1], self.usage.free("VCPU").tolist())
        self.assertEqual([4, 2], self.free["VCPU"].tolist())

    def test_an_overused_class_keeps_out_only_servers_that_use_it(self):
        self.assertTrue(self.usage.fits_on({"VCPU": 1}, 0))
        self.assertFalse(self.usage.fits_on({"VCPU": 1, "DISK_GB": 1}, 0))
        part = self.usage.select(["DISK_GB"])
        self.assertEqual([0, 9], part.free("DISK_GB").tolist())

    def test_servers_repeat_as_often_as_their_fullest_host_allows(self):
        one, two = {"VCPU": 1, "DISK_GB": 0}, {"VCPU": 2}

        self.assertEqual(2, self.usage.repeats([(one, [0, 0, 1])]))
        self.assertEqual(0, self.usage.repeats([(one, [1]), (two, [1])]))

    def test_an_arrival_waits_for_the_steps_that_free_its_room(self):
        pools = HostPools(self.usage, CumulativePool)
        for step in (1, 2, 3):
            pools.give({"VCPU": 2}, 1, step)

        awaited = [sorted(pools.take({"VCPU": 2}, 1)) for _ in range(3)]

        self.assertEqual([[], [1], [1, 2]], awaited)

    def test_a_server_needs_no_more_room_on_its_own_host(self):
        servers = [({"VCPU": 3}, 1), ({"VCPU": 2}, NOWHERE)]

        fits, left = self.usage.fits_together(servers)

        self.assertEqual([False, True], fits.tolist())
        self.assertEqual([-1, 0], left["VCPU"].tolist())
