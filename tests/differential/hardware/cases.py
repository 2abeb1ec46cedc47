"""Seeded hosts and boots, with CPUs numbered as real machines number them."""

import random

AFFINITIES = ["required", "legacy", "preferred", "socket"]
GPU, OTHER_GPU, NIC = "10de:20b5", "10de:2331", "8086:154c"
# Wrong with some flavors or with all.
DOUBTFUL = [
    ("cpu_policy", "shared"),
    ("cpu_policy", "mixed"),
    ("cpu_policy", "isolated"),
    ("cpu_thread_policy", "require"),
    ("cpu_thread_policy", "prefer"),
    ("cpu_realtime_mask", "^0-1"),
    ("cpu_realtime_mask", "3-1"),
    ("mem_page_size", "2MB"),
    ("mem_page_size", "big"),
    ("numa_nodes", "2"),
    ("numa_cpus.0", "0-1"),
    ("numa_mem.0", "1024"),
    ("pci_numa_affinity_policy", "socket"),
]
DOUBTFUL_SPECS = [
    ("hw:cpu_dedicated_mask", "0"),
    ("hw:cpu_realtime", "yes"),
    ("hw:emulator_threads_policy", "isolate"),
    ("pci_passthrough:alias", "tpu:1"),
    ("pci_passthrough:alias", "gpu"),
    ("resources:PCPU", "2"),
    ("resources:VCPU", "2"),
    ("trait:HW_CPU_HYPERTHREADING", "forbidden"),
    ("trait:HW_CPU_HYPERTHREADING", "required"),
]


def cases(seed, count):
    rng = random.Random(seed)
    for number in range(count):
        given = host(rng)
        yield {
            "name": f"{seed}-{number}",
            "host": given,
            "filters": ["NUMATopologyFilter"] * (rng.random() < 0.8),
            "pci_aliases": aliases(rng),
            "boots": [boot(rng, n, bool(given["pci"])) for n in range(10)],
        }


def aliases(rng):
    def alias(kind, *devices):
        shared = {"type": kind, "numa_policy": rng.choice(AFFINITIES)}
        return [{"device": device} | shared for device in devices]

    return {
        "gpu": alias("PCI", GPU),
        "either": alias("PCI", OTHER_GPU, GPU),
        "nic": alias("any", NIC),
        "pf": alias("PF", NIC),
    }


def host(rng):
    count, threads = rng.choice([1, 2, 2, 2, 3, 4]), rng.choice([1, 2, 2, 4])
    each, split = rng.choice([4, 6, 8]), rng.random() < 0.85
    spacing, apart = rng.choice([1, 1, 1, 8]), rng.random() < 0.6
    knows_sockets = rng.random() < 0.9
    cells = []
    for at in range(count):
        cores = [
            [
                core + thread * each * count
                if apart
                else core * threads + thread
                for thread in range(threads)
            ]
            for core in range(at * each, at * each + each)
        ]
        # The operator may keep one thread of a core for the host.
        del cores[-1][1 : 2 if rng.random() < 0.15 else 1]
        first = rng.choice([0, 1, 2])
        shared, dedicated = cores, cores
        if split:
            shared, dedicated = cores[:first], cores[first:]
        rng.shuffle(cores)
        cells.append(
            {
                "id": at * spacing,
                "socket": at // 2 if knows_sockets else "unknown",
                "shared": sorted(cpu for core in shared for cpu in core),
                "dedicated": sorted(cpu for core in dedicated for cpu in core),
                "siblings": cores,
            }
            | memory(rng)
        )
    totals = {
        "VCPU": sum(len(cell["shared"]) for cell in cells),
        "PCPU": sum(len(cell["dedicated"]) for cell in cells) * split,
        "MEMORY_MB": sum(cell["ram_mb"] for cell in cells),
    }
    ratios = {"VCPU": rng.choice([1, 4]), "MEMORY_MB": rng.choice([1, 1.5])}
    return {
        "capacity": {
            name: {
                "total": total,
                "max_unit": total,
                "allocation_ratio": ratios.get(name, 1),
            }
            for name, total in totals.items()
            if total
        },
        "traits": ["COMPUTE_SOCKET_PCI_NUMA_AFFINITY"]
        + ["HW_CPU_HYPERTHREADING"] * (threads > 1),
        "numa": {"fill": rng.choice(["spread", "pack"]), "cells": cells},
        "pci": [pool(rng, cells) for _ in range(rng.choice([0, 0, 4, 6]))],
    }


def memory(rng):
    small_gb = rng.choice([4, 8, 12])
    two_mb, one_gb = rng.choice([0, 1, 3]), rng.choice([0, 2, 4])
    return {
        "ram_mb": (small_gb + two_mb + one_gb) * 1024,
        "pages": {
            "4K": {"total": small_gb * 2**18},
            "2M": {"total": two_mb * 512, "reserved": two_mb // 3 * 256},
            "1G": {"total": one_gb},
        },
    }


def pool(rng, cells):
    device, kind = rng.choice(
        [(GPU, "PCI")] * 3 + [(OTHER_GPU, "PCI"), (NIC, "VF"), (NIC, "PF")]
    )
    return {
        "device": device,
        "type": kind,
        "count": rng.randint(1, 3),
        "cell": rng.choice([None, *[cell["id"] for cell in cells] * 3]),
    }


def boot(rng, number, has_devices):
    specs, image = {}, {}

    def maybe(share):
        return rng.random() < share

    def set_either(name, value):
        if maybe(0.2):
            image[f"hw_{name}"] = value
        else:
            specs[f"hw:{name}"] = value

    nodes = rng.choice([1, 1, 1, 2, 2, 3])
    cpus = [rng.randint(1, 5) for _ in range(nodes)]
    ram = [rng.choice([512, 1024, 2048, 3072]) for _ in range(nodes)]
    if nodes > 1 and maybe(0.5):
        for at in range(nodes):
            first = sum(cpus[:at])
            specs[f"hw:numa_cpus.{at}"] = f"{first}-{first + cpus[at] - 1}"
            specs[f"hw:numa_mem.{at}"] = str(ram[at])
    else:
        cpus, ram = cpus[:1] * nodes, ram[:1] * nodes
    if nodes > 1 or maybe(0.3):
        set_either("numa_nodes", str(nodes))
    if maybe(0.7):
        mixed = sum(cpus) > 1 and maybe(0.2)
        set_either("cpu_policy", "mixed" if mixed else "dedicated")
        if mixed:
            specs["hw:cpu_dedicated_mask"] = rng.choice(["0", "^0"])
        if maybe(0.3):
            policies = ["prefer", "isolate", "require"]
            set_either("cpu_thread_policy", rng.choice(policies))
        if maybe(0.25):
            specs["hw:emulator_threads_policy"] = "isolate"
    if maybe(0.4):
        sizes = ["small", "large", "any", "2MB", "1GB", "1048576"]
        specs["hw:mem_page_size"] = rng.choice(sizes)
    if has_devices and maybe(0.6):
        names = rng.sample(["gpu", "either", "nic", "pf"], rng.choice([1, 2]))
        asked = (f"{name}:{rng.choice([1, 1, 2])}" for name in names)
        specs["pci_passthrough:alias"] = ",".join(asked)
        if maybe(0.3):
            set_either("pci_numa_affinity_policy", rng.choice(AFFINITIES))
    if maybe(0.1):
        name, value = rng.choice(DOUBTFUL)
        side, prefix = rng.choice([(specs, "hw:"), (image, "hw_")])
        side[prefix + name] = value
    if maybe(0.1):
        specs.update([rng.choice(DOUBTFUL_SPECS)])
    flavor = {"vcpus": sum(cpus), "ram_mb": sum(ram), "extra_specs": specs}
    deletes = (
        {"deletes": rng.randrange(number)} if number and maybe(0.4) else {}
    )
    return {"flavor": flavor, "image": image} | deletes
