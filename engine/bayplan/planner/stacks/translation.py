"""Translates a stack operation into a request for the planner.

Heat does everything at once, builds a replacement before it deletes the
original, and migrates nothing. So the request is `hands_off`, and each server
that Heat leaves alone is presented as already matching its group.
"""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import (
    MAX_SERVERS,
    Deployment,
    DeploymentKey,
    Group,
    HostChoice,
    Member,
    Strategy,
    UpdatePolicy,
)
from bayplan.model.draft import Draft
from bayplan.model.flavor import Flavor
from bayplan.model.ledger import Ledger, Slot
from bayplan.model.networking import PortRequest
from bayplan.model.plan_options import PlanOptions
from bayplan.model.privilege import Privilege
from bayplan.model.rule import Rule, RuleType
from bayplan.model.server import Server
from bayplan.model.stack import StackServer
from bayplan.model.step import Action
from bayplan.planner.stacks import own_resources
from bayplan.planner.stacks.grouping import Expanded, Grouping, StackSettings
from bayplan.planner.stacks.hints import HINT, Hints
from bayplan.planner.stacks.hosted import UNKNOWN_FLAVOR, positions
from bayplan.planner.stacks.stack_state import ServerPosition, StackState

_ALL_AT_ONCE = UpdatePolicy(Strategy.SURGE, 0, MAX_SERVERS, MAX_SERVERS)
# A placeholder flavor for unchanged servers, whose allocations already count.
_AS_IS = Flavor("as it is", 0, 0)
_OBSOLETE_GROUP = "(leaving)"


class Translation(NamedTuple):
    cloud: Cloud
    deployment: Deployment
    options: PlanOptions
    # Resource paths, by member id.
    paths: Mapping[str, str]
    # Rule origins, by rule name. See Grouping.
    origins: Mapping[str, str]


def translate(cloud: Cloud, state: StackState) -> Translation:
    """Build the request. Raises InvalidInput for an unknown flavor or rule."""
    cloud = own_resources.with_flavors(cloud, state.stack)
    key, hosted = state.key, dict(positions(cloud, state))
    specs = [
        place.spec
        if place.arrival
        else dataclasses.replace(
            place.spec, flavor=_AS_IS.name, zone=None, boot_from_volume=False
        )
        for place in hosted.values()
    ]
    groups = _nova_groups(cloud, state)
    hints = _hints(cloud, hosted)
    ports = {
        path: _ports(place.spec, state.setting)
        for path, place in hosted.items()
        if place.arrival
    }
    # What else sets a group apart.
    extras = {
        path: (
            _choice(hints, place),
            _image(cloud, place.spec),
            cloud.networking.needs(ports[path]),
        )
        for path, place in hosted.items()
        if place.arrival
    }
    kinds = {p: (each.arrival, extras.get(p)) for p, each in hosted.items()}
    grouping = Grouping(
        key,
        state.stack,
        specs,
        state.setting,
        groups,
        kinds,
        True,
        [*hints.rules(), *_kept_apart(state)],
        cloud,
    )
    planned = dict(grouping.deployment.groups)
    for name, path in {grouping.members[p].group: p for p in extras}.items():
        hosts, image, _ = extras[path]
        planned[name] = dataclasses.replace(
            planned[name], hosts=hosts, image=image, ports=ports[path]
        )
    draft, joined = Draft(cloud), dict(cloud.server_groups)
    for path, uuid in groups.items():
        if path != uuid:
            joined[uuid] = dataclasses.replace(joined[uuid], path=path)
    deployment = _with_obsolete(
        dataclasses.replace(grouping.deployment, groups=planned),
        _obsolete(cloud, key, hosted.values()),
        draft,
    )
    replaced = set()
    for path, place in hosted.items():
        member = grouping.members[path]
        group = deployment.groups[member.group]
        if server := _planner_server(cloud, place, member, group):
            draft.put(dataclasses.replace(server, project=key.project))
            if place.arrival is Action.CREATE:
                replaced.add(server.key)
            elif slot := place.slot:
                draft.allocate(slot.host, server.key, slot.resources)
                if nova := joined.get(slot.server_group or ""):
                    keys = nova.members | {server.key}
                    joined[nova.id] = dataclasses.replace(nova, members=keys)
    translation = dataclasses.replace(
        draft.build(),
        charged=cloud.charged,
        flavors={
            **cloud.flavors,
            _AS_IS.name: _AS_IS,
            UNKNOWN_FLAVOR.name: UNKNOWN_FLAVOR,
        },
        server_groups=joined,
        ledger=_ledger(cloud.ledger, state),
    )
    avoid = state.avoid.union(_exclusive_hosts(cloud, state))
    options = PlanOptions(
        recreate=frozenset(replaced), avoid=avoid, hands_off=True
    )
    paths = {str(member): path for path, member in grouping.members.items()}
    return Translation(
        translation, deployment, options, paths, grouping.origins
    )


def _image(cloud: Cloud, spec: StackServer) -> str | None:
    """An image counts if it is known, as is any flavor that its cells need."""
    if (image := cloud.image(spec.image)) is None:
        return None
    unknown = spec.flavor == UNKNOWN_FLAVOR.name
    if unknown and cloud.demand(UNKNOWN_FLAVOR, False, image).guest:
        return None
    return spec.image


def _ports(
    spec: StackServer, setting: StackSettings
) -> tuple[PortRequest, ...]:
    """A physical network's name, which may be a tenant's guess, is dropped."""
    if Privilege.USE_ADMIN_RESOURCES not in setting.withheld:
        return spec.port_requests
    return tuple(
        dataclasses.replace(each, physnet=None, new_network=False, unread=True)
        if each.physnet
        else each
        for each in spec.port_requests
    )


def _kept_apart(state: StackState) -> Iterator[Expanded]:
    for sides in state.apart:
        name = f"the order of {sides[0][0]} and {sides[1][0]}"
        yield Expanded(Rule(name, RuleType.APART, ()), sides, HINT + name)


def _choice(hints: Hints, place: ServerPosition) -> HostChoice | None:
    found, unknown = (
        hints.choice(place.spec),
        place.spec.flavor == UNKNOWN_FLAVOR.name,
    )
    if not (unknown or place.rebuilt):
        return found
    return dataclasses.replace(
        found or HostChoice(None), any_flavor=unknown, rebuilt=place.rebuilt
    )


def _hints(cloud: Cloud, hosted: Mapping[str, ServerPosition]) -> Hints:
    staying = {
        path: place.slot.host
        if place.slot
        else cloud.servers[place.server or ""].host or ""
        for path, place in hosted.items()
        if not place.arrival
    }
    arriving = (place.spec for place in hosted.values() if place.arrival)
    return Hints(cloud, arriving, staying)


def _obsolete(
    cloud: Cloud, key: DeploymentKey, places: Collection[ServerPosition]
) -> Iterator[tuple[Server, set[str]]]:
    """Yield the servers that Heat will delete, with their rules' names."""
    current = {p.server for p in places if p.arrival or not p.slot}
    for server in cloud.servers_of(key):
        if server.key not in current and server.member:
            rules = _rules_over(cloud, key, server.member.group)
            yield server, {rule.name for rule in rules}
    for place in places:
        if place.owner and place.slot and place.server in cloud.servers:
            yield cloud.servers[place.server or ""], set(place.spec.rules)


def _with_obsolete(
    deployment: Deployment,
    obsolete: Iterable[tuple[Server, set[str]]],
    draft: Draft,
) -> Deployment:
    """Keep obsolete servers in their exclusive rules until they are gone."""
    groups = dict(deployment.groups)
    rules = {rule.name: rule for rule in deployment.rules}
    for number, (server, names) in enumerate(obsolete):
        own = sorted(
            name
            for name in names & rules.keys()
            if rules[name].type is RuleType.EXCLUSIVE
        )
        group = " ".join([_OBSOLETE_GROUP, *own]).replace("/", ".")
        if own and group not in groups:
            groups[group] = Group(group, _AS_IS.name, 0)
            for name in own:
                members = (*rules[name].members, group)
                rules[name] = dataclasses.replace(rules[name], members=members)
        member = Member(deployment.name, group, number)
        server = dataclasses.replace(server, member=member, applied=None)
        draft.put(dataclasses.replace(server, project=deployment.project))
    return dataclasses.replace(
        deployment,
        groups={
            name: dataclasses.replace(group, update=_ALL_AT_ONCE)
            for name, group in groups.items()
        },
        rules=tuple(rules.values()),
    )


def _ledger(ledger: Ledger, state: StackState) -> Ledger:
    """Drop slots that are modelled as servers; keep other stacks' quota."""
    key = state.key
    ledger = ledger.without_hold(key).without_deployment(key)
    charged, expected = ledger.charged, (*ledger.expected, *state.expected)
    dropped: dict[DeploymentKey, list[Slot]] = {}
    for other in state.other_stacks:
        if other.owner in ledger.holds and other.owner and other.slot:
            dropped.setdefault(other.owner, []).append(other.slot)
    for owner, own in dropped.items():
        hold = ledger.holds[owner]
        rest = list(hold.slots)
        for slot in own:
            if slot in rest:
                rest.remove(slot)
        # All its guests stay in their one order.
        expected += (hold.slots,)
        slots = tuple(dataclasses.replace(s, guest=None) for s in rest)
        ledger = ledger.with_hold(dataclasses.replace(hold, slots=slots))
    return dataclasses.replace(ledger, charged=charged, expected=expected)


def _rules_over(cloud: Cloud, key: DeploymentKey, group: str) -> list[Rule]:
    recorded = cloud.ledger.deployments.get(key)
    rules = recorded.rules if recorded else ()
    return [rule for rule in rules if group in rule.members]


def _planner_server(
    cloud: Cloud, place: ServerPosition, member: Member, group: Group
) -> Server | None:
    """Return the existing or planned server, as the planner should see it."""
    if place.slot and not place.arrival:
        key = f"planned {member}"
        server = Server(key, key, _AS_IS, place.slot.host)
    elif place.server:
        server = cloud.servers[place.server]
    else:
        return None
    flavor = server.flavor if place.arrival else _AS_IS
    if place.arrival is Action.RESIZE:
        # Heat resizes whatever differs. nova_guards has judged that.
        flavor = dataclasses.replace(
            flavor, name="", disk_gb=0, ephemeral_gb=0
        )
    return dataclasses.replace(
        server, member=member, flavor=flavor, state="active", applied=group
    )


def _nova_groups(cloud: Cloud, state: StackState) -> dict[str, str]:
    """Map the servers' server group references to existing Nova ids."""
    own = {group.path for group in state.stack.server_groups}
    found = {}
    for ref in {place.spec.server_group for place in state.places}:
        uuid = state.nova_groups.get(ref or "") if ref in own else ref
        group = cloud.server_groups.get(uuid or "")
        if ref and group and group.project == state.key.project:
            found[ref] = group.id
    return found


def _exclusive_hosts(cloud: Cloud, state: StackState) -> Iterator[str]:
    """Yield the hosts that other stacks' own exclusive rules reserve."""
    for other in state.other_stacks:
        locations = [(other.slot.group, other.slot.host)] if other.slot else []
        server = cloud.servers.get(other.server or "")
        if server and server.member:
            locations += ((server.member.group, host) for host in server.hosts)
        for group, name in locations:
            if other.owner is None or name not in cloud.fleet:
                continue
            for rule in _rules_over(cloud, other.owner, group):
                if (
                    rule.type is RuleType.EXCLUSIVE
                    and not rule.soft
                    and rule.name not in state.setting.named
                ):
                    domain = cloud.fleet[name].domain(rule.level) or ""
                    hosts = cloud.fleet.domains(rule.level).get(domain, ())
                    yield from (host.name for host in hosts)
