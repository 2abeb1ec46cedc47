"""Listen to Nova's notifications without taking them from anyone else."""

import contextlib
import json
import threading
import time
import uuid

import kombu

from . import LabError, wait_for


class Listener:
    """Collects copies, in order of arrival, through a private queue."""

    def __init__(self, settings, topic="versioned_notifications"):
        self.messages = []
        self._closing = threading.Event()
        self._connection = kombu.Connection(settings.amqp_url)
        exchange = kombu.Exchange("nova", type="topic", durable=False)
        queue = kombu.Queue(
            f"lab-listener-{uuid.uuid4()}",
            exchange,
            f"{topic}.*",
            durable=False,
            exclusive=True,
        )
        try:
            self._connection.connect()
        except OSError as error:
            raise LabError(
                f"cannot reach RabbitMQ: {error}; see `lab status`"
            ) from None
        self._connection.Consumer(
            queue, callbacks=[self._keep], no_ack=True
        ).consume()
        self._thread = threading.Thread(target=self._drain, daemon=True)
        self._thread.start()

    def _keep(self, envelope, _):
        self.messages.append(json.loads(envelope["oslo.message"]))

    def _drain(self):
        while not self._closing.is_set():
            with contextlib.suppress(TimeoutError):
                self._connection.drain_events(timeout=0.2)

    def expect(self, event_type, since=0):
        wait_for(
            f"a {event_type} notification",
            lambda: any(
                message["event_type"] == event_type
                for message in self.messages[since:]
            ),
            60,
        )

    def settle(self, quiet=1.0):
        """Return once nothing has arrived for `quiet` seconds."""
        seen = None
        while seen != len(self.messages):
            seen = len(self.messages)
            time.sleep(quiet)

    def close(self):
        self._closing.set()
        self._thread.join()
        self._connection.release()
