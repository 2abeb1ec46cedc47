"""The cloud as a plan would leave it."""

import dataclasses

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment, Member, RunState
from bayplan.model.draft import Draft
from bayplan.model.ledger import Kept, MemberRecords
from bayplan.model.plan import Plan, ResourceStatus
from bayplan.model.project_resources import (
    NOTHING,
    MemberResources,
    ProjectResources,
)
from bayplan.model.server import Server
from bayplan.model.step import Action, Step


def of(cloud: Cloud, deployment: Deployment, plan: Plan) -> Cloud:
    """Return the cloud after the plan. A new server's key is its member id."""
    draft, deployment = Draft(cloud), cloud.ledger.counted(deployment)
    detached = dict(cloud.ledger.member_records(deployment.key).detached)
    keys: dict[str | None, str] = {}
    for step in plan.steps:
        member = Member.parse(step.server or "")
        if member and step.action in (Action.CREATE, Action.PURGE):
            detached.pop(member, None)
        elif member and step.key and step.action is Action.DELETE:
            draft.remove(step.key)
            if step.keeps and step.was:
                detached[member] = Kept(step.was)
        elif step.key and step.action is Action.ADOPT:
            keys[step.server] = step.key
    deleted = {s.key for s in plan.steps if s.action is Action.DELETE}
    for server in cloud.servers_of(deployment.key):
        if server.key not in deleted:
            keys[str(server.member)] = server.key
    moved = {step.server: step for step in plan.steps if step.takes}
    joined: dict[str, set[str]] = {}
    for planned in plan.servers:
        member = Member.parse(planned.id)
        assert member
        old = cloud.servers.get(keys.get(planned.id, ""))
        move = moved.get(planned.id)
        server = _as_planned(cloud, deployment, member, old, move)
        if move and (slot := move.takes):
            draft.remove(server.key)
            draft.allocate(
                planned.host, server.key, slot.resources, slot.claim
            )
            if slot.server_group:
                joined.setdefault(slot.server_group, set()).add(server.key)
        draft.confirm(server.key)
        for other_host in set(server.also_on) - {planned.host}:
            draft.allocate(other_host, server.key, {})
        draft.put(dataclasses.replace(server, host=planned.host, also_on=()))

    ledger = cloud.ledger.without_hold(deployment.key)
    ledger = ledger.without_deployment(deployment.key)
    if not deployment.absent:
        records = MemberRecords({}, detached, _member_resources(plan))
        ledger = ledger.with_deployments(deployment)
        ledger = ledger.with_member_records(deployment.key, records)
    groups = {
        key: dataclasses.replace(
            group, members=(group.members - deleted) | joined.get(key, set())
        )
        for key, group in cloud.server_groups.items()
    }
    return dataclasses.replace(
        draft.build(),
        ledger=ledger,
        server_groups=groups,
        project_resources=ProjectResources(
            images=cloud.project_resources.images
        ),
    )


def _member_resources(plan: Plan) -> dict[Member, MemberResources]:
    found: dict[Member, MemberResources] = {}
    for status, port in plan.reservations:
        if port.owner and status is not ResourceStatus.OBSOLETE:
            had = found.get(port.owner, NOTHING).ports
            unbound = dataclasses.replace(port, server=None)
            found[port.owner] = MemberResources((*had, unbound))
    for status, volume in plan.volumes:
        if status is not ResourceStatus.OBSOLETE:
            had = found.get(volume.owner, NOTHING).ports
            volume = dataclasses.replace(volume, server=None, orphan=False)
            found[volume.owner] = MemberResources(had, volume)
    return found


def _as_planned(
    cloud: Cloud,
    deployment: Deployment,
    member: Member,
    old: Server | None,
    step: Step | None,
) -> Server:
    group = deployment.groups[member.group]
    flavor = cloud.flavor(group.flavor)
    assert flavor
    server = old or Server(
        _unused_key(cloud, member),
        member.name,
        flavor,
        boot_from_volume=group.boot_from_volume,
    )
    started = group.state_of(member.number) is RunState.STARTED
    resized = step is not None and step.action is Action.RESIZE
    return dataclasses.replace(
        server,
        member=member,
        project=deployment.project,
        flavor=flavor if resized else server.flavor,
        state="active" if started else "stopped",
        applied=None,
    )


def _unused_key(cloud: Cloud, member: Member) -> str:
    key, copy = str(member), 1
    while key in cloud.servers:
        key, copy = f"{member}.{copy + 1}", copy + 1
    return key
