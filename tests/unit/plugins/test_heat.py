"""What Heat does when the engine turns it away, and how it catches up."""

import types
from unittest import mock

from bayplan.model.errors import Busy
from tests.unit.plugins.story import PluginCase
from tests.unit.service.heat.test_stacks import rule, server, template
from tests.unit.service.story import ADMIN

PLAIN = template(a=server())
RULED = template(a=server(), b=server(), r=rule("anti-affinity", "a", "b"))
UNREADABLE = template(a=server(flavor={"get_param": "missing"}))


def a_stack(bundle, state="CREATE_COMPLETE", project="alpha", traversal="t1"):
    action, _, status = state.partition("_")
    env = mock.Mock(**{"user_env_as_dict.return_value": {}})
    return types.SimpleNamespace(
        id=f"id-{project}",
        name="shop",
        tenant_id=project,
        action=action,
        status=status,
        current_traversal=traversal,
        t=types.SimpleNamespace(t=bundle["template"], files={}, env=env),
        timeout_secs=lambda: 60,
    )


class HeatCase(PluginCase):
    def setUp(self):
        super().setUp()
        self.start()
        self.operations = self.load(
            "heat.operations",
            "heat",
            "heat.common",
            "heat.engine",
            "heat.objects",
        )
        self.reports = self.operations.reports
        self.missed = set()
        self.patch(self.reports, "MISSED", self.missed)
        self.census = mock.Mock(ids={}, failed=[], unhealthy=[], removed={})
        self.patch(
            self.reports.stacks, "ResourceList", lambda stack: self.census
        )

    def create(self, stack):
        """Return why the stack may not be made, if it may not."""
        given = {"action": "CREATE", "template": stack.t, "new_stack": None}
        return self.operations._refusal(stack, given)

    def holds(self):
        return [h["project"] for h in self.client.list_holds(ADMIN)]


class TurnedAwayTest(HeatCase):
    def test_one_projects_flood_costs_no_other_its_plan(self):
        self.exhaust("alpha")

        self.assertIn("the engine is busy", self.create(a_stack(RULED)))

        self.assertIsNone(self.create(a_stack(RULED, project="beta")))
        self.assertEqual(["beta"], self.holds())

    def test_a_stack_with_no_rules_goes_on_and_is_told_of_later(self):
        self.exhaust("alpha")

        self.assertIsNone(self.create(a_stack(PLAIN)))

        self.assertEqual(({"id-alpha"}, []), (self.missed, self.holds()))

    def test_a_project_that_holds_too_much_is_told_so(self):
        self.embedded.conf.set_override("project_holds", 1, "limits")
        self.reserve()

        self.assertIn("has 1 holds", self.create(a_stack(RULED)))


class SupersededTest(HeatCase):
    def test_only_the_latest_operations_end_gives_room_back(self):
        self.create(a_stack(RULED, traversal="first"))

        self.reports.ended(a_stack(RULED, "CREATE_FAILED", traversal="first"))
        self.assertEqual(["alpha"], self.holds())

        self.reports.ended(a_stack(RULED, "CREATE_FAILED", traversal="next"))
        self.assertEqual([], self.holds())


class CatchingUpTest(HeatCase):
    def catch_up(self, *states):
        """Heat's database has each state in turn, and then the last."""
        loads = [*states, states[-1]]
        with mock.patch.object(self.reports, "_load", side_effect=loads):
            return self.reports._catch_up("id-alpha")

    def record(self):
        return self.engine.region.snapshot().stacks.by_id("id-alpha")

    def test_a_stack_that_was_built_unplanned_is_put_on_record(self):
        self.census.ids = {"a": self.boot("node0"), "b": self.boot("node1")}

        self.assertTrue(self.catch_up(a_stack(RULED)))

        self.assertEqual(self.census.ids, self.record().current)
        self.assertEqual([], self.holds())

    def test_one_that_is_changing_is_left_for_later(self):
        self.assertFalse(self.catch_up(a_stack(RULED, "UPDATE_IN_PROGRESS")))
        self.assertIsNone(self.record())

    def test_so_is_one_that_began_to_change_meanwhile(self):
        later = a_stack(PLAIN, "UPDATE_IN_PROGRESS", traversal="t2")

        self.assertFalse(self.catch_up(a_stack(PLAIN), later))

    def test_a_failure_that_was_missed_gives_its_room_back(self):
        self.create(a_stack(RULED))
        self.assertEqual(["alpha"], self.holds())

        failed = a_stack(RULED, "CREATE_FAILED", traversal="t2")
        self.assertTrue(self.catch_up(failed))

        self.assertEqual([], self.holds())

    def test_a_deletion_that_was_missed_ends_the_record(self):
        self.create(a_stack(RULED))

        self.catch_up(a_stack(RULED, "DELETE_COMPLETE", traversal="t2"))

        self.assertIsNone(self.record())

    def test_rules_that_a_stack_has_dropped_do_not_outlive_it(self):
        self.create(a_stack(RULED))

        self.catch_up(a_stack(UNREADABLE, "UPDATE_COMPLETE"))

        self.assertIsNone(self.record())

    def test_a_busy_engine_keeps_the_record_that_it_has(self):
        self.create(a_stack(RULED))
        self.exhaust("alpha")

        self.assertRaises(Busy, self.catch_up, a_stack(PLAIN))

        self.assertTrue(self.record().templates.wanted.rules)
