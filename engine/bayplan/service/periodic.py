"""A periodic task that goes on after an error."""

import threading
from collections.abc import Callable

from oslo_log import log

from bayplan.model.errors import Unavailable

LOG = log.getLogger(__name__)

_FIRST_RETRY = 0.5
_LAST_RETRY = 15.0


class PeriodicTask(threading.Thread):
    """Runs `step` at once, and again `interval` seconds after each time."""

    def __init__(
        self,
        name: str,
        step: Callable[[], object],
        interval: float,
        stopping: threading.Event,
    ) -> None:
        # A daemon, since a step may be stuck on a dead broker or API.
        super().__init__(name=name, daemon=True)
        self._step = step
        self._interval = interval
        self._stopping = stopping

    def run(self) -> None:
        pause, retry = 0.0, _FIRST_RETRY
        while not self._stopping.wait(pause):
            try:
                self._step()
            except Exception as error:
                if self._stopping.is_set():
                    return
                pause, retry = retry, min(retry * 2, _LAST_RETRY)
                LOG.warning(
                    "The %s failed, and is tried again in %g s: %s",
                    self.name,
                    pause,
                    error,
                    exc_info=not isinstance(error, Unavailable),
                )
            else:
                pause, retry = self._interval, _FIRST_RETRY
