"""The planner's answer.

Only `host`, `source`, `topology`, `claim`, slots, `Refusal.message`,
`Refusal.funnels` and fixes that are `operator_only` may name hosts, racks,
cells or other projects. The rest is safe for a tenant to read.
"""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field

from bayplan.model.deployment import Member
from bayplan.model.hardware.claim import Claim
from bayplan.model.project_resources import Port, Volume
from bayplan.model.step import Step

# Codes of an undecided answer. It would destroy something before Nova has
# accepted a server whose cells or devices could not be checked:
UNCHECKED = "unchecked"
# It does not fit, if the inferred usage of cells and devices is right:
INFERRED = "inferred-usage"
# Stands for a conflict's cells and devices in all that a tenant reads.
HARDWARE = "hardware"


class Outcome(enum.StrEnum):
    PLANNED = "planned"
    UNCHANGED = "unchanged"
    REFUSED = "refused"
    UNDECIDED = "undecided"
    # For a drain or a repair: some servers cannot move, and the others do.
    PARTIAL = "partial"


class Status(enum.StrEnum):
    NEW = "new"
    EXISTING = "existing"
    OBSOLETE = "obsolete"


class Way(enum.StrEnum):
    """How a server is changed, the least disruptive first if it exists."""

    NOTHING = "nothing"
    IN_PLACE = "in-place"
    RESTART = "restart"
    MIGRATE = "migrate"
    RESIZE = "resize"
    REBUILD = "rebuild"
    REPLACE = "replace"
    CREATE = "create"
    DETACH = "detach"
    DELETE = "delete"


@dataclass(frozen=True, slots=True)
class Difference:
    # flavor, image, user_data, key, metadata, tags, networks, disk, zone,
    # server_group, security_groups, addresses, volume, balancer, balanced,
    # members, rules, state, owner (an adoption) or request.
    name: str
    # Plain JSON values. User data is given by its digest.
    before: object
    after: object


@dataclass(frozen=True, slots=True)
class ServerChange:
    # Such as shop/db-0.
    id: str
    status: Status
    # The most disruptive change needed: a resize may also set new tags.
    way: Way
    # Server.key, unless there is no server yet.
    key: str | None = None
    differences: tuple[Difference, ...] = ()
    # For an existing server: its name in Nova, and its current host.
    name: str | None = None
    host: str | None = None


@dataclass(frozen=True, slots=True)
class Drift:
    """A difference from the manifest that was made outside Bayplan."""

    member: Member
    # Server.key, unless the server is gone.
    key: str | None
    # image, flavor, metadata, tags, networks, security_groups, volumes, zone
    # or state.
    name: str
    # Plain JSON values.
    expected: object
    found: object
    # The change that would undo it. NOTHING for what was only added by hand.
    way: Way
    # Whether it is outside this request's scope, though a fix loses no data.
    out_of_scope: bool = False

    @property
    def costs_data(self) -> bool:
        return self.way in (Way.REBUILD, Way.REPLACE)

    @property
    def stays(self) -> bool:
        return self.costs_data or self.out_of_scope or self.way is Way.NOTHING


@dataclass(frozen=True, slots=True)
class Claimant:
    """A non-member that has a member's id in its metadata."""

    member: Member
    key: str
    name: str
    host: str | None


class ResourceStatus(enum.StrEnum):
    """The status of a reserved address or a persistent disk."""

    EXISTING = "existing"
    DESIRED = "desired"
    OBSOLETE = "obsolete"


@dataclass(frozen=True, slots=True)
class Growth:
    """Whether a group could grow to its `max` today."""

    group: str
    max: int
    # None if that was not decided.
    reachable: bool | None
    message: str


@dataclass(frozen=True, slots=True)
class PlannedServer:
    # Such as shop/db-0.
    id: str
    flavor: str
    host: str
    topology: Mapping[str, str] = field(default_factory=dict)
    claim: Claim | None = None


@dataclass(frozen=True, slots=True)
class Fix:
    """A change after which the request is known to be placed."""

    # Stable, such as "relax-rule" or "free-room".
    code: str
    message: str
    operator_only: bool = False
    # The fix in machine-readable form: {"rule": "db-racks", "max": 2}.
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

    # Stable: "no-host", "capacity", "rule", "quota", "protected",
    # "availability", "address", "disk", "attachment", "fencing" or
    # "not-allowed".
    code: str
    message: str
    tenant_message: str
    # Names of rules, resource classes, "quota", or settings such as db.zones.
    conflict: tuple[str, ...]
    fixes: tuple[Fix, ...] = ()
    funnels: tuple[Funnel, ...] = ()
    # Whether every part of the conflict was shown to be needed.
    minimal: bool = False
    # The parts of the conflict that a tenant sees only as HARDWARE.
    private: tuple[str, ...] = ()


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
    # If a number was wanted: whether more hosts would make it fit, and which.
    # The last two are for operators only.
    wanted: int | None = None
    advice: str | None = None
    fix: Fix | None = None


@dataclass(frozen=True, slots=True)
class UndecidedReason:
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
    undecided: UndecidedReason | None = None
    shortfalls: tuple[Shortfall, ...] = ()
    warnings: tuple[str, ...] = ()
    # One for each server that the plan changes.
    changes: tuple[ServerChange, ...] = ()
    # A digest of the request and of the deployment's servers as they were,
    # by which a saved plan is known to be stale.
    fingerprint: str | None = None
    reservations: tuple[tuple[ResourceStatus, Port], ...] = ()
    volumes: tuple[tuple[ResourceStatus, Volume], ...] = ()
    growth: tuple[Growth, ...] = ()
    # Drift of the servers that the plan does not delete.
    drift: tuple[Drift, ...] = ()
    claimants: tuple[Claimant, ...] = ()
    # The ids of the servers that need NUMA cells or PCI devices of a host
    # whose own are not known.
    unchecked: tuple[str, ...] = ()

    @property
    def fits(self) -> bool:
        return self.outcome in (Outcome.PLANNED, Outcome.UNCHANGED)
