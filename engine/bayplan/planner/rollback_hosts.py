"""Another host for a step of a rollback, when its own is out of service."""

import dataclasses
from collections import Counter
from collections.abc import Collection

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment, Member
from bayplan.model.fleet import HostState
from bayplan.model.ledger import Slot
from bayplan.model.moves import Move
from bayplan.model.resources import MEMORY_MB, VCPU
from bayplan.model.server import GroupPolicy
from bayplan.model.step import Action, Step
from bayplan.planner import verify
from bayplan.planner.verify.hosts import unused

ARRIVALS = (Action.CREATE, Action.MIGRATE, Action.REVERT)


def is_barred(cloud: Cloud, step: Step) -> bool:
    """Say whether a step would bring a server to a host out of service."""
    if step.action not in ARRIVALS or step.host is None:
        return False
    server, fleet = cloud.servers.get(step.key or ""), cloud.fleet
    if server and server.host == step.host and server.state != "resized":
        return False
    return step.host not in fleet or fleet[step.host].state is not HostState.UP


def choose(
    cloud: Cloud, manifest: Deployment, step: Step, others: Collection[Step]
) -> str | None:
    """`manifest` is returned to, and `others` are the arrivals yet to end."""
    server = cloud.servers.get(step.key or "")
    here = server.host if server else None
    slot = None if isinstance(step, Move) else _slot(cloud, step)
    if slot is None or step.spec is None:
        return here
    if slot.group not in manifest.groups:
        groups = {**manifest.groups, slot.group: step.spec}
        manifest = dataclasses.replace(manifest, groups=groups)
    hosts = _with_room(cloud, manifest, slot, here, others)
    hosts = _allowed_by_nova(cloud, manifest, step, hosts)
    step = dataclasses.replace(step, takes=slot)
    # At first it keeps to the domains that an affinity or a spread gave it.
    for strictly in (True, False):
        for host in hosts:
            judged = step if strictly else dataclasses.replace(step, host=host)
            if not any(
                verify.objections(cloud, manifest, judged, host, others)
            ):
                return host
    return here if step.action is Action.MIGRATE else None


def _slot(cloud: Cloud, step: Step) -> Slot | None:
    """A revert states no room, since Nova has kept that on the old host."""
    member, spec = Member.parse(step.server or ""), step.spec
    flavor = spec and cloud.flavor(spec.flavor)
    if step.takes or not (member and spec and flavor):
        return step.takes
    resources = flavor.demand(spec.boot_from_volume).resources
    return Slot(member.group, step.host or "", flavor.name, resources, {})


def _with_room(
    cloud: Cloud,
    manifest: Deployment,
    slot: Slot,
    here: str | None,
    others: Collection[Step],
) -> list[str]:
    """Return the host that it is on first, and then the emptiest."""
    ledger = cloud.ledger.without_hold(manifest.key)
    cloud = dataclasses.replace(cloud, ledger=ledger)
    needed: dict[str, Counter[str]] = {}
    for other in filter(None, (_slot(cloud, each) for each in others)):
        needed.setdefault(other.host, Counter()).update(other.resources)
    ranked = []
    for host in cloud.fleet.hosts:
        left = Counter({n: unused(cloud, host, n) for n in slot.resources})
        left.subtract(needed.get(host.name, {}))
        if host.name != here:
            left.subtract(slot.resources)
        if all(left[name] >= 0 for name in slot.resources):
            rank = host.name != here, -left[MEMORY_MB], -left[VCPU]
            ranked.append((rank, host.name))
    return [name for _, name in sorted(ranked)]


def _allowed_by_nova(
    cloud: Cloud, manifest: Deployment, step: Step, hosts: list[str]
) -> list[str]:
    name = step.spec.server_group if step.spec else None
    groups = cloud.server_groups_called(name, manifest.project) if name else []
    for group in groups:
        keys = group.members.intersection(cloud.servers) - {step.key}
        members = Counter(cloud.servers[key].host for key in keys)
        if group.policy is GroupPolicy.ANTI_AFFINITY:
            hosts = [h for h in hosts if members[h] < group.max_per_host]
        elif group.policy is GroupPolicy.AFFINITY and any(members):
            hosts = [h for h in hosts if members[h]]
    return hosts
