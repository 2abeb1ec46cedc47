"""Google's machine reassignment instances, placed on empty hosts."""

import itertools
import json
from collections.abc import Iterator

from benchmarks import tight
from benchmarks.rows import Row
from benchmarks.tight import Instance, Result
from tests.support.paths import corpus


def run(seconds: float = 60, every: int = 1) -> Iterator[Row]:
    instances = [instance(name) for name in names()[::every]]
    ours, first_fit, cp_sat = (
        tight.tally(packer, instances, seconds)[Result.PACKED]
        for packer in (
            tight.bayplan,
            tight.first_fit_decreasing,
            tight.plain_cp_sat,
        )
    )
    yield Row(
        f"pack {len(instances)} ROADEF 2012 instances, {seconds:g} s each",
        f"{ours} packed",
        f"first-fit-decreasing {first_fit}, plain CP-SAT {cp_sat}",
        ours / len(instances),
        "all packed",
        ours == len(instances),
    )


def names() -> list[str]:
    listed = corpus("packing", "roadef2012", "expected.json").read_text()
    return [entry["instance"] for entry in json.loads(listed)]


def instance(name: str) -> Instance:
    """Read capacities, demands and services, and pass over the rest."""
    text = corpus("packing", "roadef2012", f"model_{name}.txt").read_text()
    numbers = map(int, text.split())

    def take(count: int) -> tuple[int, ...]:
        return tuple(itertools.islice(numbers, count))

    resources = next(numbers)
    take(2 * resources)
    machines = next(numbers)
    hosts = [
        take(2 + 2 * resources + machines)[2 : 2 + resources]
        for _ in range(machines)
    ]
    for _ in range(next(numbers)):
        take(take(2)[1])
    items = []
    services: dict[int, list[int]] = {}
    for process in range(next(numbers)):
        service, *demand, _ = take(resources + 2)
        items.append(tuple(demand))
        services.setdefault(service, []).append(process)
    conflicts = [each for each in services.values() if len(each) > 1]
    return Instance(name, hosts, items, conflicts)
