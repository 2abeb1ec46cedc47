"""Public arrival traces as stacks, each with a fleet too small for it."""

import csv
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tests.support.paths import corpus

# vCPUs and MiB of memory.
Size = tuple[int, int]

AFFINITY, ANTI_AFFINITY, FAULT_DOMAIN = (
    "affinity",
    "anti-affinity",
    "fault_domain",
)
AZURE_HOST: Size = (48, 128 * 1024)


class Arrival(NamedTuple):
    size: Size
    leaves_at: float = math.inf
    # Members of a fault_domain group share no rack unless they share this.
    side: str = ""
    # Over how many NUMA cells it is split evenly.
    cells: int = 1


class Stack(NamedTuple):
    """Servers that are admitted together or not at all."""

    at: int
    servers: list[Arrival]
    # One group may grow by several stacks.
    rule: str = ""
    group: str = ""


@dataclass(frozen=True)
class Trace:
    name: str
    hosts: list[Size]
    racks: list[int]
    stacks: list[Stack]
    # No placer admits more vCPUs, even one that knows the future.
    upper_bound: int
    # Each host's NUMA cells, if they are kept apart. Then servers are pinned.
    cells: list[list[Size]] | None = None


def huawei(sequence: int, hosts: int, numa: bool = False) -> Trace:
    """No server leaves. Without `numa`, a host's nodes are added together."""
    cells = [
        [
            (int(row[f"numa{n}_vcpus"]), int(row[f"numa{n}_ram_gb"]) * 1024)
            for n in (0, 1)
        ]
        for row in _rows("huawei-topology", "hosts.csv")
    ][:hosts]
    sizes = [(one[0] + other[0], one[1] + other[1]) for one, other in cells]
    racks = [int(r["rack_id"]) for r in _rows("huawei-topology", "racks.csv")]
    stacks = []
    for (rule, group), rows in itertools.groupby(
        _rows("huawei-topology", f"requests_c{sequence}.csv"),
        lambda row: (row["strategy"], row["group"]),
    ):
        servers = [
            Arrival(
                (int(row["flavor_vcpus"]), int(row["flavor_ram"]) * 1024),
                side=row["domain"] if rule == FAULT_DOMAIN else "",
                cells=int(row["numa"]) if numa else 1,
            )
            for row in rows
        ]
        if rule:
            stacks.append(Stack(0, servers, rule, f"{rule}-{group}"))
        else:
            stacks += (Stack(0, [server]) for server in servers)
    asked = [server.size for stack in stacks for server in stack.servers]
    return Trace(
        f"Huawei {sequence} on {hosts} hosts" + " with NUMA" * numa,
        sizes,
        racks[:hosts],
        stacks,
        _most_vcpus(asked, sizes),
        cells if numa else None,
    )


def azure(share: float, every: int = 1) -> Trace:
    """Like hosts, with `share` of the vCPUs that the trace's peak needs."""
    stacks = []
    for (at, _), rows in itertools.groupby(
        _rows("azure-2017", "requests.csv"),
        lambda row: (int(row["time_s"]), row["batch"]),
    ):
        servers = [
            Arrival(
                (int(row["vcpus"]), int(row["ram_mb"])),
                at + float(row["lifetime_s"] or math.inf),
            )
            for row in rows
            for _ in range(int(row["count"]))
        ]
        stacks.append(Stack(at, servers))
    stacks = stacks[::every]
    changes = sorted(
        change
        for stack in stacks
        for (vcpus, _), leaves_at, *_ in stack.servers
        for change in ((stack.at, vcpus), (leaves_at, -vcpus))
    )
    peak = max(itertools.accumulate(vcpus for _, vcpus in changes))
    hosts = int(peak * share) // AZURE_HOST[0]
    asked = sum(vcpus for _, vcpus in changes if vcpus > 0)
    return Trace(
        f"Azure on {hosts} hosts",
        [AZURE_HOST] * hosts,
        [0] * hosts,
        stacks,
        # What is too much at the peak must have been refused.
        asked - (peak - hosts * AZURE_HOST[0]),
    )


def _most_vcpus(asked: list[Size], hosts: list[Size]) -> int:
    """Fill one pool of all the hosts, least memory for each vCPU first."""
    vcpus, memory = map(sum, zip(*hosts, strict=True))
    admitted = 0.0
    for cores, ram in sorted(asked, key=lambda size: size[1] / size[0]):
        share = min(1, memory / ram)
        admitted, memory = admitted + cores * share, memory - ram * share
    return min(vcpus, int(admitted))


def _rows(folder: str, name: str) -> Iterator[dict[str, str]]:
    with corpus("traces", folder, name).open() as lines:
        yield from csv.DictReader(lines)
