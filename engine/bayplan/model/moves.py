"""Plans that move running servers, and what an audit finds.

All of it names hosts and many projects, so it is for operators only.
"""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from bayplan.model.awkward import Awkward, StoppedServer, Way
from bayplan.model.campaign import Skipped, Wave
from bayplan.model.deployment import Deployment
from bayplan.model.fleet import HOST
from bayplan.model.plan import Plan
from bayplan.model.resources import Amounts
from bayplan.model.rule import RuleType
from bayplan.model.server import GROUP_RULE, ServerGroup
from bayplan.model.step import Action, Step


class RuleKey(NamedTuple):
    """A rule's stable id, such as shop/db-racks."""

    # Empty for a rule that stacks share.
    project: str
    # Empty for a shared rule, and for a Nova group's: server-group:ID for
    # hosts, and server-group:ID@LEVEL for another level.
    deployment: str
    name: str

    def __str__(self) -> str:
        return "/".join(filter(None, (self.deployment, self.name)))

    @classmethod
    def of_group(cls, group: ServerGroup, level: str = HOST) -> "RuleKey":
        suffix = "" if level == HOST else f"@{level}"
        return cls(group.project, "", GROUP_RULE + group.id + suffix)

    def group(self, groups: Mapping[str, ServerGroup]) -> ServerGroup | None:
        """Find the Nova group whose rule this is."""
        if self.deployment or not self.name.startswith(GROUP_RULE):
            return None
        # In a written snapshot, a group's name may serve as its id.
        word = self.name.removeprefix(GROUP_RULE)
        return groups.get(word) or groups.get(word.rpartition("@")[0])

    def label(self, groups: Mapping[str, ServerGroup]) -> str:
        """Return what messages call it: a Nova group goes by its name."""
        group = self.group(groups)
        return group.cause if group else str(self)


@dataclass(frozen=True, slots=True)
class MoveOptions:
    """What the operator allows a plan to do."""

    # How many moves may be entering or leaving one host at once.
    per_host: int = 2
    # A server that has to move may be stopped: cold-migrated if Nova will not
    # move it live, or shelved if it is in a Nova hard-affinity group.
    allow_downtime: bool = False
    move_protected: bool = False
    # The down hosts that may be evacuated. None means those forced down.
    fenced: frozenset[str] | None = None
    # Pairs of hosts that a run has found to be in different cells.
    apart: frozenset[frozenset[str]] = frozenset()
    # Hosts that no server may arrive on, since steps have failed there.
    avoid: frozenset[str] = frozenset()
    # Server keys, each with a host that Nova has refused to that server.
    refused: frozenset[tuple[str, str]] = frozenset()
    # The ways out for any awkward server. `allow_downtime` stands for COLD.
    ways: frozenset[Way] = frozenset()
    # Server keys, each with the one way out that it may take.
    chosen: frozenset[tuple[str, Way]] = frozenset()
    # The hard rules that may be broken, for servers that could not move else.
    bend: frozenset[RuleKey] = frozenset()
    # What is on record as stopped in place. Only an evacuation moves those.
    stopped: frozenset[StoppedServer] = frozenset()
    # The rules on record as bent, each with a host that it was bent for.
    bent_for: frozenset[tuple[RuleKey, str]] = frozenset()
    # The hosts that the run of an undrain has seen up already.
    returned: frozenset[str] = frozenset()

    def allows(self, key: str, way: Way) -> bool:
        if self.chosen and any((key, each) in self.chosen for each in Way):
            return (key, way) in self.chosen
        return self.allow_downtime if way is Way.COLD else way in self.ways


DEFAULT_MOVE_OPTIONS = MoveOptions()


@dataclass(frozen=True, slots=True)
class Violation:
    """A hard rule that does not hold."""

    rule: RuleKey
    type: RuleType
    level: str
    # The fewest servers that would have to be elsewhere.
    excess: int
    # The keys of the servers that break the rule, and their hosts.
    servers: tuple[str, ...]
    hosts: tuple[str, ...]
    message: str


@dataclass(frozen=True, slots=True)
class Move(Step):
    """A migrate or an evacuate, with `key`, `source`, `takes` and `frees`."""

    project: str | None = None
    # The server's name in Nova. An adopted member's differs from its id.
    name: str | None = None
    # The vm_state to restore, since an evacuation or an unshelve changes it.
    state: str = "active"
    # If set, the move is two steps: a stop, which shelves and offloads the
    # server, and a migrate, which unshelves it on `host`.
    shelved: bool = False

    @property
    def in_place(self) -> bool:
        """Whether it only stops or starts a server that stays on its host."""
        return self.action in (Action.STOP, Action.START) and not self.shelved


@dataclass(frozen=True, slots=True)
class Stranded:
    """A server that should leave its host but cannot be moved."""

    id: str
    key: str
    project: str | None
    host: str
    # Stable: "no-host", "capacity", "rule", "protected", "server-state",
    # "not-fenced", "nova-affinity", "nova-refuses", "needs-downtime",
    # "in-place" or "time-limit".
    code: str
    message: str
    # Whether it cannot move at all, or no plan leaves fewer servers behind.
    proved: bool
    # What prevents the move, named as in Refusal.conflict.
    conflict: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Dependent:
    """What still needs a drained host, though it does not run there."""

    # The id of a server, or the name of the deployment whose plan it is.
    id: str
    project: str | None
    host: str
    # Stable: "unconfirmed-resize", "moving" or "plan".
    code: str
    message: str
    key: str | None = None
    plan_id: str | None = None


@dataclass(frozen=True, slots=True)
class Downtime:
    """Servers that are off while they move, or are stopped in place."""

    # The Nova hard-affinity group that is shelved, if one is.
    rule: RuleKey | None
    # By Server.key.
    servers: tuple[str, ...]
    message: str


class RebalanceGoal(enum.StrEnum):
    """What a rebalance optimizes for."""

    FREE_HOSTS = "free-hosts"
    EVEN_LOAD = "even-load"
    REAL_LOAD = "real-load"
    ROOM = "room"


class RoomFor(NamedTuple):
    """The flavor to make room for, and the project that would use it."""

    flavor: str
    project: str


class RoomMade(NamedTuple):
    """How many more servers of a flavor fit, before and after some moves."""

    flavor: str
    before: int
    after: int


class Purpose(enum.StrEnum):
    DRAIN = "drain"
    UNDRAIN = "undrain"
    REPAIR = "repair"
    REBALANCE = "rebalance"
    MAKE_ROOM = "make-room"
    MAINTAIN = "maintain"


@dataclass(frozen=True, slots=True)
class MovePlan(Plan):
    """A plan whose steps are moves. It has no `deployment` or `project`.

    The exception is --make-room, where a deployment's steps follow the moves.
    """

    purpose: Purpose = Purpose.DRAIN
    options: MoveOptions = DEFAULT_MOVE_OPTIONS
    # For --make-room: the manifest, and its own plan to run after the moves.
    manifest: Deployment | None = None
    own: Plan | None = None
    # The hosts that end empty, apart from `stranded` servers.
    vacated: tuple[str, ...] = ()
    stranded: tuple[Stranded, ...] = ()
    # For a drain: other reasons why its hosts cannot be switched off yet.
    dependents: tuple[Dependent, ...] = ()
    # The rules that the plan repairs, and the violations that will remain.
    repaired: tuple[RuleKey, ...] = ()
    still_broken: tuple[Violation, ...] = ()
    downtime: tuple[Downtime, ...] = ()
    awkward: tuple[Awkward, ...] = ()
    # The keys of servers that stay on the hosts, off, and are not stranded.
    in_place: tuple[str, ...] = ()
    # The rules of `options.bend`, as the moves leave them broken.
    bent: tuple[Violation, ...] = ()
    # Whether it is proved that no plan does as much in fewer moves.
    fewest: bool = False
    # For a campaign: its waves, and how many any plan would need.
    waves: tuple[Wave, ...] = ()
    least_waves: int = 0
    skipped: tuple[Skipped, ...] = ()
    room: RoomMade | None = None

    @property
    def moves(self) -> tuple[Move, ...]:
        """The steps that put a server on a new host."""
        return tuple(s for s in self.steps if isinstance(s, Move) and s.takes)


class Survival(enum.StrEnum):
    YES = "yes"
    NO = "no"
    UNDECIDED = "undecided"


@dataclass(frozen=True, slots=True)
class Headroom:
    """Whether all of a domain's servers could be evacuated if it failed."""

    level: str
    domain: str
    servers: int
    answer: Survival
    # If the answer is no: why one of the servers could not, as in Stranded.
    # The code is "unchecked" if they fit by sums, on unknown hardware.
    message: str | None = None
    code: str | None = None
    # How many servers were found a host, and how many at most could be.
    rehomed: int = 0
    at_most: int = 0
    # How many were not, by code: as in Stranded, "unchecked" or "time-limit".
    stranded: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Orphan:
    """An allocation in Placement that belongs to no server on that host."""

    host: str
    consumer: str
    resources: Amounts


@dataclass(frozen=True, slots=True)
class Audit:
    violations: tuple[Violation, ...]
    orphans: tuple[Orphan, ...]
    # By host: the levels that other hosts or rules have, and it lacks.
    unlabelled: Mapping[str, tuple[str, ...]]
    headroom: tuple[Headroom, ...]
    # Of rules that were probably meant, and have no effect.
    warnings: tuple[str, ...] = ()
