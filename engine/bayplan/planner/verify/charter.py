"""The hard rules over servers that move, each as a list of servers."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment
from bayplan.model.fleet import ZONE, HostState
from bayplan.model.moves import RuleKey
from bayplan.model.rule import Rule, RuleType
from bayplan.model.server import GroupPolicy
from bayplan.model.stack import PREFIX


class Seat(NamedTuple):
    """A member on a host, or a slot that is held for one."""

    key: str | None
    group: str
    host: str


class Clause(NamedTuple):
    key: RuleKey
    rule: Rule
    # By Server.key, each member's group.
    members: dict[str, str]
    slots: list[Seat]
    # Of each of its groups: how many servers, and in which zones.
    groups: list[tuple[int, tuple[str, ...]]]
    # How many more servers the holds are to bring.
    coming: list[int]
    nova: bool = False

    @property
    def limit(self) -> int:
        if self.rule.type is not RuleType.QUORUM:
            return self.rule.max
        size = sum(n for n, _ in self.groups) + sum(self.coming)
        return max(1, math.ceil(size / 2) - 1)


def clauses(
    cloud: Cloud,
    keys: Collection[str],
    also: Collection[RuleKey],
) -> list[Clause]:
    """Return these servers' rules, every exclusive one, and those named."""
    ledger = cloud.ledger
    owners = {cloud.servers[key].deployment for key in keys}
    owners.update(each.key for each in ledger.with_exclusive_rules)
    named = {(key.project, key.deployment) for key in also}
    found: dict[tuple[RuleKey, Rule | None], Clause] = {}
    counted = set()
    held = (hold.deployment for hold in ledger.holds.values())
    for manifest in (*ledger.deployments.values(), *held):
        owner = manifest.key
        stack = bool(cloud.heat.named) and manifest.name.startswith(PREFIX)
        if not (stack or owner in owners or owner in named):
            continue
        manifest = manifest.on_hosts()
        for rule in manifest.rules:
            if rule.soft or (owner, rule) in counted:
                continue
            counted.add((owner, rule))
            shared = cloud.heat.named.get(rule.name) if stack else None
            if shared and owner.project in (
                shared.projects or [owner.project]
            ):
                key, version = RuleKey("", "", rule.name), None
            else:
                key, version = RuleKey(*owner, rule.name), rule
            clause = Clause(key, rule, {}, [], [], [])
            _enrol(
                cloud, manifest, rule, found.setdefault((key, version), clause)
            )
    return [*found.values(), *_of_nova(cloud, keys, also)]


def _enrol(
    cloud: Cloud, manifest: Deployment, rule: Rule, clause: Clause
) -> None:
    for server in cloud.servers_of(manifest.key):
        if server.member and server.member.group in rule.members:
            clause.members[server.key] = server.member.group
    hold = cloud.ledger.holds.get(manifest.key)
    for slot in hold.slots if hold else ():
        if slot.group in rule.members:
            clause.slots.append(Seat(None, slot.group, slot.host))
    groups = [manifest.groups[name] for name in rule.members]
    if hold and rule in (coming := hold.deployment.on_hosts()).rules:
        # A quorum that is growing may be as large as it will be.
        more = sum(coming.groups[name].count for name in rule.members)
        clause.coming.append(max(0, more - sum(g.count for g in groups)))
    clause.groups.extend((group.count, group.zones) for group in groups)


def _of_nova(
    cloud: Cloud, keys: Collection[str], also: Collection[RuleKey]
) -> Iterator[Clause]:
    names = {key.name for key in also}
    for group in cloud.server_groups.values():
        name = f"server-group:{group.id}"
        if group.members.isdisjoint(keys) and name not in names:
            continue
        if group.policy in (GroupPolicy.AFFINITY, GroupPolicy.ANTI_AFFINITY):
            yield Clause(
                RuleKey(group.project, "", name),
                Rule(name, RuleType(group.policy), (), max=group.max_per_host),
                {key: "" for key in group.members if key in cloud.servers},
                [
                    Seat(None, "", slot.host)
                    for hold in cloud.ledger.holds.values()
                    for slot in hold.slots
                    if slot.server_group == group.id
                ],
                [],
                [],
                nova=True,
            )


def places(cloud: Cloud, key: str) -> list[str]:
    """Return a server's host, and any that Nova may be taking it to."""
    server, fleet = cloud.servers[key], cloud.fleet
    return [
        name
        for name in server.hosts
        if name in fleet
        and (name == server.host or fleet[name].state is not HostState.DOWN)
    ]


def seats(
    cloud: Cloud, clause: Clause, moved: Mapping[str, str]
) -> dict[str | None, list[Seat]]:
    """Return who is in each domain, once some servers have moved."""
    found: dict[str | None, list[Seat]] = {}
    fleet, level = cloud.fleet, clause.rule.level
    for key, group in clause.members.items():
        hosts = [moved[key]] if key in moved else places(cloud, key)
        for domain, host in {fleet[h].domain(level): h for h in hosts}.items():
            found.setdefault(domain, []).append(Seat(key, group, host))
    for slot in clause.slots:
        if slot.host in fleet:
            found.setdefault(fleet[slot.host].domain(level), []).append(slot)
    return found


def strangers(
    cloud: Cloud, clause: Clause, domain: str
) -> Iterator[str | None]:
    """Yield the other servers in a domain at first, and None for a slot."""
    hosts = {h.name for h in cloud.fleet.domains(clause.rule.level)[domain]}
    for host in hosts:
        for key in cloud.residents.get(host, ()):
            if key not in clause.members and host in places(cloud, key):
                yield key
    holds = cloud.ledger.holds.values()
    held = sum(slot.host in hosts for hold in holds for slot in hold.slots)
    if held > sum(slot.host in hosts for slot in clause.slots):
        yield None


def misplaced(
    cloud: Cloud,
    clause: Clause,
    moved: Mapping[str, str],
    closed: Collection[str],
) -> int:
    """Return 0 if it holds once they have moved, and more the worse it is."""
    inside, rule = seats(cloud, clause, moved), clause.rule
    astray = len(inside.pop(None, ()))
    sizes = {domain: len(there) for domain, there in inside.items()}
    if rule.type is RuleType.AFFINITY:
        return astray + sum(sizes.values()) - max(sizes.values(), default=0)
    if rule.type is RuleType.SPREAD:
        return _uneven(cloud, clause, sizes, astray, closed)
    if rule.type is RuleType.APART:
        groups = (Counter(s.group for s in there) for there in inside.values())
        return astray + sum(len(each) > 1 for each in groups)
    if rule.type is RuleType.EXCLUSIVE:
        others = (k for d in inside for k in strangers(cloud, clause, d or ""))
        stay = sum(key is not None and key not in moved for key in others)
        return (astray + stay) + sum(
            cloud.fleet[host].domain(rule.level) in inside
            for key, host in moved.items()
            if key not in clause.members
        )
    return astray + sum(max(0, n - clause.limit) for n in sizes.values())


def _uneven(
    cloud: Cloud,
    clause: Clause,
    sizes: Mapping[str | None, int],
    astray: int,
    closed: Collection[str],
) -> int:
    zone_lists = [zones for _, zones in clause.groups]
    zones = set().union(*zone_lists) if all(zone_lists) else None
    shares = Counter(
        sizes.get(domain, 0)
        for domain, hosts in cloud.fleet.domains(clause.rule.level).items()
        if any(
            host.state is HostState.UP
            and host.name not in closed
            and (zones is None or host.domain(ZONE) in zones)
            for host in hosts
        )
    )
    mean = (sum(sizes.values()) + astray) // shares.total() if shares else 0
    skew = clause.rule.max_skew
    return min(
        max(
            astray + sum(max(0, n - floor - skew) for n in sizes.values()),
            sum(max(0, floor - n) * times for n, times in shares.items()),
        )
        for floor in range(mean + 1)
    )
