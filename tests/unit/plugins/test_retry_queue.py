"""What a plug-in could not tell the engine at the time."""

import threading
from unittest import mock

import fixtures
import testtools

from bayplan.model.errors import Unavailable
from bayplan.plugins import retry_queue


class ArrearsTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.useFixture(fixtures.FakeLogger())
        self.patch(retry_queue, "_PAUSE", 0)
        self.thread = self.useFixture(
            fixtures.MockPatchObject(threading, "Thread")
        ).mock

    def work_off(self, ready, tell, *keys):
        """Run the thread's work here. Return whom it tried to tell of."""
        tell = mock.Mock(side_effect=tell)
        missed = retry_queue.RetryQueue(mock.Mock(side_effect=ready), tell)
        for key in keys:
            missed.add(key)
        self.thread.assert_called_once()
        self.thread.call_args.kwargs["target"]()
        return "".join(call.args[0] for call in tell.call_args_list)

    def test_each_is_told_once_when_the_engine_is_back(self):
        ready = [False] * 9 + [True] * 2

        self.assertEqual("ab", self.work_off(ready, [True] * 2, *"aba"))

    def test_a_stack_that_is_changing_waits_and_holds_no_other_up(self):
        answers = [False, True, *[False] * 4, True]

        told = self.work_off(lambda: True, answers, *"ab")

        self.assertEqual("abaaaaa", told)

    def test_one_that_always_fails_is_given_up(self):
        told = self.work_off(lambda: True, Unavailable("a fault"), "a")

        self.assertEqual("aaa", told)
