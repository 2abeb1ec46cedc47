"""A deployment: groups of identical servers, and their placement rules."""

import dataclasses
import enum
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from bayplan.model.addresses import Span
from bayplan.model.balancer import Balancer
from bayplan.model.networking import PortRequest
from bayplan.model.rule import Rule

DEFAULT_PROJECT = "default"
MAX_SERVERS = MAX_RULES = 10_000
# The limit on servers, counting each once for every rule that covers it.
MAX_MEMBERSHIPS = 1_000_000

# A member carries its id, such as "shop/db-0", under this metadata key. Anyone
# can copy that, so it is the UUID on record that makes a server a member.
MEMBER_KEY = "bayplan:server"
# The id of the image that Bayplan last rebuilt a server from.
IMAGE_KEY = "bayplan:image"

_MEMBER_ID = re.compile(r"([^/]+)/([^/]+)-(0|[1-9][0-9]{0,8})")


class DeploymentKey(NamedTuple):
    project: str
    name: str


class Member(NamedTuple):
    """A member's id: its deployment, group and index, such as shop/db-0."""

    deployment: str
    group: str
    number: int

    def __str__(self) -> str:
        return f"{self.deployment}/{self.group}-{self.number}"

    @property
    def name(self) -> str:
        return f"{self.group}-{self.number}"

    @property
    def hostname(self) -> str:
        """The name as a DNS label. A long group name is cut, not the index."""
        index = f"-{self.number}"
        dashed = re.sub("[ _.]", "-", self.group.lower())
        label = re.sub("[^a-z0-9-]", "", dashed)
        return (label[: 63 - len(index)] + index).lstrip("-")

    @classmethod
    def parse(cls, text: str) -> Self | None:
        match = _MEMBER_ID.fullmatch(text)
        return cls(match[1], match[2], int(match[3])) if match else None


class Strategy(enum.StrEnum):
    AUTO = "auto"
    SURGE = "surge"
    DELETE_FIRST = "delete-first"


class RunState(enum.StrEnum):
    STARTED = "started"
    STOPPED = "stopped"
    # The server is gone, and its disks and addresses are kept.
    DETACHED = "detached"


class OnFailure(enum.StrEnum):
    ROLLBACK = "rollback"
    PAUSE = "pause"


class Probe(enum.StrEnum):
    STATE = "state"
    TCP = "tcp"
    HTTP = "http"


@dataclass(frozen=True, slots=True)
class Percent:
    value: int


@dataclass(frozen=True, slots=True)
class UpdatePolicy:
    strategy: Strategy = Strategy.AUTO
    canaries: int = 1
    max_in_flight: int | Percent = 1
    max_unavailable: int = 1
    # Replace a server that would be resized, rebuilt or migrated.
    replace: bool = False
    # Seconds to wait for the answer to a drain notice.
    drain_timeout: int = 0


@dataclass(frozen=True, slots=True)
class HealthCheck:
    probe: Probe = Probe.STATE
    port: int | None = None
    path: str = "/"
    # In seconds: how soon a server must be healthy, and then for how long.
    timeout: int = 300
    watch: int = 0


@dataclass(frozen=True, slots=True)
class Override:
    """A manifest's settings for one member of a group."""

    number: int
    state: RunState | None = None
    # The name or UUID of an existing server that is to be this one.
    adopt: str | None = None
    # The UUID of an orphaned volume that is to be its persistent disk.
    volume: str | None = None


@dataclass(frozen=True, slots=True)
class Reserving:
    """A network on which each server of a group keeps its addresses."""

    network: str
    # A server gets one of each family listed. Empty lets Neutron choose.
    static: tuple[Span, ...] = ()


@dataclass(frozen=True, slots=True)
class Disk:
    """A volume for each server of a group, which outlives the server."""

    size_gb: int
    type: str | None = None


@dataclass(frozen=True, slots=True)
class Scaling:
    min: int = 0
    max: int | None = None
    # The minimum seconds between a change of the count and a `scale`.
    cooldown: int = 0
    # Whether the manifest gives no count, so that the recorded one is kept.
    floating: bool = False

    def within(self, count: int) -> int:
        """Return the nearest count that the limits allow."""
        capped = count if self.max is None else min(count, self.max)
        return max(self.min, capped)


@dataclass(frozen=True, slots=True)
class HostChoice:
    """What a Heat template says of a server's host, by Host.name."""

    # None for any.
    only: frozenset[str] | None
    never: frozenset[str] = frozenset()
    # Whether it names the host in its zone, so that Nova runs no filter.
    forced: bool = False
    # Whether its flavor is unknown, and so may be any that a host is kept for.
    any_flavor: bool = False
    # Whether it is rebuilt from the group's image once it has been resized.
    rebuilt: bool = False

    def allows(self, host: str) -> bool:
        named = self.only is None or host in self.only
        return named and host not in self.never


@dataclass(frozen=True, slots=True)
class Group:
    name: str
    # A flavor's name or id.
    flavor: str
    count: int = 1
    image: str | None = None
    # Empty for any zone.
    zones: tuple[str, ...] = ()
    boot_from_volume: bool = False
    # The name or UUID of a Nova server group that the servers will join.
    server_group: str | None = None
    # Planning needs only to see a change. Deployment.user_data has the text.
    user_data_sha256: str | None = None
    protected: bool = False
    depends_on: tuple[str, ...] = ()
    update: UpdatePolicy = UpdatePolicy()
    # The root volume's size; None for the flavor's disk size.
    volume_gb: int | None = None
    key_name: str | None = None
    # Both sorted.
    metadata: tuple[tuple[str, str], ...] = ()
    tags: tuple[str, ...] = ()
    # Names or UUIDs, in the order of the interfaces. Empty lets Nova choose.
    networks: tuple[str, ...] = ()
    health: HealthCheck = HealthCheck()
    state: RunState = RunState.STARTED
    # In order of number.
    servers: tuple[Override, ...] = ()
    # The entries of `networks` on which addresses are reserved.
    reserving: tuple[Reserving, ...] = ()
    # Names or UUIDs, sorted. Empty leaves it to Neutron.
    security_groups: tuple[str, ...] = ()
    disk: Disk | None = None
    scaling: Scaling | None = None
    # Makes its servers HAProxy load balancers.
    balancer: Balancer | None = None
    # Whether it says `protected: false`, which covers adopted servers too.
    unprotected: bool = field(default=False, repr=False, compare=False)
    # Only in the request for a stack's operation. It is never stored.
    hosts: HostChoice | None = field(default=None, repr=False)
    # A new server's ports, in place of `networks`. Never stored either.
    ports: tuple[PortRequest, ...] | None = field(default=None, repr=False)

    @property
    def dynamic_networks(self) -> list[str]:
        reserved = {each.network for each in self.reserving}
        return [word for word in self.networks if word not in reserved]

    @property
    def largest(self) -> int:
        most = self.scaling.max if self.scaling else None
        return max(self.count, most or 0)

    @property
    def needs(self) -> tuple[str, ...]:
        """The groups that it depends on, including a balancer's members."""
        members = self.balancer.members if self.balancer else ()
        return tuple(dict.fromkeys(self.depends_on + members))

    @property
    def adoptions(self) -> dict[int, str]:
        """The name or UUID of each server to adopt, by its index."""
        return {each.number: each.adopt for each in self.servers if each.adopt}

    def state_of(self, number: int) -> RunState:
        said = (each.state for each in self.servers if each.number == number)
        return next(said, None) or self.state

    @property
    def attached(self) -> int:
        """How many of its servers are not detached."""
        return self.count - self.count_in(RunState.DETACHED)

    def count_in(self, state: RunState) -> int:
        named = [each.state or self.state for each in self.servers]
        unnamed = self.count - len(named) if self.state is state else 0
        return named.count(state) + unnamed

    def specification(self, state: RunState) -> Self:
        """Return the specification of one member in this run state."""
        return dataclasses.replace(
            self, count=1, state=state, servers=(), scaling=None
        )


@dataclass(frozen=True, slots=True)
class Deployment:
    name: str
    project: str = DEFAULT_PROJECT
    # In the manifest's order, which no placement depends on.
    groups: Mapping[str, Group] = field(default_factory=dict)
    rules: tuple[Rule, ...] = ()
    absent: bool = False
    on_failure: OnFailure = OnFailure.ROLLBACK
    # By digest, where the text was given. It is a secret: no document that
    # Bayplan writes has it.
    user_data: Mapping[str, str] = field(
        default_factory=dict, repr=False, compare=False
    )

    @property
    def key(self) -> DeploymentKey:
        return DeploymentKey(self.project, self.name)

    @property
    def balanced(self) -> set[str]:
        """The groups that are members of a load balancer."""
        balancers = (group.balancer for group in self.groups.values())
        return {name for each in balancers if each for name in each.members}

    def with_count(self, name: str, count: int) -> Self:
        """Give a group a count, as if the manifest had said it."""
        group = self.groups[name]
        scaling = group.scaling and dataclasses.replace(
            group.scaling, floating=False
        )
        group = dataclasses.replace(group, count=count, scaling=scaling)
        return dataclasses.replace(self, groups={**self.groups, name: group})

    def on_hosts(self) -> Self:
        """Return the manifest without the members that need no host."""
        if self.absent:
            return dataclasses.replace(self, groups={}, rules=())
        smaller = {
            name: dataclasses.replace(
                group, count=group.attached, state=RunState.STARTED, servers=()
            )
            for name, group in self.groups.items()
            if group.attached < group.count
        }
        if not smaller:
            return self
        return dataclasses.replace(self, groups={**self.groups, **smaller})
