"""Threads that end with their fixture, and waits that end."""

import contextlib
import threading
import time

import fixtures

from bayplan.model.errors import Unavailable


class Stalled(Exception):
    """What was waited for has not come."""


def until(what, probe, patience, pause=0.2):
    """Return the probe's first true answer, however often it is away."""
    deadline = time.monotonic() + patience
    while True:
        with contextlib.suppress(Unavailable):
            if found := probe():
                return found
        if time.monotonic() >= deadline:
            raise Stalled(f"waited {patience:g} s for {what}")
        time.sleep(pause)


class Repeating(fixtures.Fixture):
    """Takes a step again and again. One that raises fails the clean-up."""

    def __init__(self, step, pause):
        self._step, self._pause = step, pause

    def _setUp(self):
        self._stopping, self._error = threading.Event(), None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        self.addCleanup(self._stop)

    def _run(self):
        try:
            while not self._stopping.wait(self._pause):
                self._step()
        except Exception as error:
            self._error = error

    def _stop(self):
        self._stopping.set()
        self._thread.join()
        if self._error:
            raise self._error
