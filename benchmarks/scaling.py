"""The same plan with ten times the hosts, or ten times the servers."""

import time
import tracemalloc

from bayplan.formats import manifest, snapshot
from bayplan.planner.budget import Budget
from bayplan.planner.planning import plan
from benchmarks import clouds
from benchmarks.plan import planning
from benchmarks.rig import PATIENCE, Rig, medians
from benchmarks.rows import Row, duration

GROWTH = 10
MOST_TIMES = 12


def run(hosts=10_000, servers=100, rounds=50):
    cases = [
        (hosts, servers),
        (hosts * GROWTH, servers),
        (hosts, servers * GROWTH),
    ]
    with Rig() as rig:
        engines, trials = [], []
        for at, (size, count) in enumerate(cases):
            engine, client = rig.engine(clouds.snapshot(size), f"region{at}")
            engines.append(engine)
            trials.append(planning(client, clouds.stack(count)))
        times = medians(rounds, *trials)
        peaks = [engine.peak_megabytes() for engine in engines]
    own = [_megabytes_to_plan(*case) for case in cases]

    base, *grown = zip(times, own, peaks, strict=True)
    for (size, count), figures in zip(cases[1:], grown, strict=True):
        worst = max(a / b for a, b in zip(figures, base, strict=True))
        yield Row(
            f"plan {count:,} servers on {size:,} hosts",
            _described(*figures),
            f"{servers} servers on {hosts:,} hosts: {_described(*base)}",
            worst,
            f"each figure at most {MOST_TIMES} times",
            worst <= MOST_TIMES,
        )


def _megabytes_to_plan(hosts, servers):
    """What one plan allocates at its peak, which the engine's size hides."""
    cloud = snapshot.read(clouds.snapshot(hosts, with_servers=False))
    deployment = manifest.read(clouds.stack(servers), "bench")
    plan(cloud, deployment, Budget(PATIENCE, time.monotonic))
    tracemalloc.start()
    try:
        plan(cloud, deployment, Budget(PATIENCE, time.monotonic))
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def _described(seconds, own, peak):
    return f"{duration(seconds)}, {own:.1f} MB (engine {peak:,.0f} MB)"
