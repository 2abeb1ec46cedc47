"""The four constraints that rules become when new servers are placed.

Groups and domains are positions in the arrays of a placement problem.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from bayplan.planner.fit.columns import Level, Mask

# What it costs to break a constraint.
HARD = 0
PREFERRED = 1
SOFT = 1000


@dataclass(frozen=True, eq=False, kw_only=True)
class Constraint:
    cause: str
    level: Level
    groups: tuple[int, ...]
    weight: int = HARD


@dataclass(frozen=True, eq=False, kw_only=True)
class Band(Constraint):
    """For some floor, each domain has floor to floor + width members."""

    width: int
    floors: range = range(1)
    # The domains that the floor applies to; None when it is always 0.
    floored: Mask | None = None
    # Existing members, by domain.
    present: Mapping[int, int] = field(default_factory=dict)

    @property
    def ceiling(self) -> int:
        return self.floors[-1] + self.width


@dataclass(frozen=True, eq=False, kw_only=True)
class Together(Constraint):
    """All members share a domain."""

    present: Mapping[int, int] = field(default_factory=dict)


@dataclass(frozen=True, eq=False, kw_only=True)
class Separate(Constraint):
    """No domain has members of two sides."""

    # Of each group.
    side: Mapping[int, int]
    # Existing members, by domain and side.
    present: Mapping[tuple[int, int], int] = field(default_factory=dict)


@dataclass(frozen=True, eq=False, kw_only=True)
class Avoid(Constraint):
    """No member is in domain 1 of two. This is a soft host filter."""
