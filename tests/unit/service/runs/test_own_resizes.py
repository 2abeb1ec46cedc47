"""Only a resize or cold migration that is on record is ended by a plan."""

from tests.support.fake_nova import USER
from tests.unit import builders as b
from tests.unit.service.runs.test_runs import APART, RunCase, app


class OwnResizesTest(RunCase):
    def migrate_by_hand(self, name="w-0", **details):
        """With Bayplan's own user, so that only the record tells."""
        (self.machine,) = self.nova.of(f"app/{name}")
        if self.machine.before:
            self.machine.before, self.machine.state = None, "active"
        self.nova.move_by_hand(self.machine, USER, **details)
        self.rig.tracker.sync()

    def assert_is_left(self):
        self.assertEqual("resized", self.machine.state)

    def resize_partly(self):
        rig = self.start(app(1))
        rig.begin(app(1, flavor="c4"))
        rig.finish(until=lambda: "check w-0" in rig.done())

    def cancel(self):
        self.rig.run_actions.cancel(self.rig.keyed_call(), self.rig.id)
        self.rig.finish()

    def test_an_apply_and_a_scale_leave_a_migration_by_hand(self):
        for state in "started", "stopped":
            rig = self.start(app(1, state=state))
            self.migrate_by_hand()

            plan = rig.begin(app(1, state=state))
            run = rig.apply(app(2, state=state), scope="w")

            self.assertEqual("unchanged", plan["outcome"])
            self.assert_ends("completed", run)
            self.assert_is_left()

    def test_a_rule_is_fixed_by_moving_another(self):
        for name, other in ("w-0", "w-1"), ("w-1", "w-0"):
            rig = self.start(app(2, APART))
            self.migrate_by_hand(
                name, host=self.nova.of(f"app/{other}")[0].host
            )

            self.assert_ends("completed", rig.apply(app(2, APART)))

            self.assert_is_left()

    def test_an_adoption_waits_for_it(self):
        rig = self.start(servers=[b.server("pet", "h2", "c2")])
        self.nova.move_by_hand(self.nova.machines["pet"])
        rig.tracker.sync()

        plan = rig.begin(app(1, servers={0: {"adopt": "pet"}}))

        self.assertIn("confirm or revert", plan["undecided"]["message"])

    def test_a_server_that_the_request_replaces_goes_all_the_same(self):
        rig = self.start(app(1))
        self.migrate_by_hand()

        self.assert_ends("completed", rig.apply(app(1, user_data="2")))

        self.assertNotIn(self.machine.id, self.nova.machines)

    def test_one_that_a_cancelled_plan_began_is_confirmed_by_the_next(self):
        self.resize_partly()
        self.cancel()
        self.rig.restart()

        self.assert_ends("completed", self.rig.apply(app(1, flavor="c4")))

        self.assertEqual([("w-0", "active")], self.states())

    def test_but_not_one_that_has_taken_its_place(self):
        self.resize_partly()
        self.cancel()
        self.migrate_by_hand()

        self.rig.apply(app(1, flavor="c4"))

        self.assert_is_left()

    def test_nor_does_the_plan_that_is_under_way_confirm_that(self):
        self.resize_partly()
        self.migrate_by_hand()

        self.assert_ends("completed", self.rig.finish())

        self.assert_is_left()

    def test_nor_does_a_rollback_revert_it(self):
        self.resize_partly()
        self.migrate_by_hand()

        run = self.rig.roll_back()

        self.assert_ends("failed", run)
        self.assertIn("somebody else", run["not_undone"][0])
        self.assert_is_left()

    def test_nor_one_that_follows_a_live_migration(self):
        rig = self.start(app(2, b.rule("affinity", "w")))
        rig.begin(app(2, APART))
        rig.finish(until=rig.done)
        self.migrate_by_hand(rig.done()[0].split()[1])

        self.assert_ends("failed", rig.roll_back())

        self.assert_is_left()
