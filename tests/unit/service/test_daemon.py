"""The daemon's main thread, in which Python runs every signal's handler."""

import signal
import threading
import types
import unittest

from bayplan.service.daemon import Daemon


class WaitTest(unittest.TestCase):
    def test_a_signal_that_another_thread_received_is_handled(self):
        stopping, handled = threading.Event(), threading.Event()
        in_time = []

        def receive():
            signal.pthread_kill(threading.get_ident(), signal.SIGUSR1)
            in_time.append(handled.wait(20))
            stopping.set()

        before = signal.signal(signal.SIGUSR1, lambda *_: handled.set())
        self.addCleanup(signal.signal, signal.SIGUSR1, before)
        threading.Timer(0.1, receive).start()

        Daemon.wait(types.SimpleNamespace(_stopping=stopping))

        self.assertEqual([True], in_time)
