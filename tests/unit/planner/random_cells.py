"""Small random stacks on hosts with cells, and a search of all orders."""

import functools
import random

from tests.unit import builders as b
from tests.unit.planner.cells import GPU

_POLICIES = "required", "legacy", "socket", "preferred"


def _host(rng):
    threads, cells = rng.choice((1, 1, 2)), []
    for at in range(rng.choice((1, 2, 2, 2, 2, 3, 4))):
        first = 100 * at
        cells.append(
            {
                "ram_mb": rng.choice((8192, 12288)),
                "shared": f"{first}-{first + 3}",
                "dedicated": f"{first + 4}-{first + rng.choice((7, 9, 11))}",
                "threads": threads,
                "socket": at // 2,
                "pages": {
                    "2M": rng.choice((0, 1024)),
                    "1G": rng.randint(1, 3),
                },
            }
        )
    capacity = {
        "VCPU": 4 * len(cells),
        "PCPU": 8 * len(cells),
        "MEMORY_MB": sum(cell["ram_mb"] for cell in cells),
    }
    places = [{}, *[{"cell": at} for at in range(len(cells))] * 2]
    return {
        "capacity": capacity,
        "traits": ["COMPUTE_SOCKET_PCI_NUMA_AFFINITY"]
        + ["HW_CPU_HYPERTHREADING"] * (threads > 1),
        "numa": {
            "cells": cells,
            "fill": rng.choice(("spread",) * 2 + ("pack",)),
        },
        "pci": [
            {"device": GPU} | rng.choice(places)
            for _ in range(rng.randint(1, 3))
        ],
    }


def _flavor(rng):
    nodes = rng.choice((1, 1, 1, 1, 2))
    specs = {"hw:numa_nodes": str(nodes)}
    for share, key, values in (
        (0.8, "hw:cpu_policy", ["dedicated"]),
        (0.2, "hw:mem_page_size", ["small", "large", "any", "2MB", "1GB"]),
        (0.3, "pci_passthrough:alias", ["gpu:1"]),
        (0.3, "hw:pci_numa_affinity_policy", _POLICIES),
    ):
        if rng.random() < share:
            specs[key] = rng.choice(values)
    if "hw:cpu_policy" not in specs:
        if rng.random() < 0.5:
            del specs["hw:numa_nodes"]
    elif rng.random() < 0.15:
        specs["hw:cpu_thread_policy"] = rng.choice(("require", "isolate"))
    elif rng.random() < 0.15:
        specs["hw:emulator_threads_policy"] = "isolate"
    return {
        "vcpus": nodes * rng.choice((1, 2, 2, 3, 3, 4, 4, 5, 6)),
        "ram_mb": nodes * rng.choice((1024, 1024, 2048)),
        "extra_specs": specs,
    }


def request(seed):
    """Return a snapshot, and a manifest with no rule but anti-affinity."""
    rng = random.Random(seed)
    like = _host(rng)
    hosts = {
        f"h{n}": rng.choice((like, _host(rng)))
        for n in range(rng.choice((1, 2, 2, 3)))
    }
    names = [f"g{n}" for n in range(rng.randint(2, 4))]
    flavors = {name: _flavor(rng) for name in names}
    groups = {
        name: b.group(
            rng.randint(1, 2),
            name,
            depends_on=[other for other in names[:at] if rng.random() < 0.3],
        )
        for at, name in enumerate(names)
    }
    rules = [b.rule("anti-affinity", names[0])] * (rng.random() < 0.2)
    aliases = {"gpu": {"device": GPU, "numa_policy": rng.choice(_POLICIES)}}
    return (
        b.snapshot(hosts, flavors=flavors, pci_aliases=aliases),
        b.manifest(*rules, **groups),
    )


def fits_somehow(problem):
    """Try every host for every server, in every order that `needs` allow."""
    needs, hosts = problem.needs, range(problem.hosts)
    apart = {group for rule in problem.hard for group in rule.groups}

    @functools.cache
    def rest_fit(placed, states):
        done = [
            len(on) == n.count for on, n in zip(placed, needs, strict=True)
        ]
        room = problem.free - problem.load(list(map(list, placed)))
        for group, need in enumerate(needs):
            if done[group] or not all(done[other] for other in need.after):
                continue
            for host in hosts:
                state = states[host]
                if (
                    problem.allowed(group)[host]
                    and (need.demand <= room[:, host]).all()
                    and not (group in apart and host in placed[group])
                    and (
                        state := state.after(need.guest)
                        if need.guest
                        else state
                    )
                    and rest_fit(
                        _with(
                            placed,
                            group,
                            tuple(sorted((*placed[group], host))),
                        ),
                        _with(states, host, state),
                    )
                ):
                    return True
        return all(done)

    return rest_fit(
        ((),) * len(needs), tuple(map(problem.usage.hardware, hosts))
    )


def _with(items, at, item):
    return (*items[:at], item, *items[at + 1 :])


def works(problem, verdict):
    """Say whether a verdict's guests are sure to fit in the order it gives."""
    states = list(map(problem.usage.hardware, range(problem.hosts)))
    left = {group: list(verdict.layout[group]) for group in problem.guests}
    for group, host in verdict.order:
        need = problem.needs[group]
        left[group].remove(host)
        states[host] = states[host].after(need.guest)
        if not states[host] or any(map(left.get, need.after)):
            return False
    within = (problem.load(verdict.layout) <= problem.free).all()
    return within and not (
        problem.unplaced(verdict.layout) or any(left.values())
    )
