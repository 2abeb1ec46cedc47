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
from bayplan.model.resources import MEMORY_MB, VCPU, Inventory
from bayplan.model.rule import Rule, RuleType
from bayplan.model.server import Server
from bayplan.planner import planning
from bayplan.planner.budget import Budget
from benchmarks.arrivals import (
    AFFINITY,
    ANTI_AFFINITY,
    FAULT_DOMAIN,
    Arrival,
    Stack,
    Trace,
)
from benchmarks.rows import require

# From the free room of the candidates, and the capacity of all hosts.
Score = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Placer(abc.ABC):
    """Tracks usage and checks each answer. Subclasses choose hosts."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self.racks = trace, np.array(trace.racks)
        self.capacity = np.array(trace.hosts).T
        self.free = self.capacity.copy()
        self.members: dict[str, list[tuple[Arrival, int]]] = defaultdict(list)

    @abc.abstractmethod
    def choose(self, stack: Stack) -> list[int] | None:
        """Return a host for each server, or None to refuse them all."""

    def admitted_vcpus(self) -> int:
        admitted = 0
        leaving: list[tuple[float, int, Arrival]] = []
        for stack in self.trace.stacks:
            while leaving and leaving[0][0] <= stack.at:
                _, host, server = heapq.heappop(leaving)
                self.free[:, host] += server.size
                self.changed(host)
            if (hosts := self.choose(stack)) is None:
                continue
            for server, host in zip(stack.servers, hosts, strict=True):
                members = self.members[stack.group] if stack.rule else []
                able = self.able(stack.rule, server, members, self.free)
                require(able[host], "a server was put where it may not be")
                members.append((server, host))
                self.free[:, host] -= server.size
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
        able = (free[0] >= server.size[0]) & (free[1] >= server.size[1])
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

    def choose(self, stack: Stack) -> list[int] | None:
        free, members = self.free.copy(), list(self.members[stack.group])
        for server in stack.servers:
            able = np.flatnonzero(self.able(stack.rule, server, members, free))
            if not len(able):
                return None
            scores = self._score(free[:, able], self.capacity)
            host = int(able[scores.argmin()])
            free[:, host] -= server.size
            members.append((server, host))
        return [host for _, host in members[-len(stack.servers) :]]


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
        self._seconds = seconds
        self._cloud = CloudBuilder(
            Fleet(
                Host(
                    f"{n:05}",
                    {VCPU: Inventory(vcpus), MEMORY_MB: Inventory(ram)},
                    {"rack": str(trace.racks[n])},
                )
                for n, (vcpus, ram) in enumerate(trace.hosts)
            )
        )
        sizes = {s.size for stack in trace.stacks for s in stack.servers}
        for size in sorted(sizes):
            self._cloud.put_flavor(Flavor(str(size), *size))

    def changed(self, host: int) -> None:
        vcpus, ram = (self.capacity[:, host] - self.free[:, host]).tolist()
        used = {VCPU: vcpus, MEMORY_MB: ram} if vcpus else {}
        self._cloud.allocate(f"{host:05}", "servers", used)

    def choose(self, stack: Stack) -> list[int] | None:
        name, groups = stack.group or "stack", {}
        counts: Counter[str] = Counter()
        members = []
        old = [server for server, _ in self.members[stack.group]]
        for server in (*old, *stack.servers):
            group = f"{server.side}:{server.size}"
            members.append(Member(name, group, counts[group]))
            counts[group] += 1
            groups[group] = Group(group, str(server.size), counts[group])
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
        return [int(hosts[str(member)]) for member in new]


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
