"""The servers of a stack that have or need a host, and what each asks for."""

import dataclasses
from collections.abc import Iterator

from bayplan.model.cloud import Cloud
from bayplan.model.errors import InvalidInput, suggestion
from bayplan.model.flavor import Flavor
from bayplan.model.fleet import ZONE
from bayplan.model.stack import StackServer
from bayplan.model.step import Action
from bayplan.planner.stacks.stack_state import ServerPosition, StackState

# For a new server whose flavor is not known: it counts for rules and quota.
UNKNOWN_FLAVOR = Flavor("an unknown flavor", 0, 0)
_ZONE_PROPERTIES = frozenset(["availability_zone", "AvailabilityZone"])


def positions(
    cloud: Cloud, state: StackState
) -> Iterator[tuple[str, ServerPosition]]:
    """Yield the servers that have a host, or are to get one."""
    project = state.key.project
    for place in state.places:
        spec = place.spec
        where = printable(spec)
        for name in spec.rules:
            if name not in state.setting.named and place.arrival:
                hint = suggestion(name, state.setting.named)
                raise InvalidInput(f"{where}: no rule {name!r}{hint}")
        exists = _exists(cloud, place)
        if place.arrival is Action.CREATE or (place.arrival and spec.flavor):
            flavor = (
                cloud.flavor(spec.flavor) if spec.flavor else UNKNOWN_FLAVOR
            )
            if flavor is None or not flavor.open_to(project):
                known = (
                    f.name
                    for f in cloud.flavors.values()
                    if f.open_to(project)
                )
                hint = suggestion(spec.flavor or "", known)
                raise InvalidInput(f"{where}: no flavor {spec.flavor!r}{hint}")
            if flavor.disabled:
                raise InvalidInput(
                    f"{where}: flavor {flavor.name!r} is disabled"
                )
            spec = dataclasses.replace(spec, flavor=flavor.name)
            if not is_built(cloud, place):
                # A host in its zone binds only its first build.
                spec = dataclasses.replace(spec, host=None, node=None)
            spec = dataclasses.replace(spec, zone=_zone(cloud, place))
            if exists:
                yield spec.path, place._replace(spec=spec)
            else:
                yield spec.path, ServerPosition(spec, None, Action.CREATE)
        elif exists or place.slot:
            yield spec.path, place._replace(arrival=None)
    for number, other in enumerate(state.other_stacks):
        if other.slot or _exists(cloud, other):
            # No real resource path starts with a slash.
            spec = StackServer(
                f"/{number}", "others", "", None, rules=other.spec.rules
            )
            yield spec.path, other._replace(spec=spec, arrival=None)


def _zone(cloud: Cloud, place: ServerPosition) -> str | None:
    """Return the zone that Nova will ask for."""
    spec, policy = place.spec, cloud.policy
    if spec.host:
        # Nova drops a zone that the named host is not in.
        inside = cloud.fleet.domains(ZONE).get(spec.zone or "", ())
        if is_built(cloud, place):
            named = any(spec.host == (h.service or h.name) for h in inside)
        else:
            # The name, which may be a tenant's guess, is not looked up.
            now = cloud.servers[place.server or ""].host
            named = any(host.name == now for host in inside)
        return spec.zone if named else None
    unknown = not _ZONE_PROPERTIES.isdisjoint(spec.references)
    if spec.zone or unknown or place.arrival is not Action.CREATE:
        return spec.zone
    volumes = () if policy.cross_az_attach else spec.volume_zones
    return policy.default_schedule_zone or next(iter(volumes), None)


def is_built(cloud: Cloud, place: ServerPosition) -> bool:
    """Say whether a host is to be found for it as for a new server."""
    if place.arrival is Action.RESIZE:
        return not _exists(cloud, place)
    return place.arrival is Action.CREATE


def _exists(cloud: Cloud, place: ServerPosition) -> bool:
    server = cloud.servers.get(place.server or "")
    return server is not None and server.host in cloud.fleet


def printable(spec: StackServer) -> str:
    """Return its path, as an error may show it."""
    return spec.path if spec.path.isprintable() else repr(spec.path)
