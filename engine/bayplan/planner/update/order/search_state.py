"""The cloud partway through an update that does one thing at a time.

An original that is no longer needed counts as deleted. `steps.ordering`
decides later whether it really has to go so soon.
"""

from collections import Counter
from typing import NamedTuple

from bayplan.model.deployment import Percent, Strategy
from bayplan.model.ledger import Slot
from bayplan.model.step import Action
from bayplan.planner.fit.columns import Ints, Mask
from bayplan.planner.placement.problem import Problem
from bayplan.planner.update.diff.pair import Pair
from bayplan.planner.update.order.accounts import Account, Accounts
from bayplan.planner.update.order.target_state import TargetState


class Arrival(NamedTuple):
    pair: Pair
    # Where it arrives. None deletes the original ahead of its replacement.
    host: str | None


def in_flight(pair: Pair) -> int:
    """Return how many of a server's group may be changing at once."""
    limit = pair.group.update.max_in_flight
    if isinstance(limit, Percent):
        return max(1, pair.group.count * limit.value // 100)
    return limit


def slack(target: TargetState) -> Counter[str]:
    """Return how many more of each group may be down, before any step."""
    groups = target.now.groups
    limits = {n: w.group.update.max_unavailable for n, w in groups.items()}
    left = Counter(limits)
    left.subtract(pair.member.group for pair in target.pairs if pair.down)
    return left


class SearchState:
    def __init__(
        self, target: TargetState, accounts: Accounts, problem: Problem
    ) -> None:
        self._target, self._accounts = target, accounts
        self._allowed = {
            name: problem.allowed(target.number[name])
            for name, pairs in target.arrivals.items()
            if pairs
        }
        self._usage = accounts.usage.fork()
        # Of the quotas and rules.
        self._balances: dict[Account, Ints] = {}
        self._slack = slack(target)
        sizes = {name: len(pairs) for name, pairs in target.arrivals.items()}
        self._waiting = Counter(sizes)
        groups = target.now.deployment.groups
        needs = {name: groups[name].needs for name in target.now.groups}
        # The groups with arrivals that each waits for, however remotely.
        self._needs: dict[str, set[str]] = {}
        for name in target.order:
            awaited = (
                {n} if self._waiting[n] else self._needs[n]
                for n in needs[name]
            )
            self._needs[name] = set().union(*awaited)
        # By group: the originals that are gone, ahead of their replacements.
        self.cleared: dict[str, set[Pair]] = {name: set() for name in needs}
        self.sequence: list[Arrival] = []
        for pair in target.pairs:
            self._pay(pair.confirmed, None, 1)
            if not pair.arrival:
                self._pay(pair.holding if pair.ends else None, None, 1)
                self._slack[pair.member.group] += pair.recovers

    def may_begin(self, pair: Pair) -> bool:
        name = pair.member.group
        if pair in self.cleared[name]:
            return True
        return not any(self._waiting[n] for n in self._needs[name]) and (
            self._within_pace(pair)
            and (not pair.interrupted or self._may_stop(pair))
        )

    def may_clear(self, pair: Pair) -> bool:
        """Say whether the original may be deleted ahead of its replacement."""
        return (
            pair.ends
            and not self._target.hands_off
            and pair not in self.cleared[pair.member.group]
            and (
                pair.group.update.strategy is not Strategy.SURGE
                or not pair.serving
                or pair.deletes_first
            )
            and self.may_begin(pair)
            and (not _takes_one_down(pair) or self._may_stop(pair))
        )

    def must_clear(self, pair: Pair) -> bool:
        """Say whether the original has to be deleted first."""
        cleared = self.cleared[pair.member.group]
        return pair.deletes_first and pair not in cleared

    def hosts_for(self, pair: Pair) -> Mask:
        """Return the hosts that could take a server at this moment."""
        passes = self._allowed[pair.member.group].copy()
        if (own := self._target.open_to(pair)) is not None:
            passes &= own
        slot = self._target.slot(pair, "")
        passes &= self._usage.fits(slot.resources)
        for _, able in self._account_limits(pair, slot):
            passes &= able
        return passes

    def limits(self, pair: Pair) -> list[tuple[str, Mask]]:
        """Return what a server needs, each with the hosts that have it."""
        slot = self._target.slot(pair, "")
        return [
            (name, self._usage.fits({name: amount}))
            for name, amount in slot.resources.items()
        ] + self._account_limits(pair, slot)

    def _account_limits(
        self, pair: Pair, slot: Slot
    ) -> list[tuple[str, Mask]]:
        found = []
        beside = self._accounts.position.get(self._beside(pair) or "")
        for account, amount in self._accounts.draws(slot, room=False):
            able = self._balance(account) >= amount
            if account.shared and beside is not None:
                able[account.codes[beside]] = True
            found.append((account.cause, able[account.codes]))
        return found

    def take(self, arrival: Arrival) -> None:
        self.sequence.append(arrival)
        self._apply(arrival, 1)
        cleared = self.cleared[arrival.pair.member.group]
        if arrival.host is None:
            cleared.add(arrival.pair)
        elif arrival.pair in cleared:
            cleared.remove(arrival.pair)

    def undo(self) -> None:
        arrival = self.sequence.pop()
        pair, host = arrival
        cleared = self.cleared[pair.member.group]
        if host is None:
            cleared.remove(pair)
        elif pair.ends and Arrival(pair, None) in reversed(self.sequence):
            cleared.add(pair)
        self._apply(arrival, -1)

    def _apply(self, arrival: Arrival, sign: int) -> None:
        pair, host = arrival
        name = pair.member.group
        if host is None:
            self._pay(pair.holding, None, sign)
            self._slack[name] -= sign * _takes_one_down(pair)
            return
        accounts, beside = self._accounts, self._beside(pair)
        slot = self._target.slot(pair, host)
        self._usage.claim(slot.resources, accounts.position[host], sign)
        draws = accounts.draws(slot, room=False)
        for account, code, amount in accounts.on_host(draws, host, beside):
            self._balance(account)[code] -= sign * amount
        if pair in self.cleared[name]:
            self._slack[name] += sign * _takes_one_down(pair)
        else:
            self._pay(self._target.vacated(pair), host, sign)
        self._slack[name] += sign * pair.recovers
        self._waiting[name] -= sign

    def _pay(self, slot: Slot | None, beside: str | None, sign: int) -> None:
        if slot and not self._target.hands_off:
            if (at := self._accounts.position.get(slot.host)) is not None:
                self._usage.release(slot.resources, at, sign)
            payments = self._accounts.payments(slot, room=False)
            for account, code, amount in self._accounts.on_host(
                payments, slot.host, beside
            ):
                self._balance(account)[code] += sign * amount

    def _balance(self, account: Account) -> Ints:
        if account not in self._balances:
            self._balances[account] = account.opening.copy()
        return self._balances[account]

    def _beside(self, pair: Pair) -> str | None:
        gone = pair in self.cleared[pair.member.group]
        return pair.old.host if pair.old and not gone else None

    def _may_stop(self, pair: Pair) -> bool:
        return self._slack[pair.member.group] > 0

    def _within_pace(self, pair: Pair) -> bool:
        """Say whether max_in_flight, canaries and zones let it start now."""
        name = pair.member.group
        if not (others := self.cleared[name]):
            return True
        done = len(self._target.arrivals[name]) - self._waiting[name]
        return (
            len(others) < in_flight(pair)
            and not done < pair.group.update.canaries <= done + len(others)
            and all(
                self._target.zone_of(p) == self._target.zone_of(pair)
                for p in others
            )
        )


def _takes_one_down(pair: Pair) -> bool:
    return pair.serving and pair.wanted_up and pair.arrival is Action.CREATE
