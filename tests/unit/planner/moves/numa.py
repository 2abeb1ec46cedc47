"""Tiny clouds with cells, pages and GPUs, and every way to move their servers.

The search here shares only the model's fit with the planner.
"""

import contextlib

from bayplan.formats import snapshot
from bayplan.model.errors import InvalidInput
from bayplan.model.hardware import fit
from bayplan.model.hardware.claim import Usage
from tests.unit import builders as b
from tests.unit.planner.moves import awkward

GPU = "10de:20b5"
LIVE = {"live_migratable": "true"}


def _flavor(vcpus, ram_gb=1, **specs):
    specs = {key.replace("__", ":"): value for key, value in specs.items()}
    return {"vcpus": vcpus, "ram_mb": 1024 * ram_gb, "extra_specs": specs}


def _pinned(vcpus, **specs):
    return _flavor(vcpus, hw__cpu_policy="dedicated", **specs)


# p4 pins four CPUs, and g4 has a GPU beside them.
FLAVORS = {
    **{f"p{n}": _pinned(n) for n in range(1, 9)},
    **{f"g{n}": _pinned(n, pci_passthrough__alias="gpu:1") for n in (1, 2, 4)},
    "wide2": _pinned(2, hw__numa_nodes="2"),
    "large": _pinned(1, hw__mem_page_size="large"),
    "1g": _pinned(1, hw__mem_page_size="1GB"),
    "unpinned-gpu": _flavor(1, pci_passthrough__alias="gpu:1"),
    **{f"v{n}": _flavor(1, resources__VGPU=str(n)) for n in (1, 2)},
}
_DRAWN = ("p1", "p2", "p2", "p3", "p3", "p4", "g1", "g2")
_DRAWN += ("wide2", "large", "1g", "unpinned-gpu")


def host(*cpus, gpus=(), pages=None, **numa):
    """Each cell has so many dedicated CPUs, and `gpus` has each one's cell."""
    starts = [sum(cpus[:at]) for at in range(len(cpus))]
    cells = [
        {"ram_mb": 16384, "dedicated": f"{start}-{start + count - 1}"}
        | {"pages": pages or {}}
        for start, count in zip(starts, cpus, strict=True)
    ]
    return b.host(64, capacity={"PCPU": sum(cpus)}) | {
        "numa": {"cells": cells, **numa},
        "pci": [{"device": GPU, "cell": cell, "tags": LIVE} for cell in gpus],
    }


def cards(*sizes):
    return {
        f"card{n}": {"capacity": {"VGPU": size}}
        for n, size in enumerate(sizes)
    }


def document(hosts, *servers, live_gpus=True, **sections):
    """Servers are given cells in their order, unless they list their own."""
    listed = [s if isinstance(s, dict) else b.server(*s) for s in servers]
    return b.snapshot(
        hosts,
        flavors=FLAVORS,
        servers=listed,
        pci_aliases={
            "gpu": {
                "device": GPU,
                "numa_policy": "required",
                "tags": LIVE if live_gpus else {},
            }
        },
        **sections,
    )


def cloud(hosts, *servers, **more):
    return snapshot.read(document(hosts, *servers, **more))


def crowded(pick, hosts=3, servers=5, cpus=(2, 3, 4)):
    """Make up a cloud in which h0 has servers, and the rest little room."""
    layouts = {
        f"h{n}": host(
            *(pick.choice(cpus) for _ in range(2)),
            gpus=pick.choice([(), (0,), (1,), (0, 1)]),
            pages=pick.choice(
                [{}, {"1G": 1}, {"2M": 512}, {"1G": 1, "2M": 512}]
            ),
            fill=pick.choice(["spread", "pack"]),
        )
        for n in range(hosts)
    }
    empty, placed = cloud(layouts), []
    states = {name: empty.hardware_state(name) for name in layouts}
    for _ in range(servers * 4):
        name = pick.choice(sorted(layouts)) if placed[1:] else "h0"
        after = states[name].after(guest_of(empty, kind := flavor(pick)))
        if after and len(placed) < servers:
            states[name] = after
            placed.append((f"s{len(placed)}", name, kind))
    return cloud(layouts, *placed)


def awkward_cloud(pick):
    """Give hardware to a cloud that has rules, states and holds."""
    doc, request = awkward.cloud(pick)
    odd = [
        _pinned(2, hw__cpu_thread_policy="require"),
        _pinned(1, hw__emulator_threads_policy="isolate"),
        *(_flavor(1, resources__VGPU=str(n)) for n in (1, 2)),
        _flavor(1),
    ]
    kinds = odd + [FLAVORS[name] for name in _DRAWN]
    doc["flavors"] |= {f"c{n}": pick.choice(kinds) for n in (1, 2, 3)}
    doc["pci_aliases"] = document({}, live_gpus=pick.random() < 0.5)[
        "pci_aliases"
    ]
    for spare in range(1, 8):
        for each in doc["hosts"].values():
            cpus = [2 * pick.randint(spare, spare + 1) for _ in range(2)]
            cells = [n % 2 for n in range(pick.randint(spare - 1, spare))]
            pages = {"1G": pick.randint(spare - 1, spare), "2M": 512 * spare}
            each |= host(
                *cpus, gpus=cells, pages=pages, inferred=pick.random() < 0.1
            ) | {
                "topology": each["topology"],
                "providers": cards(spare + 1, 2),
                "traits": ["HW_CPU_HYPERTHREADING"],
            }
            for cell in each["numa"]["cells"]:
                cell["threads"] = 2
        with contextlib.suppress(InvalidInput):
            return b.read(doc, request)
    return b.read(doc, request)


def flavor(pick):
    return pick.choice(_DRAWN)


def guest_of(cloud, flavor):
    return cloud.demand(cloud.flavor(flavor), False, None).guest


def start(cloud):
    """A layout has each server's host and claim."""
    return {
        key: (each.host, cloud.hardware_claim(each.host, key))
        for key, each in sorted(cloud.servers.items())
    }


def arrival(cloud, layout, guest, name):
    """Return what Nova would give a server on a host, or None."""
    hardware = cloud.fleet[name].hardware
    claims = (claim for at, claim in layout.values() if at == name)
    ratios = cloud.hardware_state(name).ratios
    found = fit.outcomes(hardware, ratios, Usage.of(hardware, claims), guest)
    return found[0] if found else None


def migrated(cloud, layout, key, name, live=True):
    guest = cloud.demand_of(cloud.servers[key]).guest
    claim, had = arrival(cloud, layout, guest, name), layout[key][1]
    if claim and live and had.cells:
        return (
            claim if claim.cells[0].page_kb == had.cells[0].page_kb else None
        )
    return claim


def reachable(cloud, closed=()):
    """Yield each layout that live migrations reach, with the fewest moves."""
    layouts, moves = [start(cloud)], 0
    seen = {tuple(layouts[0].values())}
    while layouts:
        yield from ((layout, moves) for layout in layouts)
        earlier, layouts, moves = layouts, [], moves + 1
        for layout in earlier:
            for key, (source, _) in layout.items():
                for name in cloud.fleet.position.keys() - {source, *closed}:
                    claim = migrated(cloud, layout, key, name)
                    new = layout | {key: (name, claim)}
                    if claim and tuple(new.values()) not in seen:
                        seen.add(tuple(new.values()))
                        layouts.append(new)


def best_drain(cloud, name):
    """Return the fewest left behind, and then the fewest moves."""
    best = (len(cloud.servers) + 1, 0)
    for layout, moves in reachable(cloud, [name]):
        left = sum(at == name for at, _ in layout.values())
        if not (best := min(best, (left, moves)))[0]:
            break
    return best


def fewest_for_room(cloud, flavor, count):
    """Return the fewest moves after which new servers fit, or None."""
    guest = guest_of(cloud, flavor)
    for layout, moves in reachable(cloud):
        built = dict(layout)
        for name in cloud.fleet.position:
            while claim := arrival(cloud, built, guest, name):
                built[len(built)] = name, claim
        if len(built) - len(layout) >= count:
            return moves
    return None


def replayed(cloud, plan, pick):
    """Start and end steps in a random order that the plan allows.

    Return the claim that Nova would give each step, by its id.
    """
    layout, given, done = start(cloud), {}, set()
    running, steps = [], list(plan.steps)
    while steps or running:
        ready = [step for step in steps if done.issuperset(step.after)]
        step = pick.choice(ready + running)
        if step in running:
            running.remove(step)
            done.add(step.id)
            if step.takes:
                layout[step.key or step.server] = layout.pop(step.id)
            continue
        steps.remove(step)
        running.append(step)
        if step.takes and step.key:
            live = step.action == "migrate" and not step.cold
            claim = migrated(cloud, layout, step.key, step.host, live)
        elif step.takes:
            guest = guest_of(cloud, step.takes.flavor)
            claim = arrival(cloud, layout, guest, step.host)
        else:
            continue
        layout[step.id] = step.host, claim
        given[step.id] = claim
    return given
