"""Another host for a step of a rollback, when its own cannot be used."""

import dataclasses
from collections import Counter
from collections.abc import Collection

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment, Member
from bayplan.model.fleet import HostState
from bayplan.model.ledger import Slot
from bayplan.model.moves import Move
from bayplan.model.resources import MEMORY_MB, VCPU
from bayplan.model.step import Action, Step
from bayplan.planner.verify import operations, preconditions
from bayplan.planner.verify.fit import HostUsage
from bayplan.planner.verify.rules import RuleInstance

ARRIVALS = (Action.CREATE, Action.MIGRATE, Action.REVERT)


def is_barred(cloud: Cloud, step: Step) -> bool:
    """Say whether a step would bring a server where it cannot go."""
    if step.action not in ARRIVALS or step.host is None:
        return False
    server, fleet = cloud.servers.get(step.key or ""), cloud.fleet
    if server and server.host == step.host and server.state != "resized":
        return False
    if step.host not in fleet or fleet[step.host].state is not HostState.UP:
        return True
    # A live migration to a newer hypervisor has no way back.
    here = server.host if server else None
    return any(operations.host_faults(cloud, step, here, step.host))


def choose(
    cloud: Cloud,
    manifest: Deployment,
    step: Step,
    others: Collection[Step],
    refused: Collection[str] = (),
) -> str | None:
    """Return a host for the step's server, if there is one.

    `manifest` is the one being restored, and `others` are the rollback's
    other arrivals that have not ended. Nova has `refused` some hosts already.
    """
    server = cloud.servers.get(step.key or "")
    here = server.host if server else None
    slot = None if isinstance(step, Move) else _slot(cloud, step)
    if slot is None or step.spec is None:
        return here
    if slot.group not in manifest.groups:
        groups = {**manifest.groups, slot.group: step.spec}
        manifest = dataclasses.replace(manifest, groups=groups)
    hosts = _with_room(cloud, manifest, slot, here, others)
    hosts = [host for host in hosts if host not in refused]
    hosts = _allowed_by_nova(cloud, manifest, step, hosts)
    step = dataclasses.replace(step, takes=slot)
    # Prefer the domains that its affinity and spread rules gave it.
    for strictly in (True, False):
        for host in hosts:
            checked = (
                step if strictly else dataclasses.replace(step, host=host)
            )
            faults = preconditions.step_faults(
                cloud, manifest, checked, host, others
            )
            if not any(faults):
                return host
    return here if step.action is Action.MIGRATE else None


def _slot(cloud: Cloud, step: Step) -> Slot | None:
    """Return the room that a step needs. A revert itself states none."""
    member, spec = Member.parse(step.server or ""), step.spec
    flavor = spec and cloud.flavor(spec.flavor)
    if step.takes or not (member and spec and flavor):
        return step.takes
    server = cloud.servers.get(step.key or "")
    moving = None if step.action is Action.CREATE else server
    ports = cloud.new_ports(spec, step)
    resources = cloud.scheduled_as(spec, flavor, moving, ports)[1].resources
    return Slot(member.group, step.host or "", flavor.name, resources, {})


def _with_room(
    cloud: Cloud,
    manifest: Deployment,
    slot: Slot,
    here: str | None,
    others: Collection[Step],
) -> list[str]:
    """Return the hosts with room: its present one, then the emptiest."""
    ledger = cloud.ledger.without_hold(manifest.key)
    cloud = dataclasses.replace(cloud, ledger=ledger)
    usages = {host.name: HostUsage(cloud, host) for host in cloud.fleet.hosts}
    for other in (_slot(cloud, each) for each in others):
        if other and other.host in usages:
            usages[other.host].claim(other.resources)
    if here in usages:
        usages[here].claim(slot.resources, -1)
    ranked = [
        ((name != here, -usage.free(MEMORY_MB), -usage.free(VCPU)), name)
        for name, usage in usages.items()
        if not usage.lacks(slot.resources)
    ]
    return [name for _, name in sorted(ranked)]


def _allowed_by_nova(
    cloud: Cloud, manifest: Deployment, step: Step, hosts: list[str]
) -> list[str]:
    name = step.spec.server_group if step.spec else None
    groups = cloud.server_groups_called(name, manifest.project) if name else []
    for group in (each for each in groups if not each.policy.soft):
        instance = RuleInstance.of_server_group(cloud, group)
        others = (s for s in instance.members() if s.key != step.key)
        there = Counter(server.host for server in others if server.host)
        hosts = [
            host
            for host in hosts
            if not instance.rejected_by_nova(Counter([host]), there)
        ]
    return hosts
