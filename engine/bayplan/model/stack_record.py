"""The record of a Heat stack: its servers and their planned hosts."""

import datetime
import functools
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from bayplan.model.deployment import DeploymentKey
from bayplan.model.ledger import Slot
from bayplan.model.policy import Fill
from bayplan.model.rule import Rule
from bayplan.model.run import RunStatus
from bayplan.model.stack import (
    PREFIX,
    Details,
    Stack,
    StackServer,
    covers,
    in_member,
)

_LONGEST_NAME = 100


def key_of(project: str, name: str) -> DeploymentKey:
    if len(name) > _LONGEST_NAME:
        digest = hashlib.sha256(name.encode()).hexdigest()[:12]
        name = f"{name[: _LONGEST_NAME - 13]}-{digest}"
    return DeploymentKey(project, PREFIX + name)


@dataclass(frozen=True, slots=True)
class NamedRule:
    """An operator's rule, which servers of any stack may join."""

    rule: Rule
    # The ids of the projects that may use it. None means all.
    projects: frozenset[str] | None = None


@dataclass(frozen=True, slots=True)
class StackPolicy:
    """The operator's choices for Heat's stacks."""

    named: Mapping[str, NamedRule] = field(default_factory=dict)
    # The level over which anti-affinity server groups are also spread.
    spread: str | None = None
    fill: Fill = Fill.SPREAD


@dataclass(frozen=True, slots=True)
class PlannedHost:
    """A slot that is held for a stack's server until Nova schedules it."""

    slot: Slot
    # The UUID of the server that it has been given to.
    server: str | None = None
    # Where that server is now, if it exists and is to move.
    source: str | None = None
    expires_at: datetime.datetime | None = None
    # The other hosts that Nova has been allowed to build that server on.
    alternates: tuple[str, ...] = ()
    # For a slot with a guest: its place in its host's order, when Heat was
    # first told to hold its server back, and when to go on.
    turn: int = 0
    waiting_since: datetime.datetime | None = None
    started_at: datetime.datetime | None = None


@dataclass(frozen=True)
class Templates:
    """The part of a record that changes only once for each operation."""

    wanted: Stack
    # What the servers that exist were made from.
    built: Stack
    # Nova's ids of the stack's server groups, by path, where they exist.
    groups: Mapping[str, str] = field(default_factory=dict)
    # A digest of the documents that `wanted` was read from.
    source: str = ""

    def __post_init__(self) -> None:
        for name in "wanted", "built":
            kept = replace(getattr(self, name), details=Details())
            object.__setattr__(self, name, kept)

    def spec(self, path: str) -> StackServer | None:
        """Return what the server at a path is to be, or else what it is."""
        if found := self._wanted.get(path):
            return found
        for pattern in self.wanted.patterns:
            if covers(pattern.path, path):
                group = pattern.server_group
                general, actual = pattern.path.split("/"), path.split("/")
                own = group and in_member(group, general, actual)
                return replace(pattern, path=path, server_group=own)
        return self._built.get(path)

    @functools.cached_property
    def _wanted(self) -> Mapping[str, StackServer]:
        return {server.path: server for server in self.wanted.servers}

    @functools.cached_property
    def _built(self) -> Mapping[str, StackServer]:
        return {server.path: server for server in self.built.servers}


@dataclass(frozen=True, slots=True)
class StackRecord:
    id: str
    key: DeploymentKey
    templates: Templates
    # The request id of the call that began its latest operation.
    request_id: str
    # Some of Heat's superseded traversal ids, then the latest operation's key.
    traversals: tuple[str, ...] = ()
    # Paths by UUID. A replacement comes after its original.
    servers: Mapping[str, str] = field(default_factory=dict)
    # By path.
    planned_hosts: Mapping[str, PlannedHost] = field(default_factory=dict)
    # Paths whose servers have been made from `wanted` since it was recorded.
    fresh: frozenset[str] = frozenset()
    # Whether its latest operation has succeeded.
    complete: bool = False
    # Whether that was a rollback.
    rolled_back: bool = False
    # Until that operation ends: when it began, and when it will time out.
    began_at: datetime.datetime | None = None
    ends_by: datetime.datetime | None = None
    # By path: planned hosts whose servers have arrived and are being built.
    # Their room is no longer held, but Nova may yet use their alternates.
    building: Mapping[str, PlannedHost] = field(default_factory=dict)

    def is_running(self, now: datetime.datetime) -> bool:
        return self.ends_by is not None and now < self.ends_by

    def status(self, now: datetime.datetime) -> RunStatus:
        if self.is_running(now):
            return RunStatus.RUNNING
        if not self.complete:
            return RunStatus.FAILED
        back = self.rolled_back
        return RunStatus.ROLLED_BACK if back else RunStatus.COMPLETED

    @property
    def current(self) -> dict[str, str]:
        """The latest server's UUID, by path."""
        return {path: uuid for uuid, path in self.servers.items()}
