"""Networks, ports and volumes, in snapshots, member records and steps."""

import ipaddress
from collections.abc import Mapping
from typing import Any

from bayplan.formats import Doc, fields, filled, networks
from bayplan.formats.fields import FieldError
from bayplan.model.addresses import Span
from bayplan.model.deployment import Member
from bayplan.model.project_resources import (
    MemberResources,
    Network,
    Port,
    ProjectResources,
    Subnet,
    Volume,
)

_MOST = 1_000_000


def member(value: object) -> Member:
    if (found := Member.parse(fields.text(value))) is None:
        raise FieldError("not an id such as shop/db-0")
    return found


def write_port(port: Port) -> Doc:
    doc = {
        "network": port.network,
        "addresses": list(map(str, port.addresses)),
        "owner": port.owner and str(port.owner),
        "server": port.server,
        "id": port.id,
    }
    return filled(doc)


def write_volume(volume: Volume) -> Doc:
    doc = {
        "owner": str(volume.owner),
        "size_gb": volume.size_gb,
        "id": volume.id,
        "type": volume.type,
        "zone": volume.zone,
        "server": volume.server,
        "orphan": volume.orphan,
        "copy": volume.copy,
    }
    return filled(doc)


def write_member_resources(resources: MemberResources) -> Doc:
    ports = list(map(write_port, resources.ports))
    volume = resources.volume and write_volume(resources.volume)
    return filled({"ports": ports, "volume": volume})


def parse_member_resources(doc: object) -> MemberResources:
    readers = {"ports": parse_ports, "volume": _volume}
    return MemberResources(**fields.record(doc, readers))


def write(resources: ProjectResources) -> Doc:
    """Write the keys of a snapshot. What is not known is left out."""
    doc: Doc = {}
    if resources.networks is not None:
        doc["networks"] = list(map(_write_network, resources.networks))
    if resources.ports is not None:
        doc["ports"] = list(map(write_port, resources.ports))
    if resources.volumes is not None:
        doc["volumes"] = list(map(write_volume, resources.volumes))
    return doc


def of(found: Mapping[str, Any]) -> ProjectResources:
    """Build project resources from the values that READERS returned."""
    return ProjectResources(**{k: found[k] for k in READERS if k in found})


def _write_network(network: Network) -> Doc:
    subnets = [
        {
            "cidr": str(subnet.cidr),
            "pools": list(map(str, subnet.pools)),
            "gateway": subnet.gateway and str(subnet.gateway),
        }
        | filled({"automatic": subnet.automatic})
        for subnet in network.subnets
    ]
    return {"name": network.name, "id": network.id} | filled(
        {
            "subnets": subnets,
            "taken": sorted(map(str, network.taken)),
            "foreign": network.foreign,
        }
    )


def _port(doc: object) -> Port:
    return Port(**fields.record(doc, _PORT, "network"))


def parse_ports(doc: object) -> tuple[Port, ...]:
    return tuple(fields.list_of(_port, _MOST)(doc))


def _volume(doc: object) -> Volume:
    return Volume(**fields.record(doc, _VOLUME, "owner", "size_gb"))


def _subnet(doc: object) -> Subnet:
    given = doc if isinstance(doc, dict) else {"cidr": doc}
    found = fields.record(given, _SUBNET, "cidr")
    if "pools" not in found:
        found = _defaults(found["cidr"]) | found
    return Subnet(**found)


def _defaults(block: ipaddress.IPv4Network | ipaddress.IPv6Network) -> Doc:
    """Return Neutron's defaults: the gateway first, and the rest one pool."""
    if block.num_addresses < 4:
        return {"pools": ()}
    if block.version == 6:
        return {"gateway": block[0], "pools": (Span(block[1], block[-1]),)}
    return {"gateway": block[1], "pools": (Span(block[2], block[-2]),)}


def _network(doc: object) -> Network:
    given = doc if isinstance(doc, dict) else {"name": doc}
    found = fields.record(given, _NETWORK, "name")
    if "id" not in found:
        # Neutron allows any name, even none.
        found |= fields.record({"name": found["name"]}, {"name": fields.name})
        found["id"] = found["name"]
    return Network(**found)


_addresses = fields.list_of(networks.address, _MOST)

_PORT: fields.Readers = {
    "network": fields.name,
    "addresses": lambda doc: tuple(_addresses(doc)),
    "owner": member,
    "server": fields.text,
    "id": fields.name,
}
_VOLUME: fields.Readers = {
    "owner": member,
    "size_gb": fields.whole(1),
    "id": fields.name,
    "type": fields.name,
    "zone": fields.name,
    "server": fields.text,
    "orphan": fields.flag,
    "copy": fields.flag,
}
_SUBNET: fields.Readers = {
    "cidr": networks.cidr,
    "pools": lambda doc: tuple(fields.list_of(networks.span)(doc)),
    "gateway": networks.address,
    "automatic": fields.flag,
}
_NETWORK: fields.Readers = {
    "name": fields.text,
    "id": fields.name,
    "subnets": lambda doc: tuple(fields.list_of(_subnet)(doc)),
    "taken": lambda doc: frozenset(_addresses(doc)),
    "foreign": fields.flag,
}
READERS: fields.Readers = {
    "networks": lambda doc: tuple(fields.list_of(_network)(doc)),
    "ports": parse_ports,
    "volumes": lambda doc: tuple(fields.list_of(_volume, _MOST)(doc)),
}
