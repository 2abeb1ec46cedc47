"""Made-up clouds, and a stack to plan on them. The same on every run."""

import random
import uuid
from collections import Counter

from benchmarks.rows import require

# VCPU, MEMORY_MB and DISK_GB.
FLAVORS = {
    "small": (1, 2048, 20),
    "medium": (2, 4096, 40),
    "large": (4, 8192, 80),
    "xlarge": (8, 16384, 160),
    "highmem": (4, 32768, 80),
    "huge": (16, 65536, 320),
}
CLASSES = "VCPU", "MEMORY_MB", "DISK_GB"
RACK_SIZE = 20
ZONES = 3
SERVERS_PER_HOST = 10
FULL = 0.7
PROJECTS = 500

# A stack's groups: flavor, share of its servers, and rule at the rack level.
_GROUPS = {
    "web": ("small", 0.4, {"type": "anti-affinity", "max": 2}),
    "app": ("medium", 0.3, {"type": "anti-affinity", "max": 1}),
    "cache": ("large", 0.2, {"type": "quorum"}),
    "db": ("highmem", 0.1, {"type": "anti-affinity", "max": 1}),
}


def host_name(number):
    return f"compute-{number:06}"


def snapshot(size, with_servers=True):
    """Return unlike hosts, each sized so that it is about 70% full.

    Without servers, each host has the same usage under one consumer.
    """
    pick = random.Random(size)
    projects = [f"{pick.getrandbits(128):032x}" for _ in range(PROJECTS)]
    hosts, servers, allocations = {}, [], {}
    for number in range(size):
        name, rack = host_name(number), number // RACK_SIZE
        flavors = pick.choices(list(FLAVORS), k=SERVERS_PER_HOST)
        used = list(map(sum, zip(*map(FLAVORS.get, flavors), strict=True)))
        capacity = [
            round(n / (FULL + pick.uniform(-0.25, 0.25))) for n in used
        ]
        hosts[name] = {
            "topology": {"zone": f"az{rack % ZONES}", "rack": f"r{rack:05}"},
            "capacity": dict(zip(CLASSES, capacity, strict=True)),
        }
        allocations[name] = {"all": dict(zip(CLASSES, used, strict=True))}
        for at, flavor in enumerate(flavors):
            key, project = pick.getrandbits(128), pick.choice(projects)
            if with_servers:
                servers.append(
                    {
                        "name": f"server-{number}-{at}",
                        "uuid": str(uuid.UUID(int=key, version=4)),
                        "host": name,
                        "flavor": flavor,
                        "project": project,
                    }
                )
    return {
        "version": 1,
        "flavors": {
            name: {"vcpus": vcpus, "ram_mb": ram, "disk_gb": disk}
            for name, (vcpus, ram, disk) in FLAVORS.items()
        },
        "hosts": hosts,
        **({"servers": servers} if servers else {"allocations": allocations}),
    }


def stack(servers):
    """Return a manifest of four flavors, each with a rule about racks."""
    return {
        "version": 1,
        "name": "shop",
        "groups": {
            name: {"flavor": flavor, "count": round(servers * share)}
            for name, (flavor, share, _) in _GROUPS.items()
        },
        "rules": [
            {"level": "rack", "members": [name], **rule}
            for name, (_, _, rule) in _GROUPS.items()
        ],
    }


def check(plan, manifest):
    """Require a plan to place every server, with no domain over its cap."""
    require(plan["outcome"] == "planned", f"the plan is {plan['outcome']}")
    wanted = sum(group["count"] for group in manifest["groups"].values())
    require(len(plan["servers"]) == wanted, "some servers are not placed")
    for rule in manifest["rules"]:
        if "max" in rule:
            prefix = f"{manifest['name']}/{rule['members'][0]}-"
            domains = Counter(
                server["topology"].get(rule["level"], server["host"])
                for server in plan["servers"]
                if server["id"].startswith(prefix)
            )
            require(max(domains.values()) <= rule["max"], f"{rule} is broken")
