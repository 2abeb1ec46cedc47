"""How long callers go unserved when a leader ends, on real OpenStack."""

import os
import signal
import statistics
import time
from concurrent import futures

from bayplan.client import Client
from bayplan.model.errors import Unavailable
from benchmarks.rig import OPERATOR, Engine
from benchmarks.rows import Row, duration, require
from tests.functional.engine_process import Bus
from tests.support import lab

MOST_SECONDS = 15
REGION = "bench-failover"
ENDS = {
    "killed": signal.SIGKILL,
    "frozen": signal.SIGSTOP,
    "stopped": signal.SIGTERM,
}
MANIFEST = {"name": "probe", "groups": {"web": {"flavor": "small"}}}
# In seconds: between two calls, and for how long they are made.
_PACE = 0.25
_WATCH = 20


def run(rounds=3):
    """Needs a lab that is up."""
    with (
        lab.Lab() as cloud,
        Bus(cloud.transport_url) as bus,
        _engine(cloud) as leader,
        _engine(cloud) as standby,
    ):
        client = Client(bus.calls, REGION, timeout=60)
        began = time.monotonic()
        leader.start()
        cold = time.monotonic() - began
        for how, number in ENDS.items():
            gaps = []
            for _ in range(rounds):
                standby.stand_by()
                gaps.append(_gap(client, leader, number))
                leader.kill()
                leader, standby = standby, leader
            yield Row(
                f"serve again after the leader is {how}",
                f"{duration(statistics.median(gaps))}, "
                f"at worst {duration(max(gaps))}",
                f"starting an engine: {duration(cold)}",
                None,
                f"at most {MOST_SECONDS} s",
                max(gaps) <= MOST_SECONDS,
            )


def _engine(cloud):
    return Engine(
        DEFAULT={"transport_url": cloud.transport_url, "region": REGION},
        database={"connection": cloud.database_url},
        nova=cloud.credentials(),
        events={"topics": ""},
    )


def _gap(client, leader, number):
    """Seconds until every call made since has its answer, and all go on."""

    def call():
        sent = time.monotonic()
        try:
            plan = client.plan(OPERATOR, MANIFEST, project="alpha")
            late = time.monotonic() - sent > 1
            require(plan["outcome"] == "planned", "the probe was not planned")
        except Unavailable:
            late = True
        return time.monotonic() if late else 0

    call()
    leader.process.send_signal(number)
    began, calls = time.monotonic(), []
    if number == signal.SIGSTOP:
        # Until every thread has stopped, it could still take a call.
        os.waitid(os.P_PID, leader.process.pid, os.WSTOPPED)
    with futures.ThreadPoolExecutor(int(_WATCH / _PACE)) as pool:
        while time.monotonic() < began + _WATCH:
            calls.append(pool.submit(call))
            time.sleep(_PACE)
    return max(began, *(each.result() for each in calls)) - began
