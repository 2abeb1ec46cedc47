import itertools
import json
import os
import re

from bayplan.service.notifications import events
from tests.support import paths
from tests.unit.service import story
from tests.unit.service.deployments.test_applying import ApplyingCase
from tests.unit.service.story import ADMIN, hosts_of, manifest

SAMPLES = paths.ROOT / "doc" / "source" / "reference" / "samples"
# Their payloads are shaped like those of another sample.
ALIKE = ("plan.started", "plan.failed", "plan.rolling_back", "step.started")
UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class EventTest(ApplyingCase):
    def test_a_listener_gets_what_is_stored(self):
        self.start()
        self.reserve(context=story.ALPHA | {"request_id": "req-cause"})
        heard = [self.embedded.next_event(60) for _ in range(2)]
        self.assertEqual(list(self.client.list_events(ADMIN)), heard)
        causes = {e["payload"][events.DATA]["request_id"] for e in heard}
        self.assertEqual({"req-cause"}, causes)

    def test_an_unconfirmed_event_is_sent_again_before_the_next(self):
        self.start()
        transport, attempts = type(self.embedded.transport).__base__, []
        real = transport._send_notification

        def send(self, target, context, message, *more, **named):
            attempts.append(message["message_id"])
            if len(attempts) == 1:
                raise OSError("no confirmation")
            real(self, target, context, message, *more, **named)

        self.patch(transport, "_send_notification", send)
        self.reserve()
        first, second = (self.embedded.next_event(60) for _ in range(2))
        ids = [first["message_id"]] * 2 + [second["message_id"]]
        self.assertEqual(ids, attempts)

    def test_a_restart_repeats_nothing_and_leaves_no_gap(self):
        self.start()
        self.reserve()
        self.start()
        self.reserve(manifest("next"))
        self.assertEqual(3, self.heard()[1]["sequence"])

    def test_a_huge_plan_is_left_out_and_can_be_fetched(self):
        self.patch(events, "MAX_DOCUMENT_BYTES", 100)
        self.start()
        decision = self.reserve()
        _, data = self.heard()
        self.assertIsNone(data["plan"])
        self.assertEqual(
            decision, self.client.get_plan(ADMIN, data["plan_id"])
        )

    def test_user_data_is_neither_stored_logged_nor_sent(self):
        self.start()
        decision = self.reserve(manifest(user_data="hunter2"))
        stored = self.engine.store.hold(decision["hold"]["id"])
        seen = decision, stored, self.heard(), self.heard(), self.log.output
        self.assertNotIn("hunter2", repr(seen))

    def test_the_samples_in_the_docs_are_true(self):
        """Run with BAYPLAN_WRITE_SAMPLES=1 to write them anew."""
        self.start_acting()
        self.client.release(ADMIN, self.reserve()["hold"]["id"], key="back")
        self.reserve(ttl=60)
        self.wait(60)
        self.boot(*hosts_of(self.reserve()), "shop/db-0")
        web = {"name": "web", "count": 1}
        self.ended(self.apply("first", **web))
        self.ended(self.apply("second", **web, image="bad"))
        ids, counter = {}, itertools.count(1)

        def steady(match):
            if match[0] not in ids:
                ids[match[0]] = f"00000000-0000-4000-8000-{next(counter):012}"
            return ids[match[0]]

        samples = {}
        for event in self.client.list_events(ADMIN):
            event["publisher_id"] = "bayplan-engine:controller"
            event["timestamp"] = "2026-01-31 12:00:00.000000"
            text = json.dumps(event | {"priority": "INFO"}, indent=2) + "\n"
            text = UUID.sub(steady, text).replace(self.region, "RegionOne")
            if event["event_type"].removeprefix("bayplan.") not in ALIKE:
                samples.setdefault(f"{event['event_type']}.json", text)
        if os.environ.get("BAYPLAN_WRITE_SAMPLES"):
            for name, text in samples.items():
                (SAMPLES / name).write_text(text)
        kept = {p.name: p.read_text() for p in SAMPLES.glob("bayplan.*.json")}
        self.assertEqual(samples, kept)
