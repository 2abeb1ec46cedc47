"""Hosts that configure no CPU sets, beside hosts that have PCPU."""

import testtools

from bayplan.model.plan import Outcome
from tests.unit import builders as b
from tests.unit.planner import cells

FLAVORS = cells.FLAVORS | {
    "shared4": cells.flavor(4),
    "emulated": cells.flavor(
        4, **cells.PINNED, **{"hw:emulator_threads_policy": "isolate"}
    ),
    "isolated": cells.flavor(
        2, **cells.PINNED, **{"hw:cpu_thread_policy": "isolate"}
    ),
    "by-resource": cells.flavor(4, **{"resources:PCPU": "4"}),
}


def snapshot(*servers, **sections):
    """h1 has 2 PCPU and no VCPU. h2 has 8 threads, for any use."""
    split = cells.host(2, traits=["HW_CPU_HYPERTHREADING"])
    del split["capacity"]["VCPU"]
    cell = {"ram_mb": 16384, "shared": "0-7", "dedicated": "0-7", "threads": 2}
    unsplit = b.host(8, traits=["HW_CPU_HYPERTHREADING"]) | {
        "numa": {"cells": [cell]}
    }
    doc = cells.snapshot(split, unsplit, servers=list(servers), **sections)
    return doc | {"flavors": FLAVORS}


def plan(cloud, *flavors):
    groups = {
        f"g{n}": {"count": 1, "flavor": each} for n, each in enumerate(flavors)
    }
    return b.plan(cloud, {"name": "app", "groups": groups})


class FallbackTest(testtools.TestCase):
    def test_both_kinds_of_host_take_pinned_servers(self):
        found = plan(snapshot(), "p8", "p2")

        self.assertEqual(["h2", "h1"], [each.host for each in found.servers])

    def test_pinned_and_unpinned_servers_share_that_host_s_vcpu(self):
        self.assertTrue(plan(snapshot(), "p4", "shared4").fits)
        self.assertEqual(
            Outcome.REFUSED, plan(snapshot(), "p5", "shared4").outcome
        )

    def test_a_server_that_is_there_has_taken_vcpu(self):
        cloud = snapshot({"name": "old", "host": "h2", "flavor": "p5"})

        self.assertEqual(Outcome.REFUSED, plan(cloud, "shared4").outcome)
        self.assertTrue(plan(cloud, "p3").fits)

    def test_a_refusal_calls_the_two_together_vcpus(self):
        cloud = snapshot({"name": "old", "host": "h2", "flavor": "shared4"})

        (funnel,) = plan(cloud, "p5").refusal.funnels

        self.assertIn("with less than 5 vCPUs free", str(funnel))

    def test_the_emulator_takes_a_cpu_but_no_vcpu(self):
        self.assertTrue(plan(snapshot(), "emulated", "shared4").fits)

    def test_only_there_does_isolate_work_with_threads(self):
        (server,) = plan(snapshot(), "isolated").servers

        self.assertEqual("h2", server.host)

    def test_a_flavor_that_names_pcpu_does_not_fall_back(self):
        self.assertEqual(
            Outcome.REFUSED, plan(snapshot(), "by-resource").outcome
        )

    def test_nor_does_any_if_nova_s_second_query_is_off(self):
        cloud = snapshot(policy={"disable_fallback_pcpu_query": True})

        self.assertEqual(Outcome.REFUSED, plan(cloud, "p4").outcome)
