"""Vector packing instances on exactly their optimal number of hosts."""

import csv
import random
from collections.abc import Iterator

from benchmarks import tight
from benchmarks.rows import Row
from benchmarks.tight import Instance, Result
from tests.support.paths import corpus


def run(seconds: float = 10, every: int = 1) -> Iterator[Row]:
    known = known_optima()[::every]
    instances = [instance(row) for row in known]
    ours = tight.tally(tight.bayplan, instances, seconds)
    packed, wrong = ours[Result.PACKED], ours[Result.CALLED_IMPOSSIBLE]
    paper = sum(row["best_heuristic"] == row["optimum"] for row in known)
    first_fit, cp_sat = (
        tight.tally(packer, instances, seconds)[Result.PACKED]
        for packer in (tight.first_fit_decreasing, tight.plain_cp_sat)
    )
    yield Row(
        f"pack {len(instances)} vector instances, {seconds:g} s each",
        f"{packed} packed, {wrong} called impossible",
        f"the paper's best heuristic {paper}, first-fit-decreasing "
        f"{first_fit}, plain CP-SAT {cp_sat}",
        packed / len(instances),
        "at least 0.9 packed, none called impossible",
        packed >= 0.9 * len(instances) and not wrong,
    )


def known_optima() -> list[dict[str, str]]:
    with corpus("packing", "vector", "expected.csv").open() as lines:
        return [row for row in csv.DictReader(lines) if row["optimum"]]


def instance(row: dict[str, str]) -> Instance:
    text = corpus("packing", "vector", row["file"]).read_text()
    lines = [tuple(map(int, line.split())) for line in text.splitlines()]
    capacity, items = lines[1], [line for line in lines[3:] if line]
    sizes = [item[:-1] for item in items for _ in range(item[-1])]
    # Some files list their items in the order of a solution.
    random.Random(row["file"]).shuffle(sizes)
    return Instance(row["file"], [capacity] * int(row["optimum"]), sizes)
