"""Reading a project's networks, ports and volumes."""

import contextlib
import dataclasses
import ipaddress
from collections.abc import Collection, Iterator, Mapping

from bayplan.model.addresses import Address, Span
from bayplan.model.deployment import MEMBER_KEY, Group, Member
from bayplan.model.errors import Unavailable
from bayplan.model.project_resources import (
    Network,
    Port,
    ProjectResources,
    Subnet,
    Volume,
)
from bayplan.openstack.api import PAGE_SIZE, Json
from bayplan.openstack.driver.clients import ProjectClients
from bayplan.openstack.driver.images import image_lookup

# The description of a reserved port. Its name is its owner's id.
RESERVED = "reserved by Bayplan"
# The prefix for a reserved port that Bayplan did not make. Old labels follow.
BORROWED = f"{RESERVED}, and before that "
# The prefix for a port that is not yet on record. What it is for follows.
UNFINISHED = "being made by Bayplan for "
# The description of a dynamic port that Bayplan may delete, though it is not
# from its server's boot: it outlived another server, or was added later.
KEPT = "kept by Bayplan"
# In a volume's metadata, beside MEMBER_KEY.
ORPHAN_KEY = "bayplan:orphan"
# Its value is the volume's own UUID, so that a clone can be recognized.
VOLUME_KEY = "bayplan:volume"

_PORT_FIELDS = [
    "id",
    "name",
    "description",
    "network_id",
    "device_id",
    "fixed_ips",
    "ip_allocation",
    "dns_assignment",
]
_AUTOMATIC = ("slaac", "dhcpv6-stateless")


def read(
    clients: ProjectClients,
    groups: Collection[Group],
    addresses: bool,
    storage: bool,
    disks: Mapping[str, Member],
) -> ProjectResources:
    named = any(group.networks for group in groups)
    with clients.neutron.parsing():
        return ProjectResources(
            tuple(_networks(clients, groups)) if named else None,
            ports(clients) if addresses else None,
            volumes(clients, disks) if storage else None,
        )


def everything(clients: ProjectClients) -> ProjectResources:
    """Read everything for a snapshot, but for a service that is absent."""
    with clients.neutron.parsing():
        networks = tuple(_detailed(clients, each) for each in _usable(clients))
        found = ProjectResources(networks, ports(clients))
    with contextlib.suppress(Unavailable), clients.glance.parsing():
        images = image_lookup.describe_all(clients)
        found = dataclasses.replace(found, images=images)
    with contextlib.suppress(Unavailable):
        return dataclasses.replace(found, volumes=volumes(clients))
    return found


def ports(clients: ProjectClients) -> tuple[Port, ...]:
    rows = _listing(
        clients, "ports", project_id=clients.project, fields=_PORT_FIELDS
    )
    return tuple(map(port_of, rows))


def volumes(
    clients: ProjectClients, recorded: Mapping[str, Member] | None = None
) -> tuple[Volume, ...]:
    """Return the persistent disks, the oldest first."""
    rows = clients.cinder.listing(
        "/volumes/detail", "volumes", sort="created_at:asc"
    )
    found, owners = [], set()
    for row in rows:
        owner = (recorded or {}).get(row["id"])
        volume = volume_of(clients, row, owner)
        if row["status"] == "deleting" or not volume:
            continue
        proven = owner or VOLUME_KEY in row["metadata"]
        if not proven and volume.owner in owners:
            # Older releases stored no UUID, so the newer volume is the copy.
            volume = dataclasses.replace(volume, copy=True)
        if not volume.copy:
            owners.add(volume.owner)
        found.append(volume)
    return tuple(found)


def port_of(row: Json) -> Port:
    names = [each["fqdn"] for each in row.get("dns_assignment") or ()]
    return Port(
        row["network_id"],
        addresses_of(row),
        Member.parse(row["name"]) if is_reserved(row) else None,
        row["device_id"] or None,
        names[0] if names else None,
        None if is_unfinished(row) else row["id"],
    )


def is_reserved(port: Json) -> bool:
    text: str = port["description"] or ""
    return text == RESERVED or text.startswith(BORROWED) or is_unfinished(port)


def is_unfinished(port: Json) -> bool:
    """Say whether it is a reserved port whose step has yet to record it."""
    marked = port["description"] == UNFINISHED + port["name"]
    # On a routed network, a port has no address until it has a host.
    deferred = port.get("ip_allocation") == "deferred"
    return bool(marked and (port["fixed_ips"] or deferred))


def addresses_of(row: Json) -> tuple[Address, ...]:
    found = (ipaddress.ip_address(f["ip_address"]) for f in row["fixed_ips"])
    return tuple(sorted(found, key=lambda each: (each.version, int(each))))


def volume_of(
    clients: ProjectClients, row: Json, recorded: Member | None = None
) -> Volume | None:
    """`recorded` is the member whose record has this UUID, marks or none."""
    marks = row["metadata"]
    if not (owner := Member.parse(marks.get(MEMBER_KEY, "")) or recorded):
        return None
    if recorded:
        copy = False
    elif VOLUME_KEY in marks:
        copy = marks[VOLUME_KEY] != row["id"]
    else:
        copy = not clients.is_maker(row["user_id"])
    return Volume(
        owner,
        row["size"],
        row["id"],
        row["volume_type"],
        row["availability_zone"],
        next((each["server_id"] for each in row["attachments"]), None),
        ORPHAN_KEY in row["metadata"] and not copy,
        copy,
    )


def subnets(clients: ProjectClients, network: str) -> tuple[Subnet, ...]:
    rows = _listing(clients, "subnets", network_id=network)
    return tuple(map(_subnet, rows))


def _subnet(row: Json) -> Subnet:
    address, pools = ipaddress.ip_address, row["allocation_pools"]
    return Subnet(
        ipaddress.ip_network(row["cidr"]),
        tuple(Span(address(p["start"]), address(p["end"])) for p in pools),
        address(row["gateway_ip"]) if row["gateway_ip"] else None,
        row["ipv6_address_mode"] in _AUTOMATIC,
    )


def _networks(
    clients: ProjectClients, groups: Collection[Group]
) -> Iterator[Network]:
    """Yield the usable networks, with addresses for those that may run out."""
    reserved = {each.network for group in groups for each in group.reserving}
    for network in _usable(clients):
        words = {network.id, network.name}
        # A replacement may run beside each original.
        most = sum(
            2 * g.largest for g in groups for w in g.networks if w in words
        )
        tight = words & reserved or (
            most and _free_addresses(clients, network.id) < most
        )
        yield _detailed(clients, network) if tight else network


def _usable(clients: ProjectClients) -> Iterator[Network]:
    for row in clients.usable_networks():
        foreign = row["project_id"] != clients.project
        yield Network(row["id"], row["name"], foreign=foreign)


def _detailed(clients: ProjectClients, network: Network) -> Network:
    fields = ["id", "fixed_ips"]
    rows = _listing(clients, "ports", network_id=network.id, fields=fields)
    return dataclasses.replace(
        network,
        subnets=subnets(clients, network.id),
        taken=frozenset(a for row in rows for a in addresses_of(row)),
    )


def _free_addresses(clients: ProjectClients, network: str) -> int:
    """Return a lower bound on free addresses, without reading every port."""
    found = clients.neutron.find(f"/network-ip-availabilities/{network}")
    if found is None:
        return 0
    rows = found["network_ip_availability"]["subnet_ip_availability"]
    free = (int(row["total_ips"]) - int(row["used_ips"]) for row in rows)
    return min(free, default=0)


def _listing(
    clients: ProjectClients, what: str, **query: object
) -> Iterator[Json]:
    return clients.neutron.listing(
        f"/{what}", what, None, limit=PAGE_SIZE, **query
    )
