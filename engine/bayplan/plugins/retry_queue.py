"""Queues reports that the engine missed, and retries them in a thread."""

import threading
import time
from collections.abc import Callable

from oslo_log import log

from bayplan.model.errors import Busy

LOG = log.getLogger(__name__)

# An engine may be gone for good, so past this the oldest are dropped.
_MAX_KEYS = 10_000
# Each failure can mark the engine as down, so retries are limited.
_TRIES = 3
_PAUSE = 2.0


class RetryQueue:
    """`send` takes a key, and returns False if it is too early to send."""

    def __init__(
        self, ready: Callable[[], bool], send: Callable[[str], bool]
    ) -> None:
        self._ready, self._send = ready, send
        self._lock = threading.Lock()
        # The tries that each has left.
        self._tries: dict[str, int] = {}
        self._working = False

    def add(self, key: str, tries: int = _TRIES) -> None:
        with self._lock:
            self._tries[key] = tries
            if len(self._tries) > _MAX_KEYS:
                del self._tries[next(iter(self._tries))]
            if not self._working:
                threading.Thread(target=self._work, daemon=True).start()
                self._working = True

    def _work(self) -> None:
        while keys := self._due():
            time.sleep(_PAUSE)
            for key in keys:
                if not self._ready():
                    break
                self._try(key)

    def _due(self) -> list[str]:
        with self._lock:
            self._working = bool(self._tries)
            return list(self._tries)

    def _try(self, key: str) -> None:
        with self._lock:
            tries = self._tries.pop(key, 1)
        try:
            if not self._send(key):
                self.add(key, tries)
        except Busy:
            self.add(key, tries)
        except Exception:
            LOG.warning("Bayplan could not be told of %s", key, exc_info=True)
            if tries > 1:
                self.add(key, tries - 1)
