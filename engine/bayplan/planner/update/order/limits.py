"""The quotas and rules that limit an update's order.

An arrival takes from some limits, and a departure frees some. The step graph
uses them to make each arrival wait for the departures that it needs.
"""

import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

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
class Limit:
    # Its name in a conflict.
    cause: str
    # Each host's domain, and what each domain has left before any step.
    codes: Ints
    initial: Ints
    # Whether a server and its replacement in one domain count only once.
    shared: bool = False
    # Whether it is a server group's, in which a replacement counts too.
    of_nova: bool = False

    def counts_once(self, slot: Slot) -> bool:
        """Say whether the slot takes no more of a domain that it is in."""
        return self.shared or (self.of_nova and not slot.members)


# An amount to take or free. Taking 0 waits for an excess to go.
Use = tuple[Limit, int]


class Limits:
    def __init__(self, target: TargetState) -> None:
        self._target, self._cloud = target, target.now.cloud
        self.position = self._cloud.fleet.position
        self.usage = HostUsage.of(self._cloud)
        everywhere = np.zeros(len(self.position), np.int64)
        self._quota: dict[Limit, quota.Usage] = {}
        for each in quota.usages(target.now):
            initial = np.array([each.limit - each.used - each.held])
            self._quota[Limit(quota.QUOTA, everywhere, initial)] = each
        self._nova: dict[str | None, list[Limit]] = {}
        self._takes: dict[str, list[Use]] = {}
        self._frees: dict[str, list[Use]] = {}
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
                self._nova[group.id] = list(self._of_server_group(group))
        # By server group: the wait for all of its members to be deleted.
        self._emptied: dict[str | None, Limit] = {}
        for uuid in target.emptied:
            slots = (s for p in target.pairs for s in (p.old, p.confirmed))
            there = sum(s.server_group == uuid for s in slots if s)
            cause = self._cloud.server_groups[uuid].cause
            self._emptied[uuid] = Limit(cause, everywhere, np.array([-there]))

    def takes(self, slot: Slot) -> list[Use]:
        uses = [*self._of_slot(slot), *self._takes.get(slot.group, ())]
        emptied = self._emptied.get(slot.server_group)
        return [*uses, (emptied, 0)] if emptied else uses

    def frees(self, slot: Slot) -> list[Use]:
        if not slot.host:
            joined = self._hostless_in.get(slot.group)
            slot = dataclasses.replace(slot, server_group=joined)
        uses = [*self._of_slot(slot), *self._frees.get(slot.group, ())]
        emptied = self._emptied.get(slot.server_group)
        return [*uses, (emptied, 1)] if emptied else uses

    def on_host(
        self, uses: list[Use], slot: Slot, beside: str | None = None
    ) -> Iterator[tuple[Limit, int, int]]:
        """Yield each limit, domain and amount.

        `beside` is the host of its original or replacement, if both exist.
        """
        if (at := self.position.get(slot.host)) is None:
            yield from ((a, 0, n) for a, n in uses if a in self._quota)
            return
        other = self.position.get(beside or "")
        for limit, amount in uses:
            code = int(limit.codes[at])
            same = other is not None and limit.codes[other] == code
            if not (same and limit.counts_once(slot)):
                yield limit, code, amount

    def _of_slot(self, slot: Slot) -> Iterator[Use]:
        for limit, each in self._quota.items():
            if amount := each.charge(slot):
                yield limit, amount
        for limit in self._nova.get(slot.server_group, ()):
            yield limit, 1

    def _of_server_group(self, group: ServerGroup) -> Iterator[Limit]:
        cloud = self._cloud
        for instance in instances.of_server_group(cloud, group):
            if not instance.holds_throughout:
                continue
            level = instance.rule.level
            hosts = cloud.group_hosts(group, level)
            # Confirming a resize frees a place, so both ends must take one.
            for pair in self._target.pairs if not instance.nova else ():
                old, left = pair.old, pair.confirmed
                if old and left and left.server_group == group.id:
                    ends = filter(
                        None, map(cloud.fleet.get, (old.host, left.host))
                    )
                    if len({host.domain(level) for host in ends}) == 1:
                        hosts.append(left.host)
            limit = self._of_rule(instance, [hosts])
            yield dataclasses.replace(limit, of_nova=True)

    def _add_cap(self, instance: RuleInstance) -> None:
        members = instance.rule.members
        if any(self._leaving.get(name) for name in members):
            hosts = (h for n in members for h in self._taken.get(n, ()))
            use = self._of_rule(instance, [hosts], shared=True), 1
            for name in members:
                self._takes.setdefault(name, []).append(use)
                self._frees.setdefault(name, []).append(use)

    def _add_sides(self, instance: RuleInstance, groups: set[str]) -> None:
        """Keep each side over its limit until the other sides have left."""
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
            limit = self._of_rule(instance, hosts, side, shared=True)
            for name in arriving:
                self._takes.setdefault(name, []).append((limit, 0))
            for name in others:
                self._frees.setdefault(name, []).append((limit, 1))

    def _of_rule(
        self,
        instance: RuleInstance,
        hosts_by_side: Iterable[Iterable[str]],
        side: int = 0,
        shared: bool = False,
    ) -> Limit:
        """Return the headroom that a rule leaves one side."""
        counts = DomainCounts(instance, self._target.columns)
        codes = counts.level.codes
        for each, hosts in enumerate(hosts_by_side):
            known = [self.position[h] for h in hosts if h in self.position]
            for domain in codes[known].tolist():
                counts.put(each, domain)
        headroom = counts.headroom(side)
        return Limit(instance.rule.name, codes, headroom, shared)
