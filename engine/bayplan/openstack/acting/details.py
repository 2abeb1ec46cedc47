"""Reading what servers have now: image, metadata, tags, ports and volumes."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from bayplan.model.estate import AttachedPort, AttachedVolume, ServerDetails
from bayplan.openstack.acting import surveying
from bayplan.openstack.acting.site import Site
from bayplan.openstack.api import Json, Missing

_VOLUMES = "os-extended-volumes:volumes_attached"
_PAGE = 1000
# So many ids fit in the URL of one request.
_BATCH = 100


def read(site: Site, keys: Collection[str]) -> dict[str, ServerDetails]:
    """A server that is gone, or in a cell that is down, is left out."""
    with site.nova.parsing():
        servers = _listed(site, set(keys))
    with site.neutron.parsing():
        ports = _ports(site, servers)
    with site.cinder.parsing():
        volumes = _volumes(site, servers.values())
    with site.nova.parsing():
        return {
            key: ServerDetails(
                server["image"]["id"] if server["image"] else None,
                server["metadata"],
                tuple(server["tags"]),
                ports[key],
                tuple(_attached(server, volumes)),
            )
            for key, server in servers.items()
        }


def in_order(server: Json, ports: Iterable[Json]) -> list[Json]:
    """Sort a server's ports as Nova lists their addresses."""
    addresses = [
        a["addr"] for each in server["addresses"].values() for a in each
    ]

    def place(port: Json) -> int:
        own = (fixed["ip_address"] for fixed in port["fixed_ips"])
        return min(
            (addresses.index(a) for a in own if a in addresses),
            default=len(addresses),
        )

    return sorted(ports, key=place)


def floating_ips(site: Site, ports: Iterable[str]) -> list[Json]:
    # A Neutron without routers has no such resource.
    with contextlib.suppress(Missing):
        return list(_having(site, "floatingips", "port_id", ports))
    return []


def _listed(site: Site, wanted: set[str]) -> dict[str, Json]:
    found = {}
    rows = site.nova.listing("/servers/detail", "servers", limit=_PAGE)
    while wanted and (row := next(rows, None)):
        # Of a server in a cell that is down, Nova gives little but the id.
        if row["id"] in wanted and "metadata" in row:
            found[row["id"]] = row
        wanted.discard(row["id"])
    return found


def _ports(
    site: Site, servers: Mapping[str, Json]
) -> dict[str, tuple[AttachedPort, ...]]:
    # Any project can give a port of its own a server's id.
    rows = list(
        _having(site, "ports", "device_id", servers, project_id=site.project)
    )
    floating = defaultdict(list)
    for row in floating_ips(site, (row["id"] for row in rows)):
        floating[row["port_id"]].append(row["floating_ip_address"])
    used = {uuid for row in rows for uuid in row.get("security_groups", ())}
    groups = _having(
        site, "security-groups", "id", used, fields=["id", "name"]
    )
    names = {row["id"]: row["name"] for row in groups}
    by_server = defaultdict(list)
    for row in rows:
        by_server[row["device_id"]].append(row)

    def port(row: Json) -> AttachedPort:
        own = tuple(row.get("security_groups", ()))
        return AttachedPort(
            row["id"],
            row["network_id"],
            surveying.addresses_of(row),
            own,
            tuple(names.get(uuid, uuid) for uuid in own),
            row.get("port_security_enabled", True),
            tuple(sorted(floating[row["id"]])),
            row["description"] == surveying.RESERVED,
        )

    return {
        key: tuple(map(port, in_order(server, by_server[key])))
        for key, server in servers.items()
    }


def _having(
    site: Site, what: str, field: str, values: Iterable[str], **query: object
) -> Iterator[Json]:
    """Yield those of Neutron's resources whose field has one of the values."""
    ordered = sorted(values)
    for start in range(0, len(ordered), _BATCH):
        query[field] = ordered[start : start + _BATCH]
        yield from site.neutron.listing(
            f"/{what}", what.replace("-", "_"), None, limit=_PAGE, **query
        )


def _volumes(site: Site, servers: Iterable[Json]) -> dict[str, Json]:
    """A cloud may have no Cinder, so it is asked only if it has a part."""
    wanted = {each["id"] for server in servers for each in server[_VOLUMES]}
    found = {}
    rows = site.cinder.listing("/volumes/detail", "volumes")
    while wanted and (row := next(rows, None)):
        if row["id"] in wanted:
            found[row["id"]] = row
        wanted.discard(row["id"])
    return found


def _attached(
    server: Json, volumes: Mapping[str, Json]
) -> Iterator[AttachedVolume]:
    root = _root(server, volumes)
    for each in server[_VOLUMES]:
        row = volumes.get(each["id"])
        yield AttachedVolume(
            each["id"],
            each["delete_on_termination"],
            each["id"] == root,
            row["availability_zone"] if row else None,
            bool(row and surveying.volume_of(row)),
        )


def _root(server: Json, volumes: Mapping[str, Json]) -> str | None:
    """Cinder does not say the device while a server is shelved."""
    if server["image"]:
        return None
    ids = [each["id"] for each in server[_VOLUMES]]
    where = (server["id"], server.get("OS-EXT-SRV-ATTR:root_device_name"))
    for uuid in ids:
        for each in volumes.get(uuid, {}).get("attachments", ()):
            if (each["server_id"], each.get("device")) == where:
                return str(uuid)
    return ids[0] if ids else None
