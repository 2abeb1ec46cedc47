"""How many vCPUs of a real trace are admitted to a fleet that is too small."""

from collections.abc import Iterator, Sequence

from benchmarks import arrivals, placers
from benchmarks.arrivals import Trace
from benchmarks.rows import Row


def run(
    huawei_hosts: Sequence[int] = (200, 400, 800),
    azure_share: float = 0.8,
    azure_every: int = 1,
) -> Iterator[Row]:
    for numa in (False, True):
        for sequence in (1, 2, 3):
            for hosts in huawei_hosts:
                yield compare(arrivals.huawei(sequence, hosts, numa))
    yield compare(arrivals.azure(azure_share, azure_every))


def compare(trace: Trace) -> Row:
    ours, spreading, best_fit = (
        placer.admitted_vcpus()
        for placer in (
            placers.Bayplan(trace),
            placers.OneByOne(trace, placers.nova_spreading),
            placers.OneByOne(trace, placers.best_fit),
        )
    )

    def share(vcpus: int) -> str:
        return f"{vcpus:,} ({vcpus / trace.upper_bound:.1%})"

    return Row(
        f"admit {trace.name}; upper bound {trace.upper_bound:,} vCPUs",
        share(ours),
        f"Nova's spreading {share(spreading)}, best fit {share(best_fit)}",
        ours / max(spreading, best_fit),
        "more than both",
        ours > max(spreading, best_fit),
    )
