"""Host capacity, quota and rule limits during an update, as accounts.

An arrival draws on some accounts, and a departure pays into some. The step
graph uses them to make each arrival wait for the departures that it needs.
"""

import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayplan.model.fleet import HOST
from bayplan.model.ledger import Slot
from bayplan.model.server import ServerGroup
from bayplan.planner import quota
from bayplan.planner.fit.columns import Ints
from bayplan.planner.fit.host_usage import HostUsage
from bayplan.planner.rules import instances
from bayplan.planner.rules.domain_counts import DomainCounts
from bayplan.planner.rules.instances import RuleInstance
from bayplan.planner.rules.rule_types import Kind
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
    """An amount to draw or pay. Drawing 0 waits for a debt to be paid."""

    account: Account
    amount: int


class Accounts:
    def __init__(self, target: TargetState) -> None:
        self._target, self._cloud = target, target.now.cloud
        self.position = self._cloud.fleet.position
        self._hosts = target.columns.level(HOST).codes
        self.usage = HostUsage.of(self._cloud)
        self._room: dict[str, Account] = {}
        everywhere = np.zeros(len(self._hosts), np.int64)
        self._quota: dict[Account, quota.Account] = {}
        for each in quota.accounts(target.now):
            opening = np.array([each.limit - each.used - each.held])
            self._quota[Account(quota.QUOTA, everywhere, opening)] = each
        self._nova: dict[str, Account] = {}
        self._draws: dict[str, list[Entry]] = {}
        self._payments: dict[str, list[Entry]] = {}
        # By group: the hosts of its servers, and the hosts that they leave.
        self._taken: dict[str, list[str]] = {}
        self._leaving: dict[str, list[str]] = {}
        # By group: the keys of the servers that have no host.
        hostless: dict[str, set[str]] = {}
        for pair in target.pairs:
            name = pair.member.group
            if pair.server and not pair.old:
                hostless.setdefault(name, set()).add(pair.server.key)
            hosts = pair.server.hosts if pair.server else ()
            self._taken.setdefault(name, []).extend(hosts)
            left = (None if pair.stays else pair.old, pair.confirmed)
            leaving = self._leaving.setdefault(name, [])
            leaving += (slot.host for slot in left if slot)
        deployment = target.request.deployment
        for rule in deployment.rules:
            instance = instances.in_deployment(rule, deployment)
            if instance.hard and instance.kind is Kind.CAP:
                self._add_cap(instance)
            elif instance.hard and instance.separates:
                self._add_sides(instance, {*deployment.groups, *self._leaving})
        # By group: the server group that all its hostless servers are in.
        self._hostless_in: dict[str, str] = {}
        for name, wanted in target.now.groups.items():
            group = wanted.server_group
            if group and hostless.get(name, set()) <= group.members:
                self._hostless_in[name] = group.id
            if group and group.id not in self._nova:
                self._add_server_group(group)

    def draws(self, slot: Slot, room: bool = True) -> list[Entry]:
        """Return what an arrival takes, with or without host capacity."""
        return [*self._of_slot(slot, room), *self._draws.get(slot.group, ())]

    def payments(self, slot: Slot, room: bool = True) -> list[Entry]:
        """Return what a departure frees, with or without host capacity."""
        if not slot.host:
            joined = self._hostless_in.get(slot.group)
            slot = dataclasses.replace(slot, server_group=joined)
        own = self._payments.get(slot.group, ())
        return [*self._of_slot(slot, room), *own]

    def on_host(
        self, entries: list[Entry], host: str, beside: str | None = None
    ) -> Iterator[tuple[Account, int, int]]:
        """Yield each account, balance and amount.

        `beside` is the host of its original or replacement, if both exist.
        """
        if (at := self.position.get(host)) is None:
            yield from ((a, 0, n) for a, n in entries if a in self._quota)
            return
        other = self.position.get(beside or "")
        for account, amount in entries:
            code = int(account.codes[at])
            same = other is not None and account.codes[other] == code
            if not (account.shared and same):
                yield account, code, amount

    def _of_slot(self, slot: Slot, room: bool) -> Iterator[Entry]:
        for name, amount in slot.resources.items() if room else ():
            if name not in self._room:
                free = self.usage.free(name)
                self._room[name] = Account(name, self._hosts, free)
            yield Entry(self._room[name], amount)
        for account, each in self._quota.items():
            if amount := each.charge(slot):
                yield Entry(account, amount)
        if slot.server_group in self._nova:
            yield Entry(self._nova[slot.server_group], 1)

    def _add_cap(self, instance: RuleInstance) -> None:
        members = instance.rule.members
        if any(self._leaving.get(name) for name in members):
            hosts = (h for n in members for h in self._taken.get(n, ()))
            entry = Entry(self._account(instance, [hosts], shared=True), 1)
            for name in members:
                self._draws.setdefault(name, []).append(entry)
                self._payments.setdefault(name, []).append(entry)

    def _add_sides(self, instance: RuleInstance, groups: set[str]) -> None:
        """Keep each side's balance in debt until the other sides have left."""
        sides = instance.groups_by_side(groups)
        hosts = [
            [host for name in names for host in self._leaving.get(name, ())]
            for names in sides
        ]
        leaving = {n for names in sides for n in names if self._leaving.get(n)}
        for side, names in enumerate(sides):
            arriving = [n for n in names if self._target.arrivals.get(n)]
            if not arriving or not (others := leaving.difference(names)):
                continue
            account = self._account(instance, hosts, side)
            for name in arriving:
                self._draws.setdefault(name, []).append(Entry(account, 0))
            for name in others:
                self._payments.setdefault(name, []).append(Entry(account, 1))

    def _add_server_group(self, group: ServerGroup) -> None:
        instance = instances.of_server_group(group)
        if instance.holds_throughout:
            hosts = self._cloud.group_hosts(group)
            self._nova[group.id] = self._account(instance, [hosts])

    def _account(
        self,
        instance: RuleInstance,
        hosts_by_side: Iterable[Iterable[str]],
        side: int = 0,
        shared: bool = False,
    ) -> Account:
        """Open an account with the headroom that a rule leaves one side."""
        counts = DomainCounts(instance, self._target.columns)
        codes = counts.level.codes
        for each, hosts in enumerate(hosts_by_side):
            known = [self.position[h] for h in hosts if h in self.position]
            for domain in codes[known].tolist():
                counts.put(each, domain)
        headroom = counts.headroom(side)
        return Account(instance.rule.name, codes, headroom, shared)
