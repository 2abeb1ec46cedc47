"""Existing servers, and Nova's server groups."""

import enum
import functools
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from bayplan.model.deployment import DeploymentKey, Group, Member
from bayplan.model.flavor import Demand, Flavor
from bayplan.model.fleet import HOST
from bayplan.model.image import Image
from bayplan.model.rule import Rule, RuleType

# Starts the name of the rule that stands for one of Nova's server groups.
GROUP_RULE = "server-group:"
# The state of a server that is deleted, but can still be restored.
SOFT_DELETED = "soft-delete"
# Searches ask for the same few keys very often.
_deployment_key = functools.lru_cache(maxsize=4096)(DeploymentKey)


class Device(enum.StrEnum):
    """What may be attached to a server, and limits how Nova can move it."""

    SHARE = "share"
    VDPA_PORT = "vdpa-port"
    ACCELERATOR_PORT = "accelerator-port"
    REMOTE_MANAGED_PORT = "remote-managed-port"
    SRIOV_PORT = "sriov-port"


@dataclass(frozen=True, slots=True)
class Server:
    # Unique in the cloud, and the server's name as a consumer of resources:
    # Nova's UUID, or whatever a written snapshot identifies it by.
    key: str
    name: str
    # The server's embedded flavor; the cloud's may have changed since.
    flavor: Flavor
    # None before it is scheduled and while it is shelved.
    host: str | None = None
    # Other hosts with its allocations: the other end of a move, or a build.
    also_on: tuple[str, ...] = ()
    project: str | None = None
    member: Member | None = None
    # Nova's vm_state.
    state: str = "active"
    boot_from_volume: bool = False
    pinned_zone: str | None = None
    # The specification it was built to, if that differs from its group's.
    applied: Group | None = None
    # What it was built from. None if that is not known.
    image: Image | None = None
    locked: bool = False
    devices: frozenset[Device] = frozenset()

    @property
    def label(self) -> str:
        """What a plan calls it: its id, such as shop/db-0, or its name."""
        return str(self.member or self.name)

    @property
    def hosts(self) -> tuple[str, ...]:
        return (self.host, *self.also_on) if self.host else self.also_on

    @property
    def demand(self) -> Demand:
        return self.flavor.demand(self.boot_from_volume, self.image)

    @property
    def deployment(self) -> DeploymentKey | None:
        if self.member is None or self.project is None:
            return None
        return _deployment_key(self.project, self.member.deployment)


class GroupPolicy(enum.StrEnum):
    AFFINITY = "affinity"
    ANTI_AFFINITY = "anti-affinity"
    SOFT_AFFINITY = "soft-affinity"
    SOFT_ANTI_AFFINITY = "soft-anti-affinity"

    @property
    def soft(self) -> bool:
        return self.startswith("soft-")

    @property
    def rule_type(self) -> RuleType:
        return RuleType(self.removeprefix("soft-"))


@dataclass(frozen=True, slots=True)
class ServerGroup:
    id: str
    name: str
    project: str
    policy: GroupPolicy
    max_per_host: int = 1
    # By Server.key. Nova announces no departures, so some may be gone.
    members: frozenset[str] = frozenset()
    # While its stack is planned: its path there, which messages then use.
    path: str = ""

    @property
    def cause(self) -> str:
        """The group's name in Refusal.conflict."""
        return GROUP_RULE + (self.path or self.name)

    @property
    def suffix(self) -> str:
        """What follows the last @ of its name. It need not be a level."""
        _, at, suffix = self.name.rpartition("@")
        return suffix if at else ""

    def level(self, levels: Collection[str]) -> str:
        """Return the one of a cloud's levels that its name asks for."""
        return self.suffix if self.suffix in levels else HOST

    @property
    def host_rule(self) -> Rule:
        """The rule that Nova keeps, whatever the group's name."""
        kind, soft = self.policy.rule_type, self.policy.soft
        return Rule(self.cause, kind, (), HOST, soft, self.max_per_host)

    def spread_rule(self, level: str | None) -> Rule | None:
        """Return what the operator's spread over a level asks of it."""
        kind = self.policy.rule_type
        if not level or kind is not RuleType.ANTI_AFFINITY:
            return None
        return Rule(f"{self.cause} by {level}", kind, (), level, soft=True)

    def rules(self, levels: Collection[str], spread: str) -> Iterator[Rule]:
        """Yield Nova's rule, then Bayplan's. No two have the same level."""
        yield (own := self.host_rule)
        level = self.level(levels)
        # Members that Nova keeps on one host share every other domain too.
        if level != HOST and self.policy is not GroupPolicy.AFFINITY:
            yield replace(own, level=level)
        wider = self.spread_rule(spread)
        if wider and spread in levels and spread not in (HOST, level):
            yield wider
