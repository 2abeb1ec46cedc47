"""Which steps wait for which, so that every server fits in any order.

Each unit of something scarce passes from the step that frees it to a step
that takes it, and the taker waits for the giver.
"""

import functools
import sys
from collections import defaultdict, deque
from collections.abc import Iterable

from bayplan.model.resources import Amounts
from bayplan.model.sharing import UNSHARED
from bayplan.planner.fit.host_usage import HostUsage


class Pool:
    """Using what was freed first may wait longer, but leaves others more."""

    def __init__(self, initial: int, freed_first: bool = True) -> None:
        self.left, self._freed_first = initial, freed_first
        self._unused, self._excess = max(initial, 0), max(-initial, 0)
        # The steps that every taker waits for, since they end an excess.
        self._awaited: list[int] = []
        self._given: deque[tuple[int, int]] = deque()

    def give(self, amount: int, step: int) -> None:
        self.left += amount
        if part := min(amount, self._excess):
            self._excess -= part
            self._awaited.append(step)
        if amount > part:
            self._given.append((amount - part, step))

    def take(self, amount: int) -> list[int]:
        """Return the steps to wait for."""
        assert self.left >= amount, "the order was not safe"
        self.left -= amount
        givers = list(self._awaited)
        if not self._freed_first:
            used = min(amount, self._unused)
            self._unused, amount = self._unused - used, amount - used
        while amount and self._given:
            there, step = self._given.popleft()
            givers.append(step)
            if there > amount:
                self._given.appendleft((there - amount, step))
            amount = max(0, amount - there)
        self._unused -= amount
        return givers


class CumulativePool(Pool):
    """A taker waits for the first givers that cover all takers so far."""

    def take(self, amount: int) -> list[int]:
        self.left -= amount
        self._unused -= amount
        while self._unused < 0:
            given, step = self._given.popleft()
            self._unused += given
            self._awaited.append(step)
        return self._awaited


class HostPools:
    """The hosts' room. Add steps in an order in which each server fits."""

    def __init__(
        self, usage: HostUsage, kind: type[Pool], at_once: int = sys.maxsize
    ) -> None:
        self._shared = {n: room.copy() for n, room in usage.shared.items()}

        @functools.cache
        def pool(name: str, at: int) -> Pool:
            """`at` is a host or, if negative, a pool of sharing providers."""
            if not (room := usage.shared.get(name)):
                return kind(int(usage.free(name)[at]))
            if at < 0:
                return kind(int(room.left[-at]))
            own = int(room.own[at])
            return kind(own if room.pool_of[at] == UNSHARED else max(0, own))

        self._pool = pool
        self._at_once = at_once
        self._steps: dict[int, list[int]] = defaultdict(list)

    def needs_freeing(self, name: str, amount: int, host: int) -> bool:
        """Say whether a deferred departure must precede an arrival."""
        if name not in self._shared:
            return self._pool(name, host).left < amount
        parts = self._parts(name, amount, host)
        return any(pool.left < part for pool, part in parts)

    def freed_at(self, name: str, host: int) -> int:
        """Return one number for all hosts whose departures may make room."""
        room = self._shared.get(name)
        pool = int(room.pool_of[host]) if room else UNSHARED
        return host if pool == UNSHARED else -pool

    def _parts(
        self, name: str, amount: int, host: int
    ) -> list[tuple[Pool, int]]:
        """Divide a change of usage between a host and its sharing provider."""
        if (at := self.freed_at(name, host)) == host:
            return [(self._pool(name, host), abs(amount))]
        own = int(self._shared[name].own[host])
        drawn = abs(min(own - amount, 0) - min(own, 0))
        parts = (host, abs(amount) - drawn), (at, drawn)
        return [(self._pool(name, where), n) for where, n in parts if n]

    def _change(
        self, room: Amounts, host: int, sign: int
    ) -> list[tuple[Pool, int]]:
        parts = []
        for name, amount in room.items():
            if name in self._shared:
                parts += self._parts(name, sign * amount, host)
                self._shared[name].take(host, sign * amount)
            else:
                parts.append((self._pool(name, host), amount))
        return parts

    def take(self, demand: Amounts, host: int) -> Iterable[int]:
        """Return the steps that free what an arrival needs."""
        takes = (pool.take(n) for pool, n in self._change(demand, host, 1))
        return set().union(*takes)

    def give(self, allocation: Amounts, host: int, step: int) -> None:
        for pool, amount in self._change(allocation, host, -1):
            pool.give(amount, step)

    def enqueue(self, step: int, hosts: Iterable[int]) -> Iterable[int]:
        """Return the steps to wait for, so that few run on a host at once."""
        for host in hosts:
            self._steps[host].append(step)
            if len(self._steps[host]) > self._at_once:
                yield self._steps[host][-1 - self._at_once]
