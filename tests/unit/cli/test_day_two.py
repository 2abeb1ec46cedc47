"""The commands of day two, against a running engine."""

import json

from bayplan.model import errors
from tests.unit.cli.test_run_actions import CommandCase
from tests.unit.service.story import ADMIN, ALPHA, eventually, manifest


class DayTwoTest(CommandCase):
    def hosts(self):
        return sorted(m.host for m in self.nova.machines.values())

    def big(self, name, count=1):
        doc = manifest(name, count, image="one")
        return self.file(f"{name}.json", json.dumps(doc))

    def test_a_drain_only_plans_until_it_is_applied(self):
        self.bayplan("apply", self.shop())
        before = self.hosts()

        self.assertIn(
            "migrate", self.bayplan("drain", "--level", "rack", "cabinet0")
        )
        self.assertEqual(before, self.hosts())
        said = self.bayplan("drain", "--level", "rack", "cabinet0", "--apply")

        self.assertRegex(said, "(?s)done +disable node0.*drain: completed")
        self.assertLessEqual(set(self.hosts()), {"node2", "node3"})
        drain, _ = json.loads(self.bayplan("plan", "list", "-f", "json"))
        self.assertIn("2 moves", self.bayplan("plan", "show", drain["id"]))
        self.assertIn(
            "not undone", self.bayplan("rollback", drain["id"], status=2)
        )
        self.assertNotIn("drain", self.bayplan("deployment", "list"))

    def test_one_that_leaves_a_server_behind_exits_1(self):
        self.bayplan("apply", self.big("all", 7))

        said = self.bayplan("drain", "node0", "--apply", status=1)

        self.assertRegex(said, r"Left: all/db-\d cannot move")

    def test_so_it_does_if_nobody_waits_for_it(self):
        self.bayplan("apply", self.big("all", 7))

        said = self.bayplan("drain", "node0", "--apply", "--no-wait", status=1)

        self.assertIn("drain: partial", said)

    def test_a_stored_plan_is_carried_out_later_and_a_repeat_is_harmless(self):
        self.bayplan("apply", self.shop())
        asked = {"aim": "even-load", "key": "later"}
        stored = self.client.rebalance(ADMIN, **asked)

        for _ in range(2):
            self.bayplan("plan", "apply", stored["id"], "--key", "now")

        self.assertEqual(2, len(set(self.hosts())))
        self.assertEqual(
            stored["id"], self.client.rebalance(ADMIN, **asked)["id"]
        )
        self.assertIn(
            "already", self.bayplan("plan", "apply", stored["id"], status=2)
        )

    def test_room_is_counted_as_capacity_counts_it(self):
        self.bayplan("apply", self.shop())
        asked = "--flavor", "large", "--project", "alpha", "-f", "json"
        count = json.loads(self.bayplan("capacity", *asked))["at_least"]

        plan = json.loads(self.bayplan("rebalance", "--aim", "room", *asked))

        room = {"flavor": "large", "before": count, "after": count}
        self.assertEqual(("unchanged", room), (plan["outcome"], plan["room"]))
        stored = self.client.rebalance(
            ADMIN, aim="room", flavor="large", project="alpha", key="k"
        )
        self.assertIn(
            "There is room", self.bayplan("plan", "show", stored["id"])
        )
        said = self.bayplan("rebalance", "--aim", "room", status=2)
        self.assertIn("needs a flavor", said)

    def test_a_request_is_followed_from_its_wait_to_its_end(self):
        self.bayplan("apply", self.big("all", 8))
        wait = "--wait-for-room", "60"
        self.bayplan("apply", self.shop(), *wait, "--timeout=0.1", status=3)
        waiter = next(self.client.list_plans(ADMIN, deployment="shop"))["id"]
        self.assertIn(
            "waiting",
            self.bayplan(
                "reserve", self.big("next"), *wait, "--no-wait", status=3
            ),
        )

        self.bayplan("apply", self.big("all", 5))

        eventually(lambda: list(self.client.list_holds(ADMIN)))
        self.assertIn("shop: completed", self.bayplan("wait", waiter))

    def test_pages_are_drawn_over_the_engine_s_cloud(self):
        self.bayplan("apply", self.big("few"))

        for words in (
            ["plan", self.shop()],
            ["drain", "node0"],
            ["repair"],
            ["audit"],
        ):
            self.assertIn("cabinet1", self.bayplan(*words, "-f", "html"))

    def test_none_of_it_is_for_tenants(self):
        ask = self.client
        for refused in (
            lambda: ask.drain(ALPHA, ["node0"]),
            lambda: ask.repair(ALPHA),
            lambda: ask.rebalance(ALPHA),
            lambda: ask.audit(ALPHA),
            lambda: ask.apply_plan(ALPHA, "any", key="k"),
            lambda: ask.plan(ALPHA, manifest(), make_room=True),
            lambda: ask.apply(ALPHA, manifest(), key="k", make_room=True),
        ):
            self.assertRaises(errors.Forbidden, refused)
        drain = ask.drain(ADMIN, ["node0"], apply=True, key="k")
        self.assertRaises(errors.NotFound, ask.get_plan, ALPHA, drain["id"])
        self.assertRaises(errors.NotFound, ask.get_run, ALPHA, drain["id"])
        self.assertEqual([], list(ask.list_events(ALPHA)))
