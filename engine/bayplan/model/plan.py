"""The planner's answer.

Only `host`, `topology`, `Refusal.message`, `Refusal.funnels` and fixes that
are `operator_only` may tell of hosts, racks or other projects. The rest is
fit for a tenant to read.
"""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field


class Outcome(enum.StrEnum):
    PLANNED = "planned"
    UNCHANGED = "unchanged"
    REFUSED = "refused"
    UNDECIDED = "undecided"


class Action(enum.StrEnum):
    CREATE = "create"
    # Does nothing. It stands between two large groups, so that each server
    # of one need not list every server of the other.
    WAIT = "wait"


@dataclass(frozen=True, slots=True)
class PlannedServer:
    # Such as shop/db-0.
    id: str
    flavor: str
    host: str
    topology: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Step:
    id: int
    action: Action
    # Both None for a wait.
    server: str | None
    host: str | None
    after: tuple[int, ...]
    reason: str
    reversible: bool = True


@dataclass(frozen=True, slots=True)
class Fix:
    """A change after which the request is known to be placed."""

    # Stable, such as "relax-rule" or "free-room".
    code: str
    message: str
    operator_only: bool = False
    # The same in full, for programs: {"rule": "db-racks", "max": 2}.
    changes: tuple[Mapping[str, object], ...] = ()


@dataclass(frozen=True, slots=True)
class Funnel:
    """How the hosts were narrowed down for one group's servers."""

    group: str
    hosts: int
    # In order: each condition, and how many more hosts it removed.
    removed: tuple[tuple[str, int], ...]

    @property
    def left(self) -> int:
        return self.hosts - sum(count for _, count in self.removed)


@dataclass(frozen=True, slots=True)
class Refusal:
    """Why the request is impossible."""

    # Stable: "no-host", "capacity", "rule" or "quota".
    code: str
    message: str
    tenant_message: str
    # Names of rules, resource classes, "quota", or settings such as db.zones.
    conflict: tuple[str, ...]
    fixes: tuple[Fix, ...] = ()
    funnels: tuple[Funnel, ...] = ()
    # Whether every part of the conflict was shown to be needed.
    minimal: bool = False


@dataclass(frozen=True, slots=True)
class Capacity:
    """How many more servers of a flavor, or copies of a deployment, fit."""

    project: str
    # One of these two is None.
    flavor: str | None
    deployment: str | None
    at_least: int
    at_most: int
    message: str
    # What rules out more than `at_most`, named as in a conflict.
    limits: tuple[str, ...]
    funnels: tuple[Funnel, ...] = ()
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Doubt:
    """Why the request was neither placed nor proved impossible."""

    # Stable, such as "time-limit".
    code: str
    message: str


@dataclass(frozen=True, slots=True)
class Shortfall:
    """How far a soft rule is from being kept."""

    rule: str
    # How many servers would have to be elsewhere.
    servers: int
    message: str


@dataclass(frozen=True, slots=True)
class Plan:
    outcome: Outcome
    deployment: str
    project: str
    # The end state; empty when refused or undecided.
    servers: tuple[PlannedServer, ...] = ()
    steps: tuple[Step, ...] = ()
    refusal: Refusal | None = None
    doubt: Doubt | None = None
    shortfalls: tuple[Shortfall, ...] = ()
    warnings: tuple[str, ...] = ()
