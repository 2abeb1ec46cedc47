"""A step whose host no longer suits it is never sent to Nova."""

import dataclasses

from bayplan.formats import snapshot
from tests.unit import builders as b
from tests.unit.planner.verify.test_preconditions import FLAVORS
from tests.unit.service.maintenance.story import DayTwoCase


class LostTraitTest(DayTwoCase):
    def drain_after_the_target_loses_its_trait(self, *names):
        """Return the target, and the run once it has ended."""
        hosts = {name: b.host(traits=["CUSTOM_X"]) for name in names}
        rig = self.start(
            hosts=hosts,
            servers=[b.server("s0", "h1", "special", project="other")],
            flavors=FLAVORS,
        )
        target = rig.begin_drain("h1")["servers"][0]["host"]
        fleet = snapshot.read(b.snapshot(hosts | {target: b.host()})).fleet
        self.nova.cloud = dataclasses.replace(self.nova.cloud, fleet=fleet)
        rig.tracker.sync()
        return target, rig.finish()

    def migrations(self):
        return [
            body["os-migrateLive"]["host"]
            for _, _, body in self.nova.calls
            if "os-migrateLive" in body
        ]

    def test_a_drain_is_planned_again_around_the_host(self):
        target, run = self.drain_after_the_target_loses_its_trait(
            "h1", "h2", "h3"
        )

        self.assert_ends("completed", run)
        self.assertEqual(list({"h2", "h3"} - {target}), self.migrations())
        self.assertIn(
            f"{target} lacks CUSTOM_X", [e.detail for e in self.rig.steps()]
        )

    def test_with_no_other_host_the_server_stays(self):
        _, run = self.drain_after_the_target_loses_its_trait("h1", "h2")

        self.assertEqual(
            ([], {"s0": "h1"}), (self.migrations(), self.places())
        )
        self.assertRegex(run["remaining"][0], "^s0 cannot move")
