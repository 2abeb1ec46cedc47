"""Nova's captured notifications, retold of other servers and hosts."""

import json
import random
import re
import uuid
from collections import Counter, defaultdict

import kombu

from benchmarks import clouds
from tests.support.paths import CAPTURES

# After this step the capture is about a failed host.
_LAST_STEP = "delete"
_SUBJECTS = "instance.", "scheduler.", "compute_task.", "server_group."
_HOST = re.compile(r"az\d-r\d-h\d")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Traffic:
    """Stories in which servers boot, stop, resize, move and are deleted.

    `usage` is what Placement would have added to each host by their end.
    """

    def __init__(self, amqp_url, hosts):
        self.usage = defaultdict(Counter)
        self._hosts = hosts
        self._pick = random.Random("traffic")
        steps = json.loads((CAPTURES / "steps.json").read_text())
        self._last = next(s for s in steps if s["step"] == _LAST_STEP)
        lines = (CAPTURES / "notifications.jsonl").read_text().splitlines()
        self._script = "\n".join(
            line
            for line in lines[: self._last["last_line"]]
            if json.loads(line)["event_type"].startswith(_SUBJECTS)
        )
        self._connection = kombu.Connection(amqp_url)
        self._producer = self._connection.Producer()

    def close(self):
        self._connection.release()

    def story(self):
        names = sorted(set(_HOST.findall(self._script)))
        numbers = self._pick.sample(range(self._hosts), len(names))
        hosts = dict(zip(names, map(clouds.host_name, numbers), strict=True))
        for name, used in self._last["usages"].items():
            self.usage[hosts[name]].update(used)
        ids = defaultdict(self._new_id)
        text = _HOST.sub(lambda match: hosts[match[0]], self._script)
        text = _UUID.sub(lambda match: ids[match[0]], text)
        return [json.loads(line) for line in text.splitlines()]

    def stories(self, count):
        """Return the messages of stories that all happen at once."""
        moments = zip(*(self.story() for _ in range(count)), strict=True)
        return [message for moment in moments for message in moment]

    def send(self, messages):
        """Publish as oslo.messaging does, but with the captured times."""
        for message in messages:
            text = json.dumps(message | {"_unique_id": uuid.uuid4().hex})
            priority = message["priority"].lower()
            self._producer.publish(
                {"oslo.version": "2.0", "oslo.message": text},
                exchange="nova",
                routing_key=f"versioned_notifications.{priority}",
            )
        # The broker answers this once it has routed them all.
        self._producer.channel.exchange_declare("nova", "topic", passive=True)

    def _new_id(self):
        return str(uuid.UUID(int=self._pick.getrandbits(128), version=4))
