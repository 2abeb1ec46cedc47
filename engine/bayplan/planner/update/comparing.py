"""How one server differs from its specification, and what mends that."""

import dataclasses
import json
from collections.abc import Iterator

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Group, RunState
from bayplan.model.flavor import Flavor
from bayplan.model.fleet import ZONE
from bayplan.model.ledger import Kept
from bayplan.model.plan import Difference, Way
from bayplan.model.server import Server

Need = tuple[Way, Difference]

# Nova's vm_states.
RUNNING = frozenset({"active", "resized", "building"})
BROKEN = frozenset({"error", "soft-delete"})
STOPPED = "stopped"


def needs(
    cloud: Cloud, server: Server, was: Group, spec: Group, flavor: Flavor
) -> Iterator[Need]:
    yield from _of_flavor(server, flavor)
    yield from of_contents(was, spec)
    yield from _of_zone(cloud, server, spec)
    yield from _of_state(server, spec)


def _of_flavor(server: Server, flavor: Flavor) -> Iterator[Need]:
    own = server.flavor
    if own.name == flavor.name and own.size == flavor.size:
        return
    yield Way.RESIZE, Difference("flavor", own.name, flavor.name)
    root = 0 if server.boot_from_volume else own.disk_gb
    if flavor.disk_gb < root or flavor.ephemeral_gb < own.ephemeral_gb:
        # Nova cannot make a disk smaller.
        sizes = (f"{f.disk_gb + f.ephemeral_gb} GB" for f in (own, flavor))
        yield Way.REPLACE, Difference("disk", *sizes)


def of_contents(was: Group, spec: Group) -> Iterator[Need]:
    # Not every Nova can rebuild a root volume.
    rebuild = Way.REPLACE if spec.boot_from_volume else Way.REBUILD
    for way, name, before, after in (
        (rebuild, "image", was.image, spec.image),
        (
            Way.REPLACE,
            "user_data",
            was.user_data_sha256,
            spec.user_data_sha256,
        ),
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


def _of_zone(cloud: Cloud, server: Server, spec: Group) -> Iterator[Need]:
    if (
        not spec.zones
        or not server.hosts
        or server.hosts[0] not in cloud.fleet
    ):
        return
    zone = cloud.fleet[server.hosts[0]].domain(ZONE)
    if zone not in spec.zones:
        bound = server.pinned_zone not in (None, *spec.zones)
        way = Way.REPLACE if bound else Way.MIGRATE
        yield way, Difference("zone", zone, list(spec.zones))


def _of_state(server: Server, spec: Group) -> Iterator[Need]:
    difference = Difference("state", told(server), spec.state.value)
    if server.state in BROKEN:
        # A hard reboot often clears an error, and costs no data.
        gently = spec.protected and server.host and server.state == "error"
        yield Way.RESTART if gently else Way.REPLACE, difference
    elif server.state == "resized" or told(server) != spec.state:
        yield Way.IN_PLACE, difference


def told(server: Server) -> str:
    """Name a server's state as a manifest would, where it can."""
    running = server.state in ("active", "building")
    return RunState.STARTED.value if running else server.state


def reusable(kept: Kept, spec: Group) -> tuple[Kept, Kept | None]:
    """Divide what was kept into what still suits, and what does not."""
    changed = {each.name for _, each in of_contents(kept.spec, spec)}
    stale = Kept(kept.spec)
    if kept.ports and "networks" in changed:
        stale = dataclasses.replace(stale, ports=kept.ports)
        kept = dataclasses.replace(kept, ports=())
    if kept.root_volume and changed & {"image", "disk"}:
        stale = dataclasses.replace(stale, root_volume=kept.root_volume)
        kept = dataclasses.replace(kept, root_volume=None)
    return kept, stale if stale.ports or stale.root_volume else None
