"""Carries Nova's notifications from the lab's broker to the trial's own."""

import collections
import contextlib
import json
import uuid

import fixtures
import kombu

from tests.faults import waiting

_TOPIC = "versioned_notifications"
_REMEMBERED = 2000
_NONSENSE = (
    "not JSON",
    "[]",
    json.dumps({"priority": "INFO", "event_type": "instance.update"}),
)


class Relay(fixtures.Fixture):
    """Like Nova, it keeps what it cannot send, and tries again."""

    def __init__(self, source_url, sink_url, durable):
        self._source_url, self._sink_url = source_url, sink_url
        self._exchange = kombu.Exchange("nova", "topic", durable=durable)
        self._unsent = collections.deque()
        self._past = collections.deque(maxlen=_REMEMBERED)

    def _setUp(self):
        self._source = kombu.Connection(self._source_url)
        self.addCleanup(self._source.release)
        queue = kombu.Queue(
            f"faults-{uuid.uuid4()}",
            kombu.Exchange("nova", "topic", durable=False),
            f"{_TOPIC}.*",
            durable=False,
            exclusive=True,
        )
        consumer = self._source.Consumer(queue, on_message=self._take)
        consumer.consume(no_ack=True)
        self._sink = kombu.Connection(self._sink_url)
        self.addCleanup(lambda: self._sink.collect())
        self.useFixture(waiting.Repeating(self._carry, 0))

    def flood(self, rng, count):
        """Old notifications out of order, as new messages, and nonsense."""
        past = list(self._past)
        for _ in range(count):
            if past and rng.random() < 0.99:
                key, body = rng.choice(past)
                envelope = json.loads(body)
                message = json.loads(envelope["oslo.message"])
                message["_unique_id"] = uuid.uuid4().hex
                envelope["oslo.message"] = json.dumps(message)
                self._unsent.append((key, json.dumps(envelope)))
            else:
                self._unsent.append((f"{_TOPIC}.info", rng.choice(_NONSENSE)))

    def _take(self, message):
        body = message.delivery_info["routing_key"], message.body
        self._unsent.append(body)
        self._past.append(body)

    def _carry(self):
        with contextlib.suppress(TimeoutError):
            self._source.drain_events(timeout=0.2)
        try:
            while self._unsent:
                self._send(*self._unsent[0])
                self._unsent.popleft()
        except self._sink.connection_errors + self._sink.channel_errors:
            self._sink.collect()
            self._sink = kombu.Connection(self._sink_url)

    def _send(self, key, body):
        self._sink.ensure_connection(
            max_retries=0, reraise_as_library_errors=False
        )
        self._sink.Producer(exchange=self._exchange).publish(
            body,
            key,
            content_type="application/json",
            content_encoding="utf-8",
        )
