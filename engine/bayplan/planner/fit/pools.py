"""Which steps wait for which, so that every server fits in any order.

Each unit of something scarce passes from the step that frees it to a step
that takes it, and the taker waits for the giver.
"""

import functools
import sys
from collections import defaultdict, deque
from collections.abc import Iterable

from bayplan.model.resources import Amounts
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
        self._pool = functools.cache(
            lambda name, host: kind(int(usage.free(name)[host]))
        )
        self._at_once = at_once
        self._steps: dict[int, list[int]] = defaultdict(list)

    def needs_freeing(self, name: str, amount: int, host: int) -> bool:
        """Say whether a deferred departure must precede an arrival."""
        return self._pool(name, host).left < amount

    def take(self, demand: Amounts, host: int) -> Iterable[int]:
        """Return the steps that free what an arrival needs."""
        takes = (self._pool(name, host).take(n) for name, n in demand.items())
        return set().union(*takes)

    def give(self, allocation: Amounts, host: int, step: int) -> None:
        for name, amount in allocation.items():
            self._pool(name, host).give(amount, step)

    def enqueue(self, step: int, hosts: Iterable[int]) -> Iterable[int]:
        """Return the steps to wait for, so that few run on a host at once."""
        for host in hosts:
            self._steps[host].append(step)
            if len(self._steps[host]) > self._at_once:
                yield self._steps[host][-1 - self._at_once]
