"""All that is scarce while an update runs, as accounts.

Room, quota and the rules that hold throughout come down to one thing: an
arrival draws on some accounts, and a departure pays into some.
"""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayplan.model.fleet import HOST
from bayplan.model.ledger import Slot
from bayplan.model.rule import Rule, RuleType
from bayplan.model.server import GroupPolicy, ServerGroup
from bayplan.planner import quota
from bayplan.planner.placement.compiler import unused
from bayplan.planner.placement.problem import Ints
from bayplan.planner.placement.rules import quorum_limit
from bayplan.planner.update.order.target_state import TargetState


@dataclass(frozen=True, eq=False)
class Account:
    # Its name in a conflict.
    cause: str
    # Which balance each host draws on, and the balances before any step.
    codes: Ints
    opening: Ints
    # Whether a server and its replacement in one domain draw only once.
    shared: bool = False


class Entry(NamedTuple):
    """A draw of 0 still waits until the balance is out of debt."""

    account: Account
    amount: int


class Accounts:
    def __init__(self, target: TargetState) -> None:
        self._target, self._cloud = target, target.now.cloud
        self.position = self._cloud.fleet.position
        self._hosts = target.columns.level(HOST).codes
        self._room: dict[str, Account] = {}
        everywhere = np.zeros(len(self._hosts), np.int64)
        self._quota = {
            Account(
                quota.QUOTA,
                everywhere,
                np.array([each.limit - each.used - each.held]),
            ): each
            for each in quota.accounts(target.now)
        }
        self._nova: dict[str, Account] = {}
        self._draws: dict[str, list[Entry]] = {}
        self._payments: dict[str, list[Entry]] = {}
        # By group: the hosts of its servers, and those that they will leave.
        self._taken: dict[str, list[str]] = {}
        self._leaving: dict[str, list[str]] = {}
        # The keys of those that have no host.
        hostless: dict[str, set[str]] = {}
        for pair in target.pairs:
            name = pair.member.group
            if pair.server and not pair.old:
                hostless.setdefault(name, set()).add(pair.server.key)
            hosts = pair.server.hosts if pair.server else ()
            self._taken.setdefault(name, []).extend(hosts)
            left = (None if pair.stays else pair.old, pair.confirmed)
            self._leaving.setdefault(name, []).extend(
                s.host for s in left if s
            )
        for rule in target.request.deployment.rules:
            if not rule.soft:
                self._add_rule(rule)
        # By group: the server group that all of those are members of.
        self._hostless_in: dict[str, str] = {}
        for name, wanted in target.now.groups.items():
            group = wanted.server_group
            if group and hostless.get(name, set()) <= group.members:
                self._hostless_in[name] = group.id
            if group and group.policy is GroupPolicy.ANTI_AFFINITY:
                self._add_server_group(group)

    def draws(self, slot: Slot) -> list[Entry]:
        return [*self._of_slot(slot), *self._draws.get(slot.group, ())]

    def payments(self, slot: Slot) -> list[Entry]:
        if not slot.host:
            joined = self._hostless_in.get(slot.group)
            slot = dataclasses.replace(slot, server_group=joined)
        return [*self._of_slot(slot), *self._payments.get(slot.group, ())]

    def on_host(
        self, entries: list[Entry], host: str, beside: str | None = None
    ) -> Iterator[tuple[Account, int, int]]:
        """Yield each account, balance and amount.

        `beside` is where the server's other side is at the time.
        """
        if (at := self.position.get(host)) is None:
            yield from ((a, 0, n) for a, n in entries if a in self._quota)
            return
        other = self.position.get(beside or "")
        for account, amount in entries:
            code = int(account.codes[at])
            if not (
                account.shared
                and other is not None
                and account.codes[other] == code
            ):
                yield account, code, amount

    def _of_slot(self, slot: Slot) -> Iterator[Entry]:
        for name, amount in slot.resources.items():
            if name not in self._room:
                usable = self._target.columns.usable(name, self._cloud.policy)
                free = unused(self._cloud, [name], usable[None])[0]
                self._room[name] = Account(name, self._hosts, free)
            yield Entry(self._room[name], amount)
        for account, each in self._quota.items():
            if amount := each.charge(slot):
                yield Entry(account, amount)
        if slot.server_group in self._nova:
            yield Entry(self._nova[slot.server_group], 1)

    def _add_rule(self, rule: Rule) -> None:
        groups = self._target.request.deployment.groups
        if rule.type is RuleType.APART:
            self._add_sides(rule, [{name} for name in rule.members])
        elif rule.type is RuleType.EXCLUSIVE:
            others = {*groups, *self._leaving}.difference(rule.members)
            self._add_sides(rule, [set(rule.members), others])
        elif rule.type is RuleType.ANTI_AFFINITY:
            self._add_cap(rule, rule.max)
        elif rule.type is RuleType.QUORUM:
            voters = sum(groups[name].count for name in rule.members)
            self._add_cap(rule, quorum_limit(voters))

    def _add_cap(self, rule: Rule, limit: int) -> None:
        if not any(self._leaving.get(name) for name in rule.members):
            return
        hosts = [h for n in rule.members for h in self._taken.get(n, ())]
        codes, counts = self._counts(rule.level, hosts)
        entry = Entry(Account(rule.name, codes, limit - counts, True), 1)
        for name in rule.members:
            self._draws.setdefault(name, []).append(entry)
            self._payments.setdefault(name, []).append(entry)

    def _add_sides(self, rule: Rule, sides: list[set[str]]) -> None:
        """A side's balance is in debt until the other sides have left."""
        leaving = {n for side in sides for n in side if self._leaving.get(n)}
        for side in sides:
            arriving = [n for n in side if self._target.arrivals.get(n)]
            others = sorted(leaving - side)
            if not arriving or not others:
                continue
            hosts = [host for name in others for host in self._leaving[name]]
            codes, counts = self._counts(rule.level, hosts)
            # Hosts without the label are no domain.
            counts[-1] = 0
            account = Account(rule.name, codes, -counts)
            for name in arriving:
                self._draws.setdefault(name, []).append(Entry(account, 0))
            for name in others:
                self._payments.setdefault(name, []).append(Entry(account, 1))

    def _add_server_group(self, group: ServerGroup) -> None:
        codes, counts = self._counts(HOST, self._cloud.seats_of(group))
        self._nova[group.id] = Account(
            group.cause, codes, group.max_per_host - counts
        )

    def _counts(self, name: str, hosts: list[str]) -> tuple[Ints, Ints]:
        level = self._target.columns.level(name)
        known = [self.position[h] for h in hosts if h in self.position]
        counts = np.bincount(level.codes[known], minlength=level.size)
        return level.codes, counts
