"""Usage: listener.py TRANSPORT_URL"""

import sys
import threading

import oslo_messaging
from oslo_config import cfg


class Printer:
    def info(self, context, publisher_id, event_type, payload, metadata):
        data = payload["bayplan_object.data"]
        number = data["region"], data["sequence"]
        print(*number, event_type, data["deployment"], flush=True)


transport = oslo_messaging.get_notification_transport(
    cfg.ConfigOpts(), sys.argv[1]
)
target = oslo_messaging.Target(
    exchange="bayplan", topic="bayplan_notifications"
)
listener = oslo_messaging.get_notification_listener(
    transport, [target], [Printer()]
)
listener.start(override_pool_size=1)  # one thread keeps the order
threading.Event().wait()
