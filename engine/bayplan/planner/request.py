"""Resolves a deployment's flavors, images and server groups in a cloud."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from bayplan.model import guards, member_ports
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment, Group, Member
from bayplan.model.errors import InvalidInput, suggestion
from bayplan.model.flavor import Demand, Flavor
from bayplan.model.fleet import ZONE
from bayplan.model.image import Image
from bayplan.model.server import Server, ServerGroup


@dataclass(frozen=True, slots=True)
class Wanted:
    """A resolved group, with its existing servers and missing members."""

    group: Group
    flavor: Flavor
    server_group: ServerGroup | None
    existing: tuple[Server, ...]
    missing: tuple[Member, ...]
    # Of each new server.
    demand: Demand
    image: Image | None = None
    # Whether those that need hosts differ in image, and are judged singly.
    mixed: bool = False


@dataclass(frozen=True, slots=True)
class Request:
    # Without the deployment's own hold, which a new plan would replace.
    cloud: Cloud
    deployment: Deployment
    # In name order, so that the manifest's order changes no placement.
    groups: Mapping[str, Wanted]
    # If this is only the part of an update that adds servers: all of it.
    whole: "Request | None" = None


def resolve(cloud: Cloud, deployment: Deployment) -> Request:
    """Look names up. Raises InvalidInput if the project cannot use one."""
    existing: dict[str, dict[int, Server]] = {}
    for server in cloud.servers_of(deployment.key):
        if member := server.member:
            existing.setdefault(member.group, {})[member.number] = server
    groups = {}
    for name in () if deployment.absent else sorted(deployment.groups):
        group, have = deployment.groups[name], existing.get(name, {})
        flavor = _flavor(cloud, deployment.project, group)
        if group.count > len(have):
            # Only new servers need the image to exist and the flavor enabled.
            check_flavor(group, flavor)
            check_image(cloud, group)
        numbers = [n for n in range(group.count) if n not in have]
        image, demand = cloud.scheduled_as(group, flavor, None)
        groups[name] = Wanted(
            group,
            flavor,
            _server_group(cloud, deployment.project, group),
            tuple(have[number] for number in sorted(have)),
            tuple(
                Member(deployment.name, name, number)
                for number in numbers[: max(0, group.count - len(have))]
            ),
            demand,
            image,
        )
    ledger = cloud.ledger.without_hold(deployment.key)
    if ledger is not cloud.ledger:
        cloud = dataclasses.replace(cloud, ledger=ledger)
    return Request(cloud, deployment, groups)


def misspellings(request: Request) -> Iterator[str]:
    """Yield warnings about zones and levels that no host has.

    They are not errors: one manifest may serve several clouds.
    """
    fleet = request.cloud.fleet
    zones = fleet.domains(ZONE)
    named = {z for w in request.groups.values() for z in w.group.zones}
    for zone in sorted(named - zones.keys())[:10]:
        yield f"No host is in zone {zone!r}{suggestion(zone, zones) or '.'}"
    levels = {rule.level for rule in request.deployment.rules}
    for level in sorted(levels - fleet.levels)[:10]:
        hint = suggestion(level, fleet.levels)
        yield f"No host has a {level!r} label{hint or '.'}"


def _flavor(cloud: Cloud, project: str, group: Group) -> Flavor:
    flavor = cloud.flavor(group.flavor)
    where = f"groups.{group.name}.flavor"
    if flavor is None or not flavor.open_to(project):
        # Do not reveal that another project's private flavor exists.
        known = (f.name for f in cloud.flavors.values() if f.open_to(project))
        hint = suggestion(group.flavor, known)
        raise InvalidInput(f"{where}: no flavor {group.flavor!r}{hint}")
    return flavor


def check_flavor(group: Group, flavor: Flavor) -> None:
    if flavor.disabled:
        raise InvalidInput(
            f"groups.{group.name}.flavor: flavor {flavor.name!r} is disabled"
        )


def check_image(cloud: Cloud, group: Group) -> None:
    image, known = group.image, cloud.images
    if image is not None and known is not None and image not in known:
        raise InvalidInput(
            f"groups.{group.name}.image: no image {image!r}"
            + suggestion(image, known)
        )
    flavor, from_volume = cloud.flavor(group.flavor), group.boot_from_volume
    if why := flavor and guards.of_build(
        flavor, cloud.image(image), from_volume
    ):
        raise InvalidInput(f"groups.{group.name}: {why}")
    if conflict := flavor and cloud.conflict(flavor, cloud.image(image)):
        raise InvalidInput(f"groups.{group.name}: {conflict}")


def check_ports(cloud: Cloud, group: Group) -> None:
    if any(map(cloud.networking.refuses, member_ports.requests(group))):
        remedy = "use addresses: reserved"
        if group.ports is not None:
            remedy = "give the server an OS::Neutron::Port"
        raise InvalidInput(
            f"groups.{group.name}.networks: Nova makes no port on a network "
            f"whose QoS policy guarantees a minimum; {remedy}"
        )


def _server_group(
    cloud: Cloud, project: str, group: Group
) -> ServerGroup | None:
    name = group.server_group
    if name is None:
        return None
    found = cloud.server_groups_called(name, project)
    where = f"groups.{group.name}.server_group"
    if len(found) > 1:
        raise InvalidInput(
            f"{where}: {len(found)} server groups are called {name!r}; "
            "give its UUID"
        )
    if not found:
        groups = cloud.server_groups.values()
        hint = suggestion(
            name, (g.name for g in groups if g.project == project)
        )
        raise InvalidInput(f"{where}: no server group {name!r}{hint}")
    return found[0]
