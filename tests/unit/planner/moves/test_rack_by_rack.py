"""A campaign whose waves each keep within one domain."""

import dataclasses

import testtools
from hypothesis import given, settings
from hypothesis import strategies as st

from bayplan.formats import move_request
from bayplan.model.campaign import Campaign
from bayplan.model.errors import InvalidInput
from bayplan.planner.moves import move_requests
from bayplan.planner.verify import campaigns as verify
from tests.unit import builders as b
from tests.unit.planner.moves.story import cloud
from tests.unit.planner.moves.test_campaigns import maintain, request, waves


def racks(sizes, *servers):
    names = ((f"r{r}", n) for r, size in enumerate(sizes) for n in range(size))
    hosts = {
        f"{rack}-h{n}": b.host(4) | {"topology": {"rack": rack}}
        for rack, n in names
    }
    return cloud(hosts, *servers)


def by_rack(cloud, level="rack", most=None):
    campaign = Campaign(most, within=level)
    return dataclasses.replace(request(cloud), campaign=campaign)


def planned(cloud, **more):
    return move_requests.plan(cloud, by_rack(cloud, **more), b.endless())


class RackByRackTest(testtools.TestCase):
    def test_an_empty_rack_goes_first_and_takes_the_others_servers(self):
        plan = planned(racks([2, 2], ("a", "r0-h0", "c3")))

        self.assertEqual(["r1-h0 r1-h1", "r0-h0 r0-h1"], waves(plan))
        self.assertEqual((1, 2), (len(plan.moves), plan.least_waves))

    def test_a_rack_is_finished_before_the_next_is_begun(self):
        plan = planned(racks([3, 3]), most=2)

        self.assertEqual(
            ["r0-h0 r0-h1", "r0-h2", "r1-h0 r1-h1", "r1-h2"], waves(plan)
        )
        self.assertEqual(4, plan.least_waves)

    def test_the_verifier_rejects_a_wave_of_two_racks(self):
        empty = racks([1, 1])

        faults = verify.faults(empty, maintain(empty), by_rack(empty))

        self.assertEqual(
            ["wave 1: it has hosts of more than one rack"], faults
        )

    def test_a_level_that_no_host_has_is_bad_input(self):
        self.assertRaises(InvalidInput, planned, racks([2]), level="rakc")

    def test_it_is_stored_with_the_request(self):
        asked = by_rack(racks([2]))

        self.assertEqual(asked, move_request.load(move_request.dump(asked)))

    @settings(max_examples=25)
    @given(st.lists(st.integers(1, 3), min_size=2, max_size=4), st.data())
    def test_every_host_is_maintained_in_a_wave_of_one_rack(self, sizes, data):
        names = sorted(racks(sizes).fleet.position)
        homes = data.draw(st.lists(st.sampled_from(names), max_size=4))
        servers = [(f"s{n}", host, "c1") for n, host in enumerate(homes)]

        plan = planned(racks(sizes, *servers))

        self.assertEqual(names, sorted(" ".join(waves(plan)).split()))
        for wave in plan.waves:
            self.assertEqual(1, len({host[:2] for host in wave.hosts}))
