"""An engine whose old plans and events have been purged."""

import datetime

from bayplan.model.errors import NotFound
from bayplan.service.state import db_purge
from tests.unit.service.deployments import test_applying
from tests.unit.service.story import ADMIN, ALPHA, eventually, manifest


class HistoryTest(test_applying.ApplyingCase):
    def purge(self, days):
        """As the engine would, this many days from now."""
        eventually(
            lambda: (
                self.engine.store.last_sent()
                == self.engine.region.snapshot().sequence
            )
        )
        then = datetime.datetime.now(datetime.UTC) + datetime.timedelta(days)
        conf, store = self.embedded.conf, self.engine.store
        db_purge.purge(conf, store, lambda: then, lambda seconds: False)

    def test_a_month_later_a_reservation_and_its_key_are_forgotten(self):
        self.start()
        old = self.reserve(key="k")
        self.client.release(ALPHA, old["hold"]["id"], key="end")
        self.purge(29)
        self.assertEqual(old, self.reserve(key="k"))

        self.purge(31)

        self.assertIn("Purged 2 receipts, 1 holds, 1 plans", self.log.output)
        self.assertRaises(NotFound, self.client.get_plan, ALPHA, old["id"])
        self.assertRaises(NotFound, self.hold, old)
        self.assertNotEqual(old["id"], self.reserve(key="k")["id"])

    def test_history_can_be_kept_for_ever(self):
        self.start(limits={"history_days": 0})
        self.reserve()

        self.purge(10_000)

        self.assertEqual(["plan.decided", "hold.created"], self.history())

    def test_a_listener_can_tell_that_events_are_gone(self):
        self.start()
        self.reserve()
        self.purge(31)
        self.start()
        self.reserve(manifest("later"))

        def after(number, **how):
            found = self.client.list_events(ADMIN, after=number, **how)
            return [event["sequence"] for event in found]

        self.assertEqual([3, 4], after(0))
        self.assertEqual([3, 4], after(2, complete=True))
        error = self.assertRaises(NotFound, after, 1, complete=True)
        self.assertIn("up to 2", str(error))

    def test_a_deployment_can_still_be_rolled_back(self):
        self.start_acting()
        first, *_, last = [
            self.ended(self.apply(f"k{count}", count=count))
            for count in (1, 2, 3)
        ]

        self.purge(31)

        self.assertRaises(NotFound, self.client.get_run, ALPHA, first["id"])
        self.ended(self.client.rollback(ALPHA, last["id"], key="back"))
        self.assertEqual(2, len(self.nova.machines))
