"""A nested stack on real Heat and Nova, with the plug-ins and without."""

import configparser
import contextlib
import json
import statistics
import time
import uuid

from benchmarks.rig import Engine
from benchmarks.rows import Row, duration, require
from tests.support import heat_lab, lab

MOST_TIMES = 1.15
REGION = "bench-heat"


def run(groups=3, size=4, rounds=2):
    """Needs a lab that is up, and otherwise idle."""
    with lab.Lab() as cloud:
        parser = configparser.RawConfigParser(default_section="none")
        parser.read(cloud.bayplan_conf)
        parser["DEFAULT"]["region"] = REGION
        parser["events"] = {"topics": ""}
        heat, times = heat_lab.Heat(cloud.alpha), {False: [], True: []}
        # There and back, so that a drift in the machine's speed cancels out.
        for ours in (False, True, True, False):
            with contextlib.ExitStack() as stack:
                if ours:
                    sections = {
                        name: parser[name] for name in parser.sections()
                    }
                    engine = stack.enter_context(Engine(**sections))
                    engine.start()
                    stack.enter_context(heat_lab.PlugIns(cloud, REGION))
                else:
                    cloud.run("restart", *heat_lab.SERVICES)
                # The first warms the restarted services up.
                builds = [
                    _build(heat, groups, size) for _ in range(rounds + 1)
                ]
                times[ours] += builds[1:]
                if ours:
                    planned = engine.log.read_text().count(": planned")
                    require(planned == len(builds), "a stack was not planned")
    ours, stock = (
        statistics.median(times[True]),
        statistics.median(times[False]),
    )
    yield Row(
        f"build a nested stack of {groups * size} servers",
        duration(ours),
        f"stock Heat and Nova: {duration(stock)}",
        ours / stock,
        f"at most {MOST_TIMES} times",
        ours <= MOST_TIMES * stock,
    )


def _build(heat, groups, size):
    inner = heat_lab.template(servers=heat_lab.group(size, heat_lab.server()))
    outer = heat_lab.template(
        tiers=heat_lab.group(groups, {"type": "tier.yaml"})
    )
    began = time.perf_counter()
    # A deleted stack keeps its name for a moment.
    name, files = f"bench-{uuid.uuid4()}", {"tier.yaml": json.dumps(inner)}
    stack = heat.create(name, outer, files=files)
    try:
        status = heat.wait(stack)["stack_status"]
        took = time.perf_counter() - began
        require(status == "CREATE_COMPLETE", f"the stack is {status}")
    finally:
        heat.delete(stack)
    return took
