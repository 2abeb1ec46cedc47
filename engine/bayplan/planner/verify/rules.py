"""Each rule as a count: how many servers would have to be elsewhere."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple, assert_never

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment
from bayplan.model.fleet import ZONE, Host, HostState
from bayplan.model.rule import Rule, RuleType


class Standing(NamedTuple):
    """A server of the deployment, on a host."""

    group: str
    host: Host
    # None for one that the plan creates.
    key: str | None = None


def misplaced(
    cloud: Cloud,
    deployment: Deployment,
    rule: Rule,
    servers: dict[str, list[Standing]],
) -> int:
    """Return 0 if the rule holds over these servers, listed by group."""
    inside: dict[str, list[Standing]] = {}
    unlabelled = 0
    for group in rule.members:
        for server in servers.get(group, ()):
            domain = server.host.domain(rule.level)
            if domain is None:
                unlabelled += 1
            else:
                inside.setdefault(domain, []).append(server)
    if not inside:
        return unlabelled
    sizes = [len(members) for members in inside.values()]

    match rule.type:
        case RuleType.AFFINITY:
            count = sum(sizes) - max(sizes)
        case RuleType.ANTI_AFFINITY:
            count = _beyond(rule.max, sizes)
        case RuleType.QUORUM:
            voters = sum(deployment.groups[g].count for g in rule.members)
            count = _beyond(max(1, math.ceil(voters / 2) - 1), sizes)
        case RuleType.SPREAD:
            count = _uneven(cloud, deployment, rule, inside, unlabelled)
        case RuleType.EXCLUSIVE:
            count = _in_company(cloud, rule, inside, servers)
        case RuleType.APART:
            count = sum(
                len(members) - max(Counter(m.group for m in members).values())
                for members in inside.values()
            )
        case _:
            assert_never(rule.type)
    return unlabelled + count


def spoiled(
    cloud: Cloud,
    deployment: Deployment,
    rule: Rule,
    servers: dict[str, list[Standing]],
    far_ends: Sequence[Standing],
) -> bool:
    """Whether a domain with a new server breaks the rule, far ends and all."""
    if rule.type in (RuleType.AFFINITY, RuleType.SPREAD):
        return False
    bound = servers if rule.type is RuleType.EXCLUSIVE else rule.members
    concerned = [s for group in bound for s in servers.get(group, ())]
    entered = {s.host.domain(rule.level) for s in concerned if s.key is None}
    there: dict[str, list[Standing]] = {}
    seen = set()
    for server in (*concerned, *far_ends):
        domain = server.host.domain(rule.level)
        if domain is None or domain not in entered:
            continue
        # A move inside one domain leaves one member there.
        if server.key is None or (server.key, domain) not in seen:
            seen.add((server.key, domain))
            there.setdefault(server.group, []).append(server)
    return misplaced(cloud, deployment, rule, there) > 0


def _beyond(limit: int, sizes: Collection[int]) -> int:
    return sum(max(0, size - limit) for size in sizes)


def _uneven(
    cloud: Cloud,
    deployment: Deployment,
    rule: Rule,
    inside: dict[str, list[Standing]],
    unlabelled: int,
) -> int:
    zone_lists = [deployment.groups[name].zones for name in rule.members]
    zones = set().union(*zone_lists) if all(zone_lists) else None

    def open_to_members(hosts: Sequence[Host]) -> bool:
        return any(
            host.state is HostState.UP
            and (zones is None or host.domain(ZONE) in zones)
            for host in hosts
        )

    domains = cloud.fleet.domains(rule.level)
    sizes = [len(members) for members in inside.values()]
    if max(sizes) <= rule.max_skew:
        return 0
    counted = Counter(
        len(inside.get(domain, ()))
        for domain, hosts in domains.items()
        if open_to_members(hosts)
    )
    mean = (sum(sizes) + unlabelled) // counted.total() if counted else 0
    # One move mends a surplus and a lack together, and a server on an
    # unlabelled host has to move anyway.
    return min(
        max(
            _beyond(floor + rule.max_skew, sizes),
            sum(max(0, floor - size) * n for size, n in counted.items())
            - unlabelled,
        )
        for floor in range(mean + 1)
    )


def _in_company(
    cloud: Cloud,
    rule: Rule,
    inside: dict[str, list[Standing]],
    servers: dict[str, list[Standing]],
) -> int:
    """Members leave a stranger's domain; of our own, the fewer side does."""
    others = [s for g in servers.keys() - rule.members for s in servers[g]]
    beside = Counter(server.host.domain(rule.level) for server in others)
    ours = {s.key for group in rule.members for s in servers.get(group, ())}
    if rule.soft:
        ours.update(server.key for server in others)
    return sum(
        len(members)
        if any(
            cloud.occupants(host.name) - ours
            or any(host.name in held for held in cloud.ledger.held.values())
            for host in cloud.fleet.domains(rule.level)[domain]
        )
        else min(len(members), beside[domain])
        for domain, members in inside.items()
    )
