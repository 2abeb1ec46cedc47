"""Canaries go in, with every logger at its loudest, and none comes out."""

import base64
import json
import re
import signal
import urllib.parse
import uuid

import fixtures
import testtools
from cryptography.fernet import Fernet

from bayplan.model.errors import BayplanError
from tests.functional.engine_process import Bus, EngineProcess
from tests.support import fake_cloud, services
from tests.unit.formats.heat import stacks
from tests.unit.service.story import eventually

TOKEN, HIDDEN, SCRIPT = (f"canary-{word}" for word in ("tok", "hid", "script"))
ENCODED = base64.b64encode(SCRIPT.encode()).decode()
KEY = Fernet.generate_key().decode()
CALLER = {
    "roles": ["admin"],
    "project_id": "alpha",
    "auth_token": TOKEN,
    "service_token": TOKEN,
}
SHOP = {
    "name": "shop",
    "groups": {"db": {"flavor": "tiny", "image": "one", "user_data": SCRIPT}},
}
STACK = {
    "template": stacks.hot(
        parameters={"key": {"type": "string", "hidden": True}},
        db=stacks.server("tiny", user_data={"get_param": "key"}),
    ),
    "parameters": {"key": HIDDEN},
}
# What Nova's errors and faults may make of a request.
ECHOES = (
    (400, f"Invalid input for field user_data. Value: {ENCODED}. Too long"),
    (400, f"{{'user_data': '{ENCODED}'}} is not valid under any schema"),
    (500, f"Unexpected API Error: [parameters: ('{ENCODED}',)]"),
)


class CanaryTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.useFixture(fixtures.FakeLogger())
        self.rabbit = self.useFixture(services.RabbitMQ())
        database = self.useFixture(services.MariaDB())
        self.cloud = self.useFixture(fake_cloud.FakeCloud())
        self.cloud.furnish()
        self.engine = self.useFixture(
            EngineProcess(
                DEFAULT={
                    "transport_url": self.rabbit.transport_url,
                    "debug": True,
                    "default_log_levels": "",
                },
                database={"connection": database.url, "connection_debug": 100},
                nova=self.cloud.credentials(),
                security={"encryption_keys": KEY},
                executor={"retry_time": 0},
            )
        )
        self.bus = self.useFixture(Bus(self.rabbit.transport_url))
        self.client, self.said = self.bus.client(), []

    def call(self, method, **arguments):
        try:
            answer = self.client._call(CALLER, method, **arguments)
        except BayplanError as error:
            answer = {"error": str(error)}
        self.said.append(json.dumps(answer))
        return answer

    def apply(self):
        plan = self.call("apply", manifest=SHOP, key=str(uuid.uuid4()))
        self.assertIn("id", plan)
        eventually(lambda: self.call("get_run", plan_id=plan["id"])["ended"])
        self.call("get_plan", plan_id=plan["id"])
        return self.call("get_run", plan_id=plan["id"])

    def command(self, program, *words):
        done = self.engine.run(program, *words)
        self.said += [done.stdout, done.stderr]
        return done.stdout

    def test_none_is_logged_answered_announced_or_reported(self):
        self.engine.start()
        self.successes()
        self.failures()
        self.assertIn("node", self.command("bayplan", "snapshot", "--debug"))
        self.assertIn("<html", self.command("bayplan", "snapshot", "-fhtml"))
        self.assertIn(
            "Success", self.command("bayplan-status", "upgrade", "check")
        )
        self.assertNotEqual([], self.call("list_events")["items"])
        self.engine.process.send_signal(signal.SIGUSR2)
        self.engine.wait_for("Options of RegionOne")
        self.assertEqual(0, self.engine.terminate())
        # It reads all that is on record.
        self.engine.start()

        log = self.engine.log.read_text()
        for logger in (
            "oslo_messaging",
            "keystoneauth",
            "sqlalchemy",
            "urllib3",
        ):
            self.assertRegex(log, f"(DEBUG|INFO) {logger}")
        self.assertRegex(log, r"password += \*\*\*")
        self.assert_clean(*log.splitlines(), *self.said)

    def successes(self):
        held = self.call("reserve", manifest=SHOP, key="hold")
        self.call("release", hold_id=held["hold"]["id"], key="release")
        self.assertIn("servers", self.call("plan_stack", stack=STACK))
        stack = {"stack": STACK, "stack_id": "s", "name": "s", "key": "s"}
        self.assertIn("servers", self.call("reserve_stack", **stack))
        self.call("end_stack", stack_id="s", key="s")

    def failures(self):
        for status, message in ECHOES:
            echo = status, {"error": {"message": message}}
            self.cloud.faults["^/compute/servers "] = echo
            self.cloud.tokens.clear()
            self.assertIn(str(status), self.apply()["failure"]["message"])
        # Not as Nova would have it, so that the engine logs a traceback.
        self.cloud.faults["^/compute/servers "] = 202, {"echo": ENCODED}
        self.assertIn("in the engine", self.apply()["failure"]["message"])
        self.assertIn("error", self.call("plan", manifest=SHOP, wrong=SCRIPT))
        self.assertIn("error", self.call("no_such_method", manifest=SHOP))

    def assert_clean(self, *texts):
        canaries = [
            urllib.parse.urlsplit(self.rabbit.amqp_url).password,
            fake_cloud.PASSWORD,
            fake_cloud.USER_DATA,
            fake_cloud.TOKEN_PREFIX,
            KEY,
            TOKEN,
            HIDDEN,
            SCRIPT,
            ENCODED,
        ]
        leaks = [
            text
            for text in texts
            if any(canary in text for canary in canaries)
            # The start of a compressed document, as Python would print it.
            or re.search(r"b['\"]x\\x01", text)
        ]
        self.assertEqual([], [leak[:300] for leak in leaks[:400]])
