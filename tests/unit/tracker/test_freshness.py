"""How old the cluster model is, and when it is too old."""

from unittest import mock

from bayplan.model.errors import Stale, Unavailable
from bayplan.tracker import backlog
from tests.unit.tracker.fakes import ONE_SMALL, TrackerTest


class FreshnessTest(TrackerTest):
    def setUp(self):
        super().setUp()
        self.tracker.trust_for(900)

    def status(self, *names):
        return tuple(map(self.tracker.status().get, names))

    def test_failed_syncs_make_it_stale_and_one_that_works_fixes_that(self):
        self.cloud.failing = {"servers"}
        self.now += 900
        self.assertRaises(Unavailable, self.tracker.sync)
        self.tracker.require_fresh()

        self.now += 1
        self.assertEqual((901, True), self.status("age", "stale"))
        with self.assertRaisesRegex(Stale, "901 s ago.*900 s.*no servers"):
            self.tracker.require_fresh()

        self.cloud.failing = set()
        self.tracker.sync()
        self.assertEqual((0, False), self.status("age", "stale"))

    def test_neither_notifications_nor_their_reads_vouch_for_the_rest(self):
        self.now += 901
        self.cloud.boot("a", "h1")
        self.tell("create.end", "a", "h1")
        self.tracker.refresh()
        self.tracker.check_services()

        self.assertTrue(self.tracker.stale)

    def test_a_slow_sync_is_as_old_as_its_start(self):
        self.cloud.meanwhile["nodes"] = lambda: setattr(
            self, "now", self.now + 100
        )
        self.tracker.sync()

        self.assertEqual((100,), self.status("age"))

    def test_a_sync_counts_only_once_the_reads_that_it_left_are_made(self):
        self.cloud.boot("a", "h1")
        self.cloud.failing = {"allocations"}
        self.now += 901
        with self.assertLogs("bayplan", "WARNING"):
            self.tracker.sync()
        with self.assertRaisesRegex(Stale, "no allocations"):
            self.tracker.require_fresh()

        self.cloud.failing = set()
        self.now += 5
        self.tracker.refresh()
        self.assertEqual((5, None), self.status("age", "read_error"))

    def test_one_host_that_cannot_be_read_does_not_stop_the_cloud(self):
        self.cloud.boot("a", "h1")
        self.cloud.failing = {("allocations", "h1")}
        self.now += 901
        with self.assertLogs("bayplan", "WARNING"):
            self.tracker.sync()

        self.assertEqual((False, ["h1"]), self.status("stale", "unread_hosts"))

    def test_a_snapshot_never_goes_stale(self):
        self.cloud.live = False
        self.now += 10**6

        self.assertFalse(self.tracker.stale)

    def test_while_no_notification_tells_of_changes_it_syncs_sooner(self):
        self.tell("create.end", "gone", "h2")
        self.now += 1
        self.tracker.sync()
        self.assertEqual((False,), self.status("deaf"))
        self.cloud.boot("a", "h1")
        self.now += 1
        with self.assertLogs("bayplan", "WARNING"):
            self.tracker.sync()
        self.assertEqual((True,), self.status("deaf"))

        self.cloud.delete("a")
        with self.assertLogs("bayplan", "WARNING"):
            self.tracker.check_services()
        self.assert_usage()

        self.tell("update", "b", None)
        self.tracker.check_services()
        self.assertEqual((False, 4), self.status("deaf", "syncs"))

    @mock.patch.object(backlog, "MOST_PENDING", 3)
    def test_reads_that_fail_do_not_pile_up_and_a_sync_makes_up(self):
        self.cloud.failing = {"server"}
        for number in range(10):
            self.cloud.boot(f"s{number}", "h1")
            with self.assertRaises(Unavailable):
                self.tracker.reread([f"s{number}"])
        self.assertEqual((3,), self.status("pending_reads"))

        self.cloud.failing = set()
        with self.assertLogs("bayplan", "WARNING"):
            self.tracker.check_services()

        self.assert_usage(h1={k: 10 * v for k, v in ONE_SMALL.items()})
