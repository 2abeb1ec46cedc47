"""Rules and Nova's server groups, as constraints and screens."""

import functools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import assert_never

import numpy as np

from bayplan.model.deployment import Deployment, Group
from bayplan.model.fleet import HOST, HostState
from bayplan.model.rule import Rule, RuleType
from bayplan.model.server import Server, ServerGroup
from bayplan.planner.budget import Budget
from bayplan.planner.placement import host_filters
from bayplan.planner.placement.columns import Columns
from bayplan.planner.placement.problem import (
    HARD,
    PREFERRED,
    SOFT,
    Avoid,
    Band,
    Constraint,
    HostFilter,
    Level,
    Mask,
    Separate,
    Together,
)
from bayplan.planner.request import Request


class RuleCompiler:
    """Collects `constraints`, and `screens` by group."""

    def __init__(self, request: Request, columns: Columns) -> None:
        self._request, self._cloud = request, request.cloud
        self._columns = columns
        # Of the groups that have servers to place.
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
            self._add_rule(rule)
        joining: dict[ServerGroup, list[str]] = {}
        for name in self._number:
            if group := self._request.groups[name].server_group:
                joining.setdefault(group, []).append(name)
        for group, names in joining.items():
            budget.check()
            self._add_server_group(group, names)

    def _add_rule(self, rule: Rule) -> None:
        level, groups = (
            self._columns.level(rule.level),
            self._new(rule.members),
        )
        # Together charges for unlabelled hosts by itself.
        charged = rule.soft and rule.type is RuleType.AFFINITY
        if groups and rule.level != HOST and not charged:
            labelled = level.codes != level.size - 1
            label = f"without a {level.name} label"
            self._restrict(rule, groups, labelled, label)
        # This one binds the other groups too, so it counts with none new.
        if rule.type is RuleType.EXCLUSIVE:
            self._add_exclusive(rule, level)
            return
        if not groups:
            return
        present = self._present(level, rule.members)
        match rule.type:
            case RuleType.AFFINITY:
                self._add_together(rule, level, present)
            case RuleType.ANTI_AFFINITY:
                self._add_cap(
                    rule, level, self._claimed(level, rule), rule.max
                )
            case RuleType.QUORUM:
                wanted = self._request.groups
                voters = sum(wanted[name].group.count for name in rule.members)
                limit = quorum_limit(voters)
                self._add_cap(rule, level, self._claimed(level, rule), limit)
                if limit > 1:
                    self._add_cap(rule, level, present, 1, PREFERRED)
            case RuleType.SPREAD:
                self._add_spread(rule, level, present)
            case RuleType.APART:
                sides = [(name,) for name in rule.members]
                self._add_separate(rule, level, sides)
            case _:
                assert_never(rule.type)

    def _add_server_group(self, group: ServerGroup, names: list[str]) -> None:
        hosts, level = self._cloud.seats_of(group), self._columns.level(HOST)
        present = Counter(sorted(self._domains(level, hosts)))
        policy = group.policy
        rule = Rule(
            group.cause, policy.rule_type, tuple(names), soft=policy.soft
        )
        if rule.type is RuleType.ANTI_AFFINITY:
            self._add_cap(rule, level, present, group.max_per_host)
        elif hosts:
            # Nova admits any host that has a member, even if several do.
            beside = self._columns.mask(hosts)
            self._restrict(rule, self._new(names), beside, "without a member")
        else:
            self._add_together(rule, level, present)

    def _add_cap(
        self,
        rule: Rule,
        level: Level,
        present: Counter[int],
        limit: int,
        weight: int | None = None,
    ) -> None:
        weight = _weight(rule) if weight is None else weight
        if weight == HARD:
            # A domain that is over the limit already only takes no more.
            present = Counter({d: min(n, limit) for d, n in present.items()})
        self.constraints.append(
            Band(
                cause=rule.name,
                level=level,
                groups=self._new(rule.members),
                weight=weight,
                width=limit,
                present=present,
            )
        )

    def _add_together(
        self, rule: Rule, level: Level, present: Counter[int]
    ) -> None:
        groups = self._new(rule.members)
        if present and not rule.soft:
            beside = np.isin(level.codes, list(present))
            label = f"in a {level.name} without its other members"
            self._restrict(rule, groups, beside, label)
            return
        self.constraints.append(
            Together(
                cause=rule.name,
                level=level,
                groups=groups,
                weight=_weight(rule),
                present=present,
            )
        )

    def _add_spread(
        self, rule: Rule, level: Level, present: Counter[int]
    ) -> None:
        members = [self._request.groups[name] for name in rule.members]
        groups = [wanted.group for wanted in members]
        floored = spread_domains(self._columns, level, groups)
        servers = sum(len(wanted.missing) for wanted in members) + sum(
            count for domain, count in present.items() if floored[domain]
        )
        # The emptiest domain has at most the mean, and the fullest at least.
        mean, rest = divmod(servers, max(1, int(floored.sum())))
        lowest = max(0, mean + bool(rest) - rule.max_skew)
        self.constraints.append(
            Band(
                cause=rule.name,
                level=level,
                groups=self._new(rule.members),
                weight=_weight(rule),
                width=rule.max_skew,
                floors=range(min(lowest, mean), mean + 1),
                floored=floored,
                present=present,
            )
        )

    def _add_exclusive(self, rule: Rule, level: Level) -> None:
        # Where a soft rule meets our other groups, either side could leave.
        ours = self._existing(
            self._request.groups if rule.soft else rule.members
        )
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
            # A member pays once: for no label, or strangers, or our others.
            unlabelled = level.size - 1
            empty |= level.codes == unlabelled
            codes = np.where(empty, level.codes, unlabelled)
            level = Level("", codes, level.size)
        others = sorted(self._request.groups.keys() - set(rule.members))
        self._add_separate(rule, level, [rule.members, others])
        self._restrict(rule, self._new(rule.members), empty, label)

    def _add_separate(
        self, rule: Rule, level: Level, sides: Sequence[Collection[str]]
    ) -> None:
        if not rule.soft:
            self._keep_from_moves(rule, level, sides)
        unlabelled = level.size - 1
        present = {
            (domain, side): count
            for side, names in enumerate(sides)
            for domain, count in self._present(level, names).items()
            if domain != unlabelled
        }
        side_of = {
            group: side
            for side, names in enumerate(sides)
            for group in self._new(names)
        }
        if side_of:
            self.constraints.append(
                Separate(
                    cause=rule.name,
                    level=level,
                    groups=tuple(side_of),
                    weight=_weight(rule),
                    side=side_of,
                    present=present,
                )
            )

    def _keep_from_moves(
        self, rule: Rule, level: Level, sides: Sequence[Collection[str]]
    ) -> None:
        """A moving server may yet end at the far end of its move."""
        sides_in: dict[int, set[int]] = {}
        for side, names in enumerate(sides):
            hosts = (h for s in self._existing(names) for h in s.hosts[1:])
            for domain in set(self._domains(level, hosts)) - {level.size - 1}:
                sides_in.setdefault(domain, set()).add(side)
        for side, names in enumerate(sides) if sides_in else ():
            theirs = [d for d, there in sides_in.items() if there != {side}]
            clear = ~np.isin(level.codes, theirs)
            self._restrict(rule, self._new(names), clear, "part of a move")

    def _keep_out_of_others(self) -> None:
        """Honour the exclusive rules of the cloud's other deployments."""
        hosts: dict[tuple[str, bool], list[str]] = {}
        for other in self._cloud.ledger.with_exclusive_rules:
            if other.key != self._request.deployment.key:
                for rule in other.rules:
                    if rule.type is RuleType.EXCLUSIVE:
                        hosts.setdefault((rule.level, rule.soft), []).extend(
                            self._hosts_of(other, rule)
                        )
        groups = tuple(self._number.values())
        for (name, soft), theirs in sorted(hosts.items()):
            level = self._columns.level(name)
            taken = level.total(self._columns.mask(theirs)) > 0
            taken[-1] = False
            host_filter = HostFilter(
                "exclusive to another deployment", ~taken[level.codes]
            )
            self._apply(host_filter, groups, soft)

    def _hosts_of(self, other: Deployment, rule: Rule) -> Iterator[str]:
        for server in self._cloud.servers_of(other.key):
            if server.member and server.member.group in rule.members:
                yield from server.hosts
        if hold := self._cloud.ledger.holds.get(other.key):
            yield from (s.host for s in hold.slots if s.group in rule.members)

    def _restrict(
        self, rule: Rule, groups: tuple[int, ...], passes: Mask, label: str
    ) -> None:
        host_filter = HostFilter(f"{label} ({rule.name})", passes, rule.name)
        self._apply(host_filter, groups, rule.soft)

    def _apply(
        self, host_filter: HostFilter, groups: tuple[int, ...], soft: bool
    ) -> None:
        if not groups or host_filter.passes.all():
            return
        if soft:
            level = Level("", (~host_filter.passes).astype(np.int64), 2)
            cause = host_filter.cause or host_filter.label
            self.constraints.append(
                Avoid(cause=cause, level=level, groups=groups, weight=SOFT)
            )
        else:
            for group in groups:
                self.host_filters[group].append(host_filter)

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
        return tuple(
            sorted(self._number[n] for n in names if n in self._number)
        )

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


def quorum_limit(voters: int) -> int:
    return max(1, (voters - 1) // 2)


def spread_domains(
    columns: Columns, level: Level, groups: Sequence[Group]
) -> Mask:
    """Return the domains that have an up host in the members' zones."""
    counted = columns.in_state(HostState.UP)
    if all(group.zones for group in groups):
        zones = {zone for group in groups for zone in group.zones}
        counted = counted & host_filters.in_zones(columns, zones)
    domains = level.total(counted) > 0
    domains[-1] = False
    return domains


def _weight(rule: Rule) -> int:
    return SOFT if rule.soft else HARD
