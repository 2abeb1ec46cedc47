"""The cloud during a move search, in which moves are tried and undone."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from bayplan.model.fleet import HOST
from bayplan.model.guards import Operation
from bayplan.model.hardware.claim import Claim
from bayplan.model.resources import Amounts
from bayplan.planner.fit.columns import Ints, Level, Mask
from bayplan.planner.fit.host_filters import HostFilter
from bayplan.planner.fit.host_usage import NOWHERE
from bayplan.planner.moves.guests.trial_hardware import TrialHardware
from bayplan.planner.moves.in_transit import Ending, endings
from bayplan.planner.moves.spreading import StackCounts
from bayplan.planner.moves.task import Task
from bayplan.planner.rules.domain_counts import DomainCounts
from bayplan.planner.rules.instances import RuleInstance
from bayplan.planner.rules.rule_types import Kind


class TrialMove(NamedTuple):
    key: str
    source: int
    host: int
    # Its allocations on those two.
    frees: Amounts
    takes: Amounts
    # Its cells and devices on those two.
    had: Claim | None = None
    claim: Claim | None = None
    # False if its page size changes, which no live migration allows.
    keeps_pages: bool = True


class Score(NamedTuple):
    """Less is better, in this order."""

    stranded: int
    # Summed over the rule instances that are to be repaired.
    excess: int
    moves: int


class SearchState:
    """Rules count held slots, and both ends of a migration in progress."""

    def __init__(self, task: Task) -> None:
        self.task, self.inputs = task, task.inputs
        self.rules = task.inputs.rules
        self.moves: list[TrialMove] = []
        # The host of each server that has left its initial host.
        self.moved: dict[str, int] = {}
        # Each allocation that has changed, by server.
        self.allocations: dict[str, Amounts] = {}
        self.usage = self.inputs.usage.fork()
        self.hardware = TrialHardware(task)
        self._net_arrivals = np.zeros(len(task.cloud.fleet), np.int64)
        self._exclusive = {
            k: v.copy() for k, v in self.inputs.exclusive_counts.items()
        }
        self.stacks = StackCounts(task.cloud)
        self._counts_by_rule: dict[RuleInstance, DomainCounts] = {}
        self._initial_excess: dict[RuleInstance, int] = {}
        self._endings: dict[RuleInstance, list[Ending]] = {}

    def where(self, key: str) -> int:
        return self.moved[key] if key in self.moved else self.inputs.home(key)

    def domain(self, level: Level, key: str) -> int | None:
        host = self.where(key)
        return None if host == NOWHERE else int(level.codes[host])

    def waits(self, key: str) -> bool:
        """Say whether a server still needs a host."""
        return key in self.task.to_place and key not in self.moved

    def takes_part(self, key: str) -> bool:
        """Say whether a server has a host, or is to get one."""
        return self.where(key) != NOWHERE or self.waits(key)

    def waiting(self) -> list[str]:
        return [key for key in self.task.to_place if key not in self.moved]

    def of_existing(self) -> list[TrialMove]:
        """Return the moves of existing servers, without those of new ones."""
        home = self.inputs.home
        return [move for move in self.moves if home(move.key) != NOWHERE]

    def score(self) -> Score:
        return Score(
            len(self.waiting()),
            sum(self.counts(each).excess() for each in self.task.to_repair),
            len(self.of_existing()),
        )

    def counts(self, instance: RuleInstance) -> DomainCounts:
        if instance not in self._counts_by_rule:
            self._counts_by_rule[instance] = self._count(instance)
        return self._counts_by_rule[instance]

    def initial_excess(self, instance: RuleInstance) -> int:
        """Return the excess that a hard affinity or spread began with."""
        self.counts(instance)
        return self._initial_excess[instance]

    def move(self, key: str, host: int) -> None:
        takes: Amounts | None = {}
        if host != NOWHERE:
            takes = self.usage.allocation(self.task.demand(key), host)
        assert takes is not None
        move = self._put(key, host, takes)
        if self.inputs.uses_hardware(key):
            hardware, had = self.hardware, self.hardware.claim(key)
            keeps = host == NOWHERE or hardware.keeps_pages(key, host)
            hardware.move(key, move.source, host)
            claim = hardware.claim(key)
            move = move._replace(had=had, claim=claim, keeps_pages=keeps)
        self.moves.append(move)

    def lift(self, key: str) -> None:
        """Remove a server from its host, without giving it another."""
        self.move(key, NOWHERE)

    def undo(self, mark: int) -> None:
        """Undo all but the first `mark` moves."""
        while len(self.moves) > mark:
            move = self.moves.pop()
            self._put(move.key, move.source, move.frees)
            if self.inputs.uses_hardware(move.key):
                self.hardware.undo()

    def replay(self, moves: Sequence[TrialMove]) -> Self:
        """Undo every move, and make these instead."""
        self.undo(0)
        for move in moves:
            self.move(move.key, move.host)
        return self

    def worsened(self, mark: int = 0) -> bool:
        """Say whether the moves after `mark` worsen an affinity or spread."""
        instances = {
            t for move in self.moves[mark:] for t in self.rules.of(move.key)
        }
        return any(
            self.counts(instance).excess() > self._initial_excess[instance]
            or any(each.is_worse() for each in self._endings[instance])
            for instance in instances
            if instance in self._initial_excess
        )

    def admits(self, key: str, host: int) -> bool:
        """Say whether a server may start moving to a host now."""
        source = self.where(key)
        return bool(
            self.task.allowed(key)[host]
            and self.usage.fits_on(self.task.demand(key), host)
            and all(each.passes[host] for each in self.rule_filters(key))
            and self._fits_hardware(key, host)
            and (source == NOWHERE or self.operation(key, host))
        )

    def operation(self, key: str, host: int) -> Operation | None:
        """Return how an existing server would now go to a host."""
        live = not self.inputs.uses_hardware(key)
        live = live or self.hardware.keeps_pages(key, host)
        return self.task.operation(key, self.where(key), host, live)

    def _fits_hardware(self, key: str, host: int) -> bool:
        return not self.inputs.uses_hardware(key) or (
            self.hardware.order([key], host) is not None
            and self.hardware.may_leave(key, self.where(key))
        )

    def rule_filters(
        self, key: str, source: int | None = None
    ) -> Iterator[HostFilter]:
        """Yield a filter for each rule that must hold during a move.

        The move starts from `source`, or else from where the server is.
        """
        source = self.where(key) if source is None else source
        exclusive = dict(self._exclusive)
        for instance in self.rules.of(key):
            if instance.holds_throughout:
                counts, cause = self.counts(instance), instance.label
                passes = self.passes(instance, key, source)
                yield HostFilter(f"ruled out by {cause}", passes, cause)
                level = counts.level
                if instance.kind is Kind.EXCLUSIVE and level in exclusive:
                    occupied = counts.as_array() > 0
                    exclusive[level] = exclusive[level] - occupied
        for level, others in exclusive.items():
            domains = others == 0
            if source != NOWHERE:
                domains[level.codes[source]] = True
            passes = domains[level.codes]
            yield HostFilter("exclusive to other servers", passes, "exclusive")

    def passes(
        self, instance: RuleInstance, key: str, source: int | None = None
    ) -> Mask:
        """Return the hosts that a rule that holds throughout leaves open."""
        counts = self.counts(instance)
        source = self.where(key) if source is None else source
        own = None if source == NOWHERE else int(counts.level.codes[source])
        domains = counts.open_domains(instance.sides[key], own)
        return domains[counts.level.codes]

    def end_state_filters(
        self, key: str, exempt: Collection[RuleInstance]
    ) -> Iterator[HostFilter]:
        """Yield where it can go alone and worsen no affinity or spread."""
        for instance in self.rules.of(key):
            if instance.holds_at_end and instance not in exempt:
                counts, cause = self.counts(instance), instance.label
                level = counts.level
                source = self.domain(level, key)
                excess = counts.excess_by_target(source)
                domains = excess <= self.initial_excess(instance)
                for each in self._endings[instance]:
                    domains &= each.open_domains(source)
                passes = domains[level.codes]
                yield HostFilter(f"ruled out by {cause}", passes, cause)

    def affinities(self, key: str) -> list[RuleInstance]:
        """Return the affinities whose members are to end together."""
        return [
            instance
            for instance in self.rules.of(key)
            if instance.hard and instance.kind is Kind.TOGETHER
            if instance.nova_affinity
            or instance in self.task.to_repair
            or not self.initial_excess(instance)
        ]

    def colocated(self, key: str) -> tuple[list[str], set[RuleInstance]]:
        """Return the servers that must share its host, and the rules why."""
        keys, instances = [key], set()
        for member in keys:
            for instance in self.affinities(member):
                if instance.rule.level == HOST and instance not in instances:
                    instances.add(instance)
                    known = set(keys)
                    others = (k for k in instance.sides if k not in known)
                    keys += filter(self.takes_part, others)
        return keys, instances

    def fits(self, keys: Sequence[str]) -> tuple[Mask, dict[str, Ints]]:
        """Return the hosts with room for all, and what each has left."""
        return self.usage.fits_together(
            (self.task.demand(key), self.where(key)) for key in keys
        )

    def servers_in(self, level: Level, domain: int) -> list[str]:
        """Return those that are in a domain and have not moved."""
        return [
            key
            for host in level.hosts_in(domain).tolist()
            for key in self.inputs.residents(host)
            if key not in self.moved
        ]

    def violators(self, instance: RuleInstance) -> list[str]:
        """Return the unmoved servers in the domains that break a rule."""
        counts = self.counts(instance)
        level, broken = counts.level, counts.broken_domains()
        keys = [k for k in instance.sides if self.domain(level, k) in broken]
        if counts.kind is Kind.EXCLUSIVE:
            for domain in sorted(broken - {counts.level.unlabelled}):
                keys += self.servers_in(level, domain)
        return [key for key in dict.fromkeys(keys) if key not in self.moved]

    def _put(self, key: str, host: int, takes: Amounts) -> TrialMove:
        source, initial = self.where(key), self.task.allocation(key)
        frees = self.allocations.get(key, initial)
        # Counts that are first made after this move would include it twice.
        counts_by_rule = [self.counts(each) for each in self.rules.of(key)]
        for at, room, sign in ((source, frees, -1), (host, takes, 1)):
            if at == NOWHERE:
                continue
            self._net_arrivals[at] += sign
            self.usage.claim(room, at, sign)
            for counts in counts_by_rule:
                instance, level = counts.instance, counts.level
                domain, before = int(level.codes[at]), len(counts.by_domain)
                counts.put(instance.sides[key], domain, sign)
                change = len(counts.by_domain) - before
                if change and instance.hard and counts.kind is Kind.EXCLUSIVE:
                    self._exclusive[level][domain] += change
        self.stacks.move(self.task.cloud.servers[key], source, host)
        self.moved[key], self.allocations[key] = host, takes
        if host == self.inputs.home(key):
            del self.moved[key]
            if takes == initial:
                del self.allocations[key]
        return TrialMove(key, source, host, frees, takes)

    def _count(self, instance: RuleInstance) -> DomainCounts:
        inputs, cloud = self.inputs, self.task.cloud
        counts = DomainCounts(
            instance, inputs.columns, self.task.in_service, self._servers_on
        )
        codes, position = counts.level.codes, cloud.fleet.position
        for key, side in instance.sides.items():
            server = cloud.servers[key]
            if server.also_on:
                hosts = {inputs.home(key), *inputs.other_hosts(server)}
                for domain in set(codes[list(hosts - {NOWHERE})].tolist()):
                    counts.put(side, domain)
            elif server.host and server.host in position:
                counts.put(side, int(codes[position[server.host]]))
        for side, host in instance.held:
            if host in position:
                counts.put(side, int(codes[position[host]]))
        if instance.holds_at_end:
            self._initial_excess[instance] = counts.excess()
            self._endings[instance] = endings(self.task, counts)
        return counts

    def _servers_on(self, hosts: Ints | slice) -> Ints:
        return self.inputs.server_counts[hosts] + self._net_arrivals[hosts]
