"""Compiles rule instances into the constraints of a placement problem."""

import functools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, assert_never

import numpy as np

from bayplan.model.fleet import HOST
from bayplan.model.rule import Rule
from bayplan.model.server import Server, ServerGroup
from bayplan.planner.budget import Budget
from bayplan.planner.fit.columns import Columns, Level, Mask
from bayplan.planner.fit.host_filters import HostFilter
from bayplan.planner.request import Request
from bayplan.planner.rules import instances
from bayplan.planner.rules.constraints import (
    HARD,
    PREFERRED,
    SOFT,
    Avoid,
    Band,
    Constraint,
    Separate,
    Together,
)
from bayplan.planner.rules.domain_counts import spread_domains
from bayplan.planner.rules.instances import RuleInstance
from bayplan.planner.rules.rule_types import Kind


class RuleCompiler:
    """Collects `constraints`, and `host_filters` by group."""

    def __init__(self, request: Request, columns: Columns) -> None:
        self._request, self._cloud = request, request.cloud
        self._columns = columns
        # The number of each group that has servers to place.
        self._number = {
            name: number
            for number, (name, wanted) in enumerate(request.groups.items())
            if wanted.missing
        }
        self.constraints: list[Constraint] = []
        self.host_filters: dict[int, list[HostFilter]] = {
            number: [] for number in self._number.values()
        }

    def compile(self, budget: Budget) -> None:
        self._keep_out_of_others()
        for rule in self._request.deployment.rules:
            budget.check()
            groups = [self._request.groups[n].group for n in rule.members]
            self._add_rule(instances.of_rule(rule, groups))
        joining: dict[ServerGroup, list[str]] = {}
        for name in self._number:
            if group := self._request.groups[name].server_group:
                joining.setdefault(group, []).append(name)
        for group, names in joining.items():
            budget.check()
            hosts = self._cloud.group_hosts(group)
            for each in instances.of_server_group(self._cloud, group, names):
                if each.nova:
                    self._add_nova_rule(each, hosts)
                else:
                    self._add_level_rule(each, group)

    def _add_rule(self, instance: RuleInstance) -> None:
        rule, kind = instance.rule, instance.kind
        level = self._columns.level(rule.level)
        groups = self._new(rule.members)
        # Together already charges for unlabelled hosts.
        charged = rule.soft and kind is Kind.TOGETHER
        if groups and rule.level != HOST and not charged:
            self._need_label(rule, level)
        # An exclusive rule binds the other groups even with no new member.
        if not groups and kind is not Kind.EXCLUSIVE:
            return
        present = self._present(level, rule.members)
        sides = instance.groups_by_side(self._request.groups)
        match kind:
            case Kind.TOGETHER:
                self._add_together(rule, level, present)
            case Kind.CAP:
                claimed = self._claimed(level, rule)
                self._add_cap(rule, level, claimed, instance.limit)
                if instance.prefers_fewer and instance.limit > 1:
                    one = {"width": 1, "present": present}
                    self._add(Band, rule, level, weight=PREFERRED, **one)
            case Kind.SPREAD:
                self._add_spread(instance, level, present)
            case Kind.APART:
                self._add_separate(rule, level, sides)
            case Kind.EXCLUSIVE:
                self._add_exclusive(rule, level, sides)
            case _:
                assert_never(kind)

    def _add_level_rule(
        self, instance: RuleInstance, group: ServerGroup
    ) -> None:
        rule, level = instance.rule, self._columns.level(instance.rule.level)
        hosts = self._cloud.group_hosts(group, rule.level)
        present = Counter(sorted(self._domains(level, hosts)))
        if instance.kind is Kind.CAP:
            self._need_label(rule, level)
            self._add_cap(rule, level, present, instance.limit)
        else:
            self._add_together(rule, level, present)

    def _need_label(self, rule: Rule, level: Level) -> None:
        labelled = level.codes != level.unlabelled
        label = f"without a {level.name} label"
        self._restrict(rule, self._new(rule.members), labelled, label)

    def _add_nova_rule(self, instance: RuleInstance, hosts: list[str]) -> None:
        rule, level = instance.rule, self._columns.level(HOST)
        present = Counter(sorted(self._domains(level, hosts)))
        if instance.kind is Kind.CAP:
            self._add_cap(rule, level, present, instance.limit)
        elif hosts:
            # Nova admits any host that has a member, even if several do.
            groups, beside = self._new(rule.members), self._columns.mask(hosts)
            self._restrict(rule, groups, beside, "without a member")
        else:
            self._add_together(rule, level, present)

    def _add(
        self, kind: type[Constraint], rule: Rule, level: Level, **fields: Any
    ) -> None:
        fields.setdefault("weight", SOFT if rule.soft else HARD)
        fields.setdefault("groups", self._new(rule.members))
        self.constraints.append(kind(cause=rule.name, level=level, **fields))

    def _add_cap(
        self, rule: Rule, level: Level, present: Counter[int], limit: int
    ) -> None:
        if not rule.soft:
            # A domain that is already over the limit just takes no more.
            present = Counter({d: min(n, limit) for d, n in present.items()})
        self._add(Band, rule, level, width=limit, present=present)

    def _add_together(
        self, rule: Rule, level: Level, present: Counter[int]
    ) -> None:
        groups = self._new(rule.members)
        if present and not rule.soft:
            beside = np.isin(level.codes, list(present))
            label = f"in a {level.name} without its other members"
            self._restrict(rule, groups, beside, label)
        else:
            self._add(Together, rule, level, present=present)

    def _add_spread(
        self, instance: RuleInstance, level: Level, present: Counter[int]
    ) -> None:
        rule, floored = instance.rule, spread_domains(instance, self._columns)
        members = [self._request.groups[name] for name in rule.members]
        servers = sum(len(wanted.missing) for wanted in members) + sum(
            count for domain, count in present.items() if floored[domain]
        )
        # The emptiest domain has at most the mean, and the fullest at least.
        mean, rest = divmod(servers, max(1, int(floored.sum())))
        lowest = max(0, mean + bool(rest) - instance.limit)
        floors = range(min(lowest, mean), mean + 1)
        bounds = {
            "width": instance.limit,
            "floors": floors,
            "floored": floored,
        }
        self._add(Band, rule, level, present=present, **bounds)

    def _add_exclusive(
        self, rule: Rule, level: Level, sides: Sequence[Collection[str]]
    ) -> None:
        # Under a soft rule, Separate prices this deployment's other groups.
        names = self._request.groups if rule.soft else rule.members
        ours = self._existing(names)
        keys = {server.key for server in ours}
        occupied = self._occupied.copy()
        for host in {host for server in ours for host in server.hosts}:
            if host in self._cloud.fleet and not (
                self._cloud.occupants(host) - keys or host in self._held
            ):
                occupied[self._cloud.fleet.position[host]] = False
        empty = (level.total(occupied) == 0)[level.codes]
        label = "with other servers" + (
            "" if level.name == HOST else f" in their {level.name}"
        )
        if rule.soft:
            # Charge a member once, whether for a missing label, for other
            # deployments' servers or for this deployment's other groups.
            empty |= level.codes == level.unlabelled
            codes = np.where(empty, level.codes, level.unlabelled)
            level = Level("", codes, level.size)
        self._add_separate(rule, level, sides)
        self._restrict(rule, self._new(rule.members), empty, label)

    def _add_separate(
        self, rule: Rule, level: Level, sides: Sequence[Collection[str]]
    ) -> None:
        if not rule.soft:
            self._keep_from_moves(rule, level, sides)
        present = {
            (domain, side): count
            for side, names in enumerate(sides)
            for domain, count in self._present(level, names).items()
            if domain != level.unlabelled
        }
        side_of = {
            group: side
            for side, names in enumerate(sides)
            for group in self._new(names)
        }
        if side_of:
            fields = {"groups": tuple(side_of), "side": side_of}
            self._add(Separate, rule, level, present=present, **fields)

    def _keep_from_moves(
        self, rule: Rule, level: Level, sides: Sequence[Collection[str]]
    ) -> None:
        """Avoid the domains where a moving server of another side may end."""
        sides_in: dict[int, set[int]] = {}
        for side, names in enumerate(sides):
            hosts = (h for s in self._existing(names) for h in s.hosts[1:])
            domains = set(self._domains(level, hosts))
            for domain in domains - {level.unlabelled}:
                sides_in.setdefault(domain, set()).add(side)
        for side, names in enumerate(sides) if sides_in else ():
            theirs = [d for d, there in sides_in.items() if there != {side}]
            clear = ~np.isin(level.codes, theirs)
            self._restrict(rule, self._new(names), clear, "part of a move")

    def _keep_out_of_others(self) -> None:
        """Honour the exclusive rules of the cloud's other deployments."""
        hosts: dict[tuple[str, bool], list[str]] = {}
        for other, rule, theirs in instances.exclusive_rules(self._cloud):
            if other.key != self._request.deployment.key:
                hosts.setdefault((rule.level, rule.soft), []).extend(theirs)
        groups = tuple(self._number.values())
        for (name, soft), theirs in sorted(hosts.items()):
            level = self._columns.level(name)
            taken = level.total(self._columns.mask(theirs)) > 0
            taken[-1] = False
            label = "exclusive to another deployment"
            self._apply(HostFilter(label, ~taken[level.codes]), groups, soft)

    def _restrict(
        self, rule: Rule, groups: tuple[int, ...], passes: Mask, label: str
    ) -> None:
        condition = HostFilter(f"{label} ({rule.name})", passes, rule.name)
        self._apply(condition, groups, rule.soft)

    def _apply(
        self, condition: HostFilter, groups: tuple[int, ...], soft: bool
    ) -> None:
        if not groups or condition.passes.all():
            return
        if soft:
            level = Level("", (~condition.passes).astype(np.int64), 2)
            cause = condition.cause or condition.label
            self.constraints.append(
                Avoid(cause=cause, level=level, groups=groups, weight=SOFT)
            )
        else:
            for group in groups:
                self.host_filters[group].append(condition)

    @functools.cached_property
    def _held(self) -> set[str]:
        return set().union(*self._cloud.ledger.held.values())

    @functools.cached_property
    def _occupied(self) -> Mask:
        cloud = self._cloud
        return self._columns.mask(
            self._held.union(cloud.allocations, cloud.residents)
        )

    def _new(self, names: Iterable[str]) -> tuple[int, ...]:
        number = self._number
        return tuple(sorted(number[name] for name in names if name in number))

    def _existing(self, names: Iterable[str]) -> list[Server]:
        return [s for n in names for s in self._request.groups[n].existing]

    def _present(self, level: Level, names: Iterable[str]) -> Counter[int]:
        hosts = (server.hosts[0] for server in self._existing(names))
        return Counter(self._domains(level, hosts))

    def _claimed(self, level: Level, rule: Rule) -> Counter[int]:
        """Count existing members; for a hard rule, at both ends of a move."""
        if rule.soft:
            return self._present(level, rule.members)
        return Counter(
            domain
            for server in self._existing(rule.members)
            for domain in sorted(set(self._domains(level, server.hosts)))
        )

    def _domains(self, level: Level, hosts: Iterable[str]) -> Iterator[int]:
        position = self._cloud.fleet.position
        return (int(level.codes[position[h]]) for h in hosts if h in position)
