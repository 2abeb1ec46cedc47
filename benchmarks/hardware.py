"""A plan of pinned servers with GPUs, beside the same without hardware."""

import copy
import itertools
import random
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

MOST_TIMES = 5
GPU = "10de:20b5"
SPECS = {"hw:cpu_policy": "dedicated", "pci_passthrough:alias": "gpu:1"}


def run(hosts=10_000, servers=100, rounds=10):
    doc = cloud_with_gpus(hosts)
    trials = [
        _planning(snapshot.read(each), servers)
        for each in (doc, without_hardware(doc))
    ]
    runtime.tune()
    runtime.keep_for_good()
    ours, plain = medians(rounds, *trials)
    yield Row(
        f"plan {servers} pinned servers with GPUs on {hosts:,} unlike hosts",
        duration(ours),
        f"the same without hardware: {duration(plain)}",
        ours / plain,
        f"at most {MOST_TIMES} times",
        ours <= MOST_TIMES * plain,
    )


def cloud_with_gpus(size):
    """Return hosts of 2 or 4 cells, each cell partly used by a few servers."""
    pick = random.Random(size)
    doc = clouds.snapshot(size, with_servers=False)
    doc["pci_aliases"] = {"gpu": {"device": GPU, "numa_policy": "required"}}
    doc["hardware_claims"] = {}
    for flavor in doc["flavors"].values():
        flavor["extra_specs"] = SPECS
    for name, host in doc["hosts"].items():
        count, cpus = pick.choice((2, 2, 4)), pick.choice((16, 24, 32, 48))
        ram_mb, gpus = cpus * pick.choice((4096, 8192)), pick.randint(0, 4)
        cells, claims = [], {}
        for cell in range(count):
            first = cell * cpus
            span = f"{first}-{first + cpus - 1}"
            cells.append({"ram_mb": ram_mb, "dedicated": span, "threads": 2})
            for at in range(pick.randint(1, 4)):
                vcpus = pick.randint(1, cpus // 4)
                pins = f"{first}-{first + vcpus - 1}"
                part = {"cell": cell, "pinned": pins, "ram_mb": vcpus * 4096}
                pci = [cell] * (at < gpus and pick.random() < 0.6)
                claims[f"{name}-{cell}-{at}"] = {"cells": [part], "pci": pci}
                first += vcpus
        host["numa"], doc["hardware_claims"][name] = {"cells": cells}, claims
        host["pci"] = [
            {"device": GPU, "cell": cell, "count": gpus}
            for cell in range(count * bool(gpus))
        ]
        host["capacity"] = {
            "PCPU": count * cpus,
            "MEMORY_MB": count * ram_mb,
            "DISK_GB": host["capacity"]["DISK_GB"],
        }
        used = sum(each["cells"][0]["ram_mb"] for each in claims.values())
        doc["allocations"][name]["all"] = {
            "PCPU": used // 4096,
            "MEMORY_MB": used,
            "DISK_GB": doc["allocations"][name]["all"]["DISK_GB"],
        }
    return doc


def without_hardware(doc):
    """Return the same sums in ordinary CPUs, with no cells or devices."""
    doc = copy.deepcopy(doc)
    del doc["pci_aliases"], doc["hardware_claims"]
    for flavor in doc["flavors"].values():
        del flavor["extra_specs"]
    for name, host in doc["hosts"].items():
        del host["numa"], host["pci"]
        for amounts in (host["capacity"], doc["allocations"][name]["all"]):
            amounts["VCPU"] = amounts.pop("PCPU")
    return doc


def _planning(cloud, servers):
    """Return a trial. Each stack is built, so the next finds new usage."""
    numbers = itertools.count()

    def trial():
        nonlocal cloud
        doc = clouds.stack(servers) | {"name": f"shop{next(numbers)}"}
        deployment = manifest.read(doc, "bench")
        began = time.process_time()
        found = plan(cloud, deployment, Budget(PATIENCE, time.monotonic))
        written = plan_format.write(found)
        took = time.process_time() - began
        clouds.check(written, doc)
        fitted = [bool(each.get("pci")) for each in written["servers"]]
        require(
            fitted == [cloud.fleet.knows_hardware] * servers,
            "some servers have no GPU",
        )
        cloud = simulation.of(cloud, deployment, found)
        return took

    return trial
