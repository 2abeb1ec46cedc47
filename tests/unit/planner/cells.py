"""Hosts with cells and GPUs, and flavors that need them, in a few words."""

from tests.unit import builders as b

GPU = "10de:20b5"
PINNED = {"hw:cpu_policy": "dedicated"}
WITH_GPU = {"pci_passthrough:alias": "gpu:1"}


def flavor(vcpus, ram_mb=1024, **specs):
    return {"vcpus": vcpus, "ram_mb": ram_mb, "extra_specs": specs}


# p4 pins four CPUs, and g4 also has a GPU.
FLAVORS = {
    **{f"p{n}": flavor(n, **PINNED) for n in range(1, 11)},
    **{f"g{n}": flavor(n, **PINNED, **WITH_GPU) for n in range(1, 9)},
    "gpu": flavor(1, **WITH_GPU),
    "paged": flavor(1, 3072, **PINNED, **{"hw:mem_page_size": "1GB"}),
    "wide": flavor(4, **PINNED, **{"hw:numa_nodes": "2"}),
}


def host(*cpus, gpus=(), pages=0, inferred=False, **more):
    """A cell for each number of dedicated CPUs, and a GPU in those listed."""
    cells = [
        {
            "ram_mb": 16384,
            "shared": f"{100 * at + 50}-{100 * at + 53}",
            "dedicated": f"{100 * at}-{100 * at + count - 1}",
            "pages": {"1G": pages},
        }
        for at, count in enumerate(cpus)
    ]
    capacity = {"PCPU": sum(cpus), "MEMORY_MB": 16384 * len(cpus)}
    return b.host(8, capacity=capacity, **more) | {
        "numa": {"cells": cells, "inferred": inferred},
        "pci": [{"device": GPU, "cell": cell} for cell in gpus],
    }


def unknown(cpus):
    """A host of which only the sums are known."""
    return b.host(8, capacity={"PCPU": cpus}, numa="unknown")


def snapshot(*hosts, **sections):
    """The hosts are h1, h2 and so on."""
    return b.snapshot(
        {f"h{n}": each for n, each in enumerate(hosts, 1)},
        flavors=FLAVORS,
        pci_aliases={"gpu": {"device": GPU, "numa_policy": "required"}},
        **sections,
    )
