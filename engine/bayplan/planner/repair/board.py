"""The cloud as moves are tried on it, one at a time, and taken back."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from bayplan.model.fleet import HOST
from bayplan.model.rule import AT_THE_END, RuleType
from bayplan.planner.placement.problem import Ints, Level, Mask, Screen
from bayplan.planner.repair.census import Census
from bayplan.planner.repair.ground import NOWHERE
from bayplan.planner.repair.task import Task
from bayplan.planner.repair.ties import Tie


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


class Board:
    """Held slots and the far ends of Nova's own moves count as members."""

    def __init__(self, task: Task) -> None:
        self.task, self.ground, self.book = task, task.ground, task.ground.book
        self.hops: list[Hop] = []
        # The host of each server that is not at home.
        self.moved: dict[str, int] = {}
        self._free: dict[str, Ints] = {}
        self._influx = np.zeros(len(task.cloud.fleet), np.int64)
        self._claims = {k: v.copy() for k, v in self.ground.claims.items()}
        self._censuses: dict[Tie, Census] = {}
        self._opening: dict[Tie, int] = {}

    def where(self, key: str) -> int:
        return self.moved[key] if key in self.moved else self.ground.home(key)

    def domain(self, level: Level, key: str) -> int | None:
        host = self.where(key)
        return None if host == NOWHERE else int(level.codes[host])

    def waits(self, key: str) -> bool:
        return key in self.task.leavers and key not in self.moved

    def waiting(self) -> list[str]:
        return [key for key in self.task.leavers if key not in self.moved]

    def moves(self) -> list[Hop]:
        """Return the hops of servers that exist. New ones only keep a seat."""
        home = self.ground.home
        return [hop for hop in self.hops if home(hop.key) != NOWHERE]

    def score(self) -> Score:
        return Score(
            len(self.waiting()),
            sum(self.census(tie).excess() for tie in self.task.mending),
            len(self.moves()),
        )

    def free(self, name: str) -> Ints:
        if name not in self._free:
            self._free[name] = self.ground.free(name).copy()
        return self._free[name]

    def census(self, tie: Tie) -> Census:
        if tie not in self._censuses:
            self._censuses[tie] = self._count(tie)
        return self._censuses[tie]

    def ceiling(self, tie: Tie) -> int:
        """Return the excess that a hard affinity or spread began with."""
        self.census(tie)
        return self._opening[tie]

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
        ties = {t for hop in self.hops[mark:] for t in self.book.of(hop.key)}
        return any(
            self.census(tie).excess() > self._opening[tie]
            for tie in ties
            if tie in self._opening
        )

    def admits(self, key: str, host: int) -> bool:
        """Say whether a server could start for a host now."""
        return bool(
            self.task.allowed(key)[host]
            and all(
                self.free(name)[host] >= amount
                for name, amount in self.task.demand(key).items()
            )
            and all(screen.passes[host] for screen in self.gates(key))
        )

    def gates(self, key: str) -> Iterator[Screen]:
        """Yield the rules that hold throughout, as they stand for a server."""
        claims = dict(self._claims)
        for tie in self.book.of(key):
            if tie.hard and tie.rule.type not in AT_THE_END:
                census, cause = self.census(tie), str(tie.key)
                passes = self.passes(tie, key)
                yield Screen(f"ruled out by {cause}", passes, cause)
                level = census.level
                if census.type is RuleType.EXCLUSIVE and level in claims:
                    claims[level] = claims[level] - (census.as_array() > 0)
        for level, others in claims.items():
            passes = self._entering(level, key, others == 0)
            yield Screen("exclusive to other servers", passes, "exclusive")

    def passes(self, tie: Tie, key: str) -> Mask:
        """Return where a cap, `apart` or `exclusive` lets a member go."""
        census = self.census(tie)
        level = census.level
        if census.type is RuleType.EXCLUSIVE:
            crowd = level.total(self.ground.crowd + self._influx)
            return self._entering(level, key, crowd == census.as_array())
        domains = np.ones(level.size, np.bool_)
        domains[census.shut(tie.sides[key])] = False
        return self._entering(level, key, domains)

    def bearings(self, key: str, loose: Collection[Tie]) -> Iterator[Screen]:
        """Yield where it could go alone, and no affinity or spread suffer."""
        for tie in self.book.of(key):
            if tie.hard and tie.rule.type in AT_THE_END and tie not in loose:
                census, cause = self.census(tie), str(tie.key)
                outlook = census.outlook(self.domain(census.level, key))
                passes = (outlook <= self._opening[tie])[census.level.codes]
                yield Screen(f"ruled out by {cause}", passes, cause)

    def binding(self, key: str) -> list[Tie]:
        """Return the affinities whose members are to end together."""
        return [
            tie
            for tie in self.book.of(key)
            if tie.hard and tie.rule.type is RuleType.AFFINITY
            if tie.cohort or tie in self.task.mending or not self.ceiling(tie)
        ]

    def unit(self, key: str) -> tuple[list[str], set[Tie]]:
        """Return the servers that are to share its host, and by what ties."""
        keys, ties = [key], set()
        for member in keys:
            for tie in self.binding(member):
                if tie.rule.level == HOST and tie not in ties:
                    ties.add(tie)
                    known = set(keys)
                    keys += (
                        other
                        for other in tie.sides
                        if other not in known
                        and (self.where(other) != NOWHERE or self.waits(other))
                    )
        return keys, ties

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
            for key in self.ground.residents(host)
            if key not in self.moved
        ]

    def suspects(self, tie: Tie) -> list[str]:
        """Return the unmoved servers among which a tie is broken."""
        census = self.census(tie)
        level, troubled = census.level, census.troubled()
        keys = [k for k in tie.sides if self.domain(level, k) in troubled]
        if census.type is RuleType.EXCLUSIVE:
            for domain in sorted(troubled - {census.unlabelled}):
                keys += self.servers_in(level, domain)
        return [key for key in dict.fromkeys(keys) if key not in self.moved]

    def _entering(self, level: Level, key: str, domains: Mask) -> Mask:
        # A move within a domain makes nothing worse there.
        if (own := self.domain(level, key)) is not None:
            domains[own] = True
        return domains[level.codes]

    def _put(self, key: str, source: int, host: int) -> None:
        # A census that is made later would count this hop twice.
        censuses = [self.census(tie) for tie in self.book.of(key)]
        for at, sign in ((source, -1), (host, 1)):
            if at == NOWHERE:
                continue
            self._influx[at] += sign
            for name, amount in self.task.room(key, at).items():
                self.free(name)[at] -= sign * amount
            for census in censuses:
                tie, level = census.tie, census.level
                domain, before = int(level.codes[at]), len(census.counts)
                census.put(tie.sides[key], domain, sign)
                change = len(census.counts) - before
                if change and tie.hard and census.type is RuleType.EXCLUSIVE:
                    self._claims[level][domain] += change
        self.moved[key] = host
        if host == self.ground.home(key):
            del self.moved[key]

    def _count(self, tie: Tie) -> Census:
        ground, cloud = self.ground, self.task.cloud
        census = Census(tie, ground.columns, self.task.in_service, self._crowd)
        codes, position = census.level.codes, cloud.fleet.position
        for key, side in tie.sides.items():
            server = cloud.servers[key]
            if server.also_on:
                hosts = {ground.home(key), *ground.far_ends(server)}
                for domain in set(codes[list(hosts - {NOWHERE})].tolist()):
                    census.put(side, domain)
            elif server.host and server.host in position:
                census.put(side, int(codes[position[server.host]]))
        for side, host in tie.held:
            if host in position:
                census.put(side, int(codes[position[host]]))
        if tie.hard and tie.rule.type in AT_THE_END:
            self._opening[tie] = census.excess()
        return census

    def _crowd(self, level: Level, domain: int) -> int:
        hosts = level.hosts_in(domain)
        return int((self.ground.crowd[hosts] + self._influx[hosts]).sum())
