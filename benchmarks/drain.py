"""Draining a rack, beside placing the same servers afresh."""

import dataclasses
import random
import time
from collections import Counter

from bayplan.formats import manifest, move_plan, snapshot
from bayplan.formats import plan as plan_format
from bayplan.model.fleet import HostState
from bayplan.planner import moves, planning
from bayplan.planner.budget import Budget
from bayplan.service import runtime
from benchmarks import clouds
from benchmarks.rig import PATIENCE, medians
from benchmarks.rows import Row, duration, require

MOST_TIMES = 5
SERVERS_PER_HOST = 6
RACK = "r00001"

# Each deployment's groups: how many servers, and the rule over them.
_GROUPS = {
    "web": (6, {"type": "anti-affinity", "level": "rack", "max": 2}),
    "db": (3, {"type": "quorum", "level": "rack"}),
    "queue": (3, {"type": "anti-affinity", "level": "host"}),
    "pair": (2, {"type": "affinity", "level": "host"}),
}
# Beside each deployment: a Nova anti-affinity group, and servers with no rule.
_GROUPED = _LOOSE = 3


def run(hosts=5000, rounds=15):
    doc = crowded(hosts)
    cloud = snapshot.read(doc)
    require(not moves.verdict(cloud).broken, "the cloud's rules are broken")
    rack = moves.hosts_in(cloud.fleet, "rack", [RACK])
    leaving = [server for server in doc["servers"] if server["host"] in rack]
    afresh = manifest.read(_as_one_request(leaving), "bench")
    states = dict.fromkeys(rack, HostState.DISABLED)
    closed = dataclasses.replace(cloud, fleet=cloud.fleet.with_states(states))
    runtime.tune()
    runtime.keep_for_good()

    def draining():
        began = time.perf_counter()
        plan = move_plan.write(moves.drain(cloud, rack, _budget()))
        took = time.perf_counter() - began
        require(plan["outcome"] == "planned", "some servers stay")
        require(plan["moves"] == len(leaving), "third servers move")
        return took

    def placing():
        began = time.perf_counter()
        plan = plan_format.write(planning.plan(closed, afresh, _budget()))
        took = time.perf_counter() - began
        require(len(plan["servers"]) == len(leaving), "some are not placed")
        return took

    drained, placed = medians(rounds, draining, placing)
    yield Row(
        f"drain a rack of {len(rack)} hosts and {len(leaving)} servers, among "
        f"{hosts:,} hosts and {len(cloud.servers):,} servers",
        duration(drained),
        f"placing them afresh, in one request: {duration(placed)}",
        drained / placed,
        f"at most {MOST_TIMES} times",
        drained / placed <= MOST_TIMES,
    )


def _budget():
    return Budget(PATIENCE, time.monotonic)


def crowded(size):
    """Return hosts about 70% full of servers, 85% of them under a rule."""
    pick, doc = random.Random(size), clouds.snapshot(size, with_servers=False)
    del doc["allocations"]
    servers, manifests, nova_groups = [], [], []
    names, racks = list(doc["hosts"]), size // clouds.RACK_SIZE

    def add(name, count, together=False, **owner):
        flavor = pick.choice(list(clouds.FLAVORS))
        homes = [
            names[rack * clouds.RACK_SIZE + pick.randrange(clouds.RACK_SIZE)]
            for rack in pick.sample(range(racks), count)
        ]
        servers.extend(
            {"name": f"{name}-{n}", "host": homes[0 if together else n]}
            | {"flavor": flavor, **owner}
            for n in range(count)
        )
        return {"count": count, "flavor": flavor}

    while len(servers) < size * SERVERS_PER_HOST:
        app = f"app{len(manifests)}"
        owner = {"project": f"project{len(manifests) % clouds.PROJECTS}"}
        groups = {
            name: add(name, count, name == "pair", deployment=app, **owner)
            for name, (count, _) in _GROUPS.items()
        }
        rules = [{"members": [n], **rule} for n, (_, rule) in _GROUPS.items()]
        manifests.append(
            {"name": app, "groups": groups, "rules": rules} | owner
        )
        add(f"{app}.loose", _LOOSE, **owner)
        add(f"{app}.grouped", _GROUPED, **owner)
        members = [server["name"] for server in servers[-_GROUPED:]]
        nova_groups.append(
            {"name": app, "policy": "anti-affinity", "members": members}
            | owner
        )
    _size_hosts(doc["hosts"], servers, pick)
    return doc | {
        "servers": servers,
        "deployments": manifests,
        "server_groups": nova_groups,
    }


def _size_hosts(hosts, servers, pick):
    flavors = {name: ["large"] for name in hosts}
    for server in servers:
        flavors[server["host"]].append(server["flavor"])
    for name, host in hosts.items():
        used = zip(*map(clouds.FLAVORS.get, flavors[name]), strict=True)
        host["capacity"] = {
            kind: round(sum(amounts) / (clouds.FULL + pick.uniform(0, 0.25)))
            for kind, amounts in zip(clouds.CLASSES, used, strict=True)
        }


def _as_one_request(servers):
    """Keep each group's rule. Those with none are one group to a flavor."""
    counts, rules = Counter(), {}
    for server in servers:
        name = server["name"].rpartition("-")[0]
        if name.endswith(".loose"):
            name = server["flavor"]
        elif name.endswith(".grouped"):
            rules[name] = {"type": "anti-affinity"}
        else:
            rule, name = _GROUPS[name][1], f"{server['deployment']}.{name}"
            rules[name] = rule
        counts[name, server["flavor"]] += 1
    return {
        "name": "afresh",
        "groups": {
            n: {"flavor": f, "count": c} for (n, f), c in counts.items()
        },
        "rules": [{"members": [name], **rule} for name, rule in rules.items()],
    }
