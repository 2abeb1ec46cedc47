"""The cloud as moves are tried on it, one at a time, and taken back."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from bayplan.model.fleet import HOST
from bayplan.model.rule import AT_THE_END, RuleType
from bayplan.planner.moves.domain_counts import DomainCounts
from bayplan.planner.moves.rule_instances import RuleInstance
from bayplan.planner.moves.search_inputs import NOWHERE
from bayplan.planner.moves.task import Task
from bayplan.planner.placement.problem import HostFilter, Ints, Level, Mask


class Hop(NamedTuple):
    key: str
    source: int
    host: int


class Score(NamedTuple):
    """Less is better, in this order."""

    stranded: int
    # Of the ties that are to be mended.
    excess: int
    moves: int


class SearchState:
    """Held slots and the far ends of Nova's own moves count as members."""

    def __init__(self, task: Task) -> None:
        self.task, self.inputs, self.book = task, task.inputs, task.inputs.book
        self.hops: list[Hop] = []
        # The host of each server that is not at home.
        self.moved: dict[str, int] = {}
        self._free: dict[str, Ints] = {}
        self._influx = np.zeros(len(task.cloud.fleet), np.int64)
        self._claims = {k: v.copy() for k, v in self.inputs.claims.items()}
        self._counts_by_rule: dict[RuleInstance, DomainCounts] = {}
        self._opening: dict[RuleInstance, int] = {}

    def where(self, key: str) -> int:
        return self.moved[key] if key in self.moved else self.inputs.home(key)

    def domain(self, level: Level, key: str) -> int | None:
        host = self.where(key)
        return None if host == NOWHERE else int(level.codes[host])

    def waits(self, key: str) -> bool:
        return key in self.task.leavers and key not in self.moved

    def waiting(self) -> list[str]:
        return [key for key in self.task.leavers if key not in self.moved]

    def moves(self) -> list[Hop]:
        """Return the hops of servers that exist. New ones only keep a seat."""
        home = self.inputs.home
        return [hop for hop in self.hops if home(hop.key) != NOWHERE]

    def score(self) -> Score:
        return Score(
            len(self.waiting()),
            sum(
                self.domain_counts(instance).excess()
                for instance in self.task.mending
            ),
            len(self.moves()),
        )

    def free(self, name: str) -> Ints:
        if name not in self._free:
            self._free[name] = self.inputs.free(name).copy()
        return self._free[name]

    def domain_counts(self, instance: RuleInstance) -> DomainCounts:
        if instance not in self._counts_by_rule:
            self._counts_by_rule[instance] = self._count(instance)
        return self._counts_by_rule[instance]

    def ceiling(self, instance: RuleInstance) -> int:
        """Return the excess that a hard affinity or spread began with."""
        self.domain_counts(instance)
        return self._opening[instance]

    def move(self, key: str, host: int) -> None:
        self.hops.append(Hop(key, self.where(key), host))
        self._put(*self.hops[-1])

    def lift(self, key: str) -> None:
        """Take a server off the board, to see how things are without it."""
        self.move(key, NOWHERE)

    def undo(self, mark: int) -> None:
        """Take back all but the first so many hops."""
        while len(self.hops) > mark:
            key, source, host = self.hops.pop()
            self._put(key, host, source)

    def replay(self, hops: Sequence[Hop]) -> Self:
        """Make these hops in place of those that it has."""
        self.undo(0)
        for hop in hops:
            self.move(hop.key, hop.host)
        return self

    def worsened(self, mark: int = 0) -> bool:
        """Say whether later hops leave an affinity or a spread worse off."""
        instances = {
            t for hop in self.hops[mark:] for t in self.book.of(hop.key)
        }
        return any(
            self.domain_counts(instance).excess() > self._opening[instance]
            for instance in instances
            if instance in self._opening
        )

    def admits(self, key: str, host: int) -> bool:
        """Say whether a server could start for a host now."""
        return bool(
            self.task.allowed(key)[host]
            and all(
                self.free(name)[host] >= amount
                for name, amount in self.task.demand(key).items()
            )
            and all(
                host_filter.passes[host] for host_filter in self.gates(key)
            )
        )

    def gates(self, key: str) -> Iterator[HostFilter]:
        """Yield the rules that hold throughout, as they stand for a server."""
        claims = dict(self._claims)
        for instance in self.book.of(key):
            if instance.hard and instance.rule.type not in AT_THE_END:
                domain_counts, cause = (
                    self.domain_counts(instance),
                    str(instance.key),
                )
                passes = self.passes(instance, key)
                yield HostFilter(f"ruled out by {cause}", passes, cause)
                level = domain_counts.level
                if (
                    domain_counts.type is RuleType.EXCLUSIVE
                    and level in claims
                ):
                    claims[level] = claims[level] - (
                        domain_counts.as_array() > 0
                    )
        for level, others in claims.items():
            passes = self._entering(level, key, others == 0)
            yield HostFilter("exclusive to other servers", passes, "exclusive")

    def passes(self, instance: RuleInstance, key: str) -> Mask:
        """Return where a cap, `apart` or `exclusive` lets a member go."""
        domain_counts = self.domain_counts(instance)
        level = domain_counts.level
        if domain_counts.type is RuleType.EXCLUSIVE:
            crowd = level.total(self.inputs.crowd + self._influx)
            return self._entering(
                level, key, crowd == domain_counts.as_array()
            )
        domains = np.ones(level.size, np.bool_)
        domains[domain_counts.shut(instance.sides[key])] = False
        return self._entering(level, key, domains)

    def bearings(
        self, key: str, loose: Collection[RuleInstance]
    ) -> Iterator[HostFilter]:
        """Yield where it could go alone, and no affinity or spread suffer."""
        for instance in self.book.of(key):
            if (
                instance.hard
                and instance.rule.type in AT_THE_END
                and instance not in loose
            ):
                domain_counts, cause = (
                    self.domain_counts(instance),
                    str(instance.key),
                )
                outlook = domain_counts.outlook(
                    self.domain(domain_counts.level, key)
                )
                passes = (outlook <= self._opening[instance])[
                    domain_counts.level.codes
                ]
                yield HostFilter(f"ruled out by {cause}", passes, cause)

    def binding(self, key: str) -> list[RuleInstance]:
        """Return the affinities whose members are to end together."""
        return [
            instance
            for instance in self.book.of(key)
            if instance.hard and instance.rule.type is RuleType.AFFINITY
            if instance.cohort
            or instance in self.task.mending
            or not self.ceiling(instance)
        ]

    def unit(self, key: str) -> tuple[list[str], set[RuleInstance]]:
        """Return the servers that are to share its host, and by what ties."""
        keys, instances = [key], set()
        for member in keys:
            for instance in self.binding(member):
                if instance.rule.level == HOST and instance not in instances:
                    instances.add(instance)
                    known = set(keys)
                    keys += (
                        other
                        for other in instance.sides
                        if other not in known
                        and (self.where(other) != NOWHERE or self.waits(other))
                    )
        return keys, instances

    def left_after(self, keys: Sequence[str]) -> dict[str, Ints]:
        """Return what each host would have free if it had all of these."""
        demand: Counter[str] = Counter()
        for key in keys:
            demand.update(self.task.demand(key))
        left = {name: self.free(name) - n for name, n in demand.items()}
        for key in keys:
            if (host := self.where(key)) != NOWHERE:
                for name, amount in self.task.demand(key).items():
                    left[name][host] += amount
        return left

    def servers_in(self, level: Level, domain: int) -> list[str]:
        """Return those that are in a domain and have not moved."""
        return [
            key
            for host in level.hosts_in(domain).tolist()
            for key in self.inputs.residents(host)
            if key not in self.moved
        ]

    def suspects(self, instance: RuleInstance) -> list[str]:
        """Return the unmoved servers among which a tie is broken."""
        domain_counts = self.domain_counts(instance)
        level, troubled = domain_counts.level, domain_counts.troubled()
        keys = [k for k in instance.sides if self.domain(level, k) in troubled]
        if domain_counts.type is RuleType.EXCLUSIVE:
            for domain in sorted(troubled - {domain_counts.unlabelled}):
                keys += self.servers_in(level, domain)
        return [key for key in dict.fromkeys(keys) if key not in self.moved]

    def _entering(self, level: Level, key: str, domains: Mask) -> Mask:
        # A move within a domain makes nothing worse there.
        if (own := self.domain(level, key)) is not None:
            domains[own] = True
        return domains[level.codes]

    def _put(self, key: str, source: int, host: int) -> None:
        # A census that is made later would count this hop twice.
        counts_by_rule = [
            self.domain_counts(instance) for instance in self.book.of(key)
        ]
        for at, sign in ((source, -1), (host, 1)):
            if at == NOWHERE:
                continue
            self._influx[at] += sign
            for name, amount in self.task.room(key, at).items():
                self.free(name)[at] -= sign * amount
            for domain_counts in counts_by_rule:
                instance, level = domain_counts.instance, domain_counts.level
                domain, before = (
                    int(level.codes[at]),
                    len(domain_counts.counts),
                )
                domain_counts.put(instance.sides[key], domain, sign)
                change = len(domain_counts.counts) - before
                if (
                    change
                    and instance.hard
                    and domain_counts.type is RuleType.EXCLUSIVE
                ):
                    self._claims[level][domain] += change
        self.moved[key] = host
        if host == self.inputs.home(key):
            del self.moved[key]

    def _count(self, instance: RuleInstance) -> DomainCounts:
        inputs, cloud = self.inputs, self.task.cloud
        domain_counts = DomainCounts(
            instance, inputs.columns, self.task.in_service, self._crowd
        )
        codes, position = domain_counts.level.codes, cloud.fleet.position
        for key, side in instance.sides.items():
            server = cloud.servers[key]
            if server.also_on:
                hosts = {inputs.home(key), *inputs.far_ends(server)}
                for domain in set(codes[list(hosts - {NOWHERE})].tolist()):
                    domain_counts.put(side, domain)
            elif server.host and server.host in position:
                domain_counts.put(side, int(codes[position[server.host]]))
        for side, host in instance.held:
            if host in position:
                domain_counts.put(side, int(codes[position[host]]))
        if instance.hard and instance.rule.type in AT_THE_END:
            self._opening[instance] = domain_counts.excess()
        return domain_counts

    def _crowd(self, level: Level, domain: int) -> int:
        hosts = level.hosts_in(domain)
        return int((self.inputs.crowd[hosts] + self._influx[hosts]).sum())
