"""Checks whether this engine can reach a region's broker and APIs."""

import contextlib
import math
import time
from collections.abc import Callable

from kombu.connection import Connection
from oslo_config import cfg
from oslo_log import log

from bayplan.conf import opts
from bayplan.messaging import transports
from bayplan.model.errors import Unavailable

LOG = log.getLogger(__name__)

# In seconds: between probes of the cloud, and for how long a good one counts.
PROBING = 10.0
_TRUSTED = 25.0


class Connectivity:
    """Each `check` is for a thread of its own, since it may wait long."""

    def __init__(
        self, conf: cfg.ConfigOpts, probe: Callable[[], None]
    ) -> None:
        self.broker = True
        self._conf, self._probe = conf, probe
        # An idle connection, since oslo.messaging hides the state of its own.
        self._connection: Connection | None = None
        self._reached_at = -math.inf
        self._complaint = ""

    @property
    def cloud(self) -> bool:
        """Whether its APIs and its other brokers have answered lately."""
        return time.monotonic() - self._reached_at < _TRUSTED

    def check_broker(self) -> None:
        if self._connection and not _is_alive(self._connection):
            self._connection.collect()
            self._connection = None
        if self._connection is None:
            with contextlib.suppress(Unavailable):
                self._connection = transports.open_connection(
                    self._conf, heartbeat=opts.heartbeat(self._conf)
                )
        self.broker = self._connection is not None

    def check_cloud(self) -> None:
        conf = self._conf
        urls = {
            conf.tracker.transport_url,
            conf.oslo_messaging_notifications.transport_url,
        }
        try:
            for url in filter(None, urls):
                transports.open_connection(conf, url).release()
            self._probe()
        except Unavailable as error:
            if str(error) != self._complaint:
                LOG.warning("Cannot reach %s: %s", conf.region, error)
            self._complaint = str(error)
        else:
            self._reached_at, self._complaint = time.monotonic(), ""


def _is_alive(connection: Connection) -> bool:
    try:
        with contextlib.suppress(TimeoutError):
            connection.drain_events(timeout=0.01)
        connection.heartbeat_check(rate=3)
    except Exception:
        return False
    return True
