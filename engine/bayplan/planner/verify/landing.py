"""Whether one server may land on a host, partway through a plan."""

import dataclasses
import math
from collections.abc import Collection, Iterator

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment, Member
from bayplan.model.fleet import ZONE, Host
from bayplan.model.rule import Rule, RuleType
from bayplan.model.step import Step
from bayplan.planner.verify import hosts


def objections(
    cloud: Cloud,
    manifest: Deployment,
    step: Step,
    name: str,
    others: Collection[Step] = (),
) -> Iterator[str]:
    """Judge the step's own host, or one that Nova has already put it on.

    `others` are the plan's arrivals that are under way. Whether the step's
    own host has room is left to Placement, whose news is never late.
    """
    member, deployment = Member.parse(step.server or ""), manifest.on_hosts()
    assert member and step.takes
    flavor = cloud.flavor(step.takes.flavor)
    if name not in cloud.fleet or flavor is None:
        yield f"{name} or {step.takes.flavor} is gone"
        return
    ledger = cloud.ledger.without_hold(manifest.key)
    cloud, host = dataclasses.replace(cloud, ledger=ledger), cloud.fleet[name]
    group, chosen = deployment.groups[member.group], name == step.host
    for why in hosts.objections(cloud, manifest.project, group, flavor, host):
        yield f"{name} {why}"
    own = cloud.servers.get(step.key or "")
    if own and cloud.disk_zone(own) not in (None, host.domain(ZONE)):
        yield f"{name} is outside the zone of its volume"
    yield from hosts.trespasses(cloud, manifest.key, [host])
    for resource in () if chosen else step.takes.resources:
        if hosts.unused(cloud, host, resource) < 0:
            yield f"the {resource} of {name} is held for others"
    planned = step.host if step.host in cloud.fleet else name
    for rule in deployment.rules:
        inside = member.group in rule.members
        if not inside and rule.type is not RuleType.EXCLUSIVE:
            continue
        domain = host.domain(rule.level)
        as_planned = domain == cloud.fleet[planned or name].domain(rule.level)
        if rule.type in (RuleType.AFFINITY, RuleType.SPREAD):
            broken = not as_planned
        elif rule.soft and as_planned:
            broken = False
        elif domain is None:
            broken = inside
        else:
            there = _neighbours(cloud, manifest, rule, host, step, others)
            if not as_planned:
                # The plan had it leave, so it has no old claim on the domain.
                there.discard(member)
            broken = _spoils(deployment, rule, member, there)
        if broken:
            yield f"{rule.name} would be broken on {name}"


def _neighbours(
    cloud: Cloud,
    deployment: Deployment,
    rule: Rule,
    host: Host,
    step: Step,
    others: Collection[Step],
) -> set[Member | None]:
    """Return who is in a host's domain. None stands for any stranger."""
    inside = cloud.fleet.domains(rule.level)[host.domain(rule.level) or ""]
    names = {each.name for each in inside}
    keys = cloud.members.get(deployment.key, frozenset())
    adopted = {
        each.adopt: Member(deployment.name, name, each.number)
        for name, group in deployment.groups.items()
        for each in group.servers
        if each.adopt
    }
    if rule.type is RuleType.EXCLUSIVE or adopted or len(names) < len(keys):
        keys = frozenset().union(*(cloud.residents.get(n, ()) for n in names))
    found = {Member.parse(s.server or "") for s in others if s.host in names}
    for server in (cloud.servers[key] for key in keys):
        # The far end of a move that has just ended may linger in the tracker.
        places = (
            server.hosts if server.state == "resized" else server.hosts[:1]
        )
        if server.key == step.key and step.source:
            # Nova may have moved it already.
            places = (step.source,)
        if names.isdisjoint(places):
            continue
        if server.deployment == deployment.key:
            found.add(server.member)
        elif server.member or server.project not in (None, deployment.project):
            found.add(None)
        else:
            found.add(adopted.get(server.key) or adopted.get(server.name))
    return found


def _spoils(
    deployment: Deployment,
    rule: Rule,
    member: Member,
    there: set[Member | None],
) -> bool:
    company = there - {member}
    members = [m for m in company if m and m.group in rule.members]
    if rule.type is RuleType.EXCLUSIVE:
        inside = member.group in rule.members
        return len(members) < len(company) if inside else bool(members)
    if rule.type is RuleType.APART:
        return any(other.group != member.group for other in members)
    limit = rule.max
    if rule.type is RuleType.QUORUM:
        voters = sum(deployment.groups[name].count for name in rule.members)
        limit = max(1, math.ceil(voters / 2) - 1)
    # One that is there already makes nothing worse, if others are to leave.
    return len(members) >= limit and member not in there
