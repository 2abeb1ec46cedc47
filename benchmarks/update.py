"""A rolling replacement of ten times the servers."""

import copy
import dataclasses
import time

from bayplan.formats import manifest, snapshot
from bayplan.formats import plan as plan_format
from bayplan.planner import simulation
from bayplan.planner.budget import Budget
from bayplan.planner.planning import plan
from bayplan.service import runtime
from benchmarks import clouds
from benchmarks.rig import PATIENCE, medians
from benchmarks.rows import Row, duration, require

GROWTH = 10
MOST_TIMES = 12


def run(hosts=10_000, servers=100, rounds=15):
    cloud = snapshot.read(clouds.snapshot(hosts))
    # As in the engine, whose collector does not walk the cloud for each plan.
    runtime.tune()
    runtime.keep_for_good()
    for setting, spare in (
        ("with room to surge", None),
        ("with no quota to spare", 0),
    ):
        few, many = medians(
            rounds,
            *(
                _replacing(cloud, n, spare)
                for n in (servers, servers * GROWTH)
            ),
        )
        yield Row(
            f"plan the replacement of {servers * GROWTH:,} servers on "
            f"{hosts:,} hosts, {setting}",
            duration(many),
            f"{servers} servers: {duration(few)}",
            many / few,
            f"at most {MOST_TIMES} times",
            many / few <= MOST_TIMES,
        )


def _replacing(cloud, servers, spare):
    """Return a trial: plan, verify and write out new user data for a stack."""
    doc = clouds.stack(servers)
    before = manifest.read(doc, "bench")
    cloud = simulation.of(cloud, before, _plan(cloud, before))
    if spare is not None:
        limit = {"VCPU": cloud.charged["bench"]["VCPU"] + spare}
        cloud = dataclasses.replace(cloud, quotas={"bench": limit})
    doc = copy.deepcopy(doc)
    for group in doc["groups"].values():
        group |= {"user_data": "2", "update": {"max_in_flight": "10%"}}
    after = manifest.read(doc, "bench")

    def trial():
        began = time.perf_counter()
        written = plan_format.write(_plan(cloud, after))
        took = time.perf_counter() - began
        clouds.check(written, doc)
        ways = [change["way"] for change in written["changes"]]
        require(ways == ["replace"] * servers, "not every server is replaced")
        return took

    return trial


def _plan(cloud, deployment):
    return plan(cloud, deployment, Budget(PATIENCE, time.monotonic))
