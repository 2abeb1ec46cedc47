"""Those who wait for a refresh share the next one."""

import threading
from concurrent import futures

import testtools

from bayplan.formats import snapshot
from bayplan.service.embedded import snapshot_tracker
from tests.unit.service.story import cloud_doc, eventually


class CountedLock:
    def __init__(self):
        self.comers, self._lock = [], threading.Lock()
        self.locked = self._lock.locked

    def __enter__(self):
        self.comers.append(None)
        self._lock.acquire()

    def __exit__(self, *error):
        self._lock.release()


class PassesTest(testtools.TestCase):
    def test_ten_who_come_during_one_pass_need_only_one_more(self):
        tracker = snapshot_tracker(snapshot.read(cloud_doc()))
        tracker.sync()
        turn, passes = CountedLock(), []

        def read():
            passes.append(None)
            return eventually(lambda: len(turn.comers) == 11)

        self.patch(tracker, "_refreshing", turn)
        self.patch(tracker, "_read_pending", read)
        with futures.ThreadPoolExecutor(11) as pool:
            calls = [pool.submit(tracker.refresh)]
            eventually(lambda: passes)
            calls += [pool.submit(tracker.refresh) for _ in range(10)]
        self.assertEqual([True] * 11, [call.result() for call in calls])
        self.assertEqual(2, len(passes))
