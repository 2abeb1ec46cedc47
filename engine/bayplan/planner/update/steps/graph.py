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
from bayplan.planner.update.order.accounts import Account, Accounts

# Above this many edges between two sets of steps, a WAIT step joins them.
_MAX_EDGES = 400

After = tuple[int, ...]
# Adds the steps that remove something, unless they were already added.
Removal = Callable[[], object]


class Pool:
    def __init__(self, opening: int) -> None:
        self._unused = max(opening, 0)
        self._debt = max(-opening, 0)
        # Every taker waits for those that paid the debt off.
        self._creditors: list[int] = []
        self._given: deque[tuple[int, int]] = deque()
        self.balance = opening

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
    """`accounts` is None where nothing is freed, so nothing waits for room."""

    def __init__(self, accounts: Accounts | None) -> None:
        self.steps: list[Step] = []
        self._accounts = accounts
        self._pools: dict[tuple[Account, int], Pool] = {}
        self._removals: dict[tuple[Account, int], deque[Removal]] = {}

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
        for account, code, _ in self._freed_amounts(slot, beside):
            self._removals.setdefault((account, code), deque()).append(removal)

    def free(self, slot: Slot | None, beside: str | None, by: After) -> None:
        for account, code, amount in self._freed_amounts(slot, beside):
            self._pool(account, code).give(amount, by[0])

    def make_room(self, slot: Slot, beside: str | None) -> list[int]:
        """Take what an arrival needs, and return the steps that free it."""
        if not (accounts := self._accounts):
            return []
        draws = list(accounts.on_host(accounts.draws(slot), slot.host, beside))
        for account, code, amount in draws:
            while self._pool(account, code).balance < amount:
                self._removals[account, code].popleft()()
        return [
            step
            for account, code, amount in draws
            for step in self._pool(account, code).take(amount, thrifty=True)
        ]

    def _freed_amounts(
        self, slot: Slot | None, beside: str | None
    ) -> Iterable[tuple[Account, int, int]]:
        if not (accounts := self._accounts) or not slot:
            return ()
        return accounts.on_host(accounts.payments(slot), slot.host, beside)

    def _pool(self, account: Account, code: int) -> Pool:
        if (account, code) not in self._pools:
            self._pools[account, code] = Pool(int(account.opening[code]))
        return self._pools[account, code]
