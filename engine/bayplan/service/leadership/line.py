"""Whether this engine can reach a region's callers."""

import contextlib

from kombu.connection import Connection
from oslo_config import cfg

from bayplan.model.errors import Unavailable
from bayplan.service import bus


class Line:
    """An idle connection to the broker: oslo.messaging hides its own state."""

    def __init__(self, conf: cfg.ConfigOpts, heartbeat: int) -> None:
        self.up = True
        self._conf, self._heartbeat = conf, heartbeat
        self._connection: Connection | None = None

    def check(self) -> None:
        if self._connection and _is_alive(self._connection):
            return
        self.close()
        try:
            self._connection = bus.open_connection(
                self._conf, heartbeat=self._heartbeat
            )
        except Unavailable:
            self.up = False
        else:
            self.up = True

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.collect()


def _is_alive(connection: Connection) -> bool:
    try:
        with contextlib.suppress(TimeoutError):
            connection.drain_events(timeout=0.01)
        connection.heartbeat_check(rate=3)
    except Exception:
        return False
    return True
