"""An easy plan while hard searches fill every worker, beside one alone."""

import statistics
import time
from concurrent import futures

from bayplan.conf import opts
from benchmarks import clouds
from benchmarks.plan import planning
from benchmarks.rig import OPERATOR, Rig
from benchmarks.rows import Row, durations, require
from tests.support import puzzle

MOST_TIMES = 2


def run(hosts=10_000, servers=100, rounds=3, seconds=8):
    cloud = clouds.snapshot(hosts)
    hard = puzzle.add_to(cloud)
    workers = opts.new_conf().planning.workers
    alone, beside = [], []
    with Rig() as rig, futures.ThreadPoolExecutor(workers) as threads:
        _, client = rig.engine(cloud)
        easy = planning(client, clouds.stack(servers))
        easy()
        for _ in range(rounds):
            # No one project is given every worker.
            searches = [
                threads.submit(
                    client.plan,
                    OPERATOR,
                    hard,
                    project=f"p{number}",
                    time_limit=seconds,
                )
                for number in range(workers)
            ]
            while not any(search.done() for search in searches):
                beside.append(easy())
            for search in searches:
                undecided = search.result()["undecided"]
                require(undecided, "the hard search was not hard")
                require(
                    undecided["code"] == "time-limit", undecided["message"]
                )
            until = time.monotonic() + seconds / 2
            while time.monotonic() < until:
                alone.append(easy())

    ratio = statistics.median(beside) / statistics.median(alone)
    yield Row(
        f"plan {servers} servers on {hosts:,} hosts, during {workers} hard "
        "searches",
        durations(beside),
        f"the same on an idle engine: {durations(alone)}",
        ratio,
        f"at most {MOST_TIMES} times",
        ratio <= MOST_TIMES,
    )
