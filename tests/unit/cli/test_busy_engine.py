"""What a command says, and exits with, when the engine will not decide."""

from tests.unit.cli.test_run_actions import CommandCase
from tests.unit.service.planning.test_staleness import age


class TurnedAwayTest(CommandCase):
    def test_a_call_that_is_too_large_is_bad_input(self):
        self.embedded.conf.set_override("max_call_size", 4096, "limits")
        shop = self.shop(user_data="x" * 4096)

        self.assertIn("too large", self.bayplan("apply", shop, status=2))

    def test_a_busy_engine_is_a_failure_that_has_done_nothing(self):
        self.patch(self.engine.project_limits, "_unsent", lambda: 10**6)

        said = self.bayplan("apply", self.shop(), status=4)

        self.assertIn("the engine is busy", said)
        self.assertNotIn("may yet take effect", said)

    def test_a_stale_model_is_shown_with_a_warning_and_not_planned_on(self):
        age(self.engine.tracker, 901)

        self.assertRegex(self.bayplan("host", "list"), "(?s)is stale.*node0")
        said = self.bayplan("plan", self.shop(), status=4)
        self.assertIn("last read in full", said)
