"""Check one step against the cloud as it is when the step is due.

Room on a planned host is left to Placement, whose figures are never late.
"""

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment, Member
from bayplan.model.hardware.claim import Claim
from bayplan.model.hardware.guest import Guest
from bayplan.model.ledger import Ledger
from bayplan.model.moves import Move, RuleKey
from bayplan.model.rule import AT_THE_END
from bayplan.model.server import Server
from bayplan.model.step import Action, Step
from bayplan.planner.verify import hardware, moves, operations, rules
from bayplan.planner.verify.fit import HostUsage, Requirements
from bayplan.planner.verify.rules import RuleInstance


def step_faults(
    cloud: Cloud,
    manifest: Deployment,
    step: Step,
    name: str,
    others: Collection[Step] = (),
) -> Iterator[str]:
    """Say why a step of an update may not put its server on a host.

    That is the planned host, or another that Nova or a rollback has chosen.
    `others` are the plan's other arrivals that are under way.
    """
    member, deployment = Member.parse(step.server or ""), manifest.on_hosts()
    assert member and step.takes
    flavor = cloud.flavor(step.takes.flavor)
    if name not in cloud.fleet or flavor is None:
        yield f"{name} or {step.takes.flavor} is gone"
        return
    yield from _server_group_faults(cloud, step, name)
    ledger = cloud.ledger.without_hold(manifest.key)
    cloud, host = dataclasses.replace(cloud, ledger=ledger), cloud.fleet[name]
    group = deployment.groups[member.group]
    group = dataclasses.replace(group, flavor=step.takes.flavor)
    required = Requirements.of_step(cloud, manifest.project, group, step)
    yield from required.unmet_by(cloud, host)
    yield from rules.intrusions(cloud, manifest.key, [name])
    if existing := cloud.servers.get(step.key or ""):
        yield from operations.host_faults(cloud, step, existing.host, name)
    if name != step.host:
        # The server's own claim is counted already.
        nothing = dict.fromkeys(step.takes.resources, 0)
        for resource in HostUsage(cloud, host).lacks(nothing):
            yield f"the {resource} of {name} is held for others"
        if step.takes.guest and not cloud.hardware_state(name).after(Guest()):
            yield f"the cells and devices of {name} are held for others"

    def placed(each: Step, host: str | None, key: str = "") -> Server:
        member = Member.parse(each.server or "")
        return Server(key, "", flavor, host, (), manifest.project, member)

    # Count it on its source, though Nova may have moved it already.
    moving = step.key if step.source and step.key in cloud.servers else None
    server = placed(step, moving and step.source, moving or "")
    arriving = [placed(each, each.host) for each in others]
    planned = step.host if step.host in cloud.fleet else name
    for rule in deployment.rules:
        instance = RuleInstance.of(cloud, deployment, rule)
        as_planned = instance.domain(name) == instance.domain(planned)
        if not instance.binds(server) or (
            as_planned and (rule.soft or rule.type in AT_THE_END)
        ):
            continue
        if rule.type in AT_THE_END or _breaks(
            cloud, instance, server, name, arriving, as_planned, deployment
        ):
            yield f"{rule.name} would be broken on {name}"


def _server_group_faults(cloud: Cloud, step: Step, name: str) -> Iterator[str]:
    """Nova by itself keeps a group's rule only for hosts."""
    uuid = step.takes.server_group if step.takes else None
    if not (group := cloud.server_groups.get(uuid or "")):
        return
    for instance in RuleInstance.of_server_group(cloud, group):
        as_planned = instance.domain(name) == instance.domain(step.host)
        if instance.nova or instance.rule.soft or as_planned:
            continue
        others = (s for s in instance.members() if s.key != step.key)
        there = Counter(host for each in others for host in each.hosts)
        there.update(slot.host for slot in instance.slots())
        if instance.rejected(Counter([name]), there):
            yield f"{group.cause} would be broken on {name}"


def claims(
    cloud: Cloud, host: str, step: Step, later: Iterable[Step]
) -> list[tuple[Step, Claim | None]]:
    """Say what Nova would give the arrivals on a host, from a step onwards.

    The last has None if it might fail. Holds are left out, since each was
    granted only if this order works beside it.
    """
    cloud = dataclasses.replace(cloud, ledger=Ledger())
    now, rest = (
        hardware.by_host(cloud, hardware.stated(cloud, some)).get(host, [])
        for some in ([step], later)
    )
    found = hardware.replay(cloud, host, [*now, *rest])
    return [(change.step, claim) for change, claim in found]


def move_faults(
    cloud: Cloud,
    move: Move,
    under_way: Iterable[Move],
    bent: Collection[RuleKey] = (),
) -> Iterator[str]:
    """Say why a move may not start, given those of all runs that have."""
    server = cloud.servers.get(move.key or "")
    if server and move.action is Action.START:
        # It must not stay off, wherever it is. The step waits for its host.
        return
    if server is None or server.host != move.source:
        yield f"it is no longer on {move.source}"
        return
    arriving = [
        dataclasses.replace(cloud.servers[each.key], host=each.host)
        for each in under_way
        if each.takes and each.key and each.key in cloud.servers
    ]
    if any(each.key == server.key for each in arriving):
        yield "another plan is moving it"
    yield from moves.source_faults(cloud, move, server)
    if not move.takes:
        return
    if (name := move.takes.host) not in cloud.fleet:
        yield f"{name} is gone"
        return
    required = Requirements.of_server(cloud, server)
    yield from required.unmet_by(cloud, cloud.fleet[name])
    for instance in rules.binding(cloud, [server.key]):
        if (
            instance.binds(server)
            and instance.key not in bent
            and instance.rule.type not in AT_THE_END
            and instance.domain(name) != instance.domain(move.source)
            and _breaks(cloud, instance, server, name, arriving)
        ):
            rule = instance.key.label(cloud.server_groups)
            yield f"{rule} would be broken on {name}"


def _breaks(
    cloud: Cloud,
    instance: RuleInstance,
    server: Server,
    host: str,
    arriving: Iterable[Server],
    as_planned: bool = True,
    adopter: Deployment | None = None,
) -> bool:
    """Say whether one server breaks a rule by arriving on a host."""

    def identity(each: Server) -> object:
        # Only Nova counts an original and its replacement as two servers.
        if instance.server_group or each.member is None:
            return each.key
        return each.project, each.member

    if (domain := instance.domain(host)) is None:
        return instance.group_of(server) is not None
    hosts, keys = instance.hosts_in(domain), instance.candidates()
    adoptions = _adoptions(adopter) if adopter else {}
    if instance.exclusive or adoptions or len(hosts) < len(keys):
        keys = frozenset().union(*(cloud.residents.get(h, ()) for h in hosts))
    residents = filter(None, map(cloud.servers.get, keys - {server.key}))
    there = {}
    for each in (*residents, *arriving, server):
        # The tracker may still list the source of a move that has just ended.
        ends = each.hosts if each.state == "resized" else each.hosts[:1]
        member = adoptions.get(each.key) or adoptions.get(each.name)
        project = server.project
        if member and not each.member and each.project in (None, project):
            each = dataclasses.replace(each, member=member, project=project)
        if instance.binds(each) and not hosts.isdisjoint(ends):
            there[identity(each)] = instance.group_of(each)
    if as_planned and identity(server) in there:
        # It makes nothing worse, even if others have yet to leave.
        return False
    there[identity(server)] = instance.group_of(server)
    return instance.excess(there.values()) > 0


def _adoptions(deployment: Deployment) -> dict[str, Member]:
    return {
        name_or_id: Member(deployment.name, name, number)
        for name, group in deployment.groups.items()
        for number, name_or_id in group.adoptions.items()
    }
