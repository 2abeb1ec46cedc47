"""Narrows a request to one group, so that the others are left unchanged."""

import dataclasses
from collections import Counter

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment, Group, Member, RunState
from bayplan.model.draft import Draft
from bayplan.model.rule import RuleType


def narrowed(
    cloud: Cloud, deployment: Deployment, scope: str | None
) -> tuple[Cloud, Deployment]:
    """Make every other group ask for exactly the servers that it has now.

    They still count for the rules that they share with the group in scope.
    """
    if scope is None:
        return cloud, deployment
    draft, counted = Draft(cloud), set[Member]()
    servers = cloud.servers_of(deployment.key)
    for server in sorted(servers, key=lambda s: s.state != "active"):
        assert server.member
        name = server.member.group
        if name == scope:
            continue
        placed = server.hosts and server.hosts[0] in cloud.fleet
        wanted = placed and name in deployment.groups
        if wanted and server.member not in counted:
            counted.add(server.member)
        else:
            draft.put(dataclasses.replace(server, member=None))
    counts = Counter(member.group for member in counted)
    groups = {
        name: group if name == scope else _with_count(group, counts[name])
        for name, group in deployment.groups.items()
    }
    rules = tuple(
        rule
        for rule in deployment.rules
        if scope in rule.members or rule.type is RuleType.EXCLUSIVE
    )
    records = cloud.ledger.member_records(deployment.key)
    detached = {m: k for m, k in records.detached.items() if m.group == scope}
    ledger = cloud.ledger.with_member_records(
        deployment.key, dataclasses.replace(records, detached=detached)
    )
    return (
        dataclasses.replace(draft.build(), ledger=ledger),
        dataclasses.replace(deployment, groups=groups, rules=rules),
    )


def _with_count(group: Group, count: int) -> Group:
    return dataclasses.replace(
        group, count=count, state=RunState.STARTED, servers=(), scaling=None
    )
