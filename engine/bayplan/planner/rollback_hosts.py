"""Another host for a step of a rollback, when its own cannot be used."""

import dataclasses
from collections import Counter
from collections.abc import Collection

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment, Member
from bayplan.model.fleet import HostState
from bayplan.model.ledger import Hold, Slot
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


def arrival(cloud: Cloud, step: Step) -> Slot | None:
    """Return the room that a step needs, unless its server has that now."""
    server = cloud.servers.get(step.key or "")
    if step.action not in ARRIVALS or step.host is None:
        return None
    if server and step.action is Action.MIGRATE and server.host == step.host:
        return None
    if server and step.action is Action.REVERT:
        back = step.spec and step.spec.flavor == server.flavor.name
        if server.state == "resized" or (back and server.host == step.host):
            return None
    return _slot(cloud, step)


def lacks_cells(cloud: Cloud, step: Step) -> bool:
    """Say whether a step's host lacks the cells or devices for it now."""
    step = dataclasses.replace(step, takes=arrival(cloud, step), frees=None)
    found = preconditions.claims(cloud, step.host or "", step, ())
    return any(not claim for _, claim in found)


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
    if slot.guest:
        hosts = _with_cells(cloud, manifest, step, others, hosts)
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
    ports, host = cloud.new_ports(spec, step), step.host or ""
    _, demand = cloud.scheduled_as(spec, flavor, moving, ports)
    resources, guest = demand.resources, demand.guest
    return Slot(member.group, host, flavor.name, resources, {}, guest=guest)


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


def _with_cells(
    cloud: Cloud,
    manifest: Deployment,
    step: Step,
    others: Collection[Step],
    hosts: list[str],
) -> list[str]:
    """Return those that it fits, however soon the others arrive there."""
    slots = tuple(filter(None, (arrival(cloud, each) for each in others)))
    ledger = cloud.ledger.with_hold(Hold("", manifest, slots, running=True))
    cloud = dataclasses.replace(cloud, ledger=ledger)

    def fits(host: str) -> bool:
        there = step.on(host)
        if not (slot := arrival(cloud, there)) or not slot.guest:
            return True
        state = cloud.hardware_state(host)
        return bool(state.after(slot.guest)) and not lacks_cells(cloud, there)

    return list(filter(fits, hosts))


def _allowed_by_nova(
    cloud: Cloud, manifest: Deployment, step: Step, hosts: list[str]
) -> list[str]:
    name = step.spec.server_group if step.spec else None
    groups = cloud.server_groups_called(name, manifest.project) if name else []
    rules = (t for g in groups for t in RuleInstance.of_server_group(cloud, g))
    for instance in (each for each in rules if not each.rule.soft):
        others = (s for s in instance.members() if s.key != step.key)
        there = Counter(server.host for server in others if server.host)
        hosts = [
            host
            for host in hosts
            if not instance.rejected(Counter([host]), there)
        ]
    return hosts
