"""Random updates on cells and devices: right in any order, and complete."""

import random

import hypothesis
import testtools
from hypothesis import strategies as st

from bayplan.planner import simulation
from tests.unit import builders as b
from tests.unit.planner.update import cases, hardware_oracle

_SEEDS = st.integers(0, 2**32)


def check_orders(case, plan):
    cloud, deployment = b.read(*case)
    stated = {each.id: each.claim for each in plan.servers if each.claim}
    for seed in range(6):
        assert stated == hardware_oracle.carried_out(cloud, plan, seed)
    left = simulation.of(cloud, deployment, plan)
    assert stated == {
        server.label: claim
        for server in left.servers.values()
        if (claim := left.hardware_claim(server.host, server.key))
    }


class PinnedUpdatesTest(testtools.TestCase):
    @hypothesis.given(_SEEDS)
    def test_nova_gives_the_stated_cells_in_every_order(self, seed):
        case = cases.awkward_pinned_update(random.Random(seed))

        if (plan := b.plan(*case, quick=True)).fits:
            check_orders(case, plan)

    @hypothesis.given(_SEEDS)
    def test_it_is_refused_only_if_no_hosts_and_order_work(self, seed):
        case = cases.pinned_update(random.Random(seed))

        plan = b.plan(*case)

        self.assertNotEqual("undecided", plan.outcome)
        self.assertEqual(hardware_oracle.is_possible(*case), plan.fits)
