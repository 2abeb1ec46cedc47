"""What the engine does while its cluster model is too old."""

import time

from bayplan.model.errors import Stale
from tests.unit.service.deployments import test_applying
from tests.unit.service.heat.test_stacks import SERVICE, SIZE, server, template
from tests.unit.service.maintenance import story
from tests.unit.service.story import ADMIN, ALPHA, manifest


def age(tracker, seconds):
    """Move the tracker's clock on, until its next sync."""
    clock = tracker._clock = lambda: time.time() + seconds
    tracker._freshness._clock = clock


class CallsTest(test_applying.ApplyingCase):
    def setUp(self):
        super().setUp()
        self.start_acting()
        self.ended(self.apply())
        self.held = self.reserve(manifest("held"), key="first")
        self.proposal = self.client.drain(ADMIN, ["node0"], key="proposal")
        age(self.engine.tracker, 901)

    def test_nothing_is_decided_until_a_sync_has_worked(self):
        client, stack = self.client, template(a=server())
        calls = [
            lambda: client.plan(ADMIN, manifest("new")),
            lambda: client.capacity(ADMIN, flavor="large"),
            lambda: self.reserve(manifest("new")),
            lambda: self.apply("second", ADMIN, name="newer", count=1),
            lambda: client.apply_plan(ADMIN, self.proposal["id"], key="go"),
            lambda: client.drain(ADMIN, ["node0"]),
            lambda: client.repair(ADMIN),
            lambda: client.rebalance(ADMIN),
            lambda: client.audit(ADMIN),
            lambda: client.plan_stack(ADMIN, stack),
            lambda: client.reserve_stack(
                SERVICE, stack, stack_id="i", name="s", key="s", project="p"
            ),
            lambda: client.filter_hosts(
                SERVICE, server="s", project="p", size=SIZE, hosts=["node0"]
            ),
        ]
        before = self.history()

        for call in calls:
            error = self.assertRaises(Stale, call)
            self.assertIn("900 s is the limit", str(error))
        error = self.assertRaises(Stale, client.plan, ALPHA, manifest())
        self.assertIn("too old to decide on", str(error))
        self.assertEqual(before, self.history())

        self.engine.tracker.sync()
        self.assertTrue(self.reserve(manifest("new"))["hold"])

    def test_reads_say_so_and_room_can_be_given_back(self):
        client = self.client

        def told():
            docs = [
                client.get_status(ALPHA),
                client.get_host(ADMIN, "node0"),
                next(client.list_hosts(ADMIN)),
                client.get_deployment(ALPHA, "shop"),
                next(client.list_deployments(ALPHA)),
                client._call(ADMIN, "get_snapshot"),
            ]
            return {doc.get("stale", False) for doc in docs}, docs[0]["ready"]

        self.assertEqual(({True}, False), told())
        self.assertEqual(
            self.held, self.reserve(manifest("held"), key="first")
        )
        ended = client.release(ALPHA, self.held["hold"]["id"], key="end")
        self.assertEqual("released", ended["state"])

        self.engine.tracker.sync()
        self.assertEqual(({False}, True), told())


class AutomationTest(story.DayTwoCase):
    def test_it_waits_for_a_fresh_model_and_loses_no_try(self):
        rig = self.start(
            manifest(flavor="c2", image="one"), None, {"drain": "act"}
        )
        (host,) = self.places().values()
        self.nova.set_service(host, disabled=True)
        rig.tracker.trust_for(900)
        rig.tracker.sync()
        rig.rule_monitor.check()
        age(rig.tracker, 901)

        rig.automation_manager.check()
        self.assertEqual([], self.heard("plan"))

        rig.settle()
        self.assertNotIn(host, self.places().values())
