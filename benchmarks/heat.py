"""A nested stack on real Heat and Nova, with the plug-ins and without."""

import configparser
import json
import statistics
import time
import uuid

from benchmarks.rig import Engine
from benchmarks.rows import Row, duration, require
from tests.support import heat_lab, lab

MOST_TIMES = 1.15
REGION = "bench-heat"


def run(groups=3, size=4, rounds=3):
    """Needs a lab that is up, and otherwise idle."""
    with lab.Lab() as cloud:
        heat = heat_lab.Heat(cloud.alpha)

        def builds(count):
            # A small one first, to warm the restarted services up.
            _build(heat, 1, 1)
            return [_build(heat, groups, size) for _ in range(count)]

        # The services that are never restarted need warming up too.
        _build(heat, groups, size)
        # There and back, so that a drift in the machine's speed cancels out.
        cloud.run("restart", *heat_lab.SERVICES)
        current, ours = builds(rounds), []
        with _engine(cloud) as engine:
            engine.start()
            with heat_lab.PlugIns(cloud, REGION):
                ours += builds(rounds)
                # Each half starts on fresh services, as stock's halves do.
                cloud.run("restart", *heat_lab.SERVICES)
                ours += builds(rounds)
            planned = engine.log.read_text().count(": planned")
            require(planned == len(ours) + 2, "a stack was not planned")
        current += builds(rounds)
    # Heat polls each second, so a median would move in whole steps.
    times = statistics.mean(ours) / statistics.mean(current)
    yield Row(
        f"build a nested stack of {groups * size} servers",
        _summary(ours),
        f"stock Heat and Nova: {_summary(current)}",
        times,
        f"at most {MOST_TIMES} times",
        times <= MOST_TIMES,
    )


def _engine(cloud):
    parser = configparser.RawConfigParser(default_section="none")
    parser.read(cloud.bayplan_conf)
    parser["DEFAULT"]["region"] = REGION
    parser["events"] = {"topics": ""}
    return Engine(**{name: parser[name] for name in parser.sections()})


def _summary(times):
    spread = f"{duration(min(times))} to {duration(max(times))}"
    return f"{duration(statistics.mean(times))} ({spread})"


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
