"""One epoch of leading a region."""

import threading
import time
from collections.abc import Callable

from oslo_log import log

from bayplan.model.errors import BayplanError
from bayplan.service import runtime
from bayplan.service.engine import Engine

LOG = log.getLogger(__name__)

# In seconds.
_LINGERING = 10.0

# Makes the engine that takes over from an epoch.
Builder = Callable[[int], Engine]


class Term(threading.Thread):
    """Builds an engine, runs it until it is ended or deposed, and stops it.

    On a thread of its own, since each part may wait for a broker.
    """

    def __init__(self, region: str, epoch: int, build: Builder) -> None:
        super().__init__(name=f"term of {region}", daemon=True)
        self.epoch = epoch
        self.engine: Engine | None = None
        self.failed = False
        self.ending = threading.Event()
        self._region, self._build = region, build
        self._began = time.monotonic()

    @property
    def age(self) -> float:
        return time.monotonic() - self._began

    def end(self, reason: str) -> None:
        if not self.ending.is_set():
            self.ending.set()
            LOG.warning("Giving up %s: %s", self._region, reason)

    def abandon(self, reason: str) -> None:
        """End it, and let it finish nothing that is under way."""
        self.end(reason)
        if engine := self.engine:
            engine.depose()

    def run(self) -> None:
        try:
            self.engine = self._build(self.epoch - 1)
            self._serve(self.engine)
        except Exception as error:
            self.failed = True
            LOG.error(
                "Cannot lead %s: %s",
                self._region,
                error,
                exc_info=not isinstance(error, BayplanError),
            )
        finally:
            self.engine = None
            # Frees its cluster model, once its last threads have ended.
            tidying = threading.Timer(_LINGERING, runtime.keep_for_good)
            tidying.daemon = True
            tidying.start()

    def _serve(self, engine: Engine) -> None:
        try:
            if not self.ending.is_set():
                engine.start(on_ready=runtime.keep_for_good)
            while not self.ending.wait(0.1):
                if engine.store.deposed.is_set():
                    self.end("a newer engine has taken over")
        finally:
            engine.stop()
