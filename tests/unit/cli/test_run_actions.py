"""The commands that follow and steer a plan, in this process for speed."""

import io
import json
import pathlib

import fixtures

from bayplan.cli import progress
from bayplan.client import Client
from bayplan.cmd import cli
from bayplan.model.errors import Unavailable
from tests.unit.service.deployments.test_applying import ApplyingCase
from tests.unit.service.story import ALPHA, eventually

SLOW = {"drain_timeout": 600}


class CommandCase(ApplyingCase):
    def setUp(self):
        super().setUp()
        self.start_acting()
        self.patch(progress, "_POLL", 0.02)
        self.useFixture(fixtures.EnvironmentVariable("OS_PROJECT_ID", "alpha"))
        self.config = self.file(
            "bayplan.conf",
            "[DEFAULT]\ntransport_url = kombu+memory:////\n"
            f"region = {self.region}\n",
        )

    def file(self, name, text):
        path = pathlib.Path(self.folder, name)
        path.write_text(text)
        return str(path)

    def shop(self, state="present", **web):
        web = {"flavor": "large", "image": "one", "min": 2, "max": 4} | web
        doc = {"name": "shop", "state": state, "groups": {"web": web}}
        return self.file("shop.json", json.dumps(doc))

    def bayplan(self, *words, status=0):
        """Return what it printed, on either stream."""
        said = io.StringIO()
        with (
            fixtures.MonkeyPatch("sys.stdin", io.StringIO()),
            fixtures.MonkeyPatch("sys.stdout", said),
            fixtures.MonkeyPatch("sys.stderr", said),
        ):
            found = cli.main(["--config-file", self.config, *words])
        self.assertEqual(status, found, said.getvalue())
        return said.getvalue()

    def until_notice(self):
        eventually(lambda: "step.drain" in self.history())


class SteeringTest(CommandCase):
    def test_a_scale_in_waits_for_its_drain_notice_to_be_answered(self):
        self.bayplan("apply", self.shop(update=SLOW))
        self.assertIn("max of 4", self.bayplan("scale", "shop", "web", "+5"))
        self.bayplan("scale", "shop", "web", "-1", "--no-wait")
        self.until_notice()

        waiting = self.bayplan("wait", "shop", "--timeout=0.1", status=3)
        self.assertIn("drain shop/web-3 (step 1)", waiting)
        self.assertIn("goes on", waiting)
        self.bayplan("acknowledge", "shop", "2", status=2)
        self.bayplan("acknowledge", "shop", "1")

        self.assertIn("shop: completed", self.bayplan("wait", "shop"))
        self.assertEqual(3, len(self.nova.machines))

    def test_a_cancelled_plan_is_rolled_back_and_cannot_be_cancelled(self):
        self.bayplan("apply", self.shop())
        slow = self.shop(image="two", update=SLOW)
        self.bayplan("apply", slow, "--timeout=0.1", status=3)

        self.assertIn("6 dropped", self.bayplan("cancel", "shop"))
        self.bayplan("wait", "shop", status=4)
        self.assertIn("shop: rolled back", self.bayplan("rollback", "shop"))
        self.assertIn(
            "already ended", self.bayplan("cancel", "shop", status=4)
        )

    def test_a_paused_plan_is_resumed_with_no_word_of_old_steps(self):
        self.bayplan("apply", self.shop())
        self.nova.bad_images.add("two")
        words = "apply", self.shop(image="two"), "--on-failure=pause"
        self.assertIn("'bayplan resume'", self.bayplan(*words, status=4))
        self.nova.bad_images.clear()

        resumed = self.bayplan("resume", "shop")

        self.assertIn("shop: completed", resumed)
        self.assertNotIn("failed", resumed)
        self.assertIn("not paused", self.bayplan("resume", "shop", status=2))

    def test_a_removal_is_still_found_by_the_deployment_s_name(self):
        self.bayplan("apply", self.shop())
        self.bayplan("apply", self.shop("absent"), "--no-wait")
        eventually(lambda: not list(self.client.list_deployments(ALPHA)))

        self.assertIn("shop: completed", self.bayplan("wait", "shop"))
        self.assertIn("as a new plan", self.bayplan("rollback", "shop"))
        self.assertEqual(2, len(self.nova.machines))

    def test_a_rollback_whose_answer_was_lost_is_repeated_as_advised(self):
        self.bayplan("apply", self.shop())
        self.bayplan("scale", "shop", "web", "3")
        rollback = Client.rollback

        def lost(*given, **named):
            rollback(*given, **named)
            raise Unavailable("no answer")

        with fixtures.MonkeyPatch("bayplan.client.Client.rollback", lost):
            advice = self.bayplan("rollback", "shop", status=4)
        *_, plan_id, _, option, key = advice.split()
        self.bayplan("rollback", plan_id, option, key)

        self.assertEqual(2, len(self.nova.machines))
