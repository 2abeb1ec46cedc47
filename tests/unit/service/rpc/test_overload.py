"""Calls that come too fast, too many at once, or too large."""

import threading
from concurrent import futures
from unittest import mock

import oslo_messaging

from bayplan.model.errors import Busy, InvalidInput, TooLarge, Unavailable
from tests.unit.service.heat import test_stacks
from tests.unit.service.heat.test_stacks import server, template
from tests.unit.service.story import ADMIN, ALPHA, BETA, eventually, manifest


class OverloadTest(test_stacks.StackCase):
    def start_with(self, **limits):
        self.start(limits=limits)
        self.observed = []
        for endpoint in self.engine.endpoints:
            endpoint.observe = lambda *o: self.observed.append(o[:2])

    def jam(self, project):
        """Keep a project's decisions waiting, until the event is set."""
        quota, self.jammed = self.engine.tracker.quota, []
        self.threads = self.enterContext(futures.ThreadPoolExecutor(8))
        self.addCleanup((host_filter := threading.Event()).set)

        def slowly(asked):
            if asked == project:
                self.jammed.append(asked)
                host_filter.wait()
            return quota(asked)

        self.patch(self.engine.tracker, "quota", slowly)
        return host_filter

    def plan_later(self):
        return self.threads.submit(self.client.plan, ALPHA, manifest())

    def test_a_flood_shuts_out_nobody_else_and_no_room_is_kept_by_it(self):
        self.start_with(project_calls=2, project_queued_calls=1, queue_time=99)
        hold = self.reserve(context=ALPHA)["hold"]
        host_filter = self.jam("alpha")
        flood = []
        for running, queued in (1, 0), (2, 0), (2, 1):
            flood.append(self.plan_later())
            eventually(
                lambda wanted=(running, queued): (
                    (len(self.jammed), self.engine.admission.queued) == wanted
                )
            )

        error = self.assertRaises(
            Busy, self.reserve, manifest("b"), ALPHA, "k"
        )
        self.assertIn("too many of the project's calls", str(error))
        self.assertIsInstance(error, Unavailable)
        self.assertIn(("reserve", "Busy"), self.observed)
        self.assertRaises(Busy, self.begin, template(a=server()))

        self.assertTrue(self.reserve(context=BETA)["hold"])
        self.assertTrue(self.reserve(project="gamma")["hold"])
        self.assertTrue(
            self.begin(template(a=server()), project="beta")["hold"]
        )
        self.assertTrue(self.ask())
        self.assertTrue(self.client.get_hold(ALPHA, hold["id"]))
        ended = self.client.release(ALPHA, hold["id"], key="end")
        self.assertEqual("released", ended["state"])

        host_filter.set()
        self.assertEqual({"planned"}, {f.result()["outcome"] for f in flood})
        self.assertTrue(self.reserve(manifest("other"), ALPHA, "k")["hold"])

    def test_a_call_that_waits_too_long_is_told_so_and_never_runs(self):
        self.start_with(project_calls=1, queue_time=0.1)
        host_filter = self.jam("alpha")
        first = self.plan_later()
        eventually(lambda: self.jammed)

        error = self.assertRaises(Busy, self.reserve, context=ALPHA)

        self.assertIn("waited too long", str(error))
        host_filter.set()
        first.result()
        self.assertEqual([], self.history())

    def test_a_project_has_a_rate_and_an_operator_has_none(self):
        self.start_with(project_rate=0.001, project_burst=2)
        for context in ALPHA, ALPHA, BETA, ADMIN, ADMIN, ADMIN:
            self.client.plan(context, manifest())

        error = self.assertRaises(Busy, self.client.plan, ALPHA, manifest())

        self.assertIn("faster than 0.001 a second", str(error))
        self.assertEqual([], list(self.client.list_holds(ALPHA)))
        self.assertEqual(1, self.log.output.count("Turning plan away"))

    def test_a_call_that_is_too_large_is_not_read(self):
        self.start_with(max_call_size=5000)

        error = self.assertRaises(
            TooLarge, self.client.plan, ADMIN, {"junk": "x" * 5000}
        )

        self.assertIn("5,000 is the limit", str(error))
        self.assertIsInstance(error, InvalidInput)
        self.assertEqual([("plan", "TooLarge")], self.observed)

    def test_nothing_is_reserved_while_events_pile_up_unsent(self):
        self.start_with(unsent_events=2)
        broker = threading.Event()
        self.addCleanup(broker.set)
        self.patch(self.engine.outbox, "_publish", lambda event: broker.wait())
        first = self.reserve(key="k")

        self.assertRaises(Busy, self.reserve, manifest("other"))
        self.assertEqual(first, self.reserve(key="k"))
        self.client.release(ALPHA, first["hold"]["id"], key="end")

        broker.set()
        eventually(lambda: not self.engine.unsent_events)
        self.assertTrue(self.reserve(manifest("other"))["hold"])

    def test_the_brokers_own_limit_on_size_is_no_outage(self):
        self.start()
        said = "PRECONDITION_FAILED - message size 9 is larger than max size 8"
        failure = oslo_messaging.MessageDeliveryFailure(said)
        self.patch(self.client, "_call_within", mock.Mock(side_effect=failure))

        self.assertRaises(TooLarge, self.client.plan, ALPHA, manifest())
