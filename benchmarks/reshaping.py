"""New rules and a shrink, for ten times the running servers and hosts."""

import random
import statistics
import time

from bayplan.formats import manifest, snapshot
from bayplan.planner.budget import Budget
from bayplan.planner.planning import plan
from bayplan.service import runtime
from benchmarks import clouds
from benchmarks.rig import PATIENCE, medians
from benchmarks.rows import Row, duration, require

GROWTH = 10
MOST_TIMES = 12
GROUP_SIZE = 10


def run(hosts=1000, servers=1000, rounds=5):
    runtime.tune()
    for work, shape in (
        ("part groups of ten by rack", _parted),
        ("gather groups of ten in racks", _gathered),
        ("halve a group that is spread over zones", _halved),
    ):
        small, large = (
            _trial(hosts * times, *shape(servers * times))
            for times in (1, GROWTH)
        )
        # As in the engine, whose collector does not walk the cloud.
        runtime.keep_for_good()
        few, many = medians(rounds, _repeated(small), large)
        yield Row(
            f"{work}: {servers * GROWTH:,} servers on "
            f"{hosts * GROWTH:,} hosts",
            duration(many),
            f"{servers:,} on {hosts:,}: {duration(few)}",
            many / few,
            f"at most {MOST_TIMES} times",
            many / few <= MOST_TIMES,
        )


def _repeated(trial):
    """Run as long as the large trial, so that noise weighs the same."""
    return lambda: statistics.fmean(trial() for _ in range(GROWTH))


def _parted(servers):
    return _in_tens(servers, "anti-affinity")


def _gathered(servers):
    return _in_tens(servers, "affinity")


def _in_tens(servers, kind):
    counts = {f"g{n}": GROUP_SIZE for n in range(servers // GROUP_SIZE)}
    rules = [{"type": kind, "level": "rack", "members": [n]} for n in counts]
    return counts, counts, rules


def _halved(servers):
    rule = {"type": "spread", "level": "zone", "members": ["g"]}
    return {"g": servers}, {"g": servers // 2}, [rule]


def _manifest(counts, rules=()):
    groups = {n: {"flavor": "small", "count": c} for n, c in counts.items()}
    return {"name": "shop", "groups": groups, "rules": list(rules)}


def _trial(hosts, before, after, rules):
    """Each group starts in three racks, so that either rule is broken."""
    doc, pick = clouds.snapshot(hosts, with_servers=False), random.Random(1)
    racks, servers = range(hosts // clouds.RACK_SIZE), []
    for group, count in before.items():
        own = pick.sample(racks, 3) if count == GROUP_SIZE else racks
        for number in range(count):
            first = pick.choice(own) * clouds.RACK_SIZE
            host = clouds.host_name(first + pick.randrange(clouds.RACK_SIZE))
            servers.append(
                {
                    "name": f"{group}-{number}",
                    "deployment": "shop",
                    "host": host,
                    "flavor": "small",
                }
            )
    del doc["allocations"]
    doc |= {"servers": servers, "deployments": [_manifest(before)]}
    cloud = snapshot.read(doc)
    wanted = manifest.read(_manifest(after, rules), cloud.default_project)

    def trial():
        began = time.process_time()
        found = plan(cloud, wanted, Budget(PATIENCE, time.monotonic))
        took = time.process_time() - began
        require(found.outcome == "planned", f"the plan is {found.outcome}")
        require(len(found.servers) == sum(after.values()), "servers are lost")
        return took

    return trial
