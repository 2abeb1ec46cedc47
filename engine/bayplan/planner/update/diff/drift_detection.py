"""Detects drift: changes to a server that no manifest asked for."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterator

from bayplan.model.attachments import DEFAULT_GROUPS, primary_ports
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import (
    MEMBER_KEY,
    Deployment,
    Group,
    Member,
    RunState,
)
from bayplan.model.plan import Drift, Way
from bayplan.model.project_resources import (
    NOTHING,
    AttachedPort,
    ServerDetails,
)
from bayplan.model.server import Server
from bayplan.planner.update.diff import comparing
from bayplan.planner.update.diff.comparing import network_id

# The property's name, its expected and actual values, and how to repair it.
_Finding = tuple[str, object, object, Way]


def of_deployment(cloud: Cloud, manifest: Deployment) -> Iterator[Drift]:
    """Yield a deployment's drift, with what an apply would do about it."""
    existing: dict[str, set[int]] = {name: set() for name in manifest.groups}
    servers = cloud.servers_of(manifest.key)
    for server in sorted(servers, key=lambda each: each.member or ()):
        assert server.member
        _, name, number = server.member
        if group := manifest.groups.get(name):
            existing[name].add(number)
            spec = group.specification(group.state_of(number))
            yield from of(cloud, server, spec)
    records = cloud.ledger.member_records(manifest.key)
    for name, group in manifest.groups.items():
        detached = {m.number for m in records.detached if m.group == name}
        taken = existing[name] | detached
        with_resources = sorted(
            m.number for m in records.member_resources if m.group == name
        )
        named = (each.number for each in group.servers)
        numbers = itertools.chain(named, with_resources, range(group.count))
        free = [n for n in dict.fromkeys(numbers) if n not in taken]
        for number in free[: max(0, group.count - len(taken))]:
            if (state := group.state_of(number)) is not RunState.DETACHED:
                yield missing(Member(manifest.name, name, number), state)


def missing(member: Member, state: RunState) -> Drift:
    return Drift(member, None, "state", state.value, "missing", Way.CREATE)


def of(cloud: Cloud, server: Server, spec: Group) -> Iterator[Drift]:
    """Yield a server's drift, except where it already matches `spec`."""
    member, key = server.member, server.deployment
    applied = cloud.applied(server)
    if not (member and key and applied) or spec.state is RunState.DETACHED:
        return
    recorded = cloud.ledger.deployments.get(key)
    # An unfinished plan records flavor and state as it found them.
    last = (recorded and recorded.groups.get(member.group)) or applied
    findings = [
        *_of_flavor(cloud, server, last, spec),
        *_of_zone(cloud, server, last, spec),
        *_of_state(server, last.state_of(member.number), spec.state),
    ]
    if is_being_resized_by_hand(cloud, server, spec):
        findings = [(*finding[:3], Way.NOTHING) for finding in findings]
    if details := cloud.details(server):
        records = cloud.ledger.member_records(key)
        own = records.member_resources.get(member, NOTHING).volume
        applied = comparing.normalized(cloud, applied, spec, details)
        findings += (
            *_of_image(details, server.key in cloud.rebuilt, applied, spec),
            *_of_metadata(details, member, applied, spec),
            *_of_tags(details, applied, spec),
            *_of_ports(cloud, details, applied, spec),
            *_of_volumes(details, own.id if own else None, spec),
        )
    for finding in findings:
        yield Drift(member, server.key, *finding)


def is_being_resized_by_hand(
    cloud: Cloud, server: Server, spec: Group
) -> bool:
    """Detect a user's unconfirmed resize, which is theirs to confirm.

    A snapshot does not say whose it is, so there its flavor decides.
    """
    if server.state != "resized":
        return False
    if server.key in cloud.resized_by_hand:
        return True
    key = server.deployment
    recorded = cloud.ledger.deployments.get(key) if key else None
    last = recorded.groups.get(spec.name) if recorded else None
    asked = (g.flavor for g in (spec, last, cloud.applied(server)) if g)
    return not any(
        flavor and comparing.same_flavor(server.flavor, flavor)
        for flavor in map(cloud.flavor, asked)
    )


def lacks_a_network(cloud: Cloud, server: Server, spec: Group) -> bool:
    """Check dynamic networks only; ResourcePlanner restores reserved ports."""
    details = cloud.details(server)
    wanted = Counter(network_id(cloud, w) for w in spec.dynamic_networks)
    return details is not None and bool(
        wanted - Counter(port.network for port in details.ports)
    )


def networks_of(cloud: Cloud, server: Server, spec: Group) -> list[str]:
    return _networks(cloud, cloud.details(server) or ServerDetails(), spec)


def _networks(cloud: Cloud, details: ServerDetails, spec: Group) -> list[str]:
    """Return each port's network, named as in the manifest."""
    words = {network_id(cloud, word): word for word in spec.networks}
    return [words.get(port.network, port.network) for port in details.ports]


def _of_flavor(
    cloud: Cloud, server: Server, last: Group, spec: Group
) -> Iterator[_Finding]:
    own = server.flavor
    had, wanted = cloud.flavor(last.flavor), cloud.flavor(spec.flavor)
    if not wanted or comparing.same_flavor(own, wanted):
        return
    if comparing.same_flavor(own, had) if had else own.name == last.flavor:
        return
    asked = had is not wanted
    way = Way.RESIZE
    if comparing.why_not_resized(cloud, server, wanted):
        undrifted = dataclasses.replace(server, flavor=had or own)
        anyway = had and comparing.why_not_resized(cloud, undrifted, wanted)
        asked &= bool(anyway) or spec.update.replace
        way = Way.REPLACE
    elif spec.balancer or (asked and spec.update.replace):
        way = Way.REPLACE
    # A replacement that the manifest asks for is not reported as drift.
    if not (asked and way is Way.REPLACE):
        yield "flavor", had.name if had else last.flavor, own.name, way


def _of_zone(
    cloud: Cloud, server: Server, last: Group, spec: Group
) -> Iterator[_Finding]:
    for way, difference in comparing.of_zone(cloud, server, spec):
        if last.zones and difference.before not in last.zones:
            yield "zone", list(last.zones), difference.before, way


def _of_state(
    server: Server, last: RunState, wanted: RunState
) -> Iterator[_Finding]:
    if (state := comparing.state_name(server)) not in (last, wanted):
        yield "state", last.value, state, comparing.way_to_change_state(server)


def _of_image(
    details: ServerDetails, rebuilt: bool, applied: Group, spec: Group
) -> Iterator[_Finding]:
    if rebuilt and applied.image and not comparing.has_image(details, spec):
        found = details.image_name or details.image
        yield "image", applied.image, found, Way.REBUILD


def _of_metadata(
    details: ServerDetails, member: Member, applied: Group, spec: Group
) -> Iterator[_Finding]:
    """Compare only the member key and the keys that the manifest names."""
    actual, wanted = details.metadata, dict(spec.metadata)
    expected = {
        key: value
        for key, value in applied.metadata
        if key in wanted and actual.get(key) not in (value, wanted[key])
    }
    if actual.get(MEMBER_KEY) != str(member):
        expected[MEMBER_KEY] = str(member)
    if expected:
        found = {key: actual[key] for key in expected if key in actual}
        yield "metadata", expected, found, Way.IN_PLACE


def _of_tags(
    details: ServerDetails, applied: Group, spec: Group
) -> Iterator[_Finding]:
    if set(applied.tags).intersection(spec.tags).difference(details.tags):
        found = [tag for tag in applied.tags if tag in details.tags]
        yield "tags", list(applied.tags), found, Way.IN_PLACE


def _of_ports(
    cloud: Cloud, details: ServerDetails, applied: Group, spec: Group
) -> Iterator[_Finding]:
    own = [port for port in details.ports if port.reserved]
    own += primary_ports(details, applied)
    left = Counter(network_id(cloud, word) for word in applied.networks)
    left -= Counter(port.network for port in own)
    wanted = {network_id(cloud, word) for word in spec.networks}
    lacking = not wanted.isdisjoint(left)
    # With no network named, Nova has given it one port at most.
    if lacking or len(details.ports) > max(len(own), not applied.networks):
        found = _networks(cloud, details, applied)
        way = Way.IN_PLACE if lacking else Way.NOTHING
        yield "networks", list(applied.networks), found, way
    if not applied.security_groups:
        # A port that the user created keeps the user's security groups.
        own = [port for port in own if port.reserved or not port.preexisting]
    checked = [port for port in own if port.port_security or port.exposed]
    yield from _of_security_groups(checked, applied, spec)


def _of_security_groups(
    ports: list[AttachedPort], applied: Group, spec: Group
) -> Iterator[_Finding]:
    """Never restore the `default` group, since that could open traffic."""
    expected = applied.security_groups or DEFAULT_GROUPS
    named = set(spec.security_groups)
    found: dict[Way, list[str]] = {}
    for port in ports:
        ids, names = port.security_groups, port.security_group_names
        if port.exposed:
            found[Way.NOTHING] = ["(port security is off)"]
        elif named.intersection(expected).difference(ids, names):
            found[Way.IN_PLACE] = sorted(names)
        elif not (ids or applied.security_groups) or any(
            named.union(expected).isdisjoint(words)
            for words in zip(ids, names, strict=True)
        ):
            found[Way.NOTHING] = sorted(names)
    if found:
        way = Way.IN_PLACE if Way.IN_PLACE in found else Way.NOTHING
        yield "security_groups", list(expected), found[way], way


def _of_volumes(
    details: ServerDetails, own: str | None, spec: Group
) -> Iterator[_Finding]:
    expected = [own] if own else []
    found = [volume.id for volume in details.volumes if not volume.root]
    if found != expected:
        lacking = spec.disk and own and own not in found
        way = Way.IN_PLACE if lacking else Way.NOTHING
        yield "volumes", expected, found, way
