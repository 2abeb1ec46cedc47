"""The reads that the tracker needs of a cloud, in plain types."""

import functools
import sys
from collections.abc import (
    Callable,
    Collection,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from concurrent import futures
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar

from bayplan.model.deployment import MEMBER_KEY, Member
from bayplan.model.errors import Unavailable
from bayplan.model.flavor import Flavor
from bayplan.model.fleet import Aggregate, Host, HostState
from bayplan.model.hardware.claim import CellClaim, Claim
from bayplan.model.hardware.host import Hardware, Tags
from bayplan.model.hardware.tree import Share
from bayplan.model.policy import PlacementPolicy
from bayplan.model.resources import Amounts
from bayplan.model.server import Server, ServerGroup

PARALLEL_READS = 8
# After this many failures in a row it is the service that is at fault.
FAILURES_IN_A_ROW = 32
# A source of hardware that failed is left alone for this many times as long as
# the failure took, so that waiting for it holds up few other reads.
FAILED_READ_REST = 10

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class CellDown(Unavailable):
    """Nova knows of the server, but cannot reach the cell that has it."""


@dataclass(frozen=True, slots=True)
class Service:
    """A nova-compute service."""

    host: str
    zone: str | None = None
    disabled: bool = False
    forced_down: bool = False
    alive: bool = True
    # False if its cell did not answer, when nothing else is known of it.
    reachable: bool = True

    @property
    def state(self) -> HostState:
        if self.forced_down or not (self.alive and self.reachable):
            return HostState.DOWN
        return HostState.DISABLED if self.disabled else HostState.UP

    @property
    def silent(self) -> bool:
        return self.state is HostState.DOWN and not self.forced_down


@dataclass(frozen=True, slots=True)
class Node:
    """A compute node. The tracker adds the state and topology of its host."""

    host: Host
    service: str
    # Placement's totals, without zeros; None if they could not be read.
    used: Amounts | None = None
    # Changes when something is allocated here, though not when it is freed.
    generation: int = 0
    # The whole usage of each of its sharing providers that could be read.
    shared: Mapping[str, Amounts] = field(default_factory=dict)
    # As in Usage, for all consumers together.
    providers: tuple[Share, ...] = ()


@dataclass(frozen=True, slots=True)
class Usage:
    """Placement's allocations on one host."""

    consumers: Mapping[str, Amounts]
    # By consumer: which providers give it the classes that children have.
    providers: Mapping[str, tuple[Share, ...]] = field(default_factory=dict)
    # As in Node.
    shared: Mapping[str, Amounts] = field(default_factory=dict)
    # Of cells and devices. Only a snapshot has them with its allocations.
    claims: Mapping[str, Claim] = field(default_factory=dict)


class HardwareWanted(NamedTuple):
    host: Host
    # The servers that are moving to or from it, and are on another host.
    visitors: Collection[str] = ()


class HardwareRead(NamedTuple):
    hardware: Hardware
    claims: Mapping[str, Claim]


class Unreadable(str):
    """Why a host's hardware is unknown, when trying again would not help."""


class Observation(NamedTuple):
    """A server as Nova reported it at one time, with service host names."""

    server: Server
    node: str | None = None
    # Nova's task_state.
    task: str | None = None
    # When its database row last changed.
    updated: float = 0.0
    # Whether a notification said so, and when that was sent.
    notified: bool = False
    sent: float = 0.0


class ListedStack(NamedTuple):
    """A root stack, as Heat lists it."""

    id: str
    name: str
    project: str
    action: str
    status: str
    # The time of its latest operation, as text that sorts.
    changed: str
    # Differs once a nested stack has changed, as it does when a group scales.
    nested: int = 0


class StackResource(NamedTuple):
    path: str
    type: str
    # Empty until it has been made.
    id: str


class StackSource(Protocol):
    """A cloud's Heat. Any read may raise Unavailable."""

    def exists(self) -> bool: ...

    def stacks(self) -> Collection[ListedStack]:
        """Return the stacks of all projects. Some may be left out."""

    def some(self, ids: Collection[str]) -> Collection[ListedStack]:
        """Return these, even if deleted, without regard to nested stacks."""

    def bundle(self, stack: ListedStack) -> dict[str, Any]:
        """Return its template, files and environment, with secrets masked."""

    def resources(self, stack: ListedStack) -> list[StackResource]:
        """Return all its resources, each group's oldest first."""


class CellSource(Protocol):
    """Nova's cell databases."""

    def __len__(self) -> int: ...

    def read(
        self, hosts: Sequence[HardwareWanted]
    ) -> Mapping[str, HardwareRead | Unreadable | Unavailable]:
        """Answer by Host.name, leaving out a host that no database has."""


class Source(Protocol):
    """A cloud. Any read may raise Unavailable, and from any thread."""

    # False if reads never change, so that only notifications bring changes.
    live: bool

    def microversion(self) -> tuple[int, int] | None:
        """Return the newest of the compute API, if that is known."""

    def services(self) -> Collection[Service]: ...

    def nodes(self, services: Collection[Service]) -> Collection[Node]:
        """Return every compute node, given the services as just read."""

    def allocations(self, host: Host) -> Usage | None:
        """Return what each consumer has on a host; None if it is gone."""

    def aggregates(self) -> Collection[Aggregate]:
        """Return the aggregates, whose hosts are service hosts."""

    def flavors(self) -> Collection[Flavor]: ...

    def server_groups(self) -> Collection[ServerGroup]:
        """Return the groups of all projects. Some may be left out."""

    def server_group(self, group_id: str) -> ServerGroup | None:
        """Return a group, or None if it is certainly gone."""

    def servers(self) -> Iterable[Observation]:
        """Return the servers of all projects. Some may be left out."""

    def server(self, server_id: str) -> Observation | None:
        """Return a server, or None if it is certainly gone."""

    def server_cells(self, server_id: str) -> tuple[CellClaim, ...]:
        """Return a server's cells, without its emulator and idle threads."""

    def port_devices(self, host: Host) -> Mapping[str, Sequence[Tags]]:
        """Return the tags of the devices of each server's SR-IOV ports."""

    def project(self, name_or_id: str) -> str:
        """Return a project's id, or raise NotFound."""

    def project_names(self) -> Mapping[str, str]:
        """Return the projects' names, by id. Some may be left out."""

    def quota(self, project_id: str, policy: PlacementPolicy) -> Amounts:
        """Return the limits that a project has."""

    def problems(self) -> Collection[str]:
        """Describe what the last call of `nodes` could not read."""


def read_each(
    read: Callable[[_Item], _Result], items: Collection[_Item]
) -> Iterator[tuple[_Item, _Result | Unavailable]]:
    """Read a few items at a time, and give each with its result or fault."""
    faults: list[Unavailable] = []

    def attempt(item: _Item) -> tuple[_Item, _Result | Unavailable]:
        if len(recent := faults.copy()) >= FAILURES_IN_A_ROW:
            return item, recent[-1]
        try:
            result = read(item)
        except Unavailable as fault:
            faults.append(fault)
            return item, fault
        faults.clear()
        return item, result

    if len(items) <= 1:
        yield from map(attempt, items)
        return
    with futures.ThreadPoolExecutor(PARALLEL_READS, "bayplan-read") as pool:
        yield from pool.map(attempt, items)


# A cloud has few distinct flavors and allocations, and many servers.


@functools.lru_cache(maxsize=4096)
def embedded_flavor(
    name: str,
    vcpus: int,
    ram_mb: int,
    disk_gb: int,
    ephemeral_gb: int,
    swap_mb: int,
    extra_specs: frozenset[tuple[str, str]],
) -> Flavor:
    """Return a server's embedded flavor. Equal flavors share one object."""
    specs = dict(sorted(extra_specs))
    return Flavor(name, vcpus, ram_mb, disk_gb, ephemeral_gb, swap_mb, specs)


@functools.lru_cache(maxsize=4096)
def shared_amounts(amounts: frozenset[tuple[str, int]]) -> Amounts:
    return {name: amount for name, amount in sorted(amounts) if amount}


def shared_text(text: str | None) -> str | None:
    return sys.intern(text) if text else None


def member_of(metadata: Mapping[str, object]) -> Member | None:
    """Return the member id that a server's metadata claims."""
    text = metadata.get(MEMBER_KEY)
    return Member.parse(text) if isinstance(text, str) else None
