"""kombu's in-memory bus, with consumers that sleep until a message comes.

oslo.messaging has kombu's own poll with no pause, which takes a whole core.
"""

import contextlib
import threading
import time
from typing import Any

import kombu.transport
from kombu.transport import memory

_arrival = threading.Condition()


class Channel(memory.Channel):
    def _put(self, queue: str, message: Any, **options: Any) -> None:
        put: Any = super()._put
        with _arrival:
            put(queue, message, **options)
            _arrival.notify_all()


class Transport(memory.Transport):
    Channel = Channel

    def drain_events(
        self, connection: Any, timeout: float | None = None, **_: Any
    ) -> Any:
        look_once: Any = super().drain_events
        deadline = None if timeout is None else time.monotonic() + timeout
        with _arrival:
            while True:
                with contextlib.suppress(TimeoutError):
                    return look_once(connection, timeout=0)
                if not _arrival.wait(deadline and deadline - time.monotonic()):
                    raise TimeoutError


def install() -> None:
    """Serve `memory://` from here. Call it before the first connection."""
    kombu.transport.TRANSPORT_ALIASES["memory"] = f"{__name__}:Transport"
