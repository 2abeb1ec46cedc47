"""A plan's step graph, in which every order is safe.

Each unit of something scarce is handed from the step that frees it to one
step that takes it, and the taker waits for the giver.
"""

import dataclasses
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from bayplan.model.ledger import Slot
from bayplan.model.step import Action, Step
from bayplan.planner.update.diff.pair import Pair
from bayplan.planner.update.order.limits import Limit, Limits

# Above this many edges between two sets of steps, a WAIT step joins them.
_MAX_EDGES = 400

After = tuple[int, ...]
# Adds the steps that remove something, unless they were already added.
Removal = Callable[[], object]


class Pool:
    def __init__(self, initial: int) -> None:
        self._unused = max(initial, 0)
        self._debt = max(-initial, 0)
        # Every taker waits for those that paid the debt off.
        self._creditors: list[int] = []
        self._given: deque[tuple[int, int]] = deque()
        self.balance = initial

    def give(self, amount: int, step: int) -> None:
        self.balance += amount
        if paid := min(amount, self._debt):
            self._debt -= paid
            self._creditors.append(step)
        if amount > paid:
            self._given.append((amount - paid, step))

    def take(self, amount: int, thrifty: bool = False) -> list[int]:
        """Return the steps to wait for.

        A thrifty taker uses what was freed before what was always unused: it
        may wait longer, and leaves more to others.
        """
        assert self.balance >= amount, "the order was not safe"
        self.balance -= amount
        givers = list(self._creditors)
        if not thrifty:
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


class Graph:
    """`limits` is None where nothing is freed, so nothing waits for room."""

    def __init__(self, limits: Limits | None) -> None:
        self.steps: list[Step] = []
        self._limits = limits
        self._pools: dict[tuple[Limit, int], Pool] = {}
        self._removals: dict[tuple[Limit, int], deque[Removal]] = {}

    def add(
        self,
        action: Action,
        pair: Pair,
        host: str | None,
        after: Iterable[int],
        reason: str,
        **more: Any,
    ) -> After:
        number, edges = len(self.steps) + 1, tuple(sorted(set(after)))
        step = Step(
            number, action, str(pair.member), host, edges, reason, **more
        )
        self.steps.append(step)
        return (number,)

    def join(
        self,
        after: Iterable[int],
        dependents: int,
        reason: str,
        final: bool = False,
    ) -> After:
        edges = tuple(sorted(set(after)))
        if len(edges) < 2 or len(edges) * max(1, dependents) <= _MAX_EDGES:
            return edges
        number = len(self.steps) + 1
        step = Step(number, Action.WAIT, None, None, edges, reason)
        self.steps.append(dataclasses.replace(step, final=final))
        return (number,)

    def leaves(self) -> After:
        """Return the steps that no other waits for."""
        awaited = {number for step in self.steps for number in step.after}
        return tuple(s.id for s in self.steps if s.id not in awaited)

    def offer(
        self, slot: Slot | None, beside: str | None, removal: Removal
    ) -> None:
        """Register a deferred removal, to run early if its room is needed."""
        for limit, code, _ in self._freed_amounts(slot, beside):
            self._removals.setdefault((limit, code), deque()).append(removal)

    def free(self, slot: Slot | None, beside: str | None, by: After) -> None:
        for limit, code, amount in self._freed_amounts(slot, beside):
            self._pool(limit, code).give(amount, by[0])

    def make_room(self, slot: Slot, beside: str | None) -> list[int]:
        """Take what an arrival needs, and return the steps that free it."""
        if not (limits := self._limits):
            return []
        takes = list(limits.on_host(limits.takes(slot), slot.host, beside))
        for limit, code, amount in takes:
            while self._pool(limit, code).balance < amount:
                self._removals[limit, code].popleft()()
        return [
            step
            for limit, code, amount in takes
            for step in self._pool(limit, code).take(amount, thrifty=True)
        ]

    def _freed_amounts(
        self, slot: Slot | None, beside: str | None
    ) -> Iterable[tuple[Limit, int, int]]:
        if not (limits := self._limits) or not slot:
            return ()
        return limits.on_host(limits.frees(slot), slot.host, beside)

    def _pool(self, limit: Limit, code: int) -> Pool:
        if (limit, code) not in self._pools:
            self._pools[limit, code] = Pool(int(limit.initial[code]))
        return self._pools[limit, code]
