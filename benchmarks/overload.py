"""A quiet project's plan while another floods the engine, beside one alone."""

import statistics
import time
from collections import defaultdict
from concurrent import futures
from multiprocessing import get_context

from bayplan.model.errors import Busy
from benchmarks import clouds
from benchmarks.rig import Rig, timed
from benchmarks.rows import Row, durations, require
from tests.functional.engine_process import Bus

QUIET = {"roles": ["member"], "project_id": "quiet"}
LOUD = {"roles": ["member"], "project_id": "loud"}
# In seconds: between the quiet project's calls, and after a "busy".
PAUSE = 0.05
BACKOFF = 0.25
LEAST_LEAD = 5


def run(hosts=2000, servers=100, callers=128, seconds=15):
    manifest = clouds.stack(servers)
    # In a process of its own, so as to slow only the engine.
    flooder = futures.ProcessPoolExecutor(1, get_context("spawn"))
    with Rig() as rig, flooder:
        _, client = rig.engine(clouds.snapshot(hosts, with_servers=False))

        def quietly(seconds):
            times, until = [], time.monotonic() + seconds
            while not times or time.monotonic() < until:
                took, plan = timed(lambda: client.plan(QUIET, manifest))
                require(plan["outcome"] == "planned", "no plan was made")
                times.append(took)
                time.sleep(PAUSE)
            return times

        url = rig.broker.transport_url
        flooder.submit(flood, url, manifest, 1, 0.1).result()
        alone = quietly(seconds / 3)
        flooding = flooder.submit(flood, url, manifest, callers, seconds + 4)
        time.sleep(3)
        beside = quietly(seconds)
        loud = flooding.result()
        alone += quietly(seconds / 3)

    require(loud["busy"], "the flood was never turned away")
    served = statistics.median(loud["planned"])
    for work, times in (
        (
            f"plan {servers} servers on {hosts:,} hosts for a quiet project",
            beside,
        ),
        ("answer the flooding project 'busy'", loud["busy"]),
    ):
        lead = served / statistics.median(times)
        yield Row(
            f"{work}, while one project calls from {callers} threads",
            durations(times),
            f"the flooding project's own plans: {durations(loud['planned'])}; "
            f"a plan on an idle engine: {durations(alone)}",
            lead,
            f"at least {LEAST_LEAD} times faster than the first",
            lead >= LEAST_LEAD,
        )


def flood(url, manifest, callers, seconds):
    """Return how long the calls took, by their outcome."""
    times, until = defaultdict(list), time.monotonic() + seconds

    def outcome():
        try:
            return client.plan(LOUD, manifest)["outcome"]
        except Busy:
            return "busy"

    def call(_):
        while time.monotonic() < until:
            took, how = timed(outcome)
            times[how].append(took)
            time.sleep(BACKOFF * (how == "busy"))

    with Bus(url) as bus, futures.ThreadPoolExecutor(callers) as threads:
        client = bus.client()
        list(threads.map(call, range(callers)))
    return times
