"""Bayplan, and placers that take one server at a time, over a trace."""

import abc
import heapq
import itertools
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from bayplan.model.builder import CloudBuilder
from bayplan.model.deployment import DEFAULT_PROJECT, Deployment, Group, Member
from bayplan.model.flavor import Flavor
from bayplan.model.fleet import HOST, Fleet, Host
from bayplan.model.hardware.claim import CellClaim, Claim
from bayplan.model.hardware.host import Cell, Hardware, Pages
from bayplan.model.resources import MEMORY_MB, PCPU, VCPU, Inventory
from bayplan.model.rule import Rule, RuleType
from bayplan.model.server import Server
from bayplan.model.step import Action
from bayplan.planner import planning
from bayplan.planner.budget import Budget
from benchmarks.arrivals import (
    AFFINITY,
    ANTI_AFFINITY,
    FAULT_DOMAIN,
    Arrival,
    Size,
    Stack,
    Trace,
)
from benchmarks.rows import require

# From the free room of the candidates, and the capacity of all hosts.
Score = Callable[[np.ndarray, np.ndarray], np.ndarray]
# Servers and their hosts, in the order of arrival.
Choice = list[tuple[Arrival, int]]


def with_room(free: np.ndarray, server: Arrival) -> np.ndarray:
    """Return the hosts with enough cells that have room for a server."""
    vcpus, ram = (amount // server.cells for amount in server.size)
    return ((free[0] >= vcpus) & (free[1] >= ram)).sum(axis=0) >= server.cells


def take(free: np.ndarray, server: Arrival, host: int) -> None:
    """Take cells as Nova does: by most free CPUs, then most free memory."""
    part = np.array(server.size) // server.cells
    room = free[:, :, host].T
    fitting = [n for n, cell in enumerate(room) if (cell >= part).all()]
    fitting.sort(key=lambda n: room[n].tolist(), reverse=True)
    room[fitting[: server.cells]] -= part


class Placer(abc.ABC):
    """Tracks usage and checks each answer. Subclasses choose hosts."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self.racks = trace, np.array(trace.racks)
        self.capacity = np.array(trace.hosts).T
        # By vCPUs or memory, cell and host.
        self.free = np.array(
            trace.cells or [[h] for h in trace.hosts]
        ).T.copy()
        self.members: dict[str, list[tuple[Arrival, int]]] = defaultdict(list)

    @abc.abstractmethod
    def choose(self, stack: Stack) -> Choice | None:
        """Return a host for each server, or None to refuse them all."""

    def admitted_vcpus(self) -> int:
        admitted = 0
        leaving: list[tuple[float, int, Arrival]] = []
        for stack in self.trace.stacks:
            while leaving and leaving[0][0] <= stack.at:
                _, host, server = heapq.heappop(leaving)
                self.free[:, 0, host] += server.size
                self.changed(host)
            if (choice := self.choose(stack)) is None:
                continue
            placed = sorted(server for server, _ in choice)
            require(placed == sorted(stack.servers), "a server is missing")
            for server, host in choice:
                members = self.members[stack.group] if stack.rule else []
                able = self.able(stack.rule, server, members, self.free)
                require(able[host], "a server was put where it may not be")
                members.append((server, host))
                take(self.free, server, host)
                self.changed(host)
                admitted += server.size[0]
                if server.leaves_at < math.inf:
                    heapq.heappush(leaving, (server.leaves_at, host, server))
        return admitted

    def changed(self, host: int) -> None:  # noqa: B027 - most need not know
        """Hear that a host's free room has changed."""

    def able(
        self,
        rule: str,
        server: Arrival,
        members: list[tuple[Arrival, int]],
        free: np.ndarray,
    ) -> np.ndarray:
        able = with_room(free, server)
        if rule == ANTI_AFFINITY:
            able[[host for _, host in members]] = False
        elif rule == AFFINITY and members:
            able &= self.racks == self.racks[members[0][1]]
        elif rule == FAULT_DOMAIN:
            rivals = [h for other, h in members if other.side != server.side]
            able &= ~np.isin(self.racks, self.racks[rivals])
        return able


class OneByOne(Placer):
    """Filters the hosts for each server, and takes the lowest score."""

    def __init__(self, trace: Trace, score: Score) -> None:
        super().__init__(trace)
        self._score = score

    def choose(self, stack: Stack) -> Choice | None:
        free, members = self.free.copy(), list(self.members[stack.group])
        for server in stack.servers:
            able = np.flatnonzero(self.able(stack.rule, server, members, free))
            if not len(able):
                return None
            scores = self._score(free[:, :, able].sum(axis=1), self.capacity)
            host = int(able[scores.argmin()])
            take(free, server, host)
            members.append((server, host))
        return members[-len(stack.servers) :]


def nova_spreading(free: np.ndarray, capacity: np.ndarray) -> np.ndarray:
    """Nova's CPU and RAM weighers: free amounts over the candidates' most."""
    return -(free / free.max(axis=1, keepdims=True)).sum(axis=0)


def best_fit(free: np.ndarray, capacity: np.ndarray) -> np.ndarray:
    """The least room left, in shares of the largest host."""
    return (free / capacity.max(axis=1, keepdims=True)).sum(axis=0)


class Bayplan(Placer):
    """Plans each stack as a deployment, or as the growth of its group's."""

    def __init__(self, trace: Trace, seconds: float = 10) -> None:
        super().__init__(trace)
        self._seconds, self._cpu = seconds, PCPU if trace.cells else VCPU
        self._cloud = CloudBuilder(
            Fleet(
                Host(
                    f"{n:05}",
                    {self._cpu: Inventory(vcpus), MEMORY_MB: Inventory(ram)},
                    {"rack": str(trace.racks[n])},
                    hardware=_hardware(trace.cells[n])
                    if trace.cells
                    else None,
                )
                for n, (vcpus, ram) in enumerate(trace.hosts)
            )
        )
        servers = (s for stack in trace.stacks for s in stack.servers)
        for server in {_flavor(s): s for s in servers}.values():
            specs = {
                "hw:cpu_policy": "dedicated",
                "hw:numa_nodes": str(server.cells),
            }
            self._cloud.put_flavor(
                Flavor(
                    _flavor(server),
                    *server.size,
                    extra_specs=specs if trace.cells else {},
                )
            )

    def changed(self, host: int) -> None:
        name, free = f"{host:05}", self.free[:, :, host]
        vcpus, ram = (self.capacity[:, host] - free.sum(axis=1)).tolist()
        used = {self._cpu: vcpus, MEMORY_MB: ram} if vcpus else {}
        self._cloud.allocate(name, "servers", used)
        if hardware := self._cloud.fleet[name].hardware:
            cells = zip(hardware.cells, *free.tolist(), strict=True)
            claim = Claim(
                tuple(
                    CellClaim(
                        cell.id,
                        cell.ram_mb - ram,
                        pinned=frozenset(sorted(cell.dedicated)[vcpus:]),
                    )
                    for cell, vcpus, ram in cells
                )
            )
            self._cloud.set_hardware_claims(name, {"servers": claim})

    def choose(self, stack: Stack) -> Choice | None:
        name, groups = stack.group or "stack", {}
        counts: Counter[str] = Counter()
        members = []
        old = [server for server, _ in self.members[stack.group]]
        for server in (*old, *stack.servers):
            group = f"{server.side}:{_flavor(server)}"
            members.append(Member(name, group, counts[group]))
            counts[group] += 1
            groups[group] = Group(group, _flavor(server), counts[group])
        plan = planning.plan(
            self._cloud.build(),
            Deployment(name, groups=groups, rules=_rules(stack, list(groups))),
            Budget(self._seconds, time.monotonic),
        )
        if not plan.steps:
            return None
        hosts = {server.id: server.host for server in plan.servers}
        new = members[len(old) :]
        for member in new if stack.rule else ():
            self._cloud.put_server(
                Server(
                    str(member),
                    member.name,
                    self._cloud.flavors[groups[member.group].flavor],
                    hosts[str(member)],
                    project=DEFAULT_PROJECT,
                    member=member,
                )
            )
        arriving = dict(zip(map(str, new), stack.servers, strict=True))
        return [
            (arriving[step.server], int(step.host))
            for step in plan.steps
            if step.action is Action.CREATE
        ]


def _flavor(server: Arrival) -> str:
    return f"{server.size}x{server.cells}"


def _hardware(sizes: list[Size]) -> Hardware:
    cells, first = [], 0
    for number, (vcpus, ram) in enumerate(sizes):
        cpus = frozenset(range(first, first := first + vcpus))
        cores = tuple(frozenset({cpu}) for cpu in sorted(cpus))
        pages = (Pages(4, ram * 256),)
        cells.append(Cell(number, ram, frozenset(), cpus, cores, pages))
    return Hardware(tuple(cells))


def _rules(stack: Stack, groups: list[str]) -> tuple[Rule, ...]:
    if stack.rule == FAULT_DOMAIN:
        return tuple(
            Rule(f"{one} {other}", RuleType.APART, (one, other), "rack")
            for one, other in itertools.combinations(groups, 2)
            if one.partition(":")[0] != other.partition(":")[0]
        )
    if not stack.rule:
        return ()
    level = "rack" if stack.rule == AFFINITY else HOST
    return (Rule(stack.rule, RuleType(stack.rule), tuple(groups), level),)
