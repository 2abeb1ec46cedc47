"""A time to live for events, so that a queue which nobody reads is bounded.

oslo.messaging sets none on a notification. One on the queue itself would
clash with the listeners, which declare the same queue without it.
"""

from typing import Any

import oslo_messaging


def enforce(transport: oslo_messaging.Transport, seconds: int) -> None:
    """Call it before the transport's first connection."""
    pool = transport._driver._connection_pool

    class Connection(pool.connection_cls):  # type: ignore[misc, name-defined]
        def _set_current_channel(self, channel: Any) -> None:
            fresh = channel is not None and channel != self.channel
            super()._set_current_channel(channel)
            if fresh:
                publish = self._producer.publish
                self._producer.publish = lambda body, **how: publish(
                    body, **how | {"expiration": seconds}
                )

    pool.connection_cls = Connection
