"""What Heat does when the engine turns it away, is moving, or previews."""

import itertools
import types
from unittest import mock

from bayplan.model.errors import Busy
from tests.unit.plugins.story import PluginCase
from tests.unit.service.heat.test_stacks import rule, server, template
from tests.unit.service.story import ADMIN

PLAIN = template(a=server())
RULED = template(a=server(), b=server(), r=rule("anti-affinity", "a", "b"))
MOVING = {"refusal": None, "undecided": None, "moving": True, "servers": ["a"]}


def a_stack(bundle, state="CREATE_COMPLETE", project="alpha", traversal="t1"):
    action, _, status = state.partition("_")
    env = mock.Mock(**{"user_env_as_dict.return_value": {}})
    return types.SimpleNamespace(
        id=f"id-{project}",
        name="shop",
        tenant_id=project,
        context=types.SimpleNamespace(roles=["member"]),
        action=action,
        status=status,
        current_traversal=traversal,
        t=types.SimpleNamespace(t=bundle["template"], files={}, env=env),
    )


class HeatCase(PluginCase):
    def setUp(self):
        super().setUp()
        self.start()
        self.calls = self.load(
            "heat.calls", "heat", "heat.engine", "heat.objects"
        )
        self.census = mock.Mock(ids={}, failed=[], unhealthy=[], removed={})
        self.patch(self.calls.stacks, "ResourceList", lambda _: self.census)

    def create(self, stack, check=False):
        """Return why the stack may not be made, if it may not."""
        operation = self.calls.Operation(stack, "CREATE", stack.t, 60)
        return operation.refusal(check)

    def holds(self):
        return [h["project"] for h in self.client.list_holds(ADMIN)]


class TurnedAwayTest(HeatCase):
    def test_one_projects_flood_costs_no_other_its_plan(self):
        self.exhaust("alpha")

        self.assertIn("the engine is busy", self.create(a_stack(RULED)))

        self.assertEqual("", self.create(a_stack(RULED, project="beta")))
        self.assertEqual(["beta"], self.holds())

    def test_a_stack_with_no_rules_goes_on_unplanned(self):
        self.exhaust("alpha")

        self.assertEqual("", self.create(a_stack(PLAIN)))

        self.assertEqual([], self.holds())

    def test_a_project_that_holds_too_much_is_told_so(self):
        self.embedded.conf.set_override("project_holds", 1, "limits")
        self.reserve()

        self.assertIn("has 1 holds", self.create(a_stack(RULED)))


class SupersededTest(HeatCase):
    def test_only_the_latest_operations_end_gives_room_back(self):
        self.create(a_stack(RULED, traversal="first"))

        self.calls.report_end(
            a_stack(RULED, "CREATE_FAILED", traversal="first")
        )
        self.assertEqual(["alpha"], self.holds())

        self.calls.report_end(
            a_stack(RULED, "CREATE_FAILED", traversal="next")
        )
        self.assertEqual([], self.holds())


class WaitTest(HeatCase):
    def seconds_waited(self, answers):
        """Update a stack whose timeout is 600 s, while a server moves."""
        self.now = 0

        def sleep(seconds):
            self.now += seconds

        clock = types.SimpleNamespace(monotonic=lambda: self.now, sleep=sleep)
        self.patch(self.calls, "time", clock)
        engine = mock.Mock(**{"get_stack_moves.side_effect": answers})
        engine.reserve_stack.return_value = MOVING
        self.patch(self.calls.LINK, "_connected", lambda: engine)
        stack = a_stack(PLAIN)
        operation = self.calls.Operation(stack, "UPDATE", stack.t, 600)
        self.assertEqual("", operation.refusal())

        operation.wait_for_moves()

        first, again = (c.kwargs for c in engine.reserve_stack.call_args_list)
        self.assertEqual(first["key"], again["replans"])
        return self.now

    def test_it_ends_with_the_move_whatever_goes_wrong_meanwhile(self):
        answers = [MOVING, Busy("later"), KeyError(), {"servers": []}]

        self.assertEqual(3, self.seconds_waited(answers))

    def test_a_long_move_leaves_the_update_half_of_its_timeout(self):
        self.assertEqual(300, self.seconds_waited(itertools.repeat(MOVING)))

    def test_a_silent_engine_gets_only_the_time_for_a_takeover(self):
        self.assertEqual(120, self.seconds_waited(Busy("later")))


class PreviewTest(HeatCase):
    def test_it_gives_the_real_verdict_and_leaves_nothing_behind(self):
        stack = a_stack(RULED)
        stack.id = None
        too_many = a_stack(template(**{n: server() for n in "abcdefghi"}))

        self.assertEqual("", self.create(stack, check=True))
        refusal = self.create(too_many, check=True)

        self.assertEqual(([], []), (self.holds(), self.history()))
        self.assertIn("The stack does not fit.", refusal)
        self.assertEqual(refusal, self.create(too_many))

    def test_it_meets_the_projects_limits_too(self):
        self.embedded.conf.set_override("project_holds", 1, "limits")
        self.reserve()

        self.assertIn("has 1 holds", self.create(a_stack(RULED), check=True))
