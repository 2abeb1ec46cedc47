"""Reading what servers have now: image, metadata, tags, ports and volumes."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from bayplan.model.addresses import Address
from bayplan.model.deployment import MEMBER_KEY
from bayplan.model.project_resources import (
    AttachedPort,
    AttachedVolume,
    ServerDetails,
)
from bayplan.openstack.api import PAGE_SIZE, Json, Missing, segment
from bayplan.openstack.driver.clients import DISKS_MICROVERSION, ProjectClients
from bayplan.openstack.driver.reading import provenance, resource_listing
from bayplan.openstack.driver.reading.resource_listing import ORPHAN_KEY
from bayplan.openstack.server_images import VOLUMES, root_id

_SECURE = "port_security_enabled"
# This many ids fit in the URL of one request.
_BATCH = 100
# Cinder will not detach a volume in these statuses.
_STUCK = ("error", "maintenance", "retyping", "awaiting-transfer")


def read(
    clients: ProjectClients, keys: Collection[str]
) -> dict[str, ServerDetails]:
    """Read these servers, except those that are gone or in a down cell."""
    with clients.nova.parsing():
        path = "/servers/detail"
        rows = clients.nova.listing(path, "servers", limit=PAGE_SIZE)
        # For a server in a down cell, Nova returns little but the id.
        servers = [row for row in _with_ids(rows, keys) if "metadata" in row]
        attached = [each["id"] for row in servers for each in row[VOLUMES]]
    with clients.neutron.parsing():
        ports = _ports(clients, servers)
    with clients.cinder.parsing():
        # A cloud may have no Cinder, so call it only if volumes are attached.
        rows = clients.cinder.listing("/volumes/detail", "volumes")
        volumes = {row["id"]: row for row in _with_ids(rows, attached)}

    @functools.cache
    def name_of(image: str) -> str | None:
        found = clients.glance.find(f"/images/{segment(image)}")
        return found.get("name") if found else None

    def details(server: Json) -> ServerDetails:
        root = root_id(server, volumes)
        if server["image"]:
            image, name = server["image"]["id"], name_of(server["image"]["id"])
        else:
            image, name = _source(volumes.get(root, {}))
        return ServerDetails(
            image,
            server["metadata"],
            tuple(server["tags"]),
            ports[server["id"]],
            tuple(
                _volume(clients, server, each, volumes.get(each["id"]), root)
                for each in server[VOLUMES]
            ),
            name,
            server.get("host_status") == "UNKNOWN",
            server.get("created"),
        )

    with clients.nova.parsing():
        return {server["id"]: details(server) for server in servers}


def root_volumes(
    clients: ProjectClients, ids: Collection[str]
) -> dict[str, ServerDetails]:
    with clients.cinder.parsing():
        rows = clients.cinder.listing("/volumes/detail", "volumes")
        sources = {row["id"]: _source(row) for row in _with_ids(rows, ids)}
    return {
        uuid: ServerDetails(image, image_name=name)
        for uuid, (image, name) in sources.items()
    }


def of_server(clients: ProjectClients, server: Json) -> ServerDetails:
    """Read one server's ports and volumes, the latter in order of device."""
    attached = disks(clients, server["id"]) if server[VOLUMES] else {}
    root, volumes = root_volume(server, attached), []
    for uuid in sorted(attached, key=lambda v: attached[v]["device"] or ""):
        row = clients.find_volume(uuid)
        row = row if row and clients.owns(row) else None
        each = attached[uuid] | {"id": uuid}
        volumes.append(_volume(clients, server, each, row, root))
    ports = _ports(clients, [server])[server["id"]]
    return ServerDetails(ports=ports, volumes=tuple(volumes))


def was_rebuilt(clients: ProjectClients, server: str) -> bool:
    log = provenance.action_log(clients, server)
    return any(row["action"] == "rebuild" for row in log)


def disks(clients: ProjectClients, server: str) -> dict[str, Json]:
    """Return a server's volume attachments, by volume."""
    path = f"/servers/{segment(server)}/os-volume_attachments"
    rows = clients.nova.get(path, DISKS_MICROVERSION)["volumeAttachments"]
    return {row["volumeId"]: row for row in rows}


def root_volume(server: Json, attached: Mapping[str, Json]) -> str | None:
    root = server.get("OS-EXT-SRV-ATTR:root_device_name")
    found = (uuid for uuid, row in attached.items() if row["device"] == root)
    return None if server["image"] else next(found, None)


def floating_ips(clients: ProjectClients, ports: Iterable[str]) -> list[Json]:
    # A Neutron without routers has no such resource.
    with contextlib.suppress(Missing):
        return list(where(clients, "floatingips", "port_id", ports))
    return []


def addresses(
    clients: ProjectClients, servers: Collection[str]
) -> dict[str, frozenset[Address]]:
    found: dict[str, frozenset[Address]] = defaultdict(frozenset)
    fields = ["id", "device_id", "fixed_ips"]
    with clients.neutron.parsing():
        for r in where(clients, "ports", "device_id", servers, fields=fields):
            found[r["device_id"]] |= set(resource_listing.addresses_of(r))
    return found


def addresses_of(server: Json) -> list[str]:
    return [a["addr"] for each in server["addresses"].values() for a in each]


def _source(volume: Json) -> tuple[str | None, str | None]:
    """Return the id and name of the image that a volume was made from."""
    source = volume.get("volume_image_metadata", {})
    return source.get("image_id"), source.get("image_name")


def _with_ids(rows: Iterator[Json], ids: Iterable[str]) -> Iterator[Json]:
    """Yield the rows with these ids, and stop reading once all are found."""
    wanted = set(ids)
    while wanted and (row := next(rows, None)):
        if row["id"] in wanted:
            wanted.remove(row["id"])
            yield row


def where(
    clients: ProjectClients,
    what: str,
    field: str,
    values: Iterable[str],
    **query: object,
) -> Iterator[Json]:
    """Yield those of Neutron's resources whose field has one of the values."""
    ordered = sorted(set(values))
    key = what.rpartition("/")[2].replace("-", "_")
    for start in range(0, len(ordered), _BATCH):
        query[field] = ordered[start : start + _BATCH]
        yield from clients.neutron.listing(
            f"/{what}", key, None, limit=PAGE_SIZE, **query
        )


def _ports(
    clients: ProjectClients, servers: Collection[Json]
) -> dict[str, tuple[AttachedPort, ...]]:
    ids = (server["id"] for server in servers)
    # Any project can give a port of its own a server's id.
    project = clients.project
    rows = list(where(clients, "ports", "device_id", ids, project_id=project))
    by_server, by_port = defaultdict(list), defaultdict(list)
    for row in rows:
        by_server[row["device_id"]].append(row)
    for row in floating_ips(clients, (row["id"] for row in rows)):
        by_port[row["port_id"]].append(row)
    used, fields = (row["network_id"] for row in rows), ["id", "name"]
    named = where(clients, "networks", "id", used, fields=[*fields, _SECURE])
    networks = {row["id"]: row for row in named}
    ids = (uuid for row in rows for uuid in row.get("security_groups", ()))
    named = where(clients, "security-groups", "id", ids, fields=fields)
    groups = {row["id"]: row["name"] for row in named}

    def port(server: Json, row: Json) -> AttachedPort:
        own, floating = row.get("security_groups", ()), by_port[row["id"]]
        network = networks.get(row["network_id"], {})
        secure = row.get(_SECURE, True)
        launched = server.get(provenance.LAUNCHED)
        return AttachedPort(
            row["id"],
            row["network_id"],
            resource_listing.addresses_of(row),
            tuple(own),
            tuple(groups.get(uuid, uuid) for uuid in own),
            secure,
            tuple(each["floating_ip_address"] for each in floating),
            resource_listing.is_reserved(row),
            tuple(each["id"] for each in floating),
            network.get("name"),
            provenance.preexisting(server, row),
            not provenance.earlier(launched, row.get("created_at")),
            _why_unmovable(row),
            not secure and network.get(_SECURE, True),
        )

    return {
        server["id"]: tuple(
            port(server, row)
            for row in _in_order(server, by_server[server["id"]])
        )
        for server in servers
    }


def _in_order(server: Json, ports: Iterable[Json]) -> list[Json]:
    """Sort a server's ports as Nova lists their addresses."""
    listed = addresses_of(server)

    def position(port: Json) -> int:
        own = (fixed["ip_address"] for fixed in port["fixed_ips"])
        found = (listed.index(a) for a in own if a in listed)
        return min(found, default=len(listed))

    return sorted(ports, key=position)


def _why_unmovable(port: Json) -> str | None:
    kind = port.get("binding:vnic_type", "normal")
    if kind != "normal":
        return f"a rollback could not be sure that it can bind a {kind} port"
    if port.get("resource_request"):
        return "a rollback could not be sure of its guaranteed bandwidth"
    return None


def _volume(
    clients: ProjectClients,
    server: Json,
    attachment: Json,
    row: Json | None,
    root: object,
) -> AttachedVolume:
    uuid, deleted = attachment["id"], attachment["delete_on_termination"]
    if row is None:
        obstacle = "it is not the project's"
        return AttachedVolume(uuid, deleted, uuid == root, obstacle=obstacle)
    marks, member = row["metadata"], server["metadata"].get(MEMBER_KEY)
    stuck = row["status"].startswith(_STUCK)
    return AttachedVolume(
        uuid,
        deleted,
        uuid == root,
        row["availability_zone"],
        marks.get(MEMBER_KEY, "") == member and ORPHAN_KEY not in marks,
        f"its status is {row['status']}" if stuck else None,
        provenance.from_image(clients, server, row),
    )
