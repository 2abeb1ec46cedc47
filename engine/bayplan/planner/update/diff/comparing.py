"""Compares a server with its specification, and says how to change it.

A name and a UUID of the same resource count as equal.
"""

import dataclasses
import json
from collections.abc import Iterator
from typing import Any

from bayplan.model import guards
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Group, RunState
from bayplan.model.flavor import Flavor
from bayplan.model.fleet import ZONE
from bayplan.model.guards import Operation, Reason
from bayplan.model.ledger import Kept
from bayplan.model.plan import Difference, Way
from bayplan.model.project_resources import ServerDetails
from bayplan.model.server import Server

Change = tuple[Way, Difference]

# Nova's vm_states.
RUNNING = frozenset({"active", "resized", "building"})
BROKEN = frozenset({"error", "soft-delete"})
# No step but a delete can be trusted on a server in one of these.
DELETE_ONLY = ("shelved", "shelved_offloaded", "rescued", "soft-delete")


def same_flavor(one: Flavor, other: Flavor) -> bool:
    return one.name == other.name and one.size == other.size


def why_not_resized(
    cloud: Cloud, server: Server, flavor: Flavor
) -> Reason | None:
    return guards.of_server(
        cloud, Operation.RESIZE, server, flavor=flavor, any_state=True
    )


def refused(why: object) -> Difference:
    """Tell a reader why Nova rules out a lesser change."""
    return Difference("nova", None, str(why))


def of_flavor(
    cloud: Cloud, server: Server, flavor: Flavor
) -> Iterator[Change]:
    own = server.flavor
    if same_flavor(own, flavor):
        return
    yield Way.RESIZE, Difference("flavor", own.name, flavor.name)
    why = why_not_resized(cloud, server, flavor)
    if why and why.code == "disk-shrinks":
        sizes = (f"{f.disk_gb + f.ephemeral_gb} GB" for f in (own, flavor))
        yield Way.REPLACE, Difference("disk", *sizes)
    elif why:
        yield Way.REPLACE, refused(why)


def of_contents(was: Group, spec: Group) -> Iterator[Change]:
    # Not every Nova can rebuild a root volume.
    rebuild = Way.REPLACE if spec.boot_from_volume else Way.REBUILD
    user_data = was.user_data_sha256, spec.user_data_sha256
    for way, name, before, after in (
        (rebuild, "image", was.image, spec.image),
        (Way.REPLACE, "user_data", *user_data),
        (Way.REPLACE, "key", was.key_name, spec.key_name),
        (Way.REPLACE, "disk", _root(was), _root(spec)),
        (Way.REPLACE, "server_group", was.server_group, spec.server_group),
    ):
        if before != after:
            yield way, Difference(name, before, after)
    if was.metadata != spec.metadata:
        pair = dict(was.metadata), dict(spec.metadata)
        yield Way.IN_PLACE, Difference("metadata", *pair)
    if was.tags != spec.tags:
        yield Way.IN_PLACE, Difference("tags", list(was.tags), list(spec.tags))
    if sorted(_networks(was)) != sorted(_networks(spec)):
        lists = _networks(was), _networks(spec)
        yield Way.IN_PLACE, Difference("networks", *lists)
    if was.security_groups != spec.security_groups:
        lists = list(was.security_groups), list(spec.security_groups)
        yield Way.IN_PLACE, Difference("security_groups", *lists)
    if was.balancer != spec.balancer:
        way = Way.IN_PLACE if was.balancer and spec.balancer else Way.REPLACE
        yield way, Difference("balancer", _balancer(was), _balancer(spec))


def _networks(spec: Group) -> list[str]:
    dynamic = spec.dynamic_networks
    return [w if w in dynamic else f"{w} (reserved)" for w in spec.networks]


def _balancer(spec: Group) -> object:
    """Return its settings as plain JSON values."""
    settings = spec.balancer and dataclasses.asdict(spec.balancer)
    return json.loads(json.dumps(settings))


def _root(spec: Group) -> str:
    if not spec.boot_from_volume:
        return "local"
    return f"volume of {spec.volume_gb} GB" if spec.volume_gb else "volume"


def of_zone(cloud: Cloud, server: Server, spec: Group) -> Iterator[Change]:
    if not (spec.zones and server.hosts and server.hosts[0] in cloud.fleet):
        return
    zone = cloud.fleet[server.hosts[0]].domain(ZONE)
    if zone not in spec.zones:
        pinned = server.pinned_zone not in (None, *spec.zones)
        stuck = pinned or not guards.migration_of(cloud, server)
        way = Way.REPLACE if stuck else Way.MIGRATE
        yield way, Difference("zone", zone, list(spec.zones))


def of_state(server: Server, spec: Group) -> Iterator[Change]:
    if state_name(server) != spec.state:
        difference = Difference("state", state_name(server), spec.state.value)
        yield way_to_change_state(server), difference


def way_to_change_state(server: Server) -> Way:
    """Return the kind of change that takes a server out of its state."""
    if server.state in DELETE_ONLY or not server.hosts:
        return Way.REPLACE
    # A hard reboot often clears an error, and costs no data.
    return Way.RESTART if server.state == "error" else Way.IN_PLACE


def state_name(server: Server) -> str:
    """Name a server's state as a manifest would, where it can."""
    running = server.state in ("active", "building")
    return RunState.STARTED.value if running else server.state


def reusable(kept: Kept, spec: Group) -> tuple[Kept, Kept | None]:
    """Split a detached server's resources into reusable and stale ones."""
    changed = {each.name for _, each in of_contents(kept.spec, spec)}
    stale = Kept(kept.spec, deletes_root=kept.deletes_root)
    if kept.ports and "networks" in changed:
        stale = dataclasses.replace(stale, ports=kept.ports)
        kept = dataclasses.replace(kept, ports=())
    if kept.root_volume and changed & {"image", "disk"}:
        stale = dataclasses.replace(stale, root_volume=kept.root_volume)
        kept = dataclasses.replace(kept, root_volume=None)
    return kept, stale if stale.ports or stale.root_volume else None


def normalized(
    cloud: Cloud, was: Group, spec: Group, details: ServerDetails | None
) -> Group:
    """Return `was`, with the values of `spec` where they are equivalent."""
    fields: dict[str, Any] = {}
    if was.networks != spec.networks:
        new = {network_id(cloud, name): name for name in spec.networks}
        renamed = {w: new.get(network_id(cloud, w), w) for w in was.networks}
        fields["networks"] = tuple(renamed[name] for name in was.networks)
        fields["reserving"] = tuple(
            dataclasses.replace(each, network=renamed[each.network])
            for each in was.reserving
        )
    if was.image != spec.image and details and has_image(details, spec):
        fields["image"] = spec.image
    if was.server_group != spec.server_group:
        both = {was.server_group, spec.server_group}
        groups = cloud.server_groups.values()
        if any(both == {each.id, each.name} for each in groups):
            fields["server_group"] = spec.server_group
    if was.volume_gb != spec.volume_gb and (
        _root_gb(cloud, was) == _root_gb(cloud, spec)
    ):
        fields["volume_gb"] = spec.volume_gb
    return dataclasses.replace(was, **fields) if fields else was


def network_id(cloud: Cloud, name: str) -> str:
    """Return a network's id, or `name` itself if it is unknown."""
    known = cloud.project_resources.networks or ()
    return next((each.id for each in known if each.name == name), name)


def has_image(details: ServerDetails, spec: Group) -> bool:
    names = details.image, details.image_name
    return bool(spec.image) and spec.image in names


def _root_gb(cloud: Cloud, group: Group) -> int | None:
    flavor = cloud.flavor(group.flavor)
    return group.volume_gb or (flavor.disk_gb if flavor else None)
