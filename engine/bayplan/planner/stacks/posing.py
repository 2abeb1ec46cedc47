"""A stack's operation, put as a request that the planner understands.

Heat does everything at once, builds a replacement before it deletes the
original, and migrates nobody. So the request is `hands_off`, and every server
that Heat will leave alone is made to look just as its group wants it.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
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
from bayplan.model.intent import Intent
from bayplan.model.ledger import Slot
from bayplan.model.rule import RuleType
from bayplan.model.server import Server
from bayplan.model.stack import Stack, StackServer
from bayplan.model.step import Action
from bayplan.planner.stacks.grouping import Grouping, Setting

_AT_ONCE = UpdatePolicy(Strategy.SURGE, 0, MAX_SERVERS, MAX_SERVERS)
# Of the servers that stay: what they take is in their allocations.
_STAYING = Flavor("as it is", 0, 0)
_LEAVING = "/leaving"


class Place(NamedTuple):
    """One server: where it is or is going, and whether it needs a host."""

    spec: StackServer
    # The UUID of the server that is there now.
    server: str | None = None
    # CREATE or RESIZE, if a host is to be found.
    arrival: Action | None = None
    # The room that it has been given already, and has yet to take.
    slot: Slot | None = None


class Situation(NamedTuple):
    key: DeploymentKey
    stack: Stack
    places: Sequence[Place]
    setting: Setting = Setting()
    # Nova's ids of the stack's server groups, by path.
    nova_groups: Mapping[str, str] = {}
    # Other stacks' servers that are under the same named rules.
    guests: Sequence[Place] = ()
    # Hosts that it may not be given.
    avoid: frozenset[str] = frozenset()


class Posed(NamedTuple):
    cloud: Cloud
    deployment: Deployment
    intent: Intent
    # By the id of each member.
    paths: Mapping[str, str]


def pose(cloud: Cloud, situation: Situation) -> Posed:
    """Raises InvalidInput for a flavor or rule that the project lacks."""
    key, hosted = situation.key, dict(_hosted(cloud, situation))
    specs = [
        place.spec
        if place.arrival
        else dataclasses.replace(
            place.spec, flavor=_STAYING.name, zone=None, boot_from_volume=False
        )
        for place in hosted.values()
    ]
    groups = _nova_groups(cloud, situation)
    kinds = {path: place.arrival for path, place in hosted.items()}
    grouping = Grouping(
        key, situation.stack, specs, situation.setting, groups, kinds
    )
    deployment = dataclasses.replace(
        grouping.deployment,
        groups={
            name: dataclasses.replace(group, update=_AT_ONCE)
            for name, group in grouping.deployment.groups.items()
        },
    )
    draft, joined = Draft(cloud), dict(cloud.server_groups)
    for number, old in enumerate(cloud.servers_of(key)):
        member = Member(key.name, _LEAVING, number)
        draft.put(dataclasses.replace(old, member=member, applied=None))
    replaced = set()
    for path, place in hosted.items():
        member = grouping.members[path]
        group = deployment.groups[member.group]
        if server := _standing(cloud, place, member, group):
            draft.put(dataclasses.replace(server, project=key.project))
            if place.arrival is Action.CREATE:
                replaced.add(server.key)
            elif place.slot and not path.startswith("/"):
                draft.allocate(
                    place.slot.host, server.key, place.slot.resources
                )
                if nova := joined.get(place.slot.server_group or ""):
                    members = nova.members | {server.key}
                    joined[nova.id] = dataclasses.replace(
                        nova, members=members
                    )
    posed = dataclasses.replace(
        draft.build(),
        charged=cloud.charged,
        flavors={**cloud.flavors, _STAYING.name: _STAYING},
        server_groups=joined,
        ledger=cloud.ledger.without_hold(key).without_deployment(key),
        images=None,
    )
    avoid = situation.avoid.union(_private_domains(cloud, situation))
    intent = Intent(recreate=frozenset(replaced), avoid=avoid, hands_off=True)
    paths = {str(member): path for path, member in grouping.members.items()}
    return Posed(posed, deployment, intent, paths)


def _hosted(cloud: Cloud, situation: Situation) -> Iterator[tuple[str, Place]]:
    """Yield the servers that have a host, or are to get one."""
    project = situation.key.project
    for place in situation.places:
        spec = place.spec
        for name in spec.rules:
            if name not in situation.setting.named and place.arrival:
                hint = suggestion(name, situation.setting.named)
                raise InvalidInput(f"{spec.path}: no rule {name!r}{hint}")
        there = _is_there(cloud, place)
        if place.arrival and spec.flavor:
            flavor = cloud.flavor(spec.flavor)
            if flavor is None or not flavor.open_to(project):
                raise InvalidInput(f"{spec.path}: no flavor {spec.flavor!r}")
            spec = dataclasses.replace(spec, flavor=flavor.name)
            if there:
                yield spec.path, place._replace(spec=spec)
            else:
                yield spec.path, Place(spec, None, Action.CREATE)
        elif there or place.slot:
            yield spec.path, place._replace(arrival=None)
    for number, guest in enumerate(situation.guests):
        if guest.slot or _is_there(cloud, guest):
            # No path of a stack starts so.
            spec = StackServer(
                f"/{number}", "others", "", None, rules=guest.spec.rules
            )
            yield spec.path, guest._replace(spec=spec, arrival=None)


def _is_there(cloud: Cloud, place: Place) -> bool:
    server = cloud.servers.get(place.server or "")
    return server is not None and server.host in cloud.fleet


def _standing(
    cloud: Cloud, place: Place, member: Member, group: Group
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


def _nova_groups(cloud: Cloud, situation: Situation) -> dict[str, str]:
    """Return the server groups that exist, by what the servers call them."""
    own = {group.path for group in situation.stack.server_groups}
    found = {}
    for word in {place.spec.server_group for place in situation.places}:
        uuid = situation.nova_groups.get(word or "") if word in own else word
        group = cloud.server_groups.get(uuid or "")
        if word and group and group.project == situation.key.project:
            found[word] = group.id
    return found


def _private_domains(cloud: Cloud, situation: Situation) -> Iterator[str]:
    """A guest counts as ours, yet its own exclusive rules still bind."""
    for guest in situation.guests:
        server = cloud.servers.get(guest.server or "")
        if not (
            server and server.member and server.deployment and server.host
        ):
            continue
        theirs = cloud.ledger.deployments.get(server.deployment)
        for rule in (
            theirs.rules if theirs and server.host in cloud.fleet else ()
        ):
            if (
                rule.type is RuleType.EXCLUSIVE
                and not rule.soft
                and rule.name not in situation.setting.named
                and server.member.group in rule.members
            ):
                domain = cloud.fleet[server.host].domain(rule.level)
                hosts = cloud.fleet.domains(rule.level).get(domain or "", ())
                yield from (host.name for host in hosts)
