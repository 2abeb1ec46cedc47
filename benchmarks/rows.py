"""What a benchmark reports."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass


class WrongAnswer(Exception):
    """The work was not done right, so its speed means nothing."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise WrongAnswer(otherwise)


@dataclass(frozen=True)
class Row:
    work: str
    # With their units. The peer's is from the same run, and names the peer.
    ours: str
    peer: str
    ratio: float | None
    target: str
    met: bool

    def __str__(self) -> str:
        facts = {
            "Bayplan": self.ours,
            "beside": self.peer,
            "ratio": "" if self.ratio is None else f"{self.ratio:,.2f}",
            "target": f"{self.target}: {'met' if self.met else 'MISSED'}",
        }
        lines = (f"  {name:<9}{fact}" for name, fact in facts.items() if fact)
        return "\n".join([self.work, *lines])


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.1f} ms"


def durations(times: Sequence[float]) -> str:
    median, slow = (
        statistics.median(times),
        sorted(times)[len(times) * 99 // 100],
    )
    return f"{duration(median)} (99% of {len(times):,} in {duration(slow)})"
