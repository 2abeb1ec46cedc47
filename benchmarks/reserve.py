"""Deciding where 100 servers go, beside Nova's scheduler on the same hosts."""

import statistics
import uuid

from bayplan.client import Client
from benchmarks import clouds, lab
from benchmarks.rig import PATIENCE, timed
from benchmarks.rows import Row, duration, require
from tests.functional.engine_process import Bus

ADMIN = {"roles": ["admin"]}
GROUP_SIZE = 10
# How Nova is asked, its series in scale/hosts.py, and our least lead.
_WAYS = (
    ("one by one", "single servers", 1000),
    ("in tens", "anti-affine tens", 300),
)


def run(hosts=1000, groups=10, rounds=30):
    servers = groups * GROUP_SIZE
    requests = (
        (f"--singles={servers}", "--tens=0"),
        ("--singles=0", f"--tens={groups}", "--no-report"),
    )
    with (
        lab.seeded(hosts) as cloud,
        cloud.engine() as engine,
        Bus(cloud.exports["LAB_TRANSPORT_URL"]) as bus,
    ):
        engine.start()
        client = Client(bus.calls, timeout=PATIENCE)
        up = [h for h in client.list_hosts(ADMIN) if h["state"] == "up"]
        require(len(up) == hosts, f"the lab has {len(up)} hosts up")

        def reserves():
            times = [_reserve(client, groups) for _ in range(1 + rounds)]
            return times[1:]

        # Ours are timed before, between and after Nova's two series.
        times, nova = reserves(), {}
        for words in requests:
            nova |= cloud.scale("schedule", f"--seconds={PATIENCE}", *words)
            times += reserves()

    ours = statistics.median(times)
    for (way, name, lead), count in zip(_WAYS, (servers, groups), strict=True):
        require(nova[name]["requests"] == count, "Nova ran out of time")
        theirs = nova[name]["wall_s"]
        yield Row(
            f"reserve {servers} servers, apart in tens, on {hosts:,} hosts",
            duration(ours),
            f"Nova's scheduler, {way}: {duration(theirs)}",
            theirs / ours,
            f"at least {lead:,} times faster",
            theirs >= lead * ours,
        )


def _reserve(client, groups):
    names = [f"tier{number}" for number in range(groups)]
    apart = {"type": "anti-affinity", "level": "host", "max": 1}
    manifest = {
        "version": 1,
        "name": "shop",
        "groups": {n: {"flavor": "small", "count": GROUP_SIZE} for n in names},
        "rules": [apart | {"members": [name]} for name in names],
    }
    key = str(uuid.uuid4())
    seconds, plan = timed(
        lambda: client.reserve(ADMIN, manifest, key=key, project="alpha")
    )
    clouds.check(plan, manifest)
    hold = client.release(ADMIN, plan["hold"]["id"], key=f"{key}-end")
    require(len(hold["slots"]) == len(plan["servers"]), "too little was held")
    return seconds
