"""Making room for large servers where every host is about as full."""

import random
import time

from bayplan.formats import manifest, snapshot
from bayplan.planner import moves
from bayplan.planner.budget import Budget
from benchmarks.rows import Row, duration, require

# VCPUs and GiB.
HOSTS = (64, 256), (80, 512), (112, 384)
FLAVORS = {
    f"v{vcpus}g{vcpus * each}": (vcpus, vcpus * each)
    for vcpus in (1, 2, 4, 8, 12, 24)
    for each in (2, 3, 6)
}
WANTED = "v24g72"
TIME_LIMIT = 10


def run(hosts=2000, cases=((0.93, 50), (0.97, 50), (0.97, 100)), seeds=3):
    for full, count in cases:
        ours, plain, times = [], [], []
        for seed in range(seeds):
            doc = crowded(hosts, full, seed)
            plain.append(host_by_host(doc, count))
            cloud = snapshot.read(doc)
            wanted = manifest.read(request(count), "bench")
            began = time.process_time()
            budget = Budget(TIME_LIMIT, time.process_time)
            plan = moves.make_room(cloud, wanted, budget)
            times.append(time.process_time() - began)
            ours.append(len(plan.moves) if plan.fits else None)
        pairs = list(zip(ours, plain, strict=True))
        made = ", ".join("no plan" if n is None else str(n) for n in ours)
        yield Row(
            f"make room for {count} servers on {hosts:,} hosts, each up to "
            f"{full:.0%} full",
            f"{made} moves, in at most {duration(max(times))}",
            f"one pass, host by host: {', '.join(map(str, plain))} moves",
            None if None in ours else sum(ours) / max(1, sum(plain)),
            "always planned, in no more moves",
            all(a is not None and a <= b for a, b in pairs),
        )


def crowded(size, full, seed):
    """Fill each host until few flavors fit within `full` of it."""
    pick, hosts, servers = random.Random(seed), {}, []
    for number in range(size):
        name, (vcpus, gib) = f"h{number}", pick.choice(HOSTS)
        hosts[name] = {"capacity": {"VCPU": vcpus, "MEMORY_MB": gib * 1024}}
        left = vcpus * full, gib * full
        for flavor in pick.choices(list(FLAVORS), k=30):
            if min(rest := _less(left, flavor)) >= 0:
                left, key = rest, f"s{len(servers)}"
                servers.append({"name": key, "host": name, "flavor": flavor})
    flavors = {
        name: {"vcpus": vcpus, "ram_mb": gib * 1024}
        for name, (vcpus, gib) in FLAVORS.items()
    }
    return {"flavors": flavors, "hosts": hosts, "servers": servers}


def request(count):
    return {
        "name": "large",
        "groups": {"w": {"flavor": WANTED, "count": count}},
        "rules": [{"type": "anti-affinity", "members": ["w"]}],
    }


def host_by_host(doc, count):
    """Count the moves of one pass that evicts the largest that fit elsewhere.

    It shows that there is an answer, and how many moves are enough.
    """
    free = {
        name: (host["capacity"]["VCPU"], host["capacity"]["MEMORY_MB"] // 1024)
        for name, host in doc["hosts"].items()
    }
    flavors = {name: [] for name in free}
    for server in doc["servers"]:
        host, flavor = server["host"], server["flavor"]
        free[host] = _less(free[host], flavor)
        flavors[host].append(flavor)
    made = 0
    for host, there in flavors.items():
        trial, moved = dict(free), 0
        for flavor in sorted(there, key=FLAVORS.get, reverse=True):
            if min(_less(trial[host], WANTED)) >= 0:
                break
            able = (h for h in trial if min(_less(trial[h], flavor)) >= 0)
            if target := next((h for h in able if h != host), None):
                trial[target] = _less(trial[target], flavor)
                trial[host] = _less(trial[host], flavor, -1)
                moved += 1
        trial[host] = _less(trial[host], WANTED)
        if min(trial[host]) >= 0:
            free, made, count = trial, made + moved, count - 1
        if not count:
            break
    require(not count, "one pass found no answer to compare with")
    return made


def _less(room, flavor, times=1):
    vcpus, gib = FLAVORS[flavor]
    return room[0] - times * vcpus, room[1] - times * gib
