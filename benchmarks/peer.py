"""Bare oslo.messaging: an echo server, and a listener that only counts."""

import json
import sys

import oslo_messaging
from oslo_config import cfg

from bayplan.conf import opts

TARGET = oslo_messaging.Target(exchange="peer", topic="peer", server="peer")


class Peer:
    count = 0

    def echo(self, context, text):
        return text

    def heard(self, context):
        return self.count

    def info(self, context, publisher_id, event_type, payload, metadata):
        self.count += 1

    error = info


def main():
    url, listening = json.loads(sys.stdin.readline())
    peer, conf = Peer(), cfg.ConfigOpts()
    calls = oslo_messaging.get_rpc_transport(conf, url)
    oslo_messaging.get_rpc_server(calls, TARGET, [peer]).start()
    if listening:
        # As the engine listens: on one thread, with the same prefetch.
        ours = opts.new_conf().tracker
        url += f"?rabbit_qos_prefetch_count={ours.prefetch}"
        oslo_messaging.get_notification_listener(
            oslo_messaging.get_notification_transport(conf, url),
            [oslo_messaging.Target(ours.exchange, ours.topics[0])],
            [peer],
            pool="peer-listener",
        ).start(override_pool_size=1)
    print("ready", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()
