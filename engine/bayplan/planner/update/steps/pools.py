"""Turns one safe order into a graph in which every order is safe.

Each unit of something scarce is handed from the step that frees it to one
step that takes it, and the taker waits for the giver.
"""

from collections import deque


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
