"""What each type of rule allows, at one moment and while steps run.

A server is represented by the name of its group, or by None if it is not a
member of the rule. Only an exclusive rule takes note of non-members.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from operator import attrgetter
from typing import Self, assert_never

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment, DeploymentKey, Group
from bayplan.model.fleet import HOST, ZONE, HostState
from bayplan.model.ledger import Slot
from bayplan.model.moves import RuleKey
from bayplan.model.rule import Rule, RuleType
from bayplan.model.server import Server, ServerGroup
from bayplan.model.stack import PREFIX
from bayplan.planner.verify.members import Members
from bayplan.planner.verify.order import Change, Order

# The servers in each domain. The key None is for hosts without the label.
Occupants = dict[str | None, list[str | None]]


class RuleInstance:
    """A rule of one or more deployments, or one of Nova's server groups."""

    def __init__(
        self,
        cloud: Cloud,
        key: RuleKey,
        rule: Rule,
        members: Members | None = None,
    ) -> None:
        self._cloud, self.key, self.rule = cloud, key, rule
        self._members = members or Members(cloud)
        self.exclusive = rule.type is RuleType.EXCLUSIVE
        # Whether it limits the number of members in a domain.
        self.caps = rule.type in (RuleType.ANTI_AFFINITY, RuleType.QUORUM)
        self.server_group: ServerGroup | None = None
        # Whether Nova enforces it too.
        self.nova = False
        self._names: dict[DeploymentKey | None, frozenset[str]] = {}
        self._any_names: set[str] = set()
        self._groups: list[Group] = []
        self._size = 0

    @classmethod
    def of(
        cls,
        cloud: Cloud,
        manifest: Deployment,
        rule: Rule,
        members: Members | None = None,
    ) -> Self:
        instance = cls(cloud, RuleKey(*manifest.key, rule.name), rule, members)
        instance.include(manifest, rule)
        return instance

    @classmethod
    def of_server_group(
        cls, cloud: Cloud, group: ServerGroup, members: Members | None = None
    ) -> Iterator[Self]:
        """Yield Nova's rule, and those that the group has at other levels."""
        for rule in cloud.group_rules(group):
            key = RuleKey.of_group(group, rule.level)
            instance = cls(cloud, key, rule, members)
            instance.server_group, instance.nova = group, rule.level == HOST
            yield instance

    def include(self, manifest: Deployment, rule: Rule) -> None:
        """Add the groups that a manifest puts under this rule."""
        self._names[manifest.key] = frozenset(rule.members)
        self._any_names.update(rule.members)
        self._groups += (manifest.groups[name] for name in rule.members)
        if rule.type is not RuleType.QUORUM:
            return
        versions = [manifest]
        hold = self._cloud.ledger.holds.get(manifest.key)
        if hold and rule in hold.deployment.on_hosts().rules:
            # A quorum that is growing has the limit of its final size.
            versions.append(hold.deployment.on_hosts())
        self._size += max(
            sum(each.groups[name].count for name in rule.members)
            for each in versions
        )

    def group_of(self, server: Server) -> str | None:
        if self.server_group:
            return "" if server.key in self.server_group.members else None
        group = server.member.group if server.member else None
        if group not in self._any_names:
            return None
        names = self._names.get(server.deployment, ())
        return group if group in names else None

    def binds(self, server: Server) -> bool:
        return self.exclusive or self.group_of(server) is not None

    def candidates(self) -> frozenset[str]:
        """Return the keys of the members, perhaps among others."""
        if self.server_group:
            return self.server_group.members
        members = self._cloud.members
        return frozenset().union(
            *(members.get(owner, ()) for owner in self._names if owner)
        )

    def members(self) -> Iterator[Server]:
        if self.server_group:
            keys = self.server_group.members
            yield from filter(None, map(self._cloud.servers.get, keys))
        for owner, names in self._names.items():
            yield from self._members.servers(owner, names) if owner else ()

    def slots(self) -> Iterator[Slot]:
        """Yield the slots that are held for members."""
        if nova := self.server_group:
            yield from self._members.slots_by_server_group.of([nova.id])
        for owner, names in self._names.items():
            yield from self._members.slots(owner, names) if owner else ()

    def domain(self, host: str | None) -> str | None:
        fleet, name = self._cloud.fleet, host or ""
        return fleet[name].domain(self.rule.level) if name in fleet else None

    def hosts_in(self, domain: str | None) -> set[str]:
        domains = self._cloud.fleet.domains(self.rule.level)
        return {host.name for host in domains.get(domain or "", ())}

    def occupants(
        self,
        servers: Iterable[Server],
        hosts_of: Callable[[Server], Iterable[str]] = attrgetter("hosts"),
        slots: Iterable[Slot] = (),
    ) -> Occupants:
        """Sort servers and slots into the rule's domains."""
        found: Occupants = defaultdict(list)
        fleet, level = self._cloud.fleet, self.rule.level
        for server in servers:
            # A server that moves inside one domain counts once.
            group, domains = self.group_of(server), set()
            for at in map(fleet.position.get, hosts_of(server)):
                if at is not None:
                    domains.add(fleet.hosts[at].domain(level))
            for domain in domains:
                found[domain].append(group)
        for slot in (slot for slot in slots if slot.host in fleet):
            found[self.domain(slot.host)].append(slot.group)
        return found

    def excess(self, groups: Collection[str | None]) -> int:
        """Count the servers that would have to leave one domain."""
        match self.rule.type:
            case RuleType.ANTI_AFFINITY | RuleType.QUORUM:
                return max(0, len(groups) - self._limit)
            case RuleType.APART | RuleType.EXCLUSIVE:
                sides = Counter(map(self._side, groups))
                return len(groups) - max(sides.values(), default=0)
            case RuleType.AFFINITY | RuleType.SPREAD:
                # These compare domains, so no single domain breaks them.
                return 0
            case _:
                assert_never(self.rule.type)

    def misplaced(
        self, occupants: Occupants, closed: Collection[str] = ()
    ) -> int:
        """Count the servers that would have to move for the rule to hold.

        A spread owes nothing to a domain whose hosts are all `closed`.
        """
        unlabelled = len(occupants.get(None, ()))
        sizes = {d: len(there) for d, there in occupants.items() if d}
        if self.rule.type is RuleType.SPREAD:
            return self._unevenness(sizes, unlabelled, closed)
        if self.rule.type is RuleType.AFFINITY:
            largest = max(sizes.values(), default=0)
            return unlabelled + sum(sizes.values()) - largest
        shared = (occupants[d] for d, size in sizes.items() if size > 1)
        return unlabelled + sum(map(self.excess, shared))

    def breaks_during(
        self, order: Order, occupants: Occupants, changes: Iterable[Change]
    ) -> bool:
        """Say whether a server could enter a domain that may not take it.

        The changes are only those of servers that the rule binds.
        """
        by_domain: dict[str, list[Change]] = defaultdict(list)
        for change in changes:
            if domain := self.domain(change.host):
                by_domain[domain].append(change)
        for domain, found in by_domain.items():
            there = occupants.get(domain, [])
            if self.caps:
                uses = [(each.step, each.sign) for each in found]
                if order.runs_out(self._limit - len(there), uses):
                    return True
            elif self._sides_meet(order, there, found):
                return True
        return False

    def rejected(self, new: Counter[str], there: Counter[str]) -> int:
        """Count a server group's new members that a filter would refuse.

        Both are counts by host. No filter minds what is wrong already.
        """
        if not self.nova:
            return self._misplaced_on(there + new) - self._misplaced_on(there)
        if self.caps:
            return sum(
                min(n, self.excess([""] * (there[host] + n)))
                for host, n in new.items()
            )
        if there:
            return sum(n for host, n in new.items() if host not in there)
        return new.total() - max(new.values())

    def _misplaced_on(self, hosts: Counter[str]) -> int:
        occupants: Occupants = defaultdict(list)
        for host, count in hosts.items():
            if host in self._cloud.fleet:
                occupants[self.domain(host)] += [""] * count
        return self.misplaced(occupants)

    @property
    def _limit(self) -> int:
        if self.rule.type is RuleType.QUORUM:
            return max(1, math.ceil(self._size / 2) - 1)
        return self.rule.max

    def _side(self, group: str | None) -> object:
        """Servers of different sides may not share a domain."""
        return group is None if self.exclusive else group

    def _sides_meet(
        self, order: Order, there: list[str | None], changes: list[Change]
    ) -> bool:
        entered = Counter(map(self._side, there))
        total, leaving = len(there), 0
        # The steps that take each side's servers away.
        leaving_by_side: dict[object, int] = defaultdict(int)
        in_order = sorted(changes, key=lambda each: each.step.id)
        for step, server, _, _, sign, *_ in in_order:
            own = self._side(self.group_of(server))
            if sign < 0:
                leaving |= order.only(step)
                leaving_by_side[own] |= order.only(step)
                continue
            entered[own] += 1
            total += 1
            if others := total - entered[own]:
                gone = order.before(step) & leaving & ~leaving_by_side[own]
                if others > gone.bit_count():
                    return True
        return False

    def _unevenness(
        self, sizes: dict[str, int], unlabelled: int, closed: Collection[str]
    ) -> int:
        skew = self.rule.max_skew
        if max(sizes.values(), default=0) <= skew:
            return unlabelled
        zone_lists = [group.zones for group in self._groups]
        zones = set().union(*zone_lists) if all(zone_lists) else None
        domains = self._cloud.fleet.domains(self.rule.level)
        # How many of the domains that are open to members have each size.
        owed = Counter(
            sizes.get(domain, 0)
            for domain, hosts in domains.items()
            if any(
                host.state is HostState.UP
                and host.name not in closed
                and (zones is None or host.domain(ZONE) in zones)
                for host in hosts
            )
        )
        total = sum(sizes.values()) + unlabelled
        # Try each size for the emptiest domain. One move can both reduce a
        # surplus and fill a lack, so the larger of the two counts.
        return min(
            max(
                unlabelled
                + sum(max(0, n - floor - skew) for n in sizes.values()),
                sum(max(0, floor - n) * times for n, times in owed.items()),
            )
            for floor in range(total // owed.total() + 1 if owed else 1)
        )


def binding(
    cloud: Cloud, keys: Collection[str], also: Collection[RuleKey] = ()
) -> list[RuleInstance]:
    """Return the hard rules that may bind these servers, and those named."""
    ledger = cloud.ledger
    owners = {cloud.servers[key].deployment for key in keys}
    owners.update(each.key for each in ledger.with_exclusive_rules)
    owners.update(DeploymentKey(*key[:2]) for key in also)
    found: dict[tuple[RuleKey, Rule | None], RuleInstance] = {}
    seen, members = set(), Members(cloud)
    held = (hold.deployment for hold in ledger.holds.values())
    for manifest in (*ledger.deployments.values(), *held):
        owner = manifest.key
        stack = bool(cloud.heat.named) and manifest.name.startswith(PREFIX)
        if not (stack or owner in owners):
            continue
        manifest = manifest.on_hosts()
        for rule in manifest.rules:
            if rule.soft or (owner, rule) in seen:
                continue
            seen.add((owner, rule))
            shared = cloud.heat.named.get(rule.name) if stack else None
            if shared and (
                not shared.projects or owner.project in shared.projects
            ):
                key, version = RuleKey("", "", rule.name), None
            else:
                key, version = RuleKey(*owner, rule.name), rule
            new = RuleInstance(cloud, key, rule, members)
            found.setdefault((key, version), new).include(manifest, rule)
    named = {key.group(cloud.server_groups) for key in also} - {None}
    keys = frozenset(keys)
    return [*found.values()] + [
        instance
        for group in cloud.server_groups.values()
        if not group.members.isdisjoint(keys) or (named and group in named)
        for instance in RuleInstance.of_server_group(cloud, group, members)
        if not instance.rule.soft
    ]


def intrusions(
    cloud: Cloud, own: DeploymentKey, hosts: Collection[str]
) -> Iterator[str]:
    """Name other deployments' exclusive rules that close these hosts."""
    members, entered = Members(cloud), dict[str, set[str | None]]()
    for other in cloud.ledger.with_exclusive_rules:
        for rule in other.rules if other.key != own else ():
            if rule.type is not RuleType.EXCLUSIVE or rule.soft:
                continue
            instance = RuleInstance.of(cloud, other, rule, members)
            taken = instance.occupants(
                instance.members(), slots=instance.slots()
            )
            if rule.level not in entered:
                entered[rule.level] = set(map(instance.domain, hosts))
            if not entered[rule.level].isdisjoint(filter(None, taken)):
                yield f"{rule.name} of {other.name} would be broken"
