"""A stack's operation, put as a request that the planner understands.

Heat does everything at once, builds a replacement before it deletes the
original, and migrates nobody. So the request is `hands_off`, and every server
that Heat will leave alone is made to look just as its group wants it.
"""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import (
    MAX_SERVERS,
    Deployment,
    DeploymentKey,
    Group,
    Member,
    Strategy,
    UpdatePolicy,
)
from bayplan.model.draft import Draft
from bayplan.model.errors import InvalidInput, suggestion
from bayplan.model.flavor import Flavor
from bayplan.model.ledger import Ledger, Slot
from bayplan.model.plan_options import PlanOptions
from bayplan.model.rule import Rule, RuleType
from bayplan.model.server import Server
from bayplan.model.stack import Stack, StackServer
from bayplan.model.step import Action
from bayplan.planner.stacks.grouping import Grouping, StackSettings

_AT_ONCE = UpdatePolicy(Strategy.SURGE, 0, MAX_SERVERS, MAX_SERVERS)
# Of the servers that stay: what they take is in their allocations.
_STAYING = Flavor("as it is", 0, 0)
_LEAVING = "(leaving)"


class ServerPosition(NamedTuple):
    """One server: where it is or is going, and whether it needs a host."""

    spec: StackServer
    # The UUID of the server that is there now.
    server: str | None = None
    # CREATE or RESIZE, if a host is to be found.
    arrival: Action | None = None
    # The room that it has been given already, and has yet to take.
    slot: Slot | None = None
    # Whose it is, if it is another stack's. Its slot is then as in the hold.
    owner: DeploymentKey | None = None


class StackState(NamedTuple):
    key: DeploymentKey
    stack: Stack
    places: Sequence[ServerPosition]
    setting: StackSettings = StackSettings()
    # Nova's ids of the stack's server groups, by path.
    nova_groups: Mapping[str, str] = {}
    # Other stacks' servers that are under the same named rules.
    guests: Sequence[ServerPosition] = ()
    # Hosts that it may not be given.
    avoid: frozenset[str] = frozenset()


class Translation(NamedTuple):
    cloud: Cloud
    deployment: Deployment
    options: PlanOptions
    # By the id of each member.
    paths: Mapping[str, str]
    # As Grouping has them.
    origins: Mapping[str, str]


def translate(cloud: Cloud, stack_state: StackState) -> Translation:
    """Raises InvalidInput for a flavor or rule that the project lacks."""
    key, hosted = stack_state.key, dict(_hosted(cloud, stack_state))
    specs = [
        place.spec
        if place.arrival
        else dataclasses.replace(
            place.spec, flavor=_STAYING.name, zone=None, boot_from_volume=False
        )
        for place in hosted.values()
    ]
    groups = _nova_groups(cloud, stack_state)
    kinds = {path: place.arrival for path, place in hosted.items()}
    grouping = Grouping(
        key,
        stack_state.stack,
        specs,
        stack_state.setting,
        groups,
        kinds,
        limited=True,
    )
    draft, joined = Draft(cloud), dict(cloud.server_groups)
    deployment = _with_leavers(
        grouping.deployment, _leavers(cloud, key, hosted.values()), draft
    )
    replaced = set()
    for path, place in hosted.items():
        member = grouping.members[path]
        group = deployment.groups[member.group]
        if server := _standing(cloud, place, member, group):
            draft.put(dataclasses.replace(server, project=key.project))
            if place.arrival is Action.CREATE:
                replaced.add(server.key)
            elif place.slot:
                draft.allocate(
                    place.slot.host, server.key, place.slot.resources
                )
                if nova := joined.get(place.slot.server_group or ""):
                    members = nova.members | {server.key}
                    joined[nova.id] = dataclasses.replace(
                        nova, members=members
                    )
    translation = dataclasses.replace(
        draft.build(),
        charged=cloud.charged,
        flavors={**cloud.flavors, _STAYING.name: _STAYING},
        server_groups=joined,
        ledger=_ledger(cloud.ledger, stack_state),
        images=None,
    )
    avoid = stack_state.avoid.union(_private_domains(cloud, stack_state))
    options = PlanOptions(
        recreate=frozenset(replaced), avoid=avoid, hands_off=True
    )
    paths = {str(member): path for path, member in grouping.members.items()}
    return Translation(
        translation, deployment, options, paths, grouping.origins
    )


def _leavers(
    cloud: Cloud, key: DeploymentKey, places: Collection[ServerPosition]
) -> Iterator[tuple[Server, set[str]]]:
    """Yield the servers that no place stands for, with their rules' names."""
    standing = {p.server for p in places if p.arrival or not p.slot}
    for server in cloud.servers_of(key):
        if server.key not in standing and server.member:
            rules = _rules_over(cloud, key, server.member.group)
            yield server, {rule.name for rule in rules}
    for place in places:
        if place.owner and place.slot and place.server in cloud.servers:
            yield cloud.servers[place.server or ""], set(place.spec.rules)


def _with_leavers(
    deployment: Deployment,
    leavers: Iterable[tuple[Server, set[str]]],
    draft: Draft,
) -> Deployment:
    """Until it has gone, a server is no stranger to its exclusive domain."""
    groups = dict(deployment.groups)
    rules = {rule.name: rule for rule in deployment.rules}
    for number, (server, names) in enumerate(leavers):
        own = sorted(
            name
            for name in names & rules.keys()
            if rules[name].type is RuleType.EXCLUSIVE
        )
        group = " ".join([_LEAVING, *own]).replace("/", ".")
        if own and group not in groups:
            groups[group] = Group(group, _STAYING.name, 0)
            for name in own:
                members = (*rules[name].members, group)
                rules[name] = dataclasses.replace(rules[name], members=members)
        draft.put(
            dataclasses.replace(
                server,
                project=deployment.project,
                member=Member(deployment.name, group, number),
                applied=None,
            )
        )
    return dataclasses.replace(
        deployment,
        groups={
            name: dataclasses.replace(group, update=_AT_ONCE)
            for name, group in groups.items()
        },
        rules=tuple(rules.values()),
    )


def _ledger(ledger: Ledger, stack_state: StackState) -> Ledger:
    """Leave out the berths that stand as servers, but for guests' quota."""
    key = stack_state.key
    ledger = ledger.without_hold(key).without_deployment(key)
    charged = ledger.charged
    for guest in stack_state.guests:
        hold = ledger.holds.get(guest.owner) if guest.owner else None
        if hold and guest.slot in hold.slots:
            at = hold.slots.index(guest.slot)
            slots = hold.slots[:at] + hold.slots[at + 1 :]
            ledger = ledger.with_hold(dataclasses.replace(hold, slots=slots))
    return dataclasses.replace(ledger, charged=charged)


def _rules_over(cloud: Cloud, key: DeploymentKey, group: str) -> list[Rule]:
    recorded = cloud.ledger.deployments.get(key)
    return (
        [r for r in recorded.rules if group in r.members] if recorded else []
    )


def _hosted(
    cloud: Cloud, stack_state: StackState
) -> Iterator[tuple[str, ServerPosition]]:
    """Yield the servers that have a host, or are to get one."""
    project = stack_state.key.project
    for place in stack_state.places:
        spec = place.spec
        where = spec.path if spec.path.isprintable() else repr(spec.path)
        for name in spec.rules:
            if name not in stack_state.setting.named and place.arrival:
                hint = suggestion(name, stack_state.setting.named)
                raise InvalidInput(f"{where}: no rule {name!r}{hint}")
        there = _is_there(cloud, place)
        if place.arrival and spec.flavor:
            flavor = cloud.flavor(spec.flavor)
            if flavor is None or not flavor.open_to(project):
                raise InvalidInput(f"{where}: no flavor {spec.flavor!r}")
            spec = dataclasses.replace(spec, flavor=flavor.name)
            if there:
                yield spec.path, place._replace(spec=spec)
            else:
                yield spec.path, ServerPosition(spec, None, Action.CREATE)
        elif there or place.slot:
            yield spec.path, place._replace(arrival=None)
    for number, guest in enumerate(stack_state.guests):
        if guest.slot or _is_there(cloud, guest):
            # No path of a stack starts so.
            spec = StackServer(
                f"/{number}", "others", "", None, rules=guest.spec.rules
            )
            yield spec.path, guest._replace(spec=spec, arrival=None)


def _is_there(cloud: Cloud, place: ServerPosition) -> bool:
    server = cloud.servers.get(place.server or "")
    return server is not None and server.host in cloud.fleet


def _standing(
    cloud: Cloud, place: ServerPosition, member: Member, group: Group
) -> Server | None:
    """Return the server that is there now, as the planner is to see it."""
    if place.slot and not place.arrival:
        key = f"berth {member}"
        server = Server(key, key, _STAYING, place.slot.host)
    elif place.server:
        server = cloud.servers[place.server]
    else:
        return None
    resized = place.arrival is Action.RESIZE
    return dataclasses.replace(
        server,
        member=member,
        # Whether a disk may shrink is between Heat and Nova.
        flavor=dataclasses.replace(
            server.flavor, name="", disk_gb=0, ephemeral_gb=0
        )
        if resized
        else server.flavor
        if place.arrival
        else _STAYING,
        state="active",
        applied=group,
    )


def _nova_groups(cloud: Cloud, stack_state: StackState) -> dict[str, str]:
    """Return the server groups that exist, by what the servers call them."""
    own = {group.path for group in stack_state.stack.server_groups}
    found = {}
    for word in {place.spec.server_group for place in stack_state.places}:
        uuid = stack_state.nova_groups.get(word or "") if word in own else word
        group = cloud.server_groups.get(uuid or "")
        if word and group and group.project == stack_state.key.project:
            found[word] = group.id
    return found


def _private_domains(cloud: Cloud, stack_state: StackState) -> Iterator[str]:
    """A guest counts as ours, yet its own exclusive rules still bind."""
    for guest in stack_state.guests:
        seats = [(guest.slot.group, guest.slot.host)] if guest.slot else []
        server = cloud.servers.get(guest.server or "")
        if server and server.member:
            seats += ((server.member.group, host) for host in server.hosts)
        for group, name in seats:
            if guest.owner is None or name not in cloud.fleet:
                continue
            for rule in _rules_over(cloud, guest.owner, group):
                if (
                    rule.type is RuleType.EXCLUSIVE
                    and not rule.soft
                    and rule.name not in stack_state.setting.named
                ):
                    domain = cloud.fleet[name].domain(rule.level) or ""
                    hosts = cloud.fleet.domains(rule.level).get(domain, ())
                    yield from (host.name for host in hosts)
