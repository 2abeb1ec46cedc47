"""What the engine has missed, kept until it can be told."""

import threading
import time
from collections.abc import Callable

from oslo_log import log

from bayplan.model.errors import Busy

LOG = log.getLogger(__name__)

# An engine may be gone for good, so the oldest are given up.
_MOST = 10_000
# Each failure can make the engine seem silent, so they must come to an end.
_TRIES = 3
_PAUSE = 2.0


class RetryQueue:
    """`tell` takes a key, and returns False if it is too early to tell."""

    def __init__(
        self, ready: Callable[[], bool], tell: Callable[[str], bool]
    ) -> None:
        self._ready, self._tell = ready, tell
        self._lock = threading.Lock()
        # The tries that each has left.
        self._tries: dict[str, int] = {}
        self._working = False

    def add(self, key: str, tries: int = _TRIES) -> None:
        with self._lock:
            self._tries[key] = tries
            if len(self._tries) > _MOST:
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
            if not self._tell(key):
                self.add(key, tries)
        except Busy:
            self.add(key, tries)
        except Exception:
            LOG.warning("Bayplan could not be told of %s", key, exc_info=True)
            if tries > 1:
                self.add(key, tries - 1)
