"""Draining a queue of Nova's notifications, beside a bare listener."""

import contextlib
import signal
import statistics
import time
from collections import Counter

from benchmarks import clouds
from benchmarks.rig import OPERATOR, PATIENCE, Rig
from benchmarks.rows import Row, require
from benchmarks.traffic import Traffic

LEAST_SHARE = 0.8
MOST_MEGABYTES = 500


def run(hosts=10_000, stories=25, rounds=9):
    with Rig() as rig:
        engine, client = rig.engine(clouds.snapshot(hosts))
        listener, peer = rig.peer(listening=True)
        before = _usage(client)

        def outcomes():
            return client.get_status(OPERATOR)["tracker"]["notifications"]

        consumers = {
            engine.process: lambda: sum(outcomes().values()),
            listener: lambda: peer.call({}, "heard"),
        }
        rates, sent = {process: [] for process in consumers}, 0
        traffic = Traffic(rig.broker.amqp_url, hosts)
        with contextlib.closing(traffic):
            for _ in range(rounds):
                # Both queues fill, and then each is drained alone.
                for process in consumers:
                    process.send_signal(signal.SIGSTOP)
                traffic.send(messages := traffic.stories(stories))
                sent += len(messages)
                for process, heard in consumers.items():
                    seconds = _drain(process, heard, len(messages), sent)
                    rates[process].append(len(messages) / seconds)
                consumers = dict(reversed(consumers.items()))

        require(not outcomes()["malformed"], "some messages were rejected")
        require(not outcomes()["duplicate"], "some messages were dropped")
        for host, used in _usage(client).items():
            expected = before[host] + traffic.usage[host]
            require(used == expected, f"the usage of {host} is wrong")
        peak = engine.peak_megabytes()

    ours, bare = map(statistics.median, rates.values())
    size = f"{hosts:,} hosts and {hosts * clouds.SERVERS_PER_HOST:,} servers"
    yield Row(
        f"apply {sent:,} notifications to {size}",
        f"{ours:,.0f} a second, in at most {peak:.0f} MB",
        f"a bare listener: {bare:,.0f} a second",
        ours / bare,
        f"at least {LEAST_SHARE:.0%}, in under {MOST_MEGABYTES} MB",
        ours >= LEAST_SHARE * bare and peak < MOST_MEGABYTES,
    )


def _drain(process, heard, waiting, total):
    """Let a stopped consumer go on, and time it until it has heard all."""
    began, pause = time.perf_counter(), 0.2
    process.send_signal(signal.SIGCONT)
    while True:
        time.sleep(pause)
        left = total - heard()
        seconds = time.perf_counter() - began
        if not left:
            return seconds
        require(seconds < PATIENCE, "some messages never arrived")
        # Asking slows the consumer, so ask seldom until the end is near.
        pause = min(0.7 * seconds * left / max(waiting - left, 1), 1)


def _usage(client):
    hosts = client.list_hosts(OPERATOR)
    return {host["name"]: Counter(host["used"]) for host in hosts}
