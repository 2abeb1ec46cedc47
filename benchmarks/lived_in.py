"""Clouds that have been in use: real sizes, placed with no thought."""

import functools
import random

from benchmarks import arrivals

VCPUS, RAM_MB = 96, 256 * 1024
RACK_SIZE = 10
GROUP_SIZE = 3
# How many servers in a row may fit nowhere before the cloud counts as full.
_MOST_MISSES = 200


@functools.cache
def sizes():
    """Return each server of the Huawei trace that a host could take."""
    stacks = arrivals.huawei(1, 1).stacks
    asked = (server.size for stack in stacks for server in stack.servers)
    return [size for size in asked if size[0] <= VCPUS and size[1] <= RAM_MB]


def snapshot(fill, seed, hosts=100, drawn_from=None):
    """Return like hosts whose scarcer resource is `fill` used, such as 0.7.

    Half of the servers are in anti-affine threes. Sizes are vCPUs and MiB,
    drawn from the Huawei trace unless others are given.
    """
    pick, drawn_from = random.Random(seed), drawn_from or sizes()
    names = [f"h{number:05}" for number in range(hosts)]
    free = dict.fromkeys(names, (VCPUS, RAM_MB))
    servers, groups, flavors = [], [], {}
    used_vcpus = used_ram = misses = 0

    def homes(vcpus, ram, count):
        def fits(name):
            return free[name][0] >= vcpus and free[name][1] >= ram

        found = list(filter(fits, pick.sample(names, min(hosts, 30))))
        if len(found) < count:
            found = list(filter(fits, pick.sample(names, min(hosts, 1000))))
        return found[:count] if len(found) >= count else []

    while misses < _MOST_MISSES and (
        max(used_vcpus / VCPUS, used_ram / RAM_MB) < fill * hosts
    ):
        vcpus, ram = pick.choice(drawn_from)
        grouped = 2 * GROUP_SIZE * len(groups) < len(servers)
        grouped = grouped and hosts >= GROUP_SIZE
        chosen = homes(vcpus, ram, GROUP_SIZE if grouped else 1)
        misses = 0 if chosen else misses + 1
        flavor, members = f"c{vcpus}-m{ram}", []
        for host in chosen:
            flavors[flavor] = {"vcpus": vcpus, "ram_mb": ram, "disk_gb": 0}
            free[host] = free[host][0] - vcpus, free[host][1] - ram
            used_vcpus, used_ram = used_vcpus + vcpus, used_ram + ram
            members.append(f"s{len(servers):06}")
            servers.append(
                {"name": members[-1], "host": host, "flavor": flavor}
            )
        if grouped and members:
            groups.append(
                {
                    "name": f"g{len(groups):06}",
                    "policy": "anti-affinity",
                    "members": members,
                }
            )
    return {
        "version": 1,
        "flavors": flavors,
        "hosts": {
            name: {
                "topology": {"rack": f"r{number // RACK_SIZE:04}"},
                "capacity": {"VCPU": VCPUS, "MEMORY_MB": RAM_MB},
            }
            for number, name in enumerate(names)
        },
        "servers": servers,
        "server_groups": groups,
    }
