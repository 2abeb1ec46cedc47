"""A plan over RabbitMQ, beside an echo."""

import contextlib
import functools
import itertools
import time

from benchmarks import clouds
from benchmarks.rig import OPERATOR, Rig, medians, timed
from benchmarks.rows import Row, duration, require
from benchmarks.traffic import Traffic

MOST_ECHOES = 15
# No longer run of the captured messages leaves every server as it was.
BURST = 12
# Time for the engine to apply a burst, in seconds.
PAUSE = 0.02


def planning(client, manifest):
    """Return a trial that plans a manifest and checks the answer."""

    def trial():
        seconds, plan = timed(lambda: client.plan(OPERATOR, manifest))
        clouds.check(plan, manifest)
        return seconds

    return trial


def run(hosts=10_000, servers=100, rounds=200):
    with Rig() as rig:
        _, client = rig.engine(clouds.snapshot(hosts))
        _, peer = rig.peer()
        plan = planning(client, clouds.stack(servers))

        def echo():
            seconds, text = timed(lambda: peer.call({}, "echo", text="hello"))
            require(text == "hello", "the echo is wrong")
            return seconds

        work = f"plan {servers} servers on {hosts:,} hosts"
        yield _row(work, *medians(rounds, plan, echo))

        traffic = Traffic(rig.broker.amqp_url, hosts)
        with contextlib.closing(traffic):
            notifications = itertools.chain.from_iterable(
                iter(traffic.story, None)
            )

            def after_notifications(trial):
                traffic.send(itertools.islice(notifications, BURST))
                time.sleep(PAUSE)
                return trial()

            trials = (
                functools.partial(after_notifications, t) for t in (plan, echo)
            )
            times = medians(rounds, *trials)
        heard = client.get_status(OPERATOR)["tracker"]["notifications"]
        require(
            heard["applied"] > rounds * BURST,
            "the notifications did not arrive",
        )
        yield _row(f"{work}, with notifications before every call", *times)


def _row(work, ours, echo):
    return Row(
        work,
        duration(ours),
        f"an echo RPC: {duration(echo)}",
        ours / echo,
        f"at most {MOST_ECHOES} times",
        ours <= MOST_ECHOES * echo,
    )
